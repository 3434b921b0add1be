//! Finds what the guards' patterns match below one directory, in a single walk.
//!
//! The walk enters only directories in which a pattern can still match, and lists only those in
//! which a wildcard can. Later it can be repeated for just the directories that changed.

mod directory;
pub(super) mod listings;
#[cfg(test)]
mod tests;
mod visits;
mod walker;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::UNIX_EPOCH;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Stat};
use rustix::io::Errno;
use sandbox_guard::{FileKind, Rules, Step};

use self::directory::Lister;
use self::listings::Listings;
use self::visits::{Visit, Visits};
use self::walker::Walker;
use super::{Guard, GuardKind};
use crate::{Error, Origin, Sourced};

/// So many directories take a millisecond to look at.
const WORTH_A_THREAD: usize = 500;

/// Gives a directory's owner the right to search it again, and says whether that was missing.
pub type Reopen<'a> = &'a dyn Fn(&Path) -> bool;

#[derive(Debug, Clone)]
pub struct PatternList {
    pub rules: Rules<Origin>,
    /// Whether paths that appear after the start are guarded too.
    pub covers_new: bool,
    /// Whether the walk leaves out every directory below the root.
    pub stays_at_top: bool,
}

/// Lists of patterns below one root, and the directories that they were applied to.
#[derive(Debug, Clone)]
pub struct PatternWalk {
    pub root: PathBuf,
    /// Those that hide come first.
    pub lists: Vec<PatternList>,
    /// The directories in the root, if the walk listed it.
    pub subdirectories: Option<Vec<PathBuf>>,
    /// The directories outside those that git ignores which hold a `.git` or a `HEAD`.
    pub repositories: BTreeSet<PathBuf>,
    visited: Visits,
    /// The [`settled_time`] of the walk.
    pub began: i64,
}

#[derive(Default)]
pub struct Findings {
    pub matches: Vec<Match>,
    /// Where a pattern passes a link: its rest, from the link's target on.
    pub past_links: Vec<Rules<Origin>>,
    /// The first directory that could not be searched. The matches beside it still count.
    pub failure: Option<Error>,
}

/// An existing path that a pattern matches.
#[derive(Debug, Clone)]
pub struct Match {
    /// Canonical up to its last component.
    pub path: PathBuf,
    pub guard: Guard,
    pub covers_new: bool,
    pub is_link: bool,
    /// The link through which the pattern reaches `path`, if any.
    pub through: Option<PathBuf>,
}

impl PatternList {
    pub fn new(root: &Path, kind: GuardKind, patterns: &[Sourced<String>]) -> Result<Self, Error> {
        let patterns = patterns.iter().map(|pattern| (&pattern.value, pattern.origin.clone()));
        let rules = Rules::new(root.into(), kind, patterns).map_err(Error::new)?;
        Ok(Self::of(rules))
    }

    pub fn of(rules: Rules<Origin>) -> Self {
        Self { rules, covers_new: true, stays_at_top: false }
    }
}

impl PatternWalk {
    /// Walks the canonical `root` once.
    pub(super) fn run(
        root: &Path,
        mut lists: Vec<PatternList>,
        listings: &mut Listings,
    ) -> Result<(Self, Findings), Error> {
        lists.retain(|list| !list.rules.is_empty());
        lists.sort_by_key(|list| std::cmp::Reverse(list.rules.kind));
        let start = Visit::new(lists.iter().map(|list| list.rules.start()).collect(), None);
        let began = settled_time();
        let mut visited = Visits::default();

        let mut walker = Walker::new(&lists, &mut visited, Lister::new(listings, began), None);
        walker.enter(CWD, root, root, start, 0);
        let Walker { mut findings, subdirectories, repositories, .. } = walker;
        let visited = visited.into_shared();
        match findings.failure.take() {
            Some(error) => Err(error),
            None => Ok((
                Self { root: root.into(), lists, subdirectories, repositories, visited, began },
                findings,
            )),
        }
    }

    /// The directories in which a new entry could matter.
    pub fn directories(&self) -> impl Iterator<Item = &Path> {
        self.visited.iter().map(|(path, _)| path)
    }

