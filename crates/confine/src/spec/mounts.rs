//! The steps that build the root of `full` isolation, and the scratch directory of `basic`.

use std::path::PathBuf;

use sandbox_guard::os_text;
use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Step {
    /// Always in a file system of the sandbox's own, never in the host's tree.
    Make(Node),
    Mount {
        #[serde(with = "os_text")]
        path: PathBuf,
        #[serde(flatten)]
        mount: Mount,
    },
}

/// Something to make, unless its name is taken.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "make", rename_all = "kebab-case")]
pub enum Node {
    Directory {
        #[serde(with = "os_text")]
        path: PathBuf,
    },
    File {
        #[serde(with = "os_text")]
        path: PathBuf,
        #[serde(rename = "bytes", serialize_with = "length")]
        contents: Vec<u8>,
    },
    /// A file with the mode of the one that it stands for.
    Copy {
        #[serde(with = "os_text")]
        path: PathBuf,
        mode: u32,
        #[serde(rename = "bytes", serialize_with = "length")]
        contents: Vec<u8>,
    },
    /// An overlay's mark for a deleted file.
    Whiteout {
        #[serde(with = "os_text")]
        path: PathBuf,
    },
    Link {
        #[serde(with = "os_text")]
        path: PathBuf,
        #[serde(with = "os_text")]
        target: PathBuf,
    },
}

impl Node {
    pub fn path(&self) -> &PathBuf {
        match self {
            Self::Directory { path } | Self::Whiteout { path } => path,
            Self::File { path, .. } | Self::Copy { path, .. } | Self::Link { path, .. } => path,
        }
    }

    pub fn path_mut(&mut self) -> &mut PathBuf {
        match self {
            Self::Directory { path } | Self::Whiteout { path } => path,
            Self::File { path, .. } | Self::Copy { path, .. } | Self::Link { path, .. } => path,
        }
    }
}

/// All are `nosuid`. A missing mount point is an error for `Bind` and `Terminals`; the others are
/// then left out.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "mount", rename_all = "kebab-case")]
pub enum Mount {
    /// The host's tree at `source`.
    Bind {
        #[serde(with = "os_text")]
        source: PathBuf,
        #[serde(flatten)]
        flags: MountFlags,
        /// Left out if the source is gone.
        optional: bool,
    },
    /// An empty directory that ends with the run.
    Private { mode: u32, writable: bool, executable: bool },
    /// Changes go to `upper`. With a `work` directory, the host's contents show through.
    Cache {
        #[serde(with = "os_text")]
        upper: PathBuf,
        #[serde(serialize_with = "os_text::optional")]
        work: Option<PathBuf>,
    },
    /// A read-only file in place of the host's.
    File {
        #[serde(rename = "bytes", serialize_with = "length")]
        contents: Vec<u8>,
    },
    /// The sandbox's own devpts.
    Terminals,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct MountFlags {
    pub writable: bool,
    pub executable: bool,
    pub devices: bool,
}

/// Contents may be an agent's login, so they are never printed.
fn length<S: Serializer, T>(items: &[T], to: S) -> Result<S::Ok, S::Error> {
    items.len().serialize(to)
}
