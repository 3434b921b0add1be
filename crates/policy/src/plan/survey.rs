//! Finds what `protect` and `hide` patterns match below one directory, in a single walk.
//!
//! The walk enters only directories in which a pattern can still match, and lists only those in
//! which a wildcard can. Later it can be repeated for just the directories that changed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags};
use rustix::io::Errno;
use sandbox_guard::pattern::{Cursor, Patterns};
use sandbox_log::text::plain_path;
use sandbox_sys::resolve::{closed_on_way, resolve};

use super::{Guard, GuardKind};
use crate::{Error, Sourced};

const MAX_DEPTH: usize = 512;

type Filter<'a> = &'a dyn Fn(&Path) -> bool;

/// Patterns of one kind, with their origins.
#[derive(Debug, Clone)]
pub struct Rules {
    pub kind: GuardKind,
    /// Whether paths that appear after the start are covered too.
    pub lasting: bool,
    pub list: Vec<Sourced<String>>,
    patterns: Patterns,
}

/// Sets of rules below one root, and the directories that they were applied to.
#[derive(Debug, Clone)]
pub struct Survey {
    pub root: PathBuf,
    /// Those that hide come first.
    pub rules: Vec<Rules>,
    /// The directories in the root, if the walk listed it.
    pub subdirectories: Option<Vec<PathBuf>>,
    /// Where a lasting pattern passes a link: the link's target, and the pattern's rest from there.
    pub diverted: Vec<(PathBuf, GuardKind, Sourced<String>)>,
    /// Links can lead to one directory by several ways, each with its own patterns.
    visited: BTreeMap<PathBuf, Vec<Visit>>,
    /// Seconds since the epoch, early enough for any file system's coarse clock.
    began: i64,
}

#[derive(Debug, Clone)]
struct Visit {
    cursors: Vec<Cursor>,
    inode: u64,
    /// The link through which the walk came here, if any.
    through: Option<PathBuf>,
    /// Whether a pattern passes a link in it. Where that leads can change while the directory does not.
    has_link: bool,
}

impl Visit {
    fn new(cursors: Vec<Cursor>, through: Option<PathBuf>) -> Self {
        Self { cursors, inode: 0, through, has_link: false }
    }

    fn is_same_way(&self, other: &Self) -> bool {
        self.cursors == other.cursors && self.through == other.through
    }
}

/// An existing path that a pattern matches.
#[derive(Debug, Clone)]
pub struct Match {
    /// Canonical up to its last component.
    pub path: PathBuf,
    pub guard: Guard,
    pub lasting: bool,
    pub is_link: bool,
    /// The link through which the pattern reaches `path`, if any.
    pub through: Option<PathBuf>,
}

impl Rules {
    pub fn new(kind: GuardKind, lasting: bool, list: Vec<Sourced<String>>) -> Result<Self, Error> {
        let patterns =
            Patterns::new(list.iter().map(|pattern| &pattern.value)).map_err(Error::new)?;
        Ok(Self { kind, lasting, list, patterns })
    }
}

impl Survey {
    /// Walks the canonical `root` once.
    pub fn run(root: &Path, mut rules: Vec<Rules>) -> Result<(Self, Vec<Match>), Error> {
        rules.retain(|rules| !rules.list.is_empty());
        rules.sort_by_key(|rules| std::cmp::Reverse(rules.kind));
        let cursors = rules.iter().map(|rules| rules.patterns.root()).collect();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut survey = Self {
            root: root.into(),
            rules,
            subdirectories: None,
            diverted: Vec::new(),
            visited: BTreeMap::new(),
            began: now.as_secs() as i64 - 2,
        };
        let mut walk = Walk::new(&mut survey, None);
        walk.enter(CWD, root, root, Visit::new(cursors, None), 0);
        let Walk { matches, failure, subdirectories, .. } = walk;
        failure.map_or(Ok((Self { subdirectories, ..survey }, matches)), Err)
    }

