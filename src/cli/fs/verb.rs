//! The verbs, and the request that each stands for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt as _;

use serde_json::{Value, json};

use super::Input;
use crate::rpc::{Content, Failure};
use crate::workspace::ErrorKind;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Print a file
    Read {
        path: String,
        /// Start at this byte
        #[arg(long, default_value_t = 0, value_name = "BYTES")]
        offset: u64,
        /// Print at most this many bytes
        #[arg(long, value_name = "BYTES")]
        length: Option<u64>,
    },
    /// Create or replace a file, and make its parents
    Write(Text),
    /// Add to the end of a file that exists
    Append(Text),
    /// Apply the patch on stdin: a diff, `*** Begin Patch`, or SEARCH/REPLACE blocks
    Patch {
        /// The file to change [default: those that the patch names]
        path: Option<String>,
    },
    /// List a directory
    List {
        #[arg(default_value = ".")]
        path: String,
    },
    /// Describe a file or directory
    Info { path: String },
    /// Say whether a path exists; exits with 1 if not
    Exists {
        path: String,
        /// Count only this type
        #[arg(short = 't', long = "type", value_name = "TYPE", value_parser = ["file", "directory"])]
        kind: Option<String>,
    },
    /// Make a directory and its parents
    Mkdir { path: String },
    /// Copy a file or directory
    Copy { source: String, destination: String },
    /// Move a file or directory
    Move { source: String, destination: String },
    /// Delete a file, a link or an empty directory
    Delete {
        path: String,
        /// Also a directory with everything in it
        #[arg(short, long)]
        recursive: bool,
    },
    /// Print the unified diff from one file to another
    Diff { old: String, new: String },
    /// Print the latest operations and refusals
    History,
}

#[derive(clap::Args)]
pub struct Text {
    pub path: String,
    /// The words to write, with no line break added [default: stdin]
    text: Vec<OsString>,
    /// The same as TEXT
    #[arg(short, long, value_name = "TEXT", conflicts_with = "text", allow_hyphen_values = true)]
    content: Option<OsString>,
}

impl Verb {
    /// Its name, which is also that of its method, and the paths it was given.
    fn words(&self) -> (&'static str, Vec<&String>) {
        match self {
            Self::Read { path, .. } => ("read", vec![path]),
            Self::Write(text) => ("write", vec![&text.path]),
            Self::Append(text) => ("append", vec![&text.path]),
            Self::Patch { path } => ("patch", path.iter().collect()),
            Self::List { path } => ("list", vec![path]),
            Self::Info { path } => ("info", vec![path]),
            Self::Exists { path, .. } => ("exists", vec![path]),
            Self::Mkdir { path } => ("mkdir", vec![path]),
            Self::Copy { source, destination } => ("copy", vec![source, destination]),
            Self::Move { source, destination } => ("move", vec![source, destination]),
            Self::Delete { path, .. } => ("delete", vec![path]),
            Self::Diff { old, new } => ("diff", vec![old, new]),
            Self::History => ("history", Vec::new()),
        }
    }

    pub fn name(&self) -> &'static str {
        self.words().0
    }

    pub fn summary(&self) -> String {
        let (name, paths) = self.words();
        let paths: Vec<_> = paths.iter().map(|path| format!(" '{path}'")).collect();
        format!("{name}{}", paths.join(" to"))
    }

    pub fn params(&self, input: Input) -> Result<Value, Failure> {
        Ok(match self {
            Self::Read { path, offset, length } => {
                json!({ "path": path, "offset": offset, "length": length })
            }
            Self::Write(Text { path, text, content })
            | Self::Append(Text { path, text, content }) => {
                let Content { content, encoding } = Content::new(match content {
                    Some(content) => content.clone().into_vec(),
                    None if text.is_empty() => input()?,
                    None => text.join(" ".as_ref()).into_vec(),
                });
                json!({ "path": path, "content": content, "encoding": encoding })
            }
            Self::Patch { path } => {
                let not_text = |_| Failure::new(ErrorKind::PatchFailed, "the patch is not UTF-8");
                json!({ "patch": String::from_utf8(input()?).map_err(not_text)?, "path": path })
            }
            Self::List { path } | Self::Info { path } | Self::Mkdir { path } => {
                json!({ "path": path })
            }
            Self::Exists { path, kind } => json!({ "path": path, "type": kind }),
            Self::Copy { source, destination } | Self::Move { source, destination } => {
                json!({ "source": source, "destination": destination })
            }
            Self::Delete { path, recursive } => json!({ "path": path, "recursive": recursive }),
            Self::Diff { old, new } => json!({ "old": old, "new": new }),
            Self::History => json!({}),
        })
    }
}
