//! What `basic` isolation, which has no mounts, needs of a plan, and what it cannot give.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sandbox_confine::Error;
use sandbox_confine::spec::LandlockAbi;
use sandbox_guard::Guards;
use sandbox_sys::search_path::first_bytes;

use super::guards::COMMITTED;
use super::{Access, Guard, GuardKind, Plan};
use crate::Origin;

/// A larger hidden directory is taken to hold a program.
const MAX_SEARCHED: usize = 10_000;

/// All the guards that the broker judges by: those of the paths that exist, and of those that may come.
///
/// A repository's control files that have no cover are checked afterwards, as in `full` isolation.
pub fn guards(plan: &Plan) -> Guards {
    let mut guards = plan.covers.within(Path::new("/"));
    for (path, Guard { kind, .. }) in plan.guards.paths() {
        if !plan.repositories.pointers.contains_key(path) {
            guards.add_path(path.clone(), sandbox_guard::Guard { kind: *kind, origin: () });
        }
    }
    for rules in plan.guards.rules() {
        let is_gits = rules.patterns().all(|(_, origin)| *origin == plan.workspace.git.origin);
        // The broker knows who has changed a committed file, and masks what the user saves there.
        let taken_back = rules.patterns().filter(|(_, origin)| **origin == COMMITTED).count();
        if rules.kind != GuardKind::Hold || !is_gits {
            guards.add_rules(rules.without_origins().without_last(taken_back));
        }
    }
    guards
}

/// The hidden paths with a compiled program in them, sorted. The kernel opens a program without
/// asking the broker, so Landlock must keep these from running, or they could be read from memory.
pub fn hidden_programs(plan: &Plan) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for (path, guard) in plan.covers() {
        // Our own state has only what commands have downloaded.
        let is_ours =
            matches!(guard.origin, Origin::Rule(_)) && plan.own_directories.contains(path);
        if guard.kind == GuardKind::Hide && !is_ours && may_hold_program(path) {
            found.push(path.clone());
        }
    }
    found
}

fn may_hold_program(top: &Path) -> bool {
    let mut pending = vec![top.to_owned()];
    for _ in 0..MAX_SEARCHED {
        let Some(path) = pending.pop() else { return false };
        let Ok(found) = path.symlink_metadata() else { continue };
        if found.is_dir() {
            let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.map(|entry| entry.path()));
        } else if found.is_file()
            && found.permissions().mode() & 0o111 != 0
            && first_bytes(&path).starts_with(b"\x7fELF")
        {
            return true;
        }
    }
    true
}

/// Refuses a `plan` in which the user asks for something that only `full` isolation can give.
pub fn check(plan: &Plan, abi: LandlockAbi) -> Result<(), Error> {
    let refuse = |what: &str, origin: &Origin| {
        Err(Error::new(format!("`basic` isolation cannot {what} ({origin})"))
            .with_remedy("Use `full` isolation, or go without that"))
    };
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
