//! Descriptors that stand for a file, so that no path can change between a check and its use.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};

/// A handle on `path`, no part of which may be a link.
pub fn open_resolved(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(fs::openat2(fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A handle on `path` itself, even if it is a link. Links on the way are refused.
pub fn locate(from: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A path that leads to exactly what `handle` refers to.
pub fn by_handle(handle: impl AsFd + Copy) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()).into()
}

/// The kernel's own name for what `handle` refers to.
pub fn name_of(handle: impl AsFd + Copy) -> io::Result<PathBuf> {
    std::fs::read_link(by_handle(handle))
}

/// Gives the owner of a directory or regular file `rights`, and says whether it lacked any.
pub fn add_rights(handle: &OwnedFd, rights: Mode) -> io::Result<bool> {
    let status = fs::fstat(handle)?;
    let (mode, kind) =
        (Mode::from_raw_mode(status.st_mode), FileType::from_raw_mode(status.st_mode));
    if mode.contains(rights) || !(kind.is_dir() || (kind.is_file() && !rights.contains(Mode::XUSR)))
    {
        return Ok(false);
    }
    fs::chmod(by_handle(handle), mode | rights)?;
    Ok(true)
}
