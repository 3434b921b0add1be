//! What `basic` isolation, which has no mounts, can and cannot hold of a plan.

use std::path::Path;

use sandbox_confine::Error;
use sandbox_confine::masks::is_git_config;
use sandbox_confine::spec::LandlockAbi;
use sandbox_log::text::plain_path;

use super::{Access, Guard, GuardKind, Plan};
use crate::{Git, Origin, RpcAccess, WorkspaceAccess};

/// Whether Landlock alone can hide `path`, by granting everything around it one by one.
///
/// What appears beside it later stays closed too, so that is done only where nothing can write,
/// and for a tool, whose files the broker opens.
pub fn can_hide(plan: &Plan, path: &Path) -> bool {
    let is_written = |directory: &Path| {
        plan.lets_write(directory)
            || (directory.starts_with(&plan.workspace.root)
                && plan.rpc.access == RpcAccess::ReadWrite)
    };
    // Git does not start without its configuration.
    !is_git_config(path) && (plan.is_for_tool() || !path.ancestors().any(is_written))
}

/// Whether a guard of this `kind` on `path` has no effect without mounts.
pub fn is_unenforced(plan: &Plan, path: &Path, kind: GuardKind) -> bool {
    !plan.is_for_tool()
        && plan.needs_cover(path, kind)
        && (!kind.conceals() || !can_hide(plan, path))
}

/// Refuses a `plan` in which the user asks for something that only `full` isolation can give.
pub fn check(plan: &Plan, abi: LandlockAbi) -> Result<(), Error> {
    let refuse = |what: &str, origin: &Origin| {
        Err(Error::new(format!("`basic` isolation cannot {what} ({origin})"))
            .with_remedy("Use `full` isolation, or go without that"))
    };
    let workspace = &plan.workspace;
    for rules in plan.walks.iter().flat_map(|walk| &walk.lists).map(|list| &list.rules) {
        if !is_unenforced(plan, &rules.root, rules.kind) {
            continue;
        }
        // A built-in policy such as `strict` is chosen for what it hides in the workspace, so that
        // counts as asked for. Its other guards, like the default's, earn only a warning.
        let hides_in_workspace = rules.kind == GuardKind::Hide && rules.root == workspace.root;
        for (pattern, origin) in rules.patterns() {
            let is_asked = origin.is_users() || (hides_in_workspace && !origin.is_default());
            if pattern.starts_with('!') || !is_asked {
                continue;
            }
            if *origin == workspace.git.origin {
                return refuse("protect the repository as `workspace.git` asks", origin);
            }
            return refuse(&format!("keep `{pattern}` {}", rules.kind), origin);
        }
    }
    for (path, guard) in plan.covers() {
        if is_essential(plan, path, guard) && is_unenforced(plan, path, guard.kind) {
            return refuse(&format!("keep {} {}", plain_path(path), guard.kind), &guard.origin);
        }
    }
    // Landlock's rights only ever add up on the way down.
    let mut around = workspace.root.parent().unwrap_or(&workspace.root).ancestors();
    let is_wider = match *workspace.access {
        WorkspaceAccess::ReadWrite => false,
        WorkspaceAccess::ReadOnly => around.any(|above| plan.lets_write(above)),
        WorkspaceAccess::None => around.any(|above| plan.shows(above)),
    };
    if is_wider {
        let what = "give the workspace less access than a grant around it";
        return refuse(what, &workspace.access.origin);
    }
    if plan.network.unrestricted
        && !abi.has(LandlockAbi::UNIX_SOCKETS)
        && let Some(grant) = plan.grants.values().find(|grant| grant.access == Access::Socket)
    {
        let what = "allow one UNIX socket along with an unrestricted network on this kernel";
        return refuse(what, &grant.origin);
    }
    if *plan.nested {
        return refuse("let the command make namespaces", &plan.nested.origin);
    }
    Ok(())
}

/// Whether the user chose the guard, or it keeps the command from our own state and policies.
fn is_essential(plan: &Plan, path: &Path, guard: &Guard) -> bool {
    let git = &plan.workspace.git;
    if guard.origin.is_users() || (**git == Git::ReadOnly && guard.origin == git.origin) {
        return true;
    }
    if !matches!(guard.origin, Origin::Rule(_)) || !plan.lets_write(path) {
        return false;
    }
    plan.own_directories.iter().any(|ours| ours.starts_with(path))
}
