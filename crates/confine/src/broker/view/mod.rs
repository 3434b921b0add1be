//! What `full` isolation does with mounts, done by looking up each path that a command names.
//!
//! A [`Spot`] is judged by its path, and whoever acts on it must follow no link on the way there.

mod guards;
mod held;
mod masks;
mod walk;
mod written;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, RwLock};

use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use sandbox_guard::{FileKind, GuardKind, Guards};
use sandbox_sys::handle::{make_path, open_resolved, open_without_links};

pub use self::guards::Judge;
pub use self::masks::Masks;
pub use self::walk::{Named, Reached, is_inits};
use super::errand::Errands;
use crate::spec::{Basic, Place};

pub struct View {
    /// Each list has the deepest path first.
    places: Vec<(PathBuf, Place)>,
    /// The directories and files that the command has at another path, with that path.
    sources: Vec<(PathBuf, PathBuf)>,
    /// Has the command's version of each held path, under that path.
    own: Option<PathBuf>,
    /// The host's held directories that have the mode and times of the command's version.
    changed_directories: Mutex<HashSet<PathBuf>>,
    programs: Option<PathBuf>,
    /// Where nothing ever is.
    nowhere: PathBuf,
    pub judge: Judge,
    pub masks: Masks,
    /// Shared while a call makes or removes a name. A rename that could carry files to or from a
    /// guard has it alone.
    pub names: RwLock<()>,
    /// How often a command has been let change one of the host's files, and whether that is over.
    pub changes: AtomicU32,
    pub is_retired: AtomicBool,
    pub errands: Errands,
}

pub struct Spot {
    /// As the command knows it: absolute, and free of links.
    pub path: PathBuf,
    /// Where its file is now.
    pub real: PathBuf,
    pub treatment: Treatment,
    /// Which place it lies in.
    pub place: Option<usize>,
    /// Whether `mask` names it, although it needs no mask now.
    pub is_maskable: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Treatment {
    Writable,
    /// The command's version is at this path, or would be.
    Held(PathBuf),
    /// No grant lets it be changed. Landlock says whether it can be read.
    Unwritable,
    Protected,
    Hidden,
}

impl View {
    pub fn new(basic: &Basic, guards: &Guards, errands: Errands) -> Self {
        let places =
            Vec::from_iter(basic.view.iter().rev().map(|(at, it)| (at.clone(), it.clone())));
        let own = basic.held.as_ref().map(|held| held.join("own"));
        let masks = Masks::new(basic.scratch.join("masks"), basic.planned);
        let mut sources = vec![(masks.directory.clone(), PathBuf::from("/"))];
        let programs = basic.programs.clone();
        sources.extend(own.iter().chain(&programs).map(|copies| (copies.clone(), "/".into())));
        for (path, place) in places.iter().filter(|(_, place)| !place.is_passage) {
            sources.extend(place.source.clone().map(|source| (source, path.clone())));
        }
        sources.sort_by(|a, b| b.cmp(a));
        let (judge, nowhere) = (Judge::new(guards, &basic.view), basic.scratch.join("nowhere"));
        let (names, changes, is_retired, changed_directories) = Default::default();
        Self {
            places,
            sources,
            own,
            changed_directories,
            programs,
            nowhere,
            judge,
            masks,
            names,
            changes,
            is_retired,
            errands,
        }
    }

    /// The path by which the command knows what is at `real`.
    pub fn known_as(&self, real: PathBuf) -> PathBuf {
        let mut sources = self.sources.iter();
        sources.find_map(|(source, path)| Some(joined(path, below(&real, source)?))).unwrap_or(real)
    }

    /// Whether `path` is a place, or lies above one or above a guard, and so must stay where it is.
    pub fn is_pinned(&self, path: &Path) -> bool {
        self.has_place_below(path) || self.judge.has_cover_below(path)
    }

    /// A copy of the program at `spot` that Landlock lets run, if it may need one.
    pub fn runnable_copy(&self, spot: &Spot) -> Option<PathBuf> {
        let is_open = spot.is_hosts() && spot.treatment == Treatment::Writable && !spot.is_maskable;
        let programs = self.programs.as_ref().filter(|_| is_open)?;
        let status = spot.status().ok().filter(|it| self.masks.is_from_run(it))?;
        let (name, stamp) = (crate::mounts::relative(&spot.path), |it: Stat| {
            (it.st_size, it.st_mode, it.st_mtime, it.st_mtime_nsec)
        });
        let copy = programs.join(name);
        if fs::lstat(&copy).map(stamp) != Ok(stamp(status)) {
            make_path(&open_resolved(programs).ok()?, name.parent()?, 0o777).ok()?;
            self.copy(spot, &copy, fs::RenameFlags::empty()).ok()?;
        }
        Some(copy)
    }

    /// Whether a grant names the host's `spot` itself.
    pub fn is_granted(&self, spot: &Spot) -> bool {
        spot.is_hosts() && spot.place.is_some_and(|index| self.places[index].0 == spot.path)
    }

    fn has_place_below(&self, path: &Path) -> bool {
        let mut places = self.places.iter().filter(|(_, it)| !it.is_passage || it.source.is_some());
        places.any(|(at, _)| below(at, path).is_some())
    }

    /// The spot at `path` as if nothing were guarded, and whether nothing is.
    fn unguarded(&self, path: PathBuf) -> (Spot, bool) {
        let (mut real, mut treatment, mut place) = (None, Treatment::Unwritable, None);
        for (index, (at, found)) in self.places.iter().enumerate() {
            if let Some(rest) = below(&path, at) {
                real = found.source.as_ref().map(|source| joined(source, rest));
                treatment = if found.writable { Treatment::Writable } else { treatment };
                place = Some(index);
                break;
            }
        }
        let is_free = real.is_some() || self.judge.is_free(&path);
        let real = real.unwrap_or_else(|| path.clone());
        (Spot { path, real, treatment, place, is_maskable: false }, is_free)
    }

