//! What a transaction does to one path, and the temporary names beside it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use sandbox_guard::FileKind;
use serde::{Deserialize, Serialize};

use super::journal::Plan;
use crate::entry::{EntryType, Stat};
use crate::error::{At as _, Error, Result};
use crate::node::Node;
use crate::resolve::{Place, optional};
use crate::write::make_file;
use crate::{Shared, sparse};

const ROLES: [&str; 3] = ["new", "old", "spare"];

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub kind: Kind,
    pub path: PathBuf,
    /// What is there before the step, and what after.
    pub old: Option<Stamp>,
    pub new: Option<Stamp>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Create,
    /// Also of a file by a directory, or of an emptied directory by a file.
    Replace,
    Remove,
    Append {
        offset: u64,
    },
}

/// Tells whether a file is still the same one, and unchanged: its inode, size and time.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, u64, u64);

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let time = stat.modified.duration_since(UNIX_EPOCH).unwrap_or_else(|it| it.duration());
        match stat.is_dir() {
            true => Self(stat.inode, 0, 0),
            false => Self(stat.inode, stat.size, time.as_nanos() as u64),
        }
    }
}

/// A step's place, opened.
pub struct Site {
    pub place: Place,
    /// Where the new file waits.
    pub staged: OsString,
    /// A second name for the old file, in case a later step fails.
    pub backup: OsString,
    /// A third name, which an undo renames into place so that the backup stays.
    spare: OsString,
    prefix: String,
}

impl Site {
    pub fn open(shared: &Shared, plan: &Plan, step: usize) -> Result<Self> {
        let place = shared.revisit(&plan.steps[step].path)?;
        if !place.missing.is_empty() {
            return Err(Error::NotFound { path: place.path });
        }
        let [staged, backup, spare] = ROLES.map(|role| plan.name(step, role));
        Ok(Self { place, staged, backup, spare, prefix: plan.prefix() })
    }

    /// Stamps both versions in `step`, and backs up the old one unless the step `is_alone`.
    pub fn prepare(&self, step: &mut Step, is_alone: bool) -> Result<()> {
        let Place { dir, name, path, stat, .. } = &self.place;
        let now = stat.as_ref().map(Stamp::of);
        if step.old.is_some_and(|expected| now != Some(expected)) {
            return Err(Error::invalid(
                path,
                "was changed by another program meanwhile; try again",
            ));
        }
        step.old = now;
        step.new = optional(dir.stat(&self.staged)).at(path)?.as_ref().map(Stamp::of);
        if is_alone || step.kind == Kind::Create || self.place.is_dir() {
            return Ok(());
        }
        let Err(error) = dir.hard_link(name, &self.backup) else { return Ok(()) };
        // Not every filesystem has hard links.
        if !lacks_links(&error) {
            return Err(error).at(path);
        }
        if self.place.existing()?.kind == EntryType::Symlink {
            return dir.symlink(&dir.read_link(name).at(path)?, &self.backup).at(path);
        }
        let (old, _) = self.place.open()?;
        let attributes = self.place.attributes()?;
        let fill = |copy: &mut _| sparse::copy(&old, copy, &|| Ok(()));
        make_file(dir, &self.backup, Some(attributes), None, fill).at(path)
    }

    pub fn apply(&self, kind: Kind, is_alone: bool) -> io::Result<()> {
        let Place { dir, name, .. } = &self.place;
        match kind {
            // The staged name stays as the proof that this file is ours.
            Kind::Create if !is_alone => match dir.hard_link(&self.staged, name) {
                Err(error) if lacks_links(&error) => dir.rename_new(&self.staged, dir, name),
                linked => linked,
            },
            Kind::Create => dir.rename_new(&self.staged, dir, name),
            Kind::Replace if self.changes_type()? => dir.exchange(&self.staged, name),
            Kind::Replace => dir.rename(&self.staged, dir, name),
            Kind::Remove => dir.remove_file(name),
            Kind::Append { .. } => Ok(()),
        }
    }

