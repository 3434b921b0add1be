//! `sandbox prune`

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandbox_policy::dirs;
use sandbox_policy::plan::state::HELD_STATE;
use sandbox_policy::plan::{CACHES, LISTINGS};
use sandbox_sys::remove::remove_tree;

use crate::review::shelf;
use crate::state::WORKSPACE;
use crate::text::{plain_path, say};

#[derive(clap::Args)]
pub struct Args {
    /// Also forget what agents have changed in their settings, in workspaces that still exist, and what `review undo` needs
    #[arg(long)]
    all: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
}

pub fn main(args: &Args) -> ExitCode {
    let state = match dirs::state() {
        Ok(state) => state,
        Err(error) => {
            say(error);
            return ExitCode::FAILURE;
        }
    };
    let mut candidates = Vec::new();
    for workspace in entries(&state.join(CACHES)) {
        candidates.extend(entries(&workspace).into_iter().map(|set| (set, "caches".to_owned())));
    }
    if state.join(LISTINGS).exists() {
        candidates.push((state.join(LISTINGS), "listings of workspaces".to_owned()));
    }
    for stores in entries(&state.join(HELD_STATE)) {
        let workspace = fs::read_link(stores.join(WORKSPACE)).unwrap_or_default();
        if args.all || matches!(workspace.try_exists(), Ok(false)) {
            candidates.push((stores, format!("held state of {}", plain_path(workspace))));
        }
    }
    let shelves = if args.all { shelf::all() } else { shelf::expired() };
    candidates
        .extend(shelves.into_iter().map(|path| (path, "what an undo would put back".to_owned())));

    let (mut status, verb) =
        (ExitCode::SUCCESS, if args.dry_run { "would remove" } else { "removed" });
    for (path, what) in &candidates {
        match remove_unused(path, args.dry_run) {
            Ok(true) => println!("{verb} {what}: {}", plain_path(path)),
            Ok(false) => println!("left {what}, in use: {}", plain_path(path)),
            Err(error) => {
                say(format_args!("cannot remove {}: {error}", plain_path(path)));
                status = ExitCode::FAILURE;
            }
        }
    }
    if candidates.is_empty() {
        println!("nothing to remove");
    }
    let kept = state.join("kept");
    if !entries(&kept).is_empty() {
        println!("left the files that commands wrote, for you to look at: {}", plain_path(kept));
    }
    status
}

/// A run keeps a lock on the directories that it uses.
fn remove_unused(path: &Path, is_dry_run: bool) -> io::Result<bool> {
    let lock = File::open(path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(false),
        locked => locked?,
    }
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    // Another prune may have come first, and a run made it anew.
    if !is_dry_run && lock.metadata()?.nlink() > 0 {
        remove_tree(&File::open(parent)?, name)?;
    }
    Ok(true)
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(listing.map(|entry| entry.path()));
    paths.sort();
    paths
}
