//! `write` and `mkdir`.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_guard::FileKind;
use sandbox_log::text::{plain_lines, plain_path};

use super::attributes::Attributes;
use super::change::Change;
use super::confirm::Operation;
use super::dir::Dir;
use super::error::{At as _, Error, Result};
use super::resolve::{LastLink, Place};
use super::transaction::Transaction;
use super::{Shared, Workspace, patch, read, sparse};
use crate::guards::Check as _;

/// A question shows no diff of more than this.
pub(super) const PREVIEW_LIMIT: u64 = 8 << 20;

impl Workspace {
    /// Creates or replaces a file in one step, making its parents. A replaced file keeps its
    /// mode, ACL and extended attributes.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let (path, contents) = (path.as_ref(), contents.as_ref());
        let plan = || {
            self.shared.check_size(path, contents.len() as u64)?;
            Ok(Write { shared: &self.shared, place: self.writable(path)?, contents })
        };
        self.change(Operation::Write, &[path], plan).map(drop)
    }

    /// Makes a directory and its parents. One that exists is fine.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let plan = || {
            let place = self.shared.resolve(path, LastLink::Follow)?;
            match place.stat {
                Some(stat) if stat.is_dir() => {}
                Some(_) => return Err(Error::AlreadyExists { path: place.path }),
                None => place
                    .position(&self.shared.guards, FileKind::Directory)
                    .check_changeable(&place.path)?,
            }
            Ok(Mkdir { shared: &self.shared, place })
        };
        self.change(Operation::Mkdir, &[path], plan).map(drop)
    }

    pub(super) fn writable(&self, path: &Path) -> Result<Place> {
        let place = self.shared.resolve(path, LastLink::Follow)?;
        place.check_writable(&self.shared.guards)?;
        Ok(place)
    }
}

pub(super) struct Write<'a> {
    pub shared: &'a Shared,
    pub place: Place,
    pub contents: &'a [u8],
}

impl Change for Write<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.place.path.clone()]
    }

    fn describe(&self) -> Result<(String, String)> {
        let verb = if self.place.stat.is_some() { "overwrite" } else { "create" };
        let (path, size) = (plain_path(&self.place.path), self.contents.len());
        let diff = preview(Some(&self.place), &self.place.path, self.contents)?;
        Ok((format!("{verb} '{path}' with {size} bytes"), diff))
    }

    fn apply(self) -> Result<()> {
        let Self { shared, place, contents } = self;
        let old = match place.stat {
            Some(_) => Some(place.attributes()?),
            None => None,
        };
        let mut transaction = Transaction::new(shared);
        let step = transaction.put(&place);
        transaction.stage(step, |dir, name| {
            let has_holes = place.stat.is_some_and(|stat| stat.has_holes);
            let fill = |file: &mut File| sparse::write(file, contents, has_holes);
            make_file(dir, name, old, None, fill).at(&place.path)
        })?;
        transaction.commit()
    }
}

struct Mkdir<'a> {
    shared: &'a Shared,
    place: Place,
}

impl Change for Mkdir<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.place.path.clone()]
    }

    fn describe(&self) -> Result<(String, String)> {
        Ok((format!("make the directory '{}'", plain_path(&self.place.path)), String::new()))
    }

    fn apply(self) -> Result<()> {
        let Self { shared, place } = self;
        let mut transaction = Transaction::new(shared);
        if place.stat.is_none() {
            transaction.make_dir(&place)?;
        }
        transaction.commit()
    }
}

/// Makes the file `name` with `fill`'s contents, and the attributes `like` or else the defaults.
pub(super) fn make_file(
    dir: &Dir,
    name: &OsStr,
    like: Option<Attributes>,
    executable: Option<bool>,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let with_bit = |mode: u32| match executable {
        Some(true) => mode | (mode & 0o444) >> 2,
        Some(false) => mode & !0o111,
        None => mode,
    };
    // A private file's new contents are never open to others, even briefly.
    let mut file = dir.create(name, if like.is_some() { 0o600 } else { with_bit(0o666) })?;
    fill(&mut file)?;
    if let Some(mut attributes) = like {
        attributes.mode = with_bit(attributes.mode);
        attributes.give_to(&file)?;
    }
    file.sync_all()
}

/// The diff from the file in `old`, if there is one, to the contents `new` at `path`, as inert text.
pub(super) fn preview(old: Option<&Place>, path: &Path, new: &[u8]) -> Result<String> {
    let name = plain_path(path);
    let old = old.filter(|old| old.stat.is_some());
    let size = old.and_then(|old| old.stat).map_or(0, |stat| stat.size);
    if size.max(new.len() as u64) > PREVIEW_LIMIT {
        return Ok(format!("'{name}' is too large to show\n"));
    }
    let before = match old {
        Some(old) => read::contents(old, 0, Some(PREVIEW_LIMIT))?,
        None => Vec::new(),
    };
    if patch::is_binary(&before) || patch::is_binary(new) {
        return Ok(format!("'{name}' is binary, and is not shown\n"));
    }
    let hunks = plain_lines(patch::hunks(&before, new));
    Ok(format!("--- {}\n+++ {name}\n{hunks}", plain_path(old.map_or(path, |old| &old.path))))
}
