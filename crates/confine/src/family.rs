//! The processes of the sandbox. Without a pid namespace they are init's descendants: init adopts
//! every orphan.

use std::io;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{WaitOptions, getpid, wait};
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
    // The orphans of the children that we kill become our children, so go on until ECHILD.
    loop {
        match wait(ANY_CHILD | WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Err(Errno::CHILD) => return,
            Ok(None) | Err(_) => {}
        }
        if kill_children().unwrap_or(false) {
            let _ = wait(ANY_CHILD);
        } else {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Says whether there were any.
fn kill_children() -> io::Result<bool> {
    let (init, mut has_killed) = (getpid().as_raw_pid(), false);
    for process in processes()? {
        // The id of a child that we have not reaped cannot have passed to another process.
        if process.parent == init {
            has_killed |= kill(process.pid, libc::SIGKILL).is_ok();
        }
    }
    Ok(has_killed)
}
