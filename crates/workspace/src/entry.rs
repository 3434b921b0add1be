//! What is known about a file.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize, Serializer};

/// A file or directory, as `list` and `info` report it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// The last part of the path.
    #[serde(serialize_with = "lossy")]
    pub name: PathBuf,
    /// The path from the workspace's root.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// What it is. A link that can be followed counts as its target.
    #[serde(rename = "type")]
    pub kind: EntryType,
    /// The bytes in a file; nothing for other types.
    pub size: Option<u64>,
    /// When its contents last changed. Written in RFC 3339.
    #[serde(with = "sandbox_log::audit::rfc3339")]
    pub modified: SystemTime,
}

/// The type of an [`Entry`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryType {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A link that dangles, loops, or leads to something outside or hidden.
    Symlink,
    /// A FIFO, socket or device.
    Other,
}

impl std::fmt::Display for EntryType {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// What the system says of one name, with no link followed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stat {
    pub kind: EntryType,
    pub size: u64,
    pub modified: SystemTime,
    /// When anything about it last changed. No program can set this back.
    pub changed: SystemTime,
    pub mode: u32,
    pub inode: u64,
    pub has_holes: bool,
    pub has_other_names: bool,
}

impl Stat {
    pub fn is_dir(&self) -> bool {
        self.kind == EntryType::Directory
    }

    pub fn entry(&self, path: PathBuf) -> Entry {
        Entry {
            name: path.file_name().unwrap_or(path.as_os_str()).into(),
            path,
            kind: self.kind,
            size: if self.kind == EntryType::File { Some(self.size) } else { None },
            modified: self.modified,
        }
    }
}

/// JSON has no way to hold a name that is not UTF-8.
fn lossy<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&path.to_string_lossy())
}
