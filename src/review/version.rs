//! What is at one path, as a value.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode};

use super::tree::{Kind, Tree};
use crate::workspace::sparse;

/// A larger file is not read into memory.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub enum Version {
    Absent,
    File { mode: u32, contents: Vec<u8> },
    Large { mode: u32, file: File },
    Link(PathBuf),
}

impl Version {
    /// A directory, a pipe and the like count as absent.
    pub fn read(tree: &Tree, path: &Path) -> io::Result<Self> {
        let found = tree.parent(path).and_then(|(parent, name)| parent.node(name));
        let node = match found {
            Ok(Some(node)) => node,
            Err(error) if !is_missing(&error) => return Err(error),
            _ => return Ok(Self::Absent),
        };
        let (mode, mut contents) = (node.mode, Vec::new());
        match node.kind {
            Kind::Link => {
                tree.contents(path, node.kind)?.read_to_end(&mut contents)?;
                Ok(Self::Link(std::ffi::OsString::from_vec(contents).into()))
            }
            Kind::File if node.size > MAX_BYTES => {
                Ok(Self::Large { mode, file: tree.own_file(path)? })
            }
            Kind::File => {
                tree.own_file(path)?.take(MAX_BYTES).read_to_end(&mut contents)?;
                Ok(Self::File { mode, contents })
            }
            _ => Ok(Self::Absent),
        }
    }

    /// The host's, at the absolute `path`.
    pub fn at(path: &Path) -> io::Result<Self> {
        match Tree::open(path.parent().unwrap_or(path)) {
            Ok(parent) => Self::read(&parent, Path::new(path.file_name().unwrap_or_default())),
            Err(error) if is_missing(&error) => Ok(Self::Absent),
            Err(error) => Err(error),
        }
    }

    pub fn contents(&self) -> Option<&[u8]> {
        match self {
            Self::File { contents, .. } => Some(contents),
            _ => None,
        }
    }

    /// Its mode and contents as git would store them.
    pub fn as_blob(&self) -> Option<(u32, &[u8])> {
        match self {
            Self::File { mode, contents } if mode & 0o100 == 0 => Some((0o100644, contents)),
            Self::File { contents, .. } => Some((0o100755, contents)),
            Self::Link(target) => Some((0o120000, target.as_os_str().as_encoded_bytes())),
            Self::Absent | Self::Large { .. } => None,
        }
    }

    /// Tells versions apart without keeping them.
    pub fn digest(&self) -> Option<(u32, String)> {
        self.as_blob().map(|(mode, contents)| (mode, sandbox_policy::trust::sha256(contents)))
    }

    /// As git compares.
    pub fn is_same(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Absent, Self::Absent))
            || (self.as_blob().is_some() && self.as_blob() == other.as_blob())
    }

    /// Makes it under `name`, which must be free or a regular file. That keeps its inode, and so
    /// the covers that runs have on it.
    pub fn create(&self, parent: &Tree, name: &OsStr) -> io::Result<()> {
        let (file, mode) = match self {
            Self::Absent => return Ok(()),
            Self::Link(target) => return Ok(fs::symlinkat(target, parent, name)?),
            Self::File { mode, contents } => {
                let mut file = parent.overwrite(name)?;
                file.write_all(contents)?;
                file.set_len(contents.len() as u64)?;
                (file, mode)
            }
            Self::Large { mode, file: source } => {
                let mut file = parent.create(name)?;
                sparse::copy(source, &mut file, &|| Ok(()))?;
                (file, mode)
            }
        };
        // Some file systems keep no modes.
        let _ = fs::fchmod(file, Mode::from_raw_mode(*mode));
        Ok(())
    }
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}
