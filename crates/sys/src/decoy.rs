//! What `sandbox test` needs to set up its decoys and to reach for them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use super::checked;
use super::process::OnlyThread;

pub fn set_variable(_: OnlyThread, name: &str, value: &str) {
    // SAFETY: there is no other thread that could be reading the environment.
    unsafe { std::env::set_var(name, value) }
}

/// Puts a space into the input of `terminal`, as if it had been typed.
pub fn type_into(terminal: BorrowedFd) -> io::Result<()> {
    // SAFETY: TIOCSTI reads one byte, and the literal outlives the call.
    checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSTI, c" ".as_ptr()) }).map(drop)
}

/// The device and inode of whatever is open as `number`.
pub fn identify(number: RawFd) -> io::Result<(u64, u64)> {
    // SAFETY: zeroes are a valid `stat`. The call fills it in, and only looks at the descriptor.
    unsafe {
        let mut stat: libc::stat = std::mem::zeroed();
        checked(libc::fstat(number, &mut stat))?;
        Ok((stat.st_dev, stat.st_ino))
    }
}

/// Makes System V shared memory that ends with this process, and returns its id.
pub fn make_segment() -> io::Result<i32> {
    // SAFETY: `shmget` takes plain numbers.
    let id = checked(unsafe { libc::shmget(libc::IPC_PRIVATE, 1, 0o600) })?;
    let attached = attach_segment(id);
    // SAFETY: IPC_RMID reads no buffer. Linux keeps the id usable while anybody is attached.
    checked(unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) })?;
    attached.map(|()| id)
}

pub fn attach_segment(id: i32) -> io::Result<()> {
    // SAFETY: the kernel picks a free address, and the mapping is never touched.
    checked(unsafe { libc::shmat(id, std::ptr::null(), libc::SHM_RDONLY) } as isize).map(drop)
}
