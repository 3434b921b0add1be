//! Where a workspace's sandboxes keep what they download. The host's tools never look there.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandbox_confine::Spec;
use sandbox_confine::spec::{Isolation, Mount, Step};

/// Part of the directory's name, for when its layout changes.
const LAYOUT: &str = "v1";

/// One set of caches. Two overlays cannot share their changes, so each run at a time has its own.
pub struct Caches {
    pub directory: PathBuf,
    _lock: File,
}

impl Caches {
    /// Takes the first set below `all` that is not in use.
    pub fn take(all: &Path) -> io::Result<Self> {
        let mut number = 0;
        let (directory, lock) = loop {
            create(&set(all, number))?;
            let directory = set(all, number).canonicalize()?;
            let lock = File::open(&directory)?;
            match lock.try_lock() {
                Ok(()) => break (directory, lock),
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        };
        Ok(Self { directory, _lock: lock })
    }

    /// Makes the directories that the cache mounts of `spec` name.
    pub fn create_parts(spec: &Spec) -> io::Result<()> {
        let Isolation::Full(full) = &spec.isolation else { return Ok(()) };
        for step in &full.mounts {
            if let Step::Mount { mount: Mount::Cache { upper, work }, .. } = step {
                create(upper)?;
                // Init makes the work directory itself, anew for each run.
                if let Some(parent) = work.as_deref().and_then(Path::parent) {
                    create(parent)?;
                }
            }
        }
        Ok(())
    }
}

pub fn set(all: &Path, number: usize) -> PathBuf {
    all.join(format!("{LAYOUT}-{number}"))
}

fn create(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
