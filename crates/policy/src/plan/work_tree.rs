//! Where a directory lies in its repository. This is asked before there is a plan.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_log::text::plain_path;

use super::git::Repository;
use super::grants::{self, TEMPORARY};
use crate::{Error, Policy, dirs};

/// The top of the user's own work tree that holds the canonical `directory`.
///
/// One that holds the home directory is no project. A `.git` that a command plants can make the
/// answer only a deeper directory, or one that was its workspace.
pub fn top(directory: &Path) -> Option<PathBuf> {
    for above in directory.ancestors() {
        let Ok(entry) = above.join(".git").symlink_metadata() else { continue };
        let home = dirs::home().and_then(|home| home.canonicalize().ok()).unwrap_or("/".into());
        let is_shared = home.starts_with(above) || TEMPORARY.map(Path::new).contains(&above);
        if is_shared || entry.uid() != rustix::process::geteuid().as_raw() {
            return None;
        }
        return Some(above.into());
    }
    None
}

/// What `--repo` makes of the workspace of `policy`.
pub(crate) fn around_workspace(policy: &Policy) -> Result<PathBuf, Error> {
    let home = dirs::home().and_then(|home| home.canonicalize().ok());
    required_top(&grants::workspace(policy, home.as_deref())?.path)
}

/// Like [`top`], for a user who has asked for the repository.
pub fn required_top(directory: &Path) -> Result<PathBuf, Error> {
    top(directory).ok_or_else(|| {
        Error::new(format!(
            "{} is not in a git repository of yours (one that holds your home directory does not count). Change to one, or use `--workspace` in place of `--repo`",
            plain_path(directory)
        ))
    })
}

/// For the canonical `directory` in a linked worktree, the same place in the main work tree, or
/// in the git directory if there is no such tree.
pub(crate) fn in_main_tree(directory: &Path) -> Option<PathBuf> {
    let top = top(directory)?;
    if top.join(".git").is_dir() {
        return None;
    }
    let Repository { git_dir, common, is_confirmed, .. } = Repository::at(&top).ok()??;
    // A git directory inside the tree is believed without naming it, which is not enough here.
    if git_dir == common || !is_confirmed || common.starts_with(&top) {
        return None;
    }
    let mut main = common;
    if main.ends_with(".git") {
        main.pop();
    }
    main.extend(directory.strip_prefix(&top).ok()?);
    Some(main)
}
