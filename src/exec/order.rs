//! What a launcher is told about one call, and what it answers.
//!
//! A launch needs a process without threads, so a caller starts `sandbox tool`. The order carries
//! the guards themselves: a policy file could have changed since the caller read it. Order and
//! reply are a line of JSON each, on a socket that is the launcher's standard output; the
//! program's output follows the reply as it is.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use sandbox_guard::{GuardKind, Guards};
use serde::{Deserialize, Serialize};

use super::{Call, Output};
use crate::workspace::{Error, Result, Workspace};

/// The library and the launcher may be of different releases.
pub const VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub version: u32,
    pub words: Vec<OsString>,
    pub directory: OsString,
    pub root: OsString,
    /// The root's device and inode, since its path may lead elsewhere by now.
    pub identity: (u64, u64),
    pub is_read_only: bool,
    pub guards: Guards,
    pub file_size: Option<u64>,
    pub settings: Settings,
}

/// What is the same for every call. The words are those of a policy, and `None` is the default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub whitelist: Vec<String>,
    pub isolation: Option<String>,
    /// Set only for git itself, which then also gets what it needs outside the workspace.
    pub git: Option<String>,
    /// Where sandboxed commands can write, so that no program is taken from there.
    pub distrusted: Vec<OsString>,
    /// The language and the time zone.
    pub locale: Option<BTreeMap<String, OsString>>,
    pub denied_calls: Vec<String>,
    pub timeout: Option<Duration>,
    pub output: Option<u64>,
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub open_files: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ended { level: String, exit_code: i32, truncated: bool, timed_out: bool, sizes: [u64; 2] },
    NotInstalled,
    Failed(String),
}

impl Settings {
    pub fn output_bytes(&self) -> u64 {
        self.output.unwrap_or(1 << 20)
    }
}

impl Order {
    pub fn new(
        workspace: &Workspace,
        call: &Call,
        settings: Settings,
        is_read_only: bool,
    ) -> io::Result<Self> {
        let root = rustix::fs::fstat(workspace)?;
        let mut guards = workspace.guards().clone();
        if is_read_only {
            // Nothing can change, so protecting would only cost time.
            guards.retain(GuardKind::conceals);
        }
        Ok(Self {
            version: VERSION,
            words: call.words(),
            directory: workspace.root().join(&call.directory).into(),
            root: workspace.root().into(),
            identity: (root.st_dev, root.st_ino),
            is_read_only,
            guards,
            file_size: workspace.file_size_limit(),
            settings,
        })
    }

    /// Has `launcher` carry the order out. Returns the level of isolation with the output.
    pub fn send(&self, mut launcher: Command, call: &Call) -> io::Result<Result<(String, Output)>> {
        let (ours, theirs) = UnixStream::pair()?;
        let socket = Arc::new(ours);
        call.cancel.attach(&socket);
        // Some programs, such as rg, would search an empty pipe instead of the directory.
        let stdin = if call.stdin.is_empty() { Stdio::null() } else { Stdio::piped() };
        // In a group of its own, keys that the user presses for the caller do not stop it.
        launcher.arg("tool").process_group(0).stdin(stdin).stdout(OwnedFd::from(theirs));
        let mut child = launcher.current_dir("/").spawn()?;
        drop(launcher);
        let reply = thread::scope(|scope| {
            if let Some(mut stdin) = child.stdin.take() {
                // The program may end without reading it all.
                thread::Builder::new().spawn_scoped(scope, move || stdin.write_all(&call.stdin))?;
            }
            let reply = self.converse(&socket, call);
            let _ = socket.shutdown(std::net::Shutdown::Both);
            reply
        });
        drop(socket);
        let status = child.wait();
        reply.map_err(|error| {
            let status = match status {
                Ok(status) => status.to_string(),
                Err(error) => error.to_string(),
            };
            io::Error::other(format!("the launcher gave no answer ({status}): {error}"))
        })
    }

    fn converse(
        &self,
        mut socket: &UnixStream,
        call: &Call,
    ) -> io::Result<Result<(String, Output)>> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        socket.write_all(&line)?;
        let mut socket = BufReader::new(socket);
        line.clear();
        socket.read_until(b'\n', &mut line)?;
        Ok(match serde_json::from_slice(&line)? {
            Reply::Ended { level, exit_code, truncated, timed_out, sizes } => {
                let mut output = Output { exit_code, truncated, timed_out, ..Output::default() };
                for (bytes, size) in [&mut output.stdout, &mut output.stderr].into_iter().zip(sizes)
                {
                    bytes.resize(size as usize, 0);
                    socket.read_exact(bytes)?;
                }
                Ok((level, output))
            }
            Reply::NotInstalled => Err(Error::NotFound { path: call.command.as_str().into() }),
            Reply::Failed(problem) => Err(call.failed(io::Error::other(problem))),
        })
    }
}
