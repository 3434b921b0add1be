//! The one reader of git's index, versions 2 to 4. A command may have written the file.

#[cfg(test)]
mod tests;
mod write;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use memchr::{memchr, memchr_iter};
use rustix::fs::{CWD, Mode, OFlags};
use sandbox_sys::handle::open_without_links;
use sha2::{Digest, Sha256};

pub use self::write::write;
use super::history::hex;
use crate::plan::planner::read_up_to;

/// The mode of a submodule.
pub const SUBMODULE: u32 = 0o160000;
const MAX_BYTES: u64 = 256 << 20;
const MAX_NAME: usize = 4096;
const MAX_EXTENSIONS: usize = 64;
/// The length of an object's name, with SHA-1 and with SHA-256.
const HASH_BYTES: [usize; 2] = [20, 32];
/// Ten numbers from `stat` begin each entry.
const STAT_BYTES: usize = 40;
/// Where the mode is among them.
const MODE: usize = 24;
/// In an entry's flags: two more bytes of flags follow.
const EXTENDED: u16 = 0x4000;
/// In an entry's flags: the length of its name, or this if it is longer.
const NAME_LENGTH: u16 = 0xfff;
/// In the further flags: a sparse checkout leaves the file out.
const SKIP_WORKTREE: u16 = 0x4000;

/// Where an index is, and the work tree that it describes.
#[derive(Debug, Clone)]
pub struct Index {
    pub file: PathBuf,
    pub top: PathBuf,
    /// Whether it is writable, and may list files that the command cannot open.
    pub lists_closed_files: bool,
}

/// A file as git last saw it.
#[derive(Debug, Clone)]
pub struct Tracked {
    /// From the top of the work tree, without `..`.
    pub path: PathBuf,
    pub mode: u32,
    pub size: u32,
    /// Since the epoch.
    pub modified: Duration,
    /// The name of the staged object: 20 bytes, or 32 with SHA-256.
    pub object: Vec<u8>,
    /// The flags as they are stored, with the stage of a merge, and the further flags.
    pub flags: [u16; 2],
}

/// An index in memory. An entry is decoded only when it is asked for.
#[derive(Debug, Clone, Default)]
pub struct Entries {
    /// The file, and after it the names that version 4 abbreviates.
    bytes: Vec<u8>,
    hash_bytes: usize,
    places: Vec<Place>,
    /// Each with its signature and length.
    extensions: Vec<Range<usize>>,
}

/// Where the parts of an entry lie in [`Entries::bytes`].
#[derive(Debug, Clone)]
struct Place {
    head: u32,
    name: Range<u32>,
}

/// What an index holds.
pub struct Contents {
    /// The files that git expects in the work tree.
    pub tracked: Vec<Tracked>,
    /// A hash of the staged names, modes, objects and flags, which `git status` leaves as it is.
    /// Reviews store it. `None` if an extension changes what the entries mean.
    pub digest: Option<[u8; 32]>,
}

impl Index {
    /// That of the work tree `top`, whose own files git keeps in `git_dir`.
    pub fn of(top: &Path, git_dir: &Path) -> Self {
        Self { file: git_dir.join("index"), top: top.into(), lists_closed_files: false }
    }

    pub fn open(&self) -> io::Result<File> {
        open(&self.file)
    }

    /// Every entry, also those that a sparse checkout leaves out. A sparse index has one of mode
    /// `0o040000` for a whole directory. Empty without an index, `None` if it is not understood.
    pub fn entries(&self) -> Option<Vec<Tracked>> {
        Some(self.read()?.all())
    }

    /// The same, sorted by path and not yet decoded.
    pub fn read(&self) -> Option<Entries> {
        let mut entries = match read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Entries::default(),
            bytes => Entries::parse(bytes.ok()?)?,
        };
        let mut link = None;
        for (signature, data) in entries.extensions() {
            match signature {
                b"link" => link = Some(data.split_at_checked(entries.hash_bytes)?),
                b"sdir" => {}
                _ if is_optional(signature) => {}
                _ => return None,
            }
        }
        if let Some((name, bitmaps)) = link.filter(|(name, _)| name.iter().any(|&byte| byte != 0)) {
            let bytes = read(&self.file.with_file_name(format!("sharedindex.{}", hex(name))));
            entries = Entries::parse(bytes.ok()?)?.join(&entries, bitmaps)?;
        }
        // Git keeps them so, but a command may have written the index.
        let Entries { bytes, places, .. } = &mut entries;
        places.sort_by_key(|place| place.name(bytes));
        Some(entries)
    }

    /// Like [`Self::entries`], for an index that is neither split nor sparse. With the length of its hashes.
    pub fn plain_entries(&self) -> Option<(Vec<Tracked>, usize)> {
        let entries = Entries::parse(read(&self.file).ok()?)?;
        entries.is_plain().then(|| (entries.all(), entries.hash_bytes))
    }
}

