//! The cover that gives the command its own version of a path.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, FileType, Mode};
use rustix::mount::MountAttrFlags;
use sandbox_guard::GuardKind;
use sandbox_sys::handle::locate;

use super::{Covers, is};
use crate::mounts::overlay;
use crate::mounts::tree::{self, READ_ONLY, relative};
use crate::spec::Passage;

impl Covers<'_> {
    /// A handle on the command's versions of the held paths.
    pub fn held(&self) -> io::Result<Option<OwnedFd>> {
        self.full.held.as_ref().map(|held| locate(&self.root, relative(held))).transpose()
    }

    pub fn refresh_held(&self) {
        for (path, _) in self.active.iter().filter(|(_, kind)| **kind == GuardKind::Hold) {
            // Only an overlay needs it, and the others refuse.
            let _ = locate(&self.root, relative(path)).and_then(|top| overlay::refresh(&top));
        }
    }

    pub(super) fn hold(&mut self, path: &Path, target: OwnedFd) -> io::Result<()> {
        let mut open = Vec::new();
        for passage in self.full.passages.iter().filter(|it| it.path.starts_with(path)) {
            if let Ok(source) = locate(&self.root, relative(&passage.source)) {
                open.push((&passage.path, tree::copy(source, MountAttrFlags::empty())?));
            }
        }
        match self.own_version(path, &target) {
            Ok(own) => tree::attach(own, target)?,
            // As on a file system that no overlay can lie on.
            Err(_) => tree::attach(tree::copy(&target, READ_ONLY)?, target)?,
        }
        for (inner, source) in open {
            tree::attach(source, locate(&self.root, relative(inner))?)?;
        }
        Ok(())
    }

    fn own_version(&mut self, path: &Path, target: &OwnedFd) -> io::Result<OwnedFd> {
        let held = self.held()?.ok_or(io::ErrorKind::NotFound)?;
        let own = locate(&held, &Path::new("own").join(relative(path)))?;
        if !is(target, FileType::Directory)? && !is(&own, FileType::Directory)? {
            return tree::copy(own, MountAttrFlags::empty());
        }
        let work = self.new_name();
        fs::mkdirat(&held, &work, Mode::RWXU)?;
        let overlay = overlay::create(target, &own, &locate(&held, &work)?);
        // Git cannot do without what lies in a passage, so here the host's files stay out of sight.
        let is_needed = |it: &Passage| it.path != it.source && it.path.starts_with(path);
        if overlay.is_err() && self.full.passages.iter().any(is_needed) {
            return tree::copy(own, MountAttrFlags::empty());
        }
        overlay
    }
}
