//! The processes of the sandbox. Without a pid namespace they are init's descendants: init adopts
//! every orphan.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags as Flags, Signal, WaitOptions};
use rustix::process::{getpid, pidfd_open, pidfd_send_signal, wait};
use sandbox_sys::process::kill;
use sandbox_sys::procfs::{Process, processes};

const MAX_GENERATIONS: usize = 10_000;
const ANY_CHILD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// Whether `process` descends from this one.
pub fn is_ours(process: &Process) -> bool {
    let (init, mut parent) = (getpid().as_raw_pid(), process.parent);
    for _ in 0..MAX_GENERATIONS {
        if parent == init {
            return true;
        }
        let Some(ancestor) = Process::find(parent) else { break };
        parent = ancestor.parent;
    }
    false
}

pub fn members() -> io::Result<Vec<Process>> {
    Ok(processes()?.into_iter().filter(is_ours).collect())
}

/// Kills whatever is left, and waits until it is gone.
pub fn end_all() {
    // Only in a pid namespace of our own does -1 mean just the sandbox.
    if getpid().is_init() && kill(-1, libc::SIGKILL).is_ok() {
        while wait(ANY_CHILD).is_ok() {}
        return;
    }
    // Never a wait that blocks: a process that we have yet to find may be tracing our child.
    loop {
        match wait(ANY_CHILD | WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Err(Errno::CHILD) => return,
            Ok(None) | Err(_) => kill_all(),
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// All at once, since a tracer can keep a killed process from ending.
pub fn kill_all() {
    for process in members().unwrap_or_default() {
        // An id may pass to another process, unless it is our child's or we hold a handle.
        if process.parent == getpid().as_raw_pid() {
            let _ = kill(process.pid, libc::SIGKILL);
        } else if let Some(Ok(handle)) =
            Pid::from_raw(process.pid).map(|it| pidfd_open(it, Flags::empty()))
            && Process::find(process.pid).is_some_and(|it| is_ours(&it))
        {
            let _ = pidfd_send_signal(handle, Signal::KILL);
        }
    }
}
