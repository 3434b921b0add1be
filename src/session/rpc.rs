//! The RPC of a run. No thread starts until the command first calls.

use std::cell::{Cell, OnceCell};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::{RecvFlags, recv};
use sandbox_policy::{Plan, RpcAccess};

use crate::ask::Asker;
use crate::audit::Audit;
use crate::exec::Tools;
use crate::launch::{Console, Error, Level, RpcSockets, Running, Trigger};
use crate::rpc::{self, Server};
use crate::text::{plain_path, say};
use crate::workspace::{Answer, Workspace};

/// Dropping it ends the service.
#[derive(Default)]
pub struct Service {
    idle: Cell<Option<(Workspace, Tools, Asker)>>,
    server: OnceCell<Option<Arc<Server>>>,
}

/// Says so if the command can change files without the yes that the policy asks for.
pub fn warn_of_bypass(plan: &Plan) {
    let root = &plan.workspace.root;
    let mut grants = plan.grants.iter().filter(|(path, _)| path.starts_with(root));
    if !plan.rpc.confirm.is_empty()
        && let Some((path, _)) = grants.find(|(_, grant)| grant.is_writable_host())
    {
        say(format_args!(
            "rpc.confirm covers only the RPC, and the command can write {} directly; \
             the policy `brokered` makes the workspace read-only to it",
            plain_path(path)
        ));
    }
}

impl Service {
    /// Call it before the launch: once the command runs, the workspace's path proves nothing.
    pub fn prepare(plan: &Plan, level: Level, audit: &Audit) -> Result<Self, Error> {
        let service = Self::default();
        if plan.rpc.access != RpcAccess::Off {
            let workspace = rpc::workspace(plan, audit.clone()).map_err(Error::new)?;
            let asker = Asker::new(plan).map_err(Error::new)?;
            let tools = Tools::of(plan).at(level);
            service.idle.set(Some((workspace.open().map_err(Error::new)?, tools, asker)));
        }
        Ok(service)
    }

    /// Takes the run's sockets, to serve each from when it is first used.
    pub fn triggers(&self, running: &mut Running) -> Vec<Trigger<'_>> {
        let Some(RpcSockets { listener, pair }) = running.rpc.take() else { return Vec::new() };
        let trigger = |socket, serve: fn(&Arc<Server>, OwnedFd) -> io::Result<()>| {
            let console = running.console.clone();
            let action = move |sockets: Vec<OwnedFd>| {
                for socket in sockets.into_iter().filter(|socket| !is_hung_up(socket)) {
                    self.server(&console).map(|server| checked(serve(server, socket)));
                }
            };
            Trigger { descriptors: vec![socket], action: Box::new(action) }
        };
        vec![
            trigger(listener.into(), |server, socket| server.listen(socket.into())),
            trigger(pair.into(), |server, socket| server.adopt(Arc::new(socket.into()))),
        ]
    }

    fn server(&self, console: &Console) -> Option<&Arc<Server>> {
        let start = || {
            let ((workspace, tools, asker), console) = (self.idle.take()?, console.clone());
            let asker = asker.on_terminal(move |ask| {
                console.pause().map_or(Answer::Nobody, |pause| ask(&pause.terminal))
            });
            checked(Server::new(&workspace, tools, asker))
        };
        self.server.get_or_init(start).as_ref()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.server.get().into_iter().flatten().for_each(|server| server.close());
    }
}

/// The end of a command that never called also makes its socket readable.
fn is_hung_up(socket: &OwnedFd) -> bool {
    matches!(recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((0, _)))
}

/// After a failure the socket is closed, so its clients see an error and do not wait.
fn checked<T>(result: io::Result<T>) -> Option<T> {
    result.inspect_err(|error| say(format_args!("cannot serve the RPC: {error}"))).ok()
}
