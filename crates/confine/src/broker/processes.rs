//! Calls that act on another process by its id. It must be one of the sandbox's.

use std::io;

use rustix::io::Errno;
use rustix::process::Signal;
use sandbox_sys::process::kill;
use sandbox_sys::procfs::{Process, processes};

use super::Answer;
use super::call::Call;
use crate::family::{is_ours, signal_member};

/// Bash and zsh need no help.
const SHELLS: [&str; 2] = ["dash", "busybox"];

pub fn require_ours(pid: i32) -> io::Result<Answer> {
    // The caller itself, or nobody.
    if pid == 0 {
        return Ok(Answer::Proceed);
    }
    match Process::find(pid) {
        Some(process) if is_ours(&process) => Ok(Answer::Proceed),
        Some(_) => Err(Errno::PERM.into()),
        None => Err(Errno::SRCH.into()),
    }
}

/// Where Landlock keeps a command's signals to its own processes, we take them to the other commands'.
/// A process that `has_own_rules` gets no such help.
pub fn signal_across_commands(call: &Call, has_own_rules: bool) -> io::Result<Answer> {
    let session = Process::find(call.thread).ok_or(Errno::SRCH)?.session;
    // A group is known by its leader, or else by any member.
    let target = match call.int(0) {
        -1 | 0 => None,
        pid @ 1.. => Process::find(pid),
        group => Process::find(group.wrapping_neg())
            .or_else(|| processes().ok()?.into_iter().find(|it| it.group == group.wrapping_neg())),
    };
    match target.filter(|it| !has_own_rules && it.session != session && is_ours(it)) {
        None => Ok(Answer::Proceed),
        Some(_) if call.int(0) < 0 => signal_many(call),
        Some(target) => call.confirm().and_then(|()| match Signal::from_named_raw(call.int(1)) {
            Some(signal) => signal_member(target.pid, signal).map(|()| Answer::Done),
            None if call.int(1) == 0 => Ok(Answer::Done),
            None => Ok(Answer::Proceed),
        }),
    }
}

/// `kill` of a group, or of -1.
pub fn signal_many(call: &Call) -> io::Result<Answer> {
    let caller = Process::find(call.thread).ok_or(Errno::SRCH)?;
    let group = if call.int(0) == 0 { caller.group } else { call.int(0).wrapping_neg() };
    let is_meant = |process: &Process| match call.int(0) {
        // Every process but the one that holds the calling thread.
        -1 => {
            !std::fs::exists(format!("/proc/{}/task/{}", process.pid, caller.pid)).unwrap_or(true)
        }
        _ => process.group == group,
    };
    call.confirm()?;
    let mut meant = processes()?;
    meant.retain(|process| is_meant(process) && is_ours(process));
    // Init has a session of its own, so a group with one process of ours has none of the host's.
    // Only the kernel also reaches a child that is just being made.
    if group > 1 && group != std::process::id() as i32 && !meant.is_empty() {
        return kill(-group, call.int(1)).map(|()| Answer::Done);
    }
    // Init must be left out, and -1 means the whole machine. The call succeeds if any got the signal.
    let mut result = Err(Errno::SRCH.into());
    for process in meant {
        result = result.or(kill(process.pid, call.int(1)));
    }
    result.map(|()| Answer::Done)
}

/// Has a shell's handler of SIGCHLD restart the calls that it interrupts.
///
/// A signal ends a call that the broker has yet to receive, so `job & [ -f file ]` could be false.
/// A shell waits for its jobs in `sigsuspend`, which never restarts. Other programs may count on
/// the signal to end a `read` or the wait for a lock, and would hang.
pub fn restart_calls(call: &Call) -> io::Result<Answer> {
    let program = std::fs::read_link(format!("/proc/{}/exe", call.thread)).unwrap_or_default();
    // The handler, and then the flags.
    if SHELLS.iter().any(|name| program.ends_with(name))
        && let Ok(mut action) = call.bytes(1, 12)
    {
        action[11] |= (libc::SA_RESTART >> 24) as u8;
        // It is the C library's copy. If it cannot be written, calls can be interrupted.
        let _ = call.write(1, &action);
    }
    Ok(Answer::Proceed)
}
