//! The `[POLICY]` flags that most subcommands share.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_policy::network::publish::Publish;
use sandbox_policy::network::rules::HostRule;
use sandbox_policy::units::parse_duration;
use sandbox_policy::{Error, Isolation, Overrides, Plan, Policy, answers, toolchains};

use super::subdirectory;
use crate::command::VALUE_PREFIX;
use crate::text::say;

#[derive(clap::Args, Default, Clone, PartialEq)]
#[command(next_help_heading = "Policy", args_override_self = true)]
pub struct PolicyFlags {
    /// Apply this policy, instead of the workspace's sandbox.toml
    #[arg(short, long, value_name = "NAME|FILE")]
    pub policy: Vec<PathBuf>,
    /// The directory to work in [default: the current one]
    #[arg(short, long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Make the whole work tree of the git repository the workspace, and stay in this directory
    #[arg(long)]
    pub repo: bool,
    /// In a subdirectory of a repository, neither ask about --repo nor use an earlier answer
    #[arg(long, overrides_with = "repo")]
    pub no_repo: bool,
    /// Let nothing change the workspace
    #[arg(long)]
    pub read_only: bool,
    /// Which layers confine the command
    #[arg(long, value_name = "LEVEL")]
    pub isolation: Option<IsolationFlag>,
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
    /// Show what matches in the workspace with its secret values replaced
    #[arg(long, value_name = "PATTERN")]
    pub mask: Vec<String>,
    /// Let the command change only its own version of what matches in the workspace
    #[arg(long, value_name = "PATTERN")]
    pub hold: Vec<String>,
    /// Pass a variable on, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Allow connections to HOST (ports 80 and 443 unless one is given)
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_host: Vec<HostRule>,
    /// Offer the command's PORT on the host's loopback; HOST_PORT 0 is any free one
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    pub publish: Vec<Publish>,
    /// End the command after this long, such as 30s or 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Append runs, operations and refusals to FILE as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
}

impl PolicyFlags {
    /// The plan for file operations and tools, whose paths start at the workspace. So only `--repo`
    /// moves that, never a remembered answer. `program` may select the built-in policy of its name.
    pub fn plan(&self, program: Option<&OsStr>) -> Result<Plan, Error> {
        Plan::new(&self.load(program, &|_| false)?)
    }

    /// The policies that apply to a run of `program` alone on a terminal, with the flags on top.
    pub fn policy(&self, program: Option<&OsStr>) -> Result<Policy, Error> {
        self.for_run(program.map(OsString::from).as_slice(), true, &|_| false)
    }

    /// Those for `command`. `ask` decides about a work tree for which no answer is remembered.
    pub fn policy_asking(
        &self,
        command: &[OsString],
        ask: &dyn Fn(&Path) -> bool,
    ) -> Result<Policy, Error> {
        self.for_run(command, io::stdin().is_terminal(), ask)
    }

    /// Those for a sandbox in which anything may be run, as for an interactive shell.
    pub fn for_any_command(&self, ask: &dyn Fn(&Path) -> bool) -> Result<Policy, Error> {
        self.for_run(&["sh".into()], true, ask)
    }

    fn for_run(
        &self,
        command: &[OsString],
        is_on_terminal: bool,
        ask: &dyn Fn(&Path) -> bool,
    ) -> Result<Policy, Error> {
        let wants_whole =
            |top: &Path| !self.no_repo && answers::find(top).unwrap_or_else(|| ask(top));
        let mut policy = self.load(command.first().map(OsString::as_os_str), &wants_whole)?;
        if (policy.agent.command.is_some() || toolchains::runs_any_tool(command, is_on_terminal))
            && let Some(chosen) = policy.add_toolchains()?
        {
            say(format_args!("using the project's toolchains: {chosen}"));
        }
        if self.policy.is_empty()
            && self.workspace.is_none()
            && !self.no_repo
            && let Ok(here) = std::env::current_dir()
        {
            subdirectory::warn_of_outer_policy(&here, self.repo);
        }
        Ok(policy)
    }

