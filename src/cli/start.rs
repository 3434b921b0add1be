//! `sandbox start`

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::ExitCode;

use nix::sched::CloneFlags;
use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use sandbox_confine::{Context, Error, FAILED};
use sandbox_policy::{Plan, Policy};
use sandbox_sys::process::{OnlyThread, close_inherited, exit_after};

use super::flags::PolicyFlags;
use super::live::{LiveFlags, pass_on, tell_ports};
use super::subdirectory;
use crate::control::connection::line;
use crate::control::protocol::Entry;
use crate::control::registry;
use crate::explain;
use crate::session::{self, Live, StatusFile};
use crate::text::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    live: LiveFlags,
    /// Write how the sandbox ended to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

struct Sandbox<'a> {
    policy: Policy,
    plan: Plan,
    name: Option<&'a str>,
    status_file: Option<StatusFile>,
}

pub fn main(args: &Args) -> ExitCode {
    let started = prepare(args).and_then(|sandbox| match args.live.owner()? {
        // A library's sandbox stays its child, and tells it all about itself.
        Some(owner) => {
            let report = File::from(io::stdout().as_fd().try_clone_to_owned().step("report")?);
            silence(None).step("close the standard streams")?;
            Ok(sandbox.serve(Some(&owner), &|entry| (&report).write_all(&line(entry)?)))
        }
        None => detach(sandbox),
    });
    ExitCode::from(started.unwrap_or_else(|error| {
        say(&error);
        error.status
    }))
}

fn prepare(args: &Args) -> Result<Sandbox<'_>, Error> {
    let planned = plan(args);
    let plan = planned.as_ref().ok().map(|(_, plan)| plan);
    let status_file = args.status_file.as_ref().map(|path| StatusFile::create(path, plan));
    match planned {
        Ok((policy, plan)) => {
            let (name, status_file) = (args.live.name.as_deref(), status_file.transpose()?);
            Ok(Sandbox { policy, plan, name, status_file })
        }
        Err(error) => {
            // The status tells of the failure too.
            let _ = status_file.and_then(Result::ok).map(|file| file.write(&Err(error.clone())));
            Err(error)
        }
    }
}

fn plan(args: &Args) -> Result<(Policy, Plan), Error> {
    let mut policy = args.policy.for_any_command(&|top| subdirectory::ask(top).unwrap_or(false))?;
    args.live.apply(&mut policy, false);
    policy.outputs.extend(args.status_file.clone().map(|path| StatusFile::ORIGIN.with(path)));
    registry::prepare();
    let plan = session::ready(|| Plan::new(&policy))?;
    Ok((policy, plan))
}

impl Sandbox<'_> {
    /// Returns the exit status.
    fn serve(self, owner: Option<&OwnedFd>, report: &dyn Fn(&Entry) -> io::Result<()>) -> u8 {
        let on_ready = |entry: &Entry| {
            tell_ports(&self.policy, entry);
            report(entry)
        };
        let live = Live {
            policy: &self.policy,
            name: self.name,
            owner: owner.map(AsFd::as_fd),
            is_detached: owner.is_none(),
            on_ready: &on_ready,
        };
        let result =
            session::run_observed(&self.plan, &[], None, Some(explain::inside::answer), Some(live));
        let status = result.as_ref().inspect_err(|error| say(error)).map_or(FAILED, |_| 0);
        match self.status_file.map(|file| file.write(&result)) {
            Some(Err(error)) => {
                say(format_args!("cannot write the status file: {error}"));
                FAILED
            }
            _ => status,
        }
    }
}

/// Leaves the sandbox to a process that has none of our streams, and prints its name once it is ready.
fn detach(sandbox: Sandbox) -> Result<u8, Error> {
    const STEP: &str = "start the supervisor";
    let mut messages = File::from(memfd_create("messages", MemfdFlags::CLOEXEC).step(STEP)?);
    rustix::fs::fcntl_setfl(&messages, OFlags::APPEND).step(STEP)?;
    let (name, report) = io::pipe().step(STEP)?;
    if OnlyThread::check().and_then(|it| it.fork(CloneFlags::empty())).step(STEP)?.is_none() {
        exit_after(|| {
            supervise(sandbox, &messages, &report)
                .inspect_err(|error| say(error))
                .unwrap_or(FAILED)
                .into()
        });
    }
    drop(report);
    let mut line = String::new();
    BufReader::new(name).read_line(&mut line).step(STEP)?;
    pass_on(&mut messages).step("print the supervisor's messages")?;
    io::stdout().write_all(line.as_bytes()).step("print the name")?;
    Ok(if line.is_empty() { FAILED } else { 0 })
}

fn supervise(sandbox: Sandbox, messages: &File, report: &PipeWriter) -> io::Result<u8> {
    rustix::process::setsid()?;
    silence(Some(messages))?;
    close_inherited()?;
    Ok(sandbox.serve(None, &|entry| (&*report).write_all(format!("{}\n", entry.name).as_bytes())))
}

/// Puts /dev/null in place of stdin and stdout.
pub fn silence(stderr: Option<&File>) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok(stderr.map_or(Ok(()), dup2_stderr)?)
}
