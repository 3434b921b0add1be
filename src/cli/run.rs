//! `sandbox run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use super::flags::PolicyFlags;
use crate::launch::{Error, FAILED};
use crate::session::{self, StatusFile};
use crate::text::say;

#[derive(clap::Args)]
pub struct Args {
    /// Write how the run ended to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(args: Args) -> ExitCode {
    let mut plan =
        args.policy.plan(args.command.first().map(OsString::as_os_str)).map_err(Error::from);
    let status_file =
        args.status_file.map(|path| StatusFile::create(&path, plan.as_mut().ok())).transpose();
    let (result, status_file) = match status_file {
        Ok(file) => (plan.and_then(|plan| session::run(&plan, &args.command)), file),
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
