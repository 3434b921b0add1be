//! Descriptors that stand for a file, so that no path can change between a check and its use.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Opens `path`, and fails with ELOOP at any link. With `O_PATH | O_NOFOLLOW` the last part may be one.
pub fn open_without_links(
    from: impl AsFd,
    path: impl AsRef<Path>,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd, Errno> {
    let (path, flags) = (path.as_ref(), flags | OFlags::CLOEXEC);
    match fs::openat2(&from, path, flags, mode, ResolveFlags::NO_SYMLINKS) {
        // Our own sandbox, in `basic` isolation or for root, lets no call through whose flags it cannot see.
        Err(Errno::NOSYS) => {}
        result => return result,
    }
    let (mut parts, mut directory) = (path.components().peekable(), None::<OwnedFd>);
    while let Some(part) = parts.next() {
        let at = directory.as_ref().map_or(from.as_fd(), AsFd::as_fd);
        let own = if parts.peek().is_none() { flags } else { OFlags::PATH | OFlags::CLOEXEC };
        let found = fs::statat(at, part, AtFlags::SYMLINK_NOFOLLOW);
        let is_link = found.is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_symlink());
        if is_link && !own.contains(OFlags::PATH | OFlags::NOFOLLOW) {
            return Err(Errno::LOOP);
        }
        directory = Some(fs::openat(at, part, own | OFlags::NOFOLLOW, mode)?);
    }
    directory.ok_or(Errno::NOENT)
}

/// A handle on `path`, no part of which may be a link.
pub fn open_resolved(path: &Path) -> io::Result<OwnedFd> {
    Ok(open_without_links(fs::CWD, path, OFlags::PATH, Mode::empty())?)
}

/// A handle on `path` itself, even if it is a link. Links on the way are refused.
pub fn locate(from: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    Ok(open_without_links(from, path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())?)
}

/// `path`, unless it could lead out of the directory at which it starts without the help of a link.
pub fn beneath(path: &Path) -> Result<&Path, Errno> {
    if path.has_root() || path.components().any(|part| part == Component::ParentDir) {
        return Err(Errno::XDEV);
    }
    Ok(if path.as_os_str().is_empty() { Path::new(".") } else { path })
}

/// A handle on the directory at `path` below `top`. What is missing of it is made with `mode`, of
/// which only `0o777` is cut by the umask. No link is followed.
pub fn make_path(top: impl AsFd + Copy, path: &Path, mode: u32) -> io::Result<OwnedFd> {
    let enter = |from: BorrowedFd, path: &Path| {
        open_without_links(from, path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())
    };
    if let Ok(directory) = enter(top.as_fd(), beneath(path)?) {
        return Ok(directory);
    }
    let mut directory = top.as_fd().try_clone_to_owned()?;
    for name in path {
        let is_new = match fs::mkdirat(&directory, name, Mode::from_raw_mode(mode)) {
            Ok(()) => true,
            Err(Errno::EXIST) => false,
            Err(errno) => return Err(errno.into()),
        };
        directory = enter(directory.as_fd(), name.as_ref())?;
        if is_new && mode != 0o777 {
            fs::chmod(by_handle(&directory), Mode::from_raw_mode(mode))?;
        }
    }
    Ok(directory)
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
