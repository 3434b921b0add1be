//! The `[agent]` table: what an agent is told about the sandbox, and by which of its own means.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::expand::expand;
use crate::file::At;
use crate::merge::{Checker, program_name, variable_name};
use crate::plan::Backing;
use crate::plan::state::HeldState;
use crate::show::{Toml, quote};
use crate::{Error, Plan, Sourced, dirs};

/// Debian's /etc/profile resets `PATH`, and the user's own profile is out of sight.
pub const PROFILE: &str = "~/.profile";
/// For a program that must not be under /tmp. It is private where there are mounts.
pub const SPARE_DIRECTORY: &str = "/dev/shm/sandbox-session";

/// What an agent is told about the sandbox. In any text, `{note}` stands for a paragraph that
/// explains it to a model, and `{home}` for the command's home directory.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Agent")]
pub struct Table {
    /// The name of the agent's command.
    pub command: Option<At<String>>,
    /// Put before the command's arguments, unless the first of them is there already.
    pub arguments: Vec<At<String>>,
    /// Arguments, separated by spaces, and those that the command gets in their place.
    pub replace: BTreeMap<String, At<String>>,
    /// The text of files, by their paths in a held directory or the private home.
    pub files: BTreeMap<String, At<String>>,
    /// The file of instructions to which the note is added, and then any that it takes the place of.
    pub instructions: Vec<At<String>>,
    /// JSON objects, each laid over what the user gives in that variable.
    pub variables: BTreeMap<String, At<String>>,
    /// JSON objects whose values replace those that a file has. A project's file is only reported.
    pub overrule: BTreeMap<String, At<String>>,
    /// An option that takes JSON and beats those files. It is used in place of changing them.
    pub overrule_by: Option<At<String>>,
    /// Where to put a `bwrap` that keeps Codex's own limits on files, with Landlock.
    pub bubblewrap: Option<At<String>>,
}

#[derive(Debug, Clone, Default)]
pub struct Agent {
    /// That of the last agent.
    pub command: Option<Sourced<String>>,
    briefings: Vec<Briefing>,
}

/// One agent's table. Its paths are expanded inside, where the variables may lead elsewhere.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Briefing {
    pub command: String,
    pub arguments: Vec<String>,
    pub replace: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
    pub instructions: Vec<String>,
    pub variables: BTreeMap<String, Value>,
    pub overrule: BTreeMap<String, Value>,
    pub overrule_by: Option<String>,
    pub bubblewrap: Option<String>,
}

/// All that is done inside the sandbox before its command starts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Briefings {
    pub agents: Vec<Briefing>,
    /// Those of their paths, and of the two above, at which no write reaches the host.
    pub writable: BTreeSet<String>,
    pub workspace: String,
}

impl Agent {
    /// A table with no `command` adds to the last agent's.
    pub(crate) fn merge(&mut self, table: Table, from: &Checker) -> Result<(), Error> {
        if let Some(command) = table.command {
            let command = from.one(command, program_name)?;
            let earlier = self.briefings.iter().position(|it| it.command == command.value);
            let briefing = earlier.map(|index| self.briefings.remove(index)).unwrap_or_default();
            self.briefings.push(Briefing { command: command.value.clone(), ..briefing });
            self.command = Some(command);
        }
        let has_command = self.command.is_some();
        let text = |text: String| match text {
            _ if !has_command => Err("name the agent too, as in command = \"claude\"".to_owned()),
            _ if text.contains('\0') => Err("this cannot hold a NUL character".to_owned()),
            _ => Ok(text),
        };
        let path = |path: String| match expand(&text(path.clone())?) {
            Ok(expanded) if expanded.is_absolute() => Ok(path),
            Ok(_) => Err(format!("{path:?} must start at `~` or `/`")),
            Err(error) => Err(error.to_string()),
        };
        let mut nobody = Briefing::default();
        let ours = self.briefings.last_mut().unwrap_or(&mut nobody);
        ours.arguments.extend(from.each(table.arguments, text)?.into_iter().map(|it| it.value));
        if !table.instructions.is_empty() {
            let paths = from.each(table.instructions, path)?;
            ours.instructions = paths.into_iter().map(|it| it.value).collect();
        }
        for (name, contents) in table.files {
            let file = |contents| Ok::<_, String>((path(name)?, text(contents)?));
            ours.files.extend([from.one(contents, file)?.value]);
        }
        for (name, json) in table.variables {
            let setting = |json| Ok::<_, String>((variable_name(name)?, object(&text(json)?)?));
            ours.variables.extend([from.one(json, setting)?.value]);
        }
        for (path, json) in table.overrule {
            let checked = |json| {
                expand(&text(path.clone())?).map_err(|error| error.to_string())?;
                Ok::<_, String>((path, object(&text(json)?)?))
            };
            ours.overrule.extend([from.one(json, checked)?.value]);
        }
        for (old, new) in table.replace {
            let pair = |new| Ok::<_, String>((text(old)?, text(new)?));
            ours.replace.extend([from.one(new, pair)?.value]);
        }
        if let Some(option) = table.overrule_by {
            ours.overrule_by = Some(from.one(option, text)?.value);
        }
        if let Some(directory) = table.bubblewrap {
            ours.bubblewrap = Some(from.one(directory, path)?.value);
        }
        Ok(())
    }

