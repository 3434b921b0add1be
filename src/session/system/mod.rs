//! Finds what the command must be told of its user and its limits, where the sandbox would
//! otherwise keep that from it.

mod accounts;
mod limits;

use sandbox_confine::Level;
use sandbox_policy::Plan;
use sandbox_policy::lower::system::System;

use self::accounts::Accounts;
use super::cgroup::Cgroup;

/// `cgroup` is the run's own.
pub fn examine(plan: &Plan, level: Level, cgroup: Option<&Cgroup>) -> System {
    let mut system = System::default();
    if !plan.is_for_tool() {
        limits::show(plan, cgroup, &mut system);
        system
            .files
            .extend(Accounts::with_caller(plan, level).into_iter().flat_map(Accounts::into_files));
    }
    system
}
