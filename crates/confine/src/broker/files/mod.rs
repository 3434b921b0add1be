//! The calls that name a file.
//!
//! The broker itself makes each call that opens or changes one. Landlock judges the broker by the
//! command's grants, and the view adds the guards.

mod enter;
mod inspect;
pub mod listing;
mod metadata;
mod names;
mod open;
mod procfs;
mod rename;

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{PoisonError, RwLockReadGuard};

use rustix::fs::{self, FileType, Mode};
use rustix::io::Errno;

pub use self::names::set_mode;
use super::Answer;
use super::call::Call;
use super::domains::Domain;
use super::view::{Named, Spot, Treatment, View};
use crate::spec::{AccessFs, Rights};
use crate::syscall::{Operation, PathArgument, Syscall};

/// One call, with all that it is judged by.
pub struct Request<'a> {
    pub call: &'a Call<'a>,
    pub view: &'a View,
    /// What the caller has confined itself to.
    pub domain: Option<&'a Domain>,
    /// The broker's own.
    pub umask: Mode,
}

impl Request<'_> {
    pub fn answer(&self, syscall: Syscall) -> io::Result<Answer> {
        loop {
            match self.try_answer(syscall) {
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound && self.call.has_start_moved() =>
                {
                    self.call.confirm()?;
                }
                other => return other,
            }
        }
    }

    fn try_answer(&self, syscall: Syscall) -> io::Result<Answer> {
        if syscall == Syscall::getcwd {
            return self.working_directory();
        }
        match syscall.operation().ok_or(Errno::NOSYS)? {
            Operation::Open { path, flags } => self.open(path, flags),
            Operation::Inspect(path) | Operation::Access { path, .. } => {
                self.inspect(syscall, path)
            }
            Operation::Execute(path) => self.execute(path),
            Operation::Truncate(path) => self.truncate(path),
            Operation::MakeDirectory { path, mode } => self.make_directory(path, mode),
            Operation::MakeNode { path, mode } => self.make_node(path, mode),
            Operation::Symlink(path) => self.make_symlink(path),
            Operation::Link { from, to } => self.link(from, to),
            Operation::Unlink { path, flags } => {
                self.remove(path, flags.map_or(0, |index| self.call.int(index)))
            }
            Operation::RemoveDirectory(path) => self.remove(path, libc::AT_REMOVEDIR),
            Operation::Rename { from, to, flags } => self.rename(from, to, flags),
            operation => self.change_metadata(operation),
        }
    }

    fn named(&self, argument: PathArgument) -> io::Result<Named> {
        self.view.name(self.call, self.call.start_of(argument), self.call.text(argument.path)?)
    }

    fn find(&self, named: &Named, follow: bool) -> io::Result<Spot> {
        self.view.find(self.call, named, follow)
    }

    fn lock_names(&self) -> RwLockReadGuard<'_, ()> {
        self.view.names.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses unless the caller may change what is at `spot`.
    fn may_change(&self, spot: &Spot) -> io::Result<()> {
        match spot.refusal() {
            Some(errno) => Err(errno.into()),
            None if self.view.judge.is_in_hidden_directory(&spot.path) => Err(Errno::ACCESS.into()),
            None if spot.is_hosts() && spot.treatment == Treatment::Writable => {
                self.view.changes.fetch_add(1, Ordering::SeqCst);
                // The supervisor may have been told that nothing was changed.
                if self.view.is_retired.load(Ordering::SeqCst) {
                    Err(Errno::ROFS.into())
                } else {
                    Ok(())
                }
            }
            None => Ok(()),
        }
    }

    /// Refuses unless the caller's own Landlock rules give it `rights` at `path`.
    fn require(&self, path: &Path, rights: impl Into<Rights>) -> io::Result<()> {
        match self.domain {
            Some(domain) if !domain.allows(path, rights.into()) => Err(Errno::ACCESS.into()),
            _ => Ok(()),
        }
    }

    /// Likewise, for making or else removing a file of this `kind` at `spot`.
    fn require_for_name(&self, spot: &Spot, kind: FileType, makes: bool) -> io::Result<()> {
        let right = match (makes, kind) {
            (false, FileType::Directory) => AccessFs::RemoveDir,
            (false, _) => AccessFs::RemoveFile,
            (true, FileType::Directory) => AccessFs::MakeDir,
            (true, FileType::Symlink) => AccessFs::MakeSym,
            (true, FileType::Fifo) => AccessFs::MakeFifo,
            (true, FileType::Socket) => AccessFs::MakeSock,
            (true, _) => AccessFs::MakeReg,
        };
        self.require(spot.path.parent().unwrap_or(&spot.path), right)
    }

    /// Whether a second name or a new one would take a file from under the caller's own rules.
    fn leaves_its_rules(&self, old: &Spot, new: &Spot) -> bool {
        self.domain.is_some_and(|it| {
            Rights::all().into_iter().any(|right| {
                it.allows(&new.path, right.into()) && !it.allows(&old.path, right.into())
            })
        })
    }

    /// The mode for a new file, and the one to give it afterwards if our umask takes more than the caller's.
    pub fn mode(&self, asked: u64, directory: &Path) -> io::Result<(Mode, Option<Mode>)> {
        let asked = Mode::from_raw_mode(asked as u32);
        let umask = self.call.status()?.bits("Umask", 8)? as u32;
        let mode = asked - Mode::from_raw_mode(umask);
        // A default ACL takes the place of any umask.
        let has_acl = || fs::getxattr(directory, "system.posix_acl_default", &mut [0; 0]).is_ok();
        if mode == asked - self.umask || has_acl() {
            return Ok((asked, None));
        }
        Ok((mode, mode.intersects(self.umask).then_some(mode)))
    }
}
