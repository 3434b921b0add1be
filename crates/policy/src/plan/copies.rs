//! What the command gets in place of the host's own: caches, copies of single files, and settings
//! without their secrets.

use std::path::{Path, PathBuf};

use sandbox_guard::are_nested;
use sandbox_log::text::plain_path;
use sandbox_sys::resolve::resolve;

use super::guards::follow;
use super::{Access, Backing, Grant, Guard, GuardKind, Planner};
use crate::{Error, Filesystem, Origin, dirs};

/// Holds a directory for each workspace.
pub const CACHES: &str = "caches";
/// The largest file that is copied in or out.
pub const MAX_COPY: u64 = 64 << 20;

impl Planner {
    pub(super) fn add_copies(&mut self, lists: &Filesystem) -> Result<(), Error> {
        let root = self.workspace.root.clone();
        let mut closed = Vec::new();
        for entry in &lists.hide {
            closed.extend(follow(&root.join(&entry.path), &entry.origin)?.1.map(|it| it.path));
        }
        let is_closed = |path: &Path| {
            let Ok(found) = resolve(path) else { return true };
            closed.iter().any(|it| are_nested(it, &found.path))
        };
        for entry in &lists.cache {
            let path = root.join(&entry.path);
            self.add_cache(&path, !is_closed(&path), &entry.origin)?;
        }
        for entry in lists.redact.iter().filter(|entry| !is_closed(&root.join(&entry.path))) {
            self.add_redacted(&root.join(&entry.path), &entry.origin);
        }
        for entry in lists.copy.iter().filter(|entry| !is_closed(&root.join(&entry.path))) {
            let path = root.join(&entry.path);
            let is_protected = lists.protect.iter().any(|it| path.starts_with(root.join(&it.path)));
            if is_protected {
                self.grant_reading(&path, &entry.origin);
            } else {
                self.add_copy(&path, &entry.protect_keys, &entry.origin)?;
            }
        }
        // Programs save such files by renaming another over them, which a mount would refuse.
        for entry in &lists.write {
            let is_dot_file = entry.path.parent() == dirs::home().as_deref()
                && entry.path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
            let Some(path) = entry.path.file_name().map(|name| self.home.join(name)) else {
                continue;
            };
            if is_dot_file
                && self.is_private(&self.home)
                && self.cover_over(&path).is_none()
                && self.grants.get(&path).is_some_and(Grant::is_writable_host)
                && path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_COPY)
            {
                self.grants.remove(&path);
                self.add_copy(&path, &[], &entry.origin)?;
            }
        }
        Ok(())
    }

    fn add_cache(&mut self, path: &Path, over_host: bool, origin: &Origin) -> Result<(), Error> {
        // Where the command may write the host's own, it needs no other.
        let Some(found) = self.resolve_trusted(path) else { return Ok(()) };
        // A run must not fail for a cache that nobody asked for.
        let is_file = found.path.ancestors().any(Path::is_file);
        if !origin.is_users() && (is_file || dirs::state().is_err()) {
            return Ok(());
        }
        let state = dirs::state()?;
        match self.grants.below(&found.path).next() {
            Some((same, _)) if same == found.path && same != self.home => return Ok(()),
            None if !state.starts_with(&found.path) => {}
            _ if !origin.is_users() => return Ok(()),
            _ => {
                let path = plain_path(path);
                let problem =
                    "it holds another grant or the sandbox's own state; name a directory below it";
                return Err(Error::at(origin, format!("cannot use {path} as a cache: {problem}")));
            }
        }
        if self.cover_over(&found.path).is_none() {
            self.use_caches()?;
            self.links.extend(found.links);
            let over_host = over_host && found.metadata.is_some_and(|it| it.is_dir());
            self.grants.insert(found.path, writable(Backing::Cache { over_host }, true, origin));
        }
        Ok(())
    }

    pub(super) fn use_caches(&mut self) -> Result<(), Error> {
        self.caches = Some(dirs::state()?.join(CACHES).join(dirs::path_id(&self.workspace.root)));
        Ok(())
    }

    fn add_copy(&mut self, path: &Path, keys: &[String], origin: &Origin) -> Result<(), Error> {
        let refuse = |problem: &dyn std::fmt::Display| {
            Error::at(origin, format!("cannot copy {}: {problem}", plain_path(path)))
        };
        let Some((source, name)) = self.resolve_trusted(path).zip(self.own_name(path)) else {
            return Ok(());
        };
        if self.is_in_held_state(&name) || self.states.iter().any(|it| it.path == name) {
            return Ok(());
        }
        if self.shows(&name) {
            // The directory around it is the host's, and read-only.
            let path = plain_path(path);
            self.warnings.push(format!("{path} cannot be saved, since a grant shows it read-only"));
            return Ok(());
        }
        if !name.starts_with(&self.home) {
            return Err(refuse(&"it is not in the home directory; list it under filesystem.write"));
        }
        if let Some(file) = &source.metadata {
            if !file.is_file() || file.len() > MAX_COPY {
                return Err(refuse(&"it is not a regular file of at most 64 MiB"));
            }
            self.files.insert(name.clone(), std::fs::read(&source.path).map_err(|it| refuse(&it))?);
        }
        self.links.remove(&name);
        let backing = Backing::Copy { source: source.path, protect_keys: keys.into() };
        self.grants.insert(name, writable(backing, false, origin));
        Ok(())
    }

    /// `path` with its directory resolved, so a link at its end keeps its place.
    pub(super) fn own_name(&mut self, path: &Path) -> Option<PathBuf> {
        let parent = resolve(path.parent()?).ok()?;
        self.links.extend(parent.links);
        Some(parent.path.join(path.file_name()?))
    }

    /// What the host's shell would run from a directory of `filesystem.state` must not change.
    pub(super) fn protect_path_directories(&mut self, lists: &Filesystem) -> Result<(), Error> {
        let state = lists.state.iter().map(|entry| self.workspace.root.join(&entry.path));
        let state: Vec<_> = state.collect();
        let path = std::env::var_os("PATH").unwrap_or_default();
        for directory in std::env::split_paths(&path) {
            if state.iter().any(|state| directory.starts_with(state)) {
                let origin = Origin::Rule("directories on PATH are protected");
                self.guard_path(&directory, Guard { kind: GuardKind::Protect, origin })?;
            }
        }
        Ok(())
    }
}

fn writable(backing: Backing, is_dir: bool, origin: &Origin) -> Grant {
    Grant { access: Access::Write, backing, is_dir, executable: true, origin: origin.clone() }
}

pub fn without_users(line: &str) -> String {
    let mut parts = line.split("://");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '"']).next().unwrap_or_default();
        kept += "://";
        kept += match authority.rfind('@') {
            Some(at) if !authority.starts_with("git@") => &part[at + 1..],
            _ => part,
        };
    }
    kept
}
