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

    /// The number of the next one that has come.
    pub fn next(&self) -> Result<Option<i32>, Error> {
        let Some(signal) = self.queue.read_signal().step("read signals")? else { return Ok(None) };
        if (signal.ssi_signo as i32, signal.ssi_code) == (libc::SIGINT, libc::SI_KERNEL) {
            super::interrupt::note_signal();
        }
        Ok(Some(signal.ssi_signo as i32))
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

/// Whether a terminal would send it to the whole job.
pub fn is_for_job(number: i32) -> bool {
    matches!(number, libc::SIGINT | libc::SIGQUIT | libc::SIGHUP | libc::SIGTSTP)
}

/// Lets a `signal` that is blocked and pending stop this process, and returns when it is continued.
pub fn yield_to(signal: Signal) {
    if let Ok(mask) = SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_UNBLOCK) {
        let _ = mask.thread_set_mask();
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let _ = self.before.thread_set_mask();
    }
}
