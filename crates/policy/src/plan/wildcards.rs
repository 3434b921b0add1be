//! Wildcards in paths of the host, as a shell expands them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use sandbox_guard::pattern::{PatternError, Patterns};

pub fn has_wildcard(name: &OsStr) -> bool {
    name.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// The entries of `directory` that `name` stands for; none if it cannot be listed.
pub fn matching_in(directory: &Path, name: &OsStr) -> Result<Vec<PathBuf>, PatternError> {
    let wanted = Patterns::new([name.to_string_lossy()])?;
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let found = entries.filter(|it| wanted.covering(it.file_name().as_ref(), false).is_some());
    Ok(found.map(|it| it.path()).collect())
}
