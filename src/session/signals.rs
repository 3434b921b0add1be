//! The signals that the supervisor passes on.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use sandbox_confine::{Context, Error};

/// They are blocked, and read from a descriptor for the length of the run.
pub struct Signals {
    pub queue: SignalFd,
    before: SigSet,
}

impl Signals {
    pub fn block() -> Result<Self, Error> {
        use Signal::*;
        let set = SigSet::from_iter([
            SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH,
        ]);
        let queue = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
            .step("take over signals")?;
        Ok(Self {
            queue,
            before: set.thread_swap_mask(SigmaskHow::SIG_BLOCK).step("take over signals")?,
        })
    }

    /// Takes a pending SIGCONT.
    pub fn were_continued(&self) -> bool {
        let queue = SignalFd::with_flags(
            &Signal::SIGCONT.into(),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        );
        !matches!(queue.and_then(|queue| queue.read_signal()), Ok(None))
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let _ = self.before.thread_set_mask();
    }
}
