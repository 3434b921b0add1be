//! What one call works with, and how its outcome is worded.

use std::sync::Arc;

use rmcp::model::ContentBlock;

use crate::exec::{Call, Cancel, Output, Tools};
use crate::mcp::Server;
use crate::text::{plain, plain_path};
use crate::workspace::{Error, Operation, Result, Workspace};

/// Its workspace puts questions to the client that made the call.
pub struct Caller {
    pub(in crate::mcp) server: Arc<Server>,
    pub workspace: Workspace,
    pub cancel: Cancel,
    /// The latest line of a command's output.
    pub progress: tokio::sync::watch::Sender<String>,
}

/// The text of a tool error.
pub struct Failure(pub String);

/// In Chisel's words, where they differ from ours.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::OutsideRoot { path, root } => plain(format!(
                "security error: resolved path '{}' is outside configured root '{}'",
                path.display(),
                root.display()
            )),
            Error::ReadOnly => "server is in read-only mode; write operations are disabled".into(),
            Error::Io { .. } => format!("internal error: {error}"),
            _ => error.to_string(),
        })
    }
}

/// What a tool may return.
pub trait Reply {
    fn block(self) -> ContentBlock;
}

impl Reply for String {
    fn block(self) -> ContentBlock {
        ContentBlock::text(self)
    }
}

impl Reply for ContentBlock {
    fn block(self) -> ContentBlock {
        self
    }
}

/// Names a missing file as the caller did.
pub fn as_named<T>(result: Result<T>, name: &str) -> Result<T> {
    result.map_err(|error| match error {
        Error::NotFound { .. } => Error::NotFound { path: name.into() },
        other => other,
    })
}

impl Caller {
    /// The most bytes in one result.
    pub fn limit(&self) -> usize {
        self.server.output_limit
    }

    /// Copies or moves, and returns where the source has gone.
    pub fn transfer(&self, how: Operation, source: &str, destination: String) -> Result<String> {
        let received = self.workspace.transfer(how, source.as_ref(), destination.as_ref());
        match as_named(received, source)? {
            Some(path) => Ok(plain_path(path)),
            None => Ok(destination),
        }
    }

    pub fn run_git(&self, call: Call) -> Result<String> {
        self.run(&self.server.git, call).map(|output| report(&output))
    }

    pub fn run_program(&self, call: Call, args: &[String]) -> Result<String, Failure> {
        let output = self.run(&self.server.programs, call.args(args))?;
        if output.exit_code == 0 {
            return Ok(report(&output));
        }
        // To the program, a path outside the root looks missing or forbidden. This only names the
        // cause; the sandbox has done the refusing.
        let [_, stderr] = output.text();
        let complaints: String = stderr.chars().take(4096).collect();
        let is_blamed = |arg: &&String| {
            let is_path = arg.contains('/') || *arg == "..";
            is_path && complaints.contains(arg.as_str()) && self.workspace.is_outside(arg.as_ref())
        };
        let is_file_error = ["No such file", "Permission denied", "Read-only file system"]
            .iter()
            .any(|cause| complaints.contains(cause));
        if !is_file_error {
            return Ok(report(&output));
        }
        match args.iter().find(is_blamed) {
            Some(path) => {
                let root = self.workspace.root().into();
                let Failure(cause) = Error::OutsideRoot { path: path.into(), root }.into();
                Err(Failure(format!("{cause}\n{}", report(&output))))
            }
            None => Ok(report(&output)),
        }
    }

    fn run(&self, tools: &Tools, call: Call) -> Result<Output> {
        let tools = tools.clone();
        let workspace = self.workspace.clone();
        let call = call.cancelled_by(&self.cancel);
        let ran = self.server.unconfined.run(move || tools.run(&workspace, &call));
        ran.map_err(|error| Error::from_io(self.workspace.root(), error))?
    }
}

fn report(output: &Output) -> String {
    let [stdout, stderr] = output.text();
    let is_lossy = stdout.contains('\u{fffd}') && str::from_utf8(&output.stdout).is_err();
    let mark = match (output.timed_out, output.truncated) {
        (true, _) => "\n[timed out: the program was ended, and its output is partial]",
        (_, true) => "\n[truncated: the output passed the limit, and the program was ended]",
        _ if is_lossy => "\n[the output is not UTF-8; U+FFFD stands for the odd bytes]",
        _ => "",
    };
    format!("exit_code: {}\nstdout:\n{stdout}\nstderr:\n{stderr}{mark}", output.exit_code)
}
