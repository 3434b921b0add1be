//! From a path to an open directory and a name in it.
//!
//! Each step opens one name in the directory before it, and links are read and walked here, never
//! by the kernel. So the path that the rules see is the path of the file that is used, whatever is
//! renamed meanwhile.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use sandbox_guard::{FileKind, Guards, Position};

use super::Shared;
use super::attributes::Attributes;
use super::dir::Dir;
use super::entry::{EntryType, Stat};
use super::error::{At as _, Error, Result};
use super::transaction::JOURNAL;
use crate::guards::Check as _;

const PATH_LIMIT: usize = 4096;
const LINK_LIMIT: usize = 40;
/// The deepest that a path or a tree may go. Each level holds a descriptor.
pub const DEPTH_LIMIT: usize = 256;

/// What to do with a link that a path ends in.
#[derive(Clone, Copy, PartialEq)]
pub enum LastLink {
    Follow,
    Keep,
}

/// Where a path leads. It is inside the workspace and not hidden, and need not exist.
#[derive(Debug, Clone)]
pub struct Place {
    /// The deepest directory on the way that exists.
    pub dir: Arc<Dir>,
    /// The directories between `dir` and `name`, which do not exist.
    pub missing: Vec<OsString>,
    /// `.` for the root.
    pub name: OsString,
    /// From the root, with no link and no `..`.
    pub path: PathBuf,
    pub stat: Option<Stat>,
    /// The path was written with a `/` at its end.
    pub wants_dir: bool,
    parent: Arc<Position>,
    /// A link on the way has a protected name.
    is_behind_protected: bool,
}

impl Place {
    pub fn is_root(&self) -> bool {
        self.name == "."
    }

    pub fn is_dir(&self) -> bool {
        self.stat.is_some_and(|stat| stat.is_dir())
    }

    pub fn existing(&self) -> Result<Stat> {
        self.stat.ok_or_else(|| Error::NotFound { path: self.path.clone() })
    }

    /// What is here, or a file if that is a directory or nothing.
    pub fn non_directory(&self) -> FileKind {
        match self.stat {
            Some(stat) if stat.kind == EntryType::Symlink => FileKind::Link,
            _ => FileKind::File,
        }
    }

    /// How the guards would regard something of this `kind` in this place.
    pub fn position(&self, guards: &Guards, kind: FileKind) -> Position {
        let mut position = match self.is_root() {
            true => Position::clone(&self.parent),
            false => guards.child(&self.parent, &self.name, kind),
        };
        position.is_protected |= self.is_behind_protected || self.path.starts_with(JOURNAL);
        position
    }

    /// Who may use the file or directory here.
    pub fn attributes(&self) -> Result<Attributes> {
        let opened = match self.dir.open_to_read(&self.name) {
            // A write-only file has attributes too.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.dir.open_to_append(&self.name)
            }
            opened => opened,
        };
        let (file, _) = opened.at(&self.path)?;
        Attributes::of(&file).at(&self.path)
    }

    /// Opens the regular file here. Anything else is refused unopened.
    pub fn open(&self) -> Result<(File, Stat)> {
        check_regular(&self.existing()?, &self.path)?;
        let (file, stat) = self.dir.open_to_read(&self.name).at(&self.path)?;
        check_regular(&stat, &self.path)?;
        Ok((file, stat))
    }

    /// Checks that a regular file may be made or replaced here.
    pub fn check_writable(&self, guards: &Guards) -> Result<()> {
        if self.is_dir() || self.wants_dir {
            return Err(Error::IsDirectory { path: self.path.clone() });
        }
        self.position(guards, self.non_directory()).check_changeable(&self.path)?;
        let Some(stat) = &self.stat else { return Ok(()) };
        check_regular(stat, &self.path)?;
        self.dir.check_writable(&self.name).at(&self.path)
    }
}

