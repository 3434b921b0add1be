//! One pass of the walk: applies the patterns from a directory downwards.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;
use sandbox_guard::{Cursor, FileKind, GuardKind, Ignores, Step};
use sandbox_log::text::plain_path;
use sandbox_sys::resolve::closed_on_way;

use super::directory::{Directory, Entry, Lister};
use super::visits::{Visit, Visits};
use super::{Findings, Match, PatternList, Reopen, is_mark_of_repository};
use crate::plan::git::is_ours;
use crate::plan::guards::follow;
use crate::plan::planner::{MAX_SETTINGS, read_text};
use crate::{Error, Origin};

const MAX_DEPTH: usize = 512;
const IGNORE_FILE: &str = ".gitignore";
/// These count as ignored, in a repository or not.
const NEVER_SEARCHED: [&[u8]; 2] = [b".git", b"node_modules"];

pub(super) struct Walker<'a> {
    lists: &'a [PatternList],
    visited: &'a mut Visits,
    lister: Lister<'a>,
    /// Present once the command has had its turn.
    reopen: Option<Reopen<'a>>,
    pub findings: Findings,
    pub subdirectories: Option<Vec<PathBuf>>,
    pub repositories: BTreeSet<PathBuf>,
}

impl<'a> Walker<'a> {
    pub fn new(
        lists: &'a [PatternList],
        visited: &'a mut Visits,
        lister: Lister<'a>,
        reopen: Option<Reopen<'a>>,
    ) -> Self {
        let (findings, subdirectories, repositories) = Default::default();
        Self { lists, visited, lister, reopen, findings, subdirectories, repositories }
    }

    /// Applies the patterns in the directory `path`, which is `name` from `parent`.
    pub fn enter(
        &mut self,
        parent: BorrowedFd,
        name: &Path,
        path: &Path,
        mut visit: Visit,
        depth: usize,
    ) {
        if visit.live(self.lists).next().is_none() {
            return;
        }
        let is_usual = visit.live(self.lists).all(|(list, _)| list.rules.skips_ignored);
        if depth >= MAX_DEPTH && is_usual {
            // Otherwise a command could stop every later run by leaving a deep tree.
            return self.guard_whole(path, visit);
        }
        if depth >= MAX_DEPTH {
            return self.fail(path, Errno::NAMETOOLONG);
        }
        self.has_reopened(path);
        let must_list = visit.live(self.lists).any(|(list, at)| list.rules.needs_listing(at));
        let Directory { handle, inode, entries } = match self.read(parent, name, &visit, must_list)
        {
            Ok(found) => found,
            // It is gone, or is no directory any more.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return,
            // Another user's, as a container leaves them. The command cannot open that up.
            Err(Errno::ACCESS)
                if is_usual && path.symlink_metadata().is_ok_and(|it| !is_ours(&it)) =>
            {
                return;
            }
            Err(Errno::ACCESS) => return self.guard_whole(path, visit),
            Err(error) => return self.fail(path, error),
        };
        if depth == 0 && must_list {
            let directories = entries.iter().filter(|(_, kind)| *kind == FileKind::Directory);
            self.subdirectories =
                Some(directories.map(|(name, _)| path.join(OsStr::from_bytes(name))).collect());
        }
        let above = visit.ignores.clone();
        if visit.live(self.lists).any(|(list, _)| list.rules.skips_ignored) {
            if entries.iter().any(|(name, _)| is_mark_of_repository(name)) {
                self.repositories.insert(path.into());
            }
            if entries.iter().any(|(name, _)| name == IGNORE_FILE.as_bytes())
                && let Ok(text) = read_text(&path.join(IGNORE_FILE), MAX_SETTINGS)
            {
                visit.ignores.add(&text);
            }
        }
        for entry in entries {
            self.apply(handle.as_ref(), path, entry, &mut visit, depth);
        }
        (visit.ignores, visit.inode) = (above, inode);
        self.visited.record(path, visit);
    }

    fn read(
        &mut self,
        parent: BorrowedFd,
        name: &Path,
        visit: &Visit,
        must_list: bool,
    ) -> Result<Directory, Errno> {
        let live: Vec<_> = visit.live(self.lists).collect();
        if !must_list {
            let names = live.iter().flat_map(|(list, cursor)| list.rules.names(cursor));
            return Directory::look_up(parent, name, names.collect());
        }
        self.lister.list(parent, name, |name, kind| {
            let is_free = |(list, cursor): &(&PatternList, &Cursor)| {
                matches!(list.rules.step(cursor, name, FileKind::File), Step::Free)
            };
            let is_telling = name == IGNORE_FILE.as_bytes() || is_mark_of_repository(name);
            is_telling || kind != FileType::RegularFile || !live.iter().all(is_free)
        })
    }

