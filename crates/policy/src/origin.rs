//! Where each part of a policy came from, for errors and explanations.

use std::fmt;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;

/// The text of one policy.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    /// The path as it was given, or the name of a built-in policy.
    pub name: String,
    /// Absolute; `None` for a built-in policy, or one that a library gave as an object.
    pub path: Option<PathBuf>,
    pub text: String,
}

impl Source {
    pub(crate) const OBJECT: &str = "the policy object";

    pub fn is_builtin(&self) -> bool {
        self.path.is_none() && self.name != Self::OBJECT
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    File {
        source: Arc<Source>,
        span: Range<usize>,
    },
    /// A command-line flag, such as `--read`.
    Flag(&'static str),
    /// Something that holds in every sandbox, in words.
    Rule(&'static str),
}

/// A value and where it was asked for.
#[derive(Debug, Clone, Default)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl Origin {
    /// Whether the user asked for this, by a flag or a file of their own.
    pub fn is_users(&self) -> bool {
        match self {
            Self::File { source, .. } => !source.is_builtin(),
            Self::Flag(_) => true,
            Self::Rule(_) => false,
        }
    }

    /// Whether this holds without anybody having chosen it.
    pub fn is_default(&self) -> bool {
        match self {
            Self::File { source, .. } => source.path.is_none() && source.name == "default",
            Self::Flag(_) => false,
            Self::Rule(_) => true,
        }
    }

    /// The line in the policy, counted from 1.
    pub fn line(&self) -> Option<usize> {
        let Self::File { source, span } = self else { return None };
        Some(1 + source.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count())
    }

    pub fn with<T>(&self, value: T) -> Sourced<T> {
        Sourced { value, origin: self.clone() }
    }
}

impl Default for Origin {
    fn default() -> Self {
        Self::Rule("the default")
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = self.line().unwrap_or_default();
        match self {
            Self::File { source, .. } if !source.is_builtin() => {
                write!(f, "{}:{line}", source.name)
            }
            Self::File { source, .. } => write!(f, "built-in policy {}:{line}", source.name),
            Self::Flag(text) | Self::Rule(text) => f.write_str(text),
        }
    }
}

impl<T> Deref for Sourced<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
