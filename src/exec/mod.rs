//! Whitelisted programs, run on a [`Workspace`] under its rules.
//!
//! The whitelist is the interface and the sandbox is the boundary: arguments are never inspected.
//! A program sees the workspace and the whitelisted programs, with no network and a clean
//! environment. Each call starts the `sandbox` binary, found as [`Command`](crate::Command) finds it.
//!
//! ```no_run
//! use sandbox::exec::{Call, Tools};
//! use sandbox::workspace::Workspace;
//!
//! let workspace = Workspace::open("project")?;
//! let tools = Tools::default().allow(["jq"]);
//! let output = tools.run(&workspace, &Call::new("grep").args(["-rn", "TODO", "src"]))?;
//! println!("{}", String::from_utf8_lossy(&output.stdout));
//! # Ok::<(), sandbox::workspace::Error>(())
//! ```

mod calls;
#[cfg(feature = "cli")]
pub(crate) mod from_plan;
pub(crate) mod order;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::ser::SerializeStruct as _;

use self::calls::Calls;
pub use self::calls::Cancel;
use self::order::{Order, Settings};
use crate::audit::Record;
use crate::command;
use crate::text::{plain_lines, shell_word};
use crate::workspace::{Error, Operation, Request, Result, Workspace};

/// The programs that may run unless the whitelist is replaced.
pub const DEFAULT_WHITELIST: [&str; 18] = [
    "grep", "rg", "sed", "awk", "find", "cat", "head", "tail", "wc", "sort", "uniq", "cut", "tr",
    "diff", "file", "stat", "ls", "du",
];
/// These are always given a read-only workspace, and so need no yes.
const READERS: [&str; 13] =
    ["grep", "rg", "cat", "head", "tail", "wc", "cut", "tr", "diff", "file", "stat", "ls", "du"];

/// A whitelist and its limits. Clones share the calls under way.
#[derive(Debug, Clone)]
pub struct Tools {
    settings: Settings,
    launcher: Launcher,
    /// Whether even a call that can change nothing needs a yes.
    asks_always: bool,
    /// The level that the first call got, so that a weaker one is announced only once.
    level: Arc<OnceLock<String>>,
    calls: Arc<Calls>,
}

#[derive(Debug, Clone)]
enum Launcher {
    Named(Option<PathBuf>),
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Ourselves,
}

/// One program to run, and its input.
#[derive(Debug, Clone, Default)]
pub struct Call {
    pub(crate) command: String,
    args: Vec<OsString>,
    stdin: Vec<u8>,
    directory: PathBuf,
    is_read_only: bool,
    cancel: Cancel,
}

/// How a call ended. It serialises as the result of `exec.run`, with the output as text.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The program's own, 128+N for signal N, or 124 after the timeout.
    pub exit_code: i32,
    /// What it wrote, up to the limit.
    pub stdout: Vec<u8>,
    /// What it wrote to its standard error, up to the limit.
    pub stderr: Vec<u8>,
    /// Whether it wrote more than the limit, and was ended for that.
    pub truncated: bool,
    /// Whether it was ended by the timeout.
    pub timed_out: bool,
}

impl Default for Tools {
    /// The default whitelist, 30 s, and 1 MiB of each stream.
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            launcher: Launcher::Named(None),
            asks_always: false,
            level: Arc::default(),
            calls: Arc::default(),
        }
        .only(DEFAULT_WHITELIST)
    }
}

impl Tools {
    /// Adds programs to the whitelist, by their bare names.
    pub fn allow(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        for name in names.into_iter().map(Into::into) {
            if !self.settings.whitelist.contains(&name) {
                self.settings.whitelist.push(name);
            }
        }
        self
    }

    /// Replaces the whitelist.
    pub fn only(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.whitelist.clear();
        self.allow(names)
    }

    /// Ends a call, and all that it started, after `duration`.
    pub fn timeout(mut self, duration: Duration) -> Self {
        self.settings.timeout = Some(duration);
        self
    }

    /// Ends a call once it has written more than `bytes` to one stream.
    pub fn output_limit(mut self, bytes: u64) -> Self {
        self.settings.output = Some(bytes);
        self
    }

    /// Names the `sandbox` binary.
    pub fn launcher(self, path: impl AsRef<Path>) -> Self {
        Self { launcher: Launcher::Named(Some(path.as_ref().into())), ..self }
    }

    /// The programs that may run.
    pub fn whitelist(&self) -> &[String] {
        &self.settings.whitelist
    }

    /// The most bytes that a call returns of each stream.
    pub fn output_bytes(&self) -> u64 {
        self.settings.output_bytes()
    }

    /// Runs `call` in the root of `workspace`, with its rules, confirmation and audit log.
    ///
    /// A program that ran is `Ok` whatever its exit code. One that is whitelisted but not installed
    /// is [`Error::NotFound`]. When this returns, nothing that the program started is alive.
    pub fn run(&self, workspace: &Workspace, call: &Call) -> Result<Output> {
        self.admit(workspace, call, |order| {
            let launcher = match &self.launcher {
                Launcher::Named(path) => command::launcher(path.as_deref()),
                Launcher::Ourselves => Ok(command::ourselves()),
            };
            let sent = launcher.and_then(|launcher| order.send(launcher, call));
            call.cancel.check()?;
            let (level, output) = sent.map_err(|error| call.failed(error))??;
            self.level.get_or_init(|| level);
            Ok(output)
        })
    }

