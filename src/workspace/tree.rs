//! `copy`, `move` and `delete`. The rules apply to everything inside a directory, too.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::change::Change;
use super::confirm::Operation;
use super::dir::{self, Dir};
use super::entry::{EntryType, Stat};
use super::error::{At as _, Error, Result};
use super::resolve::{DEPTH_LIMIT, LastLink, Place, check_regular, optional};
use super::rules::Standing;
use super::transaction::Transaction;
use super::{Shared, Workspace};
use crate::text::plain_path;

impl Workspace {
    /// Copies a file or a whole directory, with its modes and its files' times.
    ///
    /// Parents are made, a file at `destination` is replaced, and a directory there receives the copy.
    pub fn copy(&self, source: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<()> {
        let paths = [source.as_ref(), destination.as_ref()];
        self.change(Operation::Copy, &paths, || self.transfer(paths, false)).map(drop)
    }

    /// Moves a file, a directory or a link itself. `destination` is read as for [`Self::copy`].
    #[doc(alias = "move")]
    pub fn rename(&self, source: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<()> {
        let paths = [source.as_ref(), destination.as_ref()];
        self.change(Operation::Move, &paths, || self.transfer(paths, true)).map(drop)
    }

    /// Deletes a file, a link itself or an empty directory; with `recursive`, a full one too.
    pub fn delete(&self, path: impl AsRef<Path>, recursive: bool) -> Result<()> {
        let path = path.as_ref();
        let plan = || {
            let place = self.shared.resolve(path, LastLink::Keep)?;
            let node = Node::at(&place, &self.shared, place.is_dir());
            node.check_changeable()?;
            let stat = removable(&place)?;
            let mut inside = 0;
            if stat.is_dir() {
                node.walk(&place.dir, &place.name, &mut |child| {
                    inside += 1;
                    match recursive {
                        true => child.check_changeable(),
                        false => Err(Error::invalid(path, "is not empty; delete it recursively")),
                    }
                })?;
            }
            Ok(Delete { place, node, inside })
        };
        self.change(Operation::Delete, &[path], plan).map(drop)
    }

    fn transfer(&self, [from, to]: [&Path; 2], is_move: bool) -> Result<Transfer<'_>> {
        let (shared, rules) = (&self.shared, &self.shared.rules);
        let source =
            shared.resolve(from, if is_move { LastLink::Keep } else { LastLink::Follow })?;
        let mut destination = shared.resolve(to, LastLink::Follow)?;
        let is_dir = source.is_dir();
        let old = Node::at(&source, shared, is_dir);
        if is_move {
            old.check_changeable()?;
            removable(&source)?;
        } else if !is_dir {
            check_regular(&source.existing()?, &source.path)?;
        }
        if destination.is_dir() || (destination.wants_dir && !is_dir) {
            let name = from.file_name().unwrap_or(&source.name);
            destination = shared.resolve(&to.join(name), LastLink::Follow)?;
        }
        // A link that replaced the file it leads to would leave nothing but itself.
        let leads_there = || {
            shared
                .resolve(from, LastLink::Follow)
                .is_ok_and(|it| it.stat.is_some() && it.path == destination.path)
        };
        if source.is_root() || destination.path.starts_with(&source.path) || leads_there() {
            return Err(Error::invalid(from, "cannot be put onto or into itself"));
        }
        let new = Node::at(&destination, shared, is_dir);
        if source.existing()?.kind == EntryType::Symlink {
            destination.standing(rules, true).check_changeable(&destination.path)?;
        }
        if !is_dir {
            destination.check_writable(rules)?;
        } else if destination.stat.is_some() {
            return Err(Error::AlreadyExists { path: destination.path });
        } else {
            new.check_changeable()?;
            // A move takes a tree from under one set of rules and puts it under another.
            if is_move && rules.reach_into(&old.standing) {
                old.walk(&source.dir, &source.name, &mut Node::check_changeable)?;
            } else if !is_move {
                old.walk(&source.dir, &source.name, &mut Node::check_readable)?;
            }
            if rules.reach_into(&new.standing) {
                new.walk(&source.dir, &source.name, &mut Node::check_changeable)?;
            }
        }
        Ok(Transfer { source, destination, old, new, is_move })
    }
}

fn removable(place: &Place) -> Result<Stat> {
    if place.is_root() {
        return Err(Error::invalid(&place.path, "is the workspace itself"));
    }
    place.existing()
}

/// A path in a tree, as the rules see it.
struct Node<'a> {
    shared: &'a Shared,
    path: PathBuf,
    standing: Standing,
    depth: usize,
}

impl<'a> Node<'a> {
    fn at(place: &Place, shared: &'a Shared, is_dir: bool) -> Self {
        let standing = place.standing(&shared.rules, is_dir);
        Self { shared, path: place.path.clone(), standing, depth: 0 }
    }

