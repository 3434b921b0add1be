//! Finds the repositories that a run may have changed in the directories that nobody watches.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags, StatxFlags};
use sandbox_sys::handle::{add_rights, locate};
use sandbox_sys::status::is_local_disk;

use super::{MAX_PATH, TOO_LONG};
use crate::hold::Holds;
use crate::review::{Node, Tree};

/// So many levels keep their descriptors. From deeper ones, the way back is `..`.
const MAX_OPEN: usize = 32;

/// A directory above the one that is being searched.
enum Above {
    Open(Tree),
    /// Its device and inode.
    Closed((u64, u64)),
}

impl Holds<'_> {
    /// The directories in the workspace that have a `.git` or a `HEAD`.
    pub(super) fn search_everywhere(&mut self) -> Vec<PathBuf> {
        let (root, mut found) = (&self.plan.workspace().root, Vec::new());
        let has_made_nothing = self.survey.is_traceless
            && self.host.idleness.source.is_some()
            && (!self.has_mounts || is_local_disk(root));
        // A home directory is too large to search.
        if !has_made_nothing && !self.plan.home().starts_with(root) {
            let mut path = root.clone();
            if let Err(error) = self.search(&mut path, &mut found) {
                self.note_unsearched(&path, error);
            }
        }
        found
    }

    /// After a failure, `path` is where the search ended.
    fn search(&mut self, path: &mut PathBuf, found: &mut Vec<PathBuf>) -> io::Result<()> {
        let Some(top) = Node::at(path) else { return Ok(()) };
        let is_closed = top.mode & 0o500 != 0o500;
        let mut directory = if is_closed { Tree::open_up(path)? } else { Tree::open(path)? };
        let (mut names, mut way) = (self.list(&directory, path, found)?, Vec::new());
        loop {
            let Some(name) = names.pop() else {
                let Some((above, rest)) = way.pop() else { return Ok(()) };
                (directory, names) = (go_up(&directory, above)?, rest);
                path.pop();
                continue;
            };
            path.push(&name);
            let entered = self.enter(&directory, &name, path).and_then(|inner| match inner {
                Some(inner) => Ok(Some((self.list(&inner, path, found)?, inner))),
                None => Ok(None),
            });
            match entered {
                Ok(Some((inside, inner))) if !inside.is_empty() => {
                    let above = if way.len() < MAX_OPEN {
                        Above::Open(directory)
                    } else {
                        Above::Closed(identity(&directory)?)
                    };
                    way.push((above, names));
                    (directory, names) = (inner, inside);
                    continue;
                }
                Err(error) if !is_out_of_reach(&directory, &name, &error) => {
                    self.note_unsearched(path, error);
                }
                _ => {}
            }
            path.pop();
        }
    }

    /// The entries that may be directories.
    fn list(
        &mut self,
        directory: &Tree,
        path: &Path,
        found: &mut Vec<PathBuf>,
    ) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(directory)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == ".git" || name == "HEAD" {
                if path.as_os_str().len() > MAX_PATH {
                    self.note_unsearched(path, TOO_LONG);
                } else {
                    found.push(path.into());
                }
            }
            if matches!(entry.file_type(), FileType::Directory | FileType::Unknown)
                && ![".", "..", ".git"].map(OsStr::new).contains(&name)
            {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    /// Opens `name`, unless the run can have changed no repository there.
    fn enter(&self, directory: &Tree, name: &OsStr, path: &Path) -> io::Result<Option<Tree>> {
        let Some(node) = directory.node(name)? else { return Ok(None) };
        let is_changed = self.host.is_from_run(&node);
        // Two links mean that it has no subdirectory, so most files are never listed.
        if !node.is_dir() || (node.links == 2 && !is_changed) {
            return Ok(None);
        }
        if is_changed && node.mode & 0o500 != 0o500 && self.plan.cover_over(path).is_none() {
            add_rights(&locate(directory, name.as_ref())?, Mode::RWXU)?;
        }
        match directory.subtree(name) {
            // Closed since before the run, as other users' directories are.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !is_changed => Ok(None),
            inner => inner.map(Some),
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

/// Whether `error` means that `name` is gone, or that the command could not enter it either.
fn is_out_of_reach(directory: &Tree, name: &OsStr, error: &io::Error) -> bool {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::NotConnected => true,
        ErrorKind::PermissionDenied => {
            fs::accessat(directory, name, Access::EXEC_OK, AtFlags::empty()).is_err()
        }
        _ => false,
    }
}

fn go_up(directory: &Tree, above: Above) -> io::Result<Tree> {
    let expected = match above {
        Above::Open(parent) => return Ok(parent),
        Above::Closed(expected) => expected,
    };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let parent = Tree::from(fs::openat(directory, "..", flags, Mode::empty())?);
    if identity(&parent)? != expected {
        return Err(io::Error::other("it was moved meanwhile"));
    }
    Ok(parent)
}

fn identity(directory: &Tree) -> io::Result<(u64, u64)> {
    let status = fs::fstat(directory)?;
    Ok((status.st_dev, status.st_ino))
}
