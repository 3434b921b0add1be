//! How approvals are stored: one file for a workspace and its linked worktrees.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use sandbox_log::text::plain_path;
use serde::{Deserialize, Serialize};

use super::sha256;
use crate::plan::work_tree;
use crate::{Error, dirs};

const VERSION: u32 = 2;
const MAX_APPROVALS: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// When the project's directory was made, where the file system tells.
    created: Option<Duration>,
    /// Oldest first. A linked worktree's own record has none: it says only that a policy applied.
    pub approvals: Vec<Approval>,
    /// By their SHA-256.
    pub texts: BTreeMap<String, String>,
}

/// A policy and the files that it extends. A record of version 1 is one of these.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    /// Where it was given.
    pub workspace: String,
    /// The SHA-256 of each file, by its path. With none, the user chose to go without a policy.
    pub files: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

impl Record {
    /// The record of the canonical `directory`, if there is one.
    pub fn find(directory: &Path) -> Result<Option<Self>, Error> {
        // With no state directory nothing has been trusted.
        let Ok(path) = location(directory) else { return Ok(None) };
        let mut record = match Self::read(&path) {
            Ok(record) => record,
            Err(_) if !path.exists() => return Ok(None),
            Err(error) => {
                return Err(Error::new(format!(
                    "cannot use the trust record {}: {error}; run `sandbox policy trust` again",
                    plain_path(&path)
                )));
            }
        };
        // Another project in the same place must not run under this one's policy. It may be a
        // fresh clone of the same one, so the newest approval still counts if the files match.
        if record.created.is_some_and(|then| created(directory).is_some_and(|now| now != then)) {
            record = Self { approvals: Vec::from_iter(record.approvals.pop()), ..Self::default() };
        }
        Ok(Some(record))
    }

    fn read(path: &Path) -> io::Result<Self> {
        let bytes = fs::read(path)?;
        match serde_json::from_slice::<Header>(&bytes)?.version {
            1 => Ok(Self { approvals: vec![serde_json::from_slice(&bytes)?], ..Self::default() }),
            VERSION => Ok(serde_json::from_slice(&bytes)?),
            _ => Err(io::Error::new(ErrorKind::InvalidData, "a newer version wrote it")),
        }
    }

    /// Changes the record of `directory`. One that cannot be used starts afresh.
    pub fn update(directory: &Path, change: impl FnOnce(&mut Self)) -> Result<(), Error> {
        let path = location(directory)?;
        let save = || {
            let all = path.with_file_name("");
            DirBuilder::new().recursive(true).mode(0o700).create(&all)?;
            // A run that adds texts must not undo an approval. Not every file system has locks.
            let lock = File::open(all)?;
            let _ = lock.lock();
            let mut record = Self::find(directory).ok().flatten().unwrap_or_default();
            change(&mut record);
            let Self { approvals, texts, .. } = &mut record;
            approvals.drain(..approvals.len().saturating_sub(MAX_APPROVALS));
            texts.retain(|hash, _| {
                approvals.iter().any(|it| it.files.values().any(|it| it == hash))
            });
            dirs::save(&path, &Self { version: VERSION, created: created(directory), ..record })
        };
        save().map_err(|error| {
            Error::new(format!("cannot record the trust at {}: {error}", plain_path(&path)))
        })
    }
}

/// Of the whole work tree, since git makes a subdirectory anew when a branch lacks it.
fn created(directory: &Path) -> Option<Duration> {
    let project = work_tree::top(directory).unwrap_or(directory.into());
    project.metadata().and_then(|it| it.created()).ok()?.duration_since(UNIX_EPOCH).ok()
}

fn location(directory: &Path) -> Result<PathBuf, Error> {
    let name = sha256(directory.as_os_str().as_encoded_bytes());
    Ok(dirs::state()?.join("trust").join(name + ".json"))
}
