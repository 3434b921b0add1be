//! Reads one directory for the walk: by a few names, from an earlier listing, or whole.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;
use sandbox_guard::FileKind;
use sandbox_sys::handle::open_without_links;

use super::listings::{Listings, encode};

pub type Entry = (Vec<u8>, FileKind);

/// A directory, with the entries that match or may lead to a match.
pub struct Directory {
    /// Only one with no directory among those can do without.
    pub handle: Option<OwnedFd>,
    pub inode: u64,
    pub entries: Vec<Entry>,
}

pub struct Lister<'a> {
    listings: &'a mut Listings,
    /// Directories that changed since then may change again without getting another time.
    settled: i64,
    buffer: Box<[MaybeUninit<u8>]>,
}

impl Directory {
    /// The directory `name` in `parent`, with those of `names` that it has.
    pub fn look_up(parent: BorrowedFd, name: &Path, names: BTreeSet<&[u8]>) -> Result<Self, Errno> {
        let handle = open(parent, name, OFlags::PATH)?;
        let inode = fs::fstat(&handle)?.st_ino;
        let candidates = names.into_iter().map(|name| (name.to_vec(), FileType::Unknown));
        Self::new(Some(handle), inode, candidates.collect())
    }

    fn new(
        handle: Option<OwnedFd>,
        inode: u64,
        candidates: Vec<(Vec<u8>, FileType)>,
    ) -> Result<Self, Errno> {
        let mut entries = Vec::with_capacity(candidates.len());
        for (name, mut kind) in candidates {
            if let (FileType::Unknown, Some(directory)) = (kind, &handle) {
                kind = match fs::statat(directory, name.as_slice(), AtFlags::SYMLINK_NOFOLLOW) {
                    Err(Errno::NOENT) => continue,
                    stat => FileType::from_raw_mode(stat?.st_mode),
                };
            }
            let kind = match kind {
                FileType::Directory => FileKind::Directory,
                FileType::Symlink => FileKind::Link,
                _ => FileKind::File,
            };
            entries.push((name, kind));
        }
        Ok(Self { handle, inode, entries })
    }
}

impl<'a> Lister<'a> {
    pub fn new(listings: &'a mut Listings, settled: i64) -> Self {
        Self { listings, settled, buffer: Box::new_uninit_slice(32 << 10) }
    }

    /// The directory `name` in `parent`, with each entry that `matters`.
    pub fn list(
        &mut self,
        parent: BorrowedFd,
        name: &Path,
        matters: impl Fn(&[u8], FileType) -> bool,
    ) -> Result<Directory, Errno> {
        let mut candidates = Vec::new();
        let mut consider = |name: &[u8], kind| {
            if matters(name, kind) {
                candidates.push((name.to_vec(), kind));
            }
        };
        if !self.listings.is_empty()
            && let Ok(status) = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
            && let Some(listing) = self.listings.get(&status)
        {
            listing.for_each(|(name, kind)| consider(name, kind));
            let may_go_on =
                candidates.iter().any(|it| matches!(it.1, FileType::Directory | FileType::Unknown));
            let handle = may_go_on.then(|| open(parent, name, OFlags::PATH)).transpose()?;
            return Directory::new(handle, status.st_ino, candidates);
        }
        let handle = open(parent, name, OFlags::RDONLY)?;
        let status = fs::fstat(&handle)?;
        let (mut entries, mut listing) = (RawDir::new(&handle, &mut self.buffer), Vec::new());
        let mut can_keep = status.st_ctime < self.settled;
        while let Some(entry) = entries.next().transpose()? {
            let (name, kind) = (entry.file_name().to_bytes(), entry.file_type());
            if !matches!(name, b"." | b"..") {
                consider(name, kind);
                can_keep = can_keep && encode(&mut listing, name, kind);
            }
        }
        if can_keep {
            self.listings.add(&handle, &status, &listing);
        }
        Directory::new(Some(handle), status.st_ino, candidates)
    }
}

fn open(parent: BorrowedFd, name: &Path, how: OFlags) -> Result<OwnedFd, Errno> {
    open_without_links(parent, name, OFlags::DIRECTORY | how, Mode::empty())
}
