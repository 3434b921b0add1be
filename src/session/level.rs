//! Chooses the level of isolation, and says what is weaker than the user would assume.

use crate::launch::guarantee::{Conditions, Guarantee};
use crate::launch::{ABI_CAP, Error, Level};
use crate::policy::{Isolation, Plan};
use crate::text::say;

/// Calls `launch` with the level that `plan` asks for.
pub fn at_best_level<T>(
    plan: &Plan,
    mut launch: impl FnMut(Level) -> Result<T, Error>,
) -> Result<T, Error> {
    match *plan.isolation {
        Isolation::Auto | Isolation::Full => launch(Level::Full),
        Isolation::Basic => Err(Error::new("this version has no `basic` isolation")),
    }
}

pub fn report_weakenings(plan: &Plan, conditions: &Conditions) {
    if std::env::var_os(ABI_CAP).is_some_and(|cap| !cap.is_empty()) {
        say(format_args!(
            "{ABI_CAP} holds Landlock to ABI {}; `sandbox doctor` shows what that leaves open",
            conditions.landlock_abi
        ));
    }
    if cfg!(debug_assertions) && std::env::var_os("SANDBOX_TEST_WITHOUT").is_some() {
        say("SANDBOX_TEST_WITHOUT switches layers off in this debug build");
    }
    if let Some(limit) = plan.limits.processes.as_ref().filter(|limit| !limit.origin.is_default())
        && let Some(gap) = Guarantee::Limits.gap(conditions)
    {
        say(format_args!(
            "limits.processes ({}) is not enforced: {}; {}",
            limit.origin, gap.problem, gap.fix
        ));
    }
}
