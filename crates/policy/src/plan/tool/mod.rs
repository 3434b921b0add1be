//! The strict plan of one whitelisted program: the workspace, the whitelist, and nothing else.

mod libraries;
mod programs;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use sandbox_confine::Error;
use sandbox_guard::Guards;

use self::programs::SYSTEM_PATH;
use super::{Access, Backing, Grant, Plan, Planner, Purpose};
use crate::{Origin, Policy};

/// The exit status for a program that is not installed.
pub const NOT_FOUND: u8 = 127;
pub(super) const INHERITED: Origin = Origin::Rule("the rules of the workspace");
/// Not /tmp: workspaces are often below it, and a write beside them should fail, not vanish.
const TEMPORARY: &str = "/dev/shm";
/// Keeps git from failing over the programs and files that it cannot have.
const GIT_VARIABLES: [(&str, &str); 4] = [
    (
        "GIT_CONFIG_PARAMETERS",
        "'core.hooksPath=/dev/null' 'core.fsmonitor=false' 'maintenance.auto=false' 'gc.auto=0'",
    ),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
];

/// What a call has that a policy cannot say.
pub struct Tool<'a> {
    pub program: &'a OsStr,
    /// Where it starts.
    pub directory: &'a Path,
    pub whitelist: &'a [String],
    /// Those of the workspace that it is called through.
    pub guards: &'a Guards,
    /// Where sandboxed commands can write, so that no program is taken from there.
    pub distrusted: &'a [OsString],
    /// The language and the time zone.
    pub locale: &'a BTreeMap<String, OsString>,
    /// Git also gets what it needs of the repository and of the user's settings.
    pub is_git: bool,
}

impl Tool<'_> {
    pub const ORIGIN: Origin = INHERITED;
}

impl Plan {
    pub fn for_tool(policy: &Policy, tool: &Tool) -> Result<Self, Error> {
        let mut planner = Planner::with_grants(policy)?;
        // Git goes by its index, and would take a hidden file that is not listed for deleted.
        planner.purpose = Purpose::Tool { trims_listings: !tool.is_git };
        if tool.is_git {
            planner.finish(policy, tool.guards)?;
        } else {
            // The guards on git's files are among the inherited ones.
            planner.add_guards(policy, tool.guards)?;
        }
        planner.launcher = None;
        planner.directory = tool.directory.into();
        planner.narrow_grants();

        let env = &mut planner.env;
        for (name, value) in [("PATH", SYSTEM_PATH), ("TMPDIR", TEMPORARY), ("LANG", "C.UTF-8")] {
            env.insert(name.into(), value.into());
        }
        env.extend(tool.locale.iter().map(|(name, value)| (name.into(), value.clone())));
        if tool.is_git {
            env.extend(GIT_VARIABLES.map(|(name, value)| (name.into(), value.into())));
        }
        programs::grant(&mut planner, tool)?;
        Ok(planner.0)
    }
}

impl Planner {
    /// Leaves one temporary directory, and nothing from which a program can run.
    fn narrow_grants(&mut self) {
        let root = self.workspace.root.clone();
        self.grants.retain(|path, grant| path.starts_with(&root) || grant.backing == Backing::Host);
        let private =
            Grant { backing: Backing::Private, ..Grant::of_host(Access::Write, true, &INHERITED) };
        self.grants.entry(TEMPORARY.into()).or_insert(private);
        for grant in self.grants.values_mut() {
            grant.executable = false;
        }
    }
}
