//! Removes a directory tree, however deep or closed a command left it.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::close::ClosedLater;

/// Deeper directories are moved to the top first, to bound the open descriptors.
const MAX_DEPTH: usize = 32;

/// Removes the directory `name` in `parent`, if it exists. No link is followed.
///
/// Nothing else may be changing the tree.
pub fn remove_tree(parent: impl AsFd + Copy, name: &OsStr) -> io::Result<()> {
    let top = match open_up(parent, name) {
        Err(Errno::NOENT) => return Ok(()),
        top => top?,
    };
    let mut removal =
        Removal { top: &top, removed: Vec::new(), has_moved: true, first_error: None };
    while std::mem::take(&mut removal.has_moved) {
        removal.empty(&top, 0)?;
    }
    let Removal { mut removed, first_error, .. } = removal;
    if let Some(error) = first_error {
        return Err(error);
    }
    fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?;
    removed.push(top);
    // The last close frees their blocks, which on a disk mounted with `discard` can take longer than a run.
    drop(ClosedLater(removed));
    Ok(())
}

/// Opens a directory, and gives its owner every right to it.
fn open_up(
    parent: impl AsFd + Copy,
    name: impl rustix::path::Arg + Copy,
) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = match fs::openat(parent, name, flags, Mode::empty()) {
        Err(Errno::ACCESS) => {
            fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
            fs::openat(parent, name, flags, Mode::empty())?
        }
        other => other?,
    };
    if !Mode::from_raw_mode(fs::fstat(&directory)?.st_mode).contains(Mode::RWXU) {
        fs::fchmod(&directory, Mode::RWXU)?;
    }
    Ok(directory)
}

struct Removal<'a> {
    top: &'a OwnedFd,
    /// Directories that are gone, and whose last close can wait.
    removed: Vec<OwnedFd>,
    /// Whether directories were moved up into `top`, so that it needs another pass.
    has_moved: bool,
    first_error: Option<io::Error>,
}

impl Removal<'_> {
    /// An entry that stays does not save the others, which may be a copy of a login.
    fn empty(&mut self, directory: &OwnedFd, depth: usize) -> io::Result<()> {
        for name in names(directory)? {
            if let Err(error) = self.remove(directory, &name, depth) {
                self.first_error.get_or_insert(error);
            }
        }
        Ok(())
    }

    fn remove(&mut self, directory: &OwnedFd, name: &CStr, depth: usize) -> io::Result<()> {
        match fs::unlinkat(directory, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            other => return Ok(other?),
        }
        let below = open_up(directory, name)?;
        if depth == MAX_DEPTH {
            fs::renameat(directory, name, self.top, format!("deep-{}", crate::random_name()?))?;
            self.has_moved = true;
            return Ok(());
        }
        self.empty(&below, depth + 1)?;
        fs::unlinkat(directory, name, AtFlags::REMOVEDIR)?;
        if self.removed.len() + 1 < ClosedLater::MAX {
            self.removed.push(below);
        }
        Ok(())
    }
}

fn names(directory: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(directory)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") {
            names.push(name);
        }
    }
    Ok(names)
}
