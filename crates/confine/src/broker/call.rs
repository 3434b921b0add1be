//! A system call that waits for the broker.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;
use rustix::io::Errno;
use sandbox_sys::notify::{self, Slot};

use super::detour::Detours;
use crate::Caller;
use crate::syscall::Syscall;

/// With a signal pending, the kernel turns this error into EINTR or starts the call again.
const ERESTARTSYS: i32 = 512;

pub struct Call<'a> {
    pub reply: Reply<'a>,
    pub syscall: Option<Syscall>,
    /// Whether we have given it the real path, and this is its second try.
    pub is_on_detour: bool,
    /// The directories at which its paths start, by their descriptors, and the names that they had.
    pub starts: RefCell<Vec<(RawFd, PathBuf)>>,
    caller: Caller,
}

#[derive(Clone, Copy)]
pub struct Reply<'a> {
    pub listener: BorrowedFd<'a>,
    pub id: u64,
}

impl<'a> Call<'a> {
    pub fn receive(listener: BorrowedFd<'a>, detours: &Detours) -> io::Result<Self> {
        let call = notify::receive(listener)?;
        let (thread, syscall) = (call.pid as i32, Syscall::from_number(call.data.nr as u64));
        Ok(Self {
            reply: Reply { listener, id: call.id },
            syscall,
            is_on_detour: detours.is_under_way(thread, syscall),
            starts: RefCell::default(),
            caller: Caller::new(thread, call.data.args),
        })
    }

    /// Call this after reading from the caller and before acting: it may have died and left its id to another.
    pub fn confirm(&self) -> io::Result<()> {
        let Reply { listener, id } = self.reply;
        if notify::is_waiting(listener, id) { Ok(()) } else { Err(Errno::SRCH.into()) }
    }

    /// Copies `bytes` to where an argument points.
    pub fn write(&self, index: usize, bytes: &[u8]) -> io::Result<()> {
        self.write_at(self.arguments[index], bytes)
    }

    /// If the thread's id passes to another meanwhile, the broker can reach only one of the sandbox.
    pub fn write_at(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.confirm()?;
        let to = RemoteIoVec { base: address as usize, len: bytes.len() };
        let count = process_vm_writev(Pid::from_raw(self.thread), &[IoSlice::new(bytes)], &[to])?;
        if count == bytes.len() { Ok(()) } else { Err(Errno::FAULT.into()) }
    }

    /// Sleeps for a call that would wait in the kernel. Fails if a signal would end that wait.
    pub fn pause(&self, time: Duration) -> io::Result<()> {
        std::thread::sleep(time);
        self.confirm()?;
        let status = self.status()?;
        let mut pending = status.bits("SigPnd", 16)?;
        // A signal for the process goes to its first thread, unless that one blocks it.
        if status.process()? == self.thread {
            pending |= status.bits("ShdPnd", 16)?;
        }
        if pending & !status.bits("SigBlk", 16)? == 0 {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(ERESTARTSYS))
        }
    }

    /// Whether a directory at which a path starts has been renamed since we looked it up.
    pub fn has_start_moved(&self) -> bool {
        let has_moved = |(fd, name): (_, PathBuf)| {
            std::fs::read_link(self.link(fd)).is_ok_and(|now| now != name)
        };
        self.starts.take().into_iter().any(has_moved)
    }

    /// Answers `getsockname` or `getpeername`.
    pub fn give_address(&self, address: &[u8]) -> io::Result<()> {
        let room = i32::from_ne_bytes(*self.bytes(2, 4)?.first_chunk().ok_or(Errno::FAULT)?);
        let room = usize::try_from(room).map_err(|_| Errno::INVAL)?;
        self.write(1, &address[..room.min(address.len())])?;
        self.write(2, &(address.len() as u32).to_ne_bytes())
    }

    /// The caller's soft limit on `resource`.
    pub fn limit(&self, resource: u32) -> io::Result<Option<u64>> {
        sandbox_sys::process::limit_of(self.thread, resource)
    }

    pub fn stack_pointer(&self) -> io::Result<u64> {
        loop {
            // The stack pointer and the instruction's address come last, once the thread has gone to sleep.
            let text = std::fs::read_to_string(format!("/proc/{}/syscall", self.thread))?;
            self.confirm()?;
            if let Some(word) = text.split_whitespace().nth_back(1) {
                return Ok(u64::from_str_radix(word.trim_start_matches("0x"), 16)
                    .map_err(|_| Errno::IO)?);
            }
            std::thread::yield_now();
        }
    }
}

impl Reply<'_> {
    pub fn send(self, val: i64, error: i32, flags: u32) {
        let answer = libc::seccomp_notif_resp { id: self.id, val, error, flags };
        // Unless the caller is gone, it would wait for ever.
        if notify::answer(self.listener, answer).is_err() {
            let _ = notify::answer(self.listener, answer);
        }
    }

    /// Makes `fd` the caller's, and closes ours. That must come before the call ends, or ours would
    /// keep a port, a pipe's end or a program busy after the caller has closed its own.
    pub fn hand_over(self, fd: OwnedFd, slot: Slot, close_on_exec: bool) -> io::Result<RawFd> {
        notify::hand_over(self.listener, self.id, fd.as_fd(), slot, close_on_exec)
    }
}

impl Deref for Call<'_> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}
