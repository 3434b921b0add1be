//! A workspace's own policy counts only once the user has approved its exact bytes.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandbox_log::text::{plain_path, shell_word};
use sandbox_sys::replace::replace;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::load::is_missing;
use super::{Error, Policy, Source, WORKSPACE_POLICY, dirs};

const VERSION: u32 = 1;

/// The approved files of one workspace: its policy and those that it extends.
#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    workspace: String,
    /// The SHA-256 of each file, by its path.
    files: BTreeMap<String, String>,
}

impl Record {
    /// What was approved for `workspace`, which must be a canonical path.
    pub fn find(workspace: &Path) -> Result<Self, Error> {
        let path = location(workspace)?;
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::new(format!(
                "cannot use the trust record {}: {cause}; run `sandbox policy trust` again",
                path.display()
            ))
        };
        let record: Self = match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| unusable(&error))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::empty(workspace),
            Err(error) => return Err(unusable(&error)),
        };
        if record.version != VERSION {
            return Err(unusable(&"a newer version wrote it"));
        }
        Ok(record)
    }

    /// A policy may be narrower than the default, so losing it needs approval like any other change.
    pub(super) fn refuse_removal(workspace: &Path) -> Result<(), Error> {
        if !location(workspace).is_ok_and(|record| record.exists()) {
            return Ok(());
        }
        Err(Error::new(format!(
            "{WORKSPACE_POLICY} has been removed since you trusted it. Put it back, or run `sandbox policy trust` in {} to go on without it",
            shell_word(workspace),
        )))
    }

    fn empty(workspace: &Path) -> Self {
        Self { version: VERSION, workspace: plain_path(workspace), files: BTreeMap::new() }
    }

    pub(super) fn verify(&self, source: &Source) -> Result<(), Error> {
        let Some(path) = &source.path else { return Ok(()) };
        let state = match self.files.get(&plain_path(path)) {
            Some(hash) if *hash == sha256(source.text.as_bytes()) => return Ok(()),
            Some(_) => "has changed since you trusted it",
            None => "is not trusted",
        };
        Err(Error::new(format!(
            "{} {state}. Read it, then run `sandbox policy trust` in {}; or pass `--policy default` to go without it",
            source.name,
            shell_word(&self.workspace),
        )))
    }
}

/// Records the policy of the canonical `workspace` as approved, or as gone, and returns it.
pub fn approve(workspace: &Path) -> Result<Policy, Error> {
    let mut policy = Policy::base()?;
    let path = location(workspace)?;
    if is_missing(&workspace.join(WORKSPACE_POLICY)) && fs::remove_file(&path).is_ok() {
        return Ok(policy);
    }
    policy.add_untrusted(workspace)?;
    let mut record = Record::empty(workspace);
    for source in &policy.sources {
        record.files.extend(
            source.path.iter().map(|path| (plain_path(path), sha256(source.text.as_bytes()))),
        );
    }
    let save = || {
        let directory = path.with_file_name("");
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let (name, contents) =
            (path.file_name().unwrap_or_default(), serde_json::to_vec_pretty(&record)?);
        replace(&fs::File::open(directory)?, name, &contents, None)
    };
    save().map_err(|error: io::Error| {
        Error::new(format!(
            "cannot record the trust in {WORKSPACE_POLICY} at {}: {error}",
            path.display()
        ))
    })?;
    Ok(policy)
}

/// Whether the canonical `workspace` has a policy of its own, or had a trusted one.
pub fn has_policy(workspace: &Path) -> bool {
    !is_missing(&workspace.join(WORKSPACE_POLICY)) || Record::refuse_removal(workspace).is_err()
}

fn location(workspace: &Path) -> Result<PathBuf, Error> {
    let name = sha256(workspace.as_os_str().as_encoded_bytes());
    Ok(dirs::state()?.join("trust").join(name + ".json"))
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
