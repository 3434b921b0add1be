//! Turns a hidden or protected position into the error of a file operation.

use std::path::Path;

use sandbox_guard::{FileKind, Position};

use super::EntryType;
use super::error::{Error, Result};

pub trait Check {
    fn check_readable(&self, path: &Path) -> Result<()>;
    fn check_changeable(&self, path: &Path) -> Result<()>;
}

impl Check for Position {
    fn check_readable(&self, path: &Path) -> Result<()> {
        if self.is_hidden { Err(Error::Hidden { path: path.into() }) } else { Ok(()) }
    }

    fn check_changeable(&self, path: &Path) -> Result<()> {
        self.check_readable(path)?;
        if self.is_protected { Err(Error::Protected { path: path.into() }) } else { Ok(()) }
    }
}

impl From<EntryType> for FileKind {
    fn from(kind: EntryType) -> Self {
        match kind {
            EntryType::Directory => Self::Directory,
            EntryType::Symlink => Self::Link,
            _ => Self::File,
        }
    }
}
