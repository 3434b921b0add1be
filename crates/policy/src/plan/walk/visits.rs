//! The directories that a walk has been in, and where the patterns stood in each.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_guard::{Cursor, Ignores};

use super::PatternList;

/// By path, as bytes, which compare far quicker. Links can lead to one directory by several ways,
/// each with its own patterns.
type ByPath = BTreeMap<OsString, Vec<Visit>>;

#[derive(Debug, Clone, Default)]
pub struct Visits {
    /// Those of the first walk, which a plan shares with its runs. They can take megabytes.
    shared: Arc<ByPath>,
    /// The directories entered since, each with all its visits.
    own: ByPath,
}

#[derive(Debug, Clone)]
pub struct Visit {
    /// One for each list.
    pub cursors: Arc<[Cursor]>,
    pub inode: u64,
    /// The link through which the walk came here, if any.
    pub through: Option<PathBuf>,
    /// Whether a pattern passes a link in it. Where that leads can change while the directory does not.
    pub has_link: bool,
    /// The rules of the directories above it.
    pub ignores: Ignores,
}

impl Visits {
    /// Ends the first walk.
    pub fn into_shared(self) -> Self {
        Self { shared: Arc::new(self.own), own: ByPath::new() }
    }

    pub fn of(&self, directory: &Path) -> &[Visit] {
        let path = directory.as_os_str();
        self.own.get(path).or_else(|| self.shared.get(path)).map_or(&[], Vec::as_slice)
    }

    /// Takes the place of an earlier visit by the same way.
    pub fn record(&mut self, directory: &Path, visit: Visit) {
        let visits = self.own.entry(directory.into()).or_insert_with_key(|path| {
            self.shared.get(path).cloned().unwrap_or_else(|| Vec::with_capacity(1))
        });
        visits.retain(|earlier| !earlier.is_same_way(&visit));
        visits.push(visit);
    }

    /// Each directory once.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &[Visit])> {
        let shared = self.shared.iter().filter(|(path, _)| !self.own.contains_key(*path));
        shared.chain(&self.own).map(|(path, visits)| (Path::new(path), visits.as_slice()))
    }
}

impl Visit {
    pub fn new(cursors: Arc<[Cursor]>, through: Option<PathBuf>) -> Self {
        Self { cursors, inode: 0, through, has_link: false, ignores: Ignores::default() }
    }

    /// The visit of a subdirectory. Most names move no cursor, so those are shared.
    pub fn below(&self, cursors: Vec<Cursor>, ignores: Ignores) -> Self {
        let cursors = if cursors == *self.cursors { self.cursors.clone() } else { cursors.into() };
        Self { ignores, ..Self::new(cursors, self.through.clone()) }
    }

    pub fn is_same_way(&self, other: &Self) -> bool {
        self.cursors == other.cursors && self.through == other.through
    }

    /// The lists that can still match here, each with its cursor.
    pub fn live<'a>(
        &'a self,
        lists: &'a [PatternList],
    ) -> impl Iterator<Item = (&'a PatternList, &'a Cursor)> {
        lists.iter().zip(&*self.cursors).filter(|(list, cursor)| list.rules.can_match(cursor))
    }
}
