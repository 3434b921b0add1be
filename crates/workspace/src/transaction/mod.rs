//! Changing files so that all change or none does.
//!
//! 1. The steps are written to a journal, and new contents are staged beside their files.
//! 2. Each file that is to be replaced or removed gets a second name, and the new files appear.
//!    Up to here everything is taken back after a kill.
//! 3. The journal is marked, and the old files are replaced or removed. This is finished after a kill.
//!
//! A failure goes back through the same states, so a kill or a second failure may come at any point.
//! No descriptor is kept for a step, so there may be any number of them.

mod journal;
mod recovery;
mod step;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::journal::JOURNAL;
use self::journal::{Journal, Plan};
pub use self::recovery::{has_journal, recover};
use self::step::{Kind, Site, Stamp, Step};
use super::Shared;
use super::dir::Dir;
use super::entry::Stat;
use super::error::{At as _, Error, Result};
use super::resolve::Place;

/// Dropping it before [`Self::commit`] has succeeded takes everything back.
pub struct Transaction<'a> {
    shared: &'a Shared,
    plan: Plan,
    /// `None` until the first file is touched, and then `Some(None)` if none can be kept.
    journal: Option<Option<Journal>>,
    /// The steps that have changed their file, in order.
    done: Vec<usize>,
    outcome: Outcome,
}

#[derive(PartialEq)]
enum Outcome {
    Unmade,
    Made,
    /// Half made. The journal and the temporary files stay for the next operation.
    Stuck,
}

