//! One client on stdin and stdout, one message a line.

use std::error::Error;
use std::io::{self, BufRead, Read, Write as _};
use std::sync::Arc;
use std::thread;

use rmcp::model::{
    ClientJsonRpcMessage, ErrorCode, GetExtensions as _, JsonRpcMessage, ServerJsonRpcMessage,
};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt as _};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, mpsc};

use super::handler::Handler;
use super::screen::{self, Passed, Refused};
use crate::audit::Record;
use crate::rpc::MESSAGE_LIMIT;
use crate::workspace::Workspace;

/// Serves until stdin ends.
pub async fn serve(handler: Handler) -> Result<(), Box<dyn Error>> {
    let (sender, messages) = mpsc::channel(1);
    let workspace = handler.0.workspace.clone();
    thread::Builder::new().name("stdin".into()).spawn(move || read(&sender, &workspace))?;
    let messages = Arc::new(Mutex::new(messages));
    loop {
        match handler.clone().serve(Stdio(messages.clone())).await {
            Ok(session) => return Ok(session.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
            // The client may still begin properly.
            Err(ServerInitializeError::ExpectedInitializeRequest(_)) => {}
            Err(error) => return Err(format!("{:.300}", error.to_string()).into()),
        }
    }
}

struct Stdio(Arc<Mutex<mpsc::Receiver<ClientJsonRpcMessage>>>);

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        // It is written whole even if the future is dropped.
        let written = tokio::task::spawn_blocking(move || write(serde_json::to_string(&message)?));
        async { written.await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.0.lock().await.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write(line: String) -> io::Result<()> {
    io::stdout().lock().write_all((line + "\n").as_bytes())
}

fn read(sender: &mpsc::Sender<ClientJsonRpcMessage>, workspace: &Workspace) -> io::Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(MESSAGE_LIMIT as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let screened = match line.strip_suffix(b"\n").unwrap_or(&line) {
            start if start.len() > MESSAGE_LIMIT => Err(refuse_long(start, &mut input)?),
            whole if whole.trim_ascii().is_empty() => continue,
            whole => screen::screen(whole),
        };
        drop(line);
        match screened {
            Ok(Passed { mut message, arguments, .. }) => {
                if let (JsonRpcMessage::Request(call), Some(arguments)) = (&mut message, arguments)
                {
                    call.request.extensions_mut().insert(arguments);
                }
                sender.blocking_send(message).map_err(io::Error::other)?;
            }
            Err(Refused(reply)) => {
                workspace.record(Record::new("mcp").failed("malformed request"));
                reply.map_or(Ok(()), write)?;
            }
        }
    }
}

/// Reads past the rest of a line, keeping only its id, which some clients write last.
fn refuse_long(start: &[u8], input: &mut impl BufRead) -> io::Result<Refused> {
    #[derive(Deserialize)]
    struct OnlyId {
        id: Option<Box<RawValue>>,
    }
    let mut rest = RestOfLine { input, is_over: false };
    // The parser keeps a key, an id or a byte for each open bracket, so it too needs a bound.
    let text = io::BufReader::new(start.chain(rest.by_ref().take(3 * MESSAGE_LIMIT as u64)));
    let id = serde_json::from_reader(text).ok().and_then(|OnlyId { id }| id);
    io::copy(&mut rest, &mut io::sink())?;
    let problem = format!("a message may have at most {} MiB", MESSAGE_LIMIT >> 20);
    Ok(Refused(Some(screen::reply(id.as_deref(), ErrorCode::INVALID_REQUEST, &problem))))
}

struct RestOfLine<R> {
    input: R,
    is_over: bool,
}

impl<R: BufRead> Read for RestOfLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_over {
            return Ok(0);
        }
        let mut ready = self.input.fill_buf()?;
        let end = memchr::memchr(b'\n', ready).map(|at| at + 1);
        ready = &ready[..end.unwrap_or(ready.len())];
        let count = ready.read(buffer)?;
        self.input.consume(count);
        self.is_over = end == Some(count);
        Ok(count)
    }
}
