//! Whether a file is one that the repository held before a run, and so not the command's work.
//!
//! The command could write all of the git directory, but could not set back a file's ctime. So an
//! old file vouches for a commit, and the commit's hash for everything below it.

mod graph;
mod objects;
mod pack;
#[cfg(test)]
mod tests;

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use self::graph::{Commit, Graph, Modes};
pub use self::objects::{Id, hex, parse_id};
use self::objects::{Kind, Objects, hash, read_tail};

const MAX_COMMITS: usize = 2000;
/// Half, so that a repository with many tags leaves room for ancestors.
const MAX_TIPS: usize = MAX_COMMITS / 2;
const MAX_LOG_BYTES: u64 = 32 << 10;
const MAX_PACKED_REFS_BYTES: u64 = 16 << 20;
pub const DIRECTORY: u32 = 0o040000;
pub const LINK: u32 = 0o120000;

pub struct History {
    git_dir: PathBuf,
    common: PathBuf,
    since: SystemTime,
    /// Opened by the first question.
    search: Option<Search>,
}

/// Goes through the commits, only as far as the questions need.
struct Search {
    objects: Objects,
    pending: VecDeque<Id>,
    seen: HashSet<Id>,
    /// The trees of the old commits among those seen.
    trees: Vec<Id>,
}

impl History {
    /// `common` is `git_dir`, except in a linked worktree. Neither may have a link on its way.
    /// `since` must come from [`sandbox_sys::status::file_time`].
    pub fn open(git_dir: &Path, common: &Path, since: SystemTime) -> Self {
        Self { git_dir: git_dir.into(), common: common.into(), since, search: None }
    }

    /// Whether a commit from before `since` has this file at `path`, from the work tree's top.
    pub fn had(&mut self, path: &Path, mode: u32, contents: &[u8]) -> bool {
        let search = self.search();
        let (mut next, mut tried) = (0, HashSet::new());
        while let Some(tree) = search.tree(next) {
            if let Some((found, id)) = search.objects.entry(tree, path)
                && found == mode
                && tried.insert(id.clone())
                && is_blob(&id, contents)
                // Git never changes the line ends in a link's target.
                && (mode != LINK || hash(id.len(), Kind::Blob, contents) == id)
            {
                return true;
            }
            next += 1;
        }
        false
    }

    /// The contents of the blob `id`, if a commit from before `since` has it at `path`.
    pub fn blob(&mut self, path: &Path, mode: u32, id: &[u8]) -> Option<Vec<u8>> {
        let contents = self.search().objects.read(&id.into())?.bytes.clone();
        Some(contents).filter(|contents| self.had(path, mode, contents))
    }

    /// Whether the commit that is checked out, new or old, has something at `path`. In doubt it has.
    pub fn head_has(&mut self, path: &Path) -> bool {
        let head = tips(&self.git_dir, &self.common).into_iter().next();
        let search = self.search();
        let tree = head.and_then(|id| search.objects.read(&id)).and_then(|commit| {
            parse_id(commit.bytes.split(|&byte| byte == b'\n').next()?.strip_prefix(b"tree ")?)
        });
        tree.is_none_or(|tree| search.objects.entry(tree, path).is_some())
    }

    fn search(&mut self) -> &mut Search {
        self.search.get_or_insert_with(|| Search {
            objects: Objects::open(&self.common.join("objects"), self.since),
            pending: tips(&self.git_dir, &self.common).into(),
            seen: HashSet::new(),
            trees: Vec::new(),
        })
    }
}

/// Whether `id` names `contents`, as they are or with each CRLF turned to LF.
pub fn is_blob(id: &[u8], contents: &[u8]) -> bool {
    if hash(id.len(), Kind::Blob, contents) == id {
        return true;
    }
    let mut plain = Vec::new();
    for (at, &byte) in contents.iter().enumerate() {
        if !contents[at..].starts_with(b"\r\n") {
            plain.push(byte);
        }
    }
    plain.len() < contents.len() && hash(id.len(), Kind::Blob, &plain) == id
}

impl Search {
    /// The tree of the old commit with this number.
    fn tree(&mut self, number: usize) -> Option<Id> {
        while self.trees.len() <= number && self.seen.len() < MAX_COMMITS {
            let id = self.pending.pop_front()?;
            if self.seen.insert(id.clone()) {
                self.visit(&id);
            }
        }
        self.trees.get(number).cloned()
    }

