//! A sandbox that lasts, for a program that runs one command after another in it.

mod process;

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{self, Path};
use std::process::{Child, Stdio};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use sandbox_guard::os_text::OsText;

pub use self::process::{Output, Process, Program};
use crate::command::{Options, policy_methods};
pub use crate::control::connection::Refusal;
use crate::control::connection::{Connection, out_of_turn};
pub use crate::control::protocol::{Answer, Ending, Published};
use crate::control::protocol::{Entry, Grants, Reply, Request};
use crate::text::{plain_lines, say};

/// More than the supervisor ever says.
const MAX_MESSAGES: u64 = 1 << 20;

/// A live sandbox. Its commands share the files, `/tmp`, loopback and limits, and any thread may run them.
///
/// It ends when it is closed or dropped, or when this process ends in any way.
///
/// ```standalone_crate
/// # #[cfg(feature = "cli")] {
/// # sandbox::init();
/// # let project = tempfile::tempdir()?;
/// let session = sandbox::Session::builder().workspace(&project).start()?;
/// session.run(["sh", "-c", "echo kept > /tmp/note"])?;
/// assert_eq!(session.run(["cat", "/tmp/note"])?.stdout, b"kept\n");
/// # }
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Session {
    pub(crate) entry: Entry,
    #[cfg_attr(
        not(feature = "cli"),
        expect(dead_code, reason = "`files` needs the policy's code")
    )]
    pub(crate) options: Options,
    supervisor: Child,
    messages: Option<JoinHandle<String>>,
}

/// The policy of a [`Session`] that is yet to start.
pub struct Builder {
    pub(crate) options: Options,
    on_question: Option<Box<Callback>>,
}

type Callback = dyn FnMut(&str) -> Answer + Send;

impl Builder {
    policy_methods!();

    /// Has `answer` decide about each unlisted host, on a thread of its own, while the connection waits.
    pub fn on_question(
        &mut self,
        answer: impl FnMut(&str) -> Answer + Send + 'static,
    ) -> &mut Self {
        self.options.flags.push("--ask".into());
        self.on_question = Some(Box::new(answer));
        self
    }

    /// Returns when the sandbox is ready.
    pub fn start(&mut self) -> io::Result<Session> {
        let mut command = self.options.command("start")?;
        command.arg(format!("--owner={}", std::process::id()));
        // Ctrl-C is for this program to deal with.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut supervisor = command.spawn()?;
        let pipes = supervisor.stdout.take().zip(supervisor.stderr.take());
        let (stdout, stderr) = pipes.ok_or_else(out_of_turn)?;
        let messages = thread::Builder::new().spawn(move || {
            let mut bytes = Vec::new();
            // What was read before an error still counts.
            let _ = stderr.take(MAX_MESSAGES).read_to_end(&mut bytes);
            plain_lines(bytes)
        })?;
        let mut line = String::new();
        BufReader::new(stdout).read_line(&mut line)?;
        if line.is_empty() {
            let status = supervisor.wait()?.code().map_or(125, |code| code as u8);
            let message = messages.join().unwrap_or_default().trim_end().into();
            return Err(io::Error::other(Refusal { message, status }));
        }
        let (entry, options) = (serde_json::from_str(&line)?, self.options.clone());
        let session = Session { entry, options, supervisor, messages: Some(messages) };
        if let Some(callback) = self.on_question.take() {
            let mut connection = session.ask(&Request::Questions)?;
            connection.reply()?;
            thread::Builder::new().spawn(move || answer_questions(connection, callback))?;
        }
        Ok(session)
    }
}

fn answer_questions(mut connection: Connection, mut callback: Box<Callback>) -> io::Result<()> {
    loop {
        match connection.reply() {
            Ok(Reply::Question { id, host }) => {
                connection.send(&Request::Answer { id, answer: callback(&host) }, &[])?;
            }
            Ok(_) => {}
            Err(error) => say(error.downcast::<Refusal>()?),
        }
    }
}

impl Session {
    /// Starts building one, under the policy that `sandbox start` would choose.
    pub fn builder() -> Builder {
        Builder { options: Options::default(), on_question: None }
    }

    /// The name for `sandbox enter`, `log` and the rest.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// The ports that the policy publishes.
    pub fn published(&self) -> &[Published] {
        &self.entry.published
    }

    /// Starts building a command.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Program<'_> {
        let mut command = Program::new(self);
        command.arg(program);
        command
    }

    /// Runs a program with its arguments to its end, and collects its output.
    pub fn run(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Output> {
        Program::new(self).args(words).output()
    }

    /// Allows connections to `HOST` or `HOST:PORT` from now on.
    pub fn allow_host(&self, host: &str) -> io::Result<()> {
        self.allow(Grants { hosts: vec![host.into()], ..Grants::default() }).map(drop)
    }

    /// Allows reading and executing `path` from now on. This needs `full` isolation.
    pub fn allow_read(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let read = vec![OsText::new(path::absolute(path)?)];
        self.allow(Grants { read, ..Grants::default() }).map(drop)
    }

    /// Allows changing `path` from now on. This needs `full` isolation.
    pub fn allow_write(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let write = vec![OsText::new(path::absolute(path)?)];
        self.allow(Grants { write, ..Grants::default() }).map(drop)
    }

    /// Offers the sandbox's `port` on `host_port` of the host's loopback, or with 0 on a free one. Returns that.
    pub fn publish(&self, host_port: u16, port: u16) -> io::Result<u16> {
        let publish = vec![format!("{host_port}:{port}")];
        let published = self.allow(Grants { publish, ..Grants::default() })?;
        Ok(published.first().ok_or_else(out_of_turn)?.host_port)
    }

    /// Takes a host back, and ends the connections to it.
    pub fn revoke(&self, host: &str) -> io::Result<()> {
        self.ask(&Request::Revoke { hosts: vec![host.into()] })?.reply().map(drop)
    }

    /// Ends everything in it. Returns the sandbox's messages, which name what was held back for review.
    /// Dropping it prints them instead.
    pub fn close(mut self) -> io::Result<String> {
        self.end()
    }

    /// Whether it has been stopped from outside, or has failed.
    pub fn has_ended(&self) -> bool {
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(Pid::from_child(&self.supervisor)), look), Ok(None))
    }

    pub(crate) fn ask_to_end(&self) {
        // It is our child and has not been waited for, so this reaches it and nothing else.
        for signal in [Signal::TERM, Signal::CONT] {
            let _ = kill_process(Pid::from_child(&self.supervisor), signal);
        }
    }

    fn end(&mut self) -> io::Result<String> {
        let Some(messages) = self.messages.take() else { return Ok(String::new()) };
        self.ask_to_end();
        let (status, message) = (self.supervisor.wait()?, messages.join().unwrap_or_default());
        if status.success() {
            Ok(message)
        } else {
            Err(io::Error::other(Refusal { message, status: 125 }))
        }
    }

    fn allow(&self, grants: Grants) -> io::Result<Vec<Published>> {
        match self.ask(&Request::Allow(grants))?.reply()? {
            Reply::Granted { published, warnings, .. } => {
                warnings.iter().for_each(say);
                Ok(published)
            }
            _ => Err(out_of_turn()),
        }
    }

    fn ask(&self, request: &Request) -> io::Result<Connection> {
        Connection::open(&self.entry.socket(), request, &[])
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let messages = self.end().unwrap_or_else(|error| error.to_string());
        messages.lines().for_each(|line| say(line.trim_start_matches("sandbox: ")));
    }
}
