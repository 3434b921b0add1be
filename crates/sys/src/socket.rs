//! The sockets of another process.

use std::os::fd::{OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::handle::by_handle;
use crate::procfs::Status;

/// A copy of the descriptor `fd` of `thread`. Before Linux 6.9 it is that of the process's first
/// thread, which is nearly always the same.
pub fn copy_descriptor(thread: i32, fd: RawFd) -> Result<OwnedFd, Errno> {
    const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
    let open =
        |id: Option<i32>, flags| pidfd_open(id.and_then(Pid::from_raw).ok_or(Errno::SRCH)?, flags);
    let handle = open(Some(thread), PIDFD_THREAD).or_else(|_| {
        open(Status::of(thread).and_then(|it| it.process()).ok(), PidfdFlags::empty())
    })?;
    pidfd_getfd(handle, fd, PidfdGetfdFlags::empty())
}

/// The inode of the socket that `handle` is on, and the kernel's name for its kind, such as `TCPv6`.
pub fn identify(handle: &OwnedFd) -> Option<(u64, String)> {
    let mut name = [0; 32];
    let length = rustix::fs::getxattr(by_handle(handle), "system.sockprotoname", &mut name).ok()?;
    let name = String::from_utf8_lossy(&name[..length]).trim_end_matches('\0').into();
    Some((rustix::fs::fstat(handle).ok()?.st_ino, name))
}
