//! Calls that act on another process by its id. It must be one of the sandbox's.

use std::io;

use rustix::io::Errno;
use sandbox_sys::process::kill;

use super::Answer;
use super::call::Call;
use crate::launch::basic::family::{Process, processes};

/// `None` if `name` is not such a call.
pub fn judge(name: &str, call: &Call) -> Option<io::Result<Answer>> {
    let pid = match name {
        "kill" if call.int(0) <= 0 => return Some(signal_many(call)),
        "kill" | "tkill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo" | "prlimit64" => {
            call.int(0)
        }
        "sched_setparam" | "sched_setscheduler" | "sched_setattr" | "sched_setaffinity" => {
            call.int(0)
        }
        "setpriority" | "ioprio_set" => call.int(1),
        // F_SETOWN
        "fcntl" => call.int(2),
        _ => return None,
    };
    Some(match Process::find(pid) {
        // The caller itself, or nobody.
        _ if pid == 0 => Ok(Answer::Proceed),
        Some(process) if process.is_ours() => Ok(Answer::Proceed),
        Some(_) => Err(Errno::PERM.into()),
        None => Err(Errno::SRCH.into()),
    })
}

/// A group may hold init, and -1 means the whole machine, so we signal our own members one by one.
fn signal_many(call: &Call) -> io::Result<Answer> {
    let caller = Process::find(call.thread).ok_or(Errno::SRCH)?;
    let is_meant = |process: &Process| match call.int(0) {
        0 => process.group == caller.group,
        -1 => {
            !std::fs::exists(format!("/proc/{}/task/{}", process.pid, caller.pid)).unwrap_or(true)
        }
        group => group.checked_neg() == Some(process.group),
    };
    call.confirm()?;
    let members = processes().filter(|process| is_meant(process) && process.is_ours());
    let results: Vec<_> = members.map(|process| kill(process.pid, call.int(1))).collect();
    results.into_iter().reduce(Result::or).unwrap_or(Err(Errno::SRCH.into())).map(|()| Answer::Done)
}
