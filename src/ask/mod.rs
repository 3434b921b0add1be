//! Putting a question to the user, on the terminal or with `rpc.confirm_command`.

mod dialog;
pub(crate) mod hosts;
pub mod terminal;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use dialog::Dialog;
pub use dialog::question;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use sandbox_policy::{self as policy, Plan};

use crate::workspace::{Answer, Request};

/// Lends the user's terminal to the closure, with nothing else writing to it or reading from it.
/// Where there is no terminal it gives [`Answer::Nobody`].
type Lender = Box<dyn Fn(&dyn Fn(&File) -> Answer) -> Answer + Send + Sync>;

/// Whoever answers for the user under one plan.
pub struct Asker {
    dialog: Option<Dialog>,
    lend_terminal: Lender,
    /// Readable once questions are withdrawn.
    withdrawn: OwnedFd,
}

impl Asker {
    /// Asks with the plan's `confirm_command`, or else on this process's terminal.
    pub fn new(plan: &Plan) -> Result<Self, policy::Error> {
        let dialog = match &plan.rpc().confirm_command {
            Some(command) => Some(Dialog::find(command, plan)?),
            None => None,
        };
        Ok(Self {
            dialog,
            lend_terminal: Box::new(|ask| match terminal::open() {
                Some(tty) => ask(&tty),
                None => Answer::Nobody,
            }),
            withdrawn: eventfd(0, EventfdFlags::CLOEXEC).map_err(policy::Error::new)?,
        })
    }

    /// Gets the terminal from `lend`, for when a command is using it.
    pub fn on_terminal(
        self,
        lend: impl Fn(&dyn Fn(&File) -> Answer) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self { lend_terminal: Box::new(lend), ..self }
    }

    /// Waits for the answer. It may start a program, so the calling thread must not be confined.
    pub fn ask(&self, request: &Request) -> Answer {
        let withdrawn = Some(self.withdrawn.as_fd());
        match &self.dialog {
            _ if self.is_withdrawn() => Answer::Nobody,
            Some(dialog) => dialog.ask(request, withdrawn),
            None => (self.lend_terminal)(&|tty| terminal::ask(tty, request, withdrawn)),
        }
    }

    /// Ends the open question, and all later ones, with a no.
    pub fn withdraw(&self) {
        let _ = rustix::io::write(&self.withdrawn, &1_u64.to_ne_bytes());
    }

    fn is_withdrawn(&self) -> bool {
        let mut event = [PollFd::new(&self.withdrawn, PollFlags::IN)];
        poll(&mut event, Some(&Default::default())) == Ok(1)
    }
}

/// Waits until `source` is readable, and fails if the question is withdrawn first.
fn wait(source: BorrowedFd, withdrawn: Option<BorrowedFd>) -> io::Result<()> {
    let watch = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
    let mut events: Vec<_> = [source].into_iter().chain(withdrawn).map(watch).collect();
    rustix::io::retry_on_intr(|| poll(&mut events, None))?;
    match events.get(1) {
        Some(event) if !event.revents().is_empty() => Err(io::ErrorKind::Interrupted.into()),
        _ => Ok(()),
    }
}

/// Gives a process that has been told to end a moment to do so.
fn wait_briefly(pidfd: BorrowedFd) -> io::Result<usize> {
    let moment = rustix::event::Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
    Ok(poll(&mut [PollFd::from_borrowed_fd(pidfd, PollFlags::IN)], Some(&moment))?)
}

/// The start of `diff`, and whether that is all of it.
fn excerpt(diff: &str, lines: usize, width: usize) -> (String, bool) {
    let start: String =
        diff.lines().take(lines).map(|line| shorten(line, width).0 + "\n").collect();
    let is_whole = start == diff;
    (start, is_whole)
}

/// The start of `line`, and whether that is all of it.
fn shorten(line: &str, width: usize) -> (String, bool) {
    match line.char_indices().nth(width) {
        Some((end, _)) => (format!("{}…", &line[..end]), false),
        None => (line.into(), true),
    }
}
