//! Why the filter refuses a system call, found by asking it again with one setting changed.

use sandbox_policy::Plan;
use syscalls::Sysno;

use super::{Fix, Verdict};
use crate::launch::Level;
use crate::launch::guarantee::DEBUGGING;
use crate::launch::seccomp::Profile;

/// `None` if the filter lets the call through.
pub fn judge(plan: &Plan, profile: &Profile, call: Sysno, arguments: [u64; 6]) -> Option<Verdict> {
    let passes = |profile: Profile| !profile.refuses(call.id() as u32, arguments);
    let same = || profile.clone();
    if passes(same()) {
        return None;
    }
    if let Some(rule) = plan.syscalls.deny.iter().find(|rule| rule.value == call) {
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
    } else {
        let is_safe = DEBUGGING.contains(&call.name());
        Verdict::deny("the filter refuses it").fix(Fix::Syscall(call.name())).caution(
            (!is_safe).then_some("allowing it opens more of the kernel, whatever the arguments"),
        )
    })
}
