//! Keeps the command from planting programs that git would later run outside the sandbox.

use std::path::PathBuf;

use super::survey::Rules;
use super::{GuardKind, Plan};
use crate::policy::{Error, Git};

const CONTROL_FILES: [&str; 4] =
    ["/.git/config", "/.git/config.worktree", "/.git/commondir", "/.git/hooks"];

impl Plan {
    pub(super) fn guard_git(&mut self) -> Result<(), Error> {
        let mode = self.workspace.git.clone();
        let writable = self
            .grants
            .iter()
            .filter(|(path, grant)| grant.is_writable_host() || **path == self.workspace.root);
        let roots: Vec<PathBuf> = writable.map(|(path, _)| path.clone()).collect();
        for root in roots {
            let Ok(dot_git) = root.join(".git").symlink_metadata() else { continue };
            let patterns: &[&str] = match *mode {
                Git::ReadWrite => continue,
                Git::Commit if dot_git.is_dir() => &CONTROL_FILES,
                Git::Commit | Git::ReadOnly => &["/.git"],
            };
            let list =
                patterns.iter().map(|pattern| mode.origin.with(pattern.to_string())).collect();
            self.survey(&root, vec![Rules::new(GuardKind::Protect, true, list)?])?;
        }
        Ok(())
    }
}
