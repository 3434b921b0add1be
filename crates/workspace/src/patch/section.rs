//! The part of a patch that concerns one file, whatever form it was written in.

use super::hunk::{Hunk, Line};

#[derive(Default)]
pub struct Section<'a> {
    /// Empty if the patch names none.
    pub path: String,
    /// Where `diff -r` wrote it: the directory that it compared, and the path below that.
    pub compared: Option<(String, String)>,
    pub action: Action,
    pub executable: Option<bool>,
    pub hunks: Vec<Hunk<'a>>,
    pub writer: Writer<'a>,
    /// Whether it has a `+++` line.
    pub has_names: bool,
    /// Whether its header says that the contents change.
    pub promises_hunks: bool,
    /// Set if the text stops in this section, with nothing to show that it is over.
    pub end: Option<End>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Modify,
    Create,
    /// The hunks must remove every line.
    Delete,
    /// `*** Delete File`, which shows no lines.
    DeleteUnseen,
    Rename(String),
    Copy(String),
}

/// What the headers tell of where a section comes from.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Writer<'a> {
    #[default]
    Unknown,
    /// It has an `index` line, with the starts of the hashes of both versions.
    Git {
        old: &'a str,
        new: &'a str,
    },
    /// It has the time stamps of `diff`, which may mark either version as absent.
    Diff {
        was_absent: bool,
        is_absent: bool,
    },
    Envelope,
    Block,
}

#[derive(Clone, Copy)]
pub struct End {
    pub is_mid_line: bool,
    /// A Markdown fence is still open.
    pub is_fenced: bool,
}

impl Section<'_> {
    pub fn is_unified(&self) -> bool {
        !matches!(self.writer, Writer::Envelope | Writer::Block)
    }

    /// Whether its headers are those of git or `diff`, so that every byte of it is meant.
    pub fn is_by_program(&self) -> bool {
        matches!(self.writer, Writer::Git { .. } | Writer::Diff { .. })
    }

    /// Whether it makes a file without saying so: by `@@ -0,0`, or with an empty SEARCH.
    pub fn starts_from_nothing(&self) -> bool {
        let [hunk] = &self.hunks[..] else { return false };
        self.action == Action::Modify
            && (hunk.start == Some(0) || self.writer == Writer::Block)
            && !hunk.lines.iter().any(Line::is_old)
    }

    /// Whether changing nothing is an error. In a diff it means lost `+` and `-`; a block has none.
    pub fn must_change(&self) -> bool {
        self.executable.is_none() && self.writer != Writer::Block
    }
}