impl Entries {
    /// The first one with this `path`.
    pub fn find(&self, path: &Path) -> Option<Tracked> {
        let wanted = path.as_os_str().as_bytes();
        let at = self.places.partition_point(|place| place.name(&self.bytes) < wanted);
        let place = self.places.get(at).filter(|place| place.name(&self.bytes) == wanted)?;
        Some(self.decode(place))
    }

    /// The paths of the submodules.
    pub fn gitlinks(&self) -> Vec<PathBuf> {
        let is_gitlink = |place: &&Place| number(self.head(place), MODE) == Some(SUBMODULE);
        self.places.iter().filter(is_gitlink).map(|place| self.decode(place).path).collect()
    }

    fn parse(mut bytes: Vec<u8>) -> Option<Self> {
        // The file does not say which hash it uses, but only one makes its lengths add up.
        let mut entries = HASH_BYTES.into_iter().find_map(|it| scan(&bytes, it))?;
        bytes.append(&mut entries.bytes);
        Some(Self { bytes, ..entries })
    }

    fn all(&self) -> Vec<Tracked> {
        self.places.iter().map(|place| self.decode(place)).collect()
    }

    /// What comes before the entry's name.
    fn head(&self, place: &Place) -> &[u8] {
        let rest = &self.bytes[place.head as usize..];
        &rest[..head_length(rest, self.hash_bytes).unwrap_or_default()]
    }

    fn decode(&self, place: &Place) -> Tracked {
        let head = self.head(place);
        let field = |at| number(head, at).unwrap_or_default();
        let flags = STAT_BYTES + self.hash_bytes;
        Tracked {
            path: OsStr::from_bytes(place.name(&self.bytes)).into(),
            mode: field(MODE),
            size: field(36),
            modified: Duration::new(field(8).into(), field(12)),
            object: head[STAT_BYTES..flags].to_vec(),
            flags: [flags, flags + 2].map(|at| short(head, at).unwrap_or_default()),
        }
    }

    /// The signature and the data of each.
    fn extensions(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.extensions.iter().map(|it| &self.bytes[it.clone()]).map(|it| (&it[..4], &it[8..]))
    }

    fn is_plain(&self) -> bool {
        self.extensions().all(|(signature, _)| is_optional(signature))
    }

    /// Lays a `split` index on the shared one. Its first entries have no names, and replace shared
    /// ones in turn.
    fn join(mut self, split: &Self, mut bitmaps: &[u8]) -> Option<Self> {
        if split.hash_bytes != self.hash_bytes {
            return None;
        }
        let (shared, shift) = (std::mem::take(&mut self.places), self.bytes.len() as u32);
        let (deleted, replaced) =
            (bitmap(&mut bitmaps, shared.len())?, bitmap(&mut bitmaps, shared.len())?);
        self.bytes.extend(&split.bytes);
        let mut split = split.places.iter().map(|Place { head, name }| Place {
            head: head + shift,
            name: name.start + shift..name.end + shift,
        });
        for (index, mut place) in shared.into_iter().enumerate() {
            if replaced[index] {
                place.head = split.next()?.head;
            }
            if !deleted[index] {
                self.places.push(place);
            }
        }
        self.places.extend(split);
        Some(self)
    }
}

impl Place {
    fn name<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.name.start as usize..self.name.end as usize]
    }
}

impl Contents {
    /// `None` if there are over `most` entries, or the file is not understood.
    pub fn read(file: &File, most: usize) -> Option<Self> {
        let mut bytes = Vec::new();
        file.take(12).read_to_end(&mut bytes).ok()?;
        if number(&bytes, 8)? as usize > most {
            return None;
        }
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Self::parse(bytes)
    }

    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let entries = Entries::parse(bytes)?;
        // A split index keeps most of its entries in another file.
        if entries.extensions().any(|(signature, _)| signature == b"link") {
            return None;
        }
        let mut staged = Sha256::new();
        for place in &entries.places {
            let (head, name) = (entries.head(place), place.name(&entries.bytes));
            let padding = &[0; 8][..8 - (head.len() + name.len()) % 8];
            for part in [&head[MODE..MODE + 4], &head[STAT_BYTES..], name, padding] {
                staged.update(part);
            }
        }
        let mut tracked = entries.all();
        tracked.retain(|file| file.flags[1] & SKIP_WORKTREE == 0);
        Some(Self { tracked, digest: entries.is_plain().then(|| staged.finalize().into()) })
    }
}

fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(open_without_links(CWD, path, flags, Mode::empty())?.into())
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_up_to(open(path)?, MAX_BYTES)
}

fn stays_inside(name: &[u8]) -> bool {
    let goes_up = |at: usize| {
        matches!(name[..at], [] | [.., b'/'])
            && matches!(name[at..], [_, b'.'] | [_, b'.', b'/', ..])
    };
    !matches!(name, [b'/', ..] | [b'.'] | [b'.', b'/', ..]) && !memchr_iter(b'.', name).any(goes_up)
}

/// Extensions in capitals are caches and hints.
fn is_optional(signature: &[u8]) -> bool {
    signature.first().is_some_and(u8::is_ascii_uppercase)
}

/// Finds the parts of the file. The result's `bytes` are only those that must be added to it.
fn scan(bytes: &[u8], hash_bytes: usize) -> Option<Entries> {
    let (version, count) = (number(bytes, 4)?, number(bytes, 8)?);
    if !bytes.starts_with(b"DIRC") || !(2..=4).contains(&version) {
        return None;
    }
    let (mut rest, mut found) = (&bytes[12..], Entries { hash_bytes, ..Entries::default() });
    let (offset, mut previous) = (|rest: &[u8]| bytes.len() - rest.len(), 0..0);
    for _ in 0..count {
        let (at, head) = (offset(rest), rest.split_off(..head_length(rest, hash_bytes)?)?);

        // Version 4 says how much of the previous name to drop; the others pad to 8 bytes.
        let kept = if version == 4 { previous.len().checked_sub(varint(&mut rest)?)? } else { 0 };
        let length = memchr(0, rest).filter(|length| kept + length < MAX_NAME)?;
        let (mut start, mut name) = (offset(rest), rest.split_off(..length)?);
        rest.split_off(..if version == 4 { 1 } else { 8 - (head.len() + length) % 8 })?;
        if version == 4 {
            let names = &mut found.bytes;
            let end = Some(names.len()).filter(|end| *end < MAX_BYTES as usize)?;
            names.extend_from_within(previous.start..previous.start + kept);
            names.extend(name);
            (start, previous) = (bytes.len() + end, end..names.len());
            name = &names[end..];
        }
        let stated = short(head, STAT_BYTES + hash_bytes)? & NAME_LENGTH;
        if usize::from(stated) != name.len().min(NAME_LENGTH.into()) || !stays_inside(name) {
            return None;
        }
        found
            .places
            .push(Place { head: at as u32, name: start as u32..(start + name.len()) as u32 });
    }
    while rest.len() != hash_bytes {
        if found.extensions.len() == MAX_EXTENSIONS {
            return None;
        }
        let (start, length) = (offset(rest), number(rest, 4)?);
        rest.split_off(..8 + length as usize)?;
        found.extensions.push(start..offset(rest));
    }
    Some(found)
}

fn head_length(entry: &[u8], hash_bytes: usize) -> Option<usize> {
    let flags = STAT_BYTES + hash_bytes;
    Some(flags + if short(entry, flags)? & EXTENDED != 0 { 4 } else { 2 })
}

/// The first `length` bits of an EWAH bitmap. Each marker word has a bit, the number of words that
/// are filled with it, and the number of plain words that follow.
fn bitmap(rest: &mut &[u8], length: usize) -> Option<Vec<bool>> {
    let mut bits = Vec::new();
    if !rest.is_empty() {
        let count = number(rest.split_off(..8)?, 4)? as usize;
        let words = rest.split_off(..count.checked_mul(8)?)?.as_chunks().0;
        let mut words = words.iter().map(|word| u64::from_be_bytes(*word));
        rest.split_off(..4)?;
        while let Some(marker) = words.next().filter(|_| bits.len() < length) {
            let filled = ((marker >> 1) as u32 as usize).saturating_mul(64).min(length);
            bits.resize(bits.len() + filled, marker & 1 == 1);
            for word in words.by_ref().take(((marker >> 33) as usize).min(length)) {
                bits.extend((0..64).map(|bit| word >> bit & 1 == 1));
            }
        }
    }
    bits.resize(length, false);
    Some(bits)
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn short(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Two bytes are enough for the longest name.
fn varint(rest: &mut &[u8]) -> Option<usize> {
    match usize::from(*rest.split_off_first()?) {
        first @ ..0x80 => Some(first),
        first => Some((first - 0x7f) << 7 | usize::from(*rest.split_off_first()?)),
    }
}
