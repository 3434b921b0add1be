//! Hears of the new entries in a tree, so that they need not wait for a search of all of it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
use sandbox_sys::handle::by_handle;

use crate::review::Tree;

/// The user's other programs draw on the same allowance.
const MAX_WATCHES: usize = 2048;
/// The command can make any number, and the supervisor has other work.
const MAX_AT_ONCE: usize = 4096;

/// It may miss entries, where the limits are reached.
#[derive(Default)]
pub struct Arrivals {
    queue: Option<OwnedFd>,
    /// Each watch's path in the tree.
    directories: BTreeMap<i32, PathBuf>,
}

impl Arrivals {
    pub fn start(&mut self) {
        if self.queue.is_none() {
            self.queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
    }

    /// Does nothing before [`Self::start`].
    pub fn watch(&mut self, directory: &Tree, path: &Path) {
        let events = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        if let Some(queue) = self.queue.as_ref().filter(|_| self.directories.len() < MAX_WATCHES)
            && let Ok(watch) = inotify::add_watch(queue, by_handle(directory.as_fd()), events)
        {
            self.directories.insert(watch, path.into());
        }
    }

    /// The paths that have come since the last call.
    pub fn take(&mut self) -> Vec<PathBuf> {
        let Some(queue) = &self.queue else { return Vec::new() };
        let (mut paths, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 4096]);
        let mut reader = Reader::new(queue, &mut buffer);
        while (paths.len() < MAX_AT_ONCE || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            match (self.directories.get(&event.wd()), event.file_name()) {
                (Some(at), Some(name)) => paths.push(at.join(OsStr::from_bytes(name.to_bytes()))),
                // The directory is gone.
                _ => drop(self.directories.remove(&event.wd())),
            }
        }
        paths
    }
}
