//! The command's standard streams.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::caller::by_handle;
use super::mounts::{open_resolved, read_only_copy};
use super::{Level, Setup};

/// The major number of /dev/null and its like.
const MEMORY_DEVICES: u32 = 1;

/// A stream that was opened again on a read-only mount.
///
/// A descriptor keeps the host's mount, where no guard is. Through it the command could change the
/// file's mode, or open it anew for writing if it lies in a writable grant.
pub struct Reopened {
    callers: OwnedFd,
    ours: OwnedFd,
    start: u64,
}

/// Puts the job's streams in place, with the private terminal instead of a real one.
/// The host's files must still be in sight.
pub fn set(setup: &Setup, terminal: Option<&OwnedFd>) -> io::Result<Vec<Reopened>> {
    let mut reopened = Vec::new();
    let [stdin, stdout, stderr] = setup.job.streams.map(|stream| match terminal {
        Some(terminal) if rustix::termios::isatty(stream) => terminal.try_clone(),
        _ if setup.job.level == Level::Basic => stream.try_clone_to_owned(),
        _ => match Reopened::new(stream, setup.uid)? {
            Some(again) => again.ours.try_clone().inspect(|_| reopened.push(again)),
            None => stream.try_clone_to_owned(),
        },
    });
    dup2_stdin(stdin?)?;
    dup2_stdout(stdout?)?;
    dup2_stderr(stderr?)?;
    Ok(reopened)
}

impl Reopened {
    /// `None` for what is meant to be written, and for what we cannot open by its name.
    fn new(stream: BorrowedFd, uid: u32) -> io::Result<Option<Self>> {
        let (status, flags) = (fs::fstat(stream)?, fs::fcntl_getfl(stream)?);
        let is_exposed = match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => flags & OFlags::RWMODE == OFlags::RDONLY,
            // Root owns these.
            FileType::CharacterDevice => uid == 0 && fs::major(status.st_rdev) == MEMORY_DEVICES,
            _ => false,
        };
        if !is_exposed {
            return Ok(None);
        }
        let Ok(file) = open_resolved(&std::fs::read_link(by_handle(&stream))?) else {
            return Ok(None);
        };
        let found = fs::fstat(&file)?;
        if (found.st_dev, found.st_ino) != (status.st_dev, status.st_ino) {
            return Ok(None);
        }
        let mount = read_only_copy(file)?;
        let flags = flags & (OFlags::RWMODE | OFlags::NONBLOCK) | OFlags::CLOEXEC;
        let ours = match fs::open(by_handle(&mount), flags, Mode::empty()) {
            // Another user opened it for us.
            Err(rustix::io::Errno::ACCESS) => return Ok(None),
            other => other?,
        };
        let start = fs::tell(stream).ok().filter(|&start| start != 0);
        let start = start.map_or(Ok(0), |start| fs::seek(&ours, SeekFrom::Start(start)))?;
        Ok(Some(Self { callers: stream.try_clone_to_owned()?, ours, start }))
    }
}

impl Drop for Reopened {
    /// Whoever reads next goes on where the command stopped.
    fn drop(&mut self) {
        if let Some(end) = fs::tell(&self.ours).ok().filter(|&end| end != self.start) {
            let _ = fs::seek(&self.callers, SeekFrom::Start(end));
        }
    }
}