    /// Whether a new entry `name` in `directory` could match, or lead to a match.
    pub fn concerns(&self, directory: &Path, name: &OsStr, is_dir: bool) -> bool {
        // A link matches wherever a file does.
        let kind = if is_dir { FileKind::Directory } else { FileKind::Link };
        if is_mark_of_repository(name.as_bytes()) && !self.visited.of(directory).is_empty() {
            return true;
        }
        for visit in self.visited.of(directory) {
            for (list, cursor) in visit.live(&self.lists) {
                let step = list.rules.step(cursor, name.as_bytes(), kind);
                if list.covers_new && !matches!(step, Step::Free) {
                    return true;
                }
            }
        }
        false
    }

    /// Looks again at `directory`, and at all that is new below it. By now the command may have
    /// closed a directory to hide what it put there, which is what `reopen` is for.
    pub fn revisit(&mut self, directory: &Path, reopen: Reopen) -> Findings {
        let visits = self.visited.of(directory).to_vec();
        let (visited, mut none) = (&mut self.visited, Listings::default());
        let mut walker =
            Walker::new(&self.lists, visited, Lister::new(&mut none, self.began), Some(reopen));
        for visit in visits {
            walker.enter(CWD, directory, directory, visit, 0);
        }
        self.repositories.append(&mut walker.repositories);
        walker.findings
    }

    /// The directories that may have gained a guarded entry since the walk.
    pub fn changed(&self) -> Vec<PathBuf> {
        let all = Vec::from_iter(self.visited.iter());
        if all.len() < WORTH_A_THREAD {
            return self.changed_among(&all);
        }
        let (first, second) = all.split_at(all.len() / 2);
        thread::scope(|scope| {
            let other = thread::Builder::new().spawn_scoped(scope, || self.changed_among(second));
            let mut changed = self.changed_among(first);
            let found = other.ok().and_then(|it| it.join().ok());
            changed.extend(found.unwrap_or_else(|| self.changed_among(second)));
            changed
        })
    }

    fn changed_among(&self, directories: &[(&Path, &[Visit])]) -> Vec<PathBuf> {
        let is_protected = |visit: &Visit| {
            let mut lists = visit.live(&self.lists);
            lists.any(|(list, _)| list.covers_new && list.rules.kind != GuardKind::Hide)
        };
        let is_same = |now: &Stat, visit: &Visit| {
            let is_untouched = now.st_ino == visit.inode && now.st_ctime < self.began;
            is_untouched && visit.through.is_none() && !visit.has_link
        };
        let (mut changed, mut near) = (Vec::new(), Neighbours::default());
        for &(path, visits) in directories {
            let mut protected = visits.iter().filter(|visit| is_protected(visit)).peekable();
            if protected.peek().is_some()
                && !near
                    .status(path.as_os_str())
                    .is_ok_and(|now| protected.all(|it| is_same(&now, it)))
            {
                changed.push(path.into());
            }
        }
        changed
    }
}

/// Looks up sorted paths, most of them from a parent that it has open already.
#[derive(Default)]
struct Neighbours<'a> {
    parent: &'a [u8],
    /// Opened for its second entry.
    handle: Option<OwnedFd>,
}

impl<'a> Neighbours<'a> {
    fn status(&mut self, path: &'a OsStr) -> Result<Stat, Errno> {
        let slash = path.as_bytes().iter().rposition(|&byte| byte == b'/');
        let (parent, name) = path.as_bytes().split_at(slash.map_or(0, |at| at + 1));
        if parent != self.parent {
            (self.parent, self.handle) = (parent, None);
        } else if self.handle.is_none() {
            self.handle = fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        }
        match &self.handle {
            Some(parent) => fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW),
            None => fs::lstat(path),
        }
    }
}

/// In seconds since the epoch. However coarse a file system's clock, no further change gets an earlier time.
pub fn settled_time() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64 - 2
}

fn is_mark_of_repository(name: &[u8]) -> bool {
    matches!(name, b".git" | b"HEAD")
}
