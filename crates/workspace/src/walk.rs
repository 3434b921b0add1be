//! Everything below a directory that is not hidden, in the order of names. No link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_guard::{FileKind, Position};

use super::dir::Dir;
use super::entry::EntryType;
use super::error::{At as _, Error, Result};
use super::read::LIST_LIMIT;
use super::resolve::{DEPTH_LIMIT, LastLink, check_regular};
use super::{Shared, Workspace};

/// Gives the entries of the directories that it is told to [`enter`](Self::enter), depth first.
pub struct Walk<'a> {
    shared: &'a Shared,
    levels: Vec<Level>,
}

struct Level {
    dir: Arc<Dir>,
    path: PathBuf,
    position: Position,
    /// The next one last.
    rest: Vec<(OsString, EntryType)>,
}

pub struct Found {
    /// From the root, for which it is empty.
    pub path: PathBuf,
    pub kind: EntryType,
    /// How many directories have been entered on the way to it.
    pub depth: usize,
    parent: Arc<Dir>,
    position: Position,
}

impl Workspace {
    /// A walk that has entered nothing yet, and what `path` leads to. It is recorded as `action`.
    #[doc(hidden)]
    pub fn walk(&self, action: &str, path: &Path) -> Result<(Walk<'_>, Found)> {
        let start = self.look(action, path, |place| {
            let kind = place.existing()?.kind;
            let parent = place.dir.clone();
            let path = if place.is_root() { PathBuf::new() } else { place.path.clone() };
            let position =
                place.position(&self.shared.guards, FileKind::directory_if(place.is_dir()));
            Ok(Found { path, kind, depth: 0, parent, position })
        })?;
        Ok((Walk { shared: &self.shared, levels: Vec::new() }, start))
    }

    /// Whether `path` leads out of the workspace.
    #[doc(hidden)]
    pub fn is_outside(&self, path: &Path) -> bool {
        matches!(self.shared.resolve(path, LastLink::Follow), Err(Error::OutsideRoot { .. }))
    }
}

impl Walk<'_> {
    /// Makes the entries of the directory `found` the next.
    pub fn enter(&mut self, found: &Found) -> Result<()> {
        let path = &found.path;
        self.shared.check_open()?;
        if self.levels.len() == DEPTH_LIMIT {
            return Err(Error::too_large(path, format!("is over {DEPTH_LIMIT} levels deep")));
        }
        let dir = found.parent.open_dir(found.name()).at(path)?;
        let names = dir.typed_names().at(path)?.take(LIST_LIMIT + 1);
        let mut rest = names.collect::<Result<Vec<_>, _>>().at(path)?;
        if rest.len() > LIST_LIMIT {
            return Err(Error::too_large(path, format!("has over {LIST_LIMIT} entries")));
        }
        rest.sort_unstable_by(|a, b| b.0.cmp(&a.0));
        let position = found.position.clone();
        self.levels.push(Level { dir: Arc::new(dir), path: path.clone(), position, rest });
        Ok(())
    }

    /// Whether the directory that was entered last has an entry called `name`.
    pub fn has_entry(&self, name: &str) -> bool {
        let rest = self.levels.last().map_or(&[][..], |level| &level.rest);
        rest.binary_search_by(|(other, _)| OsStr::new(name).cmp(other)).is_ok()
    }

    /// Opens a file under the rules, but with no record: it only steers the walk.
    pub fn open(&self, path: &Path) -> Result<File> {
        Ok(self.shared.resolve(path, LastLink::Keep)?.open()?.0)
    }
}

impl Iterator for Walk<'_> {
    type Item = Found;

    fn next(&mut self) -> Option<Found> {
        loop {
            let depth = self.levels.len();
            let level = self.levels.last_mut()?;
            let Some((name, kind)) = level.rest.pop() else {
                self.levels.pop();
                continue;
            };
            let is_dir = kind == EntryType::Directory;
            let position =
                self.shared.guards.child(&level.position, &name, FileKind::directory_if(is_dir));
            if !position.is_hidden {
                let path = level.path.join(name);
                let parent = level.dir.clone();
                return Some(Found { path, kind, depth, parent, position });
            }
        }
    }
}

impl Found {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or(".".as_ref())
    }

    /// Opens it for reading, if it is a regular file.
    pub fn open(&self) -> Result<File> {
        if self.kind != EntryType::File {
            return Err(Error::invalid(&self.path, "is not a regular file"));
        }
        let (file, stat) = self.parent.open_to_read(self.name()).at(&self.path)?;
        check_regular(&stat, &self.path).map(|()| file)
    }
}
