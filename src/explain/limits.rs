//! Calls that fail because the command has reached one of the policy's limits.

use sandbox_policy::Plan;
use sandbox_policy::guarantee::Conditions;
use syscalls::Sysno;

use super::{Fix, Verdict};

/// The limit that gives `call` this `errno`, if the policy has it.
pub fn judge(
    plan: &Plan,
    conditions: &Conditions,
    call: Sysno,
    errno: i32,
) -> Option<(String, Verdict)> {
    let limits = plan.limits();
    let (name, limit) = match (errno, call.name()) {
        // A cgroup kills instead, and the run says so.
        (libc::ENOMEM, "mmap" | "mprotect") if !conditions.has_cgroup => ("memory", &limits.memory),
        (libc::EAGAIN, "clone" | "fork" | "vfork") => ("processes", &limits.processes),
        (libc::EMFILE, _) => ("open_files", &limits.open_files),
        (libc::EFBIG, _) => ("file_size", &limits.file_size),
        _ => return None,
    };
    let advice = match name {
        "memory" => "raise it; sanitizers reserve terabytes, which only a cgroup leaves uncounted",
        _ => "raise it",
    };
    let verdict = Verdict::deny(format!("it would go past limits.{name}"))
        .by(&limit.as_ref()?.origin)
        .fix(Fix::Advice(advice.into()));
    Some((format!("reach limits.{name}"), verdict))
}
