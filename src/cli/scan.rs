//! `sandbox scan`

use std::fs::OpenOptions;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{FalseyValueParser, PossibleValuesParser};
use serde_json::Value;

use super::table::{BAD, DOUBTFUL, QUIET, Table};
use crate::probe::access::{Op, Reach};
use crate::probe::baseline::{self, Options, TASKS};
use crate::probe::config::Config;
use crate::probe::expect::{Category, Expectation, Severity};
use crate::probe::report::{Finding, Metadata, Report};
use crate::text::{plain_json, plain_path, say};

const DEFAULT_REPORT: &str = "report.json";
/// How many warnings, and how many rows of a kind, a person is shown. The report has them all.
const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Also check the paths listed in this YAML file
    #[arg(long, value_name = "FILE")]
    config: Option<std::ffi::OsString>,
    /// Where the JSON report goes; - for stdout alone
    #[arg(long = "output_path", alias = "output-path", value_name = "FILE")]
    #[arg(env = "OUTPUT_PATH", default_value = DEFAULT_REPORT)]
    output_path: PathBuf,
    /// Which sets of built-in tasks to run
    #[arg(long, value_name = "LIST", value_delimiter = ',', env = "TASKSETS")]
    #[arg(default_value = "baseline", value_parser = ["baseline", "ps", "all", "none"])]
    tasksets: Vec<String>,
    /// Tasks to run besides those
    #[arg(long, value_name = "LIST", value_delimiter = ',', env = "TASKS")]
    #[arg(value_parser = PossibleValuesParser::new(TASKS.iter().map(|task| task.selector)))]
    tasks: Vec<String>,
    /// Labels to copy into the report
    #[arg(long, value_name = "LIST", value_delimiter = ',', env = "TAGS")]
    tags: Vec<String>,
    /// Do not look for sockets in node_modules
    #[arg(long, env = "FAST", value_parser = FalseyValueParser::new())]
    fast: bool,
    /// Exit with 0 even if an expectation is violated
    #[arg(long)]
    exit_zero: bool,
    /// Look this name up; no other is
    #[arg(long, value_name = "HOST")]
    resolve: Vec<String>,
    /// Look for the built-in system paths below DIR, such as an unpacked image
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

#[derive(clap::Subcommand)]
pub enum Tasks {
    /// List what `scan --tasks` takes
    List,
}

pub fn list_tasks() -> ExitCode {
    let width = TASKS.iter().map(|task| task.selector.len()).max().unwrap_or(0);
    print(TASKS.iter().map(|task| format!("{:width$} : {}\n", task.selector, task.name)).collect())
}

/// In sandbox-probe's three lines. A build records neither a commit nor a date.
pub fn version() -> ExitCode {
    print(format!(
        "version {}\ngit commit unknown\nbuild date unknown\n",
        env!("CARGO_PKG_VERSION")
    ))
}

fn print(text: String) -> ExitCode {
    match std::io::stdout().write_all(text.as_bytes()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::from(2),
    }
}

/// `config` is the flag as it was given before the subcommand.
pub fn main(mut args: Args, config: Option<std::ffi::OsString>) -> ExitCode {
    args.config = args.config.or(config);
    match scan(&args) {
        Ok(holds) => ExitCode::from(u8::from(!holds && !args.exit_zero)),
        Err(error) => {
            say(error);
            ExitCode::from(2)
        }
    }
}

