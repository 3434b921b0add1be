//! Without mounts a protected path cannot be kept from changing, but a change can be reported.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sandbox_policy::Plan;
use sandbox_policy::plan::GuardKind;

use crate::text::{plain_path, say};

/// Bounds the cost of a start with a large protected directory.
const MAX_ENTRIES: usize = 1000;

/// Each file's inode and time of last change, which the command cannot set.
type Marks = Vec<(u64, i64, i64)>;

/// The protected paths as they were before the run.
pub struct Before<'a>(Vec<(&'a Path, Marks)>);

impl<'a> Before<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let guards = plan
            .guards
            .iter()
            .filter(|(path, guard)| guard.kind == GuardKind::Protect && plan.lets_write(path));
        // We write to these ourselves.
        let guards = guards.filter(|(path, _)| plan.audit_log.as_ref() != Some(path));
        Self(guards.map(|(path, _)| (path.as_path(), marks(path))).collect())
    }

    /// Tells the user which have changed, and returns their paths.
    pub fn report(self) -> Vec<String> {
        let changed = self.0.into_iter().filter(|(path, before)| marks(path) != *before);
        let tell = |path: &String| {
            say(format_args!(
                "{path} changed during the run, which `basic` isolation cannot prevent; check it before you rely on it"
            ))
        };
        changed.map(|(path, _)| plain_path(path)).inspect(tell).collect()
    }
}

fn marks(path: &Path) -> Marks {
    let (mut marks, mut pending) = (Vec::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop().filter(|_| marks.len() < MAX_ENTRIES) {
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        marks.push((metadata.ino(), metadata.ctime(), metadata.ctime_nsec()));
        if metadata.is_dir() {
            pending.extend(
                fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .take(MAX_ENTRIES)
                    .map(|entry| entry.path()),
            );
        }
    }
    marks
}
