//! The limits that each process carries.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Setup;
use super::error::{Context, Error};

pub fn apply(setup: &Setup) -> Result<(), Error> {
    let limits = &setup.plan.limits;
    let value =
        |limit: &Option<crate::policy::Sourced<u64>>| limit.as_ref().map(|limit| limit.value);
    let memory = match setup.cgroup {
        Some(cgroup) => cgroup.join().step("join the cgroup").map(|()| None)?,
        // Not the address space: Node and the JVM reserve far more of that than they use.
        None => value(&limits.memory),
    };
    // The count is per user namespace, and init is in it too.
    let processes = value(&limits.processes).map(|count| count + 1);
    let limits = [
        (Resource::Core, Some(0)),
        (Resource::Data, memory),
        (Resource::Nproc, processes),
        (Resource::Nofile, value(&limits.open_files)),
        (Resource::Fsize, value(&limits.file_size)),
    ];
    for (resource, limit) in limits {
        let Some(limit) = limit else { continue };
        let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .step(format_args!("set the limit {resource:?}"))?;
    }
    Ok(())
}
