//! What the patterns of `hold` ask of a run, beside a cover on what they match.

use std::path::{Path, PathBuf};

use super::{Planner, Purpose};
use crate::Sourced;

#[derive(Debug, Clone, Default)]
pub struct Holds {
    /// Directories that a run makes if they are missing, so that they can be covered.
    pub mount_points: Vec<PathBuf>,
    /// Paths inside held directories that a `!` takes back.
    pub unheld: Vec<PathBuf>,
    /// The workspace's patterns, for git's attributes.
    pub(super) patterns: Vec<String>,
}

impl Planner {
    /// A pattern that spells out one directory, as `/.claude/` does, has it made.
    pub(super) fn note_holds(&mut self, patterns: &[Sourced<String>]) {
        if self.purpose != Purpose::Run || !self.lets_write(&self.workspace.root) {
            return;
        }
        for Sourced { value: text, .. } in patterns {
            self.holds.patterns.push(text.clone());
            let Some(name) = text.trim_start_matches('!').strip_prefix('/') else { continue };
            if name.contains(['*', '?', '[', '\\']) {
                continue;
            }
            let path = self.workspace.root.join(name.trim_end_matches('/'));
            if text.starts_with('!') {
                self.holds.mount_points.retain(|it| !it.starts_with(&path));
                self.holds.unheld.push(path.clone());
            }
            let is_in_made =
                |path: &Path| self.holds.mount_points.iter().any(|it| path.starts_with(it));
            if text.ends_with('/') && (!text.starts_with('!') || is_in_made(&path)) {
                self.holds.mount_points.push(path);
            }
        }
    }
}
