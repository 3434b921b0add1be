//! Finds a review's changes by walking the overlay's upper directory, never the whole tree.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use sandbox_guard::Guards;
use serde::Serialize;

use super::apply::STAGING_PREFIX;
use super::rules::run_later_by;
use super::tree::{Kind, Layer, Node, Tree};
use super::{Context, Result, Review};

/// With one more name, a path still fits the kernel's limit.
const MAX_PATH: usize = 3800;

#[derive(Debug, Clone)]
pub struct Change {
    pub(super) layer: usize,
    /// From the layer's root.
    pub(super) path: PathBuf,
    /// From the workspace. It starts with `..` in a git directory outside it.
    pub name: PathBuf,
    /// What the real tree holds now.
    pub old: Option<Node>,
    pub new: Option<Node>,
    /// Why this change will not be applied.
    pub refusal: Option<&'static str>,
    /// Whether the real tree changed here too since the command first saw it.
    pub conflict: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Added,
    Changed,
    Deleted,
}

impl Change {
    pub fn status(&self) -> Status {
        match (self.old, self.new) {
            (None, _) => Status::Added,
            (_, None) => Status::Deleted,
            _ => Status::Changed,
        }
    }

    /// Whether this is about a directory and nothing else.
    pub fn is_dir(&self) -> bool {
        self.old.iter().chain(&self.new).all(Node::is_dir)
    }

    /// Whether this is part of a repository's own data.
    pub fn is_in_git_dir(&self) -> bool {
        self.name.starts_with("..")
            || self.name.parent().is_some_and(|dir| dir.iter().any(|name| name == ".git"))
    }

    /// The program that would later take commands from the new file.
    pub fn run_later_by(&self) -> Option<&'static str> {
        let new = self.new?;
        if new.is_dir() || self.refusal.is_some() {
            return None;
        }
        run_later_by(&self.name, new.kind)
    }

    /// Whether the old entry must go before the new one, if any, can be put in its place.
    pub(super) fn clears(old: Option<Node>, new: Option<Node>) -> bool {
        old.is_some_and(|old| new.is_none_or(|new| new.is_dir() != old.is_dir()))
    }
}

#[derive(Default)]
pub(super) struct Scan {
    /// Parents come before their entries.
    pub changes: Vec<Change>,
    /// Upper entries that show what the real tree would show anyway, parents first.
    pub redundant: Vec<(usize, PathBuf)>,
}

/// A directory that is still to be compared.
struct Visit {
    path: PathBuf,
    in_upper: bool,
    in_real: bool,
    /// Whether real entries count as deleted unless the upper directory has them too.
    opaque: bool,
}

struct Walk<'a> {
    index: usize,
    layer: &'a Layer,
    /// The layer's root as seen from the workspace.
    prefix: PathBuf,
    rules: &'a Guards,
    scan: &'a mut Scan,
    pending: Vec<Visit>,
}

impl Review {
    pub(super) fn scan(&self, layers: &[Layer]) -> Result<Scan> {
        let rules = self.record.protected.guards()?;
        let mut scan = Scan::default();
        for (index, layer) in layers.iter().enumerate() {
            let prefix = relative(self.workspace(), &layer.root);
            let pending =
                vec![Visit { path: PathBuf::new(), in_upper: true, in_real: true, opaque: false }];
            let mut walk = Walk { index, layer, prefix, rules: &rules, scan: &mut scan, pending };
            while let Some(visit) = walk.pending.pop() {
                walk.directory(&visit).cannot("compare", &layer.root.join(&visit.path))?;
            }
        }
        keep_parents_of_refused(&mut scan.changes);
        scan.changes.sort_by_cached_key(|change| (change.layer, change.path.clone()));
        Ok(scan)
    }
}

