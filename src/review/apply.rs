//! Moves a review's changes into the real tree, so that a kill or a full disk loses nothing.
//!
//! 1. An empty journal is written, and every new entry is copied into a staging directory beside its
//!    destination. The tree is untouched so far, and removing that directory rolls everything back.
//! 2. The steps are written to the journal and carried out. Each is a rename, an unlink or a chmod
//!    that checks what it replaces, so all can be repeated after an interruption.
//! 3. The review is compared with the tree again, and keeps whatever did not arrive.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{File, FileTimes};
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode};
use sandbox_sys::remove::remove_tree;
use serde::{Deserialize, Serialize};

use super::attribute_helper::{AttributeHelper, Sources};
use super::scan::{Change, relative};
use super::stored_path::StoredPath;
use super::tree::{Kind, Layer, Node, Tree};
use super::{Context, Error, Result, Review, Store};
use crate::text::plain_path;
use crate::workspace::sparse;

pub(super) const JOURNAL: &str = "journal.json";
pub(super) const STAGING_PREFIX: &str = ".sandbox-apply-";
/// Up to this many steps are synced one by one: `syncfs` also waits for other programs' writes.
const FEW: usize = 64;

pub struct Request<'a> {
    /// Files or directories, relative to the workspace. Empty means everything.
    pub paths: Vec<PathBuf>,
    /// Whether to overwrite the user's own edits.
    pub force: bool,
    pub helper: &'a AttributeHelper,
}

pub struct Applied {
    pub changes: Vec<Change>,
    pub refused: Vec<Change>,
    /// How many changes still wait. If none do, the review is gone.
    pub pending: usize,
}

/// How an interrupted apply was ended.
pub enum Recovered {
    RolledBack,
    Finished { pending: usize },
}

#[derive(Serialize, Deserialize)]
struct Step {
    layer: usize,
    path: StoredPath,
    old: Option<Node>,
    new: Option<Node>,
}

impl Store {
    /// Ends every apply that was interrupted, and returns each review's id with the outcome.
    pub fn recover(&self) -> Result<Vec<(String, Result<Recovered>)>> {
        let mut outcomes = Vec::new();
        for id in self.ids()? {
            if self.has_journal(&id) && !self.is_in_use(&id) {
                let outcome = self.review(&id).and_then(Review::recover);
                outcomes.push((id, outcome));
            }
        }
        Ok(outcomes)
    }
}

