//! Git's index, which `git status` rewrites without changing what is staged.
//!
//! Prompts and editors run that all the time. Going by bytes, nearly every review that makes a commit
//! would conflict, so an index is compared by its entries.

use std::fs::File;
use std::path::{Path, PathBuf};

use sandbox_policy::Plan;
use sandbox_policy::plan::git::index::Contents;

use super::tree::Tree;

pub type Digest = [u8; 32];

/// An index as it was when the run started. Git replaces the file, so an open one keeps its contents.
pub struct Held {
    pub layer: usize,
    pub path: PathBuf,
    pub file: File,
}

/// Opens the index of the workspace's repository, if it is below one of `roots`.
pub fn hold<'a>(plan: &Plan, roots: impl Iterator<Item = &'a Path>) -> Option<Held> {
    let index = &plan.git_index()?.file;
    for (layer, root) in roots.enumerate() {
        if let Ok(path) = index.strip_prefix(root)
            && let Ok(tree) = Tree::open(root)
            && let Ok(file) = tree.file(path)
        {
            return Some(Held { layer, path: path.into(), file });
        }
    }
    None
}

/// A hash of the staged names, modes, objects and flags. `None` for formats that are not understood.
pub fn digest(file: &File) -> Option<Digest> {
    Contents::read(file, usize::MAX)?.digest
}

pub fn digest_at(tree: &Tree, path: &Path) -> Option<Digest> {
    digest(&tree.file(path).ok()?)
}
