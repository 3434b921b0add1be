//! What `setup` has done to this machine, and so what it may replace or take back.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_confine::{Context, Error};
use sandbox_policy::trust::sha256;
use serde::{Deserialize, Serialize};

use crate::text::plain_path;

pub const RECORD: &str = "/etc/sandbox-setup.json";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The SHA-256 of each version that was put at a path. It is noted first, so that a setup
    /// which is cut short leaves nothing that is not known to be ours.
    pub files: BTreeMap<PathBuf, BTreeSet<String>>,
    /// The sysctls that were 0.
    pub switches: BTreeSet<String>,
}

pub enum Found {
    Nothing,
    Ours(Vec<u8>),
    /// Without contents unless it is a regular file that we can read.
    Foreign(Option<Vec<u8>>),
}

impl Record {
    pub fn read() -> Result<Option<Self>, Error> {
        let path = Path::new(RECORD);
        let Found::Foreign(contents) = Self::default().find(path)? else { return Ok(None) };
        // It says what root is to remove.
        let contents = contents.filter(|_| is_roots_alone(path));
        match contents.and_then(|it| serde_json::from_slice(&it).ok()) {
            Some(record) => Ok(Some(record)),
            None => Err(Error::new(format!(
                "{RECORD} is no record of `sandbox setup`, or others than root can change it"
            ))
            .with_remedy("Check it, and move it away")),
        }
    }

    pub fn find(&self, path: &Path) -> Result<Found, Error> {
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
            other => other.step(format!("examine {}", plain_path(path)))?,
        };
        let contents = if metadata.is_file() { std::fs::read(path).ok() } else { None };
        let is_ours = |it: &[u8]| self.files.get(path).is_some_and(|all| all.contains(&sha256(it)));
        Ok(match contents {
            Some(contents) if is_ours(&contents) => Found::Ours(contents),
            other => Found::Foreign(other),
        })
    }

    pub fn note(&mut self, path: &Path, contents: &[u8]) {
        self.files.entry(path.into()).or_default().insert(sha256(contents));
    }
}

/// Whether `path` exists, has no link in it, and can be changed or replaced only by who owns `/`.
pub fn is_roots_alone(path: &Path) -> bool {
    let Ok(top) = Path::new("/").metadata() else { return false };
    // A link has every right in its mode.
    path.ancestors().all(|above| {
        above.symlink_metadata().is_ok_and(|it| it.uid() == top.uid() && it.mode() & 0o022 == 0)
    })
}
