//! Finds the repositories that a run may have changed in the directories that nobody watches.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, StatxFlags};

use crate::hold::Holds;
use crate::review::Tree;

/// Each level holds descriptors. A deeper repository is not found.
const MAX_DEPTH: usize = 64;
/// ext4, XFS and Btrfs count what each process writes.
const COUNTING: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];

impl Holds<'_> {
    /// The directories in the workspace that have a `.git` or a `HEAD`.
    pub(super) fn search_everywhere(&mut self) -> Vec<PathBuf> {
        let (root, mut found) = (&self.plan.workspace().root, Vec::new());
        let has_made_nothing = self.survey.is_traceless
            && self.host.idleness.proc.is_some()
            && fs::statfs(root).is_ok_and(|it| COUNTING.contains(&(it.f_type as u32)));
        // A home directory is too large to search.
        if !has_made_nothing
            && !self.plan.home().starts_with(root)
            && let Ok(top) = Tree::open(root)
        {
            self.search(&top, root, MAX_DEPTH, &mut found);
        }
        found
    }

    fn search(&self, directory: &Tree, path: &Path, room: usize, found: &mut Vec<PathBuf>) {
        for entry in fs::Dir::read_from(directory).into_iter().flatten().flatten() {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == ".git" || name == "HEAD" {
                found.push(path.into());
            }
            let may_be_directory =
                matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
            if !may_be_directory || [".", "..", ".git"].map(OsStr::new).contains(&name) || room == 0
            {
                continue;
            }
            let Ok(Some(node)) = directory.node(name) else { continue };
            let is_changed = self.host.is_from_run(&node);
            // Two links mean that it has no subdirectory, so most files are never listed.
            if !node.is_dir() || (node.links == 2 && !is_changed) {
                continue;
            }
            let path = path.join(name);
            let inner = match directory.subtree(name) {
                Ok(inner) if node.mode & 0o100 != 0 => Ok(inner),
                _ if is_changed && self.plan.cover_over(&path).is_none() => Tree::open_up(&path),
                other => other,
            };
            if let Ok(inner) = inner {
                self.search(&inner, &path, room - 1, found);
            }
        }
    }

    /// Git's daily work changes the times of a git directory, but makes neither it nor these anew.
    pub(super) fn is_made_by_run(&self, git_dir: &Path) -> bool {
        [git_dir.into(), git_dir.join("refs"), git_dir.join("objects")].iter().any(
            |path: &PathBuf| match fs::statx(
                CWD,
                path,
                AtFlags::SYMLINK_NOFOLLOW,
                StatxFlags::BTIME,
            ) {
                Ok(it) if it.stx_mask & StatxFlags::BTIME.bits() != 0 => {
                    (it.stx_btime.tv_sec, it.stx_btime.tv_nsec.into()) >= self.host.started
                }
                _ => self.is_from_run(path),
            },
        )
    }
}
