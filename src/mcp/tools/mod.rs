//! The tools. Each turns its parameters into one call, and holds no rule of its own.
//!
//! The first six have Chisel's names, parameters and texts.

mod call;
mod git;
mod listing;
mod project;
mod read;
mod run;
mod search;

use std::sync::Arc;

use rmcp::handler::server::common::schema_for_input;
use rmcp::model::{self, ContentBlock, JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

pub use self::call::{Caller, Failure};
use self::call::{Reply, as_named};
pub use self::run::Runner;
use crate::exec::Call;
use crate::rpc::List;
use crate::text::{plain, plain_path};
use crate::workspace::Operation;

pub type Job = Box<dyn FnOnce(&Caller) -> Result<ContentBlock, Failure> + Send>;

pub struct Tool {
    pub name: &'static str,
    description: &'static str,
    effect: Effect,
    schema: fn() -> Result<Arc<JsonObject>, String>,
    parse: fn(&str) -> Result<Job, String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Adds,
    Destroys,
    /// Whatever the workspace allows.
    Runs,
    /// Whatever the policy allows, the network too.
    RunsAnything,
}

/// A [`Tool`] whose parameters are the variables of its body. Their comments go into the schema.
macro_rules! tool {
    (
        $name:ident, $effect:ident, $description:literal,
        { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? },
        |$caller:ident| $body:expr
    ) => {{
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct Params { $($(#[$note])* $field: $type),* }
        Tool {
            name: stringify!($name),
            description: $description,
            effect: Effect::$effect,
            schema: schema_for_input::<Params>,
            parse: |arguments| {
                let mut arguments = serde_json::Deserializer::from_str(arguments);
                let Params { $($field),* } =
                    serde_path_to_error::deserialize(&mut arguments).map_err(|it| it.to_string())?;
                Ok(Box::new(move |$caller: &Caller| Ok(Reply::block($body))))
            },
        }
    }};
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(inline)]
struct Edit {
    /// Text that is in the file exactly once.
    old_text: String,
    new_text: String,
}

pub static TOOLS: [Tool; 20] = [
    tool!(patch_apply, Destroys,
        "Change, create, rename and delete files with one patch. All of it applies, or none.",
        {
            /// A unified or git diff, `*** Begin Patch`, or SEARCH/REPLACE blocks. Copy context exactly.
            patch: String,
            /// The one file to change, whatever the patch names. Leave it out for several.
            path: Option<String>,
        },
        |caller| {
            let changed = caller.workspace.patch(&patch, path.as_deref());
            match path {
                Some(path) => {
                    as_named(changed, &path)?;
                    format!("patched: {path}")
                }
                None => {
                    let lines = changed?.into_iter().map(|it| format!("patched: {}", plain_path(it)));
                    read::join(lines, caller.limit()).trim_end().to_owned()
                }
            }
        }
    ),
    tool!(append, Adds, "Add text to the end of a file that exists. No line break is added.",
        { path: String, content: String },
        |caller| {
            as_named(caller.workspace.append_text(&path, &content), &path)?;
            format!("appended {} bytes to {path}", content.len())
        }
    ),
    tool!(write_file, Destroys,
        "Create or replace a whole file, and its parents. To change part of one, use edit_file.",
        { path: String, content: String },
        |caller| {
            as_named(caller.workspace.write_text(path.as_ref(), &content), &path)?;
            format!("wrote {} bytes to {path}", content.len())
        }
    ),
    tool!(create_directory, Adds, "Create a directory and its parents.",
        { path: String },
        |caller| {
            as_named(caller.workspace.mkdir(&path), &path)?;
            format!("created directory: {path}")
        }
    ),
    tool!(move_file, Destroys,
        "Move or rename a file or a directory. A file in the way is replaced; a directory receives it.",
        { source: String, destination: String },
        |caller| format!("moved {source} → {}", caller.transfer(Operation::Move, &source, destination)?)
    ),
    tool!(shell_exec, Runs,
        "Run one whitelisted program, such as grep, sed or find, in the workspace's root. \
         There is no shell: no pipes, globs, quoting or redirection.",
        {
            /// The program's bare name.
            command: String,
            #[serde(default)]
            #[schemars(with = "Vec<String>")]
            args: List<String>,
        },
        |caller| caller.run_program(Call::new(command), &args.0)?
    ),
    tool!(run_command, RunsAnything,
        "Run a shell command, such as a build, tests or a server, in the workspace's root. \
         All calls share one sandbox, with its /tmp, loopback and running processes.",
        {
            /// For sh -c.
            command: String,
            /// In seconds. By default 600, and none in the background.
            timeout: Option<f64>,
            /// Return at once and leave it running, as for a server.
            #[serde(default)]
            background: bool,
        },
        |caller| caller.run_command(command, timeout, background)?
    ),
    tool!(edit_file, Destroys,
        "Replace pieces of text in a file, one after another, and show the diff. All apply, or none.",
        {
            path: String,
            #[schemars(with = "Vec<Edit>")]
            edits: List<Edit>,
            /// Only show the diff.
            #[serde(default, rename = "dryRun")]
            dry_run: bool,
        },
        |caller| {
            let edits = Vec::from_iter(edits.0.iter().map(|it| (&*it.old_text, &*it.new_text)));
            let (heading, diff) = if dry_run {
                ("not changed (dry run)", caller.workspace.try_edit(path.as_ref(), &edits)?)
            } else {
                ("edited", caller.workspace.edit(path.as_ref(), &edits)?)
            };
            let lines = Vec::from_iter(diff.lines());
            format!("{heading}: {path}\n{}", read::join(lines.into_iter(), caller.limit()))
        }
    ),
    tool!(search, Reads,
        "Find the lines that match a regular expression, as PATH:LINE:TEXT. \
         What .gitignore names is left out, and so are binary files.",
        {
            /// In ripgrep's syntax. Start it with (?i) to ignore case.
            pattern: String,
            /// A directory or a file; by default the root.
            path: Option<String>,
            /// Only files that match this, such as *.{ts,tsx} or src/**/*.rs. After !, all but those.
            glob: Option<String>,
        },
        |caller| search::search(caller, &pattern, path.as_deref().unwrap_or("."), glob.as_deref())?
    ),
    tool!(glob, Reads, "Find files by name. What .gitignore names is left out.",
        {
            /// Such as src/**/*.{ts,tsx}. One without a / matches names at any depth.
            pattern: String,
            /// The directory that the pattern starts in; by default the root.
            path: Option<String>,
        },
        |caller| listing::glob(caller, &pattern, path.as_deref().unwrap_or("."))?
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
            read::lines(&caller.workspace, &path, range, caller.limit())?
        }
    ),
    tool!(read_multiple_files, Reads, "Read several text files. One that fails does not stop the rest.",
        {
            #[schemars(with = "Vec<String>")]
            paths: List<String>,
        },
        |caller| read::several(&caller.workspace, &paths.0, caller.limit())?
    ),
    tool!(read_media_file, Reads, "Read an image, a sound or another binary file.",
        { path: String },
        |caller| read::media(&caller.workspace, &path, caller.limit())?
    ),
    tool!(list_directory, Reads, "List one directory, by default the root.",
        { path: Option<String> },
        |caller| listing::directory(caller, path.as_deref().unwrap_or("."))?
    ),
    tool!(directory_tree, Reads,
        "Show a directory and all below it as JSON. Directories that .gitignore names are not entered.",
        {
            path: Option<String>,
            /// Globs for what to leave out.
            #[serde(default, rename = "excludePatterns")]
            #[schemars(with = "Vec<String>")]
            exclude_patterns: List<String>,
        },
        |caller| listing::tree(caller, path.as_deref().unwrap_or("."), &exclude_patterns.0)?
    ),
    tool!(file_info, Reads, "Give the type, size and time of last change of a path.",
        { path: String },
        |caller| json!(caller.workspace.info(path)?).to_string()
    ),
    tool!(copy_file, Destroys,
        "Copy a file or a directory. A file in the way is replaced; a directory receives the copy.",
        { source: String, destination: String },
        |caller| format!("copied {source} → {}", caller.transfer(Operation::Copy, &source, destination)?)
    ),
    tool!(delete_file, Destroys, "Delete a file or a directory.",
        {
            path: String,
            /// Needed for a directory that is not empty.
            #[serde(default)]
            recursive: bool,
        },
        |caller| {
            caller.workspace.delete(&path, recursive)?;
            format!("deleted: {path}")
        }
    ),
    tool!(
        history,
        Reads,
        "List the last 100 operations and refusals, oldest first.",
        {},
        |caller| {
            let records = caller.workspace.history().into_iter().map(|it| json!(it).to_string());
            read::join(records, caller.limit())
        }
    ),
    tool!(git, Runs,
        "Run a git command on the workspace. Hooks and editors do not run, so give commit -m.",
        {
            command: git::Command,
            /// What follows the command, such as ["--stat", "HEAD~1"].
            #[serde(default)]
            #[schemars(with = "Vec<String>")]
            args: List<String>,
        },
        |caller| caller.run_git(command.call(args.0, &caller.workspace)?)?
    ),
];

impl Tool {
    /// The work that the JSON `arguments` ask for, or what is wrong with them.
    pub fn job(&self, arguments: &str) -> Result<Job, String> {
        let parsed = if arguments.starts_with('{') {
            (self.parse)(arguments)
        } else {
            Err("the arguments must be an object".into())
        };
        parsed.map_err(|problem| {
            // The parser quotes what it was given, at any length.
            let problem = match problem.rsplit_once(" at line ") {
                Some((cause, _)) => cause,
                None => &problem,
            };
            let problem = if problem.contains("hex escape") || problem.contains("surrogate") {
                format!("{problem:.300}: half a character, such as \\ud83d alone, is no text")
            } else {
                format!("{problem:.300}")
            };
            plain(format!("invalid parameters for {}, and nothing was done: {problem}", self.name))
        })
    }

    /// `None` if the tool could only be refused.
    pub fn listing(&self, is_read_only: bool, can_run: bool) -> Option<model::Tool> {
        let effect = match self.effect {
            Effect::RunsAnything if !can_run => return None,
            Effect::Adds | Effect::Destroys if is_read_only => return None,
            Effect::Runs if is_read_only => Effect::Reads,
            Effect::Runs | Effect::RunsAnything => Effect::Destroys,
            other => other,
        };
        let hints = ToolAnnotations::new()
            .read_only(effect == Effect::Reads)
            .open_world(self.effect == Effect::RunsAnything);
        let tool = model::Tool::new(self.name, self.description, (self.schema)().ok()?);
        Some(tool.annotate(hints.destructive(effect == Effect::Destroys)))
    }
}