    /// The spot at `path`. `making` is what the command wants to put there.
    pub fn spot(&self, path: PathBuf, making: Option<FileKind>) -> io::Result<Spot> {
        let (mut spot, is_free) = self.unguarded(path);
        if is_free {
            // Its readers would find the guarded names below it somewhere else.
            if making == Some(FileKind::Link)
                && spot.is_hosts()
                && self.judge.rule(&spot.path, FileKind::Link, true).is_some()
            {
                spot.restrict(Treatment::Protected);
            }
            return Ok(spot);
        }
        let own = self.own_path(&spot.path);
        let found = || fs::lstat(&spot.path).ok().or_else(|| fs::lstat(own.as_ref()?).ok());
        let kind =
            making.or_else(|| found().as_ref().map(type_of).map(kind_of)).unwrap_or(FileKind::File);
        let mut ruling = self.judge.rule(&spot.path, kind, true);
        if matches!(ruling, Some((GuardKind::Mask, _))) {
            ruling = self.judge.rule(&spot.path, kind, false);
            // The command's own version has nothing to hide from it.
            let is_own = matches!(&ruling, Some((GuardKind::Hold, at)) if !self.is_in_passage(&spot, at))
                && spot.treatment == Treatment::Writable
                && self.judge.cover(&spot.path) != Some(GuardKind::Mask);
            if is_own
                && let Some(own) =
                    own.clone().filter(|own| fs::lstat(own).is_ok_and(|it| type_of(&it).is_file()))
            {
                (spot.real, spot.treatment) = (own.clone(), Treatment::Held(own));
                return Ok(spot);
            }
            if self.masks.put_on(&mut spot, &self.judge)? {
                return Ok(spot);
            }
        }
        match (ruling, own) {
            (None, _) => {}
            (Some((GuardKind::Hide, at)), _) if at != spot.path => return Err(Errno::ACCESS.into()),
            (Some((GuardKind::Hide, _)), _) => spot.treatment = Treatment::Hidden,
            (Some((GuardKind::Hold, at)), _) if self.is_in_passage(&spot, &at) => {}
            (Some((GuardKind::Hold, _)), Some(own)) if spot.treatment == Treatment::Writable => {
                self.look_through(&mut spot, own);
            }
            (Some(_), _) => spot.restrict(Treatment::Protected),
        }
        Ok(spot)
    }

    /// Whether the hold on `top` leaves `spot` out, and no other begins further in.
    fn is_in_passage(&self, spot: &Spot, top: &Path) -> bool {
        spot.place.map(|index| &self.places[index]).is_some_and(|(at, place)| {
            place.is_passage && at.starts_with(top) && !self.judge.is_covered_within(&spot.path, at)
        })
    }
}

impl Spot {
    /// Whether the kernel would find this file at its path.
    pub fn is_hosts(&self) -> bool {
        self.real.as_os_str() == self.path.as_os_str()
    }

    pub fn is_in(&self, top: &str) -> bool {
        below(&self.real, top.as_ref()).is_some()
    }

    pub fn status(&self) -> io::Result<Stat> {
        Ok(status(&self.real)?)
    }

    /// Why it may not be changed, if it may not.
    pub fn refusal(&self) -> Option<Errno> {
        match self.treatment {
            Treatment::Writable | Treatment::Held(_) => None,
            Treatment::Hidden => Some(Errno::ACCESS),
            // As under mounts. After any other error, pnpm starts a store in the workspace.
            Treatment::Unwritable | Treatment::Protected => Some(Errno::ROFS),
        }
    }

    fn restrict(&mut self, treatment: Treatment) {
        if self.treatment == Treatment::Writable {
            self.treatment = treatment;
        }
    }
}

/// Opens the absolute `path`. Fails with ELOOP at any link.
pub fn open(path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
    open_without_links(fs::CWD, path, flags, mode)
}

/// A handle on what is at the absolute `path`, which may be a link. Fails with ELOOP at any other.
pub fn handle(path: &Path) -> Result<OwnedFd, Errno> {
    open(path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())
}

fn status(path: &Path) -> Result<Stat, Errno> {
    fs::fstat(handle(path)?)
}

/// The directory that holds the absolute `path`, and the name in it.
pub fn entry(path: &Path) -> Result<(OwnedFd, &OsStr), Errno> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
    Ok((open(parent, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?, name))
}

pub fn type_of(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

pub fn kind_of(kind: FileType) -> FileKind {
    match kind {
        FileType::Symlink => FileKind::Link,
        other => FileKind::directory_if(other.is_dir()),
    }
}

pub fn identity(status: &Stat) -> (u64, u64) {
    (status.st_dev, status.st_ino)
}

/// `strip_prefix` for tidy paths. Every call pays for this, and `Path`'s takes ten times as long.
fn below<'a>(path: &'a Path, top: &Path) -> Option<&'a [u8]> {
    let top = top.as_os_str().as_bytes();
    match path.as_os_str().as_bytes().strip_prefix(top)? {
        [b'/', rest @ ..] => Some(rest),
        rest => (rest.is_empty() || top == b"/").then_some(rest),
    }
}

fn joined(top: &Path, rest: &[u8]) -> PathBuf {
    if rest.is_empty() { top.into() } else { top.join(OsStr::from_bytes(rest)) }
}
