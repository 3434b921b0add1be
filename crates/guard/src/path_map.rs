//! Values by absolute path, with the two questions that a tree raises: what is above, and what below.

use std::collections::BTreeMap;
use std::ops::{Bound, Deref, DerefMut};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::os_text::OsText;

/// A directory comes just before all that is in it.
#[derive(Debug, Clone)]
pub struct PathMap<T>(BTreeMap<PathBuf, T>);

impl<T> PathMap<T> {
    /// The entry at `path`, or else at the nearest directory above it.
    pub fn over(&self, path: &Path) -> Option<(&Path, &T)> {
        let (path, value) = path.ancestors().find_map(|path| self.0.get_key_value(path))?;
        Some((path, value))
    }

    /// The entries at and below `path`.
    pub fn below<'a>(&'a self, path: &Path) -> impl Iterator<Item = (&'a Path, &'a T)> {
        let after = self.0.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        let after = after.map(|(path, value)| (path.as_path(), value));
        after.take_while(move |(inner, _)| inner.starts_with(path))
    }

    /// Whether there is an entry at or below `path`.
    pub fn has_below(&self, path: &Path) -> bool {
        self.below(path).next().is_some()
    }
}

impl<T> Default for PathMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Deref for PathMap<T> {
    type Target = BTreeMap<PathBuf, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for PathMap<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a, T> IntoIterator for &'a PathMap<T> {
    type Item = (&'a PathBuf, &'a T);
    type IntoIter = std::collections::btree_map::Iter<'a, PathBuf, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<T> FromIterator<(PathBuf, T)> for PathMap<T> {
    fn from_iter<I: IntoIterator<Item = (PathBuf, T)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

/// A key in JSON must be UTF-8, so the map is written as a list of these.
#[derive(Serialize, Deserialize)]
struct Entry<T> {
    path: OsText,
    #[serde(flatten)]
    value: T,
}

impl<T: Serialize> Serialize for PathMap<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.iter().map(|(path, value)| Entry { path: OsText::new(path), value }))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PathMap<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let entries = Vec::<Entry<T>>::deserialize(from)?.into_iter();
        Ok(entries.map(|entry| (entry.path.into_os_string().into(), entry.value)).collect())
    }
}

/// Whether one of the two is the other, or lies in it.
pub fn are_nested(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}
