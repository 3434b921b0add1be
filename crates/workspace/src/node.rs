//! Going through a tree, with the rules applied to everything in it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use sandbox_guard::{FileKind, Position};

use super::attributes::Attributes;
use super::dir::Dir;
use super::entry::{EntryType, Stat};
use super::error::{At as _, Error, Result};
use super::resolve::{DEPTH_LIMIT, Place, check_regular, optional};
use super::write::make_file;
use super::{Shared, sparse};
use crate::guards::Check as _;

/// A path in a tree, as the rules see it.
pub struct Node<'a> {
    pub shared: &'a Shared,
    pub path: PathBuf,
    pub position: Position,
    pub is_dir: bool,
    depth: usize,
}

impl<'a> Node<'a> {
    pub fn at(place: &Place, shared: &'a Shared, is_dir: bool) -> Self {
        let position = place.position(
            &shared.guards,
            if is_dir { FileKind::Directory } else { place.non_directory() },
        );
        Self { shared, path: place.path.clone(), position, is_dir, depth: 0 }
    }

    fn child(&self, name: &OsStr, stat: &Stat) -> Self {
        let position = self.shared.guards.child(&self.position, name, stat.kind.into());
        Self {
            path: self.path.join(name),
            position,
            is_dir: stat.is_dir(),
            depth: self.depth + 1,
            ..*self
        }
    }

    pub fn check_readable(&self) -> Result<()> {
        self.position.check_readable(&self.path)
    }

    pub fn check_changeable(&self) -> Result<()> {
        self.position.check_changeable(&self.path)
    }

    /// Calls `visit` for each entry of the directory `name`, taken to be at this node.
    fn each(
        &self,
        parent: &Dir,
        name: &OsStr,
        mut visit: impl FnMut(Self, &Dir, &OsStr, Stat) -> Result<()>,
    ) -> Result<()> {
        if self.depth == DEPTH_LIMIT {
            return Err(Error::too_large(&self.path, format!("is over {DEPTH_LIMIT} levels deep")));
        }
        let dir = parent.open_dir(name).at(&self.path)?;
        let names: io::Result<Vec<_>> = dir.names().and_then(Iterator::collect);
        for name in names.at(&self.path)? {
            self.shared.check_open()?;
            if let Some(stat) = optional(dir.stat(&name)).at(&self.path)? {
                visit(self.child(&name, &stat), &dir, &name, stat)?;
            }
        }
        Ok(())
    }

    /// Calls `check` for everything below the directory `name`.
    pub fn walk(
        &self,
        parent: &Dir,
        name: &OsStr,
        check: &mut dyn FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        self.each(parent, name, |child, dir, name, stat| {
            check(&child)?;
            if stat.is_dir() { child.walk(dir, name, check) } else { Ok(()) }
        })
    }

    /// The tree may have changed since it was checked, so the rules are applied again.
    pub fn remove(&self, parent: &Dir, name: &OsStr, stat: Stat) -> Result<()> {
        self.check_changeable()?;
        if !stat.is_dir() {
            return parent.remove_file(name).at(&self.path);
        }
        self.each(parent, name, |child, dir, name, stat| child.remove(dir, name, stat))?;
        parent.remove_dir(name).at(&self.path)
    }

    /// Copies what is at this node to `new`, where it replaces a file with the attributes `over`.
    /// Links are copied as links.
    pub fn copy(
        &self,
        from: (&Dir, &OsStr),
        stat: Stat,
        new: &Self,
        to: (&Dir, &OsStr),
        over: Option<Attributes>,
    ) -> Result<()> {
        self.check_readable()?;
        new.check_changeable()?;
        if stat.kind == EntryType::Symlink {
            return to.0.symlink(&from.0.read_link(from.1).at(&self.path)?, to.1).at(&new.path);
        }
        if !stat.is_dir() {
            check_regular(&stat, &self.path)?;
        }
        let (original, opened) = from.0.open_to_read(from.1).at(&self.path)?;
        let mut attributes = Attributes::of(&original).at(&self.path)?.for_copy(over);
        if stat.is_dir() {
            drop(original);
            to.0.create_dir(to.1, 0o700).at(&new.path)?;
            let made = to.0.open_dir(to.1).at(&new.path)?;
            self.each(from.0, from.1, |child, dir, name, stat| {
                child.copy((dir, name), stat, &new.child(name, &stat), (&made, name), None)
            })?;
            // Last, or the copies in it would inherit a default ACL that their originals did not.
            attributes.mode |= 0o700;
            let opened = to.0.open_to_read(to.1);
            return opened.and_then(|(made, _)| attributes.give_to(&made)).at(&new.path);
        }
        check_regular(&opened, &self.path)?;
        self.shared.check_size(&new.path, opened.size)?;
        let fill = |copy: &mut File| {
            sparse::copy(&original, copy, &|| self.shared.check_open().map_err(io::Error::other))?;
            copy.set_modified(opened.modified)
        };
        make_file(to.0, to.1, Some(attributes), None, fill).at(&new.path)
    }
}
