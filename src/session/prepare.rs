//! The changes to the disk that a run needs and that planning must not make.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox_policy::plan::MissingDirectory;
use sandbox_policy::plan::git::index::{Contents, Index, Tracked};
use sandbox_policy::{Error, Plan, dirs};
use sandbox_sys::resolve::remembering;

use crate::text::{plain_path, say};

/// A plan whose directories exist. If any must be created, `make_plan` looks at the result afresh.
pub fn ready<E: From<Error>>(make_plan: impl Fn() -> Result<Plan, E>) -> Result<Plan, E> {
    let plan = remembering(&make_plan)?;
    if plan.missing_directories().is_empty() {
        return Ok(plan);
    }
    for directory in plan.missing_directories() {
        create(directory)?;
    }
    remembering(make_plan)
}

fn create(MissingDirectory { path, origin, is_for_cover }: &MissingDirectory) -> Result<(), Error> {
    let Err(error) = DirBuilder::new().recursive(true).mode(0o700).create(path) else {
        return Ok(());
    };
    let is_foreign = || {
        let parent = path.ancestors().find_map(|above| above.metadata().ok());
        parent.is_some_and(|parent| parent.uid() != rustix::process::geteuid().as_raw())
    };
    match error.kind() {
        // The command cannot create it either, so it needs no cover.
        ErrorKind::ReadOnlyFilesystem if *is_for_cover => Ok(()),
        ErrorKind::PermissionDenied if *is_for_cover && is_foreign() => Ok(()),
        _ => Err(Error::at(origin, format!("cannot create {}: {error}", plain_path(path)))),
    }
}

/// Notes what the search of the workspace has found, for later runs.
pub fn remember_search(plan: &Plan) {
    if let Some((contents, path)) =
        plan.new_masks_record().and_then(|it| Some((it, plan.masks_record()?)))
        && let Err(error) = dirs::write(&path, &contents)
    {
        say(format_args!("cannot note the masked files in {}: {error}", plain_path(path)));
    }
    if let Some((path, contents)) = plan.new_listings() {
        // Without them the next start reads the directories again.
        let _ = dirs::write(&path, contents);
    }
}

/// Spares git from reading the tracked files that do not open.
///
/// Git reads a file to be sure of it if it is from the same second as the index, as after a clone.
/// So once that second is over and none of its files has changed, this does what `git status`
/// would do: it renews the index's time.
pub fn settle_index(plan: &Plan) {
    if let Some(index) = plan.git_index()
        && index.lists_closed_files
    {
        // Without it git only complains of those files.
        let _ = renew(index, &|path| !plan.shows(path) || plan.hides(path));
    }
}

fn renew(index: &Index, is_closed: &dyn Fn(&Path) -> bool) -> Option<()> {
    let file = index.open().ok()?;
    let written = u64::try_from(file.metadata().ok()?.mtime()).ok()?;
    let mut recent = Contents::read(&file, usize::MAX)?.tracked;
    recent.retain(|tracked| tracked.modified.as_secs() >= written);
    if !recent.iter().any(|tracked| is_closed(&index.top.join(&tracked.path))) {
        return None;
    }
    // File systems take their time from a clock that lags by a tick.
    let over = UNIX_EPOCH + Duration::from_secs(written) + Duration::from_millis(1020);
    let wait = over.duration_since(SystemTime::now()).unwrap_or_default();
    if wait >= Duration::from_secs(2) {
        return None;
    }
    std::thread::sleep(wait);
    let would_go_unseen = |tracked: &Tracked| {
        index.top.join(&tracked.path).symlink_metadata().is_ok_and(|now| {
            now.mtime() as u64 == tracked.modified.as_secs()
                && now.size() == u64::from(tracked.size)
                && now.mtime_nsec() as u32 != tracked.modified.subsec_nanos()
        })
    };
    if recent.iter().any(would_go_unseen) {
        return None;
    }
    file.set_modified(over).ok()
}
