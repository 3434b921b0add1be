//! Finishes or takes back a change whose process was killed.
//!
//! The journal lies in the workspace, so a confined command can forge one. It gains nothing: the
//! rules apply, no name is ever created, and a file is changed only if the journal's writer could
//! give it a second name, which a guard forbids.

use std::ffi::OsStr;
use std::io::{self, Read as _};
use std::path::Path;

use sandbox_log::text::plain_path;

use super::journal::{self, JOURNAL, Plan};
use super::step::{self, Kind, Site, Stamp, Step, check_as_if_at, lacks_links};
use crate::dir::HAS_LOCKS;
use crate::entry::EntryType;
use crate::error::{At as _, Error, Result};
use crate::{READ_LIMIT, Shared, read};

pub fn has_journal(shared: &Shared) -> bool {
    HAS_LOCKS && shared.dir.stat(JOURNAL.as_ref()).is_ok_and(|stat| !stat.is_dir())
}

/// The caller must hold the workspace's lock. Files that could not be settled are an error, once.
pub fn recover(shared: &Shared) -> Result<()> {
    if !has_journal(shared) {
        return Ok(());
    }
    let mut left = Vec::new();
    let written = shared.dir.stat(JOURNAL.as_ref()).at(JOURNAL.as_ref())?.changed;
    let loaded = journal::load(shared).map_err(|error| interrupted(JOURNAL.as_ref(), &error))?;
    let plan = loaded.unwrap_or_else(Plan::new);
    // A directory is emptied before it is replaced.
    let (removals, others): (Vec<_>, Vec<_>) =
        plan.steps.iter().enumerate().partition(|(_, step)| step.kind == Kind::Remove);
    for (number, step) in removals.into_iter().chain(others) {
        match Site::open(shared, &plan, number).and_then(|site| settle(shared, &plan, step, &site))
        {
            Ok(()) | Err(Error::NotFound { .. } | Error::NotDirectory { .. }) => {}
            // The journal stays, for when the disk has room or descriptors are free again.
            Err(Error::Io { path, source })
                if source.kind() != io::ErrorKind::DirectoryNotEmpty =>
            {
                return Err(interrupted(&path, &source));
            }
            Err(_) => left.push(plain_path(&step.path)),
        }
    }
    step::tidy(shared, &plan, plan.is_decided, Some(written));
    journal::remove(shared).at(JOURNAL.as_ref())?;
    let Some(first) = left.first() else { return Ok(()) };
    let how = if plan.is_decided { "finished" } else { "taken back" };
    let more = if left.len() > 1 { format!(" and {} more", left.len() - 1) } else { String::new() };
    Err(Error::Invalid {
        reason: format!(
            "an interrupted patch was {how}, except for '{first}'{more}, changed since or guarded; \
             check that, and try again"
        ),
    })
}

fn interrupted(path: &Path, cause: &io::Error) -> Error {
    let problem =
        format!("{cause}; a change was interrupted. Try again, or `rm {JOURNAL}` to give it up");
    Error::Io { path: path.into(), source: io::Error::other(problem) }
}

fn settle(shared: &Shared, plan: &Plan, step: &Step, site: &Site) -> Result<()> {
    let (place, path) = (&site.place, &step.path);
    let Some(stat) = place.stat else { return Ok(()) };
    let now = Some(Stamp::of(&stat));
    let has = |name| place.dir.stat(name).is_ok();
    let admit = |is_unchanged: bool, witness: &OsStr| {
        check_as_if_at(shared, place, &place.name)?;
        if !is_unchanged || !is_proven(site, witness) {
            return Err(Error::invalid(path, "has changed"));
        }
        Ok(())
    };
    match step.kind {
        Kind::Create if !plan.is_decided && step.new.is_some() => {
            // Leave alone a file that the user has made there since.
            if place.dir.stat(&site.staged).is_ok_and(|staged| staged.inode != stat.inode) {
                return Ok(());
            }
            admit(now == step.new, &site.staged)?;
            site.undo(step.kind).at(path)
        }
        Kind::Remove if plan.is_decided => {
            admit(now == step.old, &site.backup)?;
            site.apply(step.kind, false).at(path)
        }
        Kind::Replace if plan.is_decided && now != step.new && has(&site.staged) => {
            let is_possible = match place.dir.stat(&site.staged).at(path)?.kind {
                EntryType::File => true,
                EntryType::Directory => !stat.is_dir(),
                _ => false,
            };
            check_as_if_at(shared, place, &site.staged)?;
            admit(now == step.old && is_possible, &site.backup)?;
            site.apply(step.kind, false).at(path)
        }
        Kind::Append { offset } if stat.size > offset && is_cut_short(site, offset)? => {
            admit(true, &site.backup)?;
            let (file, _) = place.dir.open_to_append(&place.name).at(path)?;
            file.set_len(offset).at(path)
        }
        _ => Ok(()),
    }
}

/// Whether `witness` is another name of the file, or the filesystem has no links.
/// An empty directory needs none.
fn is_proven(site: &Site, witness: &OsStr) -> bool {
    let dir = &site.place.dir;
    let inode = |name| dir.stat(name).map(|stat| stat.inode).ok();
    if site.place.is_dir() || inode(witness) == site.place.stat.map(|stat| stat.inode) {
        return true;
    }
    // Try links on a new file: linking another user's file can fail even where links work.
    let [probe, link] = [0, 1].map(|number| Plan::new().name(number, "probe"));
    let has_no_links = dir.create(&probe, 0o600).is_ok()
        && dir.hard_link(&probe, &link).is_err_and(|it| lacks_links(&it));
    let _ = dir.remove_file(&probe);
    let _ = dir.remove_file(&link);
    has_no_links
}

/// Whether the file ends, from `offset` on, in a part of the staged bytes and in nothing else.
fn is_cut_short(site: &Site, offset: u64) -> Result<bool> {
    let place = &site.place;
    let arrived = place.existing()?.size - offset;
    let staged = place.dir.stat(&site.staged).at(&place.path)?;
    if staged.kind != EntryType::File || arrived >= staged.size.min(READ_LIMIT) {
        return Ok(false);
    }
    let mut start = Vec::new();
    let (file, _) = place.dir.open_to_read(&site.staged).at(&place.path)?;
    file.take(arrived).read_to_end(&mut start).at(&place.path)?;
    Ok(read::contents(place, offset, None)? == start)
}
