//! Notices the user's own edits without a snapshot of the tree.
//!
//! When a run ends, the real entry behind each change is looked at. If its change time is older than
//! the run, it is what the command saw, and is noted. Any later difference from that note is a conflict.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::git_index::{self, Digest, Held};
use super::scan::{Change, is_opaque, relative};
use super::store::read;
use super::stored_path::StoredPath;
use super::tree::{Kind, Layer, Node, Time, Tree};
use super::{Context, Result, Review};

const BASELINE: &str = "baseline.json";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    /// The command started from this.
    Seen(Option<Node>),
    /// The command started from a git index with these entries.
    Index(Digest),
    /// What the command started from is gone.
    Disturbed,
}

type Baseline = BTreeMap<StoredPath, Base>;

impl Review {
    /// What the command changed, parents first.
    pub fn changes(&mut self) -> Result<Vec<Change>> {
        if self.record.running_since.is_some() {
            return self.settle();
        }
        let layers = self.layers()?;
        let mut changes = self.scan(&layers)?.changes;
        mark_conflicts(&layers, &mut changes, &self.load(BASELINE)?.unwrap_or_default());
        Ok(changes)
    }

    /// Notes what each new change started from, and forgets what is no change. The overlay must not be mounted.
    pub(super) fn settle(&mut self) -> Result<Vec<Change>> {
        let layers = self.layers()?;
        let mut known: Baseline = self.load(BASELINE)?.unwrap_or_default();
        if let Some(held) = self.index.take() {
            self.settle_index(&layers[held.layer], &held, &mut known);
        }
        let scan = self.scan(&layers)?;
        let mut changes = scan.changes;
        // Left in the upper directory, these would look like changes that undo the user's later edits.
        for (layer, path) in scan.redundant.iter().rev() {
            // Directories that still hold changes stay.
            let _ = layers[*layer].upper.remove(path);
        }
        if changes.is_empty() {
            return Ok(changes);
        }
        let deleted = changes.iter().filter(|change| change.new.is_none());
        let moved: HashSet<Time> =
            deleted.filter_map(|change| Some(change.old?.modified)).collect();
        let mut baseline = Baseline::new();
        for change in &changes {
            let name = StoredPath(change.name.clone());
            let base = match (known.get(&name), self.record.running_since) {
                (Some(base), _) => *base,
                (None, Some(start))
                    if !was_disturbed(&layers[change.layer], change, start, &moved) =>
                {
                    Base::Seen(change.old)
                }
                (None, _) => Base::Disturbed,
            };
            baseline.insert(name, base);
        }
        if self.record.running_since.is_some() && !self.record.is_held {
            // The overlay is mounted without syncing, and a pending review must outlast a power cut.
            rustix::fs::syncfs(&self.directory).cannot("sync", &self.path)?;
        }
        self.save(BASELINE, &baseline)?;
        if self.record.running_since.take().is_some() {
            self.save_record()?;
        }
        mark_conflicts(&layers, &mut changes, &baseline);
        Ok(changes)
    }

    /// Takes what the host has at `path` now for what the change to it started from.
    pub(super) fn start_from_now(&self, path: &Path) -> Result<()> {
        let mut known: Baseline = self.load(BASELINE)?.unwrap_or_default();
        known.insert(StoredPath(relative(self.workspace(), path)), Base::Seen(Node::at(path)));
        self.save(BASELINE, &known)
    }

    /// Drops an index that the command only refreshed, and otherwise notes the entries that it started from.
    fn settle_index(&self, layer: &Layer, held: &Held, known: &mut Baseline) {
        let name = StoredPath(relative(self.workspace(), &layer.root.join(&held.path)));
        if !known.contains_key(&name)
            && let Some(after) = git_index::digest_at(&layer.upper, &held.path)
            && let Some(before) = git_index::digest(&held.file)
        {
            if before == after && !is_in_opaque(&layer.upper, &held.path) {
                let _ = layer.upper.remove(&held.path);
            }
            known.insert(name, Base::Index(before));
        }
    }
}

pub fn read_unlocked(review: &Tree) -> Baseline {
    serde_json::from_slice(&read(review, BASELINE).unwrap_or_default()).unwrap_or_default()
}

/// Whether the host's file at `path` has changed since the change to it began. An empty one is a
/// mount point of another run.
pub fn is_outdated(baseline: &Baseline, workspace: &Path, path: &Path) -> bool {
    let filled = |node: Option<Node>| node.filter(|node| node.size > 0);
    match baseline.get(&StoredPath(relative(workspace, path))) {
        Some(Base::Seen(then)) => !Node::is_untouched(filled(*then), filled(Node::at(path))),
        Some(_) => true,
        None => false,
    }
}

fn is_in_opaque(upper: &Tree, path: &Path) -> bool {
    path.ancestors()
        .skip(1)
        .any(|dir| upper.subtree(dir).and_then(|dir| is_opaque(&dir)).unwrap_or(true))
}

fn mark_conflicts(layers: &[Layer], changes: &mut [Change], baseline: &Baseline) {
    for change in changes.iter_mut().filter(|change| change.refusal.is_none()) {
        change.conflict = match baseline.get(&StoredPath(change.name.clone())) {
            Some(Base::Seen(then)) => !Node::is_untouched(*then, change.old),
            Some(Base::Index(then)) => {
                git_index::digest_at(&layers[change.layer].real, &change.path) != Some(*then)
            }
            Some(Base::Disturbed) | None => true,
        };
    }
}

/// Whether the real entry changed after `start`. `moved` has the times of files that the command may have renamed.
fn was_disturbed(layer: &Layer, change: &Change, start: Time, moved: &HashSet<Time>) -> bool {
    match (change.old, change.new) {
        // A removed directory is judged by its entries, unless it was moved here with their old times.
        // A move sets only its ctime; a change to its entries sets its mtime too.
        (Some(old), new) if old.is_dir() && Change::clears(Some(old), new) => {
            old.changed >= start && old.changed != old.modified
        }
        (Some(old), _) => old.changed >= start,
        (None, Some(new))
            if new.kind == Kind::Directory
                || (new.kind == Kind::File && !moved.contains(&new.modified)) =>
        {
            was_deleted_underneath(layer, change, start).unwrap_or(false)
        }
        (None, _) => false,
    }
}

/// The kernel marks what it copied up. Such an entry lacks an original if the command renamed it, or
/// if the user deleted the original; only the latter touches the real directory.
fn was_deleted_underneath(layer: &Layer, change: &Change, start: Time) -> io::Result<bool> {
    let (parent, _) = layer.real.parent(&change.path)?;
    if parent.own_node()?.changed < start {
        return Ok(false);
    }
    let file = layer.upper.file(&change.path)?;
    Ok(rustix::fs::fgetxattr(file, "user.overlay.origin", &mut [0u8; 0]).is_ok())
}
