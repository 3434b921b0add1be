//! Runs a whitelisted program's call in a sandbox that this very process builds. It must have no threads.

use std::ffi::OsString;
use std::io::{self, BufRead as _, BufReader, Write as _};
use std::os::fd::{AsFd as _, BorrowedFd};
use std::os::unix::fs::MetadataExt as _;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use sandbox_confine::{self as confine, Level};
use sandbox_policy::plan::{NOT_FOUND, Tool};
use sandbox_policy::{Git, Limits, Origin, Plan, Policy, RpcAccess, WorkspaceAccess};
use serde::de::{DeserializeOwned, IntoDeserializer as _, value};
use syscalls::Sysno;

use super::{Job, Session, at_best_level, capture, prepare};
use crate::exec::from_plan::locale;
use crate::exec::order::{Order, Reply, VERSION};
use crate::exec::{Call, Output, Tools};
use crate::text::plain_path;
use crate::workspace::{Error, Result, Workspace};

const TIMEOUT: Duration = Duration::from_secs(30);
const PROCESSES: u64 = 1024;

/// Where the program's output goes.
#[derive(Clone, Copy)]
pub enum Streams<'a> {
    /// To our own streams, with no limit unless one was set on the time.
    Inherited,
    /// Into the [`Output`]. The program is ended early if the `caller` hangs up.
    Captured { caller: Option<BorrowedFd<'a>> },
}

impl Tools {
    /// Like [`Self::run`], but with no second launcher, and on this process's standard input.
    pub(crate) fn run_here(
        &self,
        workspace: &Workspace,
        call: &Call,
        streams: Streams,
    ) -> Result<Output> {
        self.admit(workspace, call, |order| match carry_out(order, streams) {
            Ok((_, output)) => Ok(output),
            Err(error) if error.status == NOT_FOUND => {
                Err(Error::NotFound { path: call.command.as_str().into() })
            }
            Err(error) => Err(call.failed(io::Error::other(error))),
        })
    }
}

/// The whole of `sandbox tool`: takes one order from a caller, and answers it.
pub fn serve() -> io::Result<()> {
    let mut caller = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut line = Vec::new();
    BufReader::new(&caller).read_until(b'\n', &mut line)?;
    let order = serde_json::from_slice(&line).ok().filter(|it: &Order| it.version == VERSION);
    let ended = order
        .ok_or_else(|| {
            confine::Error::new("the `sandbox` binary is of another release than its caller")
        })
        .and_then(|order| carry_out(order, Streams::Captured { caller: Some(caller.as_fd()) }));
    let (reply, output) = match ended {
        Ok((level, output @ Output { exit_code, truncated, timed_out, .. })) => {
            let sizes = [&output.stdout, &output.stderr].map(|bytes| bytes.len() as u64);
            let level = level.to_string();
            (Reply::Ended { level, exit_code, truncated, timed_out, sizes }, output)
        }
        Err(error) if error.status == NOT_FOUND => (Reply::NotInstalled, Output::default()),
        Err(error) => (Reply::Failed(error.to_string()), Output::default()),
    };
    let parts: [&[u8]; _] = [&serde_json::to_vec(&reply)?, b"\n", &output.stdout, &output.stderr];
    for part in parts {
        caller.write_all(part)?;
    }
    Ok(())
}

fn carry_out(mut order: Order, streams: Streams) -> Result<(Level, Output), confine::Error> {
    if let Streams::Captured { .. } = streams {
        order.settings.timeout.get_or_insert(TIMEOUT);
    }
    let plan = plan(&order)?;
    prepare::settle_index(&plan);
    at_best_level(&plan, |level| {
        let job = Job::new(&order.words, level);
        let (outcome, output) = match streams {
            Streams::Inherited => (Session::start(&plan, job)?.wait()?.outcome, Output::default()),
            Streams::Captured { caller } => {
                capture::run(&plan, job, order.settings.output_bytes(), caller)?
            }
        };
        let (exit_code, timed_out) = (outcome.status().into(), outcome.exit.timed_out);
        Ok((level, Output { exit_code, timed_out, ..output }))
    })
}

fn plan(order: &Order) -> Result<Plan, confine::Error> {
    let (root, settings, policy) = (Path::new(&order.root), &order.settings, policy(order)?);
    let replaced = || {
        confine::Error::new(format!("{} has been replaced since it was opened", plain_path(root)))
    };
    let tool = Tool {
        program: order.words.first().map(OsString::as_os_str).unwrap_or_default(),
        directory: order.directory.as_ref(),
        whitelist: &settings.whitelist,
        guards: &order.guards,
        distrusted: &settings.distrusted,
        locale: &settings.locale.clone().unwrap_or_else(|| locale(std::env::vars_os())),
        is_git: settings.git.is_some(),
    };
    prepare::ready(|| {
        let plan = Plan::for_tool(&policy, &tool)?;
        let identity = root.symlink_metadata().map(|root| (root.dev(), root.ino()));
        if plan.workspace().root != root || identity.ok() != Some(order.identity) {
            return Err(replaced());
        }
        Ok(plan)
    })
}

/// Not laid on the default policy: a tool gets nothing of the system but its whitelist.
fn policy(order: &Order) -> Result<Policy, confine::Error> {
    let (settings, origin) = (&order.settings, Tool::ORIGIN);
    let mut policy = Policy::default();
    match &settings.isolation {
        Some(level) => policy.isolation = origin.with(from_word(level)?),
        None => policy.obey_isolation_variable()?,
    }
    policy.rpc.access = Some(RpcAccess::Off);

    let workspace = &mut policy.workspace;
    workspace.path = Some(Origin::Flag("the workspace").with(order.root.clone().into()));
    let access =
        if order.is_read_only { WorkspaceAccess::ReadOnly } else { WorkspaceAccess::ReadWrite };
    workspace.access = origin.with(access);
    workspace.git = origin.with(match &settings.git {
        Some(mode) => from_word(mode)?,
        None => Git::ReadWrite,
    });

    let chosen = |limit: Option<u64>| limit.map(|it| Origin::Flag("limits").with(it));
    policy.limits = Limits {
        timeout: settings.timeout.map(|timeout| origin.with(timeout)),
        memory: chosen(settings.memory),
        processes: chosen(settings.processes).or(Some(origin.with(PROCESSES))),
        open_files: chosen(settings.open_files),
        file_size: chosen(order.file_size),
        output: None,
    };
    for name in &settings.denied_calls {
        let unknown = |()| confine::Error::new(format!("no system call is {name}"));
        policy.syscalls.deny.push(origin.with(name.parse().map_err(unknown)?));
    }
    // A program could be put together in memory, where no mount keeps it from running.
    policy.syscalls.deny.push(origin.with(Sysno::memfd_create));
    Ok(policy)
}

fn from_word<T: DeserializeOwned>(word: &str) -> Result<T, confine::Error> {
    T::deserialize(word.into_deserializer())
        .map_err(|error: value::Error| confine::Error::new(error))
}
