//! `copy`, `move` and `delete`. The rules apply to everything inside a directory, too.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use sandbox_guard::FileKind;
use sandbox_log::text::plain_path;

use super::Workspace;
use super::change::Change;
use super::confirm::Operation;
use super::dir::Dir;
use super::entry::{EntryType, Stat};
use super::error::{At as _, Error, Result};
use super::node::Node;
use super::resolve::{LastLink, Place, check_regular, optional};
use super::transaction::Transaction;
use crate::guards::Check as _;

impl Workspace {
    /// Copies a file or a whole directory, with its modes, ACLs and its files' times.
    ///
    /// Parents are made, a file at `destination` is replaced, and a directory there receives the copy.
    pub fn copy(&self, source: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<()> {
        self.transfer(Operation::Copy, source.as_ref(), destination.as_ref()).map(drop)
    }

    /// Moves a file, a directory or a link itself. `destination` is read as for [`Self::copy`].
    #[doc(alias = "move")]
    pub fn rename(&self, source: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<()> {
        self.transfer(Operation::Move, source.as_ref(), destination.as_ref()).map(drop)
    }

    /// Copies or moves. If `to` was a directory, returns the source's new path in it.
    #[doc(hidden)]
    pub fn transfer(&self, how: Operation, from: &Path, to: &Path) -> Result<Option<PathBuf>> {
        let received = Cell::new(None);
        self.change(how, &[from, to], || {
            let transfer = self.plan_transfer([from, to], how == Operation::Move)?;
            let path = &transfer.destination.path;
            received.set(if transfer.is_received { Some(path.clone()) } else { None });
            Ok(transfer)
        })?;
        Ok(received.take())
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
                    if !recursive {
                        return Err(Error::invalid(path, "is not empty; delete it recursively"));
                    }
                    child.check_changeable()
                })?;
            }
            Ok(Delete { place, node, inside })
        };
        self.change(Operation::Delete, &[path], plan).map(drop)
    }

    fn plan_transfer(&self, [from, to]: [&Path; 2], is_move: bool) -> Result<Transfer<'_>> {
        let shared = &self.shared;
        let guards = &shared.guards;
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
        let is_received = destination.is_dir() || (destination.wants_dir && !is_dir);
        if is_received {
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
            destination.position(guards, FileKind::Link).check_changeable(&destination.path)?;
        }
        if !is_dir {
            destination.check_writable(guards)?;
        } else if destination.stat.is_some() {
            return Err(Error::AlreadyExists { path: destination.path });
        } else {
            new.check_changeable()?;
            // A move takes a tree from under one set of rules and puts it under another.
            if is_move && old.position.may_hold_guards() {
                old.walk(&source.dir, &source.name, &mut Node::check_changeable)?;
            } else if !is_move {
                old.walk(&source.dir, &source.name, &mut Node::check_readable)?;
            }
            if new.position.may_hold_guards() {
                new.walk(&source.dir, &source.name, &mut Node::check_changeable)?;
            }
        }
        Ok(Transfer { source, destination, old, new, is_move, is_received })
    }
}

fn removable(place: &Place) -> Result<Stat> {
    if place.is_root() {
        return Err(Error::invalid(&place.path, "is the workspace itself"));
    }
    place.existing()
}

struct Transfer<'a> {
    source: Place,
    destination: Place,
    old: Node<'a>,
    new: Node<'a>,
    is_move: bool,
    /// Whether the destination that was named is a directory.
    is_received: bool,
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
        let Self { source, destination, old, new, is_move, .. } = self;
        let mut transaction = Transaction::new(old.shared);
        if is_move {
            let parent = transaction.make_parents(&destination)?;
            let rename = if destination.stat.is_some() { Dir::rename } else { Dir::rename_new };
            rename(&source.dir, &source.name, &parent, &destination.name).at(&source.path)?;
            // Between two names of one file, `rename` succeeds and does nothing.
            if [&source, &destination].iter().all(|it| it.stat.is_some_and(|it| it.has_other_names))
            {
                optional(source.dir.remove_file(&source.name)).at(&source.path)?;
            }
            let _ = source.dir.sync();
            let _ = parent.sync();
        } else {
            let from = (&*source.dir, &*source.name);
            let stat = source.existing()?;
            let over = match destination.stat {
                Some(_) => Some(destination.attributes()?),
                None => None,
            };
            let step = transaction.put(&destination);
            transaction.stage(step, |dir, name| old.copy(from, stat, &new, (dir, name), over))?;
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
