//! `sandbox rpc`

use std::error::Error;
use std::io;
use std::process::ExitCode;

use sandbox_policy::RpcAccess;

use super::flags::PolicyFlags;
use super::signals::Signals;
use crate::ask::Asker;
use crate::audit::Audit;
use crate::exec::Tools;
use crate::rpc::Server;
use crate::text::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: PolicyFlags,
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
    let plan = args.flags.plan(None)?;
    if plan.rpc().access == RpcAccess::Off {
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
    match server.serve(io::stdin(), io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
