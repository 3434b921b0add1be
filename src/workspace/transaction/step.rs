//! What a transaction does to one path, and the two temporary names beside it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::journal::Plan;
use crate::workspace::entry::{EntryType, Stat};
use crate::workspace::error::{At as _, Error, Result};
use crate::workspace::resolve::{Place, optional};
use crate::workspace::write::make_file;
use crate::workspace::{Shared, sparse};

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
    prefix: String,
}

impl Site {
    pub fn open(shared: &Shared, plan: &Plan, step: usize) -> Result<Self> {
        let place = shared.revisit(&plan.steps[step].path)?;
        if !place.missing.is_empty() {
            return Err(Error::NotFound { path: place.path });
        }
        let (staged, backup) = (plan.name(step, "new"), plan.name(step, "old"));
        Ok(Self { place, staged, backup, prefix: plan.prefix() })
    }

    /// Notes both versions in `step`. One that `is_alone` needs no way back.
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
        if self.place.existing()?.kind == EntryType::Symlink || !lacks_links(&error) {
            return Err(error).at(path);
        }
        let (old, attributes) = (self.place.open()?.0, self.place.attributes()?);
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

    pub fn undo(&self, kind: Kind) -> io::Result<()> {
        let Place { dir, name, .. } = &self.place;
        match kind {
            Kind::Create => dir.remove_file(name),
            Kind::Replace if dir.stat(&self.staged).is_ok() => dir.exchange(&self.staged, name),
            Kind::Replace | Kind::Remove => dir.rename(&self.backup, dir, name),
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

/// Removes the temporary files of all steps but those `stuck`, and the directories left empty.
///
/// What cannot be removed is litter, and no reason to fail a change that is over.
pub fn tidy(shared: &Shared, plan: &Plan, is_made: bool, stuck: &BTreeSet<usize>) {
    for step in (0..plan.steps.len()).filter(|step| !stuck.contains(step)) {
        let Ok(dir) = shared.revisit_parent(&plan.steps[step].path) else { continue };
        for name in [plan.name(step, "new"), plan.name(step, "old")] {
            if dir.remove_file(&name).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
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
        if place.missing.is_empty() && !place.standing(&shared.rules, true).is_protected {
            let _ = place.dir.remove_dir(&place.name);
        }
    }
}
