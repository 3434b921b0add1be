//! The directories as earlier runs listed them, so that a start need not read them all again.
//!
//! Every change to a directory's entries sets its change time, which no command can set back. So a
//! listing holds for as long as the device, the inode and that time are the same.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Stat, StatxAttributes, StatxFlags};
use sandbox_sys::status::is_local_disk;

use crate::plan::planner::read_up_to;
use crate::{Plan, dirs};

/// In our state, with a file for each workspace.
pub const LISTINGS: &str = "listings";
/// Records follow: a [`Stamp`], four bytes of length, and the entries.
/// An entry is one byte for its type, one for the length of its name, and the name.
/// A checksum ends the file.
const FORMAT: &[u8] = b"sandbox listings 1\n";
/// A workspace with more is read at each start.
const MAX_BYTES: usize = 64 << 20;
/// Reading fewer directories costs less than saving them.
const WORTH_SAVING: usize = 100;

/// A directory's inode, device, and change time in seconds and nanoseconds.
type Stamp = [u8; 32];

/// The default one has no listings and keeps none.
#[derive(Default)]
pub struct Listings {
    /// The file, and after it the records of this run.
    bytes: Vec<u8>,
    file_length: usize,
    /// By inode.
    records: HashMap<u64, Record>,
    new_records: usize,
    /// That of the workspace, if its times can be trusted.
    device: Option<u64>,
}

struct Record {
    place: Range<usize>,
    /// Whether the walk has met the directory.
    is_current: bool,
}

impl Plan {
    /// The file of listings, and what it should hold, if that has changed enough.
    pub fn new_listings(&self) -> Option<(PathBuf, &[u8])> {
        Some((file(&self.workspace.root)?, self.new_listings.as_deref()?))
    }
}

impl Listings {
    /// A file that cannot be read or understood only means that every directory is read.
    pub fn load(workspace: &Path) -> Self {
        let device = fs::stat(workspace).ok().filter(|_| is_local_disk(workspace));
        let Some((status, file)) = device.zip(file(workspace)) else { return Self::default() };
        let bytes = File::open(file).and_then(|file| read_up_to(file, MAX_BYTES as u64));
        Self::parse(bytes.unwrap_or_default(), status.st_dev)
    }

    pub(super) fn parse(bytes: Vec<u8>, device: u64) -> Self {
        let (records, device) = (records(&bytes).unwrap_or_default(), Some(device));
        Self { file_length: bytes.len(), bytes, records, device, new_records: 0 }
    }

    /// Whether no earlier run has left any.
    pub fn is_empty(&self) -> bool {
        self.file_length == 0
    }

    /// The entries of the directory with this `status`, if they are known.
    pub fn get(&mut self, status: &Stat) -> Option<impl Iterator<Item = (&[u8], FileType)>> {
        let record = self.records.get_mut(&status.st_ino)?;
        let listing = self.bytes[record.place.clone()].strip_prefix(&stamp(status))?;
        record.is_current = true;
        Some(entries(&listing[4..]))
    }

    /// Keeps a `listing` of [`encode`]d entries. The `status` must have been taken before it, and
    /// be so old that a further change would get a later time.
    pub fn add(&mut self, directory: &OwnedFd, status: &Stat, listing: &[u8]) {
        // Its names change when it is unlocked, and its time does not.
        let is_plain = || {
            let found = fs::statx(directory, c"", AtFlags::EMPTY_PATH, StatxFlags::empty());
            found.is_ok_and(|it| !it.stx_attributes.contains(StatxAttributes::ENCRYPTED))
        };
        let start = self.bytes.len();
        let has_room = start - self.file_length + listing.len() < MAX_BYTES;
        if self.device == Some(status.st_dev) && has_room && is_plain() {
            self.bytes.extend(stamp(status));
            self.bytes.extend((listing.len() as u32).to_le_bytes());
            self.bytes.extend(listing);
            let record = Record { place: start..self.bytes.len(), is_current: true };
            self.records.insert(status.st_ino, record);
            self.new_records += 1;
        }
    }

    pub fn into_new_file(self) -> Option<Vec<u8>> {
        if self.new_records < WORTH_SAVING {
            return None;
        }
        let mut file = FORMAT.to_vec();
        for Record { place, is_current } in self.records.into_values() {
            if is_current {
                file.extend(&self.bytes[place]);
            }
        }
        file.extend(checksum(&file));
        Some(file).filter(|file| file.len() <= MAX_BYTES)
    }
}

/// Adds an entry to `listing`, and says whether it could.
pub fn encode(listing: &mut Vec<u8>, name: &[u8], kind: FileType) -> bool {
    let Ok(length) = u8::try_from(name.len()) else { return false };
    listing.extend([(kind.as_raw_mode() >> 12) as u8, length]);
    listing.extend(name);
    true
}

fn entries(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], FileType)> {
    std::iter::from_fn(move || {
        let &[kind, length] = rest.split_off(..2)? else { return None };
        Some((rest.split_off(..length.into())?, FileType::from_raw_mode(u32::from(kind) << 12)))
    })
}

fn records(bytes: &[u8]) -> Option<HashMap<u64, Record>> {
    let (bytes, _) = bytes.split_last_chunk().filter(|(bytes, sum)| checksum(bytes) == **sum)?;
    let (mut rest, mut records) = (bytes.strip_prefix(FORMAT)?, HashMap::new());
    while !rest.is_empty() {
        let start = bytes.len() - rest.len();
        let inode = u64::from_le_bytes(*rest.split_off(..size_of::<Stamp>())?.first_chunk()?);
        let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        rest.split_off(..length as usize)?;
        records.insert(inode, Record { place: start..bytes.len() - rest.len(), is_current: false });
    }
    Some(records)
}

/// A build with another standard library may find another, and then lists the directories afresh.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish().to_le_bytes()
}

fn stamp(status: &Stat) -> Stamp {
    let numbers = [status.st_ino, status.st_dev, status.st_ctime as u64, status.st_ctime_nsec];
    let mut stamp = Stamp::default();
    stamp.copy_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
    stamp
}

fn file(workspace: &Path) -> Option<PathBuf> {
    Some(dirs::state().ok()?.join(LISTINGS).join(dirs::path_id(workspace)))
}
