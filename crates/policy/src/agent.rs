//! The `[agent]` table: what an agent is told about the sandbox.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::file::At;
use crate::merge::Checker;
use crate::show::{Toml, quote};
use crate::{Error, Sourced};

/// What an agent is told about the sandbox.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Agent")]
pub struct Table {
    /// The name of the agent's command.
    pub command: Option<At<String>>,
}

#[derive(Debug, Clone, Default)]
pub struct Agent {
    pub command: Option<Sourced<String>>,
}

impl Agent {
    pub(crate) fn merge(&mut self, table: Table, from: &Checker) -> Result<(), Error> {
        if let Some(command) = table.command {
            self.command = Some(from.one(command, crate::merge::program_name)?);
        }
        Ok(())
    }

    pub(crate) fn show(&self, out: &mut Toml) {
        out.table("[agent]");
        out.value("command", self.command.as_ref(), |name| quote(name));
    }
}
