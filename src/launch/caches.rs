//! Where a workspace's sandboxes keep what they download. The host's tools never look there.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandbox_policy::trust::sha256;

use crate::text::{plain_path, say};

/// Part of the directory's name, for when its layout changes.
const LAYOUT: &str = "v1";

/// One set of caches. Two overlays cannot share their changes, so each run at a time has its own.
pub struct Caches {
    pub directory: PathBuf,
    _lock: File,
}

impl Caches {
    /// Without them, what the command downloads ends with the run.
    pub fn take_or_warn(all: &Path) -> Option<Self> {
        let warn =
            |error: &_| say(format_args!("cannot keep caches in {}: {error}", plain_path(all)));
        Self::take(all).inspect_err(warn).ok()
    }

    /// Takes the first set below `all` that is not in use.
    fn take(all: &Path) -> io::Result<Self> {
        let mut number = 0;
        loop {
            let directory = made(all.join(format!("{LAYOUT}-{number}")))?.canonicalize()?;
            let lock = File::open(&directory)?;
            match lock.try_lock() {
                Ok(()) => return Ok(Self { directory, _lock: lock }),
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    /// The directory of this `kind` for the cache that the command finds at `path`.
    pub fn part(&self, kind: &str, path: &Path) -> io::Result<PathBuf> {
        made(self.directory.join(kind).join(&sha256(path.as_os_str().as_encoded_bytes())[..16]))
    }
}

fn made(path: PathBuf) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(&path).map(|()| path)
}
