//! The descriptor on which seccomp reports calls, and the answers to them.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::{io, mem};

use super::checked;

/// Takes the next call. Fails with ENOENT if its thread has gone meanwhile.
pub fn receive(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: all zeros is a valid value, and the kernel demands it.
    let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: this request fills in a `seccomp_notif`.
    checked(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
    })?;
    Ok(call)
}

/// Whether the call still waits, so that its thread id still means the same thread.
pub fn is_waiting(listener: BorrowedFd, id: u64) -> bool {
    // SAFETY: this request reads one `u64`.
    unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0
    }
}

pub fn answer(listener: BorrowedFd, mut answer: libc::seccomp_notif_resp) -> io::Result<()> {
    // SAFETY: this request reads a `seccomp_notif_resp`.
    checked(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer)
    })
    .map(drop)
}

/// Which of the caller's descriptors a new one becomes.
pub enum Slot {
    At(RawFd),
    Free,
    /// A free one, whose number is then the call's result.
    Result,
}

/// Gives the caller a copy of `fd`, and returns its number there.
pub fn hand_over(
    listener: BorrowedFd,
    id: u64,
    fd: BorrowedFd,
    slot: Slot,
    close_on_exec: bool,
) -> io::Result<RawFd> {
    let (flags, number) = match slot {
        Slot::At(number) => (libc::SECCOMP_ADDFD_FLAG_SETFD, number),
        Slot::Free => (0, 0),
        Slot::Result => (libc::SECCOMP_ADDFD_FLAG_SEND, 0),
    };
    let request = libc::seccomp_notif_addfd {
        id,
        flags: flags as u32,
        srcfd: fd.as_raw_fd() as u32,
        newfd: number as u32,
        newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
    };
    // SAFETY: this request reads a `seccomp_notif_addfd`, and changes only the caller's descriptors.
    checked(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
    })
}

/// Has a call and its answer each wake the other side on the same processor. Needs Linux 6.6.
pub fn wake_on_same_processor(listener: BorrowedFd) -> io::Result<()> {
    const SET_FLAGS: u32 = 0x4008_2104;
    // SAFETY: this request takes a plain number.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS as _, 1usize) }).map(drop)
}
