//! Follows the command and all its descendants with ptrace.
//!
//! It only looks, and takes the broker's detours in its stead. The filter, the mounts and Landlock are
//! those of any other run, and a process that shakes off the tracer is as confined as before.
//!
//! A thread can have one tracer. We let go of one that the command is about to trace, and say so.

use std::collections::{HashMap, HashSet};
use std::io;

use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};
use sandbox_confine::{ASKS_FOR_DETOUR, Caller};
use sandbox_sys::trace::{
    Progress, detach, leave_stopped, progress, repeat_call, resume, set_arguments,
};
use syscalls::Sysno;

use super::threads::{known_as, name_of, offspring};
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
    let mut tracer = Tracer {
        witness,
        threads: HashSet::new(),
        under_way: HashMap::new(),
        wanted: HashMap::new(),
        on_detour: HashMap::new(),
    };
    loop {
        let (thread, status) = match wait(ours) {
            Ok(Some((thread, status))) => (thread.as_raw_pid(), status),
            Ok(None) | Err(Errno::INTR) => continue,
            Err(_) => return,
        };
        match status.stopping_signal() {
            // This fails only for a thread that has just been killed.
            Some(signal) => drop(tracer.stopped(thread, signal, status.as_raw() >> 16)),
            None => tracer.forget(thread),
        }
    }
}

struct Tracer<'a> {
    witness: &'a mut Witness,
    threads: HashSet<i32>,
    under_way: HashMap<i32, (Caller, u64)>,
    /// The threads to let go of at their next stop, each with those that wait to attach to it.
    wanted: HashMap<i32, Vec<i32>>,
    /// The calls that are being made again with other arguments, as they were.
    on_detour: HashMap<i32, (Caller, u64)>,
}

impl Tracer<'_> {
    fn stopped(&mut self, thread: i32, signal: i32, event: i32) -> io::Result<()> {
        self.threads.insert(thread);
        if self.wanted.contains_key(&thread) {
            return self
                .hand_over(thread, if event == 0 && signal != IN_CALL { signal } else { 0 });
        }
        match (signal, event) {
            (IN_CALL, _) => self.in_call(thread),
            (_, 0) => resume(thread, signal),
            (libc::SIGTRAP, _) => resume(thread, 0),
            _ => leave_stopped(thread),
        }
    }

    fn in_call(&mut self, thread: i32) -> io::Result<()> {
        match progress(thread) {
            Ok(Progress::Entered { arch, number, arguments }) => {
                let caller = Caller::new(thread, arguments);
                self.witness.entered(&caller, arch, number);
                let tracee = self.tracee(&caller, number);
                self.under_way.insert(thread, (caller, number));
                if tracee == Some(thread) {
                    return self.hand_over(thread, 0);
                } else if let Some(tracee) = tracee
                    && ptrace::interrupt(Pid::from_raw(tracee)).is_ok()
                {
                    self.wanted.entry(tracee).or_default().push(thread);
                    return Ok(());
                }
            }
            Ok(Progress::Returned(result)) if result >> 48 << 48 == ASKS_FOR_DETOUR => {
                if let Some(call) = self.under_way.remove(&thread) {
                    let bytes = call.0.read((result - ASKS_FOR_DETOUR) as u64, 48)?;
                    let words = bytes.as_chunks().0;
                    repeat_call(thread, std::array::from_fn(|nth| u64::from_ne_bytes(words[nth])))?;
                    self.on_detour.insert(thread, call);
                }
            }
            Ok(Progress::Returned(result)) => {
                if let Some((mut caller, number)) = self.under_way.remove(&thread) {
                    if let Some((first, _)) =
                        self.on_detour.remove(&thread).filter(|it| it.1 == number)
                    {
                        let is_exec = [Sysno::execve, Sysno::execveat]
                            .iter()
                            .any(|it| it.id() as u64 == number);
                        if !is_exec || result != 0 {
                            set_arguments(thread, first.arguments, false)?;
                        }
                        caller = first;
                    }
                    self.witness.returned(&caller, number, result);
                    let is_untraced = caller.int(0) & libc::CLONE_UNTRACED != 0;
                    if number == Sysno::clone.id() as u64 && is_untraced && result > 0 {
                        self.join(thread, result as i32);
                    }
                }
            }
            Err(_) => {}
        }
        resume(thread, 0)
    }

    /// The thread of ours that this call would trace, if we did not.
    fn tracee(&self, caller: &Caller, number: u64) -> Option<i32> {
        if number != Sysno::ptrace.id() as u64 || !self.witness.passes(caller, Sysno::ptrace) {
            return None;
        }
        if caller.int(0) == libc::PTRACE_TRACEME as i32 {
            return Some(caller.thread);
        }
        if ![libc::PTRACE_ATTACH as i32, libc::PTRACE_SEIZE as i32].contains(&caller.int(0)) {
            return None;
        }
        // A child that was just forked is ours before its first stop tells us so.
        let ours = self.threads.iter().copied().chain(offspring(caller.thread));
        known_as(caller.thread, caller.int(1), ours)
    }

    fn hand_over(&mut self, thread: i32, signal: i32) -> io::Result<()> {
        self.witness.denials.note_handed_over(name_of(thread));
        let detached = detach(thread, signal);
        self.forget(thread);
        detached
    }

    fn forget(&mut self, thread: i32) {
        self.threads.remove(&thread);
        self.under_way.remove(&thread);
        self.on_detour.remove(&thread);
        for waiting in self.wanted.remove(&thread).unwrap_or_default() {
            let _ = resume(waiting, 0);
        }
    }

    /// Follows the child that `parent` made with `CLONE_UNTRACED`, as LeakSanitizer does.
    fn join(&mut self, parent: i32, child: i32) {
        self.witness.denials.note_joined_late(name_of(parent));
        if let Some(child) = known_as(parent, child, offspring(parent)) {
            let _ = seize(Pid::from_raw(child));
        }
    }
}
