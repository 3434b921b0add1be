//! Asking before a change.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard};

use super::error::{Error, Result};
use super::{Workspace, locked};

/// A kind of change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its method")]
pub enum Operation {
    Write,
    Append,
    Patch,
    Mkdir,
    Copy,
    Move,
    Delete,
    /// A command that may change files. It needs a yes whenever any other operation does.
    Exec,
}

impl Operation {
    /// Every kind of change.
    pub const ALL: &[Self] = &[
        Self::Write,
        Self::Append,
        Self::Patch,
        Self::Mkdir,
        Self::Copy,
        Self::Move,
        Self::Delete,
        Self::Exec,
    ];

    /// Its name in policies and in the audit log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Append => "append",
            Self::Patch => "patch",
            Self::Mkdir => "mkdir",
            Self::Copy => "copy",
            Self::Move => "move",
            Self::Delete => "delete",
            Self::Exec => "exec",
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Operation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|operation| operation.name() == name);
        found.ok_or_else(|| Error::Invalid { reason: format!("no operation is named '{name}'") })
    }
}

/// A change that waits for a yes. It has passed every rule, and nothing is changed yet.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// Why a yes is needed. A patch that deletes a file can be asked about as a `Delete`.
    pub operation: Operation,
    /// The files, with links resolved. A copy or move has its source and then its destination.
    pub paths: Vec<PathBuf>,
    /// One line of inert text, such as `delete 'notes.txt'`.
    pub summary: String,
    /// The change to the contents as a unified diff in inert text, or nothing.
    pub diff: String,
}

impl Request {
    /// A request with no paths and no diff.
    pub fn new(operation: Operation, summary: &str) -> Self {
        let summary = sandbox_log::text::plain(summary);
        Self { operation, paths: Vec::new(), summary, diff: String::new() }
    }
}

/// The reply to a [`Request`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Make this change.
    Yes,
    /// Do not.
    No,
    /// Make it, and ask no more about this kind of operation.
    Always,
    /// There is nobody to ask, which counts as no.
    Nobody,
    /// The question has been passed on, and the request will be made again. For now it is a no.
    Later,
}

impl Answer {
    #[doc(hidden)]
    pub fn into_result(self) -> Result<()> {
        match self {
            Self::Yes | Self::Always => Ok(()),
            Self::No => Err(Error::Cancelled { reason: "the answer was no" }),
            Self::Later => Err(Error::Cancelled { reason: "the question has been passed on" }),
            Self::Nobody => {
                Err(Error::Cancelled { reason: "this needs a yes, and there is nobody to ask" })
            }
        }
    }
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

pub(super) type Callback = Arc<dyn Fn(&Request) -> Answer + Send + Sync>;

#[derive(Debug, Default)]
pub(super) struct Consent {
    pub needed: HashSet<Operation>,
    always: Mutex<HashSet<Operation>>,
    asking: Mutex<()>,
}

impl Consent {
    pub fn is_needed(&self, operation: Operation) -> bool {
        self.needed.contains(&operation)
    }

    /// Held while asking, so that questions come one at a time.
    pub fn lock_questions(&self) -> MutexGuard<'_, ()> {
        locked(&self.asking)
    }

    pub fn must_ask(&self, operation: Operation) -> bool {
        self.is_needed(operation) && !locked(&self.always).contains(&operation)
    }
}

impl Workspace {
    /// Whether `operation` needs a yes, given now or earlier as "always".
    pub fn needs_confirmation(&self, operation: Operation) -> bool {
        self.shared.consent.is_needed(operation)
    }

    /// Gets the yes that `request` needs, if it needs one. The operations here ask by themselves;
    /// this is for changes made by other means.
    pub fn confirm(&self, request: &Request) -> Result<()> {
        let consent = &self.shared.consent;
        let _question_lock =
            if consent.must_ask(request.operation) { Some(consent.lock_questions()) } else { None };
        self.ask(request)
    }

    /// The caller must hold the guard from [`Consent::lock_questions`].
    pub(super) fn ask(&self, request: &Request) -> Result<()> {
        let consent = &self.shared.consent;
        let answer = match &self.callback {
            _ if !consent.must_ask(request.operation) => Answer::Yes,
            Some(ask) => ask(request),
            None => Answer::Nobody,
        };
        if answer == Answer::Always {
            locked(&consent.always).insert(request.operation);
        }
        answer.into_result()
    }
}