    fn visit(&mut self, id: &Id) {
        let Some(object) = self.objects.read(id) else { return };
        let mut lines = object.bytes.split(|&byte| byte == b'\n');
        let mut field = |name: &[u8]| parse_id(lines.next()?.strip_prefix(name)?);
        if object.kind == Kind::Tag
            && let Some(target) = field(b"object ")
        {
            self.pending.push_front(target);
        } else if object.kind == Kind::Commit
            && let Some(tree) = field(b"tree ")
        {
            if self.objects.is_old(id) {
                self.trees.push(tree);
            }
            self.pending.extend(std::iter::from_fn(|| field(b"parent ")).take(16));
        }
    }
}

impl Objects {
    /// The mode and the object at `path` in `tree`.
    fn entry(&mut self, tree: Id, path: &Path) -> Option<(u32, Id)> {
        let (mut mode, mut id) = (DIRECTORY, tree);
        for name in path {
            if mode != DIRECTORY {
                return None;
            }
            let tree = self.read(&id).filter(|object| object.kind == Kind::Tree)?;
            (mode, id) = child(&tree.bytes, name.as_bytes(), id.len())?;
        }
        Some((mode, id))
    }
}

fn child(tree: &[u8], name: &[u8], id_bytes: usize) -> Option<(u32, Id)> {
    let (_, mode, id) = entries(tree, id_bytes).find(|(found, ..)| *found == name)?;
    Some((mode, id.into()))
}

/// Each entry of a tree is a mode in octal, a space, a name, a NUL and an object.
fn entries(mut tree: &[u8], id_bytes: usize) -> impl Iterator<Item = (&[u8], u32, &[u8])> {
    std::iter::from_fn(move || {
        let head = tree.split_off(..tree.iter().position(|&byte| byte == 0)?)?;
        let id = &tree.split_off(..1 + id_bytes)?[1..];
        let (mode, rest) = head.split_at(head.iter().position(|&byte| byte == b' ')?);
        Some((&rest[1..], u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?, id))
    })
}

/// Where to start, the likeliest first. Nothing here is trusted.
fn tips(git_dir: &Path, common: &Path) -> Vec<Id> {
    let text = |path: PathBuf, limit| {
        String::from_utf8_lossy(&read_tail(&path, limit).unwrap_or_default()).into_owned()
    };
    let small = |path| text(path, MAX_LOG_BYTES);
    let packed = text(common.join("packed-refs"), MAX_PACKED_REFS_BYTES);
    let (mut tips, mut known) = (Vec::new(), HashSet::new());
    let mut add = |line: &str| {
        // A line of a log has the commit before, and then the one after.
        let ids: Vec<_> = line.split([' ', '\t', '\n']).take(2).collect();
        for id in ids.into_iter().rev().filter_map(|word| parse_id(word.as_bytes())) {
            if tips.len() < MAX_TIPS && known.insert(id.clone()) {
                tips.push(id);
            }
        }
    };

    let head = small(git_dir.join("HEAD"));
    add(&head);
    if let Some(branch) = head.trim_end().strip_prefix("ref: refs/")
        && !branch.contains("..")
    {
        let name = format!("refs/{branch}");
        add(&small(common.join(&name)));
        add(packed.lines().find(|line| line.ends_with(&name)).unwrap_or_default());
    }
    let ours = ["logs/HEAD", "ORIG_HEAD", "MERGE_HEAD", "FETCH_HEAD"].map(|it| git_dir.join(it));
    let stash = ["refs/stash", "logs/refs/stash"].map(|name| common.join(name));
    for file in ours.into_iter().chain(stash) {
        small(file).lines().rev().for_each(&mut add);
    }
    for file in loose_refs(common) {
        add(&text(file, 128));
    }
    packed.lines().for_each(add);
    tips
}

fn loose_refs(common: &Path) -> Vec<PathBuf> {
    let mut pending =
        ["refs/tags", "refs/remotes", "refs/heads"].map(|it| common.join(it)).to_vec();
    let (mut files, mut room) = (Vec::new(), MAX_TIPS);
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().take(room).flatten() {
            room -= 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            } else {
                files.push(entry.path());
            }
        }
    }
    files
}
