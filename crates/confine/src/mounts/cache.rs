//! A cache shows what the host has, and keeps what the command adds to itself.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, Mode};
use sandbox_sys::handle::{by_handle, open_resolved};
use sandbox_sys::remove::remove_tree;

use super::tree::{self, NO_DEVICES, NO_SETUID};

/// An unattached mount for the cache at `path`.
pub fn mount(path: &Path, upper: &Path, work: Option<&Path>) -> io::Result<OwnedFd> {
    let upper = open_resolved(upper)?;
    // Not every file system can hold an overlay. Without one the cache merely starts empty.
    if let Some(work) = work
        && let Ok(overlay) = overlay(path, &upper, work)
    {
        return Ok(overlay);
    }
    tree::copy(&upper, NO_SETUID | NO_DEVICES)
}

fn overlay(lower: &Path, upper: &OwnedFd, work: &Path) -> io::Result<OwnedFd> {
    // A volatile overlay spares each run a sync, but its work directory serves only once.
    remove_tree(CWD, work.as_os_str())?;
    rustix::fs::mkdir(work, Mode::RWXU)?;
    let (lower, work) = (open_resolved(lower)?, open_resolved(work)?);
    let [lower, upper, work] = [&lower, upper, &work].map(|it| by_handle(it).display().to_string());
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper),
        ("workdir", &work),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    tree::create("overlay", &options, NO_SETUID | NO_DEVICES)
}
