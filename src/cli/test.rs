//! `sandbox test`, and the hidden `sandbox probe` that it starts.

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandbox_policy::{Origin, Plan, Policy, word};
use serde_json::json;

use super::flags::PolicyFlags;
use super::scan::warn;
use super::table::{BAD, DOUBTFUL, GOOD, QUIET, Table};
use crate::probe::config::Config;
use crate::probe::trial::{self, Trial, Verdict, attempt, junit};
use crate::text::{plain_json, plain_path, say};

#[derive(clap::Args)]
pub struct Args {
    /// Also check the paths listed in this YAML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write the results to FILE as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fail on known gaps and warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(clap::Subcommand)]
pub enum Probe {
    Obey { orders: PathBuf },
    Linger { marker: String },
}

pub fn main(args: Args) -> ExitCode {
    exit(test(&args))
}

pub fn probe(role: Probe) -> ExitCode {
    let done = match role {
        Probe::Obey { orders } => attempt::obey(&orders),
        Probe::Linger { .. } => attempt::linger(),
    };
    exit(done.map(|()| true).map_err(|error| format!("the probe failed: {error}").into()))
}

fn exit(holds: Result<bool, Box<dyn Error>>) -> ExitCode {
    match holds {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            say(error);
            ExitCode::from(2)
        }
    }
}

fn test(args: &Args) -> Result<bool, Box<dyn Error>> {
    let config = match &args.config {
        Some(path) => Config::load(path)?,
        None => Config::default(),
    };
    let policy = args.policy.policy(None)?;
    let junit = match &args.junit {
        Some(path) => Some(output_path(&policy, path)?),
        None => None,
    };
    let mut trial = trial::run(&policy, &config.expectations)?;
    trial.warnings.extend(config.wrong_user().into_iter().chain(config.warnings));
    warn(&trial.warnings);

    let doubts =
        if args.strict { trial.count(Verdict::Gap) + trial.count(Verdict::Warn) } else { 0 };
    let holds = trial.count(Verdict::Fail) + doubts == 0;
    if args.json {
        let report = json!({
            "version": 1,
            "ok": holds,
            "isolation": trial.conditions.level,
            "landlock_abi": trial.conditions.landlock_abi,
            "gaps": trial.gaps,
            "checks": trial.rows,
            "warnings": trial.warnings,
        });
        let _ = std::io::stdout().write_all(plain_json(&report).as_bytes());
    } else {
        print(&trial);
    }
    if let Some(path) = junit {
        std::fs::write(&path, junit::render(&trial))
            .map_err(|error| format!("cannot write {}: {error}", plain_path(&path)))?;
    }
    Ok(holds)
}

/// Refuses a path that an earlier run may have redirected.
fn output_path(policy: &Policy, path: &Path) -> Result<PathBuf, sandbox_policy::Error> {
    Plan::new(policy)?.output_path(path, &Origin::Flag("--junit"))
}

fn print(trial: &Trial) {
    let mut table = Table::new(&["RESULT", "GROUP", "ATTEMPT", "OUTSIDE", "INSIDE"]);
    let cell = |reached: Option<bool>| match reached {
        Some(true) => "works",
        Some(false) => "blocked",
        None => "-",
    };
    let mut folded = 0;
    for row in &trial.rows {
        let style = match row.result {
            Verdict::Pass | Verdict::NotTested if row.is_minor => {
                folded += 1;
                continue;
            }
            Verdict::Fail => BAD,
            Verdict::Gap | Verdict::Warn => DOUBTFUL,
            Verdict::Pass => GOOD,
            Verdict::NotTested | Verdict::Info => QUIET,
        };
        let result = word(row.result).replace('-', " ");
        table.row(
            style,
            &[&result, &row.group, &row.check, cell(row.outside), cell(row.inside)],
            &row.remark,
        );
    }
    let [failed, gaps, warnings, untested, passed] =
        [Verdict::Fail, Verdict::Gap, Verdict::Warn, Verdict::NotTested, Verdict::Pass]
            .map(|it| trial.count(it));
    table.print(&format!(
        "\n{failed} failed, {gaps} in known gaps, {warnings} warned, {untested} not tested, {passed} passed \
         (`{}` isolation, Landlock ABI {}).\n{folded} routine checks have no row; --json lists them.",
        trial.conditions.level, trial.conditions.landlock_abi,
    ));
}
