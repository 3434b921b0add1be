//! `filesystem.hold`: directories and files of which the command has a lasting version of its own.

use std::path::{Path, PathBuf};

use sandbox_guard::pattern::Patterns;
use sandbox_log::text::plain_path;
use sandbox_sys::resolve::resolve;

use super::guards::follow;
use super::{Access, Backing, Grant, Guard, GuardKind, MissingDirectory, Plan, Planner, Purpose};
use crate::share::Share;
use crate::{Error, Filesystem, HoldEntry, Origin, PathEntry, Sourced, dirs};

/// Holds a directory for each workspace, with a store for each held path.
pub const HELD_STATE: &str = "held-state";
/// The command's version, in a store.
pub const OWN: &str = "own";

#[derive(Debug, Clone)]
pub struct HeldState {
    /// Where the command finds it.
    pub path: PathBuf,
    /// As the policy names it, which may be by a link.
    pub named: PathBuf,
    /// The host's.
    pub source: PathBuf,
    pub is_file: bool,
    pub store: PathBuf,
    pub share: Vec<Share>,
    pub omit: Vec<String>,
}

/// What must be in the command's version of a directory, for it to find a grant there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    Directory,
    File,
    Link(PathBuf),
}

impl Planner {
    pub(super) fn add_held_state(&mut self, lists: &Filesystem) -> Result<(), Error> {
        if self.is_for_tool() || lists.hold.is_empty() {
            return Ok(());
        }
        let (hidden, protected) = (self.targets(&lists.hide)?, self.targets(&lists.protect)?);
        for entry in &lists.hold {
            let named = self.workspace.root.join(&entry.path);
            let found = resolve(&named).map_err(|error| refuse(entry, &error))?;
            let is_over = |guarded: &[PathBuf]| guarded.iter().any(|it| found.path.starts_with(it));
            if let Some(earlier) = self.states.iter_mut().find(|it| it.source == found.path) {
                earlier.share.extend(entry.share.iter().cloned());
                earlier.omit.extend(entry.omit.iter().cloned());
            } else if is_over(&protected) && !is_over(&hidden) {
                self.grant_reading(&named, &entry.origin);
            } else if !is_over(&hidden) {
                self.hold(entry, named)?;
            }
        }
        for state in &mut self.0.states {
            let caches =
                lists.cache.iter().filter_map(|it| it.path.strip_prefix(&state.named).ok());
            state.omit.extend(caches.map(Patterns::literal));
        }
        for state in self.states.clone().iter().filter(|state| !state.is_file) {
            let origin = self.grants[&state.path].origin.clone();
            for share in &state.share {
                if let Share::Directory(name) = share {
                    self.share_directory(&state.path.join(name), &origin)?;
                }
            }
            for entry in &lists.protect {
                let path = self.workspace.root.join(&entry.path);
                if let Ok(rest) = path.strip_prefix(&state.named) {
                    self.grant_reading(&state.path.join(rest), &entry.origin);
                }
            }
        }
        Ok(())
    }

    fn targets(&self, guarded: &[Sourced<PathEntry>]) -> Result<Vec<PathBuf>, Error> {
        let mut targets = Vec::new();
        for entry in guarded {
            let (_, target) = follow(&self.workspace.root.join(&entry.path), &entry.origin)?;
            targets.extend(target.map(|it| it.path));
        }
        Ok(targets)
    }

    fn hold(&mut self, entry: &Sourced<HoldEntry>, named: PathBuf) -> Result<(), Error> {
        let found = resolve(&named).map_err(|error| refuse(entry, &error))?;
        let state = resolve(&dirs::state()?).map_err(|error| refuse(entry, &error))?.path;
        let (source, origin) = (found.path.clone(), &entry.origin);
        let path = if entry.is_file { self.own_name(&named) } else { Some(source.clone()) };
        let path = path.ok_or_else(|| refuse(entry, &"it has no name"))?;
        if found.metadata.as_ref().is_some_and(|it| it.is_dir() == entry.is_file) {
            return Err(refuse(entry, &"`file = true` is for a file, and only for that"));
        }
        if entry.is_file && self.shows(&path) {
            // No mount can stand in for a file that programs save by renaming another over it.
            let what = if self.lets_write(&path) {
                "so it cannot be replaced, and changes to it wait for review"
            } else {
                "so the command has your own"
            };
            let path = plain_path(&path);
            self.warnings.push(format!("a grant shows the directory of {path}, {what}"));
            return Ok(());
        }
        if entry.is_file && !path.starts_with(&self.home) {
            return Err(refuse(entry, &"it is not in the home directory; hold its directory"));
        }
        if self.home.starts_with(&path) || state.starts_with(&path) {
            return Err(refuse(entry, &"it holds too much; name a directory below it"));
        }
        if path == self.workspace.root {
            if self.purpose == Purpose::Review || !self.lets_write(&path) {
                return Ok(());
            }
            return Err(refuse(entry, &"it is the workspace; run with `--review` to work on it"));
        }
        if path.starts_with(&self.workspace.root) && !self.home.starts_with(&self.workspace.root) {
            let path = plain_path(&path);
            self.warnings.push(format!("{path} is held, so changes to it stay in the sandbox"));
        }
        self.refuse_planted_links(&found, origin)?;
        if entry.is_file {
            self.links.remove(&path);
        } else {
            self.links.extend(found.links);
            self.create_if_missing(&path, origin);
        }
        let store = state.join(HELD_STATE).join(dirs::path_id(&self.workspace.root));
        let store = store.join(dirs::path_id(&path));
        let backing = Backing::Held { own: store.join(OWN) };
        let grant = Grant { backing, ..Grant::of_host(Access::Write, !entry.is_file, origin) };
        self.grants.insert(path.clone(), grant);
        // Without mounts, the home needs a steady path, and it has one among the caches.
        self.use_caches()?;
        let HoldEntry { is_file, share, omit, .. } = entry.value.clone();
        self.states.push(HeldState { path, named, source, is_file, store, share, omit });
        Ok(())
    }

