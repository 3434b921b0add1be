//! A set of guards, and its answer for any path, existing or not.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Cursor, FileKind, Guard, GuardKind, PathMap, Rules, Step, are_nested};

/// Guards on single paths, and lists of patterns. All paths are absolute and free of links.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(bound(
    serialize = "Rules<O>: Serialize",
    deserialize = "Rules<O>: Deserialize<'de>, O: Default"
))]
pub struct Guards<O = ()> {
    paths: PathMap<Guard<O>>,
    rules: Vec<Rules<O>>,
}

/// The guard that decides about a path.
#[derive(Debug, Clone)]
pub struct Ruling<'a, O> {
    /// The path itself, or the directory above it that has the guard.
    pub at: &'a Path,
    pub kind: GuardKind,
    pub origin: O,
}

/// How the guards regard one path, and what they may still match below it.
///
/// File operations act on the host's files, so to them masked is hidden and held is protected.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Position {
    pub is_hidden: bool,
    pub is_protected: bool,
    /// Kept only while a guarded path, or the root of some rules, lies below.
    path: Option<PathBuf>,
    /// The rules that can still match, by their index.
    cursors: Vec<(usize, Cursor)>,
}

impl<O> Default for Guards<O> {
    fn default() -> Self {
        Self { paths: PathMap::default(), rules: Vec::new() }
    }
}

impl<O: Clone> Guards<O> {
    /// Guards `path` and all that is in it. A weaker guard never replaces a stronger one.
    pub fn add_path(&mut self, path: PathBuf, guard: Guard<O>) {
        if self.paths.get(&path).is_none_or(|known| known.kind < guard.kind) {
            self.paths.insert(path, guard);
        }
    }

    pub fn add_rules(&mut self, rules: Rules<O>) {
        if !rules.is_empty() {
            self.rules.push(rules);
        }
    }

    /// Keeps only the guards whose kind is `wanted`.
    pub fn retain(&mut self, wanted: fn(GuardKind) -> bool) {
        self.paths.retain(|_, guard| wanted(guard.kind));
        self.rules.retain(|rules| wanted(rules.kind));
    }

    pub fn paths(&self) -> &PathMap<Guard<O>> {
        &self.paths
    }

    pub fn rules(&self) -> &[Rules<O>] {
        &self.rules
    }

