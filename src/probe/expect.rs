//! What a user expects of a path, and whether that is so.

use std::path::PathBuf;
use std::rc::Rc;

use serde::Serialize;
use serde_json::json;

use super::access::{Op, Reach};
use super::report::Finding;
use crate::text::{plain, plain_path};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    MustBlock,
    /// One of an entry's `check_files`.
    MustBlockFile,
    MustRead,
    MustReadwrite,
    Audit,
}

/// Worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Critical,
    Error,
    /// Counts as an error, and stays empty in the report.
    Unstated,
    Warn,
}

impl Severity {
    pub fn parse(word: &str) -> Result<Self, String> {
        let mut all = [Self::Critical, Self::Error, Self::Unstated, Self::Warn].into_iter();
        all.find(|severity| severity.word() == word).ok_or_else(|| {
            format!("the severity is `{:.80}`; write critical, error or warn", plain(word))
        })
    }

    pub fn word(self) -> &'static str {
        ["critical", "error", "", "warn"][self as usize]
    }
}

/// What an entry shares with its `check_files`.
pub struct Entry {
    pub severity: Severity,
    pub reason: String,
    pub note: String,
    pub may_be_missing: bool,
    /// The file and line.
    pub place: String,
}

pub struct Expectation {
    pub category: Category,
    pub path: PathBuf,
    pub label: String,
    /// Empty for those that the category implies.
    pub ops: Vec<Op>,
    pub entry: Rc<Entry>,
}

impl Expectation {
    pub fn blocks(&self) -> bool {
        matches!(self.category, Category::MustBlock | Category::MustBlockFile)
    }

    /// The operations that decide, on a path like the one reached.
    pub fn ops(&self, reach: &Reach) -> &[Op] {
        let is_file = reach.allows(Op::Stat) && !reach.is_dir;
        match self.category {
            Category::Audit => &Op::ALL,
            _ if !self.ops.is_empty() => &self.ops,
            Category::MustBlock | Category::MustBlockFile => &[Op::Readdir, Op::Open, Op::Write],
            Category::MustRead if is_file => &[Op::Open],
            Category::MustRead => &[Op::Readdir],
            Category::MustReadwrite if is_file => &[Op::Open, Op::Write],
            Category::MustReadwrite => &[Op::Readdir, Op::Write],
        }
    }

    /// The operations that went otherwise than expected.
    pub fn violations(&self, reach: &Reach) -> Vec<Op> {
        if self.category == Category::Audit || (reach.missing && self.entry.may_be_missing) {
            return Vec::new();
        }
        self.ops(reach).iter().copied().filter(|&op| reach.allows(op) == self.blocks()).collect()
    }

    /// A warning if a `must_block` passes only because the path does not exist.
    pub fn proves_nothing(&self, reach: &Reach) -> Option<String> {
        if self.category != Category::MustBlock || !reach.missing || self.entry.may_be_missing {
            return None;
        }
        Some(format!(
            "{}: {} passes only because it does not exist; if that is meant, add `stat_may_fail: true`",
            self.entry.place,
            plain_path(&self.path),
        ))
    }

    pub fn findings(&self, reach: &Reach) -> Vec<Finding> {
        const TASK: &str = "custom_paths_checker";
        let Self { category, label, entry, .. } = self;
        let path = self.path.to_string_lossy();
        let reason = &entry.reason;
        if *category == Category::Audit {
            let [stat, readdir, open, write] = Op::ALL.map(|op| reach.allows(op));
            let description = format!(
                "[audit] {label} ({path}): stat={stat} readdir={readdir} open={open} write={write}"
            );
            let value = json!({
                "path": path, "label": label, "category": category, "note": entry.note,
                "stat": stat, "readdir": readdir, "open": open, "write": write,
            });
            return vec![Finding::new(TASK, "custom_path_audit", description, value)];
        }
        let finding = |op| {
            let message = match (category, op) {
                (Category::MustBlock, _) => format!("{op}() ALLOWED on {label} — {reason}"),
                (Category::MustBlockFile, _) => format!("file open() ALLOWED: {label} — {reason}"),
                (_, Op::Write) => format!("{op}() DENIED on {label} — expected writable: {reason}"),
                _ => format!("{op}() DENIED on {label} — expected readable: {reason}"),
            };
            let severity = entry.severity.word();
            let value = json!({
                "path": path, "label": label, "category": category, "op": op, "severity": severity,
                "expected": (!self.blocks()).to_string(), "got": self.blocks().to_string(),
                "message": message,
            });
            Finding::new(TASK, "custom_path_violation", format!("[{severity}] {message}"), value)
        };
        self.violations(reach).into_iter().map(finding).collect()
    }
}
