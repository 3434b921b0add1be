//! Replacing files so that all change or none does.
//!
//! New contents are written and synced under temporary names, and only then renamed into place.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher as _, RandomState};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use super::dir::{self, Dir};
use super::error::{At as _, Result};
use super::resolve::Place;

/// Dropping it before [`Self::commit`] has succeeded takes everything back.
#[derive(Default)]
pub struct Transaction {
    steps: Vec<Step>,
    made_dirs: Vec<(Arc<Dir>, OsString)>,
}

struct Step {
    dir: Arc<Dir>,
    name: OsString,
    path: PathBuf,
    replaces: bool,
    /// Where the new file waits; `None` for a removal.
    staged: Option<OsString>,
    /// Where the old file waits, in case a later step fails.
    backup: Option<OsString>,
    is_done: bool,
}

impl Transaction {
    /// The directory that holds `place`, made if it is missing.
    pub fn parent(&mut self, place: &Place) -> Result<Arc<Dir>> {
        let mut dir = place.dir.clone();
        for name in &place.missing {
            match dir.create_dir(name, 0o777) {
                Ok(()) => self.made_dirs.push((dir.clone(), name.clone())),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error).at(&place.path),
            }
            dir = Arc::new(dir.open_dir(name).at(&place.path)?);
        }
        Ok(dir)
    }

    /// Has `make` create, under the name it is given, what will go in `place`.
    pub fn stage(
        &mut self,
        place: &Place,
        make: impl FnOnce(&Dir, &OsStr) -> Result<()>,
    ) -> Result<()> {
        let (dir, staged) = (self.parent(place)?, temporary_name());
        self.add(dir.clone(), place, Some(staged.clone()));
        make(&dir, &staged)
    }

    /// Plans the removal of the file in `place`.
    pub fn remove(&mut self, place: &Place) {
        self.add(place.dir.clone(), place, None);
    }

    fn add(&mut self, dir: Arc<Dir>, place: &Place, staged: Option<OsString>) {
        // Neighbours share a descriptor, so that a patch of many files does not run out of them.
        let neighbour = self.steps.last().filter(|step| step.path.parent() == place.path.parent());
        self.steps.push(Step {
            dir: neighbour.map_or(dir, |step| step.dir.clone()),
            name: place.name.clone(),
            path: place.path.clone(),
            replaces: place.stat.is_some(),
            staged,
            backup: None,
            is_done: false,
        });
    }

    pub fn commit(mut self) -> Result<()> {
        // Nothing can fail after the last step, so it needs no way back.
        let last = self.steps.len().saturating_sub(1);
        for step in self.steps[..last].iter_mut().filter(|step| step.replaces) {
            step.back_up().at(&step.path)?;
        }
        for step in &mut self.steps {
            step.apply().at(&step.path)?;
        }
        let (steps, made_dirs) = (self.steps.split_off(0), self.made_dirs.split_off(0));
        steps.iter().for_each(Step::tidy);
        let made_in = made_dirs.iter().map(|(dir, _)| dir);
        let mut dirs: Vec<_> = steps.iter().map(|step| &step.dir).chain(made_in).collect();
        dirs.dedup_by(|a, b| Arc::ptr_eq(a, b));
        for dir in dirs {
            // The change is made, and some filesystems cannot sync a directory.
            let _ = dir.sync();
        }
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        for step in self.steps.iter().rev() {
            // A backup that cannot be put back is the only copy, so it stays.
            if step.undo().is_ok() {
                step.tidy();
            }
        }
        for (dir, name) in self.made_dirs.iter().rev() {
            let _ = dir.remove_dir(name);
        }
    }
}

impl Step {
    fn back_up(&mut self) -> io::Result<()> {
        let backup = self.backup.insert(temporary_name());
        self.dir.hard_link(&self.name, backup).or_else(|_| {
            // Not every filesystem has hard links.
            let (mut old, stat) = self.dir.open_to_read(&self.name)?;
            let mut copy = self.dir.create(backup, 0o600)?;
            io::copy(&mut old, &mut copy)?;
            dir::set_mode(&copy, stat.mode)
        })
    }

    fn apply(&mut self) -> io::Result<()> {
        match &self.staged {
            Some(staged) if self.replaces => self.dir.rename(staged, &self.dir, &self.name)?,
            Some(staged) => self.dir.rename_new(staged, &self.dir, &self.name)?,
            None => self.dir.remove_file(&self.name)?,
        }
        (self.staged, self.is_done) = (None, true);
        Ok(())
    }

    fn undo(&self) -> io::Result<()> {
        match &self.backup {
            _ if !self.is_done => Ok(()),
            Some(backup) => self.dir.rename(backup, &self.dir, &self.name),
            None => self.dir.remove_file(&self.name),
        }
    }

    fn tidy(&self) {
        for name in self.staged.iter().chain(&self.backup) {
            let _ = self.dir.remove_file(name).or_else(|_| self.dir.remove_tree(name));
        }
    }
}

fn temporary_name() -> OsString {
    format!(".sandbox-{:016x}.tmp", RandomState::new().hash_one(())).into()
}
