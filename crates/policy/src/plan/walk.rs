//! Finds what the guards' patterns match below one directory, in a single walk.
//!
//! The walk enters only directories in which a pattern can still match, and lists only those in
//! which a wildcard can. Later it can be repeated for just the directories that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::UNIX_EPOCH;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawDir, Stat};
use rustix::io::Errno;
use sandbox_guard::{Cursor, FileKind, Ignores, Rules, Step};
use sandbox_log::text::plain_path;
use sandbox_sys::handle::open_without_links;
use sandbox_sys::resolve::closed_on_way;

use super::git::is_ours;
use super::guards::follow;
use super::listings::{Listings, encode};
use super::planner::{MAX_SETTINGS, read_text};
use super::{Guard, GuardKind};
use crate::{Error, Origin, Sourced};

const MAX_DEPTH: usize = 512;
/// So many directories take a millisecond to look at.
const WORTH_A_THREAD: usize = 500;
const IGNORE_FILE: &str = ".gitignore";
/// These count as ignored, in a repository or not.
const NEVER_SEARCHED: [&[u8]; 2] = [b".git", b"node_modules"];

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
    visited: Arc<Visits>,
    /// The [`settled_time`] of the walk.
    pub began: i64,
}

/// By path, as bytes, which compare far quicker. Links can lead to one directory by several ways,
/// each with its own patterns.
type Visits = BTreeMap<OsString, Vec<Visit>>;

#[derive(Debug, Clone)]
struct Visit {
    /// One for each list.
    cursors: Vec<Cursor>,
    inode: u64,
    /// The link through which the walk came here, if any.
    through: Option<PathBuf>,
    /// Whether a pattern passes a link in it. Where that leads can change while the directory does not.
    has_link: bool,
    /// The rules of the directories above it.
    ignores: Ignores,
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

impl Visit {
    fn new(cursors: Vec<Cursor>, through: Option<PathBuf>) -> Self {
        Self { cursors, inode: 0, through, has_link: false, ignores: Ignores::default() }
    }

    fn is_same_way(&self, other: &Self) -> bool {
        self.cursors == other.cursors && self.through == other.through
    }

    /// The lists that can still match here, each with its cursor.
    fn live<'a>(
        &'a self,
        lists: &'a [PatternList],
    ) -> impl Iterator<Item = (&'a PatternList, &'a Cursor)> {
        lists.iter().zip(&self.cursors).filter(|(list, cursor)| list.rules.can_match(cursor))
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
        let mut visited = BTreeMap::new();

        let mut walker = Walker::new(&lists, &mut visited, (listings, began), None);
        walker.enter(CWD, root, root, start, 0);
        let Walker { mut findings, subdirectories, repositories, .. } = walker;
        let visited = Arc::new(visited);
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
        self.visited.keys().map(Path::new)
    }

    /// Whether a new entry `name` in `directory` could match, or lead to a match.
    pub fn concerns(&self, directory: &Path, name: &OsStr, is_dir: bool) -> bool {
        // A link matches wherever a file does.
        let kind = if is_dir { FileKind::Directory } else { FileKind::Link };
        if is_mark_of_repository(name.as_bytes()) && !self.visits(directory).is_empty() {
            return true;
        }
        for visit in self.visits(directory) {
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
        let visits = self.visits(directory).to_vec();
        let (visited, mut none) = (Arc::make_mut(&mut self.visited), Listings::default());
        let mut walker = Walker::new(&self.lists, visited, (&mut none, self.began), Some(reopen));
        for visit in visits {
            walker.enter(CWD, directory, directory, visit, 0);
        }
        self.repositories.append(&mut walker.repositories);
        walker.findings
    }

    /// The directories that may have gained a guarded entry since the walk, parents first.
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

    fn changed_among(&self, directories: &[(&OsString, &Vec<Visit>)]) -> Vec<PathBuf> {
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
                && !near.status(path).is_ok_and(|now| protected.all(|it| is_same(&now, it)))
            {
                changed.push(path.into());
            }
        }
        changed
    }

