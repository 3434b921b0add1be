//! The run's guards, by name and by the identity of each guarded file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use rustix::fs::{self, Mode, OFlags, Stat};
use rustix::io::Errno;
use sandbox_guard::{FileKind, Guard, GuardKind, Guards, PathMap, Position};
use sandbox_sys::handle::name_of;

use super::{Spot, identity, open, type_of};
use crate::spec::Place;

const MAX_REMEMBERED: usize = 4096;
/// How many concealed files, and directories, are followed wherever the host moves them.
const MAX_FILES: usize = 256;
const MAX_DIRECTORIES: usize = 16;

pub struct Judge(RwLock<State>);

struct State {
    all: Guards,
    /// For a file that `mask` names, but that needs no mask.
    unmasked: Guards,
    /// Finds a guarded file under another name: a hard link, another case of its own, or a new one.
    files: HashMap<(u64, u64), Guarded>,
    /// The hidden directories in writable places.
    directories: Vec<OwnedFd>,
}

struct Guarded {
    path: PathBuf,
    kind: GuardKind,
    /// Keeps the file's number from passing to another.
    handle: Option<OwnedFd>,
}

thread_local! {
    /// The positions of directories, and how many paths were guarded when those were worked out.
    static POSITIONS: RefCell<(usize, HashMap<OsString, Position>)> = RefCell::default();
}

impl Judge {
    pub fn new(guards: &Guards, places: &PathMap<Place>) -> Self {
        let mut unmasked = guards.clone();
        unmasked.retain(|kind| kind != GuardKind::Mask);
        let mut directories = Vec::new();
        for (path, _) in guards.paths().iter().filter(|(_, guard)| guard.kind == GuardKind::Hide) {
            if directories.len() < MAX_DIRECTORIES
                && places.over(path).is_some_and(|(_, it)| it.writable && it.source.is_none())
            {
                directories.extend(open(path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty()));
            }
        }
        let judge = Self(RwLock::new(State {
            all: guards.clone(),
            unmasked,
            files: HashMap::new(),
            directories,
        }));
        judge.note_files();
        judge
    }

    fn state(&self) -> RwLockReadGuard<'_, State> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Guards `path` from now on, and says whether that is news.
    pub fn add(&self, path: PathBuf, kind: GuardKind) -> bool {
        let mut state = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let is_new = state.all.paths().get(&path).is_none_or(|known| known.kind < kind);
        if kind != GuardKind::Mask {
            state.unmasked.add_path(path.clone(), Guard { kind, origin: () });
        }
        state.note_file(&path, kind);
        state.all.add_path(path, Guard { kind, origin: () });
        is_new
    }

    /// To be called when the host may have replaced a guarded file.
    pub fn note_files(&self) {
        let mut state = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let is_deleted = |handle: &OwnedFd| fs::fstat(handle).is_ok_and(|it| it.st_nlink == 0);
        state.files.retain(|_, file| !file.handle.as_ref().is_some_and(is_deleted));
        for (path, guard) in &state.all.paths().clone() {
            state.note_file(path, guard.kind);
        }
    }

    /// The strongest guard on `path`, and where it begins.
    pub fn rule(&self, path: &Path, kind: FileKind, masks: bool) -> Option<(GuardKind, PathBuf)> {
        let state = self.state();
        let ruling = if masks { &state.all } else { &state.unmasked }.judge(path, kind)?;
        Some((ruling.kind, ruling.at.into()))
    }

    /// By the name that the directory has now: the host may have moved it.
    pub fn is_in_hidden_directory(&self, path: &Path) -> bool {
        self.state().directories.iter().any(|it| name_of(it).is_ok_and(|now| path.starts_with(now)))
    }

    /// The guard of the file with this `status`, if that is on another path than `path`.
    pub fn rule_elsewhere(&self, path: &Path, status: &Stat) -> Option<GuardKind> {
        if self.is_in_hidden_directory(path) {
            return Some(GuardKind::Hide);
        }
        let state = self.state();
        let other =
            state.files.get(&identity(status)).filter(|other| other.path.as_os_str() != path)?;
        // A file that is gone may have left its number to this one.
        let is_gone = || match fs::lstat(&other.path) {
            Ok(now) => identity(&now) != identity(status),
            Err(errno) => matches!(errno, Errno::NOENT | Errno::NOTDIR),
        };
        (other.handle.is_some() || !is_gone()).then_some(other.kind)
    }

