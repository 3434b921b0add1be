//! Reads git's objects, and gives out only those whose hash is their name.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use miniz_oxide::inflate::stream::{self, InflateState};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::time::{ClockId, clock_getres};
use sandbox_sys::handle::{by_handle, open_without_links};
use sandbox_sys::status::is_local_disk;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::pack::Pack;

pub const MAX_OBJECT_BYTES: usize = 8 << 20;
/// For all that is read and unpacked. It bounds both the time and the caches.
const BUDGET_BYTES: usize = 256 << 20;
const MAX_DIRECTORIES: usize = 8;
/// Each holds a descriptor. Git joins its packs once it has 50.
const MAX_PACKS: usize = 100;

pub type Id = Vec<u8>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Commit,
    Tree,
    Blob,
    Tag,
}

pub struct Object {
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

pub struct Objects {
    /// The repository's own, and its alternates.
    directories: Vec<PathBuf>,
    packs: Vec<Pack>,
    since: SystemTime,
    known: HashMap<Id, Option<Arc<Object>>>,
    budget: usize,
}

impl Objects {
    pub fn open(directory: &Path, since: SystemTime) -> Self {
        let (directories, packs, known) = Default::default();
        let mut objects = Self { directories, packs, since, known, budget: BUDGET_BYTES };
        let mut pending = VecDeque::from([directory.to_owned()]);
        while objects.directories.len() < MAX_DIRECTORIES
            && let Some(directory) = pending.pop_front()
        {
            objects.add(&directory);
            pending.extend(alternates(&directory, since).unwrap_or_default());
        }
        objects
    }

    /// Looks in `directory` too, but not in its alternates.
    pub fn add(&mut self, directory: &Path) {
        let entries = fs::read_dir(directory.join("pack")).into_iter().flatten();
        let paths = entries.take(10 * MAX_PACKS).flatten().map(|entry| entry.path());
        let indexes = paths.filter(|path| path.extension() == Some("idx".as_ref()));
        let room = MAX_PACKS - self.packs.len();
        self.packs.extend(indexes.filter_map(|path| Pack::open(&path)).take(room));
        self.directories.push(directory.into());
    }

    pub fn read(&mut self, id: &Id) -> Option<Arc<Object>> {
        if !self.known.contains_key(id) {
            let object = self.find(id);
            self.known.insert(id.clone(), object);
        }
        self.known.get(id)?.clone()
    }

    /// Whether a file from before the run has the object's name, or lists it.
    pub fn is_old(&self, id: &Id) -> bool {
        let is_old = |file: &File| is_older(file, self.since);
        // The age is asked for last, so that it covers what was read.
        self.packs.iter().any(|pack| pack.offset(id).is_some() && is_old(&pack.index))
            || self.directories.iter().filter_map(|it| open_loose(it, id)).any(|it| is_old(&it))
    }

    fn find(&mut self, id: &Id) -> Option<Arc<Object>> {
        let is_genuine = |object: &Arc<Object>| hash(id.len(), object.kind, &object.bytes) == *id;
        for pack in &mut self.packs {
            if let Some(object) = pack.read(id, &mut self.budget).filter(is_genuine) {
                return Some(object);
            }
        }
        let files = self.directories.iter().filter_map(|directory| open_loose(directory, id));
        files.filter_map(|file| read_loose(&file, &mut self.budget)).find(is_genuine)
    }
}

impl Kind {
    /// In the order of their numbers in a pack.
    pub const ALL: [Self; 4] = [Self::Commit, Self::Tree, Self::Blob, Self::Tag];

    fn word(self) -> &'static str {
        match self {
            Self::Commit => "commit",
            Self::Tree => "tree",
            Self::Blob => "blob",
            Self::Tag => "tag",
        }
    }
}

/// An object's name: by SHA-256 if names have 32 bytes, otherwise by SHA-1.
pub fn hash(id_bytes: usize, kind: Kind, bytes: &[u8]) -> Id {
    let head = format!("{} {}\0", kind.word(), bytes.len());
    if id_bytes == 32 {
        Sha256::new().chain_update(head).chain_update(bytes).finalize().to_vec()
    } else {
        Sha1::new().chain_update(head).chain_update(bytes).finalize().to_vec()
    }
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn parse_id(hex: &[u8]) -> Option<Id> {
    if hex.len() != 40 && hex.len() != 64 {
        return None;
    }
    let digit = |byte| char::from(byte).to_digit(16);
    hex.chunks(2).map(|pair| Some((digit(pair[0])? << 4 | digit(pair[1])?) as u8)).collect()
}

/// Only a regular file, and through no link.
pub fn open(path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(open_without_links(CWD, path, flags, Mode::empty()).ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

/// The last `limit` bytes.
pub fn read_tail(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let (mut file, mut bytes) = (open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(limit))).ok()?;
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The zlib stream that starts at `offset`.
pub fn inflate(file: &File, mut offset: u64, budget: &mut usize) -> Option<Vec<u8>> {
    let mut state = InflateState::new_boxed(DataFormat::Zlib);
    let (mut input, mut output, mut bytes) = ([0; 1024], [0; 4096], Vec::new());
    while bytes.len() <= MAX_OBJECT_BYTES {
        let length = file.read_at(&mut input, offset).ok()?;
        let step = stream::inflate(&mut state, &input[..length], &mut output, MZFlush::None);
        *budget = budget.checked_sub(step.bytes_written.max(input.len()))?;
        bytes.extend(&output[..step.bytes_written]);
        offset += step.bytes_consumed as u64;
        if step.status.ok()? == MZStatus::StreamEnd {
            return Some(bytes);
        }
    }
    None
}

fn is_older(file: &File, since: SystemTime) -> bool {
    let Ok(status) = file.metadata() else { return false };
    // Some file systems stamp in whole seconds, and some from a clock that lags ours by a tick.
    let lag = match status.ctime_nsec() {
        0 => Duration::from_secs(2),
        _ if is_local_disk(&by_handle(file)) => Duration::ZERO,
        _ => clock_getres(ClockId::RealtimeCoarse).try_into().unwrap_or(Duration::MAX),
    };
    let changed = Duration::new(status.ctime() as u64, status.ctime_nsec() as u32);
    since.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|it| changed.saturating_add(lag) < it)
}

/// None from a new list, which could pass off any old repository as this one's past.
fn alternates(directory: &Path, since: SystemTime) -> Option<Vec<PathBuf>> {
    let (file, mut bytes) = (open(&directory.join("info/alternates"))?, Vec::new());
    (&file).take(4096).read_to_end(&mut bytes).ok()?;
    let lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let paths = lines.map(|line| directory.join(OsStr::from_bytes(line)));
    is_older(&file, since).then(|| paths.collect())
}

fn open_loose(directory: &Path, id: &Id) -> Option<File> {
    let hex = hex(id);
    let (first, rest) = hex.split_at_checked(2)?;
    open(&directory.join(first).join(rest))
}

fn read_loose(file: &File, budget: &mut usize) -> Option<Arc<Object>> {
    let mut head = inflate(file, 0, budget)?;
    let bytes = head.split_off(head.iter().position(|&byte| byte == 0)? + 1);
    let kind = Kind::ALL.into_iter().find(|kind| head.starts_with(kind.word().as_bytes()))?;
    Some(Arc::new(Object { kind, bytes }))
}
