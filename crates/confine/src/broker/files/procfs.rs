//! The files of processes. The kernel shows the broker more of them than it would show the caller.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use sandbox_sys::handle::{name_of, open_without_links};
use sandbox_sys::process::limit_of;
use sandbox_sys::procfs::{Status, field};

use super::Request;
use super::open::Wish;
use crate::broker::view;

/// What any process may read of another.
const PUBLIC: [&str; 5] = ["cmdline", "comm", "stat", "statm", "status"];

impl Request<'_> {
    /// The directory from which to open `path` in /proc, and the rest of that path.
    ///
    /// A process is judged by a handle, since its id could be that of our next thread.
    pub(super) fn in_proc(&self, path: &Path) -> io::Result<(OwnedFd, PathBuf)> {
        let mut parts = path.strip_prefix("/proc").map_err(|_| Errno::ACCESS)?.iter();
        let whole = Path::new(".").join(parts.as_path());
        let Some(id) = parts.next().and_then(|id| id.to_str()?.parse::<i32>().ok()) else {
            return Ok((view::open("/proc".as_ref(), OFlags::PATH, Mode::empty())?, whole));
        };
        let process = view::open(format!("/proc/{id}").as_ref(), OFlags::PATH, Mode::empty())?;
        let rest = Path::new(".").join(parts.as_path());
        if parts.next().is_some() && !PUBLIC.iter().any(|name| path.ends_with(name)) {
            let file = open_without_links(&process, "status", OFlags::RDONLY, Mode::empty())?;
            let owner = Status::read(&file.into())?.process()?;
            // With Landlock rules of its own, a process reaches only those that have them too.
            let mark = |id| limit_of(id, libc::RLIMIT_LOCKS as _);
            if owner as u32 == std::process::id()
                || crate::family::starting().contains(&owner)
                || (self.domain.is_some() && mark(id)? != mark(self.call.thread)?)
            {
                return Err(Errno::ACCESS.into());
            }
        }
        Ok((process, rest))
    }
}

/// A handle on the file behind the descriptor `link`, if that descriptor allows what is wished.
pub fn already_open(link: &Path, wish: Wish) -> io::Result<Option<OwnedFd>> {
    let Some(number) = link.file_name().filter(|_| link.with_file_name("").ends_with("fd")) else {
        return Ok(None);
    };
    let handle = fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let theirs = std::fs::read_to_string(link.with_file_name("../fdinfo").join(number))?;
    let ours = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd()))?;
    // Another thread may have put a different file at that number meanwhile.
    let is_same = ["ino", "mnt_id"].iter().all(|name| field(&ours, name) == field(&theirs, name));
    let had = field(&theirs, "flags").and_then(|flags| u32::from_str_radix(flags, 8).ok());
    let had = OFlags::from_bits_retain(had.ok_or(Errno::BADF)?);
    let mode = had & OFlags::RWMODE;
    let suffices = mode == OFlags::RDWR
        || (mode == wish.flags & OFlags::RWMODE && wish.writes() == (mode == OFlags::WRONLY))
        // A pipe.
        || name_of(&handle)?.is_relative();
    Ok(Some(handle).filter(|_| is_same && suffices && !had.contains(OFlags::PATH)))
}
