//! Without mounts a protected path cannot be kept from changing, but a change can be reported.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sandbox_policy::Plan;

/// Bounds the cost of a start with a large protected directory.
const MAX_ENTRIES: usize = 1000;

/// Each file's inode and time of last change, which the command cannot set.
type Marks = Vec<(u64, i64, i64)>;

/// The protected paths as they were before the run.
pub struct ProtectedPaths<'a>(Vec<(&'a Path, Marks)>);

impl<'a> ProtectedPaths<'a> {
    pub fn note(plan: &'a Plan) -> Self {
        let mut paths = Vec::new();
        for (path, guard) in plan.covers() {
            // We write to the log ourselves.
            let is_log = plan.audit_log() == Some(path);
            if !guard.kind.conceals() && plan.lets_write(path) && !is_log {
                paths.push((path.as_path(), marks(path)));
            }
        }
        Self(paths)
    }

    pub fn changed(&self) -> impl Iterator<Item = &'a Path> {
        self.0.iter().filter(|(path, before)| marks(path) != *before).map(|(path, _)| *path)
    }
}

/// What cannot be examined leaves no mark, so becoming so counts as a change.
fn marks(path: &Path) -> Marks {
    let (mut marks, mut pending) = (Vec::new(), vec![path.to_owned()]);
    while marks.len() < MAX_ENTRIES
        && let Some(path) = pending.pop()
    {
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        marks.push((metadata.ino(), metadata.ctime(), metadata.ctime_nsec()));
        if metadata.is_dir()
            && let Ok(entries) = fs::read_dir(&path)
        {
            pending.extend(entries.flatten().take(MAX_ENTRIES).map(|entry| entry.path()));
        }
    }
    marks
}
