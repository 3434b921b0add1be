//! The limits that each process carries.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::error::{Context, Error};
use super::{Level, Setup};

pub fn apply(setup: &Setup) -> Result<(), Error> {
    let limits = &setup.plan.limits;
    let value =
        |limit: &Option<sandbox_policy::Sourced<u64>>| limit.as_ref().map(|limit| limit.value);
    let memory = match setup.cgroup {
        Some(cgroup) => cgroup.join().step("join the cgroup").map(|()| None)?,
        // Not the address space: Node and the JVM reserve far more of that than they use.
        None => value(&limits.memory),
    };
    let processes = limits
        .processes
        .as_ref()
        .map(|limit| limit.value + already_counted(setup, limit.origin.is_default()));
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

/// The tasks that the kernel counts against the limit although they are not the command's.
fn already_counted(setup: &Setup, roughly: bool) -> u64 {
    if setup.job.level == Level::Full {
        // The count is per user namespace, which holds init too.
        1
    } else if roughly {
        rustix::system::sysinfo().procs.into()
    } else {
        let tasks = fs::read_dir("/proc").into_iter().flatten().flatten();
        let tasks = tasks
            .filter(|entry| entry.file_name() != "self")
            .filter_map(|entry| entry.path().join("task").metadata().ok());
        // Each such directory has two links more than it has threads.
        let own: u64 = tasks
            .filter(|tasks| tasks.uid() == setup.uid)
            .map(|tasks| tasks.nlink().saturating_sub(2))
            .sum();
        own.saturating_sub(1)
    }
}