    /// The directories in which a new entry could matter.
    pub fn directories(&self) -> impl Iterator<Item = &Path> {
        self.visited.keys().map(PathBuf::as_path)
    }

    /// Whether a new entry `name` in `directory` could match, or lead to a match.
    pub fn concerns(&self, directory: &Path, name: &OsStr, is_dir: bool) -> bool {
        let visits = self.visited.get(directory).into_iter().flatten();
        visits.flat_map(|visit| self.rules.iter().zip(&visit.cursors)).any(
            |(Rules { patterns, lasting, .. }, cursor)| {
                let name = name.as_bytes();
                let below = if is_dir {
                    patterns.descend(cursor, name)
                } else {
                    patterns.follow(cursor, name)
                };
                *lasting
                    && (patterns.matching(cursor, name, true).is_some()
                        || patterns.can_match(&below))
            },
        )
    }

    /// Looks again at `directory`, and at all that is new below it. The command may have closed
    /// the directories for which `is_commands` holds, and only those are opened again.
    ///
    /// What cannot be searched is an error, which must not spare the matches beside it.
    pub fn revisit(
        &mut self,
        directory: &Path,
        is_commands: Filter,
    ) -> (Vec<Match>, Option<Error>) {
        let visits = self.visited.get(directory).cloned().unwrap_or_default();
        let mut walk = Walk::new(self, Some(is_commands));
        for visit in visits {
            walk.enter(CWD, directory, directory, visit, 0);
        }
        (walk.matches, walk.failure)
    }

    /// The directories that may have gained a protected entry since the walk, parents first.
    pub fn changed(&self) -> Vec<PathBuf> {
        let is_protected = |visit: &Visit| {
            let mut rules = self.rules.iter().zip(&visit.cursors);
            rules.any(|(rules, cursor)| {
                rules.lasting
                    && rules.kind == GuardKind::Protect
                    && rules.patterns.can_match(cursor)
            })
        };
        let is_same = |path: &Path, visit: &Visit| {
            visit.through.is_none()
                && !visit.has_link
                && path
                    .symlink_metadata()
                    .is_ok_and(|now| now.ino() == visit.inode && now.ctime() < self.began)
        };
        let changed = self.visited.iter().filter(|(path, visits)| {
            visits.iter().any(|visit| is_protected(visit) && !is_same(path, visit))
        });
        changed.map(|(path, _)| path.clone()).collect()
    }

    /// The guard that the patterns ask for at the canonical `path`, whether or not it exists.
    pub fn covering(&self, path: &Path, is_dir: bool) -> Option<Guard> {
        let relative = path.strip_prefix(&self.root).ok()?;
        let mut lasting = self.rules.iter().filter(|rules| rules.lasting);
        lasting.find_map(|rules| Some(rules.guard(rules.patterns.covering(relative, is_dir)?)))
    }
}

impl Rules {
    fn guard(&self, index: usize) -> Guard {
        Guard { kind: self.kind, origin: self.list[index].origin.clone() }
    }
}

struct Walk<'a> {
    rules: &'a [Rules],
    diverted: &'a mut Vec<(PathBuf, GuardKind, Sourced<String>)>,
    visited: &'a mut BTreeMap<PathBuf, Vec<Visit>>,
    /// Once the command has had its turn: the directories that it may have closed to us.
    again: Option<Filter<'a>>,
    matches: Vec<Match>,
    failure: Option<Error>,
    subdirectories: Option<Vec<PathBuf>>,
    buffer: Box<[MaybeUninit<u8>]>,
}

impl<'a> Walk<'a> {
    fn new(survey: &'a mut Survey, again: Option<Filter<'a>>) -> Self {
        let buffer = Box::new_uninit_slice(32 << 10);
        Self {
            rules: &survey.rules,
            diverted: &mut survey.diverted,
            visited: &mut survey.visited,
            again,
            subdirectories: None,
            matches: Vec::new(),
            failure: None,
            buffer,
        }
    }

