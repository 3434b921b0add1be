//! Without a pid namespace, the sandbox is init's descendants: init adopts every orphan.

use std::fs;

use rustix::io::Errno;
use rustix::process::{WaitOptions, getpid, wait};
use sandbox_sys::process::kill;

pub struct Process {
    pub pid: i32,
    parent: i32,
    pub group: i32,
}

impl Process {
    /// Works for the id of a thread too.
    pub fn find(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before the last parenthesis is the process's to choose.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let mut numbers = fields.split_ascii_whitespace().skip(1).map(str::parse);
        Some(Self { pid, parent: numbers.next()?.ok()?, group: numbers.next()?.ok()? })
    }

    /// Whether it descends from this process.
    pub fn is_ours(&self) -> bool {
        let init = getpid().as_raw_pid();
        let ancestors =
            std::iter::successors(Some(self.parent), |&pid| Some(Self::find(pid)?.parent));
        ancestors.take(10_000).any(|pid| pid == init)
    }
}

/// Every process of the machine.
pub fn processes() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::find(entry.file_name().to_str()?.parse().ok()?))
}

/// The id of a child of `parent`.
pub fn child_of(parent: i32) -> Option<i32> {
    processes().find(|process| process.parent == parent).map(|process| process.pid)
}

/// Kills every descendant, a generation at a time, and waits until none is left.
pub fn end_all() {
    let init = getpid().as_raw_pid();
    let any = WaitOptions::from_bits_retain(libc::__WALL as u32);
    loop {
        match wait(any | WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Err(Errno::CHILD) => return,
            Ok(None) | Err(_) => {}
        }
        // The id of a child that we have not reaped cannot have passed to another process.
        let children = processes().filter(|process| process.parent == init);
        if children.filter(|child| kill(child.pid, libc::SIGKILL).is_ok()).count() > 0 {
            let _ = wait(any);
        } else {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}
