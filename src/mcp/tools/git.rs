//! The commands of the `git` tool. Their arguments are not judged; the sandbox confines them.

use sandbox_policy::word;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::audit::Record;
use crate::exec::Call;
use crate::workspace::{Error, Result, Workspace};

/// With only these, `branch` lists. It then gets a read-only workspace, and needs no yes.
const LISTING: [&str; 8] =
    ["-a", "--all", "-r", "--remotes", "-v", "-vv", "--list", "--show-current"];

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Command {
    Status,
    Diff,
    Log,
    Show,
    Add,
    Commit,
    Branch,
}

impl Command {
    pub fn call(self, args: Vec<String>, workspace: &Workspace) -> Result<Call> {
        let (flags, is_read_only): (&[&str], _) = match self {
            // The programs that a repository names for these could not start.
            Self::Diff | Self::Log | Self::Show => (&["--no-ext-diff", "--no-textconv"], true),
            Self::Status => (&[], true),
            Self::Branch => (&[], args.iter().all(|arg| LISTING.contains(&arg.as_str()))),
            Self::Add | Self::Commit if workspace.is_read_only() => {
                let record = Record::new("exec").command(["git", &word(self)]);
                workspace.record(record.failed(Error::ReadOnly));
                return Err(Error::ReadOnly);
            }
            Self::Add | Self::Commit => (&[], false),
        };
        Ok(Call::new("git").args([word(self)]).args(flags).args(args).read_only(is_read_only))
    }
}