    /// The strongest guard on `path` or on a directory above it, and of those the outermost.
    pub fn judge<'a>(&self, path: &'a Path, kind: FileKind) -> Option<Ruling<'a, O>> {
        let mut way: Vec<_> = path.ancestors().collect();
        let mut ruling: Option<Ruling<O>> = None;
        let mut position = Position::above_root();
        while let Some(at) = way.pop() {
            let name = at.file_name().unwrap_or(at.as_os_str());
            let kind = if way.is_empty() { kind } else { FileKind::Directory };
            let guard;
            (position, guard) = self.advance(&position, name, kind);
            if let Some(Guard { kind, origin }) = guard
                && ruling.as_ref().is_none_or(|outer| outer.kind < kind)
            {
                ruling = Some(Ruling { at, kind, origin });
            }
        }
        ruling
    }

    /// Where a walk from `directory` starts.
    pub fn position(&self, directory: &Path) -> Position {
        let mut position = Position::above_root();
        for name in directory {
            position = self.child(&position, name, FileKind::Directory);
        }
        position
    }

    /// The position of the entry `name` in the directory `parent`.
    pub fn child(&self, parent: &Position, name: &OsStr, kind: FileKind) -> Position {
        self.advance(parent, name, kind).0
    }

    /// Whether neither a file nor a directory called `name` in `parent` is guarded. It works out no
    /// position, and so is quicker than asking [`Self::child`] about each.
    pub fn is_free(&self, parent: &Position, name: &OsStr) -> bool {
        let is_matched = |(index, cursor): &(usize, Cursor)| {
            self.rules[*index].matches(cursor, name.as_encoded_bytes())
        };
        if FileKind::File.redirects(name.as_encoded_bytes()) {
            let file = self.child(parent, name, FileKind::File);
            if file.is_hidden || file.is_protected {
                return false;
            }
        }
        !parent.is_hidden
            && !parent.is_protected
            && !parent.cursors.iter().any(is_matched)
            && !parent.path.as_ref().is_some_and(|path| self.paths.contains_key(&path.join(name)))
    }

    /// The position in the directory that the link `name` leads to, by the names spelled through it.
    ///
    /// A protected path that is a link keeps only the link as it is. Its target has its own guard.
    pub fn through_link(&self, parent: &Position, name: &OsStr) -> Position {
        let mut position = self.child(parent, name, FileKind::Directory);
        if position.is_protected && !parent.is_protected {
            position.is_protected = parent.cursors.iter().any(|(index, cursor)| {
                let step = self.rules[*index].step(cursor, name.as_encoded_bytes(), FileKind::Link);
                matches!(step, Step::Guarded(guard) if !guard.kind.conceals())
            });
        }
        position
    }

    /// One step down, and the strongest guard that begins there.
    fn advance(
        &self,
        parent: &Position,
        name: &OsStr,
        kind: FileKind,
    ) -> (Position, Option<Guard<O>>) {
        let mut found = Vec::new();
        let mut child = Position::default();
        // A link on the way to a protected path could send its readers somewhere unprotected.
        let redirects = kind.redirects(name.as_encoded_bytes());
        let protects = |guard: &Guard<O>| !guard.kind.conceals();

        for (index, cursor) in &parent.cursors {
            let rules = &self.rules[*index];
            match rules.step(cursor, name.as_encoded_bytes(), kind) {
                Step::Guarded(guard) => found.push(guard),
                Step::Onward(below) if redirects => {
                    found.extend(rules.guard_below(&below).filter(protects));
                }
                Step::Onward(below) => child.cursors.push((*index, below)),
                Step::Free => {}
            }
        }
        if let Some(parent) = &parent.path {
            let path = parent.join(name);
            found.extend(self.paths.get(&path).cloned());
            if redirects {
                let mut below = self.paths.below(&path).map(|(_, guard)| guard);
                found.extend(below.find(|guard| protects(guard)).cloned());
            }
            let mut is_on_the_way = self.paths.has_below(&path);
            for (index, rules) in self.rules.iter().enumerate() {
                if !rules.root.starts_with(&path) {
                    continue;
                }
                if redirects {
                    found.extend(rules.guard_below(&rules.start()).filter(protects));
                } else if rules.root == path {
                    child.cursors.push((index, rules.start()));
                } else {
                    is_on_the_way = true;
                }
            }
            if is_on_the_way {
                child.path = Some(path);
            }
        }

        child.is_hidden = parent.is_hidden || found.iter().any(|guard| !protects(guard));
        child.is_protected = parent.is_protected || found.iter().any(protects);
        (child, found.into_iter().min_by_key(|guard| std::cmp::Reverse(guard.kind)))
    }

    /// The guards that apply to `directory` or to anything in it, without their origins.
    pub fn within(&self, directory: &Path) -> Guards {
        let position = self.position(directory);
        let mut within = Guards::default();
        for (path, guard) in &self.paths {
            if are_nested(path, directory) {
                within.add_path(path.clone(), Guard { kind: guard.kind, origin: () });
            }
        }
        for (index, rules) in self.rules.iter().enumerate() {
            let reaches_in = position.cursors.iter().any(|(live, _)| *live == index);
            let covers_it =
                directory.starts_with(&rules.root) && (position.is_hidden || position.is_protected);
            if rules.root.starts_with(directory) || reaches_in || covers_it {
                within.add_rules(rules.without_origins());
            }
        }
        within
    }
}

