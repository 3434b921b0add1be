//! Applies the Landlock ruleset.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::{FileType, OFlags};
use rustix::stdio::{stderr, stdin, stdout};
use sandbox_sys::handle::open_resolved;

use crate::spec::{Landlock, PathRule, Rights};
use crate::{Context, Error};

/// Confines this process. Rules are opened here, after the mounts, since they follow the mounts.
pub fn restrict(landlock: &Landlock) -> Result<(), Error> {
    // The kernel refuses a ruleset that restricts nothing.
    if landlock.handled.is_empty() && !landlock.denies_tcp && !landlock.scoped {
        return Ok(());
    }
    let ruleset = create(landlock).map_err(io::Error::other).step("create the Landlock ruleset")?;
    let mut builder = Builder { landlock, ruleset };
    for PathRule { path, rights, optional, except } in &landlock.rules {
        builder.allow_around(path, *rights, *optional, except)?;
    }
    builder.allow_streams().step("add Landlock rules for the standard streams")?;
    builder.enforce().step("enforce Landlock")
}

fn create(landlock: &Landlock) -> Result<RulesetCreated, RulesetError> {
    let abi = ABI::from(landlock.abi);
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    if !landlock.handled.is_empty() {
        ruleset = ruleset.handle_access(landlock.handled)?;
    }
    if landlock.denies_tcp {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    }
    if landlock.scoped {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    ruleset.create()
}

struct Builder<'a> {
    landlock: &'a Landlock,
    ruleset: RulesetCreated,
}

impl Builder<'_> {
    /// Landlock cannot leave out a part of a directory. So a directory above an exception can only
    /// be listed, and each of its other entries gets a rule of its own.
    fn allow_around(
        &mut self,
        path: &Path,
        rights: Rights,
        optional: bool,
        except: &[PathBuf],
    ) -> Result<(), Error> {
        let next = except.get(except.partition_point(|other| other.as_path() < path));
        match next {
            Some(next) if next == path => return Ok(()),
            Some(next) if next.starts_with(path) => {}
            _ => return self.allow_path(path, rights, optional),
        }
        self.allow_path(path, rights & AccessFs::ReadDir, false)?;
        let step = || format!("add Landlock rules in {}", path.display());
        let entries = match std::fs::read_dir(path) {
            // What we cannot list stays closed.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::NotADirectory
                ) =>
            {
                return Ok(());
            }
            entries => entries.step(step())?,
        };
        for entry in entries {
            let entry = entry.step(step())?;
            // A link needs no rule: it is judged where it leads.
            if !entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.allow_around(&entry.path(), rights, true, except)?;
            }
        }
        Ok(())
    }

    fn allow_path(&mut self, path: &Path, rights: Rights, optional: bool) -> Result<(), Error> {
        let is_absent = |error: &io::Error| {
            matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ELOOP | libc::EACCES))
        };
        let added = match open_resolved(path) {
            Ok(handle) => self.allow(handle, rights),
            Err(error) if optional && is_absent(&error) => Ok(()),
            Err(error) => Err(error),
        };
        added.step(format_args!("add a Landlock rule for {}", path.display()))
    }

    fn allow(&mut self, handle: impl AsFd, rights: Rights) -> io::Result<()> {
        let mut rights = rights & self.landlock.handled;
        if FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) != FileType::Directory {
            rights &= AccessFs::from_file(self.landlock.abi.into());
        }
        if !rights.is_empty() {
            let rule = PathBeneath::new(handle, rights);
            (&mut self.ruleset).add_rule(rule).map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Lets `/dev/stderr` and the like be opened again, for what they are open for already.
    fn allow_streams(&mut self) -> io::Result<()> {
        for stream in [stdin(), stdout(), stderr()] {
            let mut rights = match rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE {
                OFlags::RDONLY => AccessFs::ReadFile.into(),
                OFlags::WRONLY => AccessFs::WriteFile | AccessFs::Truncate,
                _ => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
            };
            // It is the sandbox's own. Node opens it again, and then sets its modes.
            if rustix::termios::isatty(stream) {
                rights |= AccessFs::IoctlDev;
            }
            // Pipes and sockets take no rule and need none.
            let _ = self.allow(stream, rights);
        }
        Ok(())
    }

    fn enforce(self) -> io::Result<()> {
        match self.ruleset.restrict_self().map_err(io::Error::other)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            status => Err(io::Error::other(format!("the ruleset is {status:?}"))),
        }
    }
}
