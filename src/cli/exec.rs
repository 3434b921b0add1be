//! `sandbox exec`

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal as _, Read as _, Write as _};
use std::process::ExitCode;

use rustix::fs::FileType;
use sandbox_confine::FAILED;
use sandbox_policy::plan::NOT_FOUND;
use serde_json::{Value, json};

use super::flags::PolicyFlags;
use crate::ask::Asker;
use crate::audit::Audit;
use crate::exec::{Call, Tools};
use crate::rpc::{Client, Content, Failure, MESSAGE_LIMIT};
use crate::session::tool::{self, Streams};
use crate::text::{plain_json, say};
use crate::workspace::ErrorKind;

const NOT_ALLOWED: u8 = 126;

#[derive(clap::Args)]
pub struct Args {
    /// Capture the output, and print it with the exit code as JSON
    #[arg(long)]
    json: bool,
    /// A program of the whitelist, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "TOOL")]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: PolicyFlags,
}

pub fn main(args: Args) -> ExitCode {
    let flags = &args.flags;
    let paths = flags.read.len() + flags.write.len();
    if paths + flags.env.len() + flags.allow_host.len() + flags.publish.len() > 0 {
        say(
            "a tool gets only the workspace; other paths, variables and hosts are for `sandbox run`",
        );
    }
    let socket = std::env::var_os("SANDBOX_RPC_SOCKET").filter(|socket| !socket.is_empty());
    let result = match socket {
        Some(socket) if !super::fs::narrows(flags) && flags.timeout.is_none() => {
            ask_supervisor(&args, &socket)
        }
        _ => run(&args),
    };
    let (status, printed) = match result {
        Ok(result) => (result["exit_code"].as_u64().map_or(FAILED, |code| code as u8), result),
        Err(failure) => {
            let (status, hint) = match failure.kind() {
                ErrorKind::CommandNotAllowed => {
                    (NOT_ALLOWED, ". A policy adds programs with `allow` in [exec]")
                }
                ErrorKind::NotFound => (NOT_FOUND, "; install it in /usr/local/bin or /usr/bin"),
                _ => (FAILED, ""),
            };
            say(format_args!("{failure}{hint}"));
            (status, json!({ "error": { "kind": failure.kind(), "message": failure.to_string() } }))
        }
    };
    if args.json {
        let _ = io::stdout().write_all(plain_json(&printed).as_bytes());
    }
    status.into()
}

fn run(args: &Args) -> Result<Value, Failure> {
    fn refused(error: impl std::fmt::Display) -> Failure {
        Failure::new(ErrorKind::Invalid, error)
    }
    let plan = args.flags.plan(None).map_err(refused)?;
    for warning in plan.warnings() {
        say(warning);
    }
    let audit = Audit::open_if(plan.audit_log())?;
    let asker = Asker::new(&plan).map_err(refused)?;
    let workspace = crate::files::workspace(&plan, audit).map_err(refused)?;
    let workspace = workspace.ask(move |request| asker.ask(request)).open().map_err(refused)?;
    let call = Call::new(args.command[0].to_string_lossy()).args(&args.command[1..]);
    let streams = if args.json { Streams::Captured { caller: None } } else { Streams::Inherited };
    if args.json && io::stdin().is_terminal() {
        rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?).map_err(io::Error::from)?;
    }
    Ok(json!(Tools::of(&plan).run_here(
        &workspace,
        &call.current_dir(plan.directory()),
        streams
    )?))
}

/// Inside a sandbox the supervisor runs the tool, with the rights of the RPC.
fn ask_supervisor(args: &Args, socket: &OsStr) -> Result<Value, Failure> {
    let words: Option<Vec<_>> = args.command.iter().map(|word| word.to_str()).collect();
    let words = words.ok_or(Failure::new(ErrorKind::Invalid, "the RPC takes only UTF-8 words"))?;
    let mut input = Vec::new();
    // A terminal or a socket is not input that was meant for the tool, and may never end.
    let kind = rustix::fs::fstat(io::stdin()).map(|it| FileType::from_raw_mode(it.st_mode));
    if matches!(kind, Ok(FileType::Fifo | FileType::RegularFile)) {
        io::stdin().take(MESSAGE_LIMIT as u64).read_to_end(&mut input)?;
    }
    let Content { content, encoding } = Content::new(input);
    let params = json!({
        "command": words[0], "args": words[1..], "stdin": content, "encoding": encoding,
        "directory": std::env::current_dir()?.to_string_lossy(),
    });
    let result = Client::connect(socket.as_ref())?.call("exec.run", params)?;
    if !args.json {
        let text = |name: &str| result[name].as_str().unwrap_or_default().as_bytes();
        let _ = io::stdout().write_all(text("stdout")).and_then(|()| io::stdout().flush());
        let _ = io::stderr().write_all(text("stderr"));
        if result["truncated"] == true {
            say("the output passed `limits.output`, and the tool was ended");
        }
    }
    Ok(result)
}

/// `sandbox tool`, which the library and the servers start for each call.
pub fn tool() -> ExitCode {
    match tool::serve() {
        Ok(()) => ExitCode::SUCCESS,
        // The caller has hung up, or will say that there was no answer.
        Err(_) => FAILED.into(),
    }
}
