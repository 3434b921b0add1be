//! `basic` isolation: no namespaces, so no mounts. This is what stands in for them, and what cannot.

pub(super) mod changes;
pub(super) mod family;
pub(super) mod scratch;

use std::path::Path;

use sandbox_policy::plan::{Access, GuardKind};
use sandbox_policy::{Git, Origin, Plan, RpcAccess, WorkspaceAccess, dirs};
use sandbox_sys::resolve::resolve;

pub use self::family::child_of;
pub use self::scratch::below_own_home;
use super::Error;
use crate::text::plain_path;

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
    plan.is_tool || !path.ancestors().any(is_written)
}

/// Whether a guard of this `kind` on `path` has no effect without mounts.
pub fn is_unenforced(plan: &Plan, path: &Path, kind: GuardKind) -> bool {
    !plan.is_tool && plan.needs(path, kind) && (kind == GuardKind::Protect || !can_hide(plan, path))
}

/// Refuses a `plan` in which the user asks for something that only `full` isolation can give.
pub fn check(plan: &Plan) -> Result<(), Error> {
    match unmet(plan, super::landlock::require(super::Level::Basic)?) {
        None => Ok(()),
        Some((what, origin)) => {
            Err(Error::new(format!("`basic` isolation cannot {what} ({origin})"))
                .with_remedy("Use `full` isolation, or go without that"))
        }
    }
}

fn unmet(plan: &Plan, abi: u32) -> Option<(String, Origin)> {
    let workspace = &plan.workspace;
    for survey in &plan.surveys {
        for rules in
            survey.rules.iter().filter(|rules| is_unenforced(plan, &survey.root, rules.kind))
        {
            // Of a built-in policy only the files that it hides in the workspace are its very point.
            let is_point = |origin: &Origin| {
                rules.kind == GuardKind::Hide
                    && survey.root == workspace.root
                    && !origin.is_default()
            };
            let asked = rules.list.iter().find(|pattern| {
                !pattern.starts_with('!')
                    && (pattern.origin.is_users() || is_point(&pattern.origin))
            });
            if let Some(pattern) = asked {
                let what = if pattern.origin == workspace.git.origin {
                    "protect the repository as `workspace.git` asks".into()
                } else {
                    format!("keep `{}` {}", pattern.value, rules.kind)
                };
                return Some((what, pattern.origin.clone()));
            }
        }
    }
    let ours: Vec<_> = [dirs::state(), dirs::policies()].into_iter().flatten().collect();
    for (path, guard) in &plan.guards {
        let is_ours = || {
            matches!(guard.origin, Origin::Rule(_))
                && plan.lets_write(path)
                && ours.iter().any(|ours| {
                    ours.starts_with(path) || resolve(ours).is_ok_and(|ours| ours.path == *path)
                })
        };
        let is_chosen_git = *workspace.git == Git::ReadOnly && guard.origin == workspace.git.origin;
        if (guard.origin.is_users() || is_chosen_git || is_ours())
            && is_unenforced(plan, path, guard.kind)
        {
            return Some((
                format!("keep {} {}", plain_path(path), guard.kind),
                guard.origin.clone(),
            ));
        }
    }
    // Landlock's rights only ever add up on the way down.
    let around = workspace.root.parent().unwrap_or(&workspace.root);
    let is_wider = match *workspace.access {
        WorkspaceAccess::ReadWrite => false,
        WorkspaceAccess::ReadOnly => around.ancestors().any(|above| plan.lets_write(above)),
        WorkspaceAccess::None => around.ancestors().any(|above| plan.shows(above)),
    };
    if is_wider {
        return Some((
            "give the workspace less access than a grant around it".into(),
            workspace.access.origin.clone(),
        ));
    }
    if let Some((_, grant)) = plan
        .grants
        .iter()
        .find(|(_, grant)| grant.access == Access::Socket)
        .filter(|_| plan.network.unrestricted && abi < 9)
    {
        return Some((
            "allow one UNIX socket along with an unrestricted network on this kernel".into(),
            grant.origin.clone(),
        ));
    }
    plan.nested.then(|| ("let the command make namespaces".into(), plan.nested.origin.clone()))
}
