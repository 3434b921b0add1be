//! A cgroup v2 for the run, where the caller has been delegated a subtree.

use std::fs::{self, File, OpenOptions};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_policy::Limits;

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "sandbox-run-";

pub struct Cgroup {
    directory: PathBuf,
    /// Opened outside, since the child cannot see the hierarchy.
    members: File,
}

impl Cgroup {
    /// A cgroup that enforces `limits`, if they need one and we may make one.
    pub fn create(limits: &Limits) -> Option<Self> {
        if !is_needed(limits) {
            return None;
        }
        let (own, parent) = place()?;
        remove_stale(&parent);
        let directory = parent.join(format!("{PREFIX}{}", std::process::id()));
        fs::create_dir(&directory).ok()?;
        let members = OpenOptions::new().write(true).open(directory.join("cgroup.procs"));
        let cgroup = Self {
            members: members.inspect_err(|_| drop(fs::remove_dir(&directory))).ok()?,
            directory,
        };
        for (name, limit) in [("memory.max", &limits.memory), ("pids.max", &limits.processes)] {
            // The run leaves the caller's own cgroup, and must not shed its limits by that.
            let limit = limit.iter().map(|limit| limit.value).chain(number(&own.join(name))).min();
            if let Some(limit) = limit {
                fs::write(cgroup.directory.join(name), limit.to_string()).ok()?;
            }
        }
        if limits.memory.is_some() {
            // Absent where the kernel does not account for swap.
            let _ = fs::write(cgroup.directory.join("memory.swap.max"), "0");
        }
        if let Ok(quota) = fs::read(own.join("cpu.max")) {
            // The caller's cgroup has this file only where ours does, or is above ours.
            let _ = fs::write(cgroup.directory.join("cpu.max"), quota);
        }
        Some(cgroup)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn members(&self) -> BorrowedFd<'_> {
        self.members.as_fd()
    }

    /// Whether the kernel killed a process for the limit, which otherwise shows only as SIGKILL.
    pub fn has_killed_for_memory(&self) -> bool {
        let events = fs::read_to_string(self.directory.join("memory.events")).unwrap_or_default();
        let happened = |event| {
            events.lines().filter_map(|line| line.strip_prefix(event)).any(|count| count != "0")
        };
        // The second alone may be for want of memory on the whole machine.
        happened("oom ") && happened("oom_kill ")
    }

    pub fn peak_memory(&self) -> Option<u64> {
        number(&self.directory.join("memory.peak"))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.directory);
    }
}

pub fn is_needed(limits: &Limits) -> bool {
    let is_chosen = limits.processes.as_ref().is_some_and(|limit| !limit.origin.is_default());
    // Root is exempt from the rlimit on processes.
    limits.memory.is_some() || (is_chosen && rustix::process::geteuid().is_root())
}

/// Whether this process could put a run in a cgroup of its own.
pub fn is_delegated() -> bool {
    place().is_some()
}

/// Our own cgroup, and the one in which we may create another with both controllers.
///
/// A cgroup that holds processes cannot pass controllers on, so that is usually its parent.
fn place() -> Option<(PathBuf, PathBuf)> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(MOUNT).join(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let is_delegated = |directory: &&Path| {
        let controllers =
            fs::read_to_string(directory.join("cgroup.subtree_control")).unwrap_or_default();
        let has = |name| controllers.split_whitespace().any(|controller| controller == name);
        has("memory")
            && has("pids")
            && rustix::fs::access(directory.join("cgroup.procs"), rustix::fs::Access::WRITE_OK)
                .is_ok()
    };
    let parent = own.ancestors().take(2).find(is_delegated)?.to_owned();
    Some((own, parent))
}

/// Removes the cgroups of supervisors that were killed. The kernel refuses for those in use.
fn remove_stale(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && age > Some(Duration::from_secs(60))
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

fn number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
