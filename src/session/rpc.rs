//! The RPC of a run. No thread starts until the command first calls.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::{RecvFlags, recv};
use sandbox_confine::{Error, Level, RpcSockets};
use sandbox_policy::{Plan, RpcAccess};

use super::terminal::Console;
use crate::ask::Asker;
use crate::audit::Audit;
use crate::exec::Tools;
use crate::rpc::{Server, Why};
use crate::text::{plain_path, say};
use crate::workspace::{Answer, Workspace};

#[derive(Default)]
pub struct Service {
    /// Until the first call.
    idle: Option<(Workspace, Tools, Asker)>,
    server: Option<Arc<Server>>,
    pub why: Option<Why>,
    /// Each of these is here until it is first used.
    listener: Option<OwnedFd>,
    pair: Option<OwnedFd>,
}

/// The two ways to the RPC.
#[derive(Clone, Copy)]
pub enum Door {
    Listener,
    Pair,
}

/// Says so if the command can change files without the yes that the policy asks for.
pub fn warn_of_bypass(plan: &Plan) {
    let root = &plan.workspace().root;
    let mut grants = plan.grants().below(root);
    if !plan.rpc().confirm.is_empty()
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
        let mut service = Self::default();
        if plan.rpc().access != RpcAccess::Off {
            let workspace = crate::files::workspace(plan, audit.clone())?;
            let (tools, asker) = (Tools::of(plan).at(level), Asker::new(plan)?);
            service.idle = Some((workspace.open().map_err(Error::new)?, tools, asker));
        }
        Ok(service)
    }

    pub fn adopt(&mut self, RpcSockets { listener, pair }: RpcSockets) {
        (self.listener, self.pair) = (Some(listener.into()), Some(pair.into()));
    }

    pub fn unused_doors(&self) -> [(Option<&OwnedFd>, Door); 2] {
        [(self.listener.as_ref(), Door::Listener), (self.pair.as_ref(), Door::Pair)]
    }

    /// Starts serving at `door`, which has something to read.
    pub fn open(&mut self, door: Door, console: &Console, run: (&Plan, Level)) {
        // After a failure the socket is closed, so its clients see an error and do not wait.
        if let Err(error) = self.try_open(door, console, run) {
            say(format_args!("cannot serve the RPC: {error}"));
        }
    }

    fn try_open(&mut self, door: Door, console: &Console, run: (&Plan, Level)) -> io::Result<()> {
        let socket = match door {
            Door::Listener => self.listener.take(),
            Door::Pair => self.pair.take(),
        };
        let Some(socket) = socket.filter(|socket| !is_hung_up(socket)) else { return Ok(()) };
        if let Some((workspace, tools, asker)) = self.idle.take() {
            let console = console.clone();
            let asker = asker.on_terminal(move |ask| match console.pause() {
                Ok(pause) => ask(&pause.terminal),
                Err(_) => Answer::Nobody,
            });
            self.server = Some(Server::new(&workspace, tools, asker)?);
            self.explain(run.0, run.1);
        }
        match (&self.server, door) {
            (Some(server), Door::Listener) => server.listen(socket.into()),
            (Some(server), Door::Pair) => server.adopt(Arc::new(socket.into())),
            (None, _) => Ok(()),
        }
    }

    /// Has `sandbox why` inside answer by `plan` from now on.
    pub fn explain(&self, plan: &Plan, level: Level) {
        if let Some((server, why)) = self.server.as_ref().zip(self.why) {
            server.explain(why, plan, level);
        }
    }

    pub fn is_used(&self) -> bool {
        self.server.is_some()
    }

    pub fn close(&mut self) {
        if let Some(server) = self.server.take() {
            server.close();
        }
    }
}

/// The end of a command that never called also makes its socket readable.
fn is_hung_up(socket: &OwnedFd) -> bool {
    matches!(recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((0, _)))
}
