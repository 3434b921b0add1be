//! Unified and git diffs as models write them, turned into new file contents. No I/O happens here.
//!
//! `parse` finds the files and hunks in the text, `locate` decides where each hunk belongs, and
//! `splice` builds the result. Whatever could be read in two ways is refused.

mod diff;
mod hunk;
mod locate;
mod names;
mod nearest;
mod parse;
mod splice;

use std::collections::HashMap;

pub use diff::{diff, hunks, is_binary};

use crate::text::plain;
use locate::Budget;
use parse::{Action, Section};

const BOM: &str = "\u{feff}";
/// The most lines that a patch may have.
pub const MAX_PATCH_LINES: usize = 4_000_000;
/// The largest file that can be patched, in bytes.
pub const MAX_FILE_SIZE: usize = 1 << 30;
/// Each line takes several bytes more while it is searched.
const MAX_FILE_LINES: usize = 32_000_000;
/// The most bytes that one patch copies. Three lines of it can ask for a whole file in memory.
const MAX_COPIED: usize = 256 << 20;

/// What must happen to one path. A plan names each path once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The file gets new contents.
    Write {
        /// The path as the patch names it. It is not confined to anything.
        path: String,
        /// The whole new contents.
        contents: Vec<u8>,
        /// Whether the file did not exist.
        creates: bool,
        /// The executable bit, if the patch sets or clears it.
        executable: Option<bool>,
        /// The file whose mode this one inherits. Its removal is a [`Change::Delete`] of its own.
        renamed_from: Option<String>,
        /// The file whose mode this one inherits, and which stays.
        copied_from: Option<String>,
    },
    /// The file is removed.
    Delete {
        /// The path as the patch names it.
        path: String,
    },
}

impl Change {
    /// The path that changes.
    pub fn path(&self) -> &str {
        match self {
            Change::Write { path, .. } | Change::Delete { path } => path,
        }
    }
}

/// Why a patch cannot be applied.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure<E> {
    /// The caller's `read` failed.
    #[error("{0}")]
    Read(E),
    /// The patch changes a file that does not exist.
    #[error("{} does not exist; to create it, start the patch with `--- /dev/null`", plain(.0))]
    NotFound(String),
    /// The patch creates, or renames onto, a file that exists.
    #[error("{} already exists; patch its present contents, or delete it first", plain(.0))]
    AlreadyExists(String),
    /// The patch is malformed or does not fit. The text is inert, and says how to retry.
    #[error("{0}")]
    Rejected(String),
}

/// Works out every change that the patch `text` asks for, or why none may be made.
///
/// `read` returns a file's contents, or `None` if it does not exist, and is called once a path.
/// With `only_path` the patch is for that file, and names other than `/dev/null` are ignored.
/// The result is never empty. Paths are compared as text: a caller whose files can have two names
/// must refuse a plan in which two paths are one file.
pub fn plan<E>(
    text: &str,
    only_path: Option<&str>,
    read: impl FnMut(&str) -> Result<Option<Vec<u8>>, E>,
) -> Result<Vec<Change>, Failure<E>> {
    let sections = parse::parse(text, only_path).map_err(Failure::Rejected)?;
    let mut draft = Draft {
        read,
        files: Vec::new(),
        index: HashMap::new(),
        budget: Budget::new(text.len()),
        copied: 0,
    };
    for section in &sections {
        draft.apply(section)?;
    }
    let changes: Vec<_> = draft.files.into_iter().filter_map(File::into_change).collect();
    if changes.is_empty() {
        return Err(Failure::Rejected(
            "the patch changes nothing: its parts cancel each other".into(),
        ));
    }
    Ok(changes)
}

/// The files as the sections so far have left them.
struct Draft<R> {
    read: R,
    files: Vec<File>,
    index: HashMap<String, usize>,
    budget: Budget,
    copied: usize,
}

struct File {
    path: String,
    original: Option<Vec<u8>>,
    /// `Some(None)` once deleted.
    edited: Option<Option<Vec<u8>>>,
    executable: Option<bool>,
    renamed_from: Option<String>,
    copied_from: Option<String>,
}

