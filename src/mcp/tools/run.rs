//! `run_command`: any command, in one live sandbox under the server's policy.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandbox_sys::locked;
use tokio::sync::watch;

use super::{Caller, Failure};
use crate::audit::Record;
use crate::exec::Cancel;
use crate::live::{Builder, Ending, Process, Session};
use crate::text::{plain, plain_lines, shell_word};
use crate::workspace::{Operation, Request};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a background command gets to fail, or to say that it is ready.
const FIRST_WORDS: Duration = Duration::from_secs(1);
const MAX_BACKGROUND: usize = 32;
/// A model reads all of it. `limits.output` can only lower this.
const MAX_OUTPUT: usize = 64 << 10;
const REPLACED: &str = "\n[the user stopped the sandbox, and this is a new one: /tmp is empty, \
                        and no earlier process runs]";

pub struct Runner {
    builder: Mutex<Builder>,
    /// `None` once the server is closing.
    session: Mutex<Option<Arc<Session>>>,
    /// Dropping one would kill it.
    background: Mutex<Vec<Process>>,
    /// Whether the model has yet to hear that its sandbox was replaced.
    is_replaced: AtomicBool,
}

struct Job {
    command: String,
    timeout: Option<Duration>,
    cancel: Cancel,
    progress: watch::Sender<String>,
    limit: usize,
}

/// The start and the end of a command's output, where its errors are as a rule.
struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
    limit: usize,
}

impl Runner {
    /// Call it from a thread that is not confined.
    pub fn start(mut builder: Builder) -> io::Result<Self> {
        let session = Mutex::new(Some(Arc::new(builder.start()?)));
        Ok(Self {
            builder: builder.into(),
            session,
            background: Mutex::default(),
            is_replaced: false.into(),
        })
    }

    pub fn close(&self) {
        let session = locked(&self.session).take();
        // A call under way holds it too, and ends with it.
        session.iter().for_each(|session| session.ask_to_end());
    }

    /// A new one if the user has stopped the last. A command that wrecks its sandbox gets none,
    /// or it could undo a `revoke`.
    fn session(&self) -> io::Result<Arc<Session>> {
        let mut slot = locked(&self.session);
        let session = slot.as_mut().ok_or_else(|| io::Error::other("the server is closing"))?;
        if session.was_stopped() {
            *session = Arc::new(locked(&self.builder).start()?);
            self.is_replaced.store(true, Ordering::Relaxed);
        }
        Ok(session.clone())
    }

    /// Starts `sh -c` with `words`. The job's cancellation ends it for as long as the socket is kept.
    fn spawn(
        &self,
        job: &Job,
        words: &[&str],
        timeout: Option<Duration>,
    ) -> io::Result<(Process, Arc<UnixStream>)> {
        let session = self.session()?;
        let mut command = session.command("sh");
        command.arg("-c").args(words);
        if let Some(timeout) = timeout {
            command.timeout(timeout);
        }
        let process = command.request()?;
        let socket = Arc::new(UnixStream::from(process.connection.as_fd().try_clone_to_owned()?));
        job.cancel.attach(&socket);
        Ok((process.started()?, socket))
    }

    fn run(&self, job: &Job) -> io::Result<(Option<Ending>, String)> {
        let timeout = job.timeout.or(Some(DEFAULT_TIMEOUT));
        let script = format!("exec 2>&1; {}", job.command);
        let (mut process, _socket) = self.spawn(job, &[&script], timeout)?;
        let mut output = Excerpt::new(job.limit);
        let ending = process.stream(|_, bytes| {
            output.add(bytes);
            let line = bytes.trim_ascii_end().rsplit(|byte| b"\n\r".contains(byte)).next();
            let line = line.unwrap_or_default();
            job.progress.send_replace(plain(&line[..line.len().min(200)]));
        })?;
        let mark = match ending.timed_out {
            true => "\n[timed out: give a longer `timeout`, or `background` for a server]",
            false => "",
        };
        let text = format!("exit_code: {}\noutput:\n{}{mark}", ending.status, output.text());
        Ok((Some(ending), text))
    }

