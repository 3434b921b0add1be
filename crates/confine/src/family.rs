//! The processes of the sandbox. Without a pid namespace they are init's descendants: init adopts
//! every orphan.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags as Flags, Signal, WaitOptions};
use rustix::process::{getpid, pidfd_open, pidfd_send_signal, wait, waitpid};
use sandbox_sys::process::{kill, with_own_descriptors};
use sandbox_sys::procfs::{Process, processes};

/// How many rounds of killing in a row must find the processes stuck.
const STUCK_ROUNDS: u32 = 20;
const ANY_CHILD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// Further commands that are still copies of init, with its memory and descriptors.
static STARTING: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// A child is on it from before its fork returns until its exec.
pub fn starting() -> MutexGuard<'static, Vec<i32>> {
    sandbox_sys::locked(&STARTING)
}

/// Whether `process` descends from this one.
pub fn is_ours(process: &Process) -> bool {
    process.descends_from(getpid().as_raw_pid())
}

pub fn members() -> io::Result<Vec<Process>> {
    Ok(processes()?.into_iter().filter(is_ours).collect())
}

/// Kills whatever is left, and waits until it is gone or [stuck](are_stuck).
pub fn end_all() {
    let mut stuck_rounds = 0;
    // Never a wait that blocks: a process that we have yet to find may be tracing our child.
    while stuck_rounds < STUCK_ROUNDS {
        match wait(ANY_CHILD | WaitOptions::NOHANG) {
            Ok(Some(_)) => stuck_rounds = 0,
            Err(Errno::CHILD) => return,
            Ok(None) | Err(_) => {
                signal_all(Signal::KILL);
                std::thread::sleep(Duration::from_millis(1));
                stuck_rounds = if are_stuck(getpid()) { stuck_rounds + 1 } else { 0 };
            }
        }
    }
}

/// All at once, since a tracer can keep a killed process from ending.
pub fn signal_all(which: Signal) {
    // Only in a pid namespace of our own does -1 mean just the sandbox.
    if !(getpid().is_init() && kill(-1, which.as_raw()).is_ok()) {
        signal(which, |_| true);
    }
}

pub fn signal(signal: Signal, is_meant: impl Fn(&Process) -> bool + Sync) {
    // The command can make the broker hold every descriptor that init may have.
    with_own_descriptors(|| {
        for process in processes().unwrap_or_default() {
            if is_meant(&process) && is_ours(&process) {
                // It has ended by itself.
                let _ = signal_member(process.pid, signal);
            }
        }
    });
}

/// An id may pass to another process, unless it is our child's or we hold a handle.
pub fn signal_member(pid: i32, signal: Signal) -> io::Result<()> {
    let handle = pidfd_open(Pid::from_raw(pid).ok_or(Errno::SRCH)?, Flags::empty());
    match Process::find(pid).filter(is_ours).ok_or(Errno::SRCH)? {
        process if process.parent == getpid().as_raw_pid() => kill(pid, signal.as_raw()),
        _ => Ok(pidfd_send_signal(handle?, signal)?),
    }
}

/// For the supervisor. The first process of a pid namespace cannot finish its exit before all the
/// others have, so this leaves it behind with those that are stuck.
pub fn wait_for_init(init: i32) {
    let Some(init) = Pid::from_raw(init) else { return };
    if let Ok(handle) = pidfd_open(init, Flags::empty()) {
        let patience = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        let mut end = [PollFd::new(&handle, PollFlags::IN)];
        while retry_on_intr(|| poll(&mut end, Some(&patience))) == Ok(0) {
            // It goes with the memory, once init has done its last work.
            let words = fs::read(format!("/proc/{}/cmdline", init.as_raw_pid()));
            if words.is_ok_and(|words| words.is_empty()) && are_stuck(init) {
                return;
            }
        }
    }
    let _ = retry_on_intr(|| waitpid(Some(init), WaitOptions::empty()));
}

/// Whether the descendants of `init`, which have all been killed, only wait for a tracer.
///
/// A tracer can have a process stop at its exit, where no signal reaches it. Two that do so to each
/// other stay for ever, though neither runs any more code.
fn are_stuck(init: Pid) -> bool {
    let mut is_any_traced = false;
    for process in processes().unwrap_or_default() {
        if !process.descends_from(init.as_raw_pid()) {
            continue;
        }
        for thread in fs::read_dir(format!("/proc/{}/task", process.pid)).into_iter().flatten() {
            let stat = thread.and_then(|it| fs::read(it.path().join("stat"))).unwrap_or_default();
            // The state follows the name, which is in parentheses.
            match stat.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1)) {
                Some(b't') => is_any_traced = true,
                // A zombie, or the first process of a nested namespace.
                Some(b'Z' | b'S') => {}
                _ => return false,
            }
        }
    }
    is_any_traced
}
