//! File operations that cannot leave one directory.
//!
//! ```
//! # mod sandbox { pub use {sandbox_guard::pattern, sandbox_workspace as workspace}; }
//! use sandbox::pattern::Patterns;
//! use sandbox::workspace::{ErrorKind, Workspace};
//!
//! # let project = tempfile::tempdir()?;
//! let workspace = Workspace::builder(&project).hide(Patterns::new(["*.pem"])?).open()?;
//! workspace.write("notes/today.txt", "one\n")?;
//! workspace.patch("@@\n-one\n+two\n", Some("notes/today.txt"))?;
//! assert_eq!(workspace.read("notes/today.txt")?, b"two\n");
//! assert_eq!(workspace.read("../secret").unwrap_err().kind(), ErrorKind::OutsideRoot);
//! assert_eq!(workspace.read("key.pem").unwrap_err().kind(), ErrorKind::PermissionDenied);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod append;
#[cfg_attr(target_os = "wasi", path = "attributes_wasi.rs")]
#[doc(hidden)]
pub mod attributes;
mod change;
mod confirm;
#[cfg_attr(target_os = "wasi", path = "dir_wasi.rs")]
mod dir;
#[cfg(unix)]
mod edit;
#[doc(hidden)]
pub mod encoding;
mod entry;
mod error;
mod guards;
mod node;
pub mod patch;
mod patching;
mod read;
mod resolve;
#[doc(hidden)]
pub mod sparse;
mod transaction;
mod tree;
#[cfg(unix)]
#[doc(hidden)]
pub mod walk;
mod write;

use std::collections::VecDeque;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, RwLock};

pub use confirm::{Answer, Operation, Request};
use confirm::{Callback, Consent};
use dir::Dir;
pub use entry::{Entry, EntryType};
use error::At as _;
pub use error::{Error, ErrorKind, Result};
pub use read::{DIFF_LIMIT, LIST_LIMIT, READ_LIMIT};
use sandbox_guard::pattern::Patterns;
use sandbox_guard::{GuardKind, Guards, Position, Rules};
use sandbox_log::audit::{Audit, Record};
use sandbox_sys::locked;

/// A directory, and the rules for working in it. Clones are cheap and share everything.
///
/// Paths are relative to the root, or absolute inside it. Links that stay inside are followed.
#[derive(Clone)]
pub struct Workspace {
    shared: Arc<Shared>,
    callback: Option<Callback>,
}

struct Shared {
    dir: Arc<Dir>,
    root: PathBuf,
    /// Absolute paths may also start with the root as it was given, links and all.
    root_as_named: PathBuf,
    guards: Guards,
    /// Where the root stands among the guards.
    position: Arc<Position>,
    is_read_only: bool,
    file_size_limit: u64,
    is_closed: AtomicBool,
    /// Shared by the changes under way, so that closing can wait for them.
    under_way: RwLock<()>,
    /// Held by the one change that is touching files.
    turn: Mutex<()>,
    consent: Consent,
    audit: Audit,
    history: Mutex<VecDeque<Record>>,
    history_limit: usize,
}

/// The settings of a [`Workspace`] that is not open yet.
#[must_use]
pub struct Builder {
    root: PathBuf,
    hide: Patterns,
    protect: Patterns,
    guards: Guards,
    is_read_only: bool,
    file_size_limit: u64,
    consent: Consent,
    callback: Option<Callback>,
    audit: Audit,
    history_limit: usize,
}

impl Workspace {
    /// Opens `root` for reading and writing, with nothing hidden, protected or asked.
    pub fn open(root: impl AsRef<Path>) -> Result<Self> {
        Self::builder(root).open()
    }

    /// Starts from the settings of [`Self::open`].
    pub fn builder(root: impl AsRef<Path>) -> Builder {
        Builder {
            root: root.as_ref().into(),
            hide: Patterns::default(),
            protect: Patterns::default(),
            guards: Guards::default(),
            is_read_only: false,
            file_size_limit: u64::MAX,
            consent: Consent::default(),
            callback: None,
            audit: Audit::default(),
            history_limit: 100,
        }
    }

    /// The root, with links resolved.
    pub fn root(&self) -> &Path {
        &self.shared.root
    }

    /// Whether every change is refused.
    pub fn is_read_only(&self) -> bool {
        self.shared.is_read_only
    }

