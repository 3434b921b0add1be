//! Tries something that cannot be undone, in a process that then ends.

use std::io;

use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use sandbox_sys::process::{OnlyThread, exit_after, reset_signal};

pub struct Fork(Pid);

impl Fork {
    pub fn start(
        namespaces: CloneFlags,
        body: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<Self> {
        // If SIGCHLD was inherited as ignored, the child could not be waited for.
        reset_signal(Signal::SIGCHLD)?;
        match OnlyThread::check()?.fork(namespaces)? {
            Some(child) => Ok(Self(child)),
            None => exit_after(|| match body() {
                Ok(()) => 0,
                Err(error) => error.raw_os_error().unwrap_or(libc::EIO),
            }),
        }
    }

    /// What `body` returned.
    pub fn wait(self) -> io::Result<()> {
        match waitpid(self.0, None)? {
            WaitStatus::Exited(_, 0) => Ok(()),
            WaitStatus::Exited(_, errno) => Err(io::Error::from_raw_os_error(errno)),
            _ => Err(io::Error::other("the process that tried it was killed")),
        }
    }
}