    /// Applies the rules in the directory `path`, which is `name` from `parent`.
    fn enter(
        &mut self,
        parent: BorrowedFd,
        name: &Path,
        path: &Path,
        mut visit: Visit,
        depth: usize,
    ) {
        let live = || {
            self.rules
                .iter()
                .zip(&visit.cursors)
                .filter(|(rules, cursor)| rules.patterns.can_match(cursor))
        };
        if live().next().is_none() {
            return;
        }
        let list = live().any(|(rules, cursor)| rules.patterns.needs_listing(cursor));
        let read = |walk: &mut Self| {
            let flags = if list { OFlags::RDONLY } else { OFlags::PATH }
                | OFlags::DIRECTORY
                | OFlags::CLOEXEC;
            let directory =
                fs::openat2(parent, name, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
            let entries = walk.entries(&directory, &visit.cursors, list)?;
            Ok((directory, entries))
        };
        self.reopen(path);
        let (directory, entries) = match if depth < MAX_DEPTH {
            read(self)
        } else {
            Err(Errno::NAMETOOLONG)
        } {
            Ok(found) => found,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return,
            Err(Errno::ACCESS) => return self.guard_whole(path, visit),
            Err(error) => {
                let advice = match error {
                    rustix::io::Errno::NOSYS => {
                        "an outer sandbox blocks `openat2`, as ours does for root; run that one as another user"
                    }
                    _ => "anchor the patterns with a leading `/`",
                };
                let error = io::Error::from(error);
                self.failure.get_or_insert(Error::new(format!(
                    "cannot search {} for protected and hidden files: {error}; {advice}",
                    plain_path(path)
                )));
                return;
            }
        };
        if depth == 0 && list {
            let directories = entries.iter().filter(|(_, kind)| *kind == FileType::Directory);
            self.subdirectories =
                Some(directories.map(|(name, _)| path.join(OsStr::from_bytes(name))).collect());
        }
        for (name, kind) in entries {
            self.apply(
                &directory,
                &path.join(OsStr::from_bytes(&name)),
                &name,
                kind,
                &mut visit,
                depth,
            );
        }
        visit.inode = fs::fstat(&directory).map_or(0, |stat| stat.st_ino);
        let visits = self.visited.entry(path.into()).or_insert_with(|| Vec::with_capacity(1));
        visits.retain(|earlier| !earlier.is_same_way(&visit));
        visits.push(visit);
    }

    /// The entries that match or may lead to a match.
    fn entries(
        &mut self,
        directory: &OwnedFd,
        cursors: &[Cursor],
        list: bool,
    ) -> Result<Vec<(Vec<u8>, FileType)>, Errno> {
        let rules = || self.rules.iter().zip(cursors);
        let mut entries = Vec::new();
        if list {
            let mut listing = RawDir::new(directory, &mut self.buffer);
            while let Some(entry) = listing.next() {
                let entry = entry?;
                let (name, kind) = (entry.file_name().to_bytes(), entry.file_type());
                let matters = kind != FileType::RegularFile
                    || rules().any(|(rules, cursor)| {
                        rules.patterns.matching(cursor, name, false).is_some()
                    });
                if matters && !matches!(name, b"." | b"..") {
                    entries.push((name.to_vec(), kind));
                }
            }
        } else {
            entries.extend(
                rules()
                    .flat_map(|(rules, cursor)| rules.patterns.names(cursor))
                    .map(|name| (name.to_vec(), FileType::Unknown)),
            );
            entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            entries.dedup();
        }
        let mut existing = Vec::with_capacity(entries.len());
        for (name, kind) in entries {
            let look = || {
                fs::statat(directory, name.as_slice(), AtFlags::SYMLINK_NOFOLLOW)
                    .map(|stat| FileType::from_raw_mode(stat.st_mode))
            };
            match if kind == FileType::Unknown { look() } else { Ok(kind) } {
                Ok(kind) => existing.push((name, kind)),
                Err(Errno::NOENT) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(existing)
    }

    fn apply(
        &mut self,
        directory: &OwnedFd,
        path: &Path,
        name: &[u8],
        kind: FileType,
        visit: &mut Visit,
        depth: usize,
    ) {
        let is_link = kind == FileType::Symlink;
        let mut cursors = Vec::with_capacity(self.rules.len());
        for (rules, cursor) in self.rules.iter().zip(&visit.cursors) {
            let patterns = &rules.patterns;
            // A link named like a protected directory stands for that directory.
            let found = patterns.matching(cursor, name, kind == FileType::Directory || is_link);
            if let Some(index) = found {
                let (guard, through) = (rules.guard(index), visit.through.clone());
                self.matches.push(Match {
                    path: path.into(),
                    guard,
                    lasting: rules.lasting,
                    is_link,
                    through,
                });
                // What is hidden cannot change, unless it has only just appeared.
                if rules.kind == GuardKind::Hide && self.again.is_none() {
                    return;
                }
            }
            cursors.push(match kind {
                FileType::Directory if found.is_none() => patterns.descend(cursor, name),
                FileType::Symlink if found.is_none() => patterns.follow(cursor, name),
                _ => Cursor::default(),
            });
        }
        let mut below = Visit::new(cursors, visit.through.clone());
        if is_link && below.cursors.iter().any(|cursor| *cursor != Cursor::default()) {
            visit.has_link = true;
            below.through.get_or_insert(path.into());
            self.follow(path, below, depth + 1);
        } else if kind == FileType::Directory
            && !(self.again.is_some() && self.is_known(path, &below))
        {
            self.enter(
                directory.as_fd(),
                Path::new(OsStr::from_bytes(name)),
                path,
                below,
                depth + 1,
            );
        }
    }

    fn follow(&mut self, link: &Path, visit: Visit, depth: usize) {
        // Bounded, since a command that still runs can close a directory again and again.
        let mut closed = (0..MAX_DEPTH).map_while(|_| closed_on_way(link));
        if let Some(closed) = closed.find(|closed| !self.reopen(&closed.path)) {
            self.guard_whole(&closed.path, visit);
        } else if let Ok(target) = resolve(link) {
            let rules = self.rules.iter().zip(&visit.cursors);
            for (rules, cursor) in rules.filter(|(rules, _)| rules.lasting && self.again.is_none())
            {
                for (index, rest) in rules.patterns.remainders(cursor) {
                    let rest = rules.list[index].origin.with(rest);
                    self.diverted.push((target.path.clone(), rules.kind, rest));
                }
            }
            self.enter(CWD, &target.path, &target.path, visit, depth);
        }
    }

    /// What cannot be searched is guarded whole: the command might be able to open it up.
    fn guard_whole(&mut self, directory: &Path, visit: Visit) {
        let mut rules = self.rules.iter().zip(&visit.cursors);
        if let Some((rules, cursor)) =
            rules.find(|(rules, cursor)| rules.patterns.can_match(cursor))
        {
            self.matches.push(Match {
                path: directory.into(),
                guard: rules.guard(rules.patterns.any_wanted(cursor)),
                lasting: false,
                is_link: false,
                through: visit.through,
            });
        }
    }

    fn is_known(&self, path: &Path, way: &Visit) -> bool {
        self.visited.get(path).into_iter().flatten().any(|visit| {
            visit.is_same_way(way)
                && path.symlink_metadata().is_ok_and(|now| now.ino() == visit.inode)
        })
    }

    /// Lets us back into a directory that the command closed to hide what it put there, and says
    /// whether it had.
    fn reopen(&self, directory: &Path) -> bool {
        if !self.again.is_some_and(|is_commands| is_commands(directory)) {
            return false;
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = || {
            let handle =
                fs::openat2(CWD, directory, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
            let (mode, needed) =
                (Mode::from_raw_mode(fs::fstat(&handle)?.st_mode), Mode::RUSR | Mode::XUSR);
            if mode.contains(needed) {
                return Ok(false);
            }
            fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode | needed).map(|()| true)
        };
        open() == Ok(true)
    }
}