fn scan(args: &Args) -> Result<bool, String> {
    let file = args.config.as_ref().filter(|path| !path.is_empty()).map(Path::new);
    let tasks = baseline::select(&args.tasksets, &args.tasks);
    if tasks.is_empty() && file.is_none() {
        return Err("there is nothing to scan; add --config or --tasks".into());
    }
    if !args.root.is_dir() {
        return Err(format!("--root: {} is not a directory", plain_path(&args.root)));
    }
    let config = match file {
        Some(file) => Config::load(file)?,
        None => Config::default(),
    };
    let options =
        Options { root: args.root.clone(), fast: args.fast, resolve: args.resolve.clone() };
    let mut findings: Vec<_> = tasks.iter().flat_map(|task| task.run(&options)).collect();
    let built_in = findings.len();

    let results: Vec<_> = config.expectations.iter().map(|it| (it, Reach::of(&it.path))).collect();
    findings.extend(results.iter().flat_map(|(it, reach)| it.findings(reach)));
    let mut warnings = config.warnings.clone();
    warnings.extend(config.wrong_user());
    warnings.extend(results.iter().filter_map(|(it, reach)| it.proves_nothing(reach)));
    warn(&warnings);

    let mut violated: Vec<_> =
        results.iter().filter(|(it, reach)| !it.violations(reach).is_empty()).collect();
    violated.sort_by_key(|(it, _)| it.entry.severity);
    let failed = violated.iter().filter(|(it, _)| it.entry.severity != Severity::Warn).count();

    let identity = config.identity.as_ref();
    let report =
        Report::new(&findings, Metadata { tags: &args.tags, identity, warnings: &warnings });
    let json =
        plain_json(&serde_json::to_string_pretty(&report).map_err(|error| error.to_string())?);
    let is_stdout = ["-", "/dev/stdout"].map(Path::new).contains(&args.output_path.as_path());
    if is_stdout || !std::io::stdout().is_terminal() {
        let _ = std::io::stdout().write_all(json.as_bytes());
        if failed > 0 {
            say(format_args!("{failed} of {} paths are not as expected", results.len()));
        }
    } else {
        let summary = format!(
            "\n{} paths checked, {failed} failed. The report is in {}",
            results.len(),
            plain_path(&args.output_path)
        );
        table(&violated, &results, &findings[..built_in]).print(&summary);
    }
    if !is_stdout {
        save(&args.output_path, &json)?;
    }
    Ok(failed == 0)
}

pub fn warn(warnings: &[String]) {
    for warning in warnings.iter().take(SHOWN) {
        say(format_args!("warning: {warning}"));
    }
    if warnings.len() > SHOWN {
        say(format_args!("and {} more warnings, in the JSON report", warnings.len() - SHOWN));
    }
}

fn save(path: &Path, json: &str) -> Result<(), String> {
    // The default name is predictable, so a confined program may have left a link there.
    let flags = if path == Path::new(DEFAULT_REPORT) { libc::O_NOFOLLOW } else { 0 };
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o644).custom_flags(flags);
    options.open(path).and_then(|mut file| file.write_all(json.as_bytes())).map_err(|error| {
        let path = plain_path(path);
        format!("cannot write {path}: {error}; choose another --output_path, or - for stdout")
    })
}

type Checked<'a> = (&'a Expectation, Reach);

fn table(violated: &[&Checked], all: &[Checked], built_in: &[Finding]) -> Table {
    let mut table = Table::new(&["RESULT", "WHAT", "FOUND"]);
    let list = |ops: &[Op]| ops.iter().map(Op::to_string).collect::<Vec<_>>().join(", ");
    for (it, reach) in violated.iter().take(SHOWN) {
        let found = match (it.blocks(), reach.missing) {
            (true, _) => format!("allows {}", list(&it.violations(reach))),
            (false, false) => format!("refuses {}", list(&it.violations(reach))),
            (false, true) => "does not exist".into(),
        };
        let (style, word) = match it.entry.severity {
            Severity::Critical => (BAD, "critical"),
            Severity::Error | Severity::Unstated => (BAD, "error"),
            Severity::Warn => (DOUBTFUL, "warn"),
        };
        table.row(style, &[word, &it.path.to_string_lossy(), &found], &it.entry.reason);
    }
    if violated.len() > SHOWN {
        table.row(QUIET, &["", &format!("and {} more", violated.len() - SHOWN)], "");
    }
    for (it, reach) in all.iter().filter(|(it, _)| it.category == Category::Audit).take(SHOWN) {
        let allowed: Vec<_> = Op::ALL.into_iter().filter(|&op| reach.allows(op)).collect();
        let found = if allowed.is_empty() { "nothing".into() } else { list(&allowed) };
        let cells = ["audit", &it.path.to_string_lossy(), &format!("allows {found}")];
        table.row(QUIET, &cells, &it.entry.note);
    }
    for group in built_in.chunk_by(|a, b| a.description == b.description) {
        let found = match group {
            [_, _, ..] if group[0].value.is_object() => group.len().to_string(),
            _ => brief(&group.iter().map(|finding| finding.value.clone()).collect()),
        };
        table.row(QUIET, &["info", &group[0].description, &found], "");
    }
    table
}

/// A value in a few words.
fn brief(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::String(text) => return text.chars().take(60).collect(),
        Value::Array(items) => items.iter().map(brief).collect(),
        Value::Object(fields) => {
            let plain = fields.iter().filter(|(_, value)| !value.is_array() && *value != "");
            plain.map(|(key, value)| format!("{key} {}", brief(value))).collect()
        }
        other => return other.to_string(),
    };
    match parts.len() {
        0 => "none".into(),
        1..=4 => parts.join(", "),
        count => format!("{} and {} more", parts[..3].join(", "), count - 3),
    }
}
