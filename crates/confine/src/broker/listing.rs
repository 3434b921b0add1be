//! Leaves hidden entries out of a tool's listings, as the workspace's own `list` does.
//!
//! A guard keeps them closed whether or not they are listed. But `grep -r` and the like fail over
//! each file that they are shown and cannot open.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags, RawDir, SeekFrom};
use rustix::io::Errno;
use sandbox_guard::GuardKind;
use sandbox_sys::handle::{by_handle, name_of};

use super::Answer;
use super::call::Call;
use crate::Spec;

/// The bytes of a `linux_dirent64` before its name.
const HEADER: usize = 19;
const MOST_BYTES: usize = 64 << 10;

/// Answers `getdents64`. Whatever goes wrong, the kernel can still give the whole listing.
pub fn answer(call: &Call, spec: &Spec) -> Answer {
    list(call, spec).unwrap_or(Answer::Proceed)
}

fn list(call: &Call, spec: &Spec) -> io::Result<Answer> {
    let (fd, guards) = (call.int(0), spec.guards.paths());
    let path = std::fs::read_link(call.link(fd))?;
    let is_hidden = |path: &Path| guards.get(path).is_some_and(|it| it.kind == GuardKind::Hide);
    if !guards.below(&path).any(|(inner, _)| inner.parent() == Some(&path) && is_hidden(inner)) {
        return Ok(Answer::Proceed);
    }
    // Only a directory that the caller may read already.
    let handle = call.descriptor(fd)?;
    if call.descriptor_flags(fd)?.contains(OFlags::PATH)
        || !spec.trimmed_listings.as_ref().is_some_and(|top| path.starts_with(top))
        || name_of(&handle)? != path
    {
        return Ok(Answer::Proceed);
    }
    let position = call.descriptor_field(fd, "pos")?.and_then(|position| position.parse().ok());
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let directory = fs::open(by_handle(&handle), flags, Mode::empty())?;
    let room = (call.arguments[2] as u32 as usize).min(MOST_BYTES);
    let entries =
        read(&directory, position.ok_or(Errno::BADF)?, room, &|name| is_hidden(&path.join(name)))?;
    call.write(1, &entries, || call.confirm())?;
    // We cannot move the caller's offset, so our descriptor, now past these entries, replaces theirs.
    Ok(Answer::Replace { fd: directory, result: entries.len() as i64 })
}

/// Up to `room` bytes of entries from `position` on. `directory` is left just after the last.
fn read(
    directory: &OwnedFd,
    mut position: u64,
    room: usize,
    is_hidden: &dyn Fn(&OsStr) -> bool,
) -> io::Result<Vec<u8>> {
    fs::seek(directory, SeekFrom::Start(position))?;
    let (mut records, mut buffer) = (Vec::new(), Vec::with_capacity(MOST_BYTES));
    let mut entries = RawDir::new(directory, buffer.spare_capacity_mut());
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name().to_bytes();
        let (start, length) = (records.len(), (HEADER + name.len() + 1).next_multiple_of(8));
        if !is_hidden(OsStr::from_bytes(name)) {
            if length > room && start == 0 {
                return Err(Errno::INVAL.into());
            }
            if start + length > room {
                break;
            }
            records.extend(entry.ino().to_ne_bytes());
            records.extend(entry.next_entry_cookie().to_ne_bytes());
            records.extend((length as u16).to_ne_bytes());
            records.push(match entry.file_type() {
                FileType::Unknown => libc::DT_UNKNOWN,
                known => (known.as_raw_mode() >> 12) as u8,
            });
            records.extend(name);
            records.resize(start + length, 0);
        }
        position = entry.next_entry_cookie();
    }
    fs::seek(directory, SeekFrom::Start(position))?;
    Ok(records)
}
