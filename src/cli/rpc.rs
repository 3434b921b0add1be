//! `sandbox rpc`

use std::error::Error;
use std::io;
use std::process::ExitCode;

use sandbox_policy::{Confirm, Plan, RpcAccess};

use super::flags::PolicyFlags;
use super::signals::Signals;
use crate::ask::Asker;
use crate::audit::Audit;
use crate::exec::Tools;
use crate::rpc::Server;
use crate::text::say;

#[derive(clap::Args)]
pub struct Args {
    /// Run calls side by side, for the Node package
    #[arg(long, hide = true)]
    duplex: bool,
    /// Put the questions to the client
    #[arg(long, hide = true, requires = "duplex")]
    ask_client: bool,
    /// Add to `rpc.confirm`
    #[arg(long, hide = true, value_name = "OPERATION", value_parser = operation)]
    confirm: Vec<Confirm>,
    #[command(flatten)]
    flags: PolicyFlags,
}

fn operation(name: &str) -> serde_json::Result<Confirm> {
    serde_json::from_value(name.into())
}

pub fn main(args: Args) -> ExitCode {
    match serve(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(error);
            ExitCode::from(125)
        }
    }
}

fn serve(args: &Args) -> Result<(), Box<dyn Error>> {
    let mut policy = args.flags.overrides().policy(None)?;
    policy.notices.iter().for_each(say);
    policy.rpc.confirm.extend(&args.confirm);
    let plan = Plan::new(&policy)?;
    // As in Python, the host's own file operations then follow `workspace.access`.
    if plan.rpc().access == RpcAccess::Off && !args.duplex {
        return Err(r#"the policy turns the RPC off; set `access = "read-write"` in [rpc]"#.into());
    }
    for warning in plan.warnings() {
        say(warning);
    }
    let workspace = crate::files::workspace(&plan, Audit::open_if(plan.audit_log())?)?;
    let signals = Signals::hold()?;
    let server = Server::new(&workspace.open()?, Tools::of(&plan), Asker::new(&plan)?)?;
    let closing = server.clone();
    signals.end_after(move || closing.close())?;
    let served = match args.duplex {
        true => server.serve_duplex(args.ask_client),
        false => server.serve(io::stdin(), io::stdout().lock()),
    };
    match served {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
