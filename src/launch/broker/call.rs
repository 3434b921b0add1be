//! A system call that waits for the broker.

use std::io;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::Once;

use rustix::io::Errno;
use sandbox_sys::notify;

use crate::launch::Caller;
pub use crate::launch::caller::by_handle;
use crate::text::say;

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
            caller: Caller {
                thread: call.pid as i32,
                arguments: call.data.args,
                on_closed: explain,
            },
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

/// The caller sees only a plain "permission denied", from a call that it has every right to make.
fn explain(error: &io::Error) {
    static SAID: Once = Once::new();
    if error.kind() == io::ErrorKind::PermissionDenied {
        SAID.call_once(|| {
            say("`basic` isolation cannot read a process's memory, so its chmod, utime, bind and \
                 connect calls fail: its program is not readable, or kernel.yama.ptrace_scope is above 1")
        });
    }
}
