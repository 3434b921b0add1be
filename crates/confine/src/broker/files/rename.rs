//! Renames, which must carry nothing out from under a guard, and nothing in under one.
//!
//! EXDEV tells a program to copy instead, and each file of the copy is then judged by itself.

use std::io;
use std::sync::PoisonError;

use rustix::fs::{self, AtFlags, RenameFlags, Stat};
use rustix::io::Errno;
use sandbox_guard::FileKind;

use super::Request;
use crate::broker::Answer;
use crate::broker::view::{Spot, Treatment, entry, handle, identity, kind_of, type_of};
use crate::syscall::PathArgument;

impl Request<'_> {
    pub(super) fn rename(
        &self,
        from: PathArgument,
        to: PathArgument,
        flags: Option<usize>,
    ) -> io::Result<Answer> {
        let flags = RenameFlags::from_bits_retain(flags.map_or(0, |it| self.call.int(it) as u32));
        if flags.contains(RenameFlags::WHITEOUT) {
            return Err(Errno::PERM.into());
        }
        let (from, to) = (self.named(from)?, self.named(to)?);
        let find = || -> io::Result<_> {
            let (old, new) = (self.find(&from, false)?, self.find(&to, false)?);
            if !from.ends_in_name() || !to.ends_in_name() {
                return Err(Errno::BUSY.into());
            }
            let arriving = if flags.contains(RenameFlags::EXCHANGE) { &new } else { &old };
            for (named, spot) in [(&from, &old), (&to, arriving)] {
                if named.ends_in_slash() && !type_of(&spot.status()?).is_dir() {
                    return Err(Errno::NOTDIR.into());
                }
            }
            Ok((old, new))
        };
        let shared = self.lock_names();
        let (old, new) = find()?;
        if self.is_plain(&old, &new) {
            move_entry(&old.real, &new.real, flags)?;
            return Ok(Answer::Done);
        }
        drop(shared);
        let _alone = self.view.names.write().unwrap_or_else(PoisonError::into_inner);
        let (old, new) = find()?;
        self.rename_near_guards(&old, new, flags)?;
        Ok(Answer::Done)
    }

    /// Whether no guard has a say, whatever is at these two spots.
    fn is_plain(&self, old: &Spot, new: &Spot) -> bool {
        let is_free = |spot: &Spot| {
            spot.treatment == Treatment::Writable
                && !spot.is_maskable
                && self.may_change(spot).is_ok()
                && !self.view.is_pinned(&spot.path)
                && (!spot.is_hosts()
                    || (self.view.judge.is_free(&spot.path) && !self.view.has_own(&spot.path)))
        };
        old.place == new.place
            && self.domain.is_none()
            && is_free(old)
            && is_free(new)
            && (!old.is_hosts() || self.view.judge.are_alike(&old.path, &new.path))
    }

    fn rename_near_guards(&self, old: &Spot, new: Spot, flags: RenameFlags) -> io::Result<()> {
        let (source, present) = (old.status()?, new.status().ok());
        if present.is_some() && flags.contains(RenameFlags::NOREPLACE) {
            return Err(Errno::EXIST.into());
        } else if old.path == new.path {
            return Ok(());
        }
        if let Some(present) = &present {
            self.may_take(&new)?;
            self.require_for_name(&new, type_of(present), false)?;
        }
        let new = self.check_move(old, &source, &new)?;
        let is_held = |spot: &Spot| matches!(spot.treatment, Treatment::Held(_));
        if flags.contains(RenameFlags::EXCHANGE) {
            let back = self.check_move(&new, &present.ok_or(Errno::NOENT)?, old)?;
            if is_held(old) || is_held(&new) || is_held(&back) {
                // Both must be the command's alone.
                if [old, &new]
                    .into_iter()
                    .any(|it| !is_held(it) || it.path.is_dir() && !it.path.is_symlink())
                {
                    return Err(Errno::XDEV.into());
                }
                return move_entry(self.view.changeable(old)?, self.view.changeable(&new)?, flags);
            }
        } else if let Some(present) = present {
            match (type_of(&source).is_dir(), type_of(&present).is_dir()) {
                _ if identity(&source) == identity(&present) => return Ok(()),
                (false, true) => return Err(Errno::ISDIR.into()),
                (true, false) => return Err(Errno::NOTDIR.into()),
                (true, true) if self.has_entries_of_its_own(&new)? => {
                    return Err(Errno::NOTEMPTY.into());
                }
                _ => {}
            }
        }
        if !is_held(old) && !is_held(&new) {
            return move_entry(&old.real, &new.real, flags);
        }
        let is_dir = type_of(&source).is_dir();
        if is_dir
            && (!is_held(old)
                || !is_held(&new)
                || [old, &new]
                    .iter()
                    .any(|it| fs::lstat(&it.path).is_ok_and(|it| type_of(&it).is_dir())))
        {
            return Err(Errno::XDEV.into());
        }
        let (from, to) = (self.view.changeable(old)?, self.view.make_room(&new)?);
        match move_entry(from, to, RenameFlags::empty()) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices && !is_dir => {
                self.view.copy(
                    &self.view.spot(old.path.clone(), None)?,
                    to,
                    RenameFlags::empty(),
                )?;
                let (parent, name) = entry(from)?;
                fs::unlinkat(parent, name, AtFlags::empty())?;
            }
            other => other?,
        }
        if is_held(old) { self.view.remove_held(old) } else { Ok(()) }
    }

    /// Refuses unless the file at `old` may go to `new`. Returns that spot as it would be then.
    fn check_move(&self, old: &Spot, status: &Stat, new: &Spot) -> io::Result<Spot> {
        let (view, kind) = (self.view, kind_of(type_of(status)));
        if (old.place != new.place && !view.is_pinned(&old.path)) || self.leaves_its_rules(old, new)
        {
            return Err(Errno::XDEV.into());
        }
        self.may_take(old)?;
        let new = view.spot(new.path.clone(), Some(kind))?;
        self.may_make(&new)?;
        self.require_for_name(old, type_of(status), false)?;
        self.require_for_name(&new, type_of(status), true)?;
        let is_being_saved = old.is_maskable
            && old.is_hosts()
            && view.masks.is_news(status)
            && view.masks.is_fresh(status);
        if is_being_saved
            || (view.judge.rule_elsewhere(&old.path, status).is_some() && status.st_nlink == 1)
        {
            return Err(Errno::BUSY.into());
        }
        if kind == FileKind::Directory && (old.is_hosts() || old.treatment != Treatment::Writable) {
            let has_own = old.is_hosts() && view.has_own(&old.path);
            if has_own || !view.judge.would_stay_alike(old, &new.path).unwrap_or(false) {
                return Err(Errno::XDEV.into());
            }
        }
        if new.is_maskable {
            view.masks.note_commands(&handle(&old.real)?, false);
        }
        Ok(new)
    }
}

fn move_entry(from: &std::path::Path, to: &std::path::Path, flags: RenameFlags) -> io::Result<()> {
    let ((old_parent, old), (new_parent, new)) = (entry(from)?, entry(to)?);
    Ok(fs::renameat_with(old_parent, old, new_parent, new, flags)?)
}
