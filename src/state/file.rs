//! One file of a tree that a program may be changing. No link is followed.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, Mode, OFlags};
use sandbox_policy::plan::MAX_COPY;
use sandbox_sys::replace::replace_if;

use crate::review::{Kind, Node, Stamp, Tree};

/// The largest file that is copied at all.
pub const MAX_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct Spot {
    pub tree: Rc<Tree>,
    pub path: PathBuf,
}

/// A file as it was read. Both parts are `None` if it was missing.
#[derive(Default)]
pub struct Seen {
    pub contents: Option<Vec<u8>>,
    pub node: Option<Node>,
}

impl Spot {
    /// The host's file at the canonical `path`, by a handle that outlasts a change of root.
    pub fn of_host(path: &Path) -> io::Result<Self> {
        let mut failure = ErrorKind::NotFound.into();
        for above in path.ancestors().skip(1) {
            match (Tree::open(above), path.strip_prefix(above)) {
                (Ok(tree), Ok(rest)) => return Ok(Self { tree: tree.into(), path: rest.into() }),
                (Err(error), _) => failure = error,
                _ => {}
            }
        }
        Err(failure)
    }

    pub fn node(&self) -> io::Result<Option<Node>> {
        match self.tree.parent(&self.path).and_then(|(parent, name)| parent.node(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found,
        }
    }

    pub fn stamp(&self) -> Option<Stamp> {
        Some(self.node().ok()??.stamp())
    }

    /// The command may have left a link, a pipe or a huge file, which is `InvalidData`.
    pub fn read(&self) -> io::Result<Seen> {
        let Some(node) = self.node()? else { return Ok(Seen::default()) };
        if node.kind != Kind::File || node.size > MAX_COPY {
            let problem = "it is not a regular file of at most 64 MiB";
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        let mut contents = Vec::with_capacity(node.size as usize);
        self.tree.own_file(&self.path)?.take(MAX_COPY).read_to_end(&mut contents)?;
        Ok(Seen { contents: Some(contents), node: Some(node) })
    }

    /// Replaces or removes the file in one step, unless it has changed since it was `seen`, which
    /// is `Interrupted`. It keeps its mode.
    pub fn write(&self, contents: Option<&[u8]>, seen: &Seen) -> io::Result<()> {
        if contents == seen.contents.as_deref() {
            return Ok(());
        }
        let is_as_seen = || self.stamp() == seen.node.as_ref().map(Node::stamp);
        let Some(contents) = contents else {
            return if is_as_seen() {
                self.tree.remove(&self.path)
            } else {
                Err(ErrorKind::Interrupted.into())
            };
        };
        let (parent, name) = self.make_parent()?;
        let mode = seen.node.map(|node| Mode::from_raw_mode(node.mode));
        match replace_if(&parent, name, contents, mode, &is_as_seen) {
            Err(full) if is_full(&full) && is_as_seen() => self.overwrite(contents).or(Err(full)),
            result => result,
        }
    }

    /// On a full disk, the blocks that the file has may still hold its new contents.
    fn overwrite(&self, contents: &[u8]) -> io::Result<()> {
        let file = self.open(OFlags::WRONLY)?;
        let length = contents.len() as u64;
        if length > fs::fstat(&file)?.st_blocks as u64 * 512 {
            return Err(ErrorKind::StorageFull.into());
        }
        file.write_all_at(contents, 0)?;
        file.set_len(length)?;
        file.sync_all()
    }

    /// A program that has the file open goes on adding to the same one.
    pub fn append(&self, lines: &[u8]) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        self.make_parent()?;
        let (mut file, mut last) =
            (self.open(OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)?, *b"\n");
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        if last == *b"\n" {
            file.write_all(lines)
        } else {
            file.write_all(&[b"\n", lines].concat())
        }
    }

    /// Nothing waits for the disk here, since the host still has it all.
    pub fn copy_to(&self, node: Node, to: &Spot) -> io::Result<()> {
        if node.size > MAX_BYTES {
            return Err(io::Error::other(
                "it is larger than 1 GiB; list it under `omit` or `cache`",
            ));
        }
        let (parent, name) = to.make_parent()?;
        let draft = format!(".sandbox-{}", sandbox_sys::random_name()?);
        let fill = || {
            if node.kind == Kind::Link {
                let (from, name) = self.tree.parent(&self.path)?;
                let target =
                    OsString::from_vec(fs::readlinkat(from, name, Vec::new())?.into_bytes());
                fs::symlinkat(target, &parent, &draft)?;
            } else {
                let mut file = parent.create(&draft)?;
                io::copy(&mut self.tree.file(&self.path)?, &mut file)?;
                fs::fchmod(&file, Mode::from_raw_mode(node.mode) | Mode::WUSR)?;
            }
            Ok(fs::renameat(&parent, &draft, &parent, name)?)
        };
        fill().inspect_err(|_: &io::Error| drop(parent.remove(draft.as_ref())))
    }

    pub fn make_parent(&self) -> io::Result<(Tree, &OsStr)> {
        let parts = self.path.parent().zip(self.path.file_name());
        let (parent, name) = parts.ok_or(ErrorKind::InvalidInput)?;
        Ok((self.tree.make_path(parent, 0o700)?, name))
    }

    fn open(&self, flags: OFlags) -> io::Result<std::fs::File> {
        let (parent, name) = self.tree.parent(&self.path)?;
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(fs::openat(parent, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }
}

/// Does `step` again where a program's own save came in between.
pub fn persist<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..8 {
        match step() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
    Err(io::Error::other("it keeps changing"))
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