    /// For the sandbox of a tool, which must keep the same guards.
    #[doc(hidden)]
    pub fn guards(&self) -> &Guards {
        &self.shared.guards
    }

    /// The largest file that a change may leave, if there is a limit.
    #[doc(hidden)]
    pub fn file_size_limit(&self) -> Option<u64> {
        Some(self.shared.file_size_limit).filter(|&limit| limit != u64::MAX)
    }

    /// A clone that puts its questions to `ask` instead, such as the caller of one request.
    pub fn asking<A: Into<Answer>>(
        &self,
        ask: impl Fn(&Request) -> A + Send + Sync + 'static,
    ) -> Self {
        let callback: Callback = Arc::new(move |request| ask(request).into());
        Self { shared: self.shared.clone(), callback: Some(callback) }
    }

    /// The latest operations and refusals, oldest first.
    pub fn history(&self) -> Vec<Record> {
        locked(&self.shared.history).iter().cloned().collect()
    }

    /// Adds to the history and the audit log. The operations here do so by themselves.
    pub fn record(&self, record: Record) {
        self.shared.audit.record(&record);
        let mut history = locked(&self.shared.history);
        history.push_back(record);
        if history.len() > self.shared.history_limit {
            history.pop_front();
        }
    }
}

/// The root directory, for a kernel rule to name.
#[cfg(unix)]
impl std::os::fd::AsFd for Workspace {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.shared.dir.as_fd()
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Workspace").field("root", &self.root()).finish_non_exhaustive()
    }
}

impl Builder {
    /// Refuses every change, before any file is looked at.
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// The largest file that a change may leave, in bytes.
    pub fn file_size_limit(self, file_size_limit: u64) -> Self {
        Self { file_size_limit, ..self }
    }

    /// What can be neither read nor changed.
    pub fn hide(mut self, patterns: Patterns) -> Self {
        self.hide = patterns;
        self
    }

    /// What can be read but not changed.
    pub fn protect(mut self, patterns: Patterns) -> Self {
        self.protect = patterns;
        self
    }

    /// A plan's guards, which go by absolute paths. The patterns add to them.
    #[doc(hidden)]
    pub fn guards(self, guards: Guards) -> Self {
        Self { guards, ..self }
    }

    /// The operations that need a yes. With nobody to [`ask`](Self::ask), the answer is no.
    pub fn confirm(mut self, operations: &[Operation]) -> Self {
        self.consent.needed.extend(operations);
        if !operations.is_empty() {
            // A command can do whatever the other operations can.
            self.consent.needed.insert(Operation::Exec);
        }
        self
    }

    /// Who gives the yes, as an [`Answer`] or a `bool`. It may read the workspace, but must not
    /// itself make a change that needs a yes.
    pub fn ask<A: Into<Answer>>(self, ask: impl Fn(&Request) -> A + Send + Sync + 'static) -> Self {
        Self { callback: Some(Arc::new(move |request| ask(request).into())), ..self }
    }

    /// Where operations and refusals are logged.
    pub fn audit(self, audit: Audit) -> Self {
        Self { audit, ..self }
    }

    /// How many records [`Workspace::history`] keeps; 100 unless set.
    pub fn history(self, history_limit: usize) -> Self {
        Self { history_limit, ..self }
    }

    /// Opens the root, which must be a directory.
    pub fn open(self) -> Result<Workspace> {
        let (dir, root) = Dir::open_root(&self.root).at(&self.root)?;
        let mut guards = self.guards;
        guards.add_rules(Rules::of(root.clone(), GuardKind::Hide, self.hide));
        guards.add_rules(Rules::of(root.clone(), GuardKind::Protect, self.protect));
        let shared = Shared {
            dir: Arc::new(dir),
            root_as_named: std::path::absolute(&self.root).at(&self.root)?,
            position: Arc::new(guards.position(&root)),
            guards,
            root,
            is_read_only: self.is_read_only,
            file_size_limit: self.file_size_limit,
            is_closed: AtomicBool::new(false),
            under_way: RwLock::default(),
            turn: Mutex::default(),
            consent: self.consent,
            audit: self.audit,
            history: Mutex::default(),
            history_limit: self.history_limit,
        };
        Ok(Workspace { shared: Arc::new(shared), callback: self.callback })
    }
}