    fn run_in_background(&self, job: &Job) -> io::Result<(Option<Ending>, String)> {
        let mut running = locked(&self.background);
        running.retain_mut(|process| matches!(process.wait_for(Duration::ZERO), Ok(None)));
        if running.len() >= MAX_BACKGROUND {
            return Err(io::Error::other(format!(
                "{MAX_BACKGROUND} commands run in the background already; end some"
            )));
        }
        drop(running);
        let log = format!("/tmp/background-{}.log", sandbox_sys::random_name()?);
        let script = "echo $$; exec sh -c \"$1\" > \"$2\" 2>&1";
        let (mut process, _socket) =
            self.spawn(job, &[script, "sh", &job.command, &log], job.timeout)?;
        let mut line = String::new();
        process.stdin = None;
        if let Some(stdout) = process.stdout.take() {
            BufReader::new(io::Read::take(stdout, 16)).read_line(&mut line)?;
        }
        let ending = process.wait_for(FIRST_WORDS)?;
        let session = self.session()?;
        let mut tail = session.command("tail");
        let start = tail
            .args(["-c", &job.limit.to_string(), &log])
            .timeout(FIRST_WORDS * 10)
            .output()?
            .stdout;
        let start = plain_lines(&start[..start.len().min(job.limit)]);
        let text = match &ending {
            Some(ending) => format!("exit_code: {}\noutput:\n{start}", ending.status),
            None => {
                locked(&self.background).push(process);
                let group = plain(line.trim());
                format!(
                    "It runs in the background. `tail {log}` shows its output, and `kill -TERM -{group}` ends it.\noutput so far:\n{start}"
                )
            }
        };
        Ok((ending, text))
    }
}

impl Caller {
    pub fn run_command(
        &self,
        command: String,
        timeout: Option<f64>,
        is_background: bool,
    ) -> Result<String, Failure> {
        let runner = self
            .server
            .runner
            .clone()
            .ok_or(Failure("the server was not started with --allow-run".into()))?;
        let timeout = timeout.map(Duration::try_from_secs_f64).transpose();
        let timeout = timeout.map_err(|_| Failure("`timeout` is a number of seconds".into()))?;
        let mut record = Record::new("run_command").command([&command]);
        if self.workspace.needs_confirmation(Operation::Exec) {
            let question = Request::new(Operation::Exec, &format!("run {}", shell_word(&command)));
            let answer = self.workspace.confirm(&question);
            record = record.approved(Some(answer.is_ok()));
            answer.inspect_err(|error| self.workspace.record(record.clone().failed(error)))?;
        }
        let (cancel, progress) = (self.cancel.clone(), self.progress.clone());
        let job = Job { command, timeout, cancel, progress, limit: self.limit().min(MAX_OUTPUT) };
        let run = move || {
            let (ending, mut text) =
                if is_background { runner.run_in_background(&job) } else { runner.run(&job) }?;
            if runner.is_replaced.swap(false, Ordering::Relaxed) {
                text += REPLACED;
            }
            Ok((ending, text))
        };
        let result = self.server.unconfined.run(run).flatten();
        self.workspace.record(match &result {
            Ok((Some(ending), _)) => record.exit_code(ending.status.into()),
            Ok((None, _)) => record,
            Err(error) => record.failed(error),
        });
        result.map(|(_, text)| text).map_err(|error| Failure(plain(error.to_string())))
    }
}

impl Excerpt {
    fn new(limit: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), left_out: 0, limit }
    }

    fn add(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.limit / 4 - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        let excess = (self.head.len() + self.tail.len()).saturating_sub(self.limit);
        self.left_out += self.tail.drain(..excess).count();
    }

    fn text(mut self) -> String {
        if self.left_out > 0 {
            self.head.extend(format!("\n[{} bytes are left out here]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into()
    }
}
