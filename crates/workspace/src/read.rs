//! The operations that change nothing.

use std::fs::File;
use std::io::{Read as _, Seek as _, SeekFrom};
use std::path::Path;

use sandbox_guard::FileKind;
use sandbox_log::audit::Record;

use super::entry::{Entry, EntryType};
use super::error::{At as _, Error, Result};
use super::resolve::{LastLink, Place, optional};
use super::{Workspace, patch};

/// The most bytes that one operation loads from a file.
pub const READ_LIMIT: u64 = 1 << 30;
/// The most entries in one listing.
pub const LIST_LIMIT: usize = 200_000;
/// The largest file that `diff` compares.
pub const DIFF_LIMIT: u64 = 16 << 20;

impl Workspace {
    /// Reads a whole file.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.read_range(path, 0, None)
    }

    /// Reads at most `length` bytes from `offset`, or all the rest. Only that range is loaded.
    pub fn read_range(
        &self,
        path: impl AsRef<Path>,
        offset: u64,
        length: Option<u64>,
    ) -> Result<Vec<u8>> {
        self.read_admitted(path.as_ref(), offset, length, |_| Ok(()))
    }

    /// Like [`Self::read_range`], but `admit` may refuse the size before anything is loaded.
    #[doc(hidden)]
    pub fn read_admitted(
        &self,
        path: &Path,
        offset: u64,
        length: Option<u64>,
        admit: impl FnOnce(u64) -> Result<()>,
    ) -> Result<Vec<u8>> {
        self.look("read", path, |place| load(place, offset, length, admit))
    }

    /// Opens a regular file for reading, to stream it.
    pub fn open_file(&self, path: impl AsRef<Path>) -> Result<File> {
        self.look("read", path.as_ref(), |place| Ok(place.open()?.0))
    }

    /// The entries of a directory, by name. Hidden ones are left out.
    pub fn list(&self, path: impl AsRef<Path>) -> Result<Vec<Entry>> {
        self.look("list", path.as_ref(), |place| {
            let guards = &self.shared.guards;
            let path = &place.path;
            place.existing()?;
            let position = place.position(guards, FileKind::Directory);
            let dir = place.dir.open_dir(&place.name).at(path)?;
            let mut entries = Vec::new();
            for name in dir.names().at(path)? {
                let name = name.at(path)?;
                let Some(mut stat) = optional(dir.stat(&name)).at(path)? else { continue };
                if guards.child(&position, &name, stat.kind.into()).is_hidden {
                    continue;
                }
                if entries.len() == LIST_LIMIT {
                    return Err(Error::too_large(path, format!("has over {LIST_LIMIT} entries")));
                }
                let path = if place.is_root() { name.into() } else { path.join(name) };
                if stat.kind == EntryType::Symlink {
                    let target = self.shared.resolve(&path, LastLink::Follow);
                    stat = target.ok().and_then(|target| target.stat).unwrap_or(stat);
                }
                entries.push(stat.entry(path));
            }
            entries.sort_unstable_by(|a, b| a.name.as_os_str().cmp(b.name.as_os_str()));
            Ok(entries)
        })
    }

    /// Describes what `path` leads to.
    pub fn info(&self, path: impl AsRef<Path>) -> Result<Entry> {
        self.look("info", path.as_ref(), |place| Ok(place.existing()?.entry(place.path.clone())))
    }

    /// Whether `path` leads to something, of the type `kind` if one is given.
    ///
    /// A path that is hidden or outside is an error, whether or not anything is there.
    pub fn exists(&self, path: impl AsRef<Path>, kind: Option<EntryType>) -> Result<bool> {
        let path = path.as_ref();
        let found = match self.find(path) {
            Ok(place) => Ok(place.stat.is_some_and(|stat| kind.is_none_or(|it| it == stat.kind))),
            Err(Error::NotDirectory { .. }) => Ok(false),
            Err(error) => Err(error),
        };
        self.recorded(Record::new("exists").path(path), found)
    }

    /// The unified diff from one file to another; empty if they are the same.
    pub fn diff(&self, old: impl AsRef<Path>, new: impl AsRef<Path>) -> Result<String> {
        let (old, new) = (old.as_ref(), new.as_ref());
        let side = |path: &Path| {
            let place = self.find(path)?;
            let bytes = load(&place, 0, None, |size| match size {
                ..=DIFF_LIMIT => Ok(()),
                _ => Err(Error::too_large(path, format!("is over {} MiB", DIFF_LIMIT >> 20))),
            })?;
            Ok((place.path.to_string_lossy().into_owned(), bytes))
        };
        let compare = || {
            let (old, new) = (side(old)?, side(new)?);
            Ok(patch::diff(&old.0, &new.0, &old.1, &new.1))
        };
        self.recorded(Record::new("diff").path(old).destination(new), compare())
    }

    fn find(&self, path: &Path) -> Result<Place> {
        self.settle()?;
        self.shared.resolve(path, LastLink::Follow)
    }

    pub(super) fn look<T>(
        &self,
        action: &str,
        path: &Path,
        at: impl FnOnce(&Place) -> Result<T>,
    ) -> Result<T> {
        match self.find(path) {
            Ok(place) => self.recorded(Record::new(action).path(&place.path), at(&place)),
            Err(error) => self.recorded(Record::new(action).path(path), Err(error)),
        }
    }

    fn recorded<T>(&self, record: Record, result: Result<T>) -> Result<T> {
        self.record(match &result {
            Ok(_) => record,
            Err(error) => record.failed(error),
        });
        result
    }
}

/// A range of the file in `place`.
pub(super) fn contents(place: &Place, offset: u64, length: Option<u64>) -> Result<Vec<u8>> {
    load(place, offset, length, |_| Ok(()))
}

fn load(
    place: &Place,
    offset: u64,
    length: Option<u64>,
    admit: impl FnOnce(u64) -> Result<()>,
) -> Result<Vec<u8>> {
    let (mut file, stat) = place.open()?;
    let size = stat.size.saturating_sub(offset).min(length.unwrap_or(u64::MAX));
    admit(size)?;
    if size > READ_LIMIT {
        return Err(Error::too_large(&place.path, "is over 1 GiB; read it in ranges"));
    }
    if offset > 0 && size > 0 {
        file.seek(SeekFrom::Start(offset)).at(&place.path)?;
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).at(&place.path)?;
    Ok(bytes)
}
