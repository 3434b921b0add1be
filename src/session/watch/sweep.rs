//! Looks in turn at the directories for which there is no inotify watch left.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sandbox_policy::plan::walk::settled_time;

/// Together these cost about a hundredth of a processor.
const STEP_EVERY: Duration = Duration::from_millis(250);
const DIRECTORIES_A_STEP: usize = 1000;

pub struct Sweep {
    /// What is left of this round.
    pending: Vec<PathBuf>,
    /// Those that were gone or closed at their turn. Their time says nothing once they are back.
    pub missed: HashSet<PathBuf>,
    /// This round finds the changes from this time on, and the next one those from `next_since`.
    since: i64,
    next_since: i64,
    /// `None` while every directory has a watch.
    pub deadline: Option<Instant>,
}

impl Sweep {
    /// What changed before `since` is known.
    pub fn new(since: i64) -> Self {
        let (pending, missed) = Default::default();
        Self { pending, missed, since, next_since: since, deadline: None }
    }

    pub fn start(&mut self) {
        self.deadline.get_or_insert_with(|| Instant::now() + STEP_EVERY);
    }

    /// If a step is due, takes it, and returns the directories that may have changed.
    pub fn step(&mut self, unwatched: impl FnOnce() -> Vec<PathBuf>) -> Vec<PathBuf> {
        if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_none() {
            return Vec::new();
        }
        if self.pending.is_empty() {
            (self.since, self.next_since) = (self.next_since, settled_time());
            self.pending = unwatched();
        }
        let mut changed =
            self.pending.split_off(self.pending.len().saturating_sub(DIRECTORIES_A_STEP));
        changed.retain(|path| match path.symlink_metadata() {
            Ok(now) => self.missed.remove(path) || now.ctime() >= self.since,
            Err(_) => {
                self.missed.insert(path.clone());
                false
            }
        });
        self.start();
        changed
    }
}
