//! Which policies apply, and what a caller lays on top: the flags, or a binding's options.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use sandbox_guard::pattern::Patterns;
use sandbox_log::text::plain_path;

use crate::network::publish::Publish;
use crate::network::rules::HostRule;
use crate::plan::work_tree;
use crate::save::Target;
use crate::{
    Error, ISOLATION_VARIABLE, Isolation, Origin, PathEntry, Policy, RpcAccess, Sourced,
    WorkspaceAccess, builtin, dirs, trust, variable_name,
};

/// Each field is the flag of that name, and is called so in messages.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// With none, the program's built-in policy and the workspace's own apply.
    pub policy: Vec<PathBuf>,
    pub workspace: Option<PathBuf>,
    pub repo: bool,
    pub read_only: bool,
    pub isolation: Option<Isolation>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub protect: Vec<String>,
    pub hide: Vec<String>,
    pub mask: Vec<String>,
    pub hold: Vec<String>,
    /// A name with no value is passed on.
    pub env: Vec<(String, Option<OsString>)>,
    pub allow_host: Vec<HostRule>,
    pub publish: Vec<Publish>,
    pub timeout: Option<Duration>,
    pub audit_log: Option<PathBuf>,
}

impl Overrides {
    /// The name of the built-in policy that `program` selects.
    pub fn builtin_for<'a>(&self, program: &'a OsStr) -> Option<&'a str> {
        let name = builtin::name_for(Path::new(program).file_name()?.to_str()?);
        if self.policy.is_empty() && builtin::find(name).is_some() { Some(name) } else { None }
    }

    /// The policies that apply to `program`, with the overrides on top.
    pub fn policy(&self, program: Option<&OsStr>) -> Result<Policy, Error> {
        self.policy_asking(program, &|_| false)
    }

    /// Like [`Self::policy`]. If the current directory is part of a work tree and nothing has chosen
    /// the workspace, `wants_whole` gets the top of that tree, and says whether to use all of it.
    pub fn policy_asking(
        &self,
        program: Option<&OsStr>,
        wants_whole: &dyn Fn(&Path) -> bool,
    ) -> Result<Policy, Error> {
        let mut policy = Policy::base()?;
        for reference in &self.policy {
            policy.add(reference)?;
            let file = policy.sources.last().and_then(|source| source.path.clone());
            // Resolved now, since a command can change what a path with `..` leads to.
            let file = file.map(|path| path.canonicalize().unwrap_or(path));
            policy.save_to = file.map(Target::Named).or(policy.save_to);
        }
        if let Some(program) = program
            && let Some(name) = self.builtin_for(program)
        {
            policy.add_builtin(name)?;
            // One that is named by its path need not be the one on PATH.
            let program = Path::new(program);
            if program.components().count() > 1 && !policy.filesystem.programs.is_empty() {
                let origin = Origin::Rule("it is the command");
                policy.filesystem.programs.push(origin.with(from_shell(program)));
            }
        }
        let chosen = self.choose_workspace(&mut policy, wants_whole)?;
        if self.policy.is_empty() {
            self.add_workspace_policy(&mut policy, chosen.as_ref().map(|path| path.as_path()))?;
        }
        // A flag wins over the workspace's own policy.
        policy.workspace.path = chosen.or(policy.workspace.path);
        self.apply(&mut policy)?;
        policy.add_version_managers()?;
        Ok(policy)
    }

    fn choose_workspace(
        &self,
        policy: &mut Policy,
        wants_whole: &dyn Fn(&Path) -> bool,
    ) -> Result<Option<Sourced<PathBuf>>, Error> {
        let flag = Origin::Flag("--workspace");
        let named = self.workspace.as_ref().map(|path| flag.with(from_shell(path)));
        if named.is_some() {
            policy.workspace.path.clone_from(&named);
        }
        if self.repo {
            return Ok(Some(Origin::Flag("--repo").with(work_tree::around_workspace(policy)?)));
        }
        if policy.workspace.path.is_none()
            && let Ok(here) = std::env::current_dir()
            && let Some(top) = work_tree::top(&here)
            && top != here
            && !trust::has_policy(&here)
            && wants_whole(&top)
        {
            return Ok(Some(Origin::Flag("sandbox policy repo yes").with(top)));
        }
        Ok(named)
    }

    fn add_workspace_policy(
        &self,
        policy: &mut Policy,
        chosen: Option<&Path>,
    ) -> Result<(), Error> {
        let workspace = match chosen {
            Some(path) => path.canonicalize(),
            None => std::env::current_dir(),
        };
        match workspace {
            Ok(workspace) => {
                policy.save_to = Some(Target::Workspace(workspace.clone()));
                policy.add_trusted(&workspace)
            }
            // That is explained when the plan is made.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => {
                let named = plain_path(self.workspace.as_deref().unwrap_or(Path::new(".")));
                Err(Error::new(format!("cannot use {named} as the workspace: {error}")))
            }
        }
    }

    fn apply(&self, policy: &mut Policy) -> Result<(), Error> {
        if self.read_only && *policy.workspace.access == WorkspaceAccess::ReadWrite {
            policy.workspace.access = Origin::Flag("--read-only").with(WorkspaceAccess::ReadOnly);
        }
        if self.read_only && policy.rpc.access == Some(RpcAccess::ReadWrite) {
            policy.rpc.access = Some(RpcAccess::ReadOnly);
        }
        match self.isolation {
            Some(level) => policy.isolation = Origin::Flag("--isolation").with(level),
            None => policy.obey_isolation_variable()?,
        }

        let lists = &mut policy.filesystem;
        for (flag, paths, list) in
            [("--read", &self.read, &mut lists.read), ("--write", &self.write, &mut lists.write)]
        {
            for path in paths {
                let entry = PathEntry { path: from_shell(path), optional: false };
                list.push(Origin::Flag(flag).with(entry));
            }
        }
        let lists = &mut policy.workspace;
        for (flag, patterns, list) in [
            ("--protect", &self.protect, &mut lists.protect),
            ("--hide", &self.hide, &mut lists.hide),
            ("--mask", &self.mask, &mut lists.mask),
            ("--hold", &self.hold, &mut lists.hold),
        ] {
            let origin = Origin::Flag(flag);
            Patterns::new(patterns).map_err(|error| Error::at(&origin, error))?;
            list.extend(patterns.iter().map(|pattern| origin.with(pattern.clone())));
        }
        for (name, value) in &self.env {
            let origin = Origin::Flag("--env");
            let name = variable_name(name.clone()).map_err(|error| Error::at(&origin, error))?;
            match value {
                Some(value) => drop(policy.env.set.insert(name, value.clone())),
                None => policy.env.pass.push(origin.with(name)),
            }
        }
        for rule in &self.allow_host {
            policy.network.allow.push(Origin::Flag("--allow-host").with(rule.clone()));
        }
        policy.network.publish.extend(&self.publish);
        if let Some(timeout) = self.timeout {
            policy.limits.timeout = Some(Origin::Flag("--timeout").with(timeout));
        }
        if let Some(path) = &self.audit_log {
            policy.audit_log = Some(Origin::Flag("--audit-log").with(from_shell(path)));
        }
        Ok(())
    }
}

impl Policy {
    /// Lets [`ISOLATION_VARIABLE`] choose the level, if the policy leaves it to `auto`.
    pub fn obey_isolation_variable(&mut self) -> Result<(), Error> {
        let word = std::env::var_os(ISOLATION_VARIABLE).unwrap_or_default();
        if !word.is_empty() && *self.isolation == Isolation::Auto {
            let origin = Origin::Flag(ISOLATION_VARIABLE);
            let level = word.to_string_lossy().parse().map_err(|fix| Error::at(&origin, fix))?;
            self.isolation = origin.with(level);
        }
        Ok(())
    }
}

/// A flag's path starts at the current directory. Shells leave the `~` of `--read=~/x` to us.
pub fn from_shell(path: &Path) -> PathBuf {
    match path.strip_prefix("~").ok().zip(dirs::home()) {
        Some((rest, home)) => home.join(rest),
        None => path::absolute(path).unwrap_or_else(|_| path.into()),
    }
}
