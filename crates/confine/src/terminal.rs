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
    /// Whether the command has the user's terminal to itself from the start.
    pub foreground: bool,
}

impl Terminal {
    /// One like the first real terminal among `streams`.
    pub fn like(streams: &[impl AsFd], foreground: bool) -> Option<Self> {
        let (real, mut modes) =
            streams.iter().find_map(|stream| Some((stream, termios::tcgetattr(stream).ok()?)))?;
        if !foreground {
            // The real terminal goes on translating line ends, for the rest of the pipeline too.
            modes.output_modes.remove(termios::OutputModes::OPOST);
        }
        let usual = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        Some(Self { modes, size: termios::tcgetwinsize(real).unwrap_or(usual), foreground })
    }

    /// Opens it through the `ptmx` in `directory`. Returns its master and its slave.
    pub(crate) fn open(&self, directory: impl AsFd) -> io::Result<(OwnedFd, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let master = rustix::fs::openat(directory, "ptmx", flags, Mode::empty())?;
        unlockpt(&master)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        termios::tcsetattr(&slave, OptionalActions::Now, &self.modes)?;
        termios::tcsetwinsize(&slave, self.size)?;
        Ok((master, slave))
    }
}
