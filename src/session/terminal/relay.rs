//! Moves bytes between the real terminal and the private one, and keeps the real one's modes.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFlags, eventfd};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, OptionalActions, QueueSelector, SpecialCodeIndex, Termios, isatty};
use sandbox_confine::Poll;
use sandbox_sys::handle::by_handle;

use super::filter::Filter;
use super::{controlling_terminal, is_foreground};
use crate::session::interrupt;

const CHUNK: usize = 16 << 10;

pub struct Relay {
    master: File,
    keyboard: Option<File>,
    screen: File,
    /// Wakes the supervisor's loop when a pause begins or ends.
    wake: OwnedFd,
    /// Whether the private terminal translates line ends, so that the real one must not.
    interactive: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Whether the command has asked for the keyboard.
    wanted: bool,
    /// The real terminal's own modes, while ours are in force.
    saved: Option<Termios>,
    paused: bool,
    /// The real terminal has hung up, or the run is over.
    closed: bool,
    suspend_pressed: bool,
    /// Keys that the private terminal has had no room for yet.
    typed: Vec<u8>,
    /// Output that the real terminal has had no room for yet.
    unshown: Vec<u8>,
    filter: Filter,
}

impl Relay {
    pub fn new(interactive: bool, master: OwnedFd, streams: &[BorrowedFd; 3]) -> io::Result<Self> {
        let copy = |stream: &BorrowedFd| stream.try_clone_to_owned().map(File::from);
        let screen = [&streams[1], &streams[2], &streams[0]]
            .into_iter()
            .find(|stream| isatty(stream))
            .ok_or(ErrorKind::NotFound)?;
        // `< /dev/tty` gives a terminal that is open for reading only.
        let is_usable =
            isatty(streams[0]) && rustix::fs::fcntl_getfl(streams[0])?.contains(OFlags::RDWR);
        let keyboard = if is_usable { copy(&streams[0]) } else { controlling_terminal() };
        let relay = Self {
            master: master.into(),
            keyboard: keyboard
                .ok()
                .or_else(|| copy(&streams[0]).ok().filter(|stream| isatty(stream))),
            screen: without_blocking(screen).or_else(|_| copy(screen))?,
            wake: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            interactive,
            state: Mutex::default(),
        };
        relay.resume(interactive);
        Ok(relay)
    }

    pub fn keyboard(&self) -> Option<&File> {
        self.keyboard.as_ref()
    }

    pub fn sources(&self) -> Vec<(BorrowedFd<'_>, PollFlags)> {
        let state = self.state();
        let mut sources = vec![(self.wake.as_fd(), PollFlags::IN)];
        if !state.paused {
            sources.push(if state.unshown.is_empty() {
                (self.master.as_fd(), PollFlags::IN)
            } else {
                (self.screen.as_fd(), PollFlags::OUT)
            });
            if !state.typed.is_empty() {
                sources.push((self.master.as_fd(), PollFlags::OUT));
            }
        }
        if state.saved.is_some() && state.typed.is_empty() {
            sources.extend(self.keyboard.iter().map(|keyboard| (keyboard.as_fd(), PollFlags::IN)));
        }
        sources
    }

    /// A shell's `fg` tells a running job nothing, so one that wants the keyboard must look.
    pub fn is_waiting(&self) -> bool {
        let state = self.state();
        state.wanted && state.saved.is_none() && !state.paused && !state.closed
    }

    pub fn pump(&self) -> bool {
        let _ = rustix::io::read(&self.wake, &mut [0; 8]);
        let mut state = self.state();
        if state.paused {
            return true;
        }
        if state.saved.is_none() {
            self.take(&mut state);
        }
        self.show(&mut state);
        let is_alive = self.read_keys(&mut state);
        if let Ok(count) = (&self.master).write(&state.typed) {
            state.typed.drain(..count);
        }
        is_alive
    }

    pub fn resize(&self) {
        if let Ok(size) = termios::tcgetwinsize(&self.screen) {
            let _ = termios::tcsetwinsize(&self.master, size);
        }
    }

    pub fn resume(&self, wanted: bool) -> bool {
        self.resize();
        let mut state = self.state();
        state.wanted |= wanted;
        self.take(&mut state)
    }

    pub fn suspend(&self) -> bool {
        let mut state = self.state();
        if !state.paused {
            self.flush(&mut state);
            self.show(&mut state);
        }
        self.give_back(&mut state);
        std::mem::take(&mut state.suspend_pressed)
    }