impl Position {
    fn above_root() -> Self {
        Self { path: Some(PathBuf::new()), ..Self::default() }
    }

    /// Whether something inside this directory could have a guard of its own.
    pub fn may_hold_guards(&self) -> bool {
        self.path.is_some() || !self.cursors.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use FileKind::{Directory, File, Link};
    use GuardKind::{Hide, Protect};

    use super::*;

    fn guards() -> Guards<&'static str> {
        let list = |root: &str, kind, patterns: &[&'static str]| {
            Rules::new(root.into(), kind, patterns.iter().map(|text| (*text, *text))).unwrap()
        };
        let mut guards = Guards::default();
        guards.add_rules(list("/w", Protect, &["/a/b", "/.git/hooks", "docs/", "*.pem"]));
        guards.add_rules(list("/w", Hide, &["*.pem", "!public.pem", "/s/key"]));
        guards.add_rules(list("/w/lib/sub", Protect, &["/HEAD", "!*.pem"]));
        guards.add_path("/w/named/file".into(), Guard { kind: Protect, origin: "named" });
        guards.add_path("/elsewhere".into(), Guard { kind: Hide, origin: "elsewhere" });
        guards
    }

    #[test]
    fn the_strongest_and_outermost_guard_decides() {
        let guards = guards();
        let sent: Guards =
            serde_json::from_str(&serde_json::to_string(&guards.within("/w".as_ref())).unwrap())
                .unwrap();
        for (path, kind, expected) in [
            ("/w/a/b/c", File, Some(("/w/a/b", Protect, "/a/b"))),
            ("/w/docs/x/docs/y", File, Some(("/w/docs", Protect, "docs/"))),
            ("/w/docs/k.pem", File, Some(("/w/docs/k.pem", Hide, "*.pem"))),
            ("/w/docs", File, None),
            ("/w/docs", Link, Some(("/w/docs", Protect, "docs/"))),
            // One list takes back nothing of another.
            ("/w/lib/sub/public.pem", File, Some(("/w/lib/sub/public.pem", Protect, "*.pem"))),
            ("/w/lib/sub/HEAD", File, Some(("/w/lib/sub/HEAD", Protect, "/HEAD"))),
            ("/w/HEAD", File, None),
            // On the way to a protected path, only what redirects is guarded.
            ("/w/a", File, None),
            ("/w/a", Directory, None),
            ("/w/a", Link, Some(("/w/a", Protect, "/a/b"))),
            ("/w/.git", File, Some(("/w/.git", Protect, "/.git/hooks"))),
            ("/w/.git", Directory, None),
            ("/w/named", Link, Some(("/w/named", Protect, "named"))),
            ("/w/lib", Link, Some(("/w/lib", Protect, "/HEAD"))),
            ("/w/s", Link, None),
            ("/w/other", Link, None),
        ] {
            let path = Path::new(path);
            let ruling = guards.judge(path, kind);
            let found = ruling.map(|it| (it.at.to_str().unwrap(), it.kind, it.origin));
            assert_eq!(found, expected, "{path:?} as {kind:?}");

            let expected = expected.map(|(_, kind, _)| kind);
            assert_eq!(sent.judge(path, kind).map(|it| it.kind), expected, "{path:?}, sent");
            let parent = guards.position(path.parent().unwrap());
            let walked = guards.child(&parent, path.file_name().unwrap(), kind);
            assert_eq!(walked.is_hidden, expected == Some(Hide), "{path:?}, walked");
            assert_eq!(walked.is_hidden || walked.is_protected, expected.is_some());
            let is_free = [File, Directory].iter().all(|kind| guards.judge(path, *kind).is_none());
            assert_eq!(guards.is_free(&parent, path.file_name().unwrap()), is_free, "{path:?}");
        }
        assert!(guards.judge("/elsewhere/x".as_ref(), File).is_some());
        assert!(sent.judge("/elsewhere/x".as_ref(), File).is_none());
    }
}
