//! A cache shows what the host has, and keeps what the command adds to itself.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use super::tree::{self, NO_DEVICES, NO_SETUID};
use crate::launch::caches::Caches;

/// An unattached mount for the cache at `path`.
pub fn mount(caches: &Caches, path: &Path, over_host: bool) -> io::Result<OwnedFd> {
    let upper = tree::source(&caches.part("upper", path)?)?;
    let overlay = || {
        // A volatile overlay spares each run a sync, but its work directory serves only once.
        std::fs::remove_dir_all(caches.part("work", path)?)?;
        let (lower, work) = (tree::source(path)?, tree::source(&caches.part("work", path)?)?);
        let [lower, upper, work] =
            [&lower, &upper, &work].map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
        let layers = [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work)];
        let options = [&layers[..], &[("userxattr", ""), ("volatile", "")]].concat();
        tree::create("overlay", &options, NO_SETUID | NO_DEVICES)
    };
    // Not every file system can hold an overlay. Without one the cache merely starts empty.
    match over_host.then(overlay) {
        Some(Ok(overlay)) => Ok(overlay),
        _ => tree::copy(&upper, NO_SETUID | NO_DEVICES),
    }
}