    /// The guard that is on `path` itself, and not by a pattern.
    pub fn cover(&self, path: &Path) -> Option<GuardKind> {
        self.state().all.paths().get(path).map(|guard| guard.kind)
    }

    pub fn has_cover_below(&self, path: &Path) -> bool {
        self.state().all.paths().has_below(path)
    }

    pub(super) fn is_covered_within(&self, path: &Path, top: &Path) -> bool {
        self.state().all.paths().over(path).is_some_and(|(at, _)| at.starts_with(top))
    }

    /// Whether no guard is on a file or a directory at `path`.
    pub fn is_free(&self, path: &Path) -> bool {
        let state = self.state();
        state.in_parent(path, |parent, name| state.all.is_free(parent, name))
    }

    /// Whether all that could lie below these two paths would be judged alike.
    pub fn are_alike(&self, a: &Path, b: &Path) -> bool {
        let state = self.state();
        let position =
            |path| state.in_parent(path, |it, name| state.all.child(it, name, FileKind::Directory));
        position(a) == position(b)
    }

    /// Whether each entry of the directory `from` would be guarded at `to` just as it is now.
    pub fn would_stay_alike(&self, from: &Spot, to: &Path) -> io::Result<bool> {
        let mut pending = vec![(from.real.clone(), from.path.clone(), to.to_owned())];
        while let Some((real, from, to)) = pending.pop() {
            if self.are_alike(&from, &to) {
                continue;
            }
            for entry in std::fs::read_dir(&real)? {
                let name = entry?.file_name();
                let (old, new) = (from.join(&name), to.join(&name));
                let kind = super::kind_of(type_of(&fs::lstat(real.join(&name))?));
                let guard = |path, masks| self.rule(path, kind, masks).map(|(guard, _)| guard);
                if [true, false].into_iter().any(|masks| guard(&old, masks) != guard(&new, masks)) {
                    return Ok(false);
                }
                if kind == FileKind::Directory {
                    pending.push((real.join(name), old, new));
                }
            }
        }
        Ok(true)
    }
}

impl State {
    fn note_file(&mut self, path: &Path, kind: GuardKind) {
        if let Ok(handle) = open(path, OFlags::PATH, Mode::empty())
            && let Some(status) = fs::fstat(&handle).ok().filter(|it| type_of(it).is_file())
            && self
                .files
                .get(&identity(&status))
                .is_none_or(|it| it.handle.is_none() || it.kind < kind)
        {
            let handle = Some(handle).filter(|_| kind.conceals() && self.files.len() < MAX_FILES);
            self.files.insert(identity(&status), Guarded { path: path.into(), kind, handle });
        }
    }

    /// Asks about the position of the directory that holds `path`, and the name in it.
    fn in_parent<T>(&self, path: &Path, ask: impl FnOnce(&Position, &OsStr) -> T) -> T {
        let (parent, name) = split(path);
        POSITIONS.with_borrow_mut(|(count, known)| {
            if *count != self.all.paths().len() || known.len() > MAX_REMEMBERED {
                (*count, *known) = (self.all.paths().len(), HashMap::new());
            }
            if let Some(position) = known.get(parent.as_os_str()) {
                return ask(position, name);
            }
            // A walk comes to a directory from the one above, so one step is mostly enough.
            let position = match parent.parent().zip(parent.file_name()) {
                Some((above, last)) => {
                    let above =
                        known.entry(above.into()).or_insert_with(|| self.all.position(above));
                    self.all.child(above, last, FileKind::Directory)
                }
                None => self.all.position(parent),
            };
            ask(known.entry(parent.into()).or_insert(position), name)
        })
    }
}

/// The root is in a directory with an empty path.
fn split(path: &Path) -> (&Path, &OsStr) {
    let bytes = path.as_os_str().as_bytes();
    match bytes.iter().rposition(|&byte| byte == b'/') {
        Some(at) if bytes.len() > 1 => {
            (OsStr::from_bytes(&bytes[..at.max(1)]).as_ref(), OsStr::from_bytes(&bytes[at + 1..]))
        }
        _ => ("".as_ref(), path.as_os_str()),
    }
}
