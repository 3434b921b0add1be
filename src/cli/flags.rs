//! The `[POLICY]` flags that most subcommands share.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use sandbox_policy::network::rules::HostRule;
use sandbox_policy::units::parse_duration;
use sandbox_policy::{
    Error, ISOLATION_VARIABLE, Isolation, Origin, PathEntry, Plan, Policy, RpcAccess,
    WorkspaceAccess, builtin, dirs, variable_name,
};

use crate::command::VALUE_PREFIX;
use crate::pattern::Patterns;
use crate::text::{plain_path, say};

#[derive(clap::Args, Default, Clone)]
#[command(next_help_heading = "Policy", args_override_self = true)]
pub struct PolicyFlags {
    /// Apply this policy, instead of the workspace's sandbox.toml
    #[arg(short, long, value_name = "NAME|FILE")]
    pub policy: Vec<PathBuf>,
    /// The directory to work in [default: the current one]
    #[arg(short, long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Let nothing change the workspace
    #[arg(long)]
    pub read_only: bool,
    /// Which layers confine the command
    #[arg(long, value_name = "LEVEL")]
    pub isolation: Option<Isolation>,
    /// Allow reading and executing PATH
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Allow changing PATH
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Keep what matches in the workspace from changing (gitignore syntax)
    #[arg(long, value_name = "PATTERN")]
    pub protect: Vec<String>,
    /// Keep what matches in the workspace from being read or changed
    #[arg(long, value_name = "PATTERN")]
    pub hide: Vec<String>,
    /// Pass a variable on, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Allow connections to HOST (ports 80 and 443 unless one is given)
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_host: Vec<HostRule>,
    /// Offer the command's PORT on the host's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub publish: Vec<u16>,
    /// End the command after this long, such as 30s or 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Append runs, operations and refusals to FILE as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
}

impl PolicyFlags {
    /// The plan for these flags. `program` may select the built-in policy of its name.
    pub fn plan(&self, program: Option<&OsStr>) -> Result<Plan, Error> {
        Plan::new(&self.policy(program)?)
    }

    /// The policies that apply, with the flags on top.
    pub fn policy(&self, program: Option<&OsStr>) -> Result<Policy, Error> {
        let mut policy = Policy::base()?;
        for reference in &self.policy {
            policy.add(reference)?;
        }
        if self.policy.is_empty() {
            if let Some(program) = program.map(Path::new)
                && let Some(name) =
                    program.file_name().and_then(OsStr::to_str).map(builtin::name_for)
                && policy.add_builtin(name)?
            {
                // One that is named by its path need not be the one on PATH.
                if program.components().count() > 1 && !policy.filesystem.programs.is_empty() {
                    let origin = Origin::Rule("it is the command");
                    policy.filesystem.programs.push(origin.with(from_shell(program)));
                }
                say(format_args!("using the built-in policy `{name}`"));
            }
            let named = self.workspace.as_deref().unwrap_or(Path::new("."));
            let workspace = self
                .workspace
                .as_ref()
                .map_or_else(std::env::current_dir, |path| from_shell(path).canonicalize());
            match workspace {
                Ok(workspace) => policy.add_trusted(&workspace)?,
                // That is explained when the plan is made.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => {
                    let named = plain_path(named);
                    return Err(Error::new(format!(
                        "cannot use {named} as the workspace: {error}"
                    )));
                }
            }
        }
        self.apply(&mut policy)?;
        Ok(policy)
    }

    fn apply(&self, policy: &mut Policy) -> Result<(), Error> {
        if let Some(path) = &self.workspace {
            policy.workspace.path = Some(Origin::Flag("--workspace").with(from_shell(path)));
        }
        if self.read_only {
            if *policy.workspace.access == WorkspaceAccess::ReadWrite {
                policy.workspace.access =
                    Origin::Flag("--read-only").with(WorkspaceAccess::ReadOnly);
            }
            if policy.rpc.access == Some(RpcAccess::ReadWrite) {
                policy.rpc.access = Some(RpcAccess::ReadOnly);
            }
        }
        if let Some(level) = self.isolation {
            policy.isolation = Origin::Flag("--isolation").with(level);
        } else if let Some(level) =
            std::env::var_os(ISOLATION_VARIABLE).filter(|level| !level.is_empty())
            && *policy.isolation == Isolation::Auto
        {
            let origin = Origin::Flag(ISOLATION_VARIABLE);
            let level = clap::ValueEnum::from_str(&level.to_string_lossy(), false);
            policy.isolation =
                origin.with(level.map_err(|_| Error::at(&origin, "write auto, full or basic"))?);
        }
        let lists = &mut policy.filesystem;
        for (flag, paths, list) in
            [("--read", &self.read, &mut lists.read), ("--write", &self.write, &mut lists.write)]
        {
            list.extend(paths.iter().map(|path| {
                Origin::Flag(flag).with(PathEntry { path: from_shell(path), optional: false })
            }));
        }
        let lists = &mut policy.workspace;
        for (flag, patterns, list) in [
            ("--protect", &self.protect, &mut lists.protect),
            ("--hide", &self.hide, &mut lists.hide),
        ] {
            let origin = Origin::Flag(flag);
            Patterns::new(patterns).map_err(|error| Error::at(&origin, error))?;
            list.extend(patterns.iter().map(|pattern| origin.with(pattern.clone())));
        }
        for variable in &self.env {
            let origin = Origin::Flag("--env");
            let mut halves = variable.as_bytes().splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(halves.next().unwrap_or_default()).into_owned();
            let name = variable_name(name).map_err(|error| Error::at(&origin, error))?;
            let given = halves.next().map(|value| OsStr::from_bytes(value).into());
            match given.or_else(|| std::env::var_os(format!("{VALUE_PREFIX}{name}"))) {
                Some(value) => drop(policy.env.set.insert(name, value)),
                None => policy.env.pass.push(origin.with(name)),
            }
        }
        policy.network.allow.extend(
            self.allow_host.iter().map(|rule| Origin::Flag("--allow-host").with(rule.clone())),
        );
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

/// A flag's path starts at the current directory. Shells leave the `~` of `--read=~/x` to us.
pub fn from_shell(path: &Path) -> PathBuf {
    match path.strip_prefix("~").ok().zip(dirs::home()) {
        Some((rest, home)) => home.join(rest),
        None => path::absolute(path).unwrap_or_else(|_| path.into()),
    }
}
