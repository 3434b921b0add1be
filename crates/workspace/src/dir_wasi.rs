//! `dir.rs` for WASI, on `std::fs`.
//!
//! A directory is a path here, so checking a name and using it are two steps. If another process
//! swaps names in between, only the host's preopened directory still confines us.
//! WASI has no modes, owners or locks.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use super::entry::{EntryType, Stat};

pub const HAS_LOCKS: bool = false;

#[derive(Debug)]
pub struct Dir(PathBuf);

pub struct Lock;

impl Dir {
    pub fn open_root(path: &Path) -> io::Result<(Self, PathBuf)> {
        // Not every WASI libc has `realpath`.
        if !path.has_root() || path.components().any(|part| part == Component::ParentDir) {
            return Err(io::Error::other("the root must be an absolute path without `..`"));
        }
        let path: PathBuf = path.components().collect();
        fs::read_dir(&path)?;
        Ok((Self(path.clone()), path))
    }

    pub fn open_dir(&self, name: &OsStr) -> io::Result<Self> {
        if !self.stat(name)?.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        Ok(Self(self.0.join(name)))
    }

    pub fn open_to_read(&self, name: &OsStr) -> io::Result<(File, Stat)> {
        with_stat(File::open(self.0.join(name))?)
    }

    pub fn open_to_append(&self, name: &OsStr) -> io::Result<(File, Stat)> {
        with_stat(File::options().append(true).open(self.0.join(name))?)
    }

    pub fn create(&self, name: &OsStr, mode: u32) -> io::Result<File> {
        check_mode(mode)?;
        File::create_new(self.0.join(name))
    }

    pub fn create_dir(&self, name: &OsStr, _mode: u32) -> io::Result<()> {
        fs::create_dir(self.0.join(name))
    }

    pub fn stat(&self, name: &OsStr) -> io::Result<Stat> {
        convert(&fs::symlink_metadata(self.0.join(name))?)
    }

    pub fn check_writable(&self, name: &OsStr) -> io::Result<()> {
        self.open_to_append(name).map(drop)
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        Ok(fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name())))
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        fs::read_link(self.0.join(name))
    }

    #[expect(deprecated, reason = "its successor for WASI is not stable")]
    pub fn symlink(&self, target: &Path, name: &OsStr) -> io::Result<()> {
        fs::soft_link(target, self.0.join(name))
    }

    /// Hosts and C libraries that make no links fail in many ways.
    pub fn hard_link(&self, name: &OsStr, new_name: &OsStr) -> io::Result<()> {
        fs::hard_link(self.0.join(name), self.0.join(new_name))
            .map_err(|error| io::Error::new(ErrorKind::Unsupported, error))
    }

    pub fn rename(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        fs::rename(self.0.join(name), to.0.join(new_name))
    }

    pub fn rename_new(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        match to.stat(new_name) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => self.rename(name, to, new_name),
        }
    }

    pub fn exchange(&self, name: &OsStr, other: &OsStr) -> io::Result<()> {
        let aside = OsString::from_iter([name, ".aside".as_ref()]);
        self.rename(other, self, &aside)?;
        if let Err(error) = self.rename(name, self, other) {
            let _ = self.rename(&aside, self, other);
            return Err(error);
        }
        self.rename(&aside, self, name)
    }

    pub fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    pub fn remove_dir(&self, name: &OsStr) -> io::Result<()> {
        fs::remove_dir(self.0.join(name))
    }

    pub fn remove_tree(&self, name: &OsStr) -> io::Result<()> {
        fs::remove_dir_all(self.0.join(name))
    }

    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    pub fn try_lock(&self) -> io::Result<Option<Lock>> {
        Ok(Some(Lock))
    }
}

/// WASI does not tell where holes are.
pub fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    let size = file.metadata()?.len();
    Ok(if offset < size { Some(offset..size) } else { None })
}

/// No [`Stat`] has an executable bit, so one in `mode` is what a patch asked for.
pub fn check_mode(mode: u32) -> io::Result<()> {
    match mode & 0o111 {
        0 => Ok(()),
        _ => Err(io::Error::other("WASI cannot make a file executable; leave the mode out")),
    }
}

fn with_stat(file: File) -> io::Result<(File, Stat)> {
    let has_other_names = sandbox_sys::wasi::link_count(&file)? > 1;
    let stat = Stat { has_other_names, ..convert(&file.metadata()?)? };
    Ok((file, stat))
}

fn convert(metadata: &Metadata) -> io::Result<Stat> {
    Ok(Stat {
        kind: match metadata.file_type() {
            kind if kind.is_file() => EntryType::File,
            kind if kind.is_dir() => EntryType::Directory,
            kind if kind.is_symlink() => EntryType::Symlink,
            _ => EntryType::Other,
        },
        size: metadata.len(),
        modified: metadata.modified()?,
        changed: metadata.modified()?,
        mode: 0o666,
        inode: 0,
        has_holes: false,
        // Known only for an open file.
        has_other_names: true,
    })
}
