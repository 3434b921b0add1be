//! The mounts that guard paths inside the grants.
//!
//! Renaming a directory above a guard would carry the guard away, so each gets a pin: a bind
//! mount of the directory onto itself. The kernel refuses to rename a directory that is a mount
//! point anywhere in the namespace, so pins go into a second copy of the grant that lies out of
//! sight. The command then meets no mount boundary, and can rename and link files across them.

mod grant;
mod hold;
mod mask;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use sandbox_guard::{GuardKind, PathMap};
use sandbox_sys::confine::restrict_mount;
use sandbox_sys::handle::locate;

use super::tree::{self, NO_EXEC, READ_ONLY, relative};
use crate::spec::{Full, Grant, Mount, Step};
use crate::{Context, Error, Spec};

/// How often to try a path that the host replaces just as it is covered.
const ATTEMPTS: usize = 4;

pub struct Covers<'a> {
    spec: &'a Spec,
    full: &'a Full,
    root: OwnedFd,
    backstage: OwnedFd,
    /// The out-of-sight copies of the grants that hold a pin.
    copies: BTreeMap<PathBuf, OwnedFd>,
    /// The spec's, and those of the run.
    grants: PathMap<Grant>,
    added: grant::Added,
    /// Pins go into the command's own view instead. A command that can mount could unshare its
    /// mounts and leave the copies behind. Pins made during the run never go there: they would
    /// cover directories in which processes stand, and those would miss every later guard.
    pins_in_sight: bool,
    pinned: BTreeSet<PathBuf>,
    active: BTreeMap<PathBuf, GuardKind>,
    /// The file backstage that stands for each masked path.
    masks: BTreeMap<PathBuf, PathBuf>,
    /// The masked paths that did not come back in time.
    gone: BTreeSet<PathBuf>,
    made: u64,
}

impl<'a> Covers<'a> {
    /// Covers each path that the spec guards.
    pub(super) fn put_up(
        spec: &'a Spec,
        full: &'a Full,
        root: OwnedFd,
        backstage: OwnedFd,
    ) -> Result<Self, Error> {
        let mut covers = Self {
            spec,
            full,
            root,
            backstage,
            copies: BTreeMap::new(),
            grants: spec.grants.clone(),
            added: Default::default(),
            pins_in_sight: full.nested,
            pinned: BTreeSet::new(),
            active: BTreeMap::new(),
            masks: BTreeMap::new(),
            gone: BTreeSet::new(),
            made: 0,
        };
        for (path, guard) in spec.guards.paths() {
            covers.add(path.clone(), guard.kind, None)?;
        }
        covers.pin_above(&full.workspace).step("keep the workspace in its place")?;
        covers.pins_in_sight = false;
        Ok(covers)
    }

    pub(super) fn root(&self) -> &OwnedFd {
        &self.root
    }

    /// Makes the root read-only, once nothing more is to be put in it.
    pub fn seal_root(&self) -> Result<(), Error> {
        restrict_mount(self.root.as_fd(), READ_ONLY, false).step("make the new root read-only")
    }

    /// Guards `path` from now on, and says whether that took a mount. `real` is the file beneath a mask.
    pub fn add(
        &mut self,
        path: PathBuf,
        kind: GuardKind,
        real: Option<&OwnedFd>,
    ) -> Result<bool, Error> {
        let is_new = self.active.get(&path).is_none_or(|known| *known < kind);
        if is_new {
            self.active.insert(path.clone(), kind);
        } else if let Some(real) = real {
            self.fill_mask(&path, real);
        }
        self.cover(&path, self.active[&path], is_new)
    }

    /// A cover is lost when the host replaces its file. Puts those back, and returns their paths.
    pub fn restore(&mut self) -> Result<Vec<PathBuf>, Error> {
        self.pinned.clear();
        let mut restored = Vec::new();
        // Readers that wait for the save are about to wake, so these go first.
        for path in self.masks.keys().cloned().collect::<Vec<_>>() {
            self.await_return(&path);
            if self.cover(&path, self.active[&path], false)? {
                restored.push(path);
            }
        }
        for (path, kind) in self.active.clone() {
            if self.cover(&path, kind, false)? {
                restored.push(path);
            }
        }
        Ok(restored)
    }

    fn cover(&mut self, path: &Path, kind: GuardKind, is_new: bool) -> Result<bool, Error> {
        for _ in 0..ATTEMPTS {
            match self.try_cover(path, kind, is_new) {
                Err(error) if is_gone(&error) => {}
                result => return result.step(format_args!("keep {} {kind}", path.display())),
            }
        }
        // The supervisor watches for it to come back.
        Ok(false)
    }

