//! Ctrl-C must stop the script that started us, as it would without a sandbox.
//!
//! A shell stops only if it has had SIGINT itself, and its child has died of that.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;

static WAS_RELAYED: AtomicBool = AtomicBool::new(false);
static WAS_SIGNALLED: AtomicBool = AtomicBool::new(false);

/// Whether the latest keys that we relayed held Ctrl-C. The real terminal then sent no signal.
pub fn note_keys(is_among_them: bool) {
    WAS_RELAYED.store(is_among_them, Relaxed);
}

/// The real terminal has sent SIGINT to our whole job.
pub fn note_signal() {
    WAS_SIGNALLED.store(true, Relaxed);
}

/// The last thing to do after a command that SIGINT ended. It returns unless the user pressed the key.
pub fn pass_on() {
    if WAS_RELAYED.load(Relaxed) {
        let _ = kill(Pid::from_raw(0), Signal::SIGINT);
    } else if WAS_SIGNALLED.load(Relaxed) {
        let _ = raise(Signal::SIGINT);
    }
}
