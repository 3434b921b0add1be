//! The files with a name that `mask` knows, and whose last change was the command's.
//!
//! The broker sees the command open one, and inotify tells in order of each write and close. So a
//! write that comes when the command has closed the file is the host's.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use rustix::fs::{self, Stat};
use sandbox_sys::handle::by_handle;

use super::identity;

const MAX_FILES: usize = 4096;

#[derive(Default)]
pub struct Written {
    /// Made when it is first needed, since closing it takes milliseconds.
    events: Option<Inotify>,
    /// Each file's watch, and whether the command has it open for writing.
    files: HashMap<(u64, u64), (WatchDescriptor, bool)>,
}

impl Written {
    /// A file that cannot be watched counts as the host's, and is masked.
    pub fn add(&mut self, file: &OwnedFd, is_writer: bool) {
        self.catch_up();
        if self.events.is_none() {
            self.events = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        }
        let wanted = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_CLOSE_WRITE;
        if let (Some(events), Ok(status)) = (&self.events, fs::fstat(file))
            && self.files.len() < MAX_FILES
            && let Ok(watch) = events.add_watch(&by_handle(file), wanted)
        {
            self.files.entry(identity(&status)).or_insert((watch, false)).1 |= is_writer;
        }
    }

    pub fn has(&mut self, status: &Stat) -> bool {
        self.catch_up();
        self.files.contains_key(&identity(status))
    }

    fn catch_up(&mut self) {
        while let Some(Ok(events)) = self.events.as_ref().map(Inotify::read_events) {
            for event in events {
                self.files.retain(|_, (watch, is_open)| match event.mask {
                    AddWatchFlags::IN_Q_OVERFLOW => false,
                    _ if *watch != event.wd => true,
                    AddWatchFlags::IN_MODIFY => *is_open,
                    // Closes cannot be counted, since inotify merges them.
                    AddWatchFlags::IN_CLOSE_WRITE => {
                        *is_open = false;
                        true
                    }
                    // It is gone, and the host's next file may get its number.
                    _ => false,
                });
            }
        }
    }
}
