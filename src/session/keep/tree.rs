//! Copies a tree, however deep or closed a command left it. No link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{
    self, AtFlags, Dir, FileType, Mode, OFlags, Stat, StatxAttributes, StatxFlags, Timespec,
    Timestamps,
};
use rustix::io::Errno;
use sandbox_sys::handle::open_without_links;

use crate::workspace::sparse;

const READING: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Copier {
    /// Has a name for each copied file with hard links, so that those take no further room.
    pub links: OwnedFd,
}

/// A directory that is being copied.
struct Level {
    status: Stat,
    pending: Vec<OsString>,
}

impl Copier {
    /// Copies the entry `name`, and says whether it held more than directories.
    pub fn copy(&self, from: &OwnedFd, to: &OwnedFd, name: &OsStr) -> io::Result<bool> {
        // The way back up is by `..`, so that depth costs no descriptors.
        let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
        let mut levels: Vec<Level> = Vec::new();
        let mut next = Some(name.to_owned());
        let mut has_file = false;
        loop {
            if let Some(name) = next {
                let status = fs::statat(&from, &name, AtFlags::SYMLINK_NOFOLLOW)?;
                match FileType::from_raw_mode(status.st_mode) {
                    // A grant, which the command has carried here by renaming the way to it.
                    _ if is_mount(&from, &name)? => {}
                    FileType::Directory => {
                        fs::mkdirat(&to, &name, Mode::RWXU)?;
                        (from, to) = (enter(&from, &name)?, enter(&to, &name)?);
                        levels.push(Level { status, pending: list(&from)? });
                    }
                    FileType::RegularFile => {
                        self.copy_file(&from, &to, &name, &status)?;
                        has_file = true;
                    }
                    FileType::Symlink => {
                        fs::symlinkat(fs::readlinkat(&from, &name, Vec::new())?, &to, &name)?;
                        fs::utimensat(&to, &name, &times(&status), AtFlags::SYMLINK_NOFOLLOW)?;
                        has_file = true;
                    }
                    // Pipes and sockets hold nothing.
                    _ => {}
                }
            } else if let Some(Level { status, .. }) = levels.pop() {
                let done = to;
                (from, to) = (enter(&from, "..".as_ref())?, enter(&done, "..".as_ref())?);
                set_attributes(&done, &status);
            }
            match levels.last_mut() {
                Some(level) => next = level.pending.pop(),
                None => return Ok(has_file),
            }
        }
    }

    fn copy_file(
        &self,
        from: &OwnedFd,
        to: &OwnedFd,
        name: &OsStr,
        status: &Stat,
    ) -> io::Result<()> {
        let (inode, is_shared) = (status.st_ino.to_string(), status.st_nlink > 1);
        if is_shared && fs::linkat(&self.links, &inode, to, name, AtFlags::empty()).is_ok() {
            return Ok(());
        }
        let source = match fs::openat(from, name, READING, Mode::empty()) {
            Err(Errno::ACCESS) => {
                fs::chmodat(from, name, Mode::RUSR, AtFlags::empty())?;
                let opened = fs::openat(from, name, READING, Mode::empty());
                // It may have another name in the workspace.
                fs::chmodat(from, name, Mode::from_raw_mode(status.st_mode), AtFlags::empty())?;
                opened?
            }
            other => other?,
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut copy = File::from(fs::openat(to, name, flags, Mode::RUSR | Mode::WUSR)?);
        sparse::copy(&source.into(), &mut copy, &|| Ok(()))?;
        if is_shared {
            // Without it the next name gets a copy of its own.
            let _ = fs::linkat(to, name, &self.links, &inode, AtFlags::empty());
        }
        set_attributes(&copy, status);
        Ok(())
    }
}

/// Opens a directory, even one that its owner has closed. No part of `name` may be a link.
pub fn enter(parent: impl AsFd + Copy, name: &OsStr) -> io::Result<OwnedFd> {
    let open = || {
        let flags = READING | OFlags::DIRECTORY;
        let directory = open_without_links(parent, name, flags, Mode::empty())?;
        // One that can be listed may still refuse to be searched.
        fs::statat(&directory, ".", AtFlags::empty()).map(|_| directory)
    };
    match open() {
        Err(Errno::ACCESS) => {
            fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
            Ok(open()?)
        }
        other => Ok(other?),
    }
}

/// The names in `directory`, sorted.
pub fn list(directory: &OwnedFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(directory)? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    names.sort();
    Ok(names)
}

pub fn is_mount(directory: &OwnedFd, name: &OsStr) -> io::Result<bool> {
    let status = fs::statx(directory, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Never setuid or setgid. Some file systems keep neither modes nor times, but still the contents.
fn set_attributes(copy: impl AsFd + Copy, status: &Stat) {
    let _ = fs::fchmod(copy, Mode::from_raw_mode(status.st_mode & 0o777));
    let _ = fs::futimens(copy, &times(status));
}

fn times(status: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: status.st_atime as _, tv_nsec: status.st_atime_nsec as _ },
        last_modification: Timespec {
            tv_sec: status.st_mtime as _,
            tv_nsec: status.st_mtime_nsec as _,
        },
    }
}
