//! Calling the RPC.

use std::io::{self, BufRead as _, BufReader, Read as _, Seek as _, SeekFrom, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Content, Failure, Server};
use crate::text::plain_path;
use crate::workspace::ErrorKind;

/// How much of a file one request of [`Client::read_into`] asks for.
const PAGE: u64 = 16 << 20;

pub enum Client {
    /// The supervisor of the sandbox that we are in.
    Socket(BufReader<UnixStream>),
    /// A server in this process.
    Local(Arc<Server>),
}

impl Client {
    pub fn connect(socket: &Path) -> Result<Self, Failure> {
        let stream = UnixStream::connect(socket).map_err(|error| {
            let socket = plain_path(socket);
            Failure::new(ErrorKind::Io, format!("cannot reach the RPC at {socket}: {error}"))
        })?;
        Ok(Self::Socket(BufReader::new(stream)))
    }

    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, Failure> {
        #[derive(Deserialize)]
        struct Response {
            #[serde(default)]
            result: Value,
            error: Option<Failure>,
        }
        let mut request = json!({ "jsonrpc": "2.0", "id": 1, "method": method });
        request["params"] = params;
        let mut line = serde_json::to_vec(&request).map_err(io::Error::from)?;
        line.push(b'\n');
        let line = match self {
            Self::Local(server) => server.answer(&line)?,
            Self::Socket(stream) => {
                // A server that turns us away has said why, so the response is read regardless.
                let sent = stream.get_mut().write_all(&line);
                line.clear();
                if stream.read_until(b'\n', &mut line)? == 0 {
                    sent?;
                    return Err(Failure::new(ErrorKind::Io, "the RPC closed the connection"));
                }
                line
            }
        };
        let response: Response = serde_json::from_slice(&line).map_err(io::Error::from)?;
        match response.error {
            Some(failure) => Err(failure),
            None => Ok(response.result),
        }
    }

    /// Copies a range of a file of any size to `output`, in constant memory.
    pub fn read_into(
        &mut self,
        path: &str,
        mut offset: u64,
        length: Option<u64>,
        output: &mut impl Write,
    ) -> Result<(), Failure> {
        let mut left = length.unwrap_or(u64::MAX);
        if let Self::Local(server) = self {
            let mut file = server.workspace.open_file(path)?;
            file.seek(SeekFrom::Start(offset.min(file.metadata()?.len())))?;
            io::copy(&mut file.take(left), output)?;
            return Ok(());
        }
        loop {
            let params = json!({ "path": path, "offset": offset, "length": left.min(PAGE) });
            let page =
                Content::deserialize(self.call("fs.read", params)?).map_err(io::Error::from)?;
            let page = page.into_bytes()?;
            output.write_all(&page)?;
            if (page.len() as u64) < PAGE {
                return Ok(());
            }
            offset += PAGE;
            left -= PAGE;
        }
    }
}
