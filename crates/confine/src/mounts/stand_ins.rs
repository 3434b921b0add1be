//! Fills the work tree around a workspace with files that git finds unchanged, and nobody can open.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use crate::spec::StandIn;

/// `top` is our own empty directory, with nothing mounted in it yet.
pub fn fill(top: &OwnedFd, files: &[StandIn]) -> io::Result<()> {
    let mut directories = BTreeSet::from([Path::new("")]);
    for file in files {
        match make(top, file, &mut directories) {
            // The sides of a conflict share a name.
            Ok(()) | Err(Errno::EXIST | Errno::NOTDIR | Errno::NOENT | Errno::NAMETOOLONG) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn make<'a>(top: &OwnedFd, file: &'a StandIn, made: &mut BTreeSet<&'a Path>) -> Result<(), Errno> {
    let missing: Vec<_> =
        file.path.ancestors().skip(1).take_while(|parent| made.insert(parent)).collect();
    for parent in missing.into_iter().rev() {
        fs::mkdirat(top, parent, Mode::from_raw_mode(0o755))?;
    }
    let time = Timespec {
        tv_sec: file.modified.as_secs() as _,
        tv_nsec: file.modified.subsec_nanos() as _,
    };
    let times = Timestamps { last_access: time, last_modification: time };
    match FileType::from_raw_mode(file.mode) {
        FileType::RegularFile => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mode = Mode::from_raw_mode(file.mode) & Mode::XUSR;
            let made = fs::openat(top, &file.path, flags, mode)?;
            fs::ftruncate(&made, file.size.into())?;
            fs::futimens(made, &times)
        }
        FileType::Symlink => {
            fs::symlinkat("?".repeat(file.size.min(4095) as usize), top, &file.path)?;
            fs::utimensat(top, &file.path, &times, AtFlags::SYMLINK_NOFOLLOW)
        }
        // A submodule, as if it were not checked out.
        _ => fs::mkdirat(top, &file.path, Mode::from_raw_mode(0o755)),
    }
}
