//! JSON-RPC 2.0, one message a line: a thin front end over the workspace.

mod client;
mod confine;
mod lines;
mod message;
mod methods;
mod server;

use std::path::Path;

pub use client::Client;
pub use confine::{Unconfined, confine_thread};
pub use message::{Content, Failure, List, present};
use sandbox_policy::plan::Backing;
use sandbox_policy::{self as policy, Confirm, Plan, RpcAccess, Sourced, WorkspaceAccess};
pub use server::Server;

use crate::audit::Audit;
use crate::pattern::Patterns;
use crate::workspace::{Builder, Operation, Workspace};

/// The longest request, and the most that one `fs.read` returns.
pub const MESSAGE_LIMIT: usize = 64 << 20;

/// The workspace as `plan` rules it, for every front end. Somebody to ask is still to be added.
pub fn workspace(plan: &Plan, audit: Audit) -> Result<Builder, policy::Error> {
    let patterns = |list: &[Sourced<String>], more: Vec<String>| {
        let listed = list.iter().map(|pattern| &pattern.value);
        Patterns::new(listed.chain(&more)).map_err(policy::Error::new)
    };
    let is_read_only = match (plan.rpc.access, *plan.workspace.access) {
        (RpcAccess::Off, WorkspaceAccess::None) => {
            return Err(policy::Error::new(
                "the policy gives no access to the workspace; set `rpc.access` or `workspace.access`",
            ));
        }
        (RpcAccess::Off, direct) => direct != WorkspaceAccess::ReadWrite,
        (access, _) => access != RpcAccess::ReadWrite,
    };
    let confirm: Vec<_> = plan.rpc.confirm.iter().flat_map(operations).copied().collect();
    Ok(Workspace::builder(&plan.workspace.root)
        .read_only(is_read_only)
        .hide(patterns(&plan.workspace.hide, unseen(plan))?)
        .protect(patterns(&plan.workspace.protect, Vec::new())?)
        .file_size_limit(plan.limits.file_size.as_ref().map_or(u64::MAX, |limit| limit.value))
        .confirm(&confirm)
        .audit(audit))
}

/// Patterns for the parts of the workspace where a command sees its own directory, not the host's.
fn unseen(plan: &Plan) -> Vec<String> {
    let private = plan.grants.iter().filter(|(_, grant)| grant.backing == Backing::Private);
    let paths = private.map(|(path, _)| path.as_path()).chain(["/proc", "/dev"].map(Path::new));
    let inside = paths.filter_map(|path| path.strip_prefix(&plan.workspace.root).ok());
    inside.filter(|path| *path != Path::new("")).map(Patterns::literal).collect()
}

fn operations(confirm: &Confirm) -> &'static [Operation] {
    match confirm {
        Confirm::All => Operation::ALL,
        Confirm::Write => &[Operation::Write],
        Confirm::Append => &[Operation::Append],
        Confirm::Patch => &[Operation::Patch],
        Confirm::Mkdir => &[Operation::Mkdir],
        Confirm::Copy => &[Operation::Copy],
        Confirm::Move => &[Operation::Move],
        Confirm::Delete => &[Operation::Delete],
        Confirm::Exec => &[Operation::Exec],
    }
}