    /// A policy has room for one table, so this shows the last agent's.
    pub(crate) fn show(&self, out: &mut Toml) {
        let Some(last) = self.briefings.last() else { return };
        out.table("[agent]");
        out.value("command", self.command.as_ref(), |name| quote(name));
        out.inline("arguments", last.arguments.iter().map(quote));
        out.inline("instructions", last.instructions.iter().map(quote));
        for (key, text) in [("bubblewrap", &last.bubblewrap), ("overrule_by", &last.overrule_by)] {
            if let Some(text) = text {
                out.line(key, quote(text));
            }
        }
        for (key, texts) in [("files", &last.files), ("replace", &last.replace)] {
            for (name, text) in texts {
                out.line(&format!("{key}.{}", quote(name)), quote(text));
            }
        }
        for (key, objects) in [("variables", &last.variables), ("overrule", &last.overrule)] {
            for (name, json) in objects {
                out.line(&format!("{key}.{}", quote(name)), quote(json));
            }
        }
    }
}

fn object(json: &str) -> Result<Value, String> {
    match serde_json::from_str::<Map<_, _>>(json) {
        Ok(object) => Ok(object.into()),
        Err(error) => Err(format!("write a JSON object: {error}")),
    }
}

impl Plan {
    /// `None` if there is no agent.
    pub fn briefings(&self) -> Option<Briefings> {
        let agents = Some(self.agent.briefings.clone()).filter(|agents| !agents.is_empty())?;
        let mut writable = BTreeSet::from([PROFILE.to_owned()]);
        for agent in &agents {
            let files = agent.files.keys().chain(agent.overrule.keys());
            writable.extend(files.chain(&agent.instructions).chain(&agent.bubblewrap).cloned());
        }
        writable.retain(|path| self.is_commands_own(path));
        if self.is_commands_own_place(SPARE_DIRECTORY.as_ref()) {
            writable.insert(SPARE_DIRECTORY.into());
        }
        Some(Briefings {
            agents,
            writable,
            workspace: self.workspace.root.to_string_lossy().into(),
        })
    }

    /// Whether what the command writes at `path` stays apart from the host's files.
    fn is_commands_own(&self, path: &str) -> bool {
        let Ok(named) = expand(path) else { return false };
        // The command's version of a held directory is not the host's, so nothing in it is looked up.
        let in_state =
            |state: &HeldState| Some(state.path.join(named.strip_prefix(&state.named).ok()?));
        let in_home = || Some(self.home.join(named.strip_prefix(dirs::home()?).ok()?));
        let Some(path) = self.held_state().iter().find_map(in_state).or_else(in_home) else {
            return false;
        };
        self.is_commands_own_place(&path)
    }

    fn is_commands_own_place(&self, path: &Path) -> bool {
        self.grant_over(path).is_some_and(|(_, grant)| {
            matches!(grant.backing, Backing::Held { .. } | Backing::Private)
        })
    }
}
