//! Shows what the host has, and keeps what the command changes apart: caches and held directories.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, Mode};
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fspick};
use sandbox_sys::handle::{by_handle, open_resolved};
use sandbox_sys::remove::remove_tree;

use super::tree::{self, NO_DEVICES, NO_SETUID};

/// An unattached mount for the cache at `path`.
pub fn cache(path: &Path, upper: &Path, work: Option<&Path>) -> io::Result<OwnedFd> {
    let upper = open_resolved(upper)?;
    let over_host = |work: &Path| {
        // A volatile overlay spares each run a sync, but its work directory serves only once.
        remove_tree(CWD, work.as_os_str())?;
        rustix::fs::mkdir(work, Mode::RWXU)?;
        create(&open_resolved(path)?, &upper, &open_resolved(work)?)
    };
    match work.map(over_host) {
        Some(Ok(overlay)) => Ok(overlay),
        // Not every file system can hold an overlay. Without one the cache merely starts empty.
        _ => tree::copy(&upper, NO_SETUID | NO_DEVICES),
    }
}

pub fn create(lower: &OwnedFd, upper: &OwnedFd, work: &OwnedFd) -> io::Result<OwnedFd> {
    let [lower, upper, work] = [lower, upper, work].map(|it| by_handle(it).display().to_string());
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper),
        ("workdir", &work),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    tree::create("overlay", &options, NO_SETUID | NO_DEVICES)
}

/// An overlay remembers what it has looked up. This makes it forget, and see the host's changes.
pub fn refresh(overlay: &OwnedFd) -> io::Result<()> {
    let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
    Ok(fsconfig_reconfigure(fspick(overlay, c"", flags)?)?)
}
