//! Why an operation failed. Every message is inert text.

use std::io;
use std::path::{Path, PathBuf};

use sandbox_log::text::{plain, plain_lines, plain_path};
use serde::{Deserialize, Serialize};

/// The result of a workspace operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. [`Error::kind`] sorts the variants into the kinds that the RPC names.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are what the messages show")]
pub enum Error {
    /// The path leaves the workspace, by `..`, from `/` or through a link.
    #[error("'{}' leads outside the workspace '{}'", plain_path(path), plain_path(root))]
    OutsideRoot { path: PathBuf, root: PathBuf },
    /// Nothing has this name.
    #[error("not found: '{}'", plain_path(path))]
    NotFound { path: PathBuf },
    /// Something is in the way.
    #[error("already exists: '{}'", plain_path(path))]
    AlreadyExists { path: PathBuf },
    /// A `hide` pattern covers the file.
    #[error("permission denied: '{}' is hidden by `workspace.hide` or `mask`", plain_path(path))]
    Hidden { path: PathBuf },
    /// A `protect` pattern covers the file.
    #[error(
        "permission denied: '{}' is protected by `workspace.protect` or `hold`",
        plain_path(path)
    )]
    Protected { path: PathBuf },
    /// The system refused.
    #[error("permission denied: '{}'", plain_path(path))]
    PermissionDenied { path: PathBuf },
    /// The workspace takes no changes.
    #[error("the workspace is read-only")]
    ReadOnly,
    /// The patch does not apply. The reason may quote the file.
    #[error("patch failed: {}", plain_lines(reason))]
    PatchFailed { reason: String },
    /// The program is not on the whitelist.
    #[error("command not allowed: '{}'. Permitted: {}", plain(command), plain(allowed.join(", ")))]
    CommandNotAllowed { command: String, allowed: Vec<String> },
    /// The change needed a yes and got none.
    #[error("cancelled: {reason}")]
    Cancelled { reason: &'static str },
    /// A limit was passed.
    #[error("too large: {}", plain(reason))]
    TooLarge { reason: String },
    /// A file was needed.
    #[error("'{}' is a directory", plain_path(path))]
    IsDirectory { path: PathBuf },
    /// A directory was needed.
    #[error("'{}' is not a directory", plain_path(path))]
    NotDirectory { path: PathBuf },
    /// The request makes no sense.
    #[error("{}", plain(reason))]
    Invalid { reason: String },
    /// Any other failure of the system.
    #[error("'{}': {source}", plain_path(path))]
    Io { path: PathBuf, source: io::Error },
}

/// The kinds of failure, as `error.data.kind` names them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "see the variants of `Error`")]
pub enum ErrorKind {
    OutsideRoot,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    ReadOnly,
    PatchFailed,
    CommandNotAllowed,
    Cancelled,
    TooLarge,
    Invalid,
    #[serde(other)]
    Io,
}

impl std::fmt::Display for ErrorKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl Error {
    /// The kind of this failure.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::OutsideRoot { .. } => ErrorKind::OutsideRoot,
            Self::NotFound { .. } => ErrorKind::NotFound,
            Self::AlreadyExists { .. } => ErrorKind::AlreadyExists,
            Self::Hidden { .. } | Self::Protected { .. } | Self::PermissionDenied { .. } => {
                ErrorKind::PermissionDenied
            }
            Self::ReadOnly => ErrorKind::ReadOnly,
            Self::PatchFailed { .. } => ErrorKind::PatchFailed,
            Self::CommandNotAllowed { .. } => ErrorKind::CommandNotAllowed,
            Self::Cancelled { .. } => ErrorKind::Cancelled,
            Self::TooLarge { .. } => ErrorKind::TooLarge,
            Self::IsDirectory { .. } | Self::NotDirectory { .. } | Self::Invalid { .. } => {
                ErrorKind::Invalid
            }
            Self::Io { .. } => ErrorKind::Io,
        }
    }

    /// The system's `error` about `path`, as the variant that fits it.
    pub fn from_io(path: impl Into<PathBuf>, error: io::Error) -> Self {
        let path = path.into();
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound { path },
            io::ErrorKind::AlreadyExists => Self::AlreadyExists { path },
            io::ErrorKind::PermissionDenied => Self::PermissionDenied { path },
            io::ErrorKind::IsADirectory => Self::IsDirectory { path },
            io::ErrorKind::NotADirectory => Self::NotDirectory { path },
            io::ErrorKind::InvalidFilename => Self::invalid(&path, "has too long a name"),
            _ => Self::Io { path, source: error },
        }
    }

    pub(super) fn invalid(path: &Path, problem: &str) -> Self {
        Self::Invalid { reason: format!("'{}' {problem}", plain_path(path)) }
    }

    pub(super) fn too_large(path: &Path, problem: impl std::fmt::Display) -> Self {
        Self::TooLarge { reason: format!("'{}' {problem}", plain_path(path)) }
    }
}

/// Names the file that a system call failed on.
pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::from_io(path, error))
    }
}
