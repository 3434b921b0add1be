//! The confined file operations that a plan gives, for every front end.

use std::path::Path;

use sandbox_guard::{Guard, GuardKind};
use sandbox_policy::plan::Backing;
use sandbox_policy::{self as policy, Confirm, Plan, RpcAccess, WorkspaceAccess};

use crate::audit::Audit;
use crate::workspace::{Builder, Operation, Workspace};

/// The workspace as `plan` rules it. Somebody to ask is still to be added.
pub fn workspace(plan: &Plan, audit: Audit) -> Result<Builder, policy::Error> {
    let is_read_only = match (plan.rpc().access, *plan.workspace().access) {
        (RpcAccess::Off, WorkspaceAccess::None) => {
            return Err(policy::Error::new(
                "the policy gives no access to the workspace; set `rpc.access` or `workspace.access`",
            ));
        }
        (RpcAccess::Off, direct) => direct != WorkspaceAccess::ReadWrite,
        (access, _) => access != RpcAccess::ReadWrite,
    };
    let root = &plan.workspace().root;
    let mut guards = plan.guards().within(root);
    // Where a command sees a directory of its own, it must not get the host's from us.
    let private = plan.grants().iter().filter(|(_, grant)| grant.backing == Backing::Private);
    for path in private.map(|(path, _)| path.as_path()).chain(["/proc", "/dev"].map(Path::new)) {
        if path.starts_with(root) && path != root {
            guards.add_path(path.into(), Guard { kind: GuardKind::Hide, origin: () });
        }
    }
    let confirm: Vec<_> = plan.rpc().confirm.iter().flat_map(operations).copied().collect();
    let mut builder = Workspace::builder(root).read_only(is_read_only).guards(guards);
    if let Some(limit) = &plan.limits().file_size {
        builder = builder.file_size_limit(limit.value);
    }
    Ok(builder.confirm(&confirm).audit(audit))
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