impl<'a> Transaction<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            plan: Plan::new(),
            journal: None,
            done: Vec::new(),
            outcome: Outcome::Unmade,
        }
    }

    /// Plans that something takes `place`, and returns the step. Plan all steps before staging any.
    pub fn put(&mut self, place: &Place) -> usize {
        let missing = place.path.ancestors().skip(1).take(place.missing.len());
        self.plan.new_dirs.extend(missing.map(PathBuf::from));
        self.add(if place.stat.is_some() { Kind::Replace } else { Kind::Create }, &place.path)
    }

    /// Plans the removal of a file, and of the directories that this leaves empty.
    pub fn remove(&mut self, path: &Path) -> usize {
        self.add(Kind::Remove, path)
    }

    /// Has the commit fail unless the step's file is still as `stat` found it.
    pub fn expect(&mut self, step: usize, stat: &Stat) {
        self.plan.steps[step].old = Some(Stamp::of(stat));
    }

    fn add(&mut self, kind: Kind, path: &Path) -> usize {
        self.plan.steps.push(Step { kind, path: path.into(), old: None, new: None });
        self.plan.steps.len() - 1
    }

    /// Has `make` create, under the name it is given, what the step puts in its place.
    pub fn stage(
        &mut self,
        step: usize,
        make: impl FnOnce(&Dir, &OsStr) -> Result<()>,
    ) -> Result<()> {
        self.begin()?;
        let place = self.shared.revisit(&self.plan.steps[step].path)?;
        let dir = self.make_parents(&place)?;
        make(&dir, &self.plan.name(step, "new"))
    }

    /// The directory that holds `place`, made if it is missing.
    pub fn make_parents(&mut self, place: &Place) -> Result<Arc<Dir>> {
        let mut dir = place.dir.clone();
        for (depth, name) in place.missing.iter().enumerate() {
            let path = place.path.ancestors().nth(place.missing.len() - depth);
            dir = self.enter(&dir, name, path.unwrap_or(&place.path)).at(&place.path)?;
        }
        Ok(dir)
    }

    pub fn make_dir(&mut self, place: &Place) -> Result<()> {
        let parent = self.make_parents(place)?;
        self.enter(&parent, &place.name, &place.path).at(&place.path).map(drop)
    }

    fn enter(&mut self, parent: &Dir, name: &OsStr, path: &Path) -> io::Result<Arc<Dir>> {
        match parent.create_dir(name, 0o777) {
            Ok(()) => {
                self.plan.new_dirs.insert(path.into());
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        parent.open_dir(name).map(Arc::new)
    }

    /// Stages a copy of `contents`, by which recovery recognises a partial append at `offset`.
    /// The copy is removed when the transaction is dropped.
    pub fn announce_append(&mut self, place: &Place, offset: u64, contents: &[u8]) -> Result<()> {
        let step = self.add(Kind::Append { offset }, &place.path);
        let noted = self.stage(step, |dir, name| {
            let mut file = dir.create(name, 0o600).at(&place.path)?;
            file.write_all(contents).and_then(|()| file.sync_data()).at(&place.path)
        });
        match noted {
            // The file may be writable although its directory is not.
            Err(Error::PermissionDenied { .. }) => Ok(()),
            Err(error) => Err(error),
            Ok(()) => {
                // Recovery needs this link only on a filesystem that has hard links.
                let _ = place.dir.hard_link(&place.name, &self.plan.name(step, "old"));
                self.shared.check_open()
            }
        }
    }

    fn begin(&mut self) -> Result<()> {
        self.shared.check_open()?;
        if self.journal.is_none() {
            self.journal = Some(match Journal::start(self.shared, &self.plan) {
                // One step is atomic without a journal, and an unwritable root cannot hold one.
                Err(_) if self.plan.steps.len() == 1 => None,
                Err(Error::PermissionDenied { .. }) => None,
                started => started?,
            });
        }
        Ok(())
    }

    fn site(&self, step: usize) -> Result<Site> {
        Site::open(self.shared, &self.plan, step)
    }

    pub fn commit(mut self) -> Result<()> {
        self.outcome = Outcome::Stuck;
        let Err(failure) = self.make() else {
            self.outcome = Outcome::Made;
            return Ok(());
        };
        if let Err(second) = self.take_back() {
            let problem = format!(
                "the change is half made, and the next operation finishes it or takes it back. \
                 It failed at {failure}, and could not be taken back at {second}"
            );
            return Err(io::Error::other(problem)).at(JOURNAL.as_ref());
        }
        self.outcome = Outcome::Unmade;
        Err(failure)
    }

    fn make(&mut self) -> Result<()> {
        let count = self.plan.steps.len();
        let is_alone = count == 1;
        if count > 0 {
            self.begin()?;
        }
        for step in 0..count {
            self.shared.check_open()?;
            let site = self.site(step)?;
            site.prepare(&mut self.plan.steps[step], is_alone)?;
        }
        if !is_alone && let Some(Some(journal)) = &mut self.journal {
            journal.update(&self.plan)?;
        }
        self.carry_out(Kind::Create)?;
        if !is_alone && count > 0 {
            self.sync();
            self.plan.is_decided = true;
            if let Some(Some(journal)) = &mut self.journal {
                journal.update(&self.plan)?;
            }
        }
        self.carry_out(Kind::Remove)?;
        self.carry_out(Kind::Replace)?;
        self.sync();
        Ok(())
    }

    fn carry_out(&mut self, kind: Kind) -> Result<()> {
        for (number, step) in self.plan.steps.iter().enumerate() {
            if step.kind == kind {
                self.site(number)?.apply(kind, self.plan.steps.len() == 1).at(&step.path)?;
                self.done.push(number);
            }
        }
        Ok(())
    }

    fn take_back(&mut self) -> Result<()> {
        self.undo(Kind::Replace)?;
        self.undo(Kind::Remove)?;
        if self.plan.is_decided {
            self.sync();
            if let Some(Some(journal)) = &mut self.journal {
                journal.retract()?;
            }
        }
        self.undo(Kind::Create)
    }

    fn undo(&self, kind: Kind) -> Result<()> {
        for &number in self.done.iter().rev() {
            let step = &self.plan.steps[number];
            if step.kind == kind {
                self.site(number)?.undo(kind).at(&step.path)?;
            }
        }
        Ok(())
    }

    /// Errors are ignored: some filesystems cannot sync a directory, and the change is made anyway.
    fn sync(&self) {
        let paths = self.plan.steps.iter().map(|step| &step.path).chain(&self.plan.new_dirs);
        let mut synced = BTreeSet::new();
        for path in paths {
            if synced.insert(path.parent())
                && let Ok(dir) = self.shared.revisit_parent(path)
            {
                let _ = dir.sync();
            }
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.outcome == Outcome::Stuck {
            return;
        }
        step::tidy(self.shared, &self.plan, self.outcome == Outcome::Made, None);
        if let Some(Some(_)) = self.journal.take() {
            // If this fails, the next operation finds nothing to recover and removes the journal.
            let _ = journal::remove(self.shared);
        }
    }
}
