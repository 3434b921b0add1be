//! Takes out of a shared directory what would lead a program on the host somewhere else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, FileType, Mode};
use sandbox_sys::handle::{add_rights, locate};

use crate::review::{Kind, Tree};
use crate::text::plain_path;

/// No agent keeps its history deeper.
const MAX_DEPTH: usize = 32;

pub struct SharedDirectory {
    path: PathBuf,
    top: Tree,
    /// The links and pipes that were there at the start, each with what it leads to.
    users: BTreeSet<(PathBuf, PathBuf)>,
    next_sweep: Instant,
}

impl SharedDirectory {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let (top, mut users) = (Tree::open_up(&path)?, BTreeSet::new());
        find(&top, Path::new(""), &mut users)?;
        Ok(Self { path, top, users, next_sweep: Instant::now() })
    }

    /// A large history is swept less often, so that this takes a hundredth of the time at most.
    pub fn look(&mut self, notices: &mut Vec<String>) {
        let start = Instant::now();
        if start >= self.next_sweep {
            // The last sweep tells of a failure.
            let _ = self.remove_new(notices);
            self.next_sweep = start + (start.elapsed() * 100).min(Duration::from_secs(10));
        }
    }

    pub fn sweep(&self, notices: &mut Vec<String>) {
        if let Err(error) = self.remove_new(notices) {
            let path = plain_path(&self.path);
            notices.push(format!("cannot look for links in {path}: {error}; check it yourself"));
        }
    }

    fn remove_new(&self, notices: &mut Vec<String>) -> io::Result<()> {
        let mut found = BTreeSet::new();
        let searched = find(&self.top, Path::new(""), &mut found);
        let mut new = found.difference(&self.users).peekable();
        if let Some((path, target)) = new.peek() {
            let (path, target) = (plain_path(self.path.join(path)), plain_path(target));
            notices.push(format!(
                "removed {path} ({target}) and the like: a shared directory takes no new link out of it, and no pipe"
            ));
        }
        for (path, _) in new {
            add_rights(&locate(&self.top, path.parent().unwrap_or(path))?, Mode::RWXU)?;
            match self.top.remove(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        searched
    }
}

/// The kinds come with the listing, so that plain files cost no call.
fn find(top: &Tree, at: &Path, found: &mut BTreeSet<(PathBuf, PathBuf)>) -> io::Result<()> {
    let open = || {
        add_rights(&locate(top, at)?, Mode::RUSR | Mode::XUSR)?;
        top.subtree(at)
    };
    let directory = match open() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        directory => directory?,
    };
    let mut result = Ok(());
    for entry in fs::Dir::read_from(&directory)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            FileType::RegularFile => continue,
            FileType::Directory => Some(Kind::Directory),
            _ => directory.node(name)?.map(|node| node.kind),
        };
        match kind {
            Some(Kind::Directory) if at.iter().count() < MAX_DEPTH => {
                result = result.and(find(top, &at.join(name), found));
            }
            Some(Kind::Directory | Kind::File) | None => {}
            Some(Kind::Link) => {
                let Ok(target) = fs::readlinkat(&directory, name, Vec::new()) else { continue };
                let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                if !target.components().all(|part| matches!(part, Component::Normal(_))) {
                    found.insert((at.join(name), target.into()));
                }
            }
            Some(_) => drop(found.insert((at.join(name), "no regular file".into()))),
        }
    }
    result
}
