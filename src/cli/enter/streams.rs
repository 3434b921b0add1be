//! The streams of an entered command. A file would bring the host's mount into the sandbox, so
//! the command gets a pipe, and we copy.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sched::CloneFlags;
use rustix::event::PollFlags;
use rustix::fs::FileType;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{LocalModes, isatty, tcgetattr};
use sandbox_confine::{Poll, is_null};
use sandbox_sys::process::{OnlyThread, close_inherited, exit_after};

use crate::cli::start::silence;
use crate::session::terminal::is_foreground;

const CHUNK: usize = 64 << 10;
/// How soon to look again at a terminal that another program is reading.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Streams {
    input: Option<Input>,
    /// Each pipe, and the file that it goes to.
    outputs: Vec<(File, File)>,
    /// Output that was lost.
    failure: Option<io::Error>,
}

struct Input {
    source: File,
    pipe: File,
    unsent: Vec<u8>,
}

impl Streams {
    /// Also returns the three for the command. Terminals among them are replaced inside.
    pub fn prepare(is_interactive: bool) -> io::Result<(Self, [OwnedFd; 3])> {
        let mut streams = Self::default();
        let mut input = stdin().try_clone_to_owned()?;
        // In a pipeline, the keyboard may be another program's.
        if needs_pipe(stdin())? || (isatty(stdin()) && !is_interactive) {
            let (theirs, ours) = io::pipe()?;
            let source = std::mem::replace(&mut input, theirs.into()).into();
            streams.input =
                Some(Input { source, pipe: without_blocking(ours)?, unsent: Vec::new() });
        }
        let output = streams.output_to(stdout())?;
        // One pipe keeps the order of `> log 2>&1`.
        let identity = |stream| rustix::fs::fstat(stream).map(|it| (it.st_dev, it.st_ino));
        let is_same = !streams.outputs.is_empty() && identity(stdout())? == identity(stderr())?;
        let errors = if is_same { output.try_clone()? } else { streams.output_to(stderr())? };
        Ok((streams, [input, output, errors]))
    }

    fn output_to(&mut self, stream: BorrowedFd) -> io::Result<OwnedFd> {
        if !needs_pipe(stream)? {
            return stream.try_clone_to_owned();
        }
        let (ours, theirs) = io::pipe()?;
        self.outputs.push((without_blocking(ours)?, stream.try_clone_to_owned()?.into()));
        Ok(theirs.into())
    }

    pub fn sources(&self) -> Vec<(BorrowedFd<'_>, PollFlags)> {
        let mut sources =
            Vec::from_iter(self.outputs.iter().map(|it| (it.0.as_fd(), PollFlags::IN)));
        match &self.input {
            Some(input) if !input.unsent.is_empty() => {
                sources.push((input.pipe.as_fd(), PollFlags::OUT))
            }
            Some(input) if input.is_ours() => sources.push((input.source.as_fd(), PollFlags::IN)),
            _ => {}
        }
        sources
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.input.as_ref().filter(|input| !input.is_ours()).map(|_| Instant::now() + PAUSE)
    }

    pub fn pump(&mut self) {
        self.input.take_if(|input| !input.pump());
        self.copy_output(CHUNK as u64);
    }

    /// Copies at most `limit` bytes of each pipe, and lets go of those that have ended.
    fn copy_output(&mut self, limit: u64) {
        self.outputs.retain(|(pipe, file)| {
            let mut bytes = Vec::new();
            let is_open =
                pipe.take(limit).read_to_end(&mut bytes).map_or(true, |it| it as u64 == limit);
            let written = (&*file).write_all(&bytes);
            written.map_err(|error| self.failure = Some(error)).is_ok() && is_open
        });
    }

    /// What the command has left in the background goes on writing, as it would outside.
    pub fn finish(mut self) -> io::Result<()> {
        self.input = None;
        // No pipe holds more.
        self.copy_output(1 << 24);
        if let Some(error) = self.failure {
            return Err(io::Error::other(format!("cannot write the command's output: {error}")));
        }
        if !self.outputs.is_empty() && OnlyThread::check()?.fork(CloneFlags::empty())?.is_none() {
            exit_after(|| self.copy_to_the_end().is_err().into());
        }
        Ok(())
    }

    /// Keeps no other stream open, since a caller may wait for its end.
    fn copy_to_the_end(&mut self) -> io::Result<()> {
        rustix::process::setsid()?;
        silence(Some(&File::create("/dev/null")?))?;
        close_inherited()?;
        while !self.outputs.is_empty() {
            let mut poll = Poll::default();
            self.outputs.iter().for_each(|(pipe, _)| poll.readable(Some(pipe), ()));
            poll.wait(None)?;
            self.copy_output(CHUNK as u64);
        }
        Ok(())
    }
}

impl Input {
    /// Of a terminal we take only whole lines, and only in the foreground. A pager reads single keys.
    fn is_ours(&self) -> bool {
        tcgetattr(&self.source).map_or(true, |modes| {
            modes.local_modes.contains(LocalModes::ICANON) && is_foreground(self.source.as_fd())
        })
    }

    /// Says whether more can come.
    fn pump(&mut self) -> bool {
        let mut poll = Poll::default();
        poll.readable(Some(&self.source), ());
        if self.unsent.is_empty()
            && self.is_ours()
            && poll.wait(Some(Instant::now())).is_ok_and(|it| !it.is_empty())
        {
            self.unsent.resize(CHUNK, 0);
            let Ok(count @ 1..) = self.source.read(&mut self.unsent) else { return false };
            self.unsent.truncate(count);
        }
        match self.pipe.write(&self.unsent) {
            Ok(count) => drop(self.unsent.drain(..count)),
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
        true
    }
}

fn needs_pipe(stream: BorrowedFd) -> io::Result<bool> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode);
    Ok(!(kind.is_fifo() || kind.is_socket() || is_null(stream) || isatty(stream)))
}

fn without_blocking(end: impl Into<OwnedFd>) -> io::Result<File> {
    let end = File::from(end.into());
    rustix::io::ioctl_fionbio(&end, true)?;
    Ok(end)
}