    /// Ends the calls under way, waits until they are recorded, and refuses later ones.
    pub fn close(&self) {
        self.calls.close();
    }

    /// The steps of every call: the whitelist, the question, `launch`, and the record.
    pub(crate) fn admit(
        &self,
        workspace: &Workspace,
        call: &Call,
        launch: impl FnOnce(Order) -> Result<Output>,
    ) -> Result<Output> {
        let is_read_only =
            call.is_read_only || workspace.is_read_only() || READERS.contains(&&*call.command);
        let mut approved = None;
        // Held until the call is recorded, since `close` waits for that.
        let mut slot = None;
        let attempt = || {
            self.check(call, workspace.root())?;
            workspace.settle()?;
            if workspace.needs_confirmation(Operation::Exec) && (self.asks_always || !is_read_only)
            {
                let answer = workspace.confirm(&call.question(workspace.root()));
                approved = Some(answer.is_ok());
                answer?;
            }
            slot = Some(self.calls.enter(&call.cancel)?);
            let mut settings = self.settings.clone();
            settings.isolation = self.level.get().cloned().or(settings.isolation);
            let order = Order::new(workspace, call, settings, is_read_only);
            launch(order.map_err(|error| call.failed(error))?)
        };
        let result = attempt();
        let record = Record::new("exec").command(call.words()).approved(approved);
        workspace.record(match &result {
            Ok(output) if output.timed_out => {
                record.exit_code(output.exit_code).failed("timed out")
            }
            Ok(output) => record.exit_code(output.exit_code),
            Err(error) => record.failed(error),
        });
        result
    }

    fn check(&self, call: &Call, root: &Path) -> Result<()> {
        if !self.whitelist().contains(&call.command) {
            let command = format!("{:.200}", call.command);
            return Err(Error::CommandNotAllowed { command, allowed: self.whitelist().into() });
        }
        // Only for a clear message: the sandbox confines the program wherever it starts.
        if !root.join(&call.directory).starts_with(root) {
            return Err(Error::OutsideRoot { path: call.directory.clone(), root: root.into() });
        }
        if call.args.iter().any(|arg| arg.as_encoded_bytes().contains(&0)) {
            return Err(Error::Invalid {
                reason: "an argument cannot hold a NUL character".into(),
            });
        }
        // The kernel's own limits, with the usual size of stack.
        let sizes = call.args.iter().map(|arg| arg.len() + 1);
        if sizes.clone().any(|size| size > 128 << 10) || sizes.sum::<usize>() > 2 << 20 {
            let reason = "an argument may have 128 KiB, and all together 2 MiB".into();
            return Err(Error::TooLarge { reason });
        }
        Ok(())
    }
}

impl Call {
    /// A call of the program with the bare name `command`.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), ..Self::default() }
    }

    /// Adds arguments. No shell sees them.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets the standard input, which is otherwise empty.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    /// Starts the program in this directory of the workspace, instead of the root.
    pub fn current_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), ..self }
    }

    /// Gives the program a read-only workspace, so that it needs no yes.
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// Lets another thread end the call through `cancel`.
    pub fn cancelled_by(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    fn words(&self) -> Vec<OsString> {
        [self.command.as_str().into()].into_iter().chain(self.args.iter().cloned()).collect()
    }

    /// Shows all that decides what the program does: a script may come as its input.
    fn question(&self, root: &Path) -> Request {
        let words: Vec<_> = self.words().iter().map(shell_word).collect();
        let mut summary = format!("run {}", words.join(" "));
        if root.join(&self.directory) != root {
            summary += &format!(" in {}", shell_word(&self.directory));
        }
        let mut question = Request::new(Operation::Exec, &summary);
        if !self.stdin.is_empty() {
            question.summary += &format!(" with {} bytes of input", self.stdin.len());
            let start = &self.stdin[..self.stdin.len().min(64 << 10)];
            question.diff = plain_lines(start).lines().map(|line| format!("< {line}\n")).collect();
        }
        question
    }

    pub(crate) fn failed(&self, source: std::io::Error) -> Error {
        Error::Io { path: self.command.as_str().into(), source }
    }
}

impl Output {
    /// The standard output and error as text, with U+FFFD for what is not UTF-8.
    pub fn text(&self) -> [std::borrow::Cow<'_, str>; 2] {
        [&self.stdout, &self.stderr].map(|bytes| {
            // The limit may have cut a character in two.
            let cut = match bytes.utf8_chunks().last() {
                Some(last) if self.truncated => last.invalid().len(),
                _ => 0,
            };
            String::from_utf8_lossy(&bytes[..bytes.len() - cut])
        })
    }
}

impl serde::Serialize for Output {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let [stdout, stderr] = self.text();
        let mut fields = to.serialize_struct("Output", 5)?;
        fields.serialize_field("exit_code", &self.exit_code)?;
        fields.serialize_field("stdout", &stdout)?;
        fields.serialize_field("stderr", &stderr)?;
        fields.serialize_field("truncated", &self.truncated)?;
        fields.serialize_field("timed_out", &self.timed_out)?;
        fields.end()
    }
}
