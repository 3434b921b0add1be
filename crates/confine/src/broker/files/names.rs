//! Makes and removes names.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use sandbox_sys::handle::{by_handle, locate};

use super::Request;
use crate::broker::Answer;
use crate::broker::view::{self, Named, Reached, Spot, Treatment, entry, kind_of, type_of};
use crate::syscall::PathArgument;

impl Request<'_> {
    pub(super) fn make_directory(&self, path: PathArgument, mode: usize) -> io::Result<Answer> {
        let (named, _names) = (self.named(path)?, self.lock_names());
        let spot = self.vacancy(&named, FileType::Directory)?;
        let real = self.view.make_room(&spot)?;
        let ((parent, name), (mode, afterwards)) = (entry(real)?, self.mode_at(mode, real)?);
        fs::mkdirat(&parent, name, mode)?;
        if let Some(mode) = afterwards {
            set_mode(&locate(&parent, name.as_ref())?, mode, FileType::Directory)?;
        }
        if matches!(spot.treatment, Treatment::Held(_)) {
            self.view.blank_out(&spot, real)?;
        }
        Ok(Answer::Done)
    }

    pub(super) fn make_node(&self, path: PathArgument, mode: usize) -> io::Result<Answer> {
        let kind = match FileType::from_raw_mode(self.call.int(mode) as u32) {
            FileType::Unknown => FileType::RegularFile,
            kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket) => kind,
            _ => return Err(Errno::PERM.into()),
        };
        let (named, _names) = (self.named(path)?, self.lock_names());
        let spot = self.vacancy(&named, kind)?;
        let real = self.view.make_room(&spot)?;
        let ((parent, name), (mode, afterwards)) = (entry(real)?, self.mode_at(mode, real)?);
        fs::mknodat(&parent, name, kind, mode, 0)?;
        if let Some(mode) = afterwards {
            set_mode(&locate(&parent, name.as_ref())?, mode, kind)?;
        }
        Ok(Answer::Done)
    }

    pub(super) fn make_symlink(&self, path: PathArgument) -> io::Result<Answer> {
        let (target, named, _names) = (self.call.text(0)?, self.named(path)?, self.lock_names());
        let spot = self.vacancy(&named, FileType::Symlink)?;
        let (parent, name) = entry(self.view.make_room(&spot)?)?;
        fs::symlinkat(target, parent, name)?;
        Ok(Answer::Done)
    }

    pub(super) fn link(&self, from: PathArgument, to: PathArgument) -> io::Result<Answer> {
        let flags = if from.directory.is_some() { self.call.int(4) } else { 0 };
        let (new, text) = (self.named(to)?, self.call.text(from.path)?);
        let _names = self.lock_names();
        let source = if text.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            Reached::Handle(self.call.link(self.call.start_of(from)).into())
        } else {
            let old = self.view.name(self.call, self.call.start_of(from), text)?;
            self.view.reach(self.call, &old, flags & libc::AT_SYMLINK_FOLLOW != 0)?
        };
        let (file, old) = match source {
            Reached::Spot(old, _) => {
                let is_held = matches!(old.treatment, Treatment::Held(_));
                let real = if is_held { self.view.changeable(&old)? } else { &old.real };
                (view::handle(real)?, old)
            }
            // A file from `O_TMPFILE` has a name in the directory that it was made for.
            Reached::Handle(link) => {
                let file = fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                let old = self.view.spot_of(&by_handle(&file))?;
                (file, old)
            }
        };
        let status = fs::fstat(&file)?;
        let new = self.vacancy(&new, type_of(&status))?;
        // A second name would have no guard. Programs copy the file instead.
        let is_free = match &old.treatment {
            Treatment::Writable => !(old.is_maskable && self.view.masks.is_news(&status)),
            Treatment::Held(own) => {
                sandbox_sys::handle::name_of(&file)? == *own || status.st_nlink == 0
            }
            _ => false,
        };
        let is_guarded = self.view.judge.rule_elsewhere(&old.path, &status).is_some();
        if !is_free || is_guarded || old.place != new.place || self.leaves_its_rules(&old, &new) {
            return Err(Errno::XDEV.into());
        }
        if new.is_maskable || old.is_maskable {
            self.view.masks.note_commands(&file, false);
        }
        let (parent, name) = entry(self.view.make_room(&new)?)?;
        fs::linkat(CWD, by_handle(&file), parent, name, AtFlags::SYMLINK_FOLLOW)?;
        Ok(Answer::Done)
    }

    pub(super) fn remove(&self, path: PathArgument, flags: i32) -> io::Result<Answer> {
        let (named, _names) = (self.named(path)?, self.lock_names());
        let (spot, is_dir) = (self.find(&named, false)?, flags & libc::AT_REMOVEDIR != 0);
        let is_plain = spot.treatment == Treatment::Writable && !is_dir && !named.ends_in_slash();
        if !is_plain {
            match (type_of(&spot.status()?).is_dir(), is_dir) {
                (true, true) if !named.ends_in_name() => {
                    let is_parent = Path::new(&named.text).ends_with("..");
                    return Err(if is_parent { Errno::NOTEMPTY } else { Errno::INVAL }.into());
                }
                (true, false) => return Err(Errno::ISDIR.into()),
                (false, _) if is_dir || named.ends_in_slash() => return Err(Errno::NOTDIR.into()),
                _ => {}
            }
        }
        self.may_take(&spot)?;
        self.require_for_name(
            &spot,
            if is_dir { FileType::Directory } else { FileType::RegularFile },
            false,
        )?;
        if is_dir && self.has_entries_of_its_own(&spot)? {
            return Err(Errno::NOTEMPTY.into());
        }
        if matches!(spot.treatment, Treatment::Held(_)) {
            self.view.remove_held(&spot)?;
        } else {
            let (parent, name) = entry(&spot.real)?;
            fs::unlinkat(parent, name, AtFlags::from_bits_retain(flags as u32))?;
        }
        Ok(Answer::Done)
    }

    /// Whether the directory at `spot` has entries that the kernel will not count.
    pub(super) fn has_entries_of_its_own(&self, spot: &Spot) -> io::Result<bool> {
        let changes = self.view.changes_in(&spot.path);
        if changes.values().any(Option::is_some) {
            return Ok(true);
        }
        if matches!(spot.treatment, Treatment::Held(_)) {
            for entry in std::fs::read_dir(&spot.real)? {
                if !changes.contains_key(&entry?.file_name()) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Refuses unless the caller may remove or replace what is at `spot`.
    pub(super) fn may_take(&self, spot: &Spot) -> io::Result<()> {
        if self.view.is_pinned(&spot.path) && spot.status().is_ok() {
            return Err(Errno::BUSY.into());
        }
        self.may_change(spot)
    }

    /// Refuses unless the caller may make something at `spot`, where nothing is.
    pub(super) fn may_make(&self, spot: &Spot) -> io::Result<()> {
        self.may_change(spot).or_else(|refusal| {
            // Programs go by this error to make the directories above first.
            self.view.spot(spot.path.with_file_name("").components().collect(), None)?.status()?;
            Err(refusal)
        })
    }

    /// The spot at `named`, if the caller may make something of this `kind` there.
    pub fn vacancy(&self, named: &Named, kind: FileType) -> io::Result<Spot> {
        let spot = self.view.spot(self.find(named, false)?.path, Some(kind_of(kind)))?;
        if spot.status().is_ok() {
            return Err(Errno::EXIST.into());
        }
        self.may_make(&spot)?;
        self.require_for_name(&spot, kind, true)?;
        if named.ends_in_slash() && kind != FileType::Directory {
            return Err(Errno::NOENT.into());
        }
        Ok(spot)
    }

    fn mode_at(&self, index: usize, real: &Path) -> io::Result<(Mode, Option<Mode>)> {
        self.mode(self.call.arguments[index], real.parent().unwrap_or(real))
    }
}

/// Adds the rights of `mode` to a file that has just been made as this `kind`.
pub fn set_mode(file: &OwnedFd, mode: Mode, kind: FileType) -> io::Result<()> {
    let status = fs::fstat(file)?;
    if type_of(&status) == kind {
        fs::chmod(
            by_handle(file),
            Mode::from_raw_mode(status.st_mode) | (mode & Mode::from_raw_mode(0o777)),
        )?;
    }
    Ok(())
}