    fn try_cover(&mut self, path: &Path, kind: GuardKind, is_new: bool) -> io::Result<bool> {
        let target = locate(&self.root, relative(path))?;
        if !is_new && tree::is_mount(target.as_fd())? {
            return Ok(false);
        }
        match kind {
            GuardKind::Hold => self.hold(path, target)?,
            GuardKind::Protect => tree::attach(tree::copy(&target, READ_ONLY)?, target)?,
            GuardKind::Mask if is(&target, FileType::RegularFile)? => self.mask(path, target)?,
            GuardKind::Mask | GuardKind::Hide => {
                tree::attach(self.closed_likeness(&target)?, target)?
            }
        }
        self.pin_above(path)?;
        Ok(true)
    }

    fn new_name(&mut self) -> PathBuf {
        self.made += 1;
        format!("cover{}", self.made).into()
    }

    /// Something that refuses to open. It shows the size and time of what it covers, so that
    /// git and build tools see no change.
    fn closed_likeness(&mut self, target: &OwnedFd) -> io::Result<OwnedFd> {
        let covered = fs::fstat(target)?;
        let name = self.new_name();
        let cover = if FileType::from_raw_mode(covered.st_mode) == FileType::Directory {
            fs::mkdirat(&self.backstage, &name, Mode::empty())?;
            locate(&self.backstage, Path::new(&name))?
        } else {
            let executable = Mode::from_raw_mode(covered.st_mode) & Mode::XUSR;
            let file = fs::openat(
                &self.backstage,
                &name,
                OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                executable,
            )?;
            fs::ftruncate(&file, covered.st_size as u64)?;
            fs::futimens(&file, &times_of(&covered))?;
            file
        };
        tree::copy(cover, READ_ONLY | NO_EXEC)
    }

    /// Pins each directory above `path` that the command could rename, from the top down.
    fn pin_above(&mut self, path: &Path) -> io::Result<()> {
        let above: Vec<_> = path.ancestors().skip(1).collect();
        for directory in above.into_iter().rev() {
            let Some((grant, Grant { writable: true })) = self.grants.over(directory) else {
                self.pin_private(directory)?;
                continue;
            };
            let grant = &grant.to_owned();
            // The top of a grant is a mount point already.
            if grant == directory || !self.pinned.insert(directory.into()) {
                continue;
            }
            let target = if self.pins_in_sight {
                locate(&self.root, relative(directory))?
            } else {
                locate(self.copy_of(grant)?, directory.strip_prefix(grant).unwrap_or(directory))?
            };
            if !tree::is_mount(target.as_fd())? {
                tree::attach(tree::copy(&target, MountAttrFlags::empty())?, target)?;
            }
        }
        Ok(())
    }

    /// A directory in a private one is backstage too. Returns the pin, if it needed one.
    fn pin_private(&mut self, directory: &Path) -> io::Result<Option<OwnedFd>> {
        let mut steps = self.full.mounts.iter().enumerate().rev();
        let nearest = steps
            .find(|it| matches!(it.1, Step::Mount { path, .. } if directory.starts_with(path)));
        let Some((index, Step::Mount { path, mount: Mount::Private { writable: true, .. } })) =
            nearest
        else {
            return Ok(None);
        };
        let is_own = self.grants.over(directory).is_some_and(|(grant, _)| grant == path);
        if !is_own || path == directory || !self.pinned.insert(directory.into()) {
            return Ok(None);
        }
        let inside = directory.strip_prefix(path).unwrap_or(directory);
        let (backstage, name) = (&self.backstage, &super::backstage_name(index).join(inside));
        let target = locate(backstage, name)?;
        if tree::is_mount(target.as_fd())? {
            return Ok(None);
        }
        let pin = tree::copy(&target, MountAttrFlags::empty())?;
        tree::attach(&pin, target)?;
        // The command may have put another in its place. This waits for a rename that is under way.
        let _ = fs::renameat_with(backstage, name, backstage, name, fs::RenameFlags::NOREPLACE);
        let is_pinned = tree::is_mount(locate(backstage, name)?.as_fd())?;
        if is_pinned { Ok(Some(pin)) } else { Err(Errno::NOENT.into()) }
    }

    fn copy_of(&mut self, grant: &Path) -> io::Result<&OwnedFd> {
        if !self.copies.contains_key(grant) {
            let name = self.new_name();
            let copy = tree::copy(locate(&self.root, relative(grant))?, MountAttrFlags::empty())?;
            fs::mkdirat(&self.backstage, &name, Mode::RWXU)?;
            tree::attach(&copy, locate(&self.backstage, &name)?)?;
            self.copies.insert(grant.into(), copy);
        }
        Ok(&self.copies[grant])
    }
}

fn is(handle: &OwnedFd, kind: FileType) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(handle)?.st_mode) == kind)
}

pub fn times_of(file: &fs::Stat) -> Timestamps {
    let time = Timespec { tv_sec: file.st_mtime as _, tv_nsec: file.st_mtime_nsec as _ };
    Timestamps { last_access: time, last_modification: time }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}
