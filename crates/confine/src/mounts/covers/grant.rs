//! A path that is granted during the run.
//!
//! Landlock's rules are fixed by then. But a rule on a directory of ours also holds for what is
//! mounted below it later, and the mount's flags then decide.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::mount::{MountAttrFlags, UnmountFlags, unmount};
use sandbox_sys::handle::{by_handle, locate};

use super::{Covers, is};
use crate::mounts::make;
use crate::mounts::tree::{self, relative};
use crate::spec::{AccessFs, Grant, Node};
use crate::{Context, Error, LiveGrant};

/// What the grants of the run have added.
#[derive(Default)]
pub struct Added {
    mounts: Vec<OwnedFd>,
    /// Each entry that we made, by its directory.
    entries: Vec<(OwnedFd, PathBuf)>,
    /// Where the spec's rooms have been mounted.
    rooms: Vec<PathBuf>,
}

impl Covers<'_> {
    /// Shows the host's `tree` at its own path. The guards go on first, out of the command's sight.
    pub fn grant(&mut self, grant: LiveGrant, tree: OwnedFd) -> Result<(), Error> {
        let path = PathBuf::from(grant.path);
        let step = || format!("mount {}", path.display());
        let point = match is(&tree, FileType::Directory).step(step())? {
            true => Node::Directory { path: path.clone() },
            false => Node::File { path: path.clone(), contents: Vec::new() },
        };
        self.make_room(&path, grant.writable)?;
        self.make_way(&point).step(step())?;
        // Or the command could carry it away from the covers that come later.
        self.pinned.clear();
        for above in Vec::from_iter(path.ancestors()).into_iter().rev() {
            let pin = self.pin_private(above).step(step())?;
            self.added.mounts.extend(pin);
        }
        let target = locate(&self.root, relative(&path)).step(step())?;

        let stage = self.stage(&point, &tree).step(step())?;
        let root = std::mem::replace(&mut self.root, stage);
        self.grants.insert(path.clone(), Grant { writable: grant.writable });
        self.copies.remove(&path);
        self.pinned.clear();
        self.pins_in_sight = self.full.nested;
        for (guarded, kind) in grant.guards {
            self.active.entry(guarded.into()).and_modify(|it| *it = kind.max(*it)).or_insert(kind);
        }
        let mut inside = self.active.clone().into_iter().filter(|it| it.0.starts_with(&path));
        let covered = inside.try_for_each(|(it, kind)| self.cover(&it, kind, true).map(drop));
        (self.root, self.pins_in_sight) = (root, false);
        covered?;

        tree::attach(&tree, target).step(step())?;
        self.added.mounts.push(tree);
        for (link, target) in grant.links {
            // The path itself works without it.
            let _ = self.make_way(&Node::Link { path: link.into(), target: target.into() });
        }
        Ok(())
    }

    /// Takes it all away, so that no file of the host's passes for one that the command left.
    pub fn withdraw_grants(&mut self) {
        for mount in self.added.mounts.drain(..).rev() {
            // A cover may lie on top.
            while unmount(by_handle(&mount), UnmountFlags::DETACH).is_ok() {}
        }
        for (directory, name) in self.added.entries.drain(..).rev() {
            // What is not empty is the command's.
            let found = fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW);
            let _ = match found.map(|it| (FileType::from_raw_mode(it.st_mode), it.st_size)) {
                Ok((FileType::Symlink, _) | (FileType::RegularFile, 0)) => {
                    fs::unlinkat(&directory, &name, AtFlags::empty())
                }
                _ => fs::unlinkat(&directory, &name, AtFlags::REMOVEDIR),
            };
        }
    }

    /// Sees that a directory above `path` has a rule, by mounting a room there if need be.
    fn make_room(&mut self, path: &Path, writable: bool) -> Result<(), Error> {
        let landlock = &self.spec.landlock;
        let is_given = |right| {
            let ruled = landlock.rules.iter().filter(|rule| rule.rights.contains(right));
            let mut ruled = ruled.map(|rule| &rule.path).chain(&self.added.rooms);
            ruled.any(|above| path.starts_with(above) && path != above)
        };
        let right = if writable { AccessFs::MakeReg } else { AccessFs::ReadFile };
        if landlock.handled.is_empty() || (is_given(right) && is_given(AccessFs::Execute)) {
            return Ok(());
        }
        let is_missing = |above: &&Path| locate(&self.root, relative(above)).is_err();
        let top = path.ancestors().skip(1).take_while(is_missing).last();
        let Some((top, room)) = top.zip(self.full.rooms.get(self.added.rooms.len())) else {
            let problem =
                format!("Landlock's rules of this run leave no room for {}", path.display());
            return Err(Error::new(problem).with_remedy("Start the sandbox again with that grant"));
        };
        let mount = |covers: &mut Self| {
            let room = tree::copy(locate(&covers.root, relative(room))?, MountAttrFlags::empty())?;
            tree::attach(room, covers.make_way(&Node::Directory { path: top.into() })?)
        };
        mount(self).step(format_args!("make {}", top.display()))?;
        self.added.rooms.push(top.into());
        Ok(())
    }

    /// Makes `node` and the directories above it, where they are missing, and returns it.
    fn make_way(&mut self, node: &Node) -> io::Result<OwnedFd> {
        let path = node.path();
        let (Err(_), Some(parent)) = (locate(&self.root, relative(path)), path.parent()) else {
            return locate(&self.root, relative(path));
        };
        let parent = self.make_way(&Node::Directory { path: parent.into() })?;
        // Nothing is ever made in a directory of the host.
        if fs::fstat(&parent)?.st_dev != fs::fstat(&self.backstage)?.st_dev {
            return Err(io::ErrorKind::NotFound.into());
        }
        let parent = tree::writable_copy(parent)?;
        make(parent.as_fd(), node, |path| path.file_name().unwrap_or_default().as_ref())?;
        self.added.entries.push((parent, path.file_name().unwrap_or_default().into()));
        locate(&self.root, relative(path))
    }

    /// A directory backstage that has `tree` where the root will.
    fn stage(&mut self, point: &Node, tree: &OwnedFd) -> io::Result<OwnedFd> {
        let name = self.new_name();
        fs::mkdirat(&self.backstage, &name, Mode::RWXU)?;
        let stage = locate(&self.backstage, &name)?;
        for above in Vec::from_iter(point.path().ancestors().skip(1)).into_iter().rev().skip(1) {
            make(stage.as_fd(), &Node::Directory { path: above.into() }, relative)?;
        }
        make(stage.as_fd(), point, relative)?;
        tree::attach(tree, locate(&stage, relative(point.path()))?)?;
        Ok(stage)
    }
}
