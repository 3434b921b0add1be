//! One command of a [`Session`].

use std::ffi::OsStr;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write, pipe};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};
use sandbox_guard::os_text::OsText;

use super::{Ending, Session};
use crate::control::connection::{Connection, out_of_turn};
use crate::control::protocol::{Reply, Request, Run};

/// The most that [`Program::output`] keeps of each stream.
const MAX_OUTPUT: usize = 64 << 20;

/// A command that is yet to run.
pub struct Program<'a> {
    session: &'a Session,
    run: Run,
    input: Vec<u8>,
}

/// A command that runs. Dropping it before its end kills it, with all that it has started in its session.
pub struct Process {
    /// Drop it to end the input.
    pub stdin: Option<PipeWriter>,
    /// What it leaves in the background may keep this open after its end.
    pub stdout: Option<PipeReader>,
    /// Likewise.
    pub stderr: Option<PipeReader>,
    pub(crate) connection: Connection,
    ending: Option<Ending>,
}

/// What a command wrote until its end.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub ending: Ending,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
    /// Whether one of them passed 64 MiB, and was cut there.
    pub truncated: bool,
}

impl<'a> Program<'a> {
    pub(super) fn new(session: &'a Session) -> Self {
        Self { session, run: Run::default(), input: Vec::new() }
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.run.command.extend(args.into_iter().map(OsText::new));
        self
    }

    /// Sets a variable, on top of the session's.
    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.run.env.insert(name.into(), OsText::new(value));
        self
    }

    /// Sets the directory that it starts in, as it sees that.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.run.cwd = Some(OsText::new(directory.as_ref()));
        self
    }

    /// Ends it, and all in its session, after `duration`.
    pub fn timeout(&mut self, duration: Duration) -> &mut Self {
        self.run.timeout = Some(duration.as_secs_f64());
        self
    }

    /// Sets the input for [`Self::output`], which is otherwise empty.
    pub fn input(&mut self, bytes: impl Into<Vec<u8>>) -> &mut Self {
        self.input = bytes.into();
        self
    }

    /// Returns once it runs. If it cannot, the error holds a [`Refusal`](super::Refusal).
    pub fn spawn(&mut self) -> io::Result<Process> {
        let ((input, stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
        let streams = [input.as_fd(), output.as_fd(), errors.as_fd()];
        let request = Request::Run(self.run.clone());
        let mut connection = Connection::open(&self.session.entry.socket(), &request, &streams)?;
        let ending = match connection.reply()? {
            Reply::Started => None,
            Reply::Ended(ending) => Some(ending),
            _ => return Err(out_of_turn()),
        };
        Ok(Process {
            stdin: Some(stdin),
            stdout: Some(stdout),
            stderr: Some(stderr),
            connection,
            ending,
        })
    }

    /// Runs it to its end. What it leaves in the background goes on, and its later output is dropped.
    pub fn output(&mut self) -> io::Result<Output> {
        let (mut process, mut kept, mut truncated) =
            (self.spawn()?, [Vec::new(), Vec::new()], false);
        if let Some(mut stdin) = process.stdin.take().filter(|_| !self.input.is_empty()) {
            let input = self.input.clone();
            thread::Builder::new().spawn(move || stdin.write_all(&input))?;
        }
        let ending = process.stream(|stream, bytes| {
            let room = MAX_OUTPUT - kept[stream].len();
            truncated |= bytes.len() > room;
            kept[stream].extend(&bytes[..bytes.len().min(room)]);
        })?;
        let [stdout, stderr] = kept;
        Ok(Output { ending, stdout, stderr, truncated })
    }
}

impl Process {
    /// Sends it the signal with `number`. SIGKILL also goes to all in its session.
    pub fn signal(&self, number: i32) -> io::Result<()> {
        match self.connection.send(&Request::Signal { number }, &[]) {
            // It has ended.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            other => other,
        }
    }

    /// Ends its input, and waits for its end.
    pub fn wait(&mut self) -> io::Result<Ending> {
        self.stdin = None;
        if self.ending.is_none() {
            let Reply::Ended(ending) = self.connection.reply()? else { return Err(out_of_turn()) };
            self.ending = Some(ending);
        }
        self.ending.clone().ok_or_else(out_of_turn)
    }

    /// Waits for its end, but no longer than `time`.
    pub fn wait_for(&mut self, time: Duration) -> io::Result<Option<Ending>> {
        let (mut fds, time) =
            ([PollFd::new(&self.connection, PollFlags::IN)], Timespec::try_from(time).ok());
        let has_ended = self.has_ended() || retry_on_intr(|| poll(&mut fds, time.as_ref()))? > 0;
        if has_ended { self.wait().map(Some) } else { Ok(None) }
    }

    /// Like [`Self::wait`], and hands `take` the output as it comes: 0 with stdout's, and 1 with stderr's.
    pub fn stream(&mut self, mut take: impl FnMut(usize, &[u8])) -> io::Result<Ending> {
        self.stdin = None;
        let (mut pipes, mut buffer) = ([self.stdout.take(), self.stderr.take()], vec![0; 64 << 10]);
        let mut has_ended = self.has_ended();
        while !has_ended {
            let mut fds = vec![PollFd::new(&self.connection, PollFlags::IN)];
            fds.extend(pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            retry_on_intr(|| poll(&mut fds, None))?;
            has_ended = !fds[0].revents().is_empty();
            read_waiting(&mut pipes, &mut buffer, &mut take)?;
        }
        let ending = self.wait()?;
        read_waiting(&mut pipes, &mut buffer, &mut take)?;
        // A server that it has left would die of SIGPIPE at its next line.
        for mut pipe in pipes.into_iter().flatten() {
            thread::Builder::new().spawn(move || io::copy(&mut pipe, &mut io::sink()))?;
        }
        Ok(ending)
    }

    fn has_ended(&self) -> bool {
        self.ending.is_some() || self.connection.has_message()
    }
}

/// Reads what each pipe holds now, and closes those that have no writer left.
fn read_waiting(
    pipes: &mut [Option<PipeReader>; 2],
    buffer: &mut [u8],
    take: &mut impl FnMut(usize, &[u8]),
) -> io::Result<()> {
    for (stream, slot) in pipes.iter_mut().enumerate() {
        let Some(pipe) = slot else { continue };
        let mut hung_up = [PollFd::new(pipe, PollFlags::empty())];
        let is_last = retry_on_intr(|| poll(&mut hung_up, Some(&Timespec::default())))? > 0;
        let mut waiting = (&*pipe).take(ioctl_fionread(&*pipe)?);
        while let count @ 1.. = waiting.read(buffer)? {
            take(stream, &buffer[..count]);
        }
        slot.take_if(|_| is_last);
    }
    Ok(())
}
