//! What the workspace needs of WASI beyond the standard library.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd as _;

/// Stable Rust does not tell this, and rustix needs a newer C library than Debian's.
pub fn link_count(file: &File) -> io::Result<u64> {
    let mut stat = MaybeUninit::uninit();
    // SAFETY: the descriptor is open, and `stat` has room for what the call writes.
    if unsafe { libc::fstat(file.as_raw_fd(), stat.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call has succeeded, so it has filled `stat`.
    Ok(unsafe { stat.assume_init() }.st_nlink)
}
