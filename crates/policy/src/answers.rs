//! The user's answer, for each repository, to whether a run in a subdirectory gets all of it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sandbox_log::text::plain_path;
use serde::{Deserialize, Serialize};

use crate::trust::sha256;
use crate::{Error, dirs};

#[derive(Serialize, Deserialize)]
struct Answer {
    /// For whoever reads the file.
    repository: String,
    whole: bool,
}

/// The answer for the work tree at the canonical `top`. One that cannot be read is none.
pub fn find(top: &Path) -> Option<bool> {
    let bytes = std::fs::read(location(top).ok()?).ok()?;
    serde_json::from_slice(&bytes).ok().map(|answer: Answer| answer.whole)
}

/// Records an answer, or with `None` forgets it.
pub fn record(top: &Path, whole: Option<bool>) -> Result<(), Error> {
    let path = location(top)?;
    let result = match whole {
        Some(whole) => dirs::save(&path, &Answer { repository: plain_path(top), whole }),
        None => match std::fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        },
    };
    result.map_err(|error: io::Error| {
        Error::new(format!("cannot record the answer at {}: {error}", plain_path(&path)))
    })
}

/// By the work tree's path alone: a `.git` file could name any repository.
fn location(top: &Path) -> Result<PathBuf, Error> {
    let name = sha256(top.as_os_str().as_encoded_bytes());
    Ok(dirs::state()?.join("repositories").join(name + ".json"))
}