impl Walk<'_> {
    fn directory(&mut self, visit: &Visit) -> io::Result<()> {
        let open = |tree: &Tree, exists: bool| {
            if exists { tree.subtree(&visit.path).map(Some) } else { Ok(None) }
        };
        let upper = open(&self.layer.upper, visit.in_upper)?;
        let real = open(&self.layer.real, visit.in_real)?;
        let opaque = match &upper {
            Some(upper) => visit.opaque || is_opaque(upper)?,
            None => true,
        };
        let mut names = BTreeSet::new();
        if let Some(upper) = &upper {
            names.extend(upper.names()?);
        }
        if opaque && let Some(real) = &real {
            names.extend(real.names()?);
        }
        for name in names {
            let look = |tree: &Option<Tree>| match tree {
                Some(tree) => tree.node(&name),
                None => Ok(None),
            };
            let old = look(&real)?;
            let new = look(&upper)?.filter(|node| node.kind != Kind::Whiteout);
            self.entry(visit.path.join(&name), old, new, opaque)?;
        }
        Ok(())
    }

    fn entry(
        &mut self,
        path: PathBuf,
        old: Option<Node>,
        new: Option<Node>,
        opaque: bool,
    ) -> io::Result<()> {
        let is_dir = |node: Option<Node>| node.is_some_and(|node| node.is_dir());
        let below =
            Visit { path: path.clone(), in_upper: is_dir(new), in_real: is_dir(old), opaque };
        let mut refusal = None;
        if path.as_os_str().len() <= MAX_PATH && self.is_same(&path, old, new)? {
            let hides_entries =
                opaque || (below.in_upper && is_opaque(&self.layer.upper.subtree(&path)?)?);
            if !hides_entries {
                self.scan.redundant.push((self.index, path));
            }
        } else {
            refusal = self.refusal(&path, old, new);
            let name = self.prefix.join(&path);
            self.scan.changes.push(Change {
                layer: self.index,
                path,
                name,
                old,
                new,
                refusal,
                conflict: false,
            });
        }
        if refusal.is_none() && (below.in_upper || below.in_real) {
            self.pending.push(below);
        }
        Ok(())
    }

    /// Compares contents, because the overlay copies up any file that is merely opened for writing.
    fn is_same(&self, path: &Path, old: Option<Node>, new: Option<Node>) -> io::Result<bool> {
        let (Some(old), Some(new)) = (old, new) else { return Ok(old.is_none() && new.is_none()) };
        if (old.kind, old.mode) != (new.kind, new.mode)
            || !matches!(new.kind, Kind::File | Kind::Link)
        {
            return Ok((old.kind, old.mode) == (new.kind, new.mode));
        }
        if old.size != new.size {
            return Ok(false);
        }
        let open = |tree: &Tree| {
            tree.contents(path, new.kind).map(|file| BufReader::with_capacity(1 << 16, file))
        };
        let (mut old, mut new) = (open(&self.layer.real)?, open(&self.layer.upper)?);
        loop {
            let (left, right) = (old.fill_buf()?, new.fill_buf()?);
            let shared = left.len().min(right.len());
            if shared == 0 || left[..shared] != right[..shared] {
                return Ok(left.is_empty() && right.is_empty());
            }
            old.consume(shared);
            new.consume(shared);
        }
    }

    fn refusal(&self, path: &Path, old: Option<Node>, new: Option<Node>) -> Option<&'static str> {
        let absolute = self.layer.root.join(path);
        if old
            .iter()
            .chain(&new)
            .any(|node| self.rules.judge(&absolute, node.kind.into()).is_some())
        {
            Some("it is protected")
        } else if path.as_os_str().as_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
            Some("its name is reserved")
        } else if new.is_some_and(|new| new.kind == Kind::Special) {
            Some("it is a FIFO, socket or device")
        } else if path.as_os_str().len() > MAX_PATH {
            Some("its path is too long")
        } else {
            None
        }
    }
}

pub fn is_opaque(upper: &Tree) -> io::Result<bool> {
    let mut value = [0; 8];
    match rustix::fs::fgetxattr(upper, "user.overlay.opaque", &mut value) {
        Err(rustix::io::Errno::NODATA) => Ok(false),
        length => Ok(value[..length?] == *b"y"),
    }
}

/// A directory cannot go while an entry of it stays.
fn keep_parents_of_refused(changes: &mut [Change]) {
    let staying = changes.iter().filter(|change| change.refusal.is_some() && change.old.is_some());
    let parents: HashSet<PathBuf> =
        staying.flat_map(|change| change.name.ancestors()).map(Into::into).collect();
    for change in changes {
        if Change::clears(change.old, change.new) && parents.contains(&change.name) {
            change.refusal.get_or_insert("it holds something that stays");
        }
    }
}

/// The way from one canonical directory to another.
pub fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| -> &OsStr { Component::ParentDir.as_os_str() });
    up.chain(to.iter().skip(shared)).collect()
}
