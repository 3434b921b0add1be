//! The command's standard streams.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use sandbox_sys::handle::{by_handle, name_of, open_resolved};

use crate::mounts::read_only_copy;
use crate::{Context, Error, Level, Program, Terminal};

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

/// A directory among the standard streams would be a way round the empty root.
pub fn refuse_directories(streams: &[BorrowedFd; 3]) -> Result<(), Error> {
    for (stream, name) in streams.iter().zip(["stdin", "stdout", "stderr"]) {
        let (kind, is_bare_path) = inspect(*stream).step("inspect the standard streams")?;
        if kind == FileType::Directory || is_bare_path {
            return Err(Error::new(format!(
                "{name} is a directory or a bare path, through which the command could leave the sandbox; give it a file, a pipe or a terminal"
            )));
        }
    }
    Ok(())
}

/// Also returns the master of the private terminal, if one takes the place of a real one.
/// The host's files are out of sight by now, so nothing that would need [`Reopened`] is taken.
pub fn of_further_command(
    given: Vec<OwnedFd>,
    program: &Program,
    level: Level,
) -> Result<([OwnedFd; 3], Option<OwnedFd>), Error> {
    let mut streams: [OwnedFd; 3] =
        given.try_into().map_err(|_| Errno::MFILE).step("receive the standard streams")?;
    let mut terminal = None;
    if let Some(likeness) = program.terminal.and_then(|it| Terminal::like(&streams, it)) {
        let place = open_resolved(if level == Level::Full { "/dev/pts" } else { "/dev" }.as_ref());
        terminal = Some(place.and_then(|place| likeness.open(place)).step("open a terminal")?);
    }
    for stream in &mut streams {
        let (kind, is_bare_path) = inspect(stream.as_fd()).step("inspect the standard streams")?;
        *stream = match (kind, &terminal) {
            (FileType::Fifo | FileType::Socket, _) if !is_bare_path => continue,
            (_, Some((_, slave))) if rustix::termios::isatty(&stream) => slave.try_clone(),
            _ if is_null(stream.as_fd()) => {
                File::options().read(true).write(true).open("/dev/null").map(Into::into)
            }
            _ => return Err(Error::new("a further command's streams must be pipes or sockets")),
        }
        .step("set the standard streams")?;
    }
    Ok((streams, terminal.map(|(master, _)| master)))
}

pub fn is_null(stream: BorrowedFd) -> bool {
    let is_device = |it: &fs::Stat| FileType::from_raw_mode(it.st_mode).is_char_device();
    fs::fstat(stream).is_ok_and(|it| is_device(&it) && it.st_rdev == fs::makedev(MEMORY_DEVICES, 3))
}

fn inspect(stream: BorrowedFd) -> io::Result<(FileType, bool)> {
    let kind = FileType::from_raw_mode(fs::fstat(stream)?.st_mode);
    Ok((kind, fs::fcntl_getfl(stream)?.contains(OFlags::PATH)))
}

/// Puts `streams` in place, with the private `terminal` instead of a real one.
/// The host's files must still be in sight.
pub fn set(
    streams: [BorrowedFd; 3],
    terminal: Option<&OwnedFd>,
    level: Level,
    is_root: bool,
) -> io::Result<Vec<Reopened>> {
    let mut reopened = Vec::new();
    let mut replace = |stream: BorrowedFd| {
        if let Some(terminal) = terminal
            && rustix::termios::isatty(stream)
        {
            terminal.try_clone()
        } else if level == Level::Full
            && let Some(again) = Reopened::new(stream, is_root)?
        {
            let copy = again.ours.try_clone();
            reopened.push(again);
            copy
        } else {
            stream.try_clone_to_owned()
        }
    };
    adopt(&[replace(streams[0])?, replace(streams[1])?, replace(streams[2])?])?;
    Ok(reopened)
}

pub fn adopt([stdin, stdout, stderr]: &[OwnedFd; 3]) -> io::Result<()> {
    dup2_stdin(stdin)?;
    dup2_stdout(stdout)?;
    Ok(dup2_stderr(stderr)?)
}

impl Reopened {
    /// `None` for what is meant to be written, and for what we cannot open by its name.
    fn new(stream: BorrowedFd, is_root: bool) -> io::Result<Option<Self>> {
        let (status, flags) = (fs::fstat(stream)?, fs::fcntl_getfl(stream)?);
        let is_exposed = match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => flags & OFlags::RWMODE == OFlags::RDONLY,
            // Root owns these.
            FileType::CharacterDevice => is_root && fs::major(status.st_rdev) == MEMORY_DEVICES,
            _ => false,
        };
        if !is_exposed {
            return Ok(None);
        }
        let Ok(file) = open_resolved(&name_of(stream)?) else {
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
            Err(Errno::ACCESS) => return Ok(None),
            other => other?,
        };
        let start = fs::tell(stream).unwrap_or(0);
        if start != 0 {
            fs::seek(&ours, SeekFrom::Start(start))?;
        }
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
