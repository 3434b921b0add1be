//! What programs ask the system about themselves: who their user is, and what their limits are.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

pub const CGROUPS: &str = "/sys/fs/cgroup";

/// What the supervisor has found for one launch. On most machines it is empty.
#[derive(Debug, Clone, Default)]
pub struct System {
    /// These take the place of the host's files.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// What may be read below [`CGROUPS`]: the run's cgroup, and the limits of those above it.
    pub cgroups: Vec<PathBuf>,
    /// `limits.memory`, if no file of a cgroup tells of it.
    pub unseen_memory_limit: Option<u64>,
}

impl System {
    /// Tells the runtimes that size their heaps by the machine's memory. The user's options come
    /// after ours, and so win.
    pub(super) fn tell_runtimes(&self, env: &mut BTreeMap<OsString, OsString>) {
        // What V8 picks for itself: half of the memory, up to this many MiB.
        const NODE_HEAP: u64 = 2048;
        let Some(bytes) = self.unseen_memory_limit else { return };
        let heap = bytes / 2 / (1 << 20);
        let mut options = vec![("JAVA_TOOL_OPTIONS", format!("-XX:MaxRAM={bytes}"))];
        if heap <= 2 * NODE_HEAP {
            let option = format!("--max-old-space-size={}", heap.min(NODE_HEAP));
            options.push(("NODE_OPTIONS", option));
        }
        for (name, option) in options {
            let mut value = OsString::from(option);
            if let Some(users) = env.get(std::ffi::OsStr::new(name)) {
                value.extend([" ".as_ref(), users.as_os_str()]);
            }
            env.insert(name.into(), value);
        }
    }
}
