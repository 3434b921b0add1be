//! The Model Context Protocol: a thin front end over the workspace and its tools.

mod confirm;
mod gate;
mod handler;
mod http;
mod screen;
mod stdio;
mod tools;

use std::error::Error;
use std::sync::Arc;

use sandbox_policy::Plan;

use self::handler::Handler;
pub use self::http::Http;
pub use self::tools::Runner;
use crate::ask::Asker;
use crate::audit::Audit;
use crate::exec::Tools;
use crate::rpc::{Unconfined, confine_thread};
use crate::workspace::Workspace;

/// What all clients share.
struct Server {
    workspace: Workspace,
    programs: Tools,
    git: Tools,
    /// With `--allow-run`.
    runner: Option<Arc<Runner>>,
    /// Present if the policy has a `confirm_command`, which then asks in place of the client.
    asker: Option<Arc<Asker>>,
    unconfined: Unconfined,
    /// The most bytes in one result.
    output_limit: usize,
}

impl Server {
    /// Withdraws an open question, ends the programs, and waits for changes under way.
    fn close(&self) {
        if let Some(asker) = &self.asker {
            asker.withdraw();
        }
        self.programs.close();
        if let Some(runner) = self.runner.clone() {
            // With no thread to be had, the sandbox ends when this process does.
            let _ = self.unconfined.run(move || runner.close());
        }
        self.workspace.close();
    }
}

/// Serves `plan`'s workspace over `http`, or else on stdin and stdout until stdin ends.
///
/// It confines the calling thread for good. `on_start` is given the way to close it from another.
pub fn serve(
    plan: &Plan,
    http: Option<Http>,
    runner: Option<Runner>,
    on_start: impl FnOnce(Box<dyn FnOnce() + Send>) -> std::io::Result<()>,
) -> Result<(), Box<dyn Error>> {
    let audit = Audit::open_if(plan.audit_log())?;
    let programs = Tools::of(plan);
    let asker = match plan.rpc().confirm_command {
        Some(_) => Some(Arc::new(Asker::new(plan)?)),
        None => None,
    };
    let server = Arc::new(Server {
        workspace: crate::files::workspace(plan, audit.clone())?.open()?,
        git: programs.for_git(*plan.workspace().git),
        output_limit: programs.output_bytes().try_into().unwrap_or(usize::MAX),
        programs,
        runner: runner.map(Arc::new),
        asker,
        unconfined: Unconfined::start()?,
    });
    let closing = server.clone();
    on_start(Box::new(move || closing.close()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    confine_thread(&server.workspace)?;
    let handler = Handler(server.clone());
    let served = runtime.block_on(async {
        match http {
            Some(http) => Ok(http.serve(handler, audit).await?),
            None => stdio::serve(handler).await,
        }
    });
    // Calls that were left behind may be waiting for an answer or a program.
    runtime.shutdown_background();
    server.close();
    served
}
