//! Git's index, which `git status` rewrites without changing what is staged.
//!
//! Prompts and editors run that all the time. Going by bytes, nearly every review that makes a commit
//! would conflict, so an index is compared by its entries.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::tree::Tree;

pub type Digest = [u8; 32];

const MAX_SIZE: u64 = 256 << 20;

/// An index as it was when the run started. Git replaces the file, so an open one keeps its contents.
pub struct Held {
    pub layer: usize,
    pub path: PathBuf,
    pub file: File,
}

/// Opens the index of the repository that `workspace` is in, if it is below one of `roots`.
pub fn hold<'a>(workspace: &Path, roots: impl Iterator<Item = &'a Path>) -> Option<Held> {
    let mut git_dir =
        workspace.ancestors().map(|dir| dir.join(".git")).find(|path| path.exists())?;
    if git_dir.is_file() {
        let mut pointer = String::new();
        File::open(&git_dir).ok()?.take(4096).read_to_string(&mut pointer).ok()?;
        git_dir = git_dir.parent()?.join(pointer.strip_prefix("gitdir: ")?.trim_end());
    }
    let index = fs::canonicalize(git_dir).ok()?.join("index");
    roots.enumerate().find_map(|(layer, root)| {
        let path = index.strip_prefix(root).ok()?;
        Some(Held { layer, path: path.into(), file: Tree::open(root).ok()?.file(path).ok()? })
    })
}

/// A hash of the staged names, modes, objects and flags. `None` for formats that are not understood.
pub fn digest(file: &File) -> Option<Digest> {
    let mut bytes = Vec::new();
    file.take(MAX_SIZE).read_to_end(&mut bytes).ok()?;
    let mut rest = bytes.as_slice();
    let number = |rest: &mut &[u8]| Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?));
    if rest.split_off(..4)? != b"DIRC" || !matches!(number(&mut rest)?, 2 | 3) {
        return None;
    }
    let mut hash = Sha256::new();
    for _ in 0..number(&mut rest)? {
        // 40 bytes of `stat` with the mode at 24, a SHA-1, flags, perhaps more flags, and a padded name.
        let flags = u16::from_be_bytes(rest.get(60..62)?.try_into().ok()?);
        let name = if flags & 0x4000 == 0 { 62 } else { 64 };
        let length = rest.get(name..)?.iter().position(|&byte| byte == 0)?;
        if length != usize::from(flags & 0xfff) {
            return None;
        }
        let entry = rest.split_off(..(name + length + 8) & !7)?;
        hash.update(&entry[24..28]);
        hash.update(&entry[40..]);
    }
    // Extensions in capitals are caches and hints. Others, such as a split index, change the meaning.
    while rest.len() > 20 {
        rest.split_off(..4).filter(|name| name[0].is_ascii_uppercase())?;
        let size = number(&mut rest)?;
        rest.split_off(..size as usize)?;
    }
    Some(hash.finalize().into())
}

pub fn digest_at(tree: &Tree, path: &Path) -> Option<Digest> {
    digest(&tree.file(path).ok()?)
}
