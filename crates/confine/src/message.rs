//! What the supervisor, init and a child say to each other.

use std::ffi::OsString;
use std::time::Duration;

use sandbox_guard::GuardKind;
use serde::{Deserialize, Serialize};

use crate::Error;

/// Names a command of a sandbox. The supervisor chooses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandId(pub u64);

impl CommandId {
    /// The one that the sandbox was built for. Its end is the end of everything.
    pub const FIRST: Self = Self(0);
}

/// From the supervisor to init.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Let the first command start, if it was held.
    Start,
    /// Start a further command, under the same spec. Carries its three standard streams.
    Spawn(CommandId, Program),
    /// Ask every process to end, and soon kill those that have not.
    Stop,
    /// Carries the mount.
    Grant(LiveGrant),
    Signal {
        command: CommandId,
        number: i32,
        to_group: bool,
    },
    /// Continue the first command, in the foreground of its terminal if asked.
    Continue {
        foreground: bool,
    },
    /// Mount again the covers that were lost when the host replaced their files.
    RestoreGuards,
    /// Guard a path that has appeared. For a masked file that has changed, it carries the real one.
    Cover(OsString, GuardKind),
    /// Show what the host has changed in the held directories.
    RefreshHeld,
    /// Report a number that stays the same only while the commands are idle.
    Activity,
}

/// What a command is, beside the spec.
#[derive(Default, Serialize, Deserialize)]
pub struct Program {
    pub words: Vec<OsString>,
    /// As the command sees it.
    pub directory: Option<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub umask: Option<u32>,
    /// The spec's holds too.
    pub timeout: Option<Duration>,
    /// Set if a further command's streams may be terminals: see [`Terminal::foreground`](crate::Terminal).
    pub terminal: Option<bool>,
}

/// A path that is granted during the run.
#[derive(Serialize, Deserialize)]
pub struct LiveGrant {
    pub path: OsString,
    pub writable: bool,
    pub guards: Vec<(OsString, GuardKind)>,
    /// The links that lead there, with their contents.
    pub links: Vec<(OsString, OsString)>,
}

/// From init to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Carries the terminal's master, the RPC's listener, the held versions, /proc and the root, where they exist.
    Ready,
    /// A further command runs. Carries its terminal's master, if it has one.
    Started(CommandId),
    Granted(Result<(), Error>),
    /// The first command was stopped by this signal.
    Stopped(i32),
    /// A guard was put on this path during the run.
    Guarded(OsString),
    /// The newest process id, or the broker's count of changes to the host's files.
    Activity(u32),
    /// The first command has ended, having started no process and written nothing to a disk, or had the broker change nothing.
    Traceless,
    /// The broker may not read a process's memory, so that process's brokered calls fail.
    MemoryClosed,
    /// For the first command, or a sandbox that has none, this is the last report, and nothing else is alive by then.
    Ended(CommandId, Ending),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Ending {
    Exited(Exit),
    /// `execve` failed with this error number.
    CannotExecute(i32),
    Failed(Error),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exit {
    /// The command's own exit code, unless a signal ended it.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub wall_seconds: f64,
    /// These three are of the whole sandbox, and are given with the first command only.
    pub user_seconds: f64,
    pub system_seconds: f64,
    pub peak_memory_bytes: u64,
}

/// From init to a held child.
#[derive(Serialize, Deserialize)]
pub(crate) struct Release;

/// From a child to init.
#[derive(Serialize, Deserialize)]
pub(crate) enum ChildReport {
    /// Carries the descriptor on which the filter asks the broker.
    Filtered,
    GaveUp(Ending),
}