impl Review {
    /// `progress` is told how many of how many changes are ready.
    pub fn apply(
        mut self,
        request: &Request,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Applied> {
        let result = self.attempt(request, progress);
        match &result {
            Ok(Applied { refused, .. }) => {
                self.log("apply", refused.iter().map(|change| (&change.name, change.refusal)))
            }
            Err(error) => self.log("apply", [(self.workspace(), Some(error))]),
        }
        result
    }

    fn attempt(
        &mut self,
        request: &Request,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Applied> {
        self.refuse_half_applied()?;
        let chosen = choose(self.changes()?, &request.paths)?;
        let (changes, refused): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(|change| change.refusal.is_none());
        if !request.force {
            self.refuse_conflicts(&changes)?;
        }
        let step = |change: &Change| Step {
            layer: change.layer,
            path: StoredPath(change.path.clone()),
            old: change.old,
            new: change.new,
        };
        let steps: Vec<_> = changes.iter().map(step).collect();
        let layers = self.layers()?;
        self.save(JOURNAL, &[(); 0])?;
        let mut prepare = || {
            self.stage(&layers, &steps, request.helper, progress)?;
            // Copying takes time, in which the user may have saved a file.
            let mut late = changes.clone();
            for change in &mut late {
                change.conflict = !is_as_scanned(&layers[change.layer].real, change);
            }
            self.refuse_conflicts(&late)?;
            self.save(JOURNAL, &steps)
        };
        if let Err(error) = prepare() {
            self.clean_up(&layers)?;
            return Err(Error(format!(
                "{error}\nNothing was applied, and review {} is kept.",
                self.id()
            )));
        }
        Ok(Applied { changes, refused, pending: self.commit(&layers, &steps)? })
    }

    pub(super) fn refuse_half_applied(&self) -> Result<()> {
        match self.directory.node(JOURNAL.as_ref()).cannot("read", &self.path)? {
            None => Ok(()),
            Some(_) => Err(Error(format!(
                "an apply of review {} is unfinished; `sandbox review list` resumes it",
                self.id()
            ))),
        }
    }

    /// Refuses to drop a review whose renames have begun: only it can finish the half-changed tree.
    pub(super) fn refuse_stranding(&self) -> Result<()> {
        let steps: Vec<Step> = self.load(JOURNAL).ok().flatten().unwrap_or_default();
        if steps.is_empty() || self.layers().is_err() {
            return Ok(());
        }
        self.refuse_half_applied()
    }

    fn refuse_conflicts(&self, changes: &[Change]) -> Result<()> {
        let conflicts = changes.iter().filter(|change| change.conflict);
        let list: String =
            conflicts.map(|change| format!("  {}\n", plain_path(&change.name))).collect();
        if list.is_empty() {
            return Ok(());
        }
        let id = self.id();
        Err(Error(format!(
            "conflict: nothing was applied, because these also changed outside the sandbox:\n{list}\
             Choose other paths with `sandbox review apply {id} -- PATH...`, or overwrite them with `--force`."
        )))
    }

    fn recover(mut self) -> Result<Recovered> {
        let layers = self.layers()?;
        let steps: Vec<Step> = self.load(JOURNAL)?.unwrap_or_default();
        if steps.iter().any(|step| step.layer >= layers.len()) {
            return Err(Error(format!("the journal in {} is damaged", plain_path(&self.path))));
        }
        if steps.is_empty() {
            self.clean_up(&layers)?;
            return Ok(Recovered::RolledBack);
        }
        Ok(Recovered::Finished { pending: self.commit(&layers, &steps)? })
    }

    fn staging_name(&self) -> OsString {
        format!("{STAGING_PREFIX}{}", self.id()).into()
    }

    /// Copies the new entry of step N to the name N in its layer's staging directory.
    fn stage(
        &self,
        layers: &[Layer],
        steps: &[Step],
        helper: &AttributeHelper,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<()> {
        let name = self.staging_name();
        for (index, layer) in layers.iter().enumerate() {
            if !steps.iter().any(|step| step.layer == index) {
                continue;
            }
            fs::mkdirat(&layer.real, &name, Mode::RWXU).cannot("write in", &layer.root)?;
            let staging = layer.real.subtree(&name).cannot("write in", &layer.root)?;
            for (number, step) in steps.iter().enumerate().filter(|(_, step)| step.layer == index) {
                progress(number, steps.len());
                let staged =
                    step.stage(layer, &staging, &number.to_string(), helper, steps.len() <= FEW);
                staged.cannot("write", &layer.root.join(&step.path.0))?;
            }
            let synced = if steps.len() <= FEW {
                fs::fsync(&staging).and(fs::fsync(&layer.real))
            } else {
                fs::syncfs(&staging)
            };
            synced.cannot("sync", &layer.root)?;
        }
        Ok(())
    }

    /// Returns how many changes the review still holds.
    fn commit(&mut self, layers: &[Layer], steps: &[Step]) -> Result<usize> {
        let staging: Vec<_> =
            layers.iter().map(|layer| layer.real.subtree(self.staging_name()).ok()).collect();
        let mut failure = Ok(());
        let mut attempt = |step: &Step, action: &dyn Fn(&Tree) -> io::Result<()>| {
            let layer = &layers[step.layer];
            let id = self.id();
            let result = action(&layer.real);
            let is_full = result.as_ref().is_err_and(|error| {
                matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            });
            match result.cannot("change", &layer.root.join(&step.path.0)) {
                Err(error) if is_full => {
                    return Err(Error(format!(
                        "{error}\nFree some space; the next `sandbox review` command finishes applying {id}."
                    )));
                }
                Err(error) if failure.is_ok() => failure = Err(error),
                _ => {}
            }
            Ok(())
        };
        for step in steps.iter().rev() {
            attempt(step, &|real| step.clear(real))?;
        }
        for (number, step) in steps.iter().enumerate() {
            if let Some(staging) = &staging[step.layer] {
                attempt(step, &|real| step.place(real, staging, &number.to_string()))?;
            }
        }
        for step in steps.iter().rev() {
            attempt(step, &|real| step.set_directory_mode(real))?;
        }
        sync(layers, steps)?;
        let pending = self.settle_without(layers, steps)?;
        match failure {
            Err(error) if pending > 0 => {
                Err(Error(format!("{error}\nReview {} keeps what was not applied.", self.id())))
            }
            _ if pending == 0 => self.remove().map(|()| 0),
            _ => Ok(pending),
        }
    }

    /// Logs what arrived, and counts what is left.
    /// The journal goes last, so that a finished review is never found empty.
    fn settle_without(&mut self, layers: &[Layer], steps: &[Step]) -> Result<usize> {
        self.remove_staging(layers)?;
        let left = self.settle()?;
        let names: HashSet<_> = left.iter().map(|change| &change.name).collect();
        let outcome = |step: &Step| {
            let name = relative(self.workspace(), &layers[step.layer].root.join(&step.path.0));
            let error = if names.contains(&name) { Some("it is still pending") } else { None };
            (name, error)
        };
        self.log("apply", steps.iter().map(outcome));
        let pending = left.iter().filter(|change| change.refusal.is_none()).count();
        if pending > 0 {
            self.clean_up(layers)?;
        }
        Ok(pending)
    }

    fn remove_staging(&self, layers: &[Layer]) -> Result<()> {
        let name = self.staging_name();
        for layer in layers {
            remove_tree(&layer.real, &name).cannot("remove", &layer.root.join(&name))?;
        }
        Ok(())
    }

    fn clean_up(&self, layers: &[Layer]) -> Result<()> {
        self.remove_staging(layers)?;
        self.directory.remove(JOURNAL.as_ref()).cannot("remove", &self.path.join(JOURNAL))
    }
}

impl Step {
    fn stage(
        &self,
        layer: &Layer,
        staging: &Tree,
        name: &str,
        helper: &AttributeHelper,
        sync: bool,
    ) -> io::Result<()> {
        let Some(new) = self.new else { return Ok(()) };
        let path = &self.path.0;
        match new.kind {
            Kind::Directory if self.old.is_some_and(|old| old.is_dir()) => {}
            Kind::Directory => {
                fs::mkdirat(staging, name, Mode::RWXU)?;
                let source = layer.upper.file(path)?;
                let sources = self.sources(&layer.real, &source, new.mode | 0o700)?;
                helper.give(&sources, &staging.file(name)?)?;
            }
            Kind::Link => {
                let mut target = Vec::new();
                layer.upper.contents(path, Kind::Link)?.read_to_end(&mut target)?;
                fs::symlinkat(target, staging, name)?;
            }
            _ => {
                let source = layer.upper.file(path)?;
                let mut copy = staging.create(name)?;
                sparse::copy(&source, &mut copy, &|| Ok(()))?;
                if !Node::is_untouched(Some(new), Some(fs::fstat(&source)?.into())) {
                    return Err(io::Error::other("it changed while it was copied"));
                }
                helper.give(&self.sources(&layer.real, &source, new.mode)?, &copy)?;
                // Build tools compare the times of sources and outputs.
                copy.set_times(FileTimes::new().set_modified(source.metadata()?.modified()?))?;
                if sync {
                    copy.sync_all()?;
                }
            }
        }
        Ok(())
    }

    fn sources<'a>(&self, real: &Tree, in_overlay: &'a File, mode: u32) -> io::Result<Sources<'a>> {
        let path = &self.path.0;
        let is_file = |node: Option<Node>| node.is_some_and(|node| node.kind == Kind::File);
        let mut replaced = None;
        if is_file(self.old) && is_file(self.new) {
            replaced = match real.file(path) {
                // A missing file is a conflict later. An unreadable one loses its attributes.
                Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => None,
                opened => Some(opened?),
            };
        }
        let parent = path.ancestors().skip(1).find_map(|above| real.subtree(above).ok());
        let parent = OwnedFd::from(parent.ok_or(NotFound)?).into();
        Ok(Sources { mode, in_overlay, parent, replaced })
    }

    fn clear(&self, real: &Tree) -> io::Result<()> {
        let path = &self.path.0;
        if Change::clears(self.old, self.new) && Node::is_untouched(self.old, look(real, path)) {
            real.remove(path)
        } else {
            Ok(())
        }
    }

    fn place(&self, real: &Tree, staging: &Tree, staged: &str) -> io::Result<()> {
        if staging.node(staged.as_ref())?.is_none() {
            return Ok(());
        }
        let (parent, name) = real.parent(&self.path.0)?;
        let expected = if Change::clears(self.old, self.new) { None } else { self.old };
        if !Node::is_untouched(expected, parent.node(name)?) {
            return Err(io::Error::other("it changed outside the sandbox during the apply"));
        }
        Ok(fs::renameat(staging, staged, parent, name)?)
    }

    /// Comes last, since the mode may forbid adding entries.
    fn set_directory_mode(&self, real: &Tree) -> io::Result<()> {
        let Some(new) = self.new.filter(Node::is_dir) else { return Ok(()) };
        let directory = real.subtree(&self.path.0)?;
        let inherited = fs::fstat(&directory)?.st_mode & 0o7000;
        Ok(fs::fchmod(directory, Mode::from_raw_mode(inherited | new.mode))?)
    }
}

fn look(tree: &Tree, path: &Path) -> Option<Node> {
    tree.parent(path).and_then(|(parent, name)| parent.node(name)).ok().flatten()
}

fn is_as_scanned(real: &Tree, change: &Change) -> bool {
    Node::is_untouched(change.old, look(real, &change.path))
}

/// The review is about to forget these changes, so they must be on the disk.
fn sync(layers: &[Layer], steps: &[Step]) -> Result<()> {
    if steps.len() > FEW {
        for layer in layers {
            fs::syncfs(&layer.real).cannot("sync", &layer.root)?;
        }
        return Ok(());
    }
    for step in steps {
        let layer = &layers[step.layer];
        if let Ok((parent, _)) = layer.real.parent(&step.path.0) {
            fs::fsync(parent).cannot("sync", &layer.root)?;
        }
    }
    Ok(())
}

/// The changes at and below `paths`, and the new directories that lead to them.
fn choose(mut changes: Vec<Change>, paths: &[PathBuf]) -> Result<Vec<Change>> {
    for path in paths {
        match changes.iter().find(|change| change.name.starts_with(path)) {
            None => return Err(Error(format!("the review does not change {}", plain_path(path)))),
            Some(Change { name, refusal: Some(reason), .. }) if name == path => {
                return Err(Error(format!("cannot apply {}: {reason}", plain_path(path))));
            }
            Some(_) => {}
        }
    }
    let above: HashSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
    let chosen: HashSet<_> = paths.iter().map(PathBuf::as_path).collect();
    changes.retain(|change| {
        let is_new_directory = change.new.is_some_and(|new| new.is_dir())
            && !change.old.is_some_and(|old| old.is_dir());
        paths.is_empty()
            || change.name.ancestors().any(|name| chosen.contains(name))
            || (is_new_directory && above.contains(change.name.as_path()))
    });
    Ok(changes)
}
