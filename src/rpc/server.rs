//! Serving clients. Each has a thread of its own, so one that stalls holds up only itself.

use std::io::{self, BufRead as _, BufReader, BufWriter, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use rustix::thread::{CapabilitySet, CapabilitySets};
use sandbox_confine::Level;
use sandbox_policy::Plan;
use serde_json::value::RawValue;

use super::confine::{Unconfined, confine_thread};
use super::lines::{self, Budget, Lease, Line};
use super::message::{self, Call, Failure};
use crate::ask::Asker;
use crate::audit::Record;
use crate::exec::{Cancel, Tools};
use crate::workspace::{Answer, Error, Workspace};

const CLIENT_LIMIT: usize = 512;
/// Lower, so that one process cannot shut the others out.
const CLIENT_LIMIT_PER_PROCESS: usize = 128;
const BUFFER: usize = 64 << 10;

pub struct Server {
    pub(super) workspace: Workspace,
    pub(super) tools: Tools,
    pub(super) unconfined: Unconfined,
    asker: Arc<Asker>,
    pub(super) budget: Budget,
    /// The size of a listing or a diff is known only once it is made, so they are made in turn.
    pub(super) listing: Mutex<()>,
    pub(super) diffing: Mutex<()>,
    pub(super) run: Mutex<Option<(super::Why, Arc<Plan>, Level)>>,
}

impl Server {
    /// Call it from a thread that is not confined.
    pub fn new(workspace: &Workspace, tools: Tools, asker: Asker) -> io::Result<Arc<Self>> {
        let unconfined = Unconfined::start()?;
        let asker = Arc::new(asker);
        let workspace = workspace.asking({
            let asker = asker.clone();
            let unconfined = unconfined.clone();
            move |request| {
                let asker = asker.clone();
                let request = request.clone();
                unconfined.run(move || asker.ask(&request)).unwrap_or(Answer::Nobody)
            }
        });
        Ok(Arc::new(Self {
            workspace,
            tools,
            unconfined,
            asker,
            budget: Budget::default(),
            listing: Mutex::default(),
            diffing: Mutex::default(),
            run: Mutex::default(),
        }))
    }

    /// Withdraws an open question, ends the tools, and waits for changes under way. It does not
    /// wait for clients to disconnect.
    pub fn close(&self) {
        self.asker.withdraw();
        self.tools.close();
        self.workspace.close();
    }

    /// Serves each connection to `listener` as [`Self::adopt`] does, from a new thread.
    pub fn listen(self: &Arc<Self>, listener: UnixListener) -> io::Result<()> {
        listener.set_nonblocking(false)?;
        let server = self.clone();
        let mut clients = Vec::new();
        let accept = move || {
            for stream in listener.incoming() {
                let admitted = match stream {
                    Ok(stream) => server.admit(stream, &mut clients),
                    Err(error) => Err(error),
                };
                if admitted.is_err() {
                    // Out of descriptors or threads: wait for some to be freed.
                    thread::sleep(Duration::from_millis(10));
                }
            }
        };
        thread::Builder::new().name("rpc-listener".into()).spawn(accept)?;
        Ok(())
    }

    /// `clients` holds the process and the connection of each client that was admitted.
    fn admit(
        self: &Arc<Self>,
        stream: UnixStream,
        clients: &mut Vec<(i32, Weak<UnixStream>)>,
    ) -> io::Result<()> {
        use nix::sys::socket::getsockopt;
        use nix::sys::socket::sockopt::PeerCredentials;
        let process = getsockopt(&stream, PeerCredentials)?.pid();
        clients.retain(|(_, stream)| stream.strong_count() > 0);
        let own = clients.iter().filter(|(other, _)| *other == process).count();
        if clients.len() >= CLIENT_LIMIT || own >= CLIENT_LIMIT_PER_PROCESS {
            let reason = "too many connections are open; close some".into();
            let _ = self.refuse(&mut BufWriter::new(&stream), Error::TooLarge { reason });
            return Ok(());
        }
        let stream = Arc::new(stream);
        clients.push((process, Arc::downgrade(&stream)));
        self.adopt(stream)
    }

    /// Serves a client inside the sandbox from a new thread, with no more privilege than it has.
    pub fn adopt(self: &Arc<Self>, stream: Arc<UnixStream>) -> io::Result<()> {
        stream.set_nonblocking(false)?;
        let server = self.clone();
        let serve = move || {
            let none = CapabilitySet::empty();
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            rustix::thread::set_capabilities(None, sets)?;
            server.serve(&*stream, &*stream)
        };
        thread::Builder::new().name("rpc".into()).spawn(serve)?;
        Ok(())
    }

    /// Confines this thread for good, and answers one client in order until its input ends.
    pub fn serve(&self, input: impl Read, output: impl Write) -> io::Result<()> {
        confine_thread(&self.workspace)?;
        let mut input = BufReader::with_capacity(BUFFER, input);
        let mut output = BufWriter::with_capacity(BUFFER, output);
        loop {
            match lines::read(&mut input, &self.budget)? {
                Line::Whole(line, mut lease) => self.answer_line(&line, &mut lease, &mut output)?,
                Line::Refused(error) => {
                    self.refuse(&mut output, error)?;
                    input.skip_until(b'\n')?;
                }
                Line::End => return Ok(()),
            }
        }
    }

    /// Answers a request from this very process.
    pub(super) fn answer(&self, line: &[u8]) -> io::Result<Vec<u8>> {
        let mut response = Vec::new();
        self.answer_line(line, &mut self.budget.lease(), &mut response)?;
        Ok(response)
    }

    fn answer_line(
        &self,
        line: &[u8],
        lease: &mut Lease,
        output: &mut impl Write,
    ) -> io::Result<()> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if let Some(calls) = message::batch(line) {
            let mut has_begun = false;
            for call in calls {
                let before = if has_begun { "," } else { "[" };
                has_begun |= self.answer_call(call, &mut self.budget.lease(), before, output)?;
            }
            if has_begun {
                output.write_all(b"]\n")?;
            }
        } else if !line.is_empty() && self.answer_call(line, lease, "", output)? {
            output.write_all(b"\n")?;
        }
        output.flush()
    }

    /// Writes `before` and the response. For a notification it writes nothing and returns false.
    fn answer_call(
        &self,
        text: &[u8],
        lease: &mut Lease,
        before: &str,
        output: &mut impl Write,
    ) -> io::Result<bool> {
        let (outcome, id) = match Call::parse(text) {
            Ok(call) => (self.dispatch(&call, lease, &self.workspace, &Cancel::default()), call.id),
            Err(failure) => (Err(failure), Some(RawValue::NULL)),
        };
        self.record_if_malformed(&outcome);
        let Some(id) = id else { return Ok(false) };
        output.write_all(before.as_bytes())?;
        message::respond(output, id, outcome)?;
        Ok(true)
    }

    pub(super) fn record_if_malformed<T>(&self, outcome: &Result<T, Failure>) {
        if outcome.as_ref().is_err_and(Failure::is_of_protocol) {
            // The parser's own message may quote contents.
            self.workspace.record(Record::new("rpc").failed("malformed request"));
        }
    }

    pub(super) fn refuse(&self, output: &mut impl Write, error: Error) -> io::Result<()> {
        self.workspace.record(Record::new("rpc").failed(&error));
        message::respond(output, RawValue::NULL, Err::<(), _>(error.into()))?;
        output.write_all(b"\n")?;
        output.flush()
    }
}
