//! `sandbox mcp`

use std::error::Error;
use std::ffi::OsString;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use super::flags::PolicyFlags;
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
    /// HTTP requests a second; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 100)]
    rate_limit: u32,
    /// The largest HTTP request
    #[arg(long, value_name = "BYTES", default_value_t = 4 << 20)]
    body_limit: usize,
    /// The same as --workspace
    #[arg(long, value_name = "DIR", conflicts_with = "workspace")]
    root: Option<PathBuf>,
    #[command(flatten)]
    flags: PolicyFlags,
}

pub fn main(args: Args) -> ExitCode {
    serve(args).inspect_err(|error| say(error)).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve(mut args: Args) -> Result<(), Box<dyn Error>> {
    let secret = std::env::var_os(SECRET).filter(|secret| !secret.is_empty());
    if let Some(given) = args.secret.take() {
        return Err(restart_without_flag(secret.unwrap_or(given), args.stdio || args.http).into());
    }
    // Chisel serves HTTP unless told otherwise, and its command lines must go on working.
    let is_chisels = args.port.is_some() || (args.root.is_some() && secret.is_some());
    let http = match secret.map(OsString::into_encoded_bytes) {
        _ if args.stdio || !(args.http || is_chisels) => None,
        None => return Err(format!("HTTP needs a secret; set {SECRET}").into()),
        Some(secret) if secret.iter().any(u8::is_ascii_control) || secret.ends_with(b" ") => {
            return Err(
                "no header can carry this secret; remove its line break or last space".into()
            );
        }
        Some(secret) => {
            let (rate_limit, body_limit) = (args.rate_limit, args.body_limit);
            Some(Http { port: args.port.unwrap_or(3000), secret, rate_limit, body_limit })
        }
    };
    args.flags.workspace = args.root.or(args.flags.workspace);
    args.flags.read_only |= std::env::var("CHISEL_READ_ONLY")
        .is_ok_and(|value| value == "1" || value.eq_ignore_ascii_case("true"));
    let plan = args.flags.plan(None)?;
    plan.warnings.iter().for_each(say);
    mcp::serve(&plan, http)
}

/// Moves `--secret` into the environment, since every user can read a command line.
fn restart_without_flag(secret: OsString, names_transport: bool) -> std::io::Error {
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
    command.args((!names_transport).then_some("--http")).exec()
}
