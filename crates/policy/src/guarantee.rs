//! What the sandbox promises, and where a machine or a policy falls short of that.
//!
//! `doctor`, `test`, the status file and docs/security.md all take their answers from here.

use sandbox_confine::Level;
use sandbox_confine::spec::LandlockAbi;
use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use crate::{Plan, word};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guarantee {
    Read,
    Write,
    Metadata,
    Protect,
    Hide,
    Sockets,
    SocketsInGrants,
    Streams,
    Network,
    Descriptors,
    Environment,
    Terminal,
    Processes,
    Invisibility,
    Lifetime,
    Privilege,
    Limits,
}

/// Landlock keeps such a call inside the sandbox by itself.
pub fn is_for_debugging(call: Sysno) -> bool {
    matches!(
        call,
        Sysno::ptrace
            | Sysno::process_vm_readv
            | Sysno::process_vm_writev
            | Sysno::pidfd_getfd
            | Sysno::kcmp
    )
}

/// What a user namespace shows for each user and group but the caller's.
pub const NOBODY: u32 = 65534;

/// What decides which guarantees hold.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Conditions {
    pub level: Level,
    pub landlock_abi: LandlockAbi,
    pub is_root: bool,
    /// Whether the caller's user or group is [`NOBODY`].
    pub is_nobody: bool,
    /// Whether a cgroup limits the run, or could.
    pub has_cgroup: bool,
}

/// A guarantee that does not hold.
#[derive(Debug, Clone, Serialize)]
pub struct Gap {
    pub guarantee: Guarantee,
    pub problem: &'static str,
    pub fix: &'static str,
}

impl Guarantee {
    pub const ALL: [Self; 17] = {
        use Guarantee::*;
        [
            Read,
            Write,
            Metadata,
            Protect,
            Hide,
            Sockets,
            SocketsInGrants,
            Streams,
            Network,
            Descriptors,
            Environment,
            Terminal,
            Processes,
            Invisibility,
            Lifetime,
            Privilege,
            Limits,
        ]
    };

    pub fn name(self) -> String {
        word(self)
    }

    pub fn promise(self) -> &'static str {
        match self {
            Self::Read => "Nothing outside the grants can be read or listed",
            Self::Write => "Nothing outside the writable grants can be changed",
            Self::Metadata => {
                "Modes, owners, times and attributes outside the writable grants stay as they are"
            }
            Self::Protect => "Protected paths cannot be changed, moved or removed",
            Self::Hide => "Hidden paths that are there at the start cannot be read",
            Self::Sockets => {
                "The host's UNIX sockets outside the grants, abstract ones too, are out of reach"
            }
            Self::SocketsInGrants => "The host's UNIX sockets inside the grants are out of reach",
            Self::Streams => "A file given for output cannot be opened again for reading",
            Self::Network => "No address is reached unless the policy lists it",
            Self::Descriptors => "No descriptor is inherited but the standard streams and the RPC",
            Self::Environment => "No variable is passed on unless the policy lists it",
            Self::Terminal => "Nothing can be typed into the user's terminal",
            Self::Processes => {
                "The host's processes and their shared memory cannot be signalled, traced or changed"
            }
            Self::Invisibility => {
                "The host's command lines, and the names and sizes of its other files, cannot be seen"
            }
            Self::Lifetime => "Nothing outlives the run",
            Self::Privilege => "No capability or namespace can be gained",
            Self::Limits => "The number of processes is bounded",
        }
    }

    /// Why this guarantee does not hold under `conditions`, if it does not.
    pub fn gap(self, conditions: &Conditions) -> Option<Gap> {
        const USE_FULL: &str = "use `full` isolation";
        let basic = conditions.level == Level::Basic;
        let (problem, fix) = match self {
            Self::Invisibility if basic => {
                ("the host's command lines and file names can be seen", USE_FULL)
            }
            Self::SocketsInGrants
                if !basic && !conditions.landlock_abi.has(LandlockAbi::UNIX_SOCKETS) =>
            {
                (
                    "a socket that a host program listens on inside a grant can be reached",
                    "boot Linux 7.1 or later (Landlock ABI 9), or `hide` the socket",
                )
            }
            Self::Streams if !conditions.landlock_abi.has(LandlockAbi::REFER) => (
                "only the mounts confine files, so such a file can be read, and a named pipe can be written if it is given for input or lies in a read-only grant",
                "boot Linux 5.19 or later (Landlock ABI 2), such as Ubuntu's HWE kernel",
            ),
            Self::Limits if conditions.is_root && !conditions.has_cgroup => (
                "root is exempt from the limit on processes",
                "run as another user, or set `limits.processes` where a cgroup v2 is delegated",
            ),
            _ => return None,
        };
        Some(Gap { guarantee: self, problem, fix })
    }

    /// Why this guarantee does not hold for `plan`, which may also give it up on purpose.
    pub fn gap_in(self, plan: &Plan, conditions: &Conditions) -> Option<Gap> {
        let allows = |calls: &[Sysno]| plan.syscalls.allow.iter().any(|call| calls.contains(call));
        let (basic, unrestricted) = (conditions.level == Level::Basic, plan.network.unrestricted);
        const REMOVE_CALL: &str = "remove the call from `syscalls.allow`";
        let (problem, fix) = match self {
            Self::Network if unrestricted => {
                ("the policy shares the host's network", "replace `unrestricted` by `allow`")
            }
            Self::Sockets
                if unrestricted && !basic && !conditions.landlock_abi.has(LandlockAbi::SCOPES) =>
            {
                (
                    "the host's abstract sockets are shared with its network",
                    "boot Linux 6.12 or later (Landlock ABI 6), or replace `unrestricted` by `allow`",
                )
            }
            Self::Privilege | Self::SocketsInGrants | Self::Streams if *plan.nested => (
                "the command may make namespaces and mounts, and only the mounts confine its files",
                "remove `nested = true`",
            ),
            // The kernel keeps a mount's place from being renamed only in namespaces that have the mount.
            Self::Protect | Self::Hide if *plan.nested => (
                "from a namespace of its own, the command can replace or rename a guarded file",
                "remove `nested = true`",
            ),
            Self::Network if allows(&[Sysno::socket, Sysno::io_uring_setup]) => {
                ("the policy allows sockets of every kind", REMOVE_CALL)
            }
            Self::Privilege if allows(&[Sysno::clone, Sysno::clone3, Sysno::unshare]) => {
                ("the policy allows new namespaces", REMOVE_CALL)
            }
            Self::Terminal if allows(&[Sysno::ioctl]) => {
                ("the policy allows every ioctl", REMOVE_CALL)
            }
            Self::Hide | Self::Metadata | Self::Sockets | Self::Network | Self::Processes
                if basic
                    && !plan.syscalls.allow.iter().all(|call| is_for_debugging(call.value)) =>
            {
                (
                    "without namespaces, a call that the policy allows may get round the filter",
                    REMOVE_CALL,
                )
            }
            _ => return self.gap(conditions),
        };
        Some(Gap { guarantee: self, problem, fix })
    }
}

/// Every guarantee that does not hold for `plan` under `conditions`.
pub fn gaps(plan: &Plan, conditions: &Conditions) -> Vec<Gap> {
    Guarantee::ALL.iter().filter_map(|guarantee| guarantee.gap_in(plan, conditions)).collect()
}