    pub fn set_paused(&self, paused: bool) {
        let mut state = self.state();
        state.paused = paused;
        if paused {
            self.give_back(&mut state);
        } else {
            self.take(&mut state);
        }
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    pub fn finish(&self) {
        let mut state = self.state();
        self.flush(&mut state);
        while self.show(&mut state) {
            self.flush(&mut state);
        }
        self.give_back(&mut state);
        state.closed = true;
    }

    /// Shows as much of the command's output as there is room for, and says whether any was new.
    fn show(&self, state: &mut State) -> bool {
        let mut count = 0;
        if state.unshown.is_empty() {
            let mut bytes = [0; CHUNK];
            count = (&self.master).read(&mut bytes).unwrap_or(0);
            state.filter.pass(&bytes[..count], &mut state.unshown);
        }
        if !state.unshown.is_empty() {
            match (&self.screen).write(&state.unshown) {
                Ok(written) => drop(state.unshown.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => state.unshown.clear(),
            }
        }
        count > 0
    }

    /// Waits until the real terminal has taken all the output that we hold.
    fn flush(&self, state: &mut State) {
        while !state.unshown.is_empty() {
            has_event(&self.screen, PollFlags::OUT, None);
            self.show(state);
        }
    }

    /// Returns false if the real terminal has hung up.
    fn read_keys(&self, state: &mut State) -> bool {
        let (Some(mut keyboard), Some(modes)) = (self.keyboard.as_ref(), &state.saved) else {
            return true;
        };
        if !state.typed.is_empty() || !has_event(keyboard, PollFlags::IN, Some(Instant::now())) {
            return true;
        }
        let mut bytes = [0; CHUNK];
        match keyboard.read(&mut bytes) {
            Ok(count @ 1..) => {
                // Only our controlling terminal would have signalled our job.
                let is_pressed = |key| {
                    bytes[..count].contains(&modes.special_codes[key])
                        && termios::tcgetpgrp(keyboard) == Ok(rustix::process::getpgrp())
                };
                state.suspend_pressed = is_pressed(SpecialCodeIndex::VSUSP);
                interrupt::note_keys(is_pressed(SpecialCodeIndex::VINTR));
                state.typed.extend(&bytes[..count]);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Ok(0) | Err(_) => (state.saved, state.closed) = (None, true),
        }
        !state.closed
    }

    /// Puts the real terminal in raw mode, if it is wanted and ours to take.
    fn take(&self, state: &mut State) -> bool {
        let Some(keyboard) = &self.keyboard else { return false };
        if !state.wanted || state.closed {
            return false;
        }
        if !is_foreground(keyboard.as_fd()) {
            state.saved = None;
            return false;
        }
        if !state.paused
            && let Some(modes) = state.saved.clone().or_else(|| termios::tcgetattr(keyboard).ok())
        {
            if state.saved.is_none() {
                self.take_typed_lines(keyboard, &modes, state);
            }
            let mut raw = modes.clone();
            raw.make_raw();
            if !self.interactive {
                raw.output_modes = modes.output_modes;
            }
            state.saved =
                termios::tcsetattr(keyboard, OptionalActions::Now, &raw).ok().map(|()| modes);
        }
        true
    }

    /// An end-of-file that was typed ahead would turn into a NUL when the mode changes.
    fn take_typed_lines(&self, mut keyboard: &File, modes: &Termios, state: &mut State) {
        let mut line = [0; 4096];
        while modes.local_modes.contains(termios::LocalModes::ICANON)
            && state.typed.len() < CHUNK
            && has_event(keyboard, PollFlags::IN, Some(Instant::now()))
        {
            let Ok(count) = keyboard.read(&mut line) else { return };
            state.typed.extend(&line[..count]);
            if !line[..count].ends_with(b"\n") {
                state.typed.push(modes.special_codes[SpecialCodeIndex::VEOF]);
            }
        }
    }

    fn give_back(&self, state: &mut State) {
        // Whoever writes next must not land in the middle of an escape sequence.
        self.flush(state);
        if let (Some(keyboard), Some(modes)) = (&self.keyboard, state.saved.take()) {
            let _ = termios::tcsetattr(keyboard, OptionalActions::Now, &modes);
            // Replies that the command drew from the terminal must not reach the user's shell.
            let _ = termios::tcflush(keyboard, QueueSelector::IFlush);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Opens a terminal anew, so that one that nobody reads cannot stall the supervisor. The flag on
/// the caller's own descriptor would be its shell's too.
fn without_blocking(terminal: &BorrowedFd) -> io::Result<File> {
    // Opening a terminal's master side would make another terminal.
    if rustix::pty::ptsname(terminal, Vec::new()).is_ok() {
        return Err(ErrorKind::Unsupported.into());
    }
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(by_handle(terminal), flags, Mode::empty())?.into())
}

fn has_event(file: &File, flags: PollFlags, deadline: Option<Instant>) -> bool {
    let mut events = Poll::default();
    events.add(Some(file.as_fd()), flags, ());
    events.wait(deadline).is_ok_and(|events| !events.is_empty())
}