    /// Leaves the temporary names as they were before the step, so that it can be made again.
    pub fn undo(&self, kind: Kind) -> io::Result<()> {
        let Place { dir, name, .. } = &self.place;
        match kind {
            Kind::Create => dir.remove_file(name),
            Kind::Replace if dir.stat(&self.staged).is_ok() => dir.exchange(&self.staged, name),
            Kind::Replace | Kind::Remove => {
                // Where no link can be made, putting the old file back matters more.
                let _ = dir.hard_link(name, &self.staged);
                let is_linked = dir.hard_link(&self.backup, &self.spare).is_ok();
                dir.rename(if is_linked { &self.spare } else { &self.backup }, dir, name)
            }
            Kind::Append { .. } => Ok(()),
        }
    }

    /// A directory that gives way is about to be removed, so it must hold nothing of the user's.
    fn changes_type(&self) -> io::Result<bool> {
        let Place { dir, name, .. } = &self.place;
        if !self.place.is_dir() {
            return Ok(dir.stat(&self.staged)?.is_dir());
        }
        let mut pending = vec![dir.open_dir(name)?];
        while let Some(dir) = pending.pop() {
            for name in dir.names()? {
                let name = name?;
                if dir.stat(&name)?.is_dir() {
                    pending.push(dir.open_dir(&name)?);
                } else if !name.as_encoded_bytes().starts_with(self.prefix.as_bytes()) {
                    return Err(ErrorKind::DirectoryNotEmpty.into());
                }
            }
        }
        Ok(true)
    }
}

/// Whether `hard_link` failed because the filesystem, or this user, cannot link the file at all.
pub fn lacks_links(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported)
}

/// Checks that the rules would let the entry `name`, and all in it, be made or removed at `place`.
pub fn check_as_if_at(shared: &Shared, place: &Place, name: &OsStr) -> Result<()> {
    let is_dir = place.dir.stat(name).at(&place.path)?.is_dir();
    let node = Node::at(place, shared, is_dir);
    node.check_changeable()?;
    if is_dir { node.walk(&place.dir, name, &mut Node::check_changeable) } else { Ok(()) }
}

/// Removes the temporary files, and the directories left empty.
///
/// `written` is set for a plan from a journal, which may be forged. Then the rules apply to its
/// trees, and a directory is removed only if it has changed since that time.
/// Errors are ignored: a leftover file is no reason to fail a change that is over.
pub fn tidy(shared: &Shared, plan: &Plan, is_made: bool, written: Option<SystemTime>) {
    for (number, Step { path, .. }) in plan.steps.iter().enumerate() {
        let Ok(dir) = shared.revisit_parent(path) else { continue };
        for name in ROLES.map(|role| plan.name(number, role)) {
            let is_allowed =
                || shared.revisit(path).and_then(|it| check_as_if_at(shared, &it, &name)).is_ok();
            if dir.remove_file(&name).is_err_and(|error| error.kind() != ErrorKind::NotFound)
                && (written.is_none() || is_allowed())
            {
                let _ = dir.remove_tree(&name);
            }
        }
    }
    let emptied = plan.steps.iter().filter(|step| step.kind == Kind::Remove);
    let dirs: BTreeSet<&Path> = match is_made {
        true => emptied.flat_map(|step| step.path.ancestors().skip(1)).collect(),
        false => plan.new_dirs.iter().map(PathBuf::as_path).collect(),
    };
    for place in dirs.iter().rev().filter_map(|path| shared.revisit(path).ok()) {
        let is_ours = place.stat.is_some_and(|stat| written.is_none_or(|it| stat.changed >= it));
        if is_ours && !place.position(&shared.guards, FileKind::Directory).is_protected {
            let _ = place.dir.remove_dir(&place.name);
        }
    }
}
