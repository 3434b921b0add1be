//! From a policy's plan to [`Tools`], and from an [`Order`] to the strict plan of one call.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use sandbox_policy::plan::{Access, Backing, Grant};
use sandbox_policy::{
    Confirm, Git, ISOLATION_VARIABLE, Isolation, Limits, Origin, Plan, Policy, RpcAccess, Sourced,
    WorkspaceAccess, word,
};
use serde::de::{DeserializeOwned, IntoDeserializer as _, value};

use super::order::{Order, Settings};
use super::programs::{self, SYSTEM_PATH};
use super::{Launcher, Tools};
use crate::launch::{Error, Level};
use crate::text::plain_path;

pub const ORIGIN: Origin = Origin::Rule("the rules of the workspace");
/// Not /tmp: workspaces are often below it, and a write beside them should fail, not vanish.
const TEMPORARY: &str = "/dev/shm";
const PROCESSES: u64 = 1024;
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

impl Tools {
    /// The whitelist and the limits of `plan`. Any other program than ours must name the launcher.
    #[doc(hidden)]
    pub fn of(plan: &Plan) -> Self {
        let names =
            |list: &[Sourced<String>]| Vec::from_iter(list.iter().map(|it| it.value.clone()));
        let chosen = |limit: &Option<Sourced<u64>>| {
            limit.as_ref().filter(|limit| !limit.origin.is_default()).map(|limit| limit.value)
        };
        let (limits, tools) = (&plan.limits, Self::default());
        let writable = plan.grants.iter().filter(|(_, grant)| grant.is_writable_host());
        let is_by_variable = plan.isolation.origin == Origin::Flag(ISOLATION_VARIABLE);
        let settings = Settings {
            whitelist: plan.exec.only.as_deref().map_or(tools.settings.whitelist.clone(), names),
            isolation: (!is_by_variable).then(|| word(*plan.isolation)),
            distrusted: writable.map(|(path, _)| path.into()).collect(),
            locale: Some(locale(plan.env.clone())),
            denied_calls: plan.syscalls.deny.iter().map(|call| call.name().into()).collect(),
            timeout: limits.timeout.as_ref().map(|timeout| timeout.value),
            output: chosen(&limits.output),
            memory: chosen(&limits.memory),
            processes: chosen(&limits.processes),
            open_files: chosen(&limits.open_files),
            ..Settings::default()
        };
        let asks_always = plan.rpc.confirm.contains(&Confirm::Exec);
        Self { settings, asks_always, launcher: Launcher::Ourselves, ..tools }
            .allow(names(&plan.exec.allow))
    }

    /// Git alone, with these limits. Closing either of the two closes both.
    #[cfg(feature = "mcp")]
    pub(crate) fn for_git(&self, mode: Git) -> Self {
        let mut tools = self.clone().only(["git"]);
        tools.settings.git = Some(word(mode));
        tools
    }

    /// For the calls of a run, whose `level` is known and has been announced.
    pub(crate) fn at(self, level: Level) -> Self {
        self.level.get_or_init(|| level.to_string());
        self
    }
}