    fn child(&self, name: &OsStr, stat: &Stat) -> Self {
        let mut standing = self.shared.rules.child(&self.standing, name, stat.is_dir());
        // A link can stand in for a directory.
        standing.is_protected |= stat.kind == EntryType::Symlink
            && self.shared.rules.child(&self.standing, name, true).is_protected;
        Self { path: self.path.join(name), standing, depth: self.depth + 1, ..*self }
    }

    fn check_readable(&self) -> Result<()> {
        self.standing.check_readable(&self.path)
    }

    fn check_changeable(&self) -> Result<()> {
        self.standing.check_changeable(&self.path)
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
    fn walk(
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
    fn remove(&self, parent: &Dir, name: &OsStr, stat: Stat) -> Result<()> {
        self.check_changeable()?;
        if !stat.is_dir() {
            return parent.remove_file(name).at(&self.path);
        }
        self.each(parent, name, |child, dir, name, stat| child.remove(dir, name, stat))?;
        parent.remove_dir(name).at(&self.path)
    }

    /// Copies what is at this node to `new`. Links are copied as links.
    fn copy(&self, from: (&Dir, &OsStr), stat: Stat, new: &Self, to: (&Dir, &OsStr)) -> Result<()> {
        self.check_readable()?;
        new.check_changeable()?;
        if stat.kind == EntryType::Symlink {
            return to.0.symlink(&from.0.read_link(from.1).at(&self.path)?, to.1).at(&new.path);
        }
        if stat.is_dir() {
            to.0.create_dir(to.1, stat.mode | 0o700).at(&new.path)?;
            let made = to.0.open_dir(to.1).at(&new.path)?;
            return self.each(from.0, from.1, |child, dir, name, stat| {
                child.copy((dir, name), stat, &new.child(name, &stat), (&made, name))
            });
        }
        check_regular(&stat, &self.path)?;
        let (original, stat) = from.0.open_to_read(from.1).at(&self.path)?;
        check_regular(&stat, &self.path)?;
        self.shared.check_size(&new.path, stat.size)?;
        let fill = || {
            let mut copy = to.0.create(to.1, 0o600)?;
            self.shared.copy_contents(&original, &mut copy)?;
            dir::set_mode(&copy, stat.mode)?;
            copy.set_modified(stat.modified)?;
            copy.sync_all()
        };
        fill().at(&new.path)
    }
}

struct Transfer<'a> {
    source: Place,
    destination: Place,
    old: Node<'a>,
    new: Node<'a>,
    is_move: bool,
}

impl Change for Transfer<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.source.path.clone(), self.destination.path.clone()]
    }

    fn describe(&self) -> Result<(String, String)> {
        let verb = if self.is_move { "move" } else { "copy" };
        let what = if self.source.is_dir() { " the directory" } else { "" };
        let (from, to) = (plain_path(&self.source.path), plain_path(&self.destination.path));
        let loss = if self.destination.stat.is_some() { ", replacing it" } else { "" };
        Ok((format!("{verb}{what} '{from}' to '{to}'{loss}"), String::new()))
    }

    fn apply(self) -> Result<()> {
        let Self { source, destination, old, new, is_move } = self;
        let mut transaction = Transaction::default();
        if is_move {
            let parent = transaction.parent(&destination)?;
            let rename = if destination.stat.is_some() { Dir::rename } else { Dir::rename_new };
            rename(&source.dir, &source.name, &parent, &destination.name).at(&source.path)?;
            // Between two names of one file, `rename` succeeds and does nothing.
            if [&source, &destination].iter().all(|it| it.stat.is_some_and(|it| it.has_other_names))
            {
                optional(source.dir.remove_file(&source.name)).at(&source.path)?;
            }
            let _ = (source.dir.sync(), parent.sync());
        } else {
            let (from, stat) = ((&*source.dir, &*source.name), source.existing()?);
            transaction.stage(&destination, |dir, name| old.copy(from, stat, &new, (dir, name)))?;
        }
        transaction.commit()
    }
}

struct Delete<'a> {
    place: Place,
    node: Node<'a>,
    inside: usize,
}

impl Change for Delete<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        vec![self.place.path.clone()]
    }

    fn describe(&self) -> Result<(String, String)> {
        let path = plain_path(&self.place.path);
        let summary = match self.inside {
            0 => format!("delete '{path}'"),
            count => format!("delete '{path}' and everything in it (entries: {count})"),
        };
        Ok((summary, String::new()))
    }

    fn apply(self) -> Result<()> {
        let Self { place, node, inside } = self;
        match place.existing()? {
            stat if stat.is_dir() && inside == 0 => {
                place.dir.remove_dir(&place.name).at(&place.path)
            }
            stat => node.remove(&place.dir, &place.name, stat),
        }?;
        let _ = place.dir.sync();
        Ok(())
    }
}
