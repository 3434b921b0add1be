//! What the kernel says of a file, in the bytes that it would give a caller, and the clock that it goes by.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs;

use super::checked;

pub enum Query {
    /// `lstat`.
    Status,
    /// `statx`, which follows no link at the end either.
    Extended { mask: u32 },
    /// `statfs`.
    FileSystem,
}

pub fn query(path: &Path, query: Query) -> io::Result<Vec<u8>> {
    const STATX: usize = 256;
    let (name, mut bytes) = (CString::new(path.as_os_str().as_bytes())?, vec![0u8; STATX]);
    let (cwd, path, buffer) = (libc::AT_FDCWD, name.as_ptr(), bytes.as_mut_ptr());
    let flags = libc::AT_SYMLINK_NOFOLLOW;
    // SAFETY: the name ends in a zero, and the buffer is as large as the largest of the three structures.
    let (result, size) = unsafe {
        match query {
            Query::Status => (
                libc::syscall(libc::SYS_newfstatat, cwd, path, buffer, flags),
                size_of::<libc::stat>(),
            ),
            Query::Extended { mask } => {
                (libc::syscall(libc::SYS_statx, cwd, path, flags, mask, buffer), STATX)
            }
            Query::FileSystem => {
                (libc::syscall(libc::SYS_statfs, path, buffer), size_of::<libc::statfs>())
            }
        }
    };
    checked(result)?;
    bytes.truncate(size);
    Ok(bytes)
}

/// Whether `path` lies on ext4, XFS or Btrfs. These count what each process writes, and only this
/// kernel sets their times.
pub fn is_local_disk(path: &Path) -> bool {
    fs::statfs(path).is_ok_and(|it| matches!(it.f_type as u32, 0xef53 | 0x5846_5342 | 0x9123_683e))
}

/// Now, by the clock that stamps files. Every later change has a time that is no earlier.
///
/// That clock moves in ticks, but newer kernels set it right for a file that has been looked at.
pub fn file_time() -> (i64, i64) {
    let stamp = || -> io::Result<_> {
        let file = fs::memfd_create(c"now", fs::MemfdFlags::CLOEXEC)?;
        fs::fstat(&file)?;
        fs::fchmod(&file, fs::Mode::RUSR)?;
        Ok(fs::fstat(&file).map(|it| (it.st_ctime, it.st_ctime_nsec as i64))?)
    };
    stamp().unwrap_or_else(|_| {
        let tick = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        (tick.tv_sec, tick.tv_nsec)
    })
}
