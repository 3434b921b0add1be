//! Finds what the command must be told of its user and its limits, where the sandbox would
//! otherwise keep that from it.

mod accounts;
mod limits;
mod name_service;

use sandbox_confine::{Context, Error, Level};
use sandbox_policy::Plan;
use sandbox_policy::lower::system::System;

use self::accounts::Accounts;
pub use self::name_service::NameService;
use super::cgroup::Cgroup;

/// `cgroup` is the run's own. The name service must be started after the fork.
pub fn examine(
    plan: &Plan,
    level: Level,
    cgroup: Option<&Cgroup>,
) -> Result<(System, NameService), Error> {
    let (mut system, mut service) = (System::default(), NameService::default());
    if plan.is_for_tool() {
        return Ok((system, service));
    }
    limits::show(plan, level, cgroup, &mut system);
    match (Accounts::with_caller(plan, level), level) {
        (None, _) => {}
        (Some(accounts), Level::Full) => system.files.extend(accounts.into_files()),
        (Some(accounts), Level::Basic) => {
            system.name_service = Some(service.listen(accounts).step("serve the user's name")?);
        }
    }
    Ok((system, service))
}
