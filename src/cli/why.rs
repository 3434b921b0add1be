//! `sandbox why`

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandbox_confine::Error;
use sandbox_policy::lower::OWN_DIRECTORY;
use sandbox_policy::network::rules::Destination;
use sandbox_policy::{Plan, from_shell};
use serde_json::json;

use super::flags::PolicyFlags;
use crate::explain::answer::{Answer, Op, Printed};
use crate::explain::hosts;
use crate::probe::doctor::level_for;
use crate::rpc::Client;
use crate::text::say;

#[derive(clap::Args)]
pub struct Args {
    /// A file or directory of the host
    #[arg(required_unless_present = "host")]
    path: Option<PathBuf>,
    /// What the command would do to PATH
    #[arg(long, default_value = "read")]
    op: Op,
    /// Ask about a host instead (port 443 unless one is given)
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with_all = ["path", "op"])]
    host: Option<Destination>,
    /// Choose the policies as `sandbox run -- CMD` would
    #[arg(long, value_name = "CMD")]
    command: Option<OsString>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(args: Args) -> ExitCode {
    let socket = std::env::var_os("SANDBOX_RPC_SOCKET").filter(|socket| !socket.is_empty());
    let is_about_run = args.command.is_none() && args.policy == PolicyFlags::default();
    let answer = match socket {
        Some(socket) if is_about_run => ask_supervisor(&args, socket.as_ref()),
        None if is_about_run && is_inside() => {
            Err(Error::new("this run has no RPC, so its policy cannot be asked")
                .with_remedy("Ask outside the sandbox"))
        }
        _ => answer(&args).map(|answer| answer.printed()),
    };
    match answer {
        Ok(Printed { allowed, text, json }) => {
            // A reader that has gone away changes no verdict.
            let _ = writeln!(std::io::stdout(), "{}", if args.json { json } else { text });
            u8::from(!allowed).into()
        }
        Err(error) => {
            say(error);
            2.into()
        }
    }
}

fn is_inside() -> bool {
    Path::new(OWN_DIRECTORY).exists()
}

fn answer(args: &Args) -> Result<Answer, Error> {
    let policy = args.policy.policy(args.command.as_deref())?;
    let plan = Plan::new(&policy)?;
    let level = level_for(&plan)?;
    match &args.host {
        Some(host) => Ok(Answer::of_host(host, level, hosts::judge(&policy, host))),
        None => Answer::judged(&plan, level, args.op, &args.path()),
    }
}

/// Inside a run, only its supervisor knows the policy.
fn ask_supervisor(args: &Args, socket: &Path) -> Result<Printed, Error> {
    let params = match &args.host {
        Some(host) => json!({ "host": host.to_string() }),
        None => json!({ "path": args.path().to_string_lossy(), "op": args.op }),
    };
    let mut client = Client::connect(socket).map_err(|failure| {
        Error::new(failure)
            .with_remedy("If an agent's own sandbox is in the way, run `sandbox why` by itself")
    })?;
    serde_json::from_value(client.call("why", params).map_err(Error::new)?).map_err(Error::new)
}

impl Args {
    fn path(&self) -> PathBuf {
        from_shell(self.path.as_deref().unwrap_or(Path::new(".")))
    }
}