    fn share_directory(&mut self, path: &Path, origin: &Origin) -> Result<(), Error> {
        let unusable = |problem: &dyn std::fmt::Display| {
            Error::at(origin, format!("cannot share {}: {problem}", plain_path(path)))
        };
        let found = resolve(path).map_err(|error| unusable(&error))?;
        self.refuse_planted_links(&found, origin)?;
        if found.metadata.is_some_and(|it| !it.is_dir()) || !self.is_narrow(&found.path) {
            return Err(unusable(&"it must be a directory of its own; move it away"));
        }
        self.links.extend(found.links);
        self.create_if_missing(&found.path, origin);
        self.grants.entry(found.path).or_insert(Grant::of_host(Access::Write, true, origin));
        Ok(())
    }

    fn create_if_missing(&mut self, path: &Path, origin: &Origin) {
        if !path.is_dir() {
            let (path, origin) = (path.into(), origin.clone());
            self.missing_directories.push(MissingDirectory { path, origin, is_for_cover: false });
        }
    }

    /// A held file of which the command has no lasting version must not be open to it either.
    pub(super) fn hold_shown_files(&mut self, lists: &Filesystem) -> Result<(), Error> {
        for entry in lists.hold.iter().filter(|entry| entry.is_file) {
            let named = self.workspace.root.join(&entry.path);
            if !self.is_for_tool() && self.own_name(&named).is_some_and(|path| self.shows(&path)) {
                let guard = Guard { kind: GuardKind::Hold, origin: entry.origin.clone() };
                self.guard_path(&named, guard)?;
            }
        }
        Ok(())
    }

    /// The user's links may lead into the workspace, as when that holds their dot files.
    pub(super) fn hold_linked_settings(&mut self) -> Result<(), Error> {
        for state in self.states.clone() {
            let origin = self.grants[&state.path].origin.clone();
            let omitted = Patterns::new(&state.omit).unwrap_or_default();
            let (mut targets, mut pending) =
                (vec![state.source.clone()], vec![state.source.clone()]);
            while let Some(directory) = pending.pop() {
                for entry in std::fs::read_dir(&directory).into_iter().flatten().flatten() {
                    let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
                    let is_omitted =
                        || omitted.covering(entry.file_name().as_ref(), true).is_some();
                    if self.shows(&path) || self.links.contains_key(&path) {
                        continue;
                    } else if kind.is_symlink() {
                        targets.extend(resolve(&path).map(|found| found.path));
                    } else if kind.is_dir() && directory == state.source && !is_omitted() {
                        pending.push(path);
                    }
                }
            }
            for target in targets {
                let is_apart =
                    target.starts_with(&state.path) || self.workspace.root.starts_with(&target);
                if self.lets_write(&target) && !is_apart && self.purpose != Purpose::Review {
                    self.guard_path(
                        &target,
                        Guard { kind: GuardKind::Hold, origin: origin.clone() },
                    )?;
                }
            }
        }
        Ok(())
    }
}

impl Plan {
    pub fn held_state(&self) -> &[HeldState] {
        &self.states
    }

    /// Whether `path` lies in the command's version of a held directory, and in no grant there.
    pub fn is_in_held_state(&self, path: &Path) -> bool {
        let over = path.parent().and_then(|parent| self.grant_over(parent));
        over.is_some_and(|(_, grant)| matches!(grant.backing, Backing::Held { .. }))
    }

    /// The places of the grants in a held directory, by their paths from its top.
    pub fn places_in(&self, state: &HeldState) -> Vec<(PathBuf, Place)> {
        let inside = |path: &Path| {
            let (over, _) = self.grant_over(path.parent()?)?;
            path.strip_prefix(over).ok().filter(|_| over == state.path).map(Path::to_owned)
        };
        let mut places = Vec::new();
        for (path, grant) in self.grants.below(&state.path) {
            let place = if grant.is_dir { Place::Directory } else { Place::File };
            places.extend(inside(path).map(|path| (path, place)));
        }
        for (link, target) in &self.links {
            places.extend(inside(link).map(|path| (path, Place::Link(target.clone()))));
        }
        places
    }
}

fn refuse(entry: &Sourced<HoldEntry>, problem: &dyn std::fmt::Display) -> Error {
    Error::at(&entry.origin, format!("cannot hold {}: {problem}", plain_path(&entry.path)))
}
