//! `write`, `append` and `mkdir`.

use std::fs::File;
use std::io::{self, Seek as _, Write as _};
use std::path::{Path, PathBuf};

use super::change::Change;
use super::confirm::Operation;
use super::entry::Stat;
use super::error::{At as _, Error, Result};
use super::resolve::{LastLink, Place, check_regular};
use super::transaction::Transaction;
use super::{Shared, Workspace, dir, patch, read};
use crate::text::{plain_lines, plain_path};

/// Appends up to this size go into the file itself; larger ones replace it.
const IN_PLACE_LIMIT: usize = 4096;
/// A question shows no diff of more than this.
pub(super) const PREVIEW_LIMIT: u64 = 8 << 20;

impl Workspace {
    /// Creates or replaces a file in one step, making its parents. A replaced file keeps its mode.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let (path, contents) = (path.as_ref(), contents.as_ref());
        let plan = || {
            self.shared.check_size(path, contents.len() as u64)?;
            Ok(Write { place: self.writable(path)?, contents })
        };
        self.change(Operation::Write, &[path], plan).map(drop)
    }

    /// Adds to the end of a file, which must exist.
    pub fn append(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let (path, contents) = (path.as_ref(), contents.as_ref());
        let plan = || {
            let place = self.writable(path)?;
            self.shared.check_size(path, place.existing()?.size + contents.len() as u64)?;
            Ok(Append { shared: &self.shared, place, contents })
        };
        self.change(Operation::Append, &[path], plan).map(drop)
    }

    /// Makes a directory and its parents. One that exists is fine.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let plan = || {
            let place = self.shared.resolve(path, LastLink::Follow)?;
            match place.stat {
                Some(stat) if stat.is_dir() => {}
                Some(_) => return Err(Error::AlreadyExists { path: place.path }),
                None => place.standing(&self.shared.rules, true).check_changeable(&place.path)?,
            }
            Ok(Mkdir(place))
        };
        self.change(Operation::Mkdir, &[path], plan).map(drop)
    }

    fn writable(&self, path: &Path) -> Result<Place> {
        let place = self.shared.resolve(path, LastLink::Follow)?;
        place.check_writable(&self.shared.rules)?;
        Ok(place)
    }
}

struct Write<'a> {
    place: Place,
    contents: &'a [u8],
}

impl Change for Write<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.place.path.clone()]
    }

    fn describe(&self) -> Result<(String, String)> {
        let verb = if self.place.stat.is_some() { "overwrite" } else { "create" };
        let (path, size) = (plain_path(&self.place.path), self.contents.len());
        let diff = preview(&self.place, &self.place.path, self.contents)?;
        Ok((format!("{verb} '{path}' with {size} bytes"), diff))
    }

    fn apply(self) -> Result<()> {
        let mut transaction = Transaction::default();
        let fill = |file: &mut File| file.write_all(self.contents);
        stage_file(&mut transaction, &self.place, self.place.stat, None, fill)?;
        transaction.commit()
    }
}

struct Append<'a> {
    shared: &'a Shared,
    place: Place,
    contents: &'a [u8],
}

impl Change for Append<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.place.path.clone()]
    }

    fn describe(&self) -> Result<(String, String)> {
        let (path, size) = (plain_path(&self.place.path), self.contents.len());
        let mut nothing = self.place.clone();
        nothing.stat = None;
        let diff = preview(&nothing, &self.place.path, self.contents)?;
        Ok((format!("append {size} bytes to '{path}'"), diff))
    }

    fn apply(self) -> Result<()> {
        let Self { shared, place, contents } = self;
        let (file, stat) = place.dir.open_to_append(&place.name).at(&place.path)?;
        check_regular(&stat, &place.path)?;
        // Another name for the file may be protected or outside, and a setuid bit must go.
        if contents.len() <= IN_PLACE_LIMIT && !stat.has_other_names && stat.mode <= 0o777 {
            return append_in_place(file, contents).at(&place.path);
        }
        let (old, _) = place.open()?;
        let mut transaction = Transaction::default();
        stage_file(&mut transaction, &place, Some(stat), None, |file| {
            shared.copy_contents(&old, file)?;
            file.write_all(contents)
        })?;
        transaction.commit()
    }
}

/// Adding a line to a long log must not copy the log, nor lose what its other writers add.
fn append_in_place(mut file: File, contents: &[u8]) -> io::Result<()> {
    let written = file.write(contents)?;
    if written < contents.len() {
        let end = file.stream_position()?;
        file.set_len(end - written as u64)?;
        return Err(io::ErrorKind::StorageFull.into());
    }
    file.sync_data()
}

struct Mkdir(Place);

impl Change for Mkdir {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.0.path.clone()]
    }

    fn describe(&self) -> Result<(String, String)> {
        Ok((format!("make the directory '{}'", plain_path(&self.0.path)), String::new()))
    }

    fn apply(self) -> Result<()> {
        let Self(mut place) = self;
        let mut transaction = Transaction::default();
        if place.stat.is_none() {
            place.missing.push(place.name.clone());
            transaction.parent(&place)?;
        }
        transaction.commit()
    }
}

/// Stages a file for `place` with the mode and owner of `like`, and `fill`'s contents.
pub(super) fn stage_file(
    transaction: &mut Transaction,
    place: &Place,
    like: Option<Stat>,
    executable: Option<bool>,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    let with_bit = |mode: u32| match executable {
        Some(true) => mode | (mode & 0o444) >> 2,
        Some(false) => mode & !0o111,
        None => mode,
    };
    transaction.stage(place, |parent, name| {
        let make = || {
            // A private file's new contents are never open to others, even briefly.
            let mut file = parent.create(name, like.map_or(with_bit(0o666), |_| 0o600))?;
            fill(&mut file)?;
            if let Some(old) = like {
                dir::set_mode(&file, with_bit(old.mode))?;
                dir::keep_owner(&file, &old);
            }
            file.sync_all()
        };
        make().at(&place.path)
    })
}

/// The diff from the file in `old` to the contents `new` at `path`, as inert text.
pub(super) fn preview(old: &Place, path: &Path, new: &[u8]) -> Result<String> {
    let name = plain_path(path);
    if old.stat.map_or(0, |stat| stat.size).max(new.len() as u64) > PREVIEW_LIMIT {
        return Ok(format!("'{name}' is too large to show\n"));
    }
    let before = old.stat.map(|_| read::contents(old, 0, Some(PREVIEW_LIMIT))).transpose()?;
    let before = before.unwrap_or_default();
    if patch::is_binary(&before) || patch::is_binary(new) {
        return Ok(format!("'{name}' is binary, and is not shown\n"));
    }
    let hunks = plain_lines(patch::hunks(&before, new));
    Ok(format!("--- {}\n+++ {name}\n{hunks}", plain_path(&old.path)))
}