impl File {
    fn contents(&self) -> Option<&[u8]> {
        self.edited.as_ref().unwrap_or(&self.original).as_deref()
    }

    fn into_change(self) -> Option<Change> {
        let File { path, original, edited, executable, renamed_from, copied_from } = self;
        match edited? {
            None => original.map(|_| Change::Delete { path }),
            Some(contents) if original.as_ref() == Some(&contents) && executable.is_none() => None,
            Some(contents) => Some(Change::Write {
                path,
                contents,
                creates: original.is_none(),
                executable,
                renamed_from,
                copied_from,
            }),
        }
    }
}

impl<E, R: FnMut(&str) -> Result<Option<Vec<u8>>, E>> Draft<R> {
    fn load(&mut self, path: &str) -> Result<usize, Failure<E>> {
        if let Some(&at) = self.index.get(path) {
            return Ok(at);
        }
        let original = (self.read)(path).map_err(Failure::Read)?;
        self.budget.allow_for(original.as_ref().map_or(0, Vec::len));
        self.index.insert(path.into(), self.files.len());
        self.files.push(File {
            path: path.into(),
            original,
            edited: None,
            executable: None,
            renamed_from: None,
            copied_from: None,
        });
        Ok(self.files.len() - 1)
    }

    fn apply(&mut self, section: &Section) -> Result<(), Failure<E>> {
        let reject =
            |reason: &str| Failure::Rejected(format!("{}: {reason}", plain(&section.path)));
        let target = self.load(&section.path)?;
        let source = match &section.action {
            Action::Rename(from) | Action::Copy(from) => self.load(from)?,
            _ => target,
        };
        let creates = section.action == Action::Create;
        if (creates || source != target) && self.files[target].contents().is_some() {
            return Err(Failure::AlreadyExists(section.path.clone()));
        }
        let before = match section.action {
            // Git makes copies from the file as it was before the patch.
            Action::Copy(_) => self.files[source].original.as_deref(),
            _ => self.files[source].contents(),
        };
        if before.is_none() && !creates && !section.starts_from_nothing() {
            return Err(Failure::NotFound(self.files[source].path.clone()));
        }
        if let Action::Copy(_) = section.action {
            self.copied += before.map_or(0, <[u8]>::len);
            if self.copied > MAX_COPIED {
                let limit = MAX_COPIED >> 20;
                return Err(reject(&format!("a patch copies at most {limit} MiB; use `copy`")));
            }
        }
        let after = splice::apply(before.unwrap_or_default(), &section.hunks, &mut self.budget)
            .map_err(|reason| reject(&reason))?;

        match section.action {
            Action::Delete if after.is_empty() || after == BOM.as_bytes() => {
                self.files[target].edited = Some(None);
                return Ok(());
            }
            Action::Delete => {
                return Err(reject("a patch that deletes a file must remove every line of it"));
            }
            Action::Modify if before == Some(&after) && section.executable.is_none() => {
                return Err(reject(
                    "the patch changes nothing; start removed lines with `-` and new ones with `+`",
                ));
            }
            Action::Rename(_) if source != target => {
                let old = &mut self.files[source];
                old.edited = Some(None);
                let (executable, earlier) = (old.executable.take(), old.renamed_from.take());
                let origin = earlier.or_else(|| old.original.is_some().then(|| old.path.clone()));
                (self.files[target].executable, self.files[target].renamed_from) =
                    (executable, origin);
                self.files[target].copied_from = self.files[source].copied_from.take();
            }
            Action::Copy(ref from) => self.files[target].copied_from = Some(from.clone()),
            _ => {}
        }
        let file = &mut self.files[target];
        file.edited = Some(Some(after));
        file.executable = section.executable.or(file.executable);
        Ok(())
    }
}

/// The start of a line, as inert text for a message.
fn excerpt(line: impl AsRef<[u8]>) -> String {
    const WIDTH: usize = 200;
    let line = line.as_ref();
    let shown = crate::text::plain_lines(&line[..line.len().min(WIDTH)]);
    if line.len() > WIDTH { shown + "..." } else { shown }
}
