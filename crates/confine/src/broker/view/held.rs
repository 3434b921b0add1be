//! The command's versions of held paths, kept as an overlay keeps its changes: a file is copied
//! before it is changed, and a whiteout stands for one that was removed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileTypeExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;
use sandbox_sys::handle::{by_handle, make_path, open_resolved};
use sandbox_sys::{locked, random_name};

use super::{Spot, Treatment, View, entry, handle, open, status, type_of};
use crate::mounts::{relative, times_of};

impl View {
    pub fn own_path(&self, path: &Path) -> Option<PathBuf> {
        Some(self.own.as_ref()?.join(relative(path)))
    }

    /// Whether the command may have versions of its own at or below `path`.
    pub fn has_own(&self, path: &Path) -> bool {
        self.own_path(path).is_some_and(|own| status(&own).is_ok())
    }

    /// Leads `spot` to the command's version if it has one. A directory that both have stays
    /// the host's until the command changes it.
    pub(super) fn look_through(&self, spot: &mut Spot, own: PathBuf) {
        match (status(&own), status(&spot.path)) {
            (Ok(ours), _) if is_whiteout(&ours) => spot.real = self.nowhere.clone(),
            (Ok(ours), Ok(hosts))
                if type_of(&ours).is_dir()
                    && type_of(&hosts).is_dir()
                    && !self.is_changed(&spot.path) => {}
            (Ok(_), _) => spot.real = own.clone(),
            (Err(Errno::NOENT), Ok(_) | Err(Errno::ACCESS)) => {}
            (Err(Errno::NOENT), Err(Errno::NOTDIR)) if !own.with_file_name("").exists() => {}
            (Err(Errno::NOTDIR | Errno::ACCESS), _) => spot.real = own.clone(),
            (Err(_), _) => spot.real = self.nowhere.clone(),
        }
        spot.treatment = Treatment::Held(own);
    }

    fn is_changed(&self, directory: &Path) -> bool {
        locked(&self.changed_directories).contains(directory)
    }

