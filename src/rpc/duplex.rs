//! Serving the Node package, which started this process and keeps its own calls in order.
//!
//! Calls run side by side. The client may send the notifications `cancel` and `answer`, and gets
//! `ask`; each names a call by its id. This is private to the binary and the package of one release.

use std::collections::HashMap;
use std::io::{self, BufRead as _, BufWriter, Write};
use std::sync::{Mutex, mpsc};
use std::thread;

use sandbox_sys::locked;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::confine::confine_thread;
use super::lines::{self, Lease, Line};
use super::message::{self, Call};
use super::server::Server;
use crate::exec::Cancel;
use crate::workspace::{Request, Workspace};

/// A call under way. Dropping it ends the call's tool, and makes its question a no.
struct Open {
    cancel: Cancel,
    answers: mpsc::Sender<bool>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

/// The parameters of `cancel` and `answer`.
#[derive(Deserialize)]
struct About {
    call: u64,
    #[serde(default)]
    yes: bool,
}

impl Server {
    /// Confines this thread for good, and serves stdin until it ends, which cancels every call.
    /// With `client_answers`, questions go to the client.
    pub fn serve_duplex(&self, client_answers: bool) -> io::Result<()> {
        confine_thread(&self.workspace)?;
        let open = &Mutex::new(HashMap::new());
        thread::scope(|scope| {
            let served = self.read_calls(open, |id, line, mut lease| {
                let cancel = Cancel::default();
                let (answers, answered) = mpsc::channel();
                locked(open).insert(id, Open { cancel: cancel.clone(), answers });
                let workspace = match client_answers {
                    true => self.asking_client(id, answered),
                    false => self.workspace.clone(),
                };
                let work = move || {
                    // A client that is gone also ends our input.
                    let _ = self.respond_to(&line, &mut lease, &workspace, &cancel);
                    locked(open).remove(&id);
                };
                thread::Builder::new().name("rpc".into()).spawn_scoped(scope, work).map(drop)
            });
            locked(open).clear();
            self.close();
            served
        })
    }

    /// Acts on the notifications, and passes each call to `start`.
    fn read_calls<'a>(
        &'a self,
        open: &Mutex<HashMap<u64, Open>>,
        start: impl Fn(u64, Vec<u8>, Lease<'a>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut input = io::stdin().lock();
        loop {
            let (line, lease) = match lines::read(&mut input, &self.budget)? {
                Line::Whole(line, lease) => (line, lease),
                Line::Refused(error) => {
                    self.refuse(&mut io::stdout().lock(), error)?;
                    input.skip_until(b'\n')?;
                    continue;
                }
                Line::End => return Ok(()),
            };
            // The client died as it wrote.
            if !line.ends_with(b"\n") {
                return Ok(());
            }
            let call = Call::parse(&line).map_err(io::Error::other)?;
            if let Some(id) = call.id {
                start(serde_json::from_str(id.get())?, line, lease)?;
                continue;
            }
            let about: About = call.params().map_err(io::Error::other)?;
            let mut open = locked(open);
            if call.method == "cancel" {
                open.remove(&about.call);
            } else if let Some(asked) = open.get(&about.call) {
                let _ = asked.answers.send(about.yes);
            }
        }
    }

    fn asking_client(&self, id: u64, answered: mpsc::Receiver<bool>) -> Workspace {
        let answered = Mutex::new(answered);
        self.workspace.asking(move |request: &Request| {
            let paths = Vec::from_iter(request.paths.iter().map(|path| path.to_string_lossy()));
            let request = json!({
                "operation": request.operation.name(),
                "paths": paths,
                "summary": request.summary,
                "diff": request.diff,
            });
            let params = json!({ "call": id, "request": request });
            let question = json!({ "jsonrpc": "2.0", "method": "ask", "params": params });
            let sent = writeln!(io::stdout(), "{question}");
            sent.is_ok() && locked(&answered).recv() == Ok(true)
        })
    }

    fn respond_to(
        &self,
        line: &[u8],
        lease: &mut Lease,
        workspace: &Workspace,
        cancel: &Cancel,
    ) -> io::Result<()> {
        let call = Call::parse(line).map_err(io::Error::other)?;
        let outcome = self.dispatch(&call, lease, workspace, cancel);
        self.record_if_malformed(&outcome);
        let mut output = BufWriter::new(io::stdout().lock());
        message::respond(&mut output, call.id.unwrap_or(RawValue::NULL), outcome)?;
        output.write_all(b"\n")?;
        output.flush()
    }
}
