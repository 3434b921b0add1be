//! The command gets a private terminal, and the supervisor relays between it and the real one.
//!
//! In the foreground, with the terminal as both stdin and stdout, the relay takes the real
//! terminal at once. In a pipeline or the background, the command starts in the background of its
//! own terminal, and the relay takes the real one only when the command stops for want of it.

mod filter;
mod relay;

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::termios::{self, QueueSelector, isatty};
use sandbox_confine::Terminal;

use self::relay::Relay;

/// Undoes what could hide or garble a question: colours, character sets, a hidden cursor, held
/// updates, margins and special key codes.
const PLAIN_SCREEN: &[u8] =
    b"\x18\x1b[0m\x1b(B\x0f\x1b[?25h\x1b[?7h\x1b[?2026l\x1b[4l\x1b7\x1b[?69l\x1b[r\x1b8\x1b[>0u\r\n\x1b[J";
const SCREEN_BACK: &[u8] = b"\x1b[<u";

/// The private terminal for init to make, after the real one. `None` if no stream is a terminal.
pub fn likeness(streams: &[BorrowedFd; 3]) -> Option<Terminal> {
    Terminal::like(streams, is_interactive(streams))
}

/// Whether the command is to have the real terminal to itself from the start.
pub fn is_interactive(streams: &[BorrowedFd; 3]) -> bool {
    isatty(streams[0]) && isatty(streams[1]) && is_foreground(streams[0])
}

/// A terminal that is not our controlling one has no job control to wait for.
pub fn is_foreground(terminal: BorrowedFd) -> bool {
    termios::tcgetpgrp(terminal).map_or(true, |group| group == rustix::process::getpgrp())
}

/// The user's real terminal. The default is that of a process that relays none.
#[derive(Clone, Default)]
pub struct Console {
    relay: Option<Arc<Relay>>,
    asking: Arc<Mutex<()>>,
}

/// The real terminal, in its ordinary mode, and cut off from the command until this is dropped.
pub struct Pause<'a> {
    pub terminal: File,
    relay: Option<&'a Relay>,
    _asking: MutexGuard<'a, ()>,
}

impl Console {
    /// Takes the terminal for a question, from any thread. Fails if there is none.
    pub fn pause(&self) -> io::Result<Pause<'_>> {
        let asking = self.asking.lock().unwrap_or_else(PoisonError::into_inner);
        let terminal = match &self.relay {
            Some(relay) => relay.keyboard().ok_or(io::ErrorKind::NotFound)?.try_clone()?,
            None => controlling_terminal()?,
        };
        let mut pause = Pause { terminal, relay: self.relay.as_deref(), _asking: asking };
        if let Some(relay) = pause.relay {
            relay.set_paused(true);
            pause.terminal.write_all(PLAIN_SCREEN)?;
        }
        // What was typed before, or what the command had the terminal type, is no answer.
        termios::tcflush(&pause.terminal, QueueSelector::IFlush)?;
        Ok(pause)
    }

    pub(crate) fn relay(
        interactive: bool,
        master: OwnedFd,
        streams: &[BorrowedFd; 3],
    ) -> io::Result<Self> {
        Ok(Self {
            relay: Some(Arc::new(Relay::new(interactive, master, streams)?)),
            ..Self::default()
        })
    }

    pub(crate) fn has_terminal(&self) -> bool {
        self.relay.is_some()
    }

    pub(crate) fn sources(&self) -> Vec<(BorrowedFd<'_>, PollFlags)> {
        self.relay.as_deref().map(Relay::sources).unwrap_or_default()
    }

    /// When [`Self::pump`] is due even without an event.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.relay
            .as_deref()
            .filter(|relay| relay.is_waiting())
            .map(|_| Instant::now() + Duration::from_millis(100))
    }

    /// Moves what is waiting, both ways. Returns false, once, when the real terminal has hung up.
    pub(crate) fn pump(&self) -> bool {
        self.relay.as_deref().is_none_or(Relay::pump)
    }

    pub(crate) fn resize(&self) {
        if let Some(relay) = &self.relay {
            relay.resize();
        }
    }

    /// Takes the real terminal if the command wants it and we may. Says whether we have it.
    pub(crate) fn resume(&self, wanted: bool) -> bool {
        self.relay.as_deref().is_some_and(|relay| relay.resume(wanted))
    }

    /// Gives the real terminal back. Says whether the user had pressed the suspend key.
    pub(crate) fn suspend(&self) -> bool {
        self.relay.as_deref().is_some_and(Relay::suspend)
    }

    /// Shows the last output, and restores the real terminal for good.
    pub(crate) fn finish(&self) {
        if let Some(relay) = &self.relay {
            relay.finish();
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if let Some(relay) = self.relay {
            let _ = self.terminal.write_all(SCREEN_BACK);
            relay.set_paused(false);
        }
    }
}

fn controlling_terminal() -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open("/dev/tty")
}
