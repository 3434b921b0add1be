//! One client on stdin and stdout, one message a line.

use std::collections::HashSet;
use std::error::Error;
use std::io::{self, BufRead, Read, Write as _};
use std::sync::Arc;
use std::thread;

use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, GetExtensions as _, JsonRpcMessage,
    RequestId, ServerJsonRpcMessage,
};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt as _};
use sandbox_sys::locked;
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
    let stdio = Stdio { messages: Arc::new(Mutex::new(messages)), unanswered: Arc::default() };
    loop {
        match handler.clone().serve(stdio.clone()).await {
            Ok(session) => {
                session.waiting().await?;
                let problem = "the input has ended, so this call is stopped";
                for id in locked(&stdio.unanswered).drain() {
                    // The client may be gone.
                    let _ = refuse(&id, ErrorCode::INTERNAL_ERROR, problem);
                }
                return Ok(());
            }
            Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
            // The client may yet send `initialize`.
            Err(ServerInitializeError::ExpectedInitializeRequest(_)) => {}
            Err(error) => return Err(format!("{:.300}", error.to_string()).into()),
        }
    }
}

#[derive(Clone)]
struct Stdio {
    messages: Arc<Mutex<mpsc::Receiver<ClientJsonRpcMessage>>>,
    /// The SDK answers only one of two requests with the same id, and none that outlasts the input.
    unanswered: Arc<std::sync::Mutex<HashSet<RequestId>>>,
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        if let Some(id) = answered {
            locked(&self.unanswered).remove(id);
        }
        // It is written whole even if the future is dropped.
        let written = tokio::task::spawn_blocking(move || write(serde_json::to_string(&message)?));
        async { written.await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let message = self.messages.lock().await.recv().await?;
            match &message {
                JsonRpcMessage::Request(call) => {
                    let is_new = locked(&self.unanswered).insert(call.id.clone());
                    if !is_new {
                        let problem = "a request with this id is still under way; use a new id";
                        refuse(&call.id, ErrorCode::INVALID_REQUEST, problem).ok()?;
                        continue;
                    }
                }
                JsonRpcMessage::Notification(note) => {
                    if let ClientNotification::CancelledNotification(note) = &note.notification
                        && let Some(id) = &note.params.request_id
                    {
                        locked(&self.unanswered).remove(id);
                    }
                }
                _ => {}
            }
            return Some(message);
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn refuse(id: &RequestId, code: ErrorCode, problem: &str) -> io::Result<()> {
    write(screen::reply(Some(&serde_json::value::to_raw_value(id)?), code, problem))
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
                if let Some(reply) = reply {
                    write(reply)?;
                }
            }
        }
    }
}

/// Reads past the rest of a line, keeping only its id, which some clients write last.
fn refuse_long(start: &[u8], input: &mut impl BufRead) -> io::Result<Refused> {
    let mut rest = RestOfLine { input, is_over: false };
    // The parser keeps a key, an id or a byte for each open bracket, so it too needs a bound.
    let text = io::BufReader::new(start.chain(rest.by_ref().take(3 * MESSAGE_LIMIT as u64)));
    let id = screen::id_of(text);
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