pub fn check_regular(stat: &Stat, path: &Path) -> Result<()> {
    match stat.kind {
        EntryType::File => Ok(()),
        EntryType::Directory => Err(Error::IsDirectory { path: path.into() }),
        _ => Err(Error::invalid(path, "is not a regular file")),
    }
}

/// A directory on the way; `dir` is `None` if it does not exist.
struct Level {
    name: OsString,
    dir: Option<Arc<Dir>>,
    position: Arc<Position>,
}

struct Walk<'a> {
    shared: &'a Shared,
    given: &'a Path,
    /// The names still to walk, the next one last.
    pending: Vec<OsString>,
    /// The directories below the root.
    levels: Vec<Level>,
    /// How far above the root the walk stands. Nothing is opened there: only the root's own
    /// path leads back in.
    above: usize,
    links: usize,
    is_behind_protected: bool,
}

impl Shared {
    /// Opens the way to a [`Place::path`] again, so that no descriptor need be kept for it.
    pub(super) fn revisit(&self, path: &Path) -> Result<Place> {
        let place = self.resolve(path, LastLink::Keep)?;
        if place.path != path || place.is_root() {
            return Err(Error::invalid(path, "leads elsewhere than it did a moment ago"));
        }
        Ok(place)
    }

    /// Likewise for the directory that holds `path`, whatever is there now.
    pub(super) fn revisit_parent(&self, path: &Path) -> Result<Arc<Dir>> {
        let Some(parent) = path.parent().filter(|parent| parent.parent().is_some()) else {
            return Ok(self.dir.clone());
        };
        let place = self.revisit(parent)?;
        place.existing()?;
        place.dir.open_dir(&place.name).map(Arc::new).at(parent)
    }

    pub(super) fn resolve(&self, path: &Path, last: LastLink) -> Result<Place> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.len() > PATH_LIMIT {
            return Err(Error::Invalid { reason: format!("a path is over {PATH_LIMIT} bytes") });
        }
        if bytes.contains(&0) {
            return Err(Error::invalid(path, "holds a NUL"));
        }
        let mut walk = Walk {
            shared: self,
            given: path,
            pending: Vec::new(),
            levels: Vec::new(),
            above: 0,
            links: 0,
            is_behind_protected: false,
        };
        walk.push(path);
        let mut place = walk.finish(last)?;
        place.wants_dir = bytes.ends_with(b"/") || bytes.ends_with(b"/.");
        match place.stat {
            Some(stat) if place.wants_dir && !stat.is_dir() => {
                Err(Error::NotDirectory { path: place.path })
            }
            _ => Ok(place),
        }
    }
}

