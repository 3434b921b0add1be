//! The terminals that the command may open. The others in /dev/pts are the user's.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::Answer;
use super::call::Call;

/// The first of the major numbers of /dev/pts.
const PSEUDO_TERMINALS: u32 = 136;

/// `/dev/tty`, which to us would mean our own.
pub fn open_controlling(call: &Call, flags: OFlags) -> io::Result<OwnedFd> {
    let device =
        controlling(call).filter(|it| fs::major(*it) == PSEUDO_TERMINALS).ok_or(Errno::NXIO)?;
    let flags = flags - OFlags::CREATE - OFlags::NOFOLLOW;
    let fd = fs::open(format!("/dev/pts/{}", fs::minor(device)), flags, Mode::empty())?;
    // As in `open_peer`, the second look is final.
    if controlling(call) == Some(device) { Ok(fd) } else { Err(Errno::NXIO.into()) }
}

/// Whether this is the caller's controlling terminal, or one whose master it has.
pub fn is_callers(call: &Call, terminal: &Stat) -> bool {
    let index = Some(fs::minor(terminal.st_rdev).to_string());
    let is_master = |entry: std::fs::DirEntry| {
        let fd = entry.file_name().to_string_lossy().parse().unwrap_or(-1);
        call.descriptor_field(fd, "tty-index").is_ok_and(|it| it == index)
    };
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", call.thread));
    fs::major(terminal.st_rdev) == PSEUDO_TERMINALS
        && (controlling(call) == Some(terminal.st_rdev)
            || descriptors.into_iter().flatten().flatten().any(is_master))
}

fn controlling(call: &Call) -> Option<u64> {
    sandbox_sys::procfs::Process::find(call.thread).map(|it| it.terminal.into())
}

/// `TIOCGPTPEER`: the other end of a terminal that the command has made.
pub fn open_peer(call: &Call) -> io::Result<Answer> {
    // Only a master has this field, and whoever holds the master owns the terminal.
    let index = || {
        call.descriptor_field(call.int(0), "tty-index")?
            .and_then(|index| index.parse::<u32>().ok())
            .ok_or(io::Error::from(Errno::NOTTY))
    };
    let asked = OFlags::from_bits_retain(call.int(2) as u32);
    let flags = asked & (OFlags::RWMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let number = index()?;
    let fd = fs::open(format!("/dev/pts/{number}"), flags, Mode::empty())?;
    // While we hold this end the number cannot pass to a new terminal, so the second look is final.
    if index()? != number {
        return Err(Errno::NOTTY.into());
    }
    Ok(Answer::Descriptor { fd, close_on_exec: asked.contains(OFlags::CLOEXEC) })
}
