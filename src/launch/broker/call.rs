//! A system call that waits for the broker.

use std::io;
use std::ops::Deref;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;

use crate::launch::Caller;
pub use crate::launch::caller::by_handle;
use crate::sys::notify;

pub struct Call<'a> {
    listener: BorrowedFd<'a>,
    pub id: u64,
    pub number: usize,
    caller: Caller,
}

impl<'a> Call<'a> {
    pub fn receive(listener: BorrowedFd<'a>) -> io::Result<Self> {
        let call = notify::receive(listener)?;
        Ok(Self {
            listener,
            id: call.id,
            number: call.data.nr as usize,
            caller: Caller { thread: call.pid as i32, arguments: call.data.args },
        })
    }

    /// Call this after reading from the caller and before acting: it may have died and left its id to another.
    pub fn confirm(&self) -> io::Result<()> {
        if notify::is_waiting(self.listener, self.id) { Ok(()) } else { Err(Errno::SRCH.into()) }
    }
}

impl Deref for Call<'_> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}
