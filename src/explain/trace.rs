//! Follows the command and all its descendants with ptrace.
//!
//! It only looks. The filter, the mounts and Landlock are those of any other run, no register or
//! byte of the command is changed, and a process that shakes off the tracer is as confined as before.

use std::collections::HashMap;
use std::io;

use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};
use sandbox_confine::Caller;
use sandbox_sys::trace::{Progress, leave_stopped, progress, resume};

use super::witness::Witness;

/// How `PTRACE_O_TRACESYSGOOD` marks a stop in a system call.
const IN_CALL: i32 = libc::SIGTRAP | 0x80;

/// Makes this thread the tracer of `command`.
pub fn seize(command: Pid) -> io::Result<()> {
    let options = Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACECLONE;
    ptrace::seize(command, options)?;
    Ok(ptrace::interrupt(command)?)
}

/// Shows `witness` every call, until the last process has gone.
pub fn follow(witness: &mut Witness) {
    // Init is the child of another thread, which waits for it.
    let ours = WaitOptions::from_bits_retain((libc::__WALL | libc::__WNOTHREAD) as u32);
    let mut under_way = HashMap::new();
    loop {
        let (thread, status) = match wait(ours) {
            Ok(Some((thread, status))) => (thread.as_raw_pid(), status),
            Ok(None) | Err(Errno::INTR) => continue,
            Err(_) => return,
        };
        let Some(signal) = status.stopping_signal() else {
            under_way.remove(&thread);
            continue;
        };
        // These fail only for a thread that has just been killed.
        let _ = match (signal, status.as_raw() >> 16) {
            (IN_CALL, _) => {
                match progress(thread) {
                    Ok(Progress::Entered { arch, number, arguments }) => {
                        let caller = Caller::new(thread, arguments);
                        witness.entered(&caller, arch, number);
                        under_way.insert(thread, (caller, number));
                    }
                    Ok(Progress::Returned(result)) => {
                        if let Some((caller, number)) = under_way.remove(&thread) {
                            witness.returned(&caller, number, result);
                        }
                    }
                    Err(_) => {}
                }
                resume(thread, 0)
            }
            (_, 0) => resume(thread, signal),
            (libc::SIGTRAP, _) => resume(thread, 0),
            _ => leave_stopped(thread),
        };
    }
}