impl Walk<'_> {
    /// Puts `path` ahead of what is left to walk.
    fn push(&mut self, mut path: &Path) {
        if path.has_root() {
            self.levels.clear();
            match path.strip_prefix(&self.shared.root_as_named) {
                Ok(inside) => path = inside,
                Err(_) => self.above = self.root_depth(),
            }
        }
        let is_step =
            |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
        let steps = path.components().rev().filter(is_step);
        self.pending.extend(steps.map(|part| part.as_os_str().to_owned()));
    }

    fn finish(mut self, last: LastLink) -> Result<Place> {
        loop {
            let Some(name) = self.pending.pop() else {
                // The path ended in a directory, which is named from its parent.
                match self.levels.pop() {
                    _ if self.above > 0 => return Err(self.outside()),
                    Some(level) => self.pending.push(level.name),
                    None => self.pending.push(".".into()),
                }
                continue;
            };
            if name == ".." {
                if self.levels.pop().is_none() {
                    self.above = (self.above + 1).min(self.root_depth());
                }
            } else if self.above > 0 {
                self.above -= 1;
                if self.shared.root.iter().nth_back(self.above) != Some(&name) {
                    return Err(self.outside());
                }
            } else if !self.pending.is_empty() {
                self.enter(name)?;
            } else {
                let stat = match self.dir() {
                    Some(dir) => optional(dir.stat(&name)).at(self.given)?,
                    None => None,
                };
                match stat {
                    Some(stat) if stat.kind == EntryType::Symlink && last == LastLink::Follow => {
                        self.follow(name)?
                    }
                    stat => return self.arrive(name, stat),
                }
            }
        }
    }

    fn enter(&mut self, name: OsString) -> Result<()> {
        if self.levels.len() == DEPTH_LIMIT {
            return Err(Error::too_large(self.given, format!("is over {DEPTH_LIMIT} levels deep")));
        }
        let position = self.shared.guards.child(self.position(), &name, FileKind::Directory);
        position.check_readable(self.given)?;
        let dir = match self.dir() {
            Some(parent) => match optional(parent.open_dir(&name)) {
                Err(error) if error.kind() == ErrorKind::NotADirectory => return self.follow(name),
                opened => opened.at(self.given)?.map(Arc::new),
            },
            None => None,
        };
        self.levels.push(Level { name, dir, position: Arc::new(position) });
        Ok(())
    }

    fn follow(&mut self, name: OsString) -> Result<()> {
        self.links += 1;
        if self.links > LINK_LIMIT {
            return Err(Error::invalid(self.given, "goes through too many links"));
        }
        self.judge_as_spelled(&name)?;
        let dir = self.dir().unwrap_or(&self.shared.dir);
        match dir.read_link(&name) {
            Ok(target) => self.push(&target),
            Err(error)
                if !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) =>
            {
                return Err(Error::from_io(self.given, error));
            }
            Err(_) if self.pending.is_empty() || !is_file(dir, &name) => {
                // It was replaced just now, so look again.
                self.pending.push(name);
            }
            Err(_) => return Err(Error::NotDirectory { path: self.path_to(&name) }),
        }
        Ok(())
    }

    /// Applies the rules to the path as it is spelled through the link `name`.
    fn judge_as_spelled(&mut self, name: &OsStr) -> Result<()> {
        let guards = &self.shared.guards;
        let mut position = guards.through_link(self.position(), name);
        let mut rest = self.pending.iter().rev().take_while(|name| *name != "..").peekable();
        while let Some(name) = rest.next() {
            position = guards.child(&position, name, FileKind::directory_if(rest.peek().is_some()));
        }
        self.is_behind_protected |= position.is_protected;
        position.check_readable(self.given)
    }

    fn arrive(self, name: OsString, stat: Option<Stat>) -> Result<Place> {
        let existing = self.levels.iter().rev().find_map(|level| level.dir.as_ref());
        let missing = self.levels.iter().filter(|level| level.dir.is_none());
        let place = Place {
            dir: existing.unwrap_or(&self.shared.dir).clone(),
            missing: missing.map(|level| level.name.clone()).collect(),
            path: self.path_to(&name),
            name,
            stat,
            wants_dir: false,
            parent: self.position().clone(),
            is_behind_protected: self.is_behind_protected,
        };
        place
            .position(&self.shared.guards, FileKind::directory_if(place.is_dir()))
            .check_readable(self.given)?;
        Ok(place)
    }

    /// The directory that the walk stands in, if it exists.
    fn dir(&self) -> Option<&Arc<Dir>> {
        match self.levels.last() {
            Some(level) => level.dir.as_ref(),
            None => Some(&self.shared.dir),
        }
    }

    fn position(&self) -> &Arc<Position> {
        self.levels.last().map_or(&self.shared.position, |level| &level.position)
    }

    fn path_to(&self, name: &OsStr) -> PathBuf {
        self.levels.iter().map(|level| level.name.as_os_str()).chain([name]).collect()
    }

    fn root_depth(&self) -> usize {
        self.shared.root.iter().count() - 1
    }

    fn outside(&self) -> Error {
        Error::OutsideRoot { path: self.given.into(), root: self.shared.root.clone() }
    }
}

fn is_file(dir: &Dir, name: &OsStr) -> bool {
    dir.stat(name).is_ok_and(|stat| matches!(stat.kind, EntryType::File | EntryType::Other))
}

/// `None` for what does not exist.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
