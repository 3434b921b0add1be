//! From a plan to a live session: set things aside, lower the plan, and hand the spec to `confine`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use sandbox_confine::{Context, Error, Launch, Level};
use sandbox_policy::Plan;
use sandbox_policy::lower::{self, Lowered};
use sandbox_sys::close::ClosedLater;

use super::caches::Caches;
use super::cgroup::Cgroup;
use super::control::{Control, History, Live};
use super::keep::Keeper;
use super::net::{Need, Network};
use super::signals::Signals;
use super::signing::Signer;
use super::terminal::{self, Console};
use super::watch::Watch;
use super::{Notice, Session, host, layers, level, net, rpc};
use crate::audit::Audit;
use crate::hold::Holds;
use crate::state::State;

/// The first command of a session.
#[derive(Clone)]
pub struct Job<'a> {
    /// The program and its arguments.
    pub command: &'a [OsString],
    pub level: Level,
    /// Its stdin, stdout and stderr.
    pub streams: [BorrowedFd<'a>; 3],
    /// Hold it until [`Session::wait`], and note every blocked host.
    pub is_observed: bool,
    pub audit: Audit,
    /// Answers `sandbox why` inside.
    pub why: Option<crate::rpc::Why>,
    pub control: Option<(Live<'a>, Arc<History>)>,
}

impl<'a> Job<'a> {
    /// A job on this process's standard streams.
    pub fn new(command: &'a [OsString], level: Level) -> Self {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let (is_observed, audit, why, control) = Default::default();
        Self { command, level, streams, is_observed, audit, why, control }
    }
}

impl<'a> Session<'a> {
    /// Builds the sandbox. The process must not have started threads.
    ///
    /// The command may be held until [`Self::wait`]. On an error it
    /// has not run, and nothing of the attempt is left.
    pub fn start(plan: &'a Plan, job: Job<'a>) -> Result<Self, Error> {
        let mut conditions = host::conditions(job.level)?;
        lower::check(plan, &conditions)?;
        level::refuse_second_broker(job.level)?;
        let need = match &job.control {
            _ if job.is_observed || job.command.is_empty() => Need::Now,
            Some(_) => Need::Later,
            None => Need::IfListed,
        };
        let (network, proxy_settings) = net::prepare(plan, job.level, need, job.control.is_some())?;
        let mut rpc = rpc::Service::prepare(plan, job.level, &job.audit)?;
        rpc.why = job.why;
        let signer = Signer::prepare(plan, &job.audit)?;
        // From here on a signal must not end us before we have cleared up.
        let signals = Signals::block()?;

        let control =
            job.control.map(|it| Control::new(it, plan, job.command, job.level)).transpose()?;
        let mut notices = Vec::new();
        let mut host = host::describe(plan, job.level, proxy_settings);
        let cgroup = Cgroup::create(plan.limits());
        conditions.has_cgroup = cgroup.is_some();
        host.system = super::system::examine(plan, job.level, cgroup.as_ref());
        let mut caches = None;
        if let Some(all) = plan.caches() {
            match Caches::take(all) {
                Ok(taken) => host.caches = Some(caches.insert(taken).directory.clone()),
                Err(error) => {
                    let directory = all.into();
                    notices.push(Notice::CachesUnavailable { directory, error });
                }
            }
        }
        if job.level == Level::Basic {
            host.scratch = host::choose_scratch(plan).step("make a private temporary directory")?;
        }

        let (mut holds, versions) = Holds::prepare(plan, job.level);
        host.held = versions;
        let mut state = State::prepare(plan)?;
        host.held_files = state.held_files();

        let Lowered { mut spec, copies, home } = lower::lower(plan, &conditions, &host)?;
        let layers = layers::settle(&mut spec);
        Caches::create_parts(&spec).step("make the caches")?;
        state.locate(&copies);
        let keeper = Keeper::new().step("prepare to keep files")?;
        let terminal = terminal::likeness(&job.streams);
        let is_served = network.is_some() && (need != Need::Later || net::is_used(plan));
        let is_held = is_served || job.is_observed;
        let launch = Launch {
            command: job.command,
            hold: is_held,
            has_network: network.is_some(),
            streams: job.streams,
            terminal: terminal.clone(),
            cgroup: cgroup.as_ref().map(Cgroup::members),
            sends_root: state.wants_root(),
        };
        // In init, since that outlives a supervisor that is killed.
        let at_end = |is_awaited| {
            state.save(&home);
            keeper.keep(plan, &spec, is_awaited);
        };
        let (sandbox, handles) =
            sandbox_confine::start(&spec, launch, &at_end).map_err(level::with_remedy)?;

        let mut console = Console::default();
        if let (Some(terminal), Some(master)) = (terminal, handles.terminal) {
            console = Console::relay(terminal.foreground, master, &job.streams)
                .step("relay the terminal")?;
        }
        if let Some(sockets) = handles.rpc {
            rpc.adopt(sockets);
        }
        if let Some((signer, listener)) = signer.zip(handles.signing) {
            signer.listen(listener).step("serve the signing socket")?;
        }
        if let Some(held) = handles.held {
            holds.adopt(held).step("open the held files")?;
        }
        state.adopt(handles.root);
        notices.extend(state.notices.drain(..).map(Notice::State));
        // An overlay on the disk must be gone before the next run uses its directories.
        let mounts = handles.mounts.filter(|_| !plan.is_for_review() && caches.is_none());
        let mut session = Self {
            plan: Cow::Borrowed(plan),
            conditions,
            layers,
            sandbox,
            command: job.command,
            is_held,
            has_ended: false,
            is_stop_asked: false,
            unheard: Default::default(),
            notices,
            console,
            watch: Watch::new(plan),
            holds,
            state,
            keeper,
            rpc,
            network: Network::new(plan, network.zip(handles.sockets), &job.audit),
            audit: job.audit,
            cgroup,
            _caches: caches,
            control,
            _mounts: ClosedLater(mounts.into_iter().collect()),
            signals,
        };
        if is_served {
            session.network.serve()?;
        }
        Ok(session)
    }
}