    fn visits(&self, directory: &Path) -> &[Visit] {
        self.visited.get(directory.as_os_str()).map(Vec::as_slice).unwrap_or_default()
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

struct Walker<'a> {
    lists: &'a [PatternList],
    visited: &'a mut Visits,
    listings: &'a mut Listings,
    /// Directories that changed since then may change again without getting another time.
    began: i64,
    /// Present once the command has had its turn.
    reopen: Option<Reopen<'a>>,
    findings: Findings,
    subdirectories: Option<Vec<PathBuf>>,
    repositories: BTreeSet<PathBuf>,
    buffer: Box<[MaybeUninit<u8>]>,
}

type Entry = (Vec<u8>, FileKind);

/// A directory, with the entries that match or may lead to a match.
struct Directory {
    /// Only one with no directory among those can do without.
    handle: Option<OwnedFd>,
    inode: u64,
    entries: Vec<Entry>,
}

impl<'a> Walker<'a> {
    fn new(
        lists: &'a [PatternList],
        visited: &'a mut Visits,
        (listings, began): (&'a mut Listings, i64),
        reopen: Option<Reopen<'a>>,
    ) -> Self {
        let buffer = Box::new_uninit_slice(32 << 10);
        Self {
            lists,
            visited,
            listings,
            began,
            reopen,
            findings: Findings::default(),
            subdirectories: None,
            repositories: BTreeSet::new(),
            buffer,
        }
    }

    /// Applies the patterns in the directory `path`, which is `name` from `parent`.
    fn enter(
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
        let visits = self.visited.entry(path.into()).or_insert_with(|| Vec::with_capacity(1));
        visits.retain(|earlier| !earlier.is_same_way(&visit));
        visits.push(visit);
    }

    fn read(
        &mut self,
        parent: BorrowedFd,
        name: &Path,
        visit: &Visit,
        must_list: bool,
    ) -> Result<Directory, Errno> {
        let open = |how| {
            open_without_links(
                parent,
                name,
                OFlags::DIRECTORY | OFlags::CLOEXEC | how,
                Mode::empty(),
            )
        };
        let live: Vec<_> = visit.live(self.lists).collect();
        let mut candidates = Vec::new();
        let mut consider = |name: &[u8], kind| {
            let is_free = |(list, cursor): &(&PatternList, &Cursor)| {
                matches!(list.rules.step(cursor, name, FileKind::File), Step::Free)
            };
            let is_telling = name == IGNORE_FILE.as_bytes() || is_mark_of_repository(name);
            if is_telling || kind != FileType::RegularFile || !live.iter().all(is_free) {
                candidates.push((name.to_vec(), kind));
            }
        };
        let mut handle = None;
        let status;
        if !must_list {
            status = fs::fstat(&*handle.insert(open(OFlags::PATH)?))?;
            for (list, cursor) in &live {
                candidates
                    .extend(list.rules.names(cursor).map(|it| (it.to_vec(), FileType::Unknown)));
            }
            candidates.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            candidates.dedup();
        } else if !self.listings.is_empty()
            && let Ok(now) = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
            && let Some(listing) = self.listings.get(&now)
        {
            listing.for_each(|(name, kind)| consider(name, kind));
            if candidates.iter().any(|it| matches!(it.1, FileType::Directory | FileType::Unknown)) {
                handle = Some(open(OFlags::PATH)?);
            }
            status = now;
        } else {
            let directory = &*handle.insert(open(OFlags::RDONLY)?);
            status = fs::fstat(directory)?;
            let (mut listing, mut kept) = (RawDir::new(directory, &mut self.buffer), Vec::new());
            let mut can_keep = status.st_ctime < self.began;
            while let Some(entry) = listing.next().transpose()? {
                let (name, kind) = (entry.file_name().to_bytes(), entry.file_type());
                if !matches!(name, b"." | b"..") {
                    consider(name, kind);
                    can_keep = can_keep && encode(&mut kept, name, kind);
                }
            }
            if can_keep {
                self.listings.add(directory, &status, &kept);
            }
        }
        let mut entries = Vec::with_capacity(candidates.len());
        for (name, mut kind) in candidates {
            if let (FileType::Unknown, Some(directory)) = (kind, &handle) {
                kind = match fs::statat(directory, name.as_slice(), AtFlags::SYMLINK_NOFOLLOW) {
                    Err(Errno::NOENT) => continue,
                    stat => FileType::from_raw_mode(stat?.st_mode),
                };
            }
            let kind = match kind {
                FileType::Directory => FileKind::Directory,
                FileType::Symlink => FileKind::Link,
                _ => FileKind::File,
            };
            entries.push((name, kind));
        }
        Ok(Directory { handle, inode: status.st_ino, entries })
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
        let mut below =
            Visit::new(vec![Cursor::default(); self.lists.len()], visit.through.clone());
        for (index, list) in self.lists.iter().enumerate() {
            match list.rules.step(&visit.cursors[index], &name, kind) {
                Step::Free => {}
                Step::Onward(cursor) if list.rules.skips_ignored && !is_link => {
                    let is_skipped = list.stays_at_top || NEVER_SEARCHED.contains(&&*name);
                    if !is_skipped && let Some(ignores) = visit.ignores.enter(&name) {
                        (below.cursors[index], below.ignores) = (cursor, ignores);
                    }
                }
                Step::Onward(cursor) => below.cursors[index] = cursor,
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
        let Some(visits) = self.visited.get(path.as_os_str()) else { return false };
        let Some(visit) = visits.iter().find(|visit| visit.is_same_way(way)) else { return false };
        path.symlink_metadata().is_ok_and(|now| now.ino() == visit.inode)
    }

    fn has_reopened(&self, directory: &Path) -> bool {
        self.reopen.is_some_and(|reopen| reopen(directory))
    }
}

/// In seconds since the epoch. However coarse a file system's clock, no further change gets an earlier time.
pub fn settled_time() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64 - 2
}

fn is_mark_of_repository(name: &[u8]) -> bool {
    matches!(name, b".git" | b"HEAD")
}