    fn apply(
        &mut self,
        directory: Option<&OwnedFd>,
        parent: &Path,
        (name, kind): Entry,
        visit: &mut Visit,
        depth: usize,
    ) {
        let path = parent.join(OsStr::from_bytes(&name));
        let (is_link, is_first_walk) = (kind == FileKind::Link, self.reopen.is_none());
        let mut cursors = vec![Cursor::default(); self.lists.len()];
        let mut ignores_below = Ignores::default();
        for (index, list) in self.lists.iter().enumerate() {
            match list.rules.step(&visit.cursors[index], &name, kind) {
                Step::Free => {}
                Step::Onward(cursor) if list.rules.skips_ignored && !is_link => {
                    let is_skipped = list.stays_at_top || NEVER_SEARCHED.contains(&&*name);
                    if !is_skipped && let Some(ignores) = visit.ignores.enter(&name) {
                        (cursors[index], ignores_below) = (cursor, ignores);
                    }
                }
                Step::Onward(cursor) => cursors[index] = cursor,
                Step::Guarded(guard) => {
                    let (path, through, covers_new) =
                        (path.clone(), visit.through.clone(), list.covers_new);
                    self.findings.matches.push(Match { path, guard, covers_new, is_link, through });
                    // What is hidden cannot change, unless it has only just appeared.
                    if list.rules.kind == GuardKind::Hide && is_first_walk {
                        return;
                    }
                }
            }
        }
        let mut below = visit.below(cursors, ignores_below);
        if below.live(self.lists).next().is_none() {
            return;
        }
        if is_link {
            visit.has_link = true;
            below.through.get_or_insert(path.clone());
            self.pass_link(&path, below, depth + 1);
        } else if let Some(directory) = directory
            && (is_first_walk || !self.is_known(&path, &below))
        {
            let name = Path::new(OsStr::from_bytes(&name));
            self.enter(directory.as_fd(), name, &path, below, depth + 1);
        }
    }

    fn pass_link(&mut self, link: &Path, visit: Visit, depth: usize) {
        // Bounded, since a command that still runs can close a directory again and again.
        for attempt in 0..=MAX_DEPTH {
            let Some(closed) = closed_on_way(link) else { break };
            if attempt == MAX_DEPTH || !self.has_reopened(&closed.path) {
                return self.guard_whole(&closed.path, visit);
            }
        }
        if let Err(error) = self.enter_target(link, visit, depth) {
            self.findings.failure.get_or_insert(error);
        }
    }

    fn enter_target(&mut self, link: &Path, visit: Visit, depth: usize) -> Result<(), Error> {
        let (_, Some(target)) = follow(link, &Origin::default())? else { return Ok(()) };
        for (list, cursor) in visit.live(self.lists) {
            if list.covers_new {
                let rest = list.rules.rest(cursor, target.path.clone());
                self.findings.past_links.push(rest.map_err(Error::new)?);
            }
        }
        self.enter(CWD, &target.path, &target.path, visit, depth);
        Ok(())
    }

    /// What cannot be searched is guarded whole: the command might be able to open it up.
    fn guard_whole(&mut self, directory: &Path, visit: Visit) {
        let guard = visit.live(self.lists).find_map(|(list, at)| list.rules.guard_below(at));
        if let Some(guard) = guard {
            let (path, through) = (directory.into(), visit.through);
            self.findings.matches.push(Match {
                path,
                guard,
                covers_new: false,
                is_link: false,
                through,
            });
        }
    }

    fn fail(&mut self, directory: &Path, error: Errno) {
        self.findings.failure.get_or_insert(Error::new(format!(
            "cannot search {} for guarded files: {}; anchor the patterns with a leading `/`",
            plain_path(directory),
            io::Error::from(error),
        )));
    }

    fn is_known(&self, path: &Path, way: &Visit) -> bool {
        let visits = self.visited.of(path);
        let Some(visit) = visits.iter().find(|visit| visit.is_same_way(way)) else { return false };
        path.symlink_metadata().is_ok_and(|now| now.ino() == visit.inode)
    }

    fn has_reopened(&self, directory: &Path) -> bool {
        self.reopen.is_some_and(|reopen| reopen(directory))
    }
}
