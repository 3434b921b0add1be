//! Reads git's index for the names, sizes and times of the tracked files. A command may have written it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

const MAX_BYTES: u64 = 256 << 20;
const MAX_NAME: usize = 4096;

/// An index, and the work tree that it describes.
#[derive(Debug, Clone)]
pub struct Index {
    pub file: PathBuf,
    pub top: PathBuf,
    /// The length of an object's name.
    pub hash_bytes: usize,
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

impl Index {
    /// The files that git expects in the work tree. `None` if there are over `most`, or the format is not known.
    pub fn tracked(&self, most: usize) -> Option<Vec<Tracked>> {
        match self.open() {
            Err(rustix::io::Errno::NOENT) => Some(Vec::new()),
            file => self.parse(&file.ok()?, most),
        }
    }

    /// Git reads a file to be sure of it if it is from the same second as the index, as after a clone.
    /// That fails for the files that are `closed` to the command. So once that second is over and
    /// none of its files has changed, this does what `git status` would do: it renews the index's time.
    pub fn settle(&self, closed: impl Fn(&Path) -> bool) -> Option<()> {
        let file = self.open().ok()?;
        let written = u64::try_from(file.metadata().ok()?.mtime()).ok()?;
        let mut recent = self.parse(&file, usize::MAX)?;
        recent.retain(|tracked| tracked.modified.as_secs() >= written);
        recent.iter().find(|tracked| closed(&self.top.join(&tracked.path)))?;
        // File systems take their time from a clock that lags by a tick.
        let over = UNIX_EPOCH + Duration::from_secs(written) + Duration::from_millis(1020);
        let wait = over.duration_since(SystemTime::now()).unwrap_or_default();
        std::thread::sleep(Some(wait).filter(|wait| wait.as_secs() < 2)?);
        let hides_change = |tracked: &Tracked| {
            self.top.join(&tracked.path).symlink_metadata().is_ok_and(|now| {
                now.mtime() as u64 == tracked.modified.as_secs()
                    && now.size() == u64::from(tracked.size)
                    && now.mtime_nsec() as u32 != tracked.modified.subsec_nanos()
            })
        };
        (!recent.iter().any(hides_change)).then(|| file.set_modified(over).ok())?
    }

    fn open(&self) -> rustix::io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        openat2(CWD, &self.file, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(File::from)
    }

    fn parse(&self, file: &File, most: usize) -> Option<Vec<Tracked>> {
        let mut bytes = Vec::new();
        file.take(12).read_to_end(&mut bytes).ok()?;
        let (version, count) = (number(&bytes, 4)?, number(&bytes, 8)? as usize);
        if !bytes.starts_with(b"DIRC") || !(2..=4).contains(&version) || count > most {
            return None;
        }
        file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        let (mut rest, mut name, mut all) = (&bytes[12..], Vec::new(), Vec::new());
        let mut room = MAX_BYTES as usize;
        for _ in 0..count {
            // Ten numbers from `stat`, the object's name, flags, and perhaps more flags.
            let head = rest.split_off(..42 + self.hash_bytes)?;
            let more = rest.split_off(..if head[head.len() - 2] & 0x40 == 0 { 0 } else { 2 })?;
            // Version 4 says how much of the previous name to drop; the others pad to 8 bytes.
            let kept = if version == 4 { name.len().checked_sub(varint(&mut rest)?)? } else { 0 };
            let length = rest.iter().take(MAX_NAME - kept).position(|&byte| byte == 0)?;
            name.truncate(kept);
            name.extend(rest.split_off(..length)?);
            rest.split_off(
                ..if version == 4 { 1 } else { 8 - (head.len() + more.len() + length) % 8 },
            )?;
            room = room.checked_sub(name.len())?;
            let path = Path::new(OsStr::from_bytes(&name));
            path.components().all(|part| matches!(part, Component::Normal(_))).then_some(())?;
            let is_left_out_by_sparse_checkout =
                more.first().is_some_and(|flags| flags & 0x40 != 0);
            if !is_left_out_by_sparse_checkout {
                all.push(Tracked {
                    path: path.into(),
                    mode: number(head, 24)?,
                    size: number(head, 36)?,
                    modified: Duration::new(number(head, 8)?.into(), number(head, 12)?),
                });
            }
        }
        // A split index keeps most of its entries in another file.
        while rest.len() > self.hash_bytes {
            let head = rest.split_off(..8).filter(|head| !head.starts_with(b"link"))?;
            rest.split_off(..number(head, 4)? as usize)?;
        }
        Some(all)
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Two bytes are enough for the longest name.
fn varint(rest: &mut &[u8]) -> Option<usize> {
    match usize::from(*rest.split_off_first()?) {
        first @ ..0x80 => Some(first),
        first => Some((first - 0x7f) << 7 | usize::from(*rest.split_off_first()?)),
    }
}
