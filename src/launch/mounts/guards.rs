//! The mounts that protect and hide paths inside the grants.
//!
//! A directory above a guard is pinned, or renaming it would carry the guard away. The kernel
//! refuses to rename a directory that is a mount point anywhere in the namespace, so pins go into
//! a second copy of the grant that lies out of sight. The command then meets no mount
//! boundary there, and can rename and link files across pinned directories.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::mount::MountAttrFlags;
use sandbox_policy::Plan;
use sandbox_policy::plan::GuardKind;
use sandbox_sys::confine::restrict_mount;

use super::tree::{self, NO_EXEC, READ_ONLY, relative};
use crate::launch::error::{Context, Error};

pub struct Guards<'a> {
    plan: &'a Plan,
    root: OwnedFd,
    scratch: OwnedFd,
    /// The hidden copies of the grants that hold a pin.
    layers: BTreeMap<&'a Path, OwnedFd>,
    /// A command that can mount could leave a hidden copy behind, so its first pins are in sight.
    /// Later ones never are: a process that stands beneath one would miss the guards that follow.
    pins_in_sight: bool,
    pinned: BTreeSet<PathBuf>,
    active: BTreeMap<PathBuf, GuardKind>,
    masks: u64,
}

impl<'a> Guards<'a> {
    pub(super) fn new(plan: &'a Plan, root: OwnedFd, scratch: OwnedFd) -> Self {
        Self {
            plan,
            root,
            scratch,
            layers: BTreeMap::new(),
            pins_in_sight: *plan.nested,
            pinned: BTreeSet::new(),
            active: BTreeMap::new(),
            masks: 0,
        }
    }

    /// Puts up the guards that the plan names.
    pub(super) fn add_planned(&mut self) -> Result<(), Error> {
        let plan = self.plan;
        for (path, guard) in &plan.guards {
            self.add(path.clone(), guard.kind)?;
        }
        // A grant around the workspace must not let another directory take its place.
        self.pin_above(&plan.workspace.root).step("keep the workspace in its place")?;
        self.pins_in_sight = false;
        Ok(())
    }

    /// Makes the root read-only, once nothing more is to be put in it.
    pub fn seal(&self) -> Result<(), Error> {
        restrict_mount(self.root.as_fd(), READ_ONLY, false).step("make the new root read-only")
    }

    /// Guards `path` from now on, and says whether that took a mount.
    pub fn add(&mut self, path: PathBuf, kind: GuardKind) -> Result<bool, Error> {
        let is_new = self.active.insert(path.clone(), kind) != Some(kind);
        self.apply(&path, kind, is_new)
    }

    /// A guard is lost when the host replaces its file. Puts those back, and returns their paths.
    pub fn restore(&mut self) -> Result<Vec<PathBuf>, Error> {
        self.pinned.clear();
        let mut restored = Vec::new();
        for (path, kind) in self.active.clone() {
            if self.apply(&path, kind, false)? {
                restored.push(path);
            }
        }
        Ok(restored)
    }

    fn apply(&mut self, path: &Path, kind: GuardKind, is_new: bool) -> Result<bool, Error> {
        let mut attempt = || {
            let target = tree::locate(&self.root, relative(path))?;
            if !is_new && tree::is_mount(target.as_fd())? {
                return Ok(false);
            }
            let cover = match kind {
                GuardKind::Protect => tree::copy(&target, READ_ONLY)?,
                GuardKind::Hide => self.mask(&target)?,
            };
            tree::attach(cover, target)?;
            self.pin_above(path).map(|()| true)
        };
        let is_gone = |result: &io::Result<bool>| {
            let errno = result.as_ref().err().and_then(io::Error::raw_os_error);
            matches!(errno, Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
        };
        // The host may replace the file just as it is covered. One that stays away is watched for.
        let outcome = (0..4).map(|_| attempt()).find(|result| !is_gone(result));
        outcome.unwrap_or(Ok(false)).step(format_args!("keep {} {kind}", path.display()))
    }

    /// Something that refuses to open. It shows the size and time of what it covers, so that
    /// git and build tools see no change.
    fn mask(&mut self, target: &OwnedFd) -> io::Result<OwnedFd> {
        let covered = fs::fstat(target)?;
        self.masks += 1;
        let name = format!("mask{}", self.masks);
        let mask = if FileType::from_raw_mode(covered.st_mode) == FileType::Directory {
            fs::mkdirat(&self.scratch, &name, Mode::empty())?;
            tree::locate(&self.scratch, Path::new(&name))?
        } else {
            let executable = Mode::from_raw_mode(covered.st_mode) & Mode::XUSR;
            let file = fs::openat(
                &self.scratch,
                &name,
                OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                executable,
            )?;
            fs::ftruncate(&file, covered.st_size as u64)?;
            let time =
                Timespec { tv_sec: covered.st_mtime as _, tv_nsec: covered.st_mtime_nsec as _ };
            fs::futimens(&file, &Timestamps { last_access: time, last_modification: time })?;
            file
        };
        tree::copy(mask, READ_ONLY | NO_EXEC)
    }

    fn pin_above(&mut self, path: &Path) -> io::Result<()> {
        for (grant, directory) in pins(self.plan, path).collect::<Vec<_>>().into_iter().rev() {
            if !self.pinned.insert(directory.into()) {
                continue;
            }
            let target = if self.pins_in_sight {
                tree::locate(&self.root, relative(directory))?
            } else {
                tree::locate(
                    self.layer(grant)?,
                    directory.strip_prefix(grant).unwrap_or(directory),
                )?
            };
            if !tree::is_mount(target.as_fd())? {
                tree::attach(tree::copy(&target, MountAttrFlags::empty())?, target)?;
            }
        }
        Ok(())
    }

    fn layer(&mut self, grant: &'a Path) -> io::Result<&OwnedFd> {
        if !self.layers.contains_key(grant) {
            let name = PathBuf::from(format!("pins{}", self.layers.len()));
            let layer =
                tree::copy(tree::locate(&self.root, relative(grant))?, MountAttrFlags::empty())?;
            fs::mkdirat(&self.scratch, &name, Mode::RWXU)?;
            tree::attach(&layer, tree::locate(&self.scratch, &name)?)?;
            self.layers.insert(grant, layer);
        }
        Ok(&self.layers[grant])
    }
}

/// The directories above `path` that the command could rename, deepest first, each after its grant.
fn pins<'a, 'p>(plan: &'a Plan, path: &'p Path) -> impl Iterator<Item = (&'a Path, &'p Path)> {
    path.ancestors().skip(1).filter_map(|directory| {
        let (root, grant) = plan.grant_over(directory)?;
        (grant.is_writable_host() && root != directory).then_some((root, directory))
    })
}
