//! The hidden subcommands that run inside an agent's sandbox.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use sandbox_confine::FAILED;

use super::cannot_run;
use crate::agent;
use crate::text::say;

#[derive(clap::Args)]
pub struct Brief {
    json: String,
    program: OsString,
    arguments: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Bubblewrap {
    script: PathBuf,
    arguments: Vec<OsString>,
}

pub fn brief(Brief { json, program, arguments }: Brief) -> ExitCode {
    let briefings = match serde_json::from_str(&json) {
        Ok(briefings) => briefings,
        Err(error) => {
            say(format_args!("cannot read what to tell the agent: {error}"));
            return FAILED.into();
        }
    };
    cannot_run(&program, &agent::start(&briefings, &program, &arguments))
}

pub fn bubblewrap(Bubblewrap { script, arguments }: Bubblewrap) -> ExitCode {
    match agent::bubblewrap::run(&script, &arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            say(problem);
            ExitCode::FAILURE
        }
    }
}
