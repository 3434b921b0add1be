//! Has a thread make its call again with other paths, by tracing it for the length of that call.
//!
//! This guards nothing: it is done only for calls that Landlock judges, or that need no judge.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError, RwLock};
use std::{io, thread};

use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use rustix::io::Errno;
use rustix::process::{getpid, getppid};
use sandbox_sys::locked;
use sandbox_sys::trace::{Progress, detach, next_stop, progress, resume, set_arguments};

use super::call::Call;
use crate::syscall::Syscall;

/// The result by which a call asks the supervisor's tracer for a detour, added to the address of
/// the six arguments to make it with.
pub const ASKS_FOR_DETOUR: i64 = 0x5d70 << 48;
/// The kernel starts a call again that ends with this error.
const ERESTARTNOINTR: i32 = 513;
/// What a function may keep below the stack pointer.
const RED_ZONE: u64 = 128;
const IN_CALL: i32 = libc::SIGTRAP | 0x80;

pub enum Word {
    Text(Vec<u8>),
    Pointer(u64),
}

/// The arguments to replace, by their index.
pub struct Detour {
    path: (usize, Vec<u8>),
    list: Option<(usize, Vec<Word>)>,
}

#[derive(Default)]
pub struct Detours {
    /// The threads whose next such call has the real path.
    under_way: Mutex<HashSet<(i32, u32)>>,
    /// Shared while a thread is traced. Init has it alone to wait for children, since it would hear of that thread's stops.
    pub tracing: RwLock<()>,
}

impl Detour {
    pub fn to(index: usize, real: &Path) -> Self {
        Self { path: (index, real.as_os_str().as_bytes().into()), list: None }
    }

    pub fn with_list(self, index: usize, words: Vec<Word>) -> Self {
        Self { list: Some((index, words)), ..self }
    }

    /// Puts the new arguments on the caller's stack, below the texts and the list that they point
    /// to. Returns them, and their address.
    fn place(self, call: &Call) -> io::Result<([u64; 6], u64)> {
        let mut top = call.stack_pointer()?.wrapping_sub(RED_ZONE);
        let mut push = |bytes: &[u8]| {
            top = top.wrapping_sub(bytes.len() as u64 + 1) & !15;
            call.write_at(top, &[bytes, b"\0"].concat()).map(|()| top)
        };
        let as_bytes = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|it| it.to_ne_bytes()));
        let mut arguments = call.arguments;
        arguments[self.path.0] = push(&self.path.1)?;
        if let Some((index, words)) = self.list {
            let mut pointers = Vec::new();
            for word in words.into_iter().chain([Word::Pointer(0)]) {
                pointers.push(match word {
                    Word::Text(text) => push(&text)?,
                    Word::Pointer(pointer) => pointer,
                });
            }
            arguments[index] = push(&as_bytes(&pointers))?;
        }
        Ok((arguments, push(&as_bytes(&arguments))?))
    }
}

impl Detours {
    /// Whether this is the second try of a call, which is to be left to the kernel.
    pub fn is_under_way(&self, thread: i32, syscall: Option<Syscall>) -> bool {
        syscall.is_some_and(|syscall| locked(&self.under_way).remove(&(thread, syscall as u32)))
    }

    /// Answers `call`, unless it fails.
    pub fn lead(&self, call: &Call, detour: Detour) -> io::Result<()> {
        let key = (call.thread, call.syscall.ok_or(Errno::NOSYS)? as u32);
        let (arguments, address) = detour.place(call)?;
        let tracer = call.status()?.number("TracerPid")?;
        if tracer != 0 {
            let supervisor = getppid().ok_or(Errno::SRCH)?.as_raw_pid();
            // A debugger has it, and a thread can have one tracer.
            if !Path::new(&format!("/proc/{supervisor}/task/{tracer}")).exists() {
                return Err(Errno::PERM.into());
            }
            locked(&self.under_way).insert(key);
            call.reply.send(ASKS_FOR_DETOUR + address as i64, 0, 0);
            return Ok(());
        }
        let (thread, given, reply) = (call.thread, call.arguments, call.reply);
        let trace = || -> io::Result<()> {
            ptrace::seize(Pid::from_raw(thread), Options::PTRACE_O_TRACESYSGOOD)?;
            ptrace::interrupt(Pid::from_raw(thread))?;
            reply.send(0, -ERESTARTNOINTR, 0);
            // A failure means that the thread is gone. Otherwise the key may be its next call's by now.
            if self.follow(key, arguments, given).is_err() {
                locked(&self.under_way).remove(&key);
            }
            Ok(())
        };
        let tracing = self.tracing.read().unwrap_or_else(PoisonError::into_inner);
        // A thread of its own hears of no other process, and its end lets go of this one.
        let result = thread::scope(|scope| {
            let tracer = thread::Builder::new().spawn_scoped(scope, trace)?;
            tracer.join().unwrap_or(Err(Errno::IO.into()))
        });
        drop(tracing);
        // Init may have put off waiting for a child.
        let _ = sandbox_sys::process::kill(getpid().as_raw_pid(), libc::SIGCHLD);
        result
    }

    fn follow(&self, key: (i32, u32), arguments: [u64; 6], given: [u64; 6]) -> io::Result<()> {
        let mut is_changed = false;
        loop {
            let (thread, stop) = next_stop()?;
            match (stop, is_changed) {
                (IN_CALL, false) => {
                    set_arguments(thread, arguments, true)?;
                    is_changed = true;
                    locked(&self.under_way).insert(key);
                }
                (IN_CALL, true) => {
                    let is_exec =
                        [Syscall::execve as u32, Syscall::execveat as u32].contains(&key.1);
                    if !(is_exec && matches!(progress(thread)?, Progress::Returned(0))) {
                        set_arguments(thread, given, false)?;
                    }
                    // Before it can make another such call.
                    locked(&self.under_way).remove(&key);
                    return detach(thread, 0);
                }
                // The stop that we asked for.
                _ if stop >> 8 != 0 && stop & 0xff == libc::SIGTRAP => {}
                // A signal has come first. After it the call starts again as it was, and is asked about again.
                _ => return detach(thread, if stop >> 8 == 0 { stop } else { 0 }),
            }
            resume(thread, 0)?;
        }
    }
}
