//! The Model Context Protocol: a thin front end over the workspace and its tools.

mod confirm;
mod gate;
mod git;
mod handler;
mod http;
mod lines;
mod tools;

use std::error::Error;
use std::sync::Arc;

use rmcp::ServiceExt as _;
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;

use self::handler::Handler;
pub use self::http::Http;
use crate::ask::Asker;
use crate::audit::Audit;
use crate::exec::Tools;
use crate::policy::Plan;
use crate::rpc::{self, MESSAGE_LIMIT, Unconfined, confine_thread};
use crate::workspace::Workspace;

/// What all clients share.
struct Server {
    workspace: Workspace,
    programs: Tools,
    git: Tools,
    /// Present if the policy has a `confirm_command`, which then asks in place of the client.
    asker: Option<Arc<Asker>>,
    unconfined: Unconfined,
    /// The most bytes in one result.
    output_limit: usize,
}

/// Serves `plan`'s workspace over `http`, or else on stdin and stdout until stdin ends.
///
/// It confines the calling thread for good.
pub fn serve(plan: &Plan, http: Option<Http>) -> Result<(), Box<dyn Error>> {
    let audit = Audit::open_if(plan.audit_log.as_ref())?;
    let programs = Tools::of(plan);
    let asker = plan.rpc.confirm_command.as_ref().map(|_| Asker::new(plan)).transpose()?;
    let server = Arc::new(Server {
        workspace: rpc::workspace(plan, audit.clone())?.open()?,
        git: programs.for_git(*plan.workspace.git),
        output_limit: programs.output_bytes().try_into().unwrap_or(usize::MAX),
        programs,
        asker: asker.map(Arc::new),
        unconfined: Unconfined::start()?,
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    confine_thread(&server.workspace)?;
    let handler = Handler(server.clone());
    let served = runtime.block_on(async {
        match http {
            Some(http) => Ok(http.serve(handler, audit).await?),
            None => serve_stdio(handler).await,
        }
    });
    // Calls that were left behind may be waiting for an answer or a program.
    runtime.shutdown_background();
    server.asker.iter().for_each(|asker| asker.withdraw());
    server.programs.close();
    server.workspace.close();
    served
}

async fn serve_stdio(handler: Handler) -> Result<(), Box<dyn Error>> {
    let transport = AsyncRwTransport::new_server(tokio::io::stdin(), tokio::io::stdout());
    match handler.serve(transport.with_max_line_length(MESSAGE_LIMIT)).await {
        Ok(session) => Ok(session.waiting().await.map(drop)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(format!("{:.300}", error.to_string()).into()),
    }
}
