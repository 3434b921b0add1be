//! What is said on a control socket: lines of JSON, with one first request for each connection.
//!
//! It is private to the binary and the libraries of one release.

use std::collections::BTreeMap;
use std::time::SystemTime;

use sandbox_guard::os_text::OsText;
use serde::{Deserialize, Serialize};

use crate::audit::{Record, rfc3339};

/// The longest line. The kernel gives a program's arguments less room.
pub const MAX_LINE: usize = 8 << 20;

/// A live sandbox, as `sandbox ps --json` and `sandbox start --owner` print it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    /// The supervisor's.
    pub pid: i32,
    pub workspace: String,
    /// Empty for a sandbox that was started without one.
    pub command: Vec<String>,
    #[serde(with = "rfc3339")]
    pub started: SystemTime,
    pub isolation: String,
    pub published: Vec<Published>,
    /// The supervisor's descriptor for the control socket, which has no other name.
    pub control: i32,
}

/// A port of the sandbox that is offered on the host's loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// On the host.
    pub host_port: u16,
    /// Inside.
    pub port: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// Carries three streams: pipes, sockets, /dev/null, or see [`Run::terminal`]. Hanging up kills the command.
    Run(Run),
    /// After [`Reply::Pipes`]: the client has opened them.
    Opened,
    /// After `run`.
    Signal {
        number: i32,
    },
    Allow(Grants),
    Revoke {
        hosts: Vec<String>,
    },
    /// The records so far, then [`Reply::Done`], then with `follow` each new one.
    Log {
        follow: bool,
    },
    /// The waiting questions, then [`Reply::Done`], then each new one.
    Questions,
    /// After `questions`.
    Answer {
        id: u64,
        answer: Answer,
    },
    /// The reply carries the file with the messages of a detached sandbox. The connection ends with the sandbox.
    Stop,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    /// With no words, the user's shell.
    pub command: Vec<OsText>,
    /// A path inside; a relative one starts where commands do.
    pub cwd: Option<OsText>,
    /// On top of the policy's.
    pub env: BTreeMap<String, OsText>,
    /// In place of the one that the sandbox was started with.
    pub umask: Option<u32>,
    /// In seconds. The policy's limit holds too.
    pub timeout: Option<f64>,
    /// The streams that are terminals get a private one like them, whose master comes with [`Reply::Started`].
    /// True if the command has the real one to itself.
    pub terminal: Option<bool>,
    /// For a client that cannot send descriptors: the supervisor makes the pipes.
    pub pipes: bool,
}

/// Each is written as its flag's value. Paths are absolute.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    pub hosts: Vec<String>,
    pub read: Vec<OsText>,
    pub write: Vec<OsText>,
    pub publish: Vec<String>,
    pub save: bool,
}

/// What the user says about a host that the policy does not list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The connections that are waiting, or else the next one.
    Once,
    /// Until the sandbox ends.
    Run,
    /// The same, and saved in the policy.
    Always,
    /// Refused, and not asked again.
    No,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    /// The paths to open for the command's stdin, stdout and stderr.
    Pipes {
        paths: [String; 3],
    },
    Started,
    Ended(Ending),
    Granted {
        published: Vec<Published>,
        /// The policy file that was changed.
        saved: Option<String>,
        warnings: Vec<String>,
    },
    Record(Record),
    /// This many records left the buffer before the client had read them.
    Lost {
        count: u64,
    },
    /// `host` is an entry for `network.allow`.
    Question {
        id: u64,
        host: String,
    },
    /// That question has been answered, here or elsewhere, or has given way to newer ones.
    Settled {
        id: u64,
    },
    Done,
    /// `status` is the one that `sandbox run` would exit with.
    Error {
        message: String,
        status: u8,
    },
}

/// How a command ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ending {
    /// The status that `sandbox run` would exit with.
    pub status: u8,
    /// The command's own, unless a signal ended it.
    pub exit_code: Option<i32>,
    /// The signal that did.
    pub signal: Option<i32>,
    /// Whether its time ran out.
    pub timed_out: bool,
    /// From its start to its end.
    pub wall_seconds: f64,
}