impl Order {
    /// A plan that shows the workspace, the whitelisted programs, and nothing else.
    pub(super) fn plan(&self) -> Result<Plan, Error> {
        let (root, settings) = (Path::new(&self.root), &self.settings);
        // For any other program the patterns already hold the guards on git's files.
        let make = if settings.git.is_some() { Plan::new } else { Plan::without_git };
        let mut plan = make(&self.policy()?)?;
        let identity = root.symlink_metadata().map(|root| (root.dev(), root.ino()));
        if plan.workspace.root != root || identity.ok() != Some(self.identity) {
            let root = plain_path(root);
            return Err(Error::new(format!("{root} has been replaced since it was opened")));
        }
        (plan.is_tool, plan.launcher) = (true, None);
        // Git goes by its index, and would take a hidden file that is not listed for deleted.
        plan.trims_listings = settings.git.is_none();
        plan.directory = self.directory.clone().into();
        // Of the private directories only git's stand-ins for the rest of its work tree stay.
        plan.grants.retain(|path, grant| {
            path.starts_with(root) || grant.backing == Backing::Host || grant.access == Access::Read
        });
        plan.grants.entry(TEMPORARY.into()).or_insert(Grant {
            access: Access::Write,
            backing: Backing::Private,
            is_dir: true,
            executable: false,
            origin: ORIGIN,
        });
        plan.grants.values_mut().for_each(|grant| grant.executable = false);

        let locale = settings.locale.clone().unwrap_or_else(|| locale(std::env::vars_os()));
        let fixed = [("PATH", SYSTEM_PATH), ("TMPDIR", TEMPORARY), ("LANG", "C.UTF-8")];
        plan.env.extend(fixed.map(|(name, value)| (name.into(), value.into())));
        plan.env.extend(locale.into_iter().map(|(name, value)| (name.into(), value)));
        if settings.git.is_some() {
            plan.env.extend(GIT_VARIABLES.map(|(name, value)| (name.into(), value.into())));
            plan.settle_index();
        }
        let command = self.words.first().map_or(OsStr::new(""), |word| word);
        programs::grant(&mut plan, settings, command)?;
        Ok(plan)
    }

    fn policy(&self) -> Result<Policy, Error> {
        let settings = &self.settings;
        let mut policy = Policy::default();
        let variable = std::env::var(ISOLATION_VARIABLE).ok().filter(|level| !level.is_empty());
        policy.isolation = match (&settings.isolation, variable) {
            (Some(level), _) => ORIGIN.with(from_word(level)?),
            (None, Some(level)) => Origin::Flag(ISOLATION_VARIABLE).with(from_word(&level)?),
            (None, None) => ORIGIN.with(Isolation::Auto),
        };
        policy.rpc.access = Some(RpcAccess::Off);

        let workspace = &mut policy.workspace;
        let patterns = |list: &[String]| list.iter().map(|it| ORIGIN.with(it.clone())).collect();
        workspace.path = Some(Origin::Flag("the workspace").with(self.root.clone().into()));
        workspace.access = ORIGIN.with(match self.is_read_only {
            true => WorkspaceAccess::ReadOnly,
            false => WorkspaceAccess::ReadWrite,
        });
        workspace.git = ORIGIN.with(settings.git.as_deref().map_or(Ok(Git::ReadWrite), from_word)?);
        workspace.hide = patterns(&self.hide);
        if !self.is_read_only {
            workspace.protect = patterns(&self.protect);
        }

        let chosen = |limit: Option<u64>| limit.map(|it| Origin::Flag("limits").with(it));
        policy.limits = Limits {
            timeout: settings.timeout.map(|timeout| ORIGIN.with(timeout)),
            memory: chosen(settings.memory),
            processes: chosen(settings.processes).or(Some(ORIGIN.with(PROCESSES))),
            open_files: chosen(settings.open_files),
            file_size: chosen(self.file_size),
            output: None,
        };
        // A program could be put together in memory, where no mount keeps it from running.
        for name in settings.denied_calls.iter().map(String::as_str).chain(["memfd_create"]) {
            let call =
                name.parse().map_err(|()| Error::new(format!("no system call is {name}")))?;
            policy.syscalls.deny.push(ORIGIN.with(call));
        }
        Ok(policy)
    }
}

/// The only variables that reach a tool from outside.
fn locale(variables: impl IntoIterator<Item = (OsString, OsString)>) -> BTreeMap<String, OsString> {
    let named =
        variables.into_iter().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    named.filter(|(name, _)| name == "LANG" || name == "TZ" || name.starts_with("LC_")).collect()
}

fn from_word<T: DeserializeOwned>(word: &str) -> Result<T, Error> {
    T::deserialize(word.into_deserializer()).map_err(|error: value::Error| Error::new(error))
}
