//! Landlock repeats the grants, with every right that the kernel knows denied elsewhere.

use std::path::{Path, PathBuf};

use sandbox_confine::Level;
use sandbox_confine::spec::AccessFs::{
    Execute, IoctlDev, MakeDir, MakeFifo, MakeReg, MakeSock, MakeSym, ReadDir, ReadFile, Refer,
    RemoveDir, RemoveFile, ResolveUnix, Truncate, WriteFile,
};
use sandbox_confine::spec::{Landlock, LandlockAbi, PathRule, Rights};

use super::scratch::Scratch;
use super::{DEVICES, HELD, Host, OWN_DIRECTORY};
use crate::Plan;
use crate::guarantee::Conditions;
use crate::plan::{Access, Backing, Grant, basic};

fn reading() -> Rights {
    ReadFile | ReadDir
}

/// Not `ResolveUnix`: sockets made inside work without it, and the host's must not.
fn changing() -> Rights {
    let making = MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym;
    making | WriteFile | Truncate | RemoveDir | RemoveFile | Refer
}

fn using_device() -> Rights {
    reading() | WriteFile | Truncate | IoctlDev
}

fn rights(grant: &Grant) -> Rights {
    let execute = if grant.executable { Execute.into() } else { Rights::EMPTY };
    match grant.access {
        Access::Read => reading() | execute,
        Access::Write => reading() | changing() | execute,
        Access::Device => using_device(),
        Access::Socket => ResolveUnix.into(),
    }
}

pub fn ruleset(plan: &Plan, conditions: &Conditions, mut rules: Vec<PathRule>) -> Landlock {
    let abi = conditions.landlock_abi;
    // Any rule on files forbids mounting, so a nested sandbox leaves only the scopes. At ABI 1 it
    // also forbids moving a file to another directory, which git and most builds do.
    let is_left_to_mounts = *plan.nested || !abi.has(LandlockAbi::REFER);
    let handled = if is_left_to_mounts { Rights::EMPTY } else { abi.rights() };
    for rule in &mut rules {
        rule.rights &= handled;
    }
    rules.retain(|rule| !rule.rights.is_empty());
    // In a namespace every port is the command's own. Without one, only the broker binds and connects.
    let is_brokered = conditions.level == Level::Basic && !plan.network.unrestricted;
    let denies_tcp = is_brokered && abi.has(LandlockAbi::TCP);
    Landlock { abi, handled, denies_tcp, scoped: abi.has(LandlockAbi::SCOPES), rules }
}

/// The rules of `full` isolation, where the mounts hold the guards.
pub fn over_mounts(
    plan: &Plan,
    host: &Host,
    rpc_socket: Option<&Path>,
    writes_proc: bool,
) -> Vec<PathRule> {
    let mut rules = everywhere(host, rpc_socket);
    let proc = if writes_proc { reading() | WriteFile | Truncate } else { reading() };
    rules.push(required("/proc", proc));
    for (path, grant) in &plan.grants {
        // A cover may lie over a whole grant, or over the way to it.
        let optional = grant.backing != Backing::Host || plan.cover_over(path).is_some();
        rules.push(PathRule { optional, ..required(path, rights(grant)) });
    }
    for path in plan.files.keys().chain(host.network.files.keys()) {
        rules.push(optional(path, reading()));
    }
    rules.push(required("/dev/pts", using_device()));
    // Only what is granted is mounted, so everything may be listed.
    rules.push(required("/", ReadDir.into()));
    rules.push(required(OWN_DIRECTORY, reading() | Execute));
    if !host.held.nodes.is_empty() {
        rules.push(required(Path::new(HELD).join("git"), reading() | changing()));
    }
    rules
}

/// The rules of `basic` isolation, which are all that stands between the command and the host's files.
pub fn over_host(
    plan: &Plan,
    host: &Host,
    rpc_socket: Option<&Path>,
    scratch: &Scratch,
) -> Vec<PathRule> {
    let mut rules = everywhere(host, rpc_socket);
    // The host's /proc would show a tool the command lines of other programs.
    if !plan.is_for_tool() {
        rules.push(required("/proc", reading()));
    }
    let covered: Vec<_> = plan.covers().keys().map(PathBuf::as_path).collect();
    let mut hidden = covered.clone();
    hidden.retain(|path| plan.covers()[*path].kind.conceals() && basic::can_hide(plan, path));
    hidden.extend(plan.redacted_in_place.iter().map(PathBuf::as_path));
    hidden.sort();
    for (path, grant) in &plan.grants {
        match &grant.backing {
            // A tool gets no right to change a cover, and so none for the directories above it.
            // The broker creates, renames and removes the other entries there.
            Backing::Host if plan.is_for_tool() => {
                rules.extend(around(path, rights(grant) & !changing(), &hidden));
                rules.extend(around(path, rights(grant) & changing(), &covered));
            }
            Backing::Host => rules.extend(around(path, rights(grant), &hidden)),
            // A program that ignores $HOME opens the real file. That grants nothing new, since the
            // copy is saved over it anyway.
            Backing::Copy { source, protect_keys }
                if protect_keys.is_empty() && plan.files.contains_key(path) =>
            {
                rules.push(optional(source, reading() | changing()));
            }
            _ => {}
        }
    }
    for (path, is_dir) in &plan.fixed_paths {
        rules.push(optional(path, if *is_dir { ReadDir } else { ReadFile }.into()));
    }
    let mut temporary = reading() | changing();
    if plan.grants.get(Path::new("/tmp")).is_some_and(|grant| grant.executable) {
        temporary |= Execute;
    }
    rules.push(required(&scratch.temporary, temporary));
    for cache in &scratch.caches {
        rules.push(required(cache, reading() | changing() | Execute));
    }
    rules.push(required(&host.scratch, reading()));
    rules.push(optional(&host.ptmx, using_device()));
    if let Some(launcher) = &plan.launcher {
        rules.push(optional(launcher, reading() | Execute));
    }
    rules
}

fn everywhere(host: &Host, rpc_socket: Option<&Path>) -> Vec<PathRule> {
    let mut rules = Vec::from(DEVICES.map(|path| required(path, using_device())));
    if let Some(socket) = rpc_socket {
        rules.push(required(socket, ResolveUnix.into()));
    }
    rules.extend(host.system.cgroups.iter().map(|path| optional(path, reading())));
    rules
}

/// A rule for all of `path` but the sorted paths that are `closed`, if that leaves anything.
fn around(path: &Path, rights: Rights, closed: &[&Path]) -> Option<PathRule> {
    if path.ancestors().any(|above| closed.binary_search(&above).is_ok()) {
        return None;
    }
    let after = &closed[closed.partition_point(|other| *other < path)..];
    let except = after.iter().take_while(|other| other.starts_with(path)).map(PathBuf::from);
    Some(PathRule { except: except.collect(), ..required(path, rights) })
}

fn required(path: impl AsRef<Path>, rights: Rights) -> PathRule {
    PathRule { path: path.as_ref().into(), rights, optional: false, except: Vec::new() }
}

fn optional(path: impl AsRef<Path>, rights: Rights) -> PathRule {
    PathRule { optional: true, ..required(path, rights) }
}
