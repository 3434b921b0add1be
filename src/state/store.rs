//! Where the command's version of one held path lasts between runs.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::fs::{self, FlockOperation, Mode};
use rustix::io::Errno;
use sandbox_policy::Plan;
use sandbox_policy::plan::state::HeldState;
use sandbox_sys::handle::{add_rights, locate};

use super::file::Spot;
use crate::review::Tree;

/// The link, beside a workspace's stores, that names it.
pub const WORKSPACE: &str = "workspace";
/// The host's versions of the files that can be merged, as the command's versions last saw them.
const BASE: &str = "base";
/// The command's versions that had to make way.
const REPLACED: &str = "replaced";
/// A command that can see the host's directory could keep its lock for ever.
const MAX_WAIT: Duration = Duration::from_secs(10);

pub struct Store {
    pub top: Rc<Tree>,
    pub path: PathBuf,
    /// Keeps `sandbox prune` away.
    _in_use: Tree,
}

impl Store {
    pub fn open(plan: &Plan, held: &HeldState) -> io::Result<Self> {
        let (all, name) = held.store.parent().zip(held.store.file_name()).ok_or(Errno::INVAL)?;
        let in_use = loop {
            DirBuilder::new().recursive(true).mode(0o700).create(all)?;
            let all = Tree::open(all)?;
            // Some file systems have no locks.
            let _ = fs::flock(&all, FlockOperation::LockShared);
            if all.own_node()?.links > 0 {
                break all;
            }
        };
        match fs::symlinkat(plan.workspace().root.as_os_str().as_bytes(), &in_use, WORKSPACE) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let top = Rc::new(in_use.make(name, 0o700)?);
        Ok(Self { top, path: held.store.clone(), _in_use: in_use })
    }

    pub fn spot(&self, path: impl Into<PathBuf>) -> Spot {
        Spot { tree: self.top.clone(), path: path.into() }
    }

    pub fn base(&self, path: &Path) -> Spot {
        self.spot(Path::new(BASE).join(path))
    }

    /// Moves what is at `spot` out of the way, and returns where it is now.
    pub fn set_aside(&self, spot: &Spot) -> io::Result<PathBuf> {
        let (from, name) = spot.tree.parent(&spot.path)?;
        let directory = Path::new(REPLACED).join(spot.path.parent().unwrap_or(&spot.path));
        let to = self.top.make_path(&directory, 0o700)?;
        let mut aside = name.to_owned();
        if to.node(name)?.is_some() {
            aside.push(format!(".{}", sandbox_sys::random_name()?));
        }
        // A directory cannot be moved unless it can be written.
        add_rights(&locate(&from, name.as_ref())?, Mode::RWXU)?;
        fs::renameat(&from, name, &to, &aside)?;
        Ok(self.path.join(directory).join(aside))
    }
}

/// Lets runs take turns at what is in a directory of the host. It ends when it is dropped.
pub struct Turn {
    _lock: Option<Tree>,
}

impl Turn {
    pub fn take(directory: &Tree) -> Self {
        let deadline = Instant::now() + MAX_WAIT;
        while Instant::now() < deadline {
            if let Some(turn) = Self::try_take(directory) {
                return turn;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Self { _lock: None }
    }

    pub fn try_take(directory: &Tree) -> Option<Self> {
        // Opened anew, since init shares the supervisor's descriptors, and so would share the lock.
        let Ok(lock) = directory.subtree("") else { return Some(Self { _lock: None }) };
        match fs::flock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => None,
            _ => Some(Self { _lock: Some(lock) }),
        }
    }
}
