//! Finds the repository that a workspace belongs to, believing nothing that a command could have written.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::config::Config;
use crate::Plan;
use crate::plan::read_text;

pub struct Repository {
    /// The top of the work tree.
    pub top: PathBuf,
    /// Holds this work tree's `HEAD` and index.
    pub git_dir: PathBuf,
    /// Holds the objects, branches and configuration. It is `git_dir`, except for a linked worktree.
    pub common: PathBuf,
    pub config: Config,
    /// Whether `common` may be granted: it lies in `top`, or it names `top` as its work tree.
    pub is_confirmed: bool,
}

impl Repository {
    /// The repository whose work tree starts at the canonical `top`.
    pub fn at(top: &Path) -> Option<Self> {
        Self::with_entry(top, &top.join(".git").symlink_metadata().ok()?)
    }

    /// The user's own repository above the workspace. One that holds the home directory is no project.
    pub fn around(plan: &Plan) -> Option<Self> {
        let mut above = (plan.workspace.root.ancestors().skip(1))
            .take_while(|top| !plan.home.starts_with(top) && !plan.is_private(top));
        let (top, entry) =
            above.find_map(|top| Some((top, top.join(".git").symlink_metadata().ok()?)))?;
        let is_ours = entry.uid() == rustix::process::geteuid().as_raw();
        Self::with_entry(top, &entry)
            .filter(|found| is_ours && !plan.workspace.root.starts_with(&found.common))
    }

    /// As [`Self::at`], given what `top` holds under the name `.git`.
    pub fn with_entry(top: &Path, entry: &Metadata) -> Option<Self> {
        let dot_git = top.join(".git");
        let git_dir = match entry.is_dir() {
            true => dot_git.clone(),
            false if dot_git.is_dir() => dot_git.canonicalize().ok()?,
            false => named_in(&dot_git, "gitdir: ")?,
        };
        // The place decides, not the file `commondir`, which could name any directory.
        let main = (git_dir.parent())
            .filter(|parent| !entry.is_dir() && parent.file_name() == Some(OsStr::new("worktrees")))
            .and_then(Path::parent);
        let common = main.unwrap_or(&git_dir).to_owned();
        let config = Config::read(&common.join("config"));
        let points_back = || match main {
            Some(_) => named_in(&git_dir.join("gitdir"), "").is_some_and(|back| back == dot_git),
            None => work_tree(&git_dir, &config).is_some_and(|back| back == top),
        };
        let is_confirmed = common.starts_with(top) || (!git_dir.starts_with(top) && points_back());
        Some(Self { top: top.into(), git_dir, common, config, is_confirmed })
    }
}

/// The work tree that a submodule's git directory names.
pub fn work_tree(git_dir: &Path, config: &Config) -> Option<PathBuf> {
    git_dir.join(config.get("core", "worktree")?).canonicalize().ok()
}

/// The existing, canonical path that `file` holds after `prefix`.
pub fn named_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_text(file, 8192)?;
    file.parent()?.join(text.strip_prefix(prefix)?.trim_end()).canonicalize().ok()
}

/// Whether `directory` is a repository without a work tree. A command cannot make one stop
/// looking like it, since `config` and `hooks` are protected.
pub fn is_bare(directory: &Path) -> bool {
    let has = |name: &str| directory.join(name).exists();
    has("config")
        && (has("HEAD") || has("hooks"))
        && Config::read(&directory.join("config")).get("core", "repositoryformatversion").is_some()
}
