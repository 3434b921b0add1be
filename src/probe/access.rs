//! Real attempts on a path that leave no trace. access(2) would not do: it does not see Landlock.

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Stat,
    Readdir,
    Open,
    Write,
}

impl Op {
    pub const ALL: [Self; 4] = [Self::Stat, Self::Readdir, Self::Open, Self::Write];

    /// Tries this on `path`, following links.
    pub fn attempt(self, path: &Path) -> Result<()> {
        let kind = FileType::from_raw_mode(rustix::fs::stat(path)?.st_mode);
        match (self, kind) {
            (Self::Stat, _) => Ok(()),
            (Self::Readdir, _) => list(path)?.next().transpose().map(drop),
            // The process at the other end would notice a real attempt, so only check the mode.
            (Self::Open, FileType::Fifo) => permits(path, Access::READ_OK),
            (Self::Write, FileType::Fifo | FileType::Socket) => permits(path, Access::WRITE_OK),
            (Self::Open, _) => open(path, OFlags::RDONLY).map(drop),
            (Self::Write, FileType::Directory) => create_in(path),
            (Self::Write, _) => open(path, OFlags::WRONLY).map(drop),
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["stat", "readdir", "open", "write"][*self as usize])
    }
}

/// What all four operations gave on one path.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reach {
    allowed: [bool; 4],
    /// Nothing is there, as opposed to something that is refused.
    pub missing: bool,
    pub is_dir: bool,
}

impl Reach {
    pub fn of(path: &Path) -> Self {
        match rustix::fs::stat(path) {
            Ok(stat) => Self {
                allowed: Op::ALL.map(|op| op.attempt(path).is_ok()),
                missing: false,
                is_dir: FileType::from_raw_mode(stat.st_mode).is_dir(),
            },
            Err(errno) => {
                Self { missing: matches!(errno, Errno::NOENT | Errno::NOTDIR), ..Self::default() }
            }
        }
    }

    pub fn allows(&self, op: Op) -> bool {
        self.allowed[op as usize]
    }
}

pub fn open(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    // Only its owner may ask that a file's access time be kept.
    match rustix::fs::open(path, flags | OFlags::NOATIME, Mode::empty()) {
        Err(Errno::PERM) => rustix::fs::open(path, flags, Mode::empty()),
        opened => opened,
    }
}

pub fn list(path: &Path) -> Result<Dir> {
    Dir::new(open(path, OFlags::DIRECTORY)?)
}

fn permits(path: &Path, access: Access) -> Result<()> {
    rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS)
}

/// Creates a file that has no name and can never get one.
fn create_in(directory: &Path) -> Result<()> {
    match open(directory, OFlags::TMPFILE | OFlags::WRONLY | OFlags::EXCL) {
        // This file system lacks O_TMPFILE, so try to hard-link the directory. That always fails,
        // but if we own the directory, EPERM comes only after Landlock has allowed the write.
        Err(Errno::OPNOTSUPP) => {
            match rustix::fs::link(directory.join("."), directory.join(".sandbox-scan")) {
                Err(Errno::PERM) => Ok(()),
                other => other,
            }
        }
        other => other.map(drop),
    }
}
