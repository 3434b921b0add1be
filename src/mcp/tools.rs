//! The tools. Each turns its parameters into one call, and holds no rule of its own.
//!
//! The first six have Chisel's names, parameters and texts.

use std::sync::Arc;

use rmcp::handler::server::common::schema_for_input;
use rmcp::model::{self, JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Server, git, lines};
use crate::exec::{Call, Cancel, Tools};
use crate::text::{plain, plain_path};
use crate::workspace::{EntryType, Error, Result, Workspace};

/// What one call works with. Its workspace puts questions to the client that made the call.
pub struct Caller {
    pub(super) server: Arc<Server>,
    pub workspace: Workspace,
    pub cancel: Cancel,
}

pub type Job = Box<dyn FnOnce(&Caller) -> Result<String> + Send>;

pub struct Tool {
    name: &'static str,
    description: &'static str,
    effect: Effect,
    schema: fn() -> Result<Arc<JsonObject>, String>,
    parse: fn(Value) -> serde_json::Result<Job>,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Adds,
    Destroys,
    /// Whatever the workspace allows.
    Runs,
}

/// A [`Tool`] whose parameters are the variables of its body. Their comments go into the schema.
macro_rules! tool {
    (
        $name:ident, $effect:ident, $description:literal,
        { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? },
        |$caller:ident| $body:expr
    ) => {{
        #[derive(Deserialize, JsonSchema)]
        struct Params { $($(#[$note])* $field: $type),* }
        Tool {
            name: stringify!($name),
            description: $description,
            effect: Effect::$effect,
            schema: schema_for_input::<Params>,
            parse: |arguments| {
                let Params { $($field),* } = serde_json::from_value(arguments)?;
                Ok(Box::new(move |$caller: &Caller| $body))
            },
        }
    }};
}

pub static TOOLS: [Tool; 13] = [
    tool!(patch_apply, Destroys,
        "Change a file with a unified diff. All hunks apply, or none. Use it for every edit.",
        {
            path: String,
            /// Hunks that start with `@@ -LINE,COUNT +LINE,COUNT @@`. Context must match exactly.
            patch: String,
        },
        |caller| caller.workspace.patch(&patch, Some(&path)).map(|_| format!("patched: {path}"))
    ),
    tool!(append, Adds, "Add text to the end of a file that exists. No line break is added.",
        { path: String, content: String },
        |caller| {
            caller.workspace.append(&path, &content)?;
            Ok(format!("appended {} bytes to {path}", content.len()))
        }
    ),
    tool!(write_file, Destroys,
        "Create or replace a whole file, and its parents. To change part of one, use patch_apply.",
        { path: String, content: String },
        |caller| {
            caller.workspace.write(&path, &content)?;
            Ok(format!("wrote {} bytes to {path}", content.len()))
        }
    ),
    tool!(create_directory, Adds, "Create a directory and its parents.",
        { path: String },
        |caller| caller.workspace.mkdir(&path).map(|()| format!("created directory: {path}"))
    ),
    tool!(move_file, Destroys, "Move or rename a file or a directory. A file in the way is replaced.",
        { source: String, destination: String },
        |caller| {
            caller.workspace.rename(&source, &destination)?;
            Ok(format!("moved {source} → {destination}"))
        }
    ),
    tool!(shell_exec, Runs,
        "Run one whitelisted program, such as grep, sed or find, in the workspace's root. \
         There is no shell: no pipes, globs, quoting or redirection.",
        {
            /// The program's bare name.
            command: String,
            #[serde(default)]
            args: Vec<String>,
        },
        |caller| caller.run(&caller.server.programs, Call::new(command).args(args))
    ),
    tool!(read_file, Reads, "Read a text file. Give a range of lines unless you need all of it.",
        {
            path: String,
            /// The first line, counted from 1.
            start_line: Option<u64>,
            /// The last line, included.
            end_line: Option<u64>,
        },
        |caller| {
            let range = start_line.unwrap_or(1).max(1)..=end_line.unwrap_or(u64::MAX);
            lines::read(&caller.workspace, &path, range, caller.server.output_limit)
        }
    ),
    tool!(list_directory, Reads, "List one directory, by default the root. Use find for a tree.",
        { path: Option<String> },
        |caller| {
            let entries = caller.workspace.list(path.as_deref().unwrap_or("."))?;
            let lines = entries.iter().map(|entry| match (plain_path(&entry.name), entry.size) {
                (name, _) if entry.kind == EntryType::Directory => format!("{name}/"),
                (name, Some(size)) => format!("{name} ({size} bytes)"),
                (name, None) => format!("{name} ({})", entry.kind),
            });
            Ok(lines::join(lines, caller.server.output_limit))
        }
    ),
    tool!(file_info, Reads, "Give the type, size and time of last change of a path.",
        { path: String },
        |caller| Ok(json!(caller.workspace.info(path)?).to_string())
    ),
    tool!(copy_file, Destroys, "Copy a file or a directory. A file in the way is replaced.",
        { source: String, destination: String },
        |caller| {
            caller.workspace.copy(&source, &destination)?;
            Ok(format!("copied {source} → {destination}"))
        }
    ),
    tool!(delete_file, Destroys, "Delete a file or a directory.",
        {
            path: String,
            /// Needed for a directory that is not empty.
            #[serde(default)]
            recursive: bool,
        },
        |caller| caller.workspace.delete(&path, recursive).map(|()| format!("deleted: {path}"))
    ),
    tool!(
        history,
        Reads,
        "List the last 100 operations and refusals, oldest first.",
        {},
        |caller| {
            let records = caller.workspace.history().into_iter().map(|it| json!(it).to_string());
            Ok(lines::join(records, caller.server.output_limit))
        }
    ),
    tool!(git, Runs,
        "Run a git command on the workspace. Hooks and editors do not run, so give commit -m.",
        {
            command: git::Command,
            /// What follows the command, such as ["--stat", "HEAD~1"].
            #[serde(default)]
            args: Vec<String>,
        },
        |caller| caller.run(&caller.server.git, command.call(args, &caller.workspace)?)
    ),
];

/// The work that a call asks for, or why it makes no sense.
pub fn parse(name: &str, arguments: JsonObject) -> Result<Job, String> {
    let tool = TOOLS.iter().find(|tool| tool.name == name);
    let tool = tool.ok_or_else(|| format!("no tool is named {name}"))?;
    (tool.parse)(arguments.into()).map_err(|error| format!("{name}: {error}"))
}

impl Tool {
    /// `None` if the tool could only be refused.
    pub fn listing(&self, is_read_only: bool) -> Option<model::Tool> {
        let effect = match self.effect {
            Effect::Adds | Effect::Destroys if is_read_only => return None,
            Effect::Runs if is_read_only => Effect::Reads,
            Effect::Runs => Effect::Destroys,
            other => other,
        };
        let hints = ToolAnnotations::new().read_only(effect == Effect::Reads).open_world(false);
        let tool = model::Tool::new(self.name, self.description, (self.schema)().ok()?);
        Some(tool.annotate(hints.destructive(effect == Effect::Destroys)))
    }
}

impl Caller {
    fn run(&self, tools: &Tools, call: Call) -> Result<String> {
        let (tools, workspace) = (tools.clone(), self.workspace.clone());
        let call = call.cancelled_by(&self.cancel);
        let ran = self.server.unconfined.run(move || tools.run(&workspace, &call));
        let output = ran.map_err(|error| Error::from_io(self.workspace.root(), error))??;
        let [stdout, stderr] = output.text();
        let mark = match (output.timed_out, output.truncated) {
            (true, _) => "\n[timed out: the program was ended, and its output is partial]",
            (_, true) => "\n[truncated: the output passed the limit, and the program was ended]",
            _ => "",
        };
        Ok(format!("exit_code: {}\nstdout:\n{stdout}\nstderr:\n{stderr}{mark}", output.exit_code))
    }
}

/// The text of a failure, in Chisel's words where they differ from ours.
pub fn explain(error: &Error) -> String {
    match error {
        Error::OutsideRoot { path, root } => plain(format!(
            "security error: resolved path '{}' is outside configured root '{}'",
            path.display(),
            root.display()
        )),
        Error::ReadOnly => "server is in read-only mode; write operations are disabled".into(),
        Error::Io { .. } => format!("internal error: {error}"),
        _ => error.to_string(),
    }
}
