//! `hide` and `protect`, applied one name at a time as a path or a tree is walked.

use std::ffi::OsStr;
use std::path::Path;

use sandbox_guard::pattern::{Cursor, Patterns};

use super::error::{Error, Result};

#[derive(Debug, Default)]
pub struct Rules {
    pub hide: Patterns,
    pub protect: Patterns,
}

/// How the rules regard one path, and what they may still match below it.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    hide: Cursor,
    protect: Cursor,
    pub is_hidden: bool,
    pub is_protected: bool,
}

impl Rules {
    pub fn root(&self) -> Standing {
        Standing { hide: self.hide.root(), protect: self.protect.root(), ..Standing::default() }
    }

    /// The standing of the entry `name` in the directory `parent`.
    pub fn child(&self, parent: &Standing, name: &OsStr, is_dir: bool) -> Standing {
        let name = name.as_encoded_bytes();
        let protect = self.protect.descend(&parent.protect, name);
        // A link or file in place of a directory that a pattern spells out, such as `.git` in
        // `/.git/hooks`, could send that pattern's readers somewhere unprotected.
        let diverts = !is_dir
            && self.protect.can_match(&protect)
            && protect != self.protect.descend(&parent.protect, b"");
        Standing {
            is_hidden: parent.is_hidden || self.hide.matching(&parent.hide, name, is_dir).is_some(),
            is_protected: parent.is_protected
                || diverts
                || self.protect.matching(&parent.protect, name, is_dir).is_some(),
            hide: if is_dir { self.hide.descend(&parent.hide, name) } else { Cursor::default() },
            protect,
        }
    }

    /// Whether a rule could match something inside the directory.
    pub fn reach_into(&self, directory: &Standing) -> bool {
        self.hide.can_match(&directory.hide) || self.protect.can_match(&directory.protect)
    }
}

/// For the sandbox of a tool, which must keep the same rules.
#[cfg(target_os = "linux")]
impl super::Workspace {
    /// What is hidden, and what is protected.
    #[doc(hidden)]
    pub fn patterns(&self) -> (&Patterns, &Patterns) {
        (&self.shared.rules.hide, &self.shared.rules.protect)
    }

    #[doc(hidden)]
    pub fn file_size_limit(&self) -> Option<u64> {
        Some(self.shared.file_size_limit).filter(|&limit| limit != u64::MAX)
    }
}

impl Standing {
    pub fn check_readable(&self, path: &Path) -> Result<()> {
        if self.is_hidden { Err(Error::Hidden { path: path.into() }) } else { Ok(()) }
    }

    pub fn check_changeable(&self, path: &Path) -> Result<()> {
        self.check_readable(path)?;
        if self.is_protected { Err(Error::Protected { path: path.into() }) } else { Ok(()) }
    }
}
