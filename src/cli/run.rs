//! `sandbox run`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use sandbox_policy::Plan;

use super::flags::PolicyFlags;
use super::review::run::ReviewFlags;
use crate::explain::{self, Untraced};
use crate::launch::{Error, FAILED};
use crate::session::{self, Ended, StatusFile};
use crate::text::say;

#[derive(clap::Args)]
pub struct Args {
    /// Trace the command, and end with a list of what it was denied and the fixes
    #[arg(long)]
    explain: bool,
    /// Write how the run ended to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    review: ReviewFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(args: Args) -> ExitCode {
    let policy = args.policy.policy(args.command.first().map(OsString::as_os_str));
    let mut plan = policy.and_then(|policy| Ok((Plan::new(&policy)?, policy))).map_err(Error::from);
    let create =
        |path: PathBuf| StatusFile::create(&path, plan.as_mut().ok().map(|(plan, _)| plan));
    let status_file = args.status_file.map(create).transpose();
    let supervise = if args.explain { explained } else { with_pointer };
    let run = |(plan, policy)| {
        args.review.around(&policy, plan, &args.command, |plan| supervise(plan, &args.command))
    };
    let (result, status_file) = match status_file {
        Ok(file) => (plan.and_then(run), file),
        Err(error) => (Err(plan.err().unwrap_or(error)), None),
    };
    let status = result
        .as_ref()
        .inspect_err(|error| say(error))
        .map_or_else(|error| error.status, |ended| ended.outcome.status());
    match status_file.map(|file| file.write(&result)) {
        Some(Err(error)) => {
            say(format_args!("cannot write the status file: {error}"));
            FAILED.into()
        }
        _ => status.into(),
    }
}

fn explained(plan: &Plan, command: &[OsString]) -> Result<Ended, Error> {
    let (ended, denials) = explain::run(plan, command, Untraced::Run);
    denials.iter().for_each(|denials| say(denials.summary()));
    ended
}

/// A plain run cannot tell whether the sandbox made the command fail, so it says how to find out.
fn with_pointer(plan: &Plan, command: &[OsString]) -> Result<Ended, Error> {
    let ended = session::run(plan, command)?;
    let status = ended.outcome.status();
    let was_stopped = ended.outcome.timed_out
        || [libc::SIGHUP, libc::SIGINT, libc::SIGPIPE, libc::SIGTERM]
            .contains(&(i32::from(status) - 128));
    if status != 0 && !was_stopped && io::stderr().is_terminal() {
        say(format_args!(
            "status {status}; `sandbox run --explain` shows whether something was denied"
        ));
    }
    Ok(ended)
}