    fn load(
        &self,
        program: Option<&OsStr>,
        wants_whole: &dyn Fn(&Path) -> bool,
    ) -> Result<Policy, Error> {
        let overrides = self.overrides();
        if let Some(name) = program.and_then(|program| overrides.builtin_for(program)) {
            say(format_args!("using the built-in policy `{name}`"));
        }
        let policy = overrides.policy_asking(program, wants_whole)?;
        policy.notices.iter().for_each(say);
        Ok(policy)
    }

    /// The same flags, for a launcher.
    #[cfg(feature = "mcp")]
    pub fn for_session(&self) -> crate::live::Builder {
        crate::command::IS_OWN_LAUNCHER.store(true, std::sync::atomic::Ordering::Relaxed);
        let mut session = crate::Session::builder();
        let options = &mut session.options;
        options.flags.extend(self.repo.then(|| "--repo".into()));
        options.flags.extend(self.read_only.then(|| "--read-only".into()));
        let mut add =
            |name, values: Vec<OsString>| values.iter().for_each(|it| options.add_flag(name, it));
        let paths = |paths: &[PathBuf]| paths.iter().map(OsString::from).collect();
        let texts = |texts: &[String]| texts.iter().map(OsString::from).collect();
        add("policy", paths(&self.policy));
        add("workspace", paths(self.workspace.as_slice()));
        add("read", paths(&self.read));
        add("write", paths(&self.write));
        add("audit-log", paths(self.audit_log.as_slice()));
        add("protect", texts(&self.protect));
        add("hide", texts(&self.hide));
        add("mask", texts(&self.mask));
        add("hold", texts(&self.hold));
        add("env", self.env.clone());
        add("allow-host", self.allow_host.iter().map(|it| it.to_string().into()).collect());
        add("publish", self.publish.iter().map(|it| it.to_string().into()).collect());
        add("timeout", self.timeout.iter().map(|it| it.as_secs_f64().to_string().into()).collect());
        add(
            "isolation",
            self.isolation
                .iter()
                .map(|&it| sandbox_policy::word(Isolation::from(it)).into())
                .collect(),
        );
        session
    }

    pub fn overrides(&self) -> Overrides {
        let flags = self.clone();
        Overrides {
            policy: flags.policy,
            workspace: flags.workspace,
            repo: flags.repo,
            read_only: flags.read_only,
            isolation: flags.isolation.map(Isolation::from),
            read: flags.read,
            write: flags.write,
            protect: flags.protect,
            hide: flags.hide,
            mask: flags.mask,
            hold: flags.hold,
            env: flags.env.iter().map(|word| variable(word)).collect(),
            allow_host: flags.allow_host,
            publish: flags.publish,
            timeout: flags.timeout,
            audit_log: flags.audit_log,
        }
    }
}

/// The name in `--env NAME[=VALUE]`, and the value that is given there or by a library caller.
pub fn variable(word: &OsStr) -> (String, Option<OsString>) {
    let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = String::from_utf8_lossy(halves.next().unwrap_or_default()).into_owned();
    let value = match halves.next() {
        Some(value) => Some(OsStr::from_bytes(value).into()),
        None => std::env::var_os(format!("{VALUE_PREFIX}{name}")),
    };
    (name, value)
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum IsolationFlag {
    /// `full` where the machine allows it, otherwise `basic`
    Auto,
    /// Namespaces, Landlock and seccomp
    Full,
    /// Landlock and a stricter seccomp filter
    Basic,
}

impl From<IsolationFlag> for Isolation {
    fn from(flag: IsolationFlag) -> Self {
        match flag {
            IsolationFlag::Auto => Self::Auto,
            IsolationFlag::Full => Self::Full,
            IsolationFlag::Basic => Self::Basic,
        }
    }
}
