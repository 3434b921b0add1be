//! A system call that waits for the broker.

use std::io;
use std::ops::Deref;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use sandbox_sys::notify;

use crate::Caller;
use crate::syscall::Syscall;

pub struct Call<'a> {
    listener: BorrowedFd<'a>,
    pub id: u64,
    pub syscall: Option<Syscall>,
    caller: Caller,
}

impl<'a> Call<'a> {
    pub fn receive(listener: BorrowedFd<'a>) -> io::Result<Self> {
        let call = notify::receive(listener)?;
        Ok(Self {
            listener,
            id: call.id,
            syscall: Syscall::from_number(call.data.nr as u64),
            caller: Caller::new(call.pid as i32, call.data.args),
        })
    }

    /// Call this after reading from the caller and before acting: it may have died and left its id to another.
    pub fn confirm(&self) -> io::Result<()> {
        if notify::is_waiting(self.listener, self.id) { Ok(()) } else { Err(Errno::SRCH.into()) }
    }

    /// Makes a copy of `fd` the caller's descriptor `number`.
    pub fn place(&self, fd: BorrowedFd, number: i32, close_on_exec: bool) -> io::Result<()> {
        notify::hand_over(self.listener, self.id, fd, Some(number), close_on_exec)
    }
}

impl Deref for Call<'_> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}
