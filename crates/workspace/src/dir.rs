//! An open directory: all that the workspace asks of the system.
//!
//! Every call takes one name, never a path, and follows no link. Another platform replaces this
//! module and `attributes`, and nothing else.

use std::ffi::{OsStr, OsString};
use std::fs::{File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, RenameFlags, SeekFrom};
use rustix::io::Errno;

use super::entry::{EntryType, Stat};

/// Whether [`Dir::try_lock`] keeps other processes out.
pub const HAS_LOCKS: bool = true;

#[derive(Debug)]
pub struct Dir(cap_std::fs::Dir);

/// Held while the workspace is being changed.
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough if another thread has forked meanwhile.
        let _ = self.0.unlock();
    }
}

impl Dir {
    /// Opens the root of a workspace, and says where it really is.
    pub fn open_root(path: &Path) -> io::Result<(Self, PathBuf)> {
        let path = path.canonicalize()?;
        Ok((Self(cap_std::fs::Dir::open_ambient_dir(&path, cap_std::ambient_authority())?), path))
    }

    fn open(&self, name: &OsStr, flags: OFlags, mode: u32) -> io::Result<File> {
        // Should a FIFO take a file's place after the check, opening it must not hang.
        let always = OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        Ok(rustix::fs::openat(&self.0, name, flags | always, Mode::from_raw_mode(mode))?.into())
    }

    /// Fails with `NotADirectory` on a link.
    pub fn open_dir(&self, name: &OsStr) -> io::Result<Self> {
        let file = self.open(name, OFlags::PATH | OFlags::DIRECTORY, 0)?;
        Ok(Self(cap_std::fs::Dir::from_std_file(file)))
    }

    pub fn open_to_read(&self, name: &OsStr) -> io::Result<(File, Stat)> {
        with_stat(self.open(name, OFlags::RDONLY, 0)?)
    }

    pub fn open_to_append(&self, name: &OsStr) -> io::Result<(File, Stat)> {
        with_stat(self.open(name, OFlags::WRONLY | OFlags::APPEND, 0)?)
    }

    /// Makes a new file with `mode`, less the umask.
    pub fn create(&self, name: &OsStr, mode: u32) -> io::Result<File> {
        self.open(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode & 0o777)
    }

    pub fn create_dir(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        Ok(rustix::fs::mkdirat(&self.0, name, Mode::from_raw_mode(mode & 0o777))?)
    }

    pub fn stat(&self, name: &OsStr) -> io::Result<Stat> {
        Ok(convert(rustix::fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    /// A rename would replace even a read-only file, so callers check this first.
    pub fn check_writable(&self, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::accessat(&self.0, name, Access::WRITE_OK, AtFlags::EACCESS)?)
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        Ok(self.0.entries()?.map(|entry| Ok(entry?.file_name())))
    }

    /// The names with their types, at no further call for each. Those that vanish are left out.
    #[cfg(unix)]
    pub fn typed_names(
        &self,
    ) -> io::Result<impl Iterator<Item = io::Result<(OsString, EntryType)>>> {
        let entries = rustix::fs::Dir::new(self.open(".".as_ref(), OFlags::RDONLY, 0)?)?;
        Ok(entries.filter_map(|entry| {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => return Some(Err(error.into())),
            };
            let name =
                <OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => return None,
                FileType::Unknown => self.stat(name).ok()?.kind,
                known => entry_type(known),
            };
            Some(Ok((name.into(), kind)))
        }))
    }

    /// Fails with `InvalidInput` on anything but a link.
    pub fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        self.0.read_link_contents(name)
    }

    pub fn symlink(&self, target: &Path, name: &OsStr) -> io::Result<()> {
        self.0.symlink_contents(target, name)
    }

    /// Refuses a link that could not be removed again: to another's file in a sticky directory.
    pub fn hard_link(&self, name: &OsStr, new_name: &OsStr) -> io::Result<()> {
        let dir = rustix::fs::fstat(&self.0)?;
        if Mode::from_raw_mode(dir.st_mode).contains(Mode::SVTX) {
            let file = rustix::fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?;
            if ![0, dir.st_uid, file.st_uid].contains(&rustix::process::geteuid().as_raw()) {
                return Err(Errno::PERM.into());
            }
        }
        self.0.hard_link(name, &self.0, new_name)
    }

    pub fn rename(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        self.0.rename(name, &to.0, new_name)
    }

    /// Like [`Self::rename`], but replaces nothing.
    pub fn rename_new(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        match rustix::fs::renameat_with(&self.0, name, &to.0, new_name, RenameFlags::NOREPLACE) {
            // Network filesystems lack the flag.
            Err(Errno::INVAL) if to.stat(new_name).is_err() => self.rename(name, to, new_name),
            result => Ok(result?),
        }
    }

    /// Swaps two entries in one step, even a file and a directory.
    pub fn exchange(&self, name: &OsStr, other: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat_with(&self.0, name, &self.0, other, RenameFlags::EXCHANGE)?)
    }

    pub fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        self.0.remove_file(name)
    }

    pub fn remove_dir(&self, name: &OsStr) -> io::Result<()> {
        self.0.remove_dir(name)
    }

    pub fn remove_tree(&self, name: &OsStr) -> io::Result<()> {
        self.0.remove_dir_all(name)
    }

    /// Makes changes to this directory's entries survive a power cut.
    pub fn sync(&self) -> io::Result<()> {
        self.open(".".as_ref(), OFlags::RDONLY, 0)?.sync_all()
    }

    /// Takes the lock that all processes changing this tree share, unless one has it.
    pub fn try_lock(&self) -> io::Result<Option<Lock>> {
        let file = self.open(".".as_ref(), OFlags::RDONLY, 0)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl std::os::fd::AsFd for Dir {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The first stretch of `file` from `offset` on that is no hole.
pub fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start..rustix::fs::seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn with_stat(file: File) -> io::Result<(File, Stat)> {
    let stat = convert(rustix::fs::fstat(&file)?);
    Ok((file, stat))
}

fn convert(stat: rustix::fs::Stat) -> Stat {
    Stat {
        kind: entry_type(FileType::from_raw_mode(stat.st_mode)),
        size: stat.st_size.unsigned_abs(),
        modified: time(stat.st_mtime, stat.st_mtime_nsec as _),
        changed: time(stat.st_ctime, stat.st_ctime_nsec as _),
        mode: stat.st_mode & 0o7777,
        inode: stat.st_ino,
        has_holes: stat.st_blocks.saturating_mul(512) < stat.st_size,
        has_other_names: stat.st_nlink > 1,
    }
}

fn time(seconds: i64, nanoseconds: u32) -> SystemTime {
    let distance = Duration::from_secs(seconds.unsigned_abs());
    let second = match seconds {
        0.. => UNIX_EPOCH.checked_add(distance),
        _ => UNIX_EPOCH.checked_sub(distance),
    };
    second.unwrap_or(UNIX_EPOCH) + Duration::new(0, nanoseconds)
}

fn entry_type(kind: FileType) -> EntryType {
    match kind {
        FileType::RegularFile => EntryType::File,
        FileType::Directory => EntryType::Directory,
        FileType::Symlink => EntryType::Symlink,
        _ => EntryType::Other,
    }
}
