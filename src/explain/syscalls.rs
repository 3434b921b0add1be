//! Why the filter refuses a system call, found by asking it again with one setting changed.

use sandbox_confine::Level;
use sandbox_confine::spec::Action;
use sandbox_policy::Plan;
use sandbox_policy::guarantee::is_for_debugging;
use sandbox_policy::lower::filter::{self, Profile};
use syscalls::Sysno;

use super::{Fix, Verdict};

/// `None` if the filter lets the call through.
pub fn judge(plan: &Plan, profile: &Profile, call: Sysno, arguments: [u64; 6]) -> Option<Verdict> {
    let passes = |profile: Profile| {
        !matches!(filter::build(&profile).action(call.id() as u32, arguments), Action::Fail(_))
    };
    let same = || profile.clone();
    // Giving a file to root is refused outside too.
    if passes(Profile { is_nobody: true, ..same() }) {
        return None;
    }
    // Denying `ptrace` also takes the calls that come with it.
    let others = profile.deny.iter().copied().filter(|&denied| denied != Sysno::ptrace).collect();
    let is_with_ptrace = passes(Profile { deny: others, ..same() });
    let closes = |denied| denied == call || (denied == Sysno::ptrace && is_with_ptrace);
    if let Some(rule) = plan.syscalls().deny.iter().find(|rule| closes(rule.value)) {
        let verdict = Verdict::deny("it is in syscalls.deny").by(&rule.origin);
        return Some(verdict.fix(Fix::Advice("remove that entry".into())));
    }
    Some(if passes(Profile { level: Level::Full, ..same() }) {
        Verdict::deny("without namespaces it would reach the host")
            .fix(Fix::Advice("use `full` isolation".into()))
    } else if passes(Profile { is_root: false, ..same() }) {
        Verdict::deny("root may not leave setuid files")
            .fix(Fix::Advice("run as another user".into()))
    } else if passes(Profile { nested: true, ..same() }) {
        Verdict::deny("the command builds a sandbox of its own, with namespaces or mounts")
            .fix(Fix::Set("", "nested = true"))
            .caution(Some(
                "allowing it turns off Landlock; switching the inner sandbox off is safer",
            ))
    } else if passes(Profile { allow: vec![Sysno::ptrace], ..same() }) {
        Verdict::deny("this kernel's Landlock would not keep a debugger to its own command")
            .fix(Fix::Syscall("ptrace"))
    } else {
        let verdict = Verdict::deny("the filter refuses it").fix(Fix::Syscall(call.name()));
        if is_for_debugging(call) {
            verdict
        } else {
            verdict.caution(Some("allowing it opens more of the kernel, whatever the arguments"))
        }
    })
}
