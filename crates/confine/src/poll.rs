//! Waiting for several descriptors at once.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Descriptors, each with a tag that says what its event means.
pub struct Poll<'a, T> {
    fds: Vec<PollFd<'a>>,
    tags: Vec<T>,
}

impl<T> Default for Poll<'_, T> {
    fn default() -> Self {
        Self { fds: Vec::new(), tags: Vec::new() }
    }
}

impl<'a, T> Poll<'a, T> {
    pub fn readable(&mut self, fd: Option<&'a impl AsFd>, tag: T) {
        self.add(fd.map(AsFd::as_fd), PollFlags::IN, tag);
    }

    pub fn add(&mut self, fd: Option<BorrowedFd<'a>>, flags: PollFlags, tag: T) {
        if let Some(fd) = fd {
            self.fds.push(PollFd::from_borrowed_fd(fd, flags));
            self.tags.push(tag);
        }
    }

    /// The tags of those that have an event, in the order they were added; none after `deadline`.
    pub fn wait(mut self, deadline: Option<Instant>) -> io::Result<Vec<T>> {
        rustix::io::retry_on_intr(|| {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            poll(&mut self.fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref())
        })?;
        let events = self.fds.iter().zip(self.tags);
        Ok(events.filter(|(fd, _)| !fd.revents().is_empty()).map(|(_, tag)| tag).collect())
    }
}
