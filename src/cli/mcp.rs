//! `sandbox mcp`

use std::error::Error;
use std::ffi::OsString;
use std::io::{BufRead as _, IsTerminal as _};
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use super::flags::PolicyFlags;
use super::signals::Signals;
use crate::mcp::{self, Http};
use crate::text::say;

const SECRET: &str = "MCP_APP_SECRET";

#[derive(clap::Args)]
pub struct Args {
    /// Serve stdin and stdout [default]
    #[arg(long)]
    stdio: bool,
    /// Serve Streamable HTTP on 127.0.0.1, to callers with the secret
    #[arg(long, conflicts_with = "stdio")]
    http: bool,
    /// The port for HTTP; 0 takes a free one [default: 3000]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The bearer token for HTTP. $MCP_APP_SECRET wins, and stays out of the shell's history
    #[arg(long)]
    secret: Option<OsString>,
    /// HTTP requests a second; 0 for no limit [default: 100]
    #[arg(long, value_name = "N")]
    rate_limit: Option<u32>,
    /// The largest HTTP request [default: 4194304]
    #[arg(long, value_name = "BYTES")]
    body_limit: Option<usize>,
    /// Accept this name in `Host`, as a reverse proxy sends it
    #[arg(long, value_name = "NAME")]
    public_host: Vec<String>,
    /// Add `run_command`: any command, in one live sandbox under the policy
    #[arg(long)]
    allow_run: bool,
    /// The workspace, as Chisel takes it: with a secret it is served over HTTP
    #[arg(long, value_name = "DIR", conflicts_with = "workspace")]
    root: Option<PathBuf>,
    #[command(flatten)]
    flags: PolicyFlags,
}

pub fn main(args: Args) -> ExitCode {
    match serve(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(error);
            ExitCode::FAILURE
        }
    }
}

fn serve(mut args: Args) -> Result<(), Box<dyn Error>> {
    let secret = std::env::var_os(SECRET).filter(|secret| !secret.is_empty());
    // `--root` is Chisel's flag, and Chisel serves HTTP by default. Without a secret, a client that
    // is already writing to stdin gets stdio instead.
    let root_implies_http = || args.root.is_some() && (secret.is_some() || !has_client());
    let is_http = args.http
        || (!args.stdio && (args.port.is_some() || args.secret.is_some() || root_implies_http()));
    refuse_idle_flags(&args, is_http)?;
    if let Some(given) = args.secret.take() {
        let implies_http = args.http || args.root.is_some();
        return Err(restart_without_flag(secret.unwrap_or(given), implies_http).into());
    }
    // Chisel takes any `Host`. A page that rebinds its name to loopback still has no secret.
    let takes_any_host = args.root.is_some() && !args.http && args.public_host.is_empty();
    args.flags.workspace = args.root.or(args.flags.workspace);
    args.flags.read_only |= std::env::var("CHISEL_READ_ONLY")
        .is_ok_and(|value| value == "1" || value.eq_ignore_ascii_case("true"));
    let plan = args.flags.plan(None)?;
    let http = match secret.map(OsString::into_encoded_bytes) {
        _ if !is_http => None,
        None => {
            let other = if args.http { "" } else { ", or add --stdio to serve stdin and stdout" };
            return Err(format!("HTTP needs a secret; set {SECRET}{other}").into());
        }
        Some(secret) if secret.iter().any(u8::is_ascii_control) || secret.ends_with(b" ") => {
            return Err(
                "no header can carry this secret; remove its line break or last space".into()
            );
        }
        Some(secret) => Some(Http {
            port: args.port.unwrap_or(3000),
            secret,
            rate_limit: args.rate_limit.unwrap_or(100),
            body_limit: args.body_limit.unwrap_or(4 << 20),
            hosts: if takes_any_host { None } else { Some(args.public_host) },
        }),
    };
    for warning in plan.warnings() {
        say(warning);
    }
    let signals = Signals::hold()?;
    let runner =
        args.allow_run.then(|| mcp::Runner::start(args.flags.for_session())).transpose()?;
    mcp::serve(&plan, http, runner, |close| signals.end_after(close))
}

/// Waits for the first byte of stdin, and leaves it there.
fn has_client() -> bool {
    let mut stdin = std::io::stdin().lock();
    !stdin.is_terminal() && stdin.fill_buf().is_ok_and(|bytes| !bytes.is_empty())
}

/// Refuses flags that would have no effect, since the user would rely on them.
fn refuse_idle_flags(args: &Args, is_http: bool) -> Result<(), String> {
    let flags = &args.flags;
    let for_run = [
        ("--read", !flags.read.is_empty()),
        ("--write", !flags.write.is_empty()),
        ("--env", !flags.env.is_empty()),
        ("--allow-host", !flags.allow_host.is_empty()),
        ("--publish", !flags.publish.is_empty()),
    ];
    if let Some((flag, _)) = for_run.iter().find(|(_, is_given)| *is_given && !args.allow_run) {
        return Err(format!(
            "{flag} has no effect here: the tools get only the workspace. Remove it, or add --allow-run"
        ));
    }
    let for_http = [
        ("--port", args.port.is_some()),
        ("--secret", args.secret.is_some()),
        ("--rate-limit", args.rate_limit.is_some()),
        ("--body-limit", args.body_limit.is_some()),
        ("--public-host", !args.public_host.is_empty()),
    ];
    match for_http.iter().find(|(_, is_given)| *is_given && !is_http) {
        Some((flag, _)) => Err(format!("{flag} has no effect on stdio; remove it, or use --http")),
        None => Ok(()),
    }
}

/// Moves `--secret` into the environment, since every user can read a command line.
fn restart_without_flag(secret: OsString, implies_http: bool) -> std::io::Error {
    let mut words = std::env::args_os();
    let mut command = match std::env::current_exe() {
        Ok(program) => Command::new(program),
        Err(error) => return error,
    };
    command.arg0(words.next().unwrap_or_default()).env(SECRET, secret);
    while let Some(word) = words.next() {
        if word == "--secret" {
            words.next();
        } else if !word.as_encoded_bytes().starts_with(b"--secret=") {
            command.arg(word);
        }
    }
    if !implies_http {
        command.arg("--http");
    }
    command.exec()
}