    /// Where to make a new file for `spot`, at which the command finds none.
    pub fn make_room<'a>(&self, spot: &'a Spot) -> io::Result<&'a Path> {
        let Treatment::Held(own) = &spot.treatment else {
            // Only the command may have the held directories around a passage so far.
            if self.is_granted(spot) {
                let above = spot.path.with_file_name("");
                make_path(&open_resolved("/".as_ref())?, relative(&above), 0o777)?;
            }
            return Ok(&spot.real);
        };
        let parent = self.spot(spot.path.parent().unwrap_or(&spot.path).into(), None)?;
        if !type_of(&parent.status()?).is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        let top = open_resolved(self.own.as_ref().ok_or(Errno::ROFS)?)?;
        let directory = make_path(&top, relative(&parent.path), 0o755)?;
        if status(own).is_ok_and(|it| is_whiteout(&it)) {
            fs::unlinkat(&directory, own.file_name().unwrap_or_default(), AtFlags::empty())?;
        }
        Ok(own)
    }

    /// Where to change the file at `spot`. A held one is copied first.
    pub fn changeable<'a>(&self, spot: &'a Spot) -> io::Result<&'a Path> {
        let own = match &spot.treatment {
            Treatment::Held(own) if *own != spot.real => own,
            _ => return spot.refusal().map_or(Ok(&spot.real), |errno| Err(errno.into())),
        };
        let found = spot.status()?;
        let (parent, name) = entry(self.make_room(spot)?)?;
        let before = times_of(&fs::fstat(&parent)?);
        if type_of(&found).is_dir() {
            let directory = make_path(&parent, name.as_ref(), 0o777)?;
            fs::chmod(by_handle(&directory), Mode::from_raw_mode(found.st_mode))?;
            fs::utimensat(&directory, "", &times_of(&found), AtFlags::EMPTY_PATH)?;
            locked(&self.changed_directories).insert(spot.path.clone());
        } else if let Err(error) = self.copy(spot, own, RenameFlags::NOREPLACE)
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error);
        }
        // To the command, the directory has no new entry.
        fs::utimensat(&parent, "", &before, AtFlags::EMPTY_PATH)?;
        Ok(own)
    }

    /// Puts a copy of the file or link at `from` at `to`, whole or not at all.
    pub fn copy(&self, from: &Spot, to: &Path, flags: RenameFlags) -> io::Result<()> {
        let source = handle(&from.real)?;
        let (found, (parent, name)) = (fs::fstat(&source)?, entry(to)?);
        // It may be a secret under another name.
        if self.judge.rule_elsewhere(&from.path, &found).is_some_and(|guard| guard.conceals()) {
            return Err(Errno::ACCESS.into());
        }
        let draft = format!(".sandbox-{}", random_name()?);
        let made = match type_of(&found) {
            FileType::Symlink => {
                fs::symlinkat(fs::readlinkat(&source, "", [])?, &parent, &draft).map_err(Into::into)
            }
            FileType::RegularFile => {
                let mut old = File::from(fs::open(
                    by_handle(&source),
                    OFlags::NONBLOCK | OFlags::CLOEXEC,
                    Mode::empty(),
                )?);
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut new = File::from(fs::openat(&parent, &draft, flags, Mode::empty())?);
                io::copy(&mut old, &mut new).and_then(|_| {
                    fs::fchmod(&new, Mode::from_raw_mode(found.st_mode & 0o777))?;
                    Ok(fs::futimens(&new, &times_of(&found))?)
                })
            }
            _ => return Err(Errno::XDEV.into()),
        };
        made.and_then(|()| Ok(fs::renameat_with(&parent, &draft, &parent, name, flags)?))
            .inspect_err(|_| _ = fs::unlinkat(&parent, &draft, AtFlags::empty()))
    }

    /// Removes what the command finds at the held `spot`, which is no directory with entries.
    pub fn remove_held(&self, spot: &Spot) -> io::Result<()> {
        let (parent, name) = entry(self.make_room(spot)?)?;
        match fs::unlinkat(&parent, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => {}
            // It has only whiteouts.
            Err(Errno::ISDIR) => sandbox_sys::remove::remove_tree(parent.as_fd(), name)?,
            Err(errno) => return Err(errno.into()),
        }
        if status(&spot.path).is_ok() {
            fs::mknodat(&parent, name, FileType::CharacterDevice, Mode::empty(), 0)?;
        }
        Ok(())
    }

    /// The held directory at `spot` is new, so nothing of the host's may show through it.
    pub fn blank_out(&self, spot: &Spot, own: &Path) -> io::Result<()> {
        if status(&spot.path).is_ok_and(|hosts| type_of(&hosts).is_dir()) {
            locked(&self.changed_directories).insert(spot.path.clone());
            let directory = open_resolved(own)?;
            for entry in std::fs::read_dir(&spot.path)? {
                let kind = FileType::CharacterDevice;
                match fs::mknodat(&directory, entry?.file_name(), kind, Mode::empty(), 0) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
        }
        Ok(())
    }

    /// How the directory `path` differs from the real one that the command opens there: the inode and
    /// type of each entry to add, and nothing for one to leave out.
    pub fn changes_in(&self, path: &Path) -> BTreeMap<OsString, Option<(u64, FileType)>> {
        let mut changes = BTreeMap::new();
        let own = self.own_path(path).and_then(|own| open_resolved(&own).ok());
        let listing = own.as_ref().and_then(|own| std::fs::read_dir(by_handle(own)).ok());
        for entry in listing.into_iter().flatten().flatten() {
            let Ok(spot) = self.spot(path.join(entry.file_name()), None) else { continue };
            if entry.file_type().is_ok_and(|it| it.is_char_device()) {
                changes.insert(entry.file_name(), None);
            } else if !spot.is_hosts()
                && let Ok(found) = spot.status()
            {
                changes.insert(entry.file_name(), Some((entry.ino(), type_of(&found))));
            }
        }
        if self.is_changed(path)
            && let Ok(hosts) = open(path, OFlags::DIRECTORY, Mode::empty())
        {
            for entry in fs::Dir::new(hosts).into_iter().flatten().flatten() {
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                if name != "." && name != ".." {
                    changes.entry(name.into()).or_insert(Some((entry.ino(), entry.file_type())));
                }
            }
        }
        changes
    }
}

fn is_whiteout(status: &Stat) -> bool {
    type_of(status) == FileType::CharacterDevice
}
