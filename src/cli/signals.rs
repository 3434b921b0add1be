//! Lets a change be finished or taken back before a signal ends the process.

use std::sync::{Arc, Mutex};
use std::{io, thread};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use sandbox_sys::process::is_ignored;

/// The signals that end a process, other than crashes. With SIGXFSZ blocked, a write past the
/// file size limit returns an ordinary error.
const ENDING: [Signal; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ];

/// Dropping it waits for a signal that is being handled, so that the exit status is the signal's.
pub struct Signals {
    set: SigSet,
    handling: Arc<Mutex<()>>,
}

impl Signals {
    /// Call it before any thread starts.
    pub fn hold() -> io::Result<Self> {
        let set: SigSet = ENDING.into_iter().filter(|&signal| !is_ignored(signal)).collect();
        set.thread_block()?;
        Ok(Self { set, handling: Arc::default() })
    }

    /// Calls `close` when one comes, and then lets it take effect.
    pub fn end_after(&self, close: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let set = self.set;
        let handling = self.handling.clone();
        let wait = move || {
            let signal = set.wait()?;
            let _handling = handling.lock();
            close();
            set.thread_unblock()?;
            raise(signal)
        };
        thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        drop(self.handling.lock());
    }
}
