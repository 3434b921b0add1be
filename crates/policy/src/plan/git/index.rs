//! The one reader of git's index, versions 2 to 4. A command may have written the file.

#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use sha2::{Digest, Sha256};

const MAX_BYTES: u64 = 256 << 20;
const MAX_NAME: usize = 4096;
/// The length of an object's name, with SHA-1 and with SHA-256.
const HASH_BYTES: [usize; 2] = [20, 32];
/// Ten numbers from `stat` begin each entry.
const STAT_BYTES: usize = 40;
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
    pub fn open(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(openat2(CWD, &self.file, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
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
        Self::parse(&bytes)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        // The file does not say which hash it uses, but only one makes its lengths add up.
        HASH_BYTES.into_iter().find_map(|hash_bytes| parse(bytes, hash_bytes))
    }
}

fn parse(bytes: &[u8], hash_bytes: usize) -> Option<Contents> {
    let (version, count) = (number(bytes, 4)?, number(bytes, 8)?);
    if !bytes.starts_with(b"DIRC") || !(2..=4).contains(&version) {
        return None;
    }
    let (mut rest, mut name, mut room) = (&bytes[12..], Vec::new(), MAX_BYTES as usize);
    let (mut tracked, mut staged) = (Vec::new(), Sha256::new());
    for _ in 0..count {
        let flags = short(rest, STAT_BYTES + hash_bytes)?;
        let is_extended = flags & EXTENDED != 0;
        let head = rest.split_off(..STAT_BYTES + hash_bytes + if is_extended { 4 } else { 2 })?;

        // Version 4 says how much of the previous name to drop; the others pad to 8 bytes.
        let kept = if version == 4 { name.len().checked_sub(varint(&mut rest)?)? } else { 0 };
        let length = rest.iter().take(MAX_NAME - kept).position(|&byte| byte == 0)?;
        name.truncate(kept);
        name.extend(rest.split_off(..length)?);
        let padding = 8 - (head.len() + name.len()) % 8;
        rest.split_off(..if version == 4 { 1 } else { padding })?;
        room = room.checked_sub(name.len())?;

        let path = Path::new(OsStr::from_bytes(&name));
        if usize::from(flags & NAME_LENGTH) != name.len().min(NAME_LENGTH.into())
            || !path.components().all(|part| matches!(part, Component::Normal(_)))
        {
            return None;
        }
        for part in [&head[24..28], &head[STAT_BYTES..], &name, &[0; 8][..padding]] {
            staged.update(part);
        }
        if !is_extended || short(head, head.len() - 2)? & SKIP_WORKTREE == 0 {
            let modified = Duration::new(number(head, 8)?.into(), number(head, 12)?);
            let (mode, size) = (number(head, 24)?, number(head, 36)?);
            tracked.push(Tracked { path: path.into(), mode, size, modified });
        }
    }
    let mut digest = Some(staged.finalize().into());
    while rest.len() != hash_bytes {
        let head = rest.split_off(..8)?;
        rest.split_off(..number(head, 4)? as usize)?;
        // A split index keeps most of its entries in another file.
        if head.starts_with(b"link") {
            return None;
        }
        // Extensions in capitals are caches and hints.
        if !head[0].is_ascii_uppercase() {
            digest = None;
        }
    }
    Some(Contents { tracked, digest })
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
