//! The processes of the sandbox. Without a pid namespace they are init's descendants: init adopts
//! every orphan.

use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags as Flags, Signal, WaitOptions};
use rustix::process::{getpid, pidfd_open, pidfd_send_signal, wait};
use sandbox_sys::process::kill;
use sandbox_sys::procfs::{Process, processes};

const MAX_GENERATIONS: usize = 10_000;
const ANY_CHILD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// Further commands that are still copies of init, with its memory and descriptors.
static STARTING: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// A child is on it from before its fork returns until its exec.
pub fn starting() -> MutexGuard<'static, Vec<i32>> {
    sandbox_sys::locked(&STARTING)
}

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
            Ok(None) | Err(_) => signal(Signal::KILL, |_| true),
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// All at once, since a tracer can keep a killed process from ending.
pub fn signal(signal: Signal, is_meant: impl Fn(&Process) -> bool) {
    for process in processes().unwrap_or_default() {
        if is_meant(&process) && is_ours(&process) {
            // It has ended by itself.
            let _ = signal_member(process.pid, signal);
        }
    }
}

/// An id may pass to another process, unless it is our child's or we hold a handle.
pub fn signal_member(pid: i32, signal: Signal) -> io::Result<()> {
    let handle = pidfd_open(Pid::from_raw(pid).ok_or(Errno::SRCH)?, Flags::empty());
    match Process::find(pid).filter(is_ours).ok_or(Errno::SRCH)? {
        process if process.parent == getpid().as_raw_pid() => kill(pid, signal.as_raw()),
        _ => Ok(pidfd_send_signal(handle?, signal)?),
    }
}
