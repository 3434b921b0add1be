//! Asking the kernel whether a file is being written.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd as _;

const F_SETSIG: i32 = 10;

/// Whether any process has the file open for writing; `file` itself must be read-only.
///
/// It fails for the file of another user, and on filesystems without leases.
pub fn has_writers(file: &File) -> io::Result<bool> {
    // SAFETY: the descriptor is open, and these commands take a plain number.
    let control =
        |command, value: i32| match unsafe { libc::fcntl(file.as_raw_fd(), command, value) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        };
    // An open during the lease sends a signal, and the usual one would end this process.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).map(|()| false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(error) => Err(error),
    }
}
