//! The note in the workspace's root that says what a change is doing, for as long as it does.
//!
//! Each line is the whole plan as it stood then. The last complete one counts.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher as _, RandomState};
use std::io::{self, Read as _, Write as _};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::step::Step;
use crate::Shared;
use crate::dir::HAS_LOCKS;
use crate::entry::EntryType;
use crate::error::{At as _, Error, Result};

pub const JOURNAL: &str = ".sandbox-journal";
/// Enough for a patch of some 200,000 files.
const SIZE_LIMIT: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    id: u64,
    pub steps: Vec<Step>,
    pub new_dirs: BTreeSet<PathBuf>,
    /// Whether recovery finishes the change, instead of taking it back.
    pub is_decided: bool,
}

impl Plan {
    pub fn new() -> Self {
        let id = RandomState::new().hash_one(());
        Self { id, steps: Vec::new(), new_dirs: BTreeSet::new(), is_decided: false }
    }

    /// How the names of all its temporary files start.
    pub fn prefix(&self) -> String {
        format!(".sandbox-{:016x}-", self.id)
    }

    pub fn name(&self, step: usize, role: &str) -> OsString {
        format!("{}{step}-{role}.tmp", self.prefix()).into()
    }
}

pub struct Journal {
    file: File,
    size: u64,
    /// Where the last line starts.
    last: u64,
}

impl Journal {
    /// `None` where there are no locks: nobody could tell a killed change from one under way.
    pub fn start(shared: &Shared, plan: &Plan) -> Result<Option<Self>> {
        if !HAS_LOCKS {
            return Ok(None);
        }
        let file = match shared.dir.create(JOURNAL.as_ref(), 0o666).at(JOURNAL.as_ref()) {
            Err(Error::AlreadyExists { path }) => {
                return Err(Error::invalid(
                    &path,
                    "is a name that patches need; remove it with `rm`",
                ));
            }
            created => created?,
        };
        let mut journal = Self { file, size: 0, last: 0 };
        if let Err(error) = journal.write(plan) {
            let _ = remove(shared);
            return Err(error);
        }
        if plan.steps.len() > 1 {
            // Some filesystems cannot sync a directory.
            let _ = shared.dir.sync();
        }
        Ok(Some(journal))
    }

    pub fn update(&mut self, plan: &Plan) -> Result<()> {
        self.write(plan)?;
        self.file.sync_data().at(JOURNAL.as_ref())
    }

    /// Takes back the last update, even one that failed. It needs no room on the disk.
    pub fn retract(&mut self) -> Result<()> {
        self.file.set_len(self.last).at(JOURNAL.as_ref())?;
        self.file.sync_data().at(JOURNAL.as_ref())
    }

    fn write(&mut self, plan: &Plan) -> Result<()> {
        let path = Path::new(JOURNAL);
        self.last = self.size;
        let mut line = serde_json::to_vec(plan).map_err(io::Error::other).at(path)?;
        line.push(b'\n');
        self.size += line.len() as u64;
        if self.size > SIZE_LIMIT {
            return Err(Error::TooLarge {
                reason: "too many files; send the patch in parts".into(),
            });
        }
        self.file.write_all(&line).at(path)
    }
}

/// The plan of the journal that is there; `None` if it was killed before it had one.
pub fn load(shared: &Shared) -> io::Result<Option<Plan>> {
    if shared.dir.stat(JOURNAL.as_ref())?.kind != EntryType::File {
        return Ok(None);
    }
    let mut text = Vec::new();
    shared.dir.open_to_read(JOURNAL.as_ref())?.0.take(SIZE_LIMIT).read_to_end(&mut text)?;
    let mut lines = text.split_inclusive(|&byte| byte == b'\n').rev();
    let last = lines.find(|line| line.ends_with(b"\n"));
    Ok(last.and_then(|line| serde_json::from_slice(line).ok()))
}

pub fn remove(shared: &Shared) -> io::Result<()> {
    shared.dir.remove_file(JOURNAL.as_ref())
}
