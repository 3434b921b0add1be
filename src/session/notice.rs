//! What a session tells the user.

use std::fmt;
use std::path::PathBuf;

use sandbox_confine::Error;
use sandbox_policy::Origin;
use sandbox_policy::plan::GuardKind;

use crate::text::plain_path;

/// Something that the user should know. It displays as inert text.
pub enum Notice {
    CachesUnavailable {
        directory: PathBuf,
        error: std::io::Error,
    },
    GuardRestored {
        path: PathBuf,
        kind: GuardKind,
    },
    GuardedFromNow(PathBuf),
    /// The id of the held review, and the run's changes that wait in it.
    Held(String, Vec<PathBuf>),
    /// Those of them that git has staged or committed.
    Committed(Vec<PathBuf>),
    /// Held changes that the command lost sight of, since the host's file has changed.
    Outdated(Vec<PathBuf>),
    /// Protected paths that appeared, and were moved to the held review.
    Blocked(Vec<PathBuf>),
    /// Guarded files that git could not replace when it switched to another commit.
    Stale(Vec<PathBuf>),
    /// The same, where the host's file has been brought up to date since.
    Renewed(Vec<PathBuf>),
    /// About a path of `filesystem.hold`.
    State(String),
    /// An answer from a dialog that could not be carried out.
    Answer(Error),
    MemoryClosed,
    OutOfMemory(Origin),
}

impl Notice {
    /// Whether the command can cause any number of these.
    pub fn can_flood(&self) -> bool {
        matches!(self, Self::GuardRestored { .. } | Self::GuardedFromNow(_) | Self::State(_))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CachesUnavailable { directory, error } => {
                write!(f, "cannot keep caches in {}: {error}", plain_path(directory))
            }
            Self::GuardRestored { path, kind } => {
                write!(f, "{} was replaced from outside; it is {kind} again", plain_path(path))
            }
            Self::GuardedFromNow(path) => {
                write!(f, "{} has appeared; it is guarded from now on", plain_path(path))
            }
            Self::Held(id, paths) => write!(
                f,
                "held back from the host: {}. See `sandbox review diff {id}`, then apply or discard it",
                some_of(paths)
            ),
            Self::Committed(paths) => write!(
                f,
                "git has the new {} already; apply the review first, or your next `git commit -a` reverts that",
                some_of(paths)
            ),
            Self::Outdated(paths) => write!(
                f,
                "you have changed {} too, so the command saw your version; its own is in `sandbox review`",
                some_of(paths)
            ),
            Self::Blocked(paths) => {
                write!(
                    f,
                    "protected, but appeared during the run and so moved to the review: {}",
                    some_of(paths)
                )
            }
            Self::Renewed(paths) => write!(
                f,
                "git could not update {} during the run, and left the stale version out of its commits; it is up to date now",
                some_of(paths)
            ),
            Self::Stale(paths) => write!(
                f,
                "git cannot replace {} in the sandbox. No commit made there has the stale version. Check `git status` and `sandbox review`, and repeat outside what failed",
                some_of(paths)
            ),
            Self::State(text) => f.write_str(text),
            Self::Answer(error) => write!(f, "your answer about a host: {error}"),
            Self::MemoryClosed => f.write_str(
                "`basic` isolation cannot read a process's memory, so it can open no \
                 file: its program is not readable, or kernel.yama.ptrace_scope is above 1",
            ),
            Self::OutOfMemory(origin) => write!(
                f,
                "the run reached limits.memory ({origin}), and the kernel killed a process; raise the limit if it needs more"
            ),
        }
    }
}

/// The first few, for one line.
fn some_of(paths: &[PathBuf]) -> String {
    let mut names = Vec::from_iter(paths.iter().take(8).map(plain_path));
    if paths.len() > names.len() {
        names.push(format!("and {} more", paths.len() - names.len()));
    }
    names.join(", ")
}
