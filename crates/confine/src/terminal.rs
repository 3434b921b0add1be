//! The command's private terminal.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{self, OptionalActions, Termios, Winsize};

#[derive(Clone)]
pub struct Terminal {
    pub modes: Termios,
    pub size: Winsize,
    /// Whether the command starts in its foreground.
    pub foreground: bool,
}

impl Terminal {
    /// Opens it through the `ptmx` in `directory`, and makes it this session's.
    /// Returns its master and its slave.
    pub(crate) fn open(&self, directory: impl AsFd) -> io::Result<(OwnedFd, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let master = rustix::fs::openat(directory, "ptmx", flags, Mode::empty())?;
        unlockpt(&master)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        termios::tcsetattr(&slave, OptionalActions::Now, &self.modes)?;
        termios::tcsetwinsize(&slave, self.size)?;
        rustix::process::ioctl_tiocsctty(&slave)?;
        Ok((master, slave))
    }
}
