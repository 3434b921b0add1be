//! The first process of the sandbox: builds it, serves it, and ends everything in it.

mod command;
mod serve;
mod starter;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Scope};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::SigSet;
use nix::sys::time::TimeVal;
use rustix::event::PollFlags;
use rustix::process::{self, DumpableBehavior, Signal};
use sandbox_sys::handle::open_resolved;
use sandbox_sys::process::share_heap;
use sandbox_sys::procfs::map_ids;

use self::command::Command;
use self::serve::Init;
use self::starter::Starter;
use crate::bpf;
use crate::broker::Broker;
use crate::broker::errand::{self, Errands};
use crate::child::{self, Child, Confinement};
use crate::mounts::{self, Covers};
use crate::scratch::Scratch;
use crate::spec::{Basic, Full, Isolation};
use crate::streams::{self, Reopened};
use crate::{
    Channel, CommandId, Context, Ending, Error, Exit, FAILED, Launch, Level, Order, Poll, Program,
    Report, Spec, family, landlock, namespaces, sockets,
};

/// All that init needs, made before the fork.
pub struct Setup<'a> {
    pub spec: &'a Spec,
    pub launch: Launch<'a>,
    /// The caller's, which a new user namespace no longer tells.
    pub uid: u32,
    pub gid: u32,
    /// The first command's end of the RPC.
    pub rpc: Option<OwnedFd>,
    pub sockets: sockets::InitEnd,
}

/// A sandbox that has no command yet.
struct Built<'a> {
    program: &'a bpf::Program,
    starter: Starter<'a>,
    covers: Option<Covers<'a>>,
    streams: Streams,
}

#[derive(Default)]
struct Streams {
    master: Option<OwnedFd>,
    slave: Option<OwnedFd>,
    reopened: Vec<Reopened>,
}

pub fn main(setup: Setup, at_end: &dyn Fn(bool), supervisor: &Channel<Report, Order>) -> i32 {
    let (mut scratch, program) = (None, OnceLock::new());
    // The report need not wait for the starter's thread to end.
    let reported = thread::scope(|scope| {
        let ending = match run(setup, (scope, &program), &mut scratch, at_end, supervisor) {
            Ok(Ending::Exited(exit)) => Ending::Exited(with_usage(exit)),
            other => other.unwrap_or_else(Ending::Failed),
        };
        // A supervisor that waits to send one more order would never read the report.
        let _ = rustix::net::shutdown(supervisor, rustix::net::Shutdown::Read);
        supervisor.send(&Report::Ended(CommandId::FIRST, ending), &[])
    });
    if scratch.is_some() && reported.is_ok() {
        // It has the held files, at which the supervisor takes a last look before it hangs up.
        let mut poll = Poll::default();
        poll.add(Some(supervisor.as_fd()), PollFlags::HUP, ());
        let _ = poll.wait(None);
    }
    if reported.is_ok() { 0 } else { FAILED.into() }
}

fn run<'a, 'b: 'a>(
    setup: Setup<'b>,
    (scope, program): (&'a Scope<'a, '_>, &'a OnceLock<bpf::Program>),
    scratch: &mut Option<Scratch<'b>>,
    at_end: &dyn Fn(bool),
    supervisor: &'a Channel<Report, Order>,
) -> Result<Ending, Error> {
    SigSet::all().thread_block().step("block signals in init")?;
    process::setsid().step("start a session")?;
    let (errands, to_run) = errand::pair();
    let ending = match &setup.spec.isolation {
        Isolation::Full(full) => {
            let built = build_full(&setup, full, scope, program)?;
            serve(setup, built, errands, supervisor)
        }
        Isolation::Basic(basic) => {
            *scratch = Some(Scratch::create(basic).step("make a private temporary directory")?);
            let program = bpf::compile(&setup.spec.seccomp)?;
            let built = build_basic(&setup, &program)?;
            // The broker has a thread's Landlock rules, and the commands inherit them. This thread stays free.
            let serve = || {
                let _ending = errand::Ending(errands.clone());
                child::bar_privileges(setup.spec)?;
                landlock::restrict(&basic.brokers_landlock)?;
                serve(setup, built, errands, supervisor)
            };
            thread::scope(|scope| {
                let serving = thread::Builder::new().spawn_scoped(scope, serve);
                let dropped = child::drop_capabilities();
                if dropped.is_ok() {
                    errand::run(to_run);
                } else {
                    drop(to_run);
                }
                let ending = serving
                    .step("start a thread in init")?
                    .join()
                    .map_err(|_| Error::new("init's thread failed"))?;
                dropped.and(ending)
            })
        }
    };
    if ending.is_err() {
        family::end_all();
    }
    at_end(ending.is_ok());
    ending
}

fn build_full<'a>(
    setup: &Setup<'a>,
    full: &'a Full,
    scope: &'a Scope<'a, '_>,
    program: &'a OnceLock<bpf::Program>,
) -> Result<Built<'a>, Error> {
    // The supervisor's death also closes our channel, but we may be busy mounting.
    process::set_parent_process_death_signal(Some(Signal::KILL))
        .step("tie init to the supervisor")?;
    let spec = setup.spec;
    share_heap();
    let starter = Starter::spawn(scope)?;
    // The slowest steps need no mount.
    let meanwhile = starter.begin(move || {
        let network = full.private_network.then(namespaces::private_network).transpose()?;
        let compiled = bpf::compile(&spec.seccomp)?;
        child::bar_privileges(spec)?;
        if spec.seccomp.is_inherited {
            child::install(spec, &compiled)?;
        }
        Ok((network, program.get_or_init(|| compiled)))
    });

    map_ids(setup.uid, setup.gid).namespace_step("write the id map")?;
    let terminals = mounts::terminals()?;
    let streams = set_streams(setup, &terminals)?;
    let covers = mounts::build(spec, full, terminals)?;

    let (network, program) = meanwhile()?;
    if let Some(network) = network {
        namespaces::enter_network(network)?;
    }
    Ok(Built { program, starter, covers: Some(covers), streams })
}

/// Here init outlives the supervisor, since nothing else would end the commands' descendants.
fn build_basic<'a>(setup: &Setup, program: &'a bpf::Program) -> Result<Built<'a>, Error> {
    process::set_child_subreaper(Some(process::getpid())).step("adopt orphans")?;
    let devices = open_resolved("/dev".as_ref()).step("open /dev")?;
    let streams = set_streams(setup, &devices)?;
    Ok(Built { program, starter: Starter::default(), covers: None, streams })
}

/// Makes the first command's streams init's own, for it to inherit.
fn set_streams(setup: &Setup, terminals: &OwnedFd) -> Result<Streams, Error> {
    let mut streams = Streams::default();
    if let Some(terminal) = &setup.launch.terminal {
        let (master, slave) = terminal.open(terminals).step("open a terminal")?;
        process::ioctl_tiocsctty(&slave).step("take the terminal")?;
        (streams.master, streams.slave) = (Some(master), Some(slave));
    }
    let (given, level) = (setup.launch.streams, setup.spec.level());
    streams.reopened = streams::set(given, streams.slave.as_ref(), level, setup.uid == 0)
        .step("set the standard streams")?;
    Ok(streams)
}

/// Serves until the first command ends, and leaves no process.
fn serve<'a>(
    setup: Setup<'a>,
    built: Built<'a>,
    errands: Errands,
    supervisor: &'a Channel<Report, Order>,
) -> Result<Ending, Error> {
    let Setup { spec, launch, rpc, sockets, .. } = setup;
    let Built { program, starter, covers, streams } = built;
    let Streams { master, slave, reopened: _reopened } = streams;
    let mut handles = Vec::from_iter(master);
    for path in spec.rpc_socket.iter().chain(&spec.signing_socket) {
        handles.push(UnixListener::bind(path).step("make the supervisor's socket")?.into());
    }
    if let Some(covers) = &covers {
        covers.seal_root()?;
        if let Some(held) = covers.held().step("open the held files")? {
            handles.extend([held, open_resolved("/proc".as_ref()).step("open /proc")?]);
        }
    }
    if let Isolation::Basic(Basic { held: Some(held), .. }) = &spec.isolation {
        handles.push(open_resolved(held).step("open the held files")?);
    }
    if launch.sends_root {
        handles.push(open_resolved("/".as_ref()).step("open the root")?);
    }
    if covers.is_some() {
        handles.push(std::fs::File::open("/proc/self/ns/mnt").step("open the mounts")?.into());
    }

    let confinement = Confinement { spec, program, cgroup: launch.cgroup };
    let is_foreground = launch.terminal.is_some_and(|terminal| terminal.foreground);
    let foreground = slave.as_ref().filter(|_| is_foreground).map(OwnedFd::try_clone);
    let first = Child {
        program: Program { words: launch.command.into(), ..Program::default() },
        streams: None,
        foreground: foreground.transpose().step("open a terminal")?,
        rpc,
        is_held: launch.hold,
    };
    let to_supervisor = supervisor.try_clone().step("start the broker")?;
    let broker = Arc::new(Broker::new(spec, to_supervisor, sockets.connections, errands));
    let mut init = Init {
        supervisor,
        confinement,
        starter,
        commands: Vec::new(),
        covers,
        broker,
        socket_requests: sockets.requests,
        terminal: slave,
        unsent: Default::default(),
        stop_at: None,
    };
    let ending = begin(&mut init, first, handles).and_then(|()| init.serve());
    family::end_all();
    init.broker.ipc.end();
    init.covers.iter_mut().for_each(Covers::withdraw_grants);
    ending
}

/// Starts the first command, if there is one, and sends the supervisor its `handles`.
fn begin(init: &mut Init, first: Child, handles: Vec<OwnedFd>) -> Result<(), Error> {
    let confinement @ Confinement { spec, .. } = init.confinement;
    let close_memory = || {
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("close init's memory")
    };
    // A held child, which the supervisor may want to trace, keeps its copy open.
    if !first.is_held {
        close_memory()?;
    }
    let started = init.starter.run(move || {
        if spec.level() == Level::Full {
            landlock::restrict(&spec.landlock)?;
        }
        let is_given = !first.program.words.is_empty();
        is_given.then(|| Command::start(CommandId::FIRST, &confinement, &first)).transpose()
    })?;
    init.commands.extend(started);
    close_memory()?;
    if spec.level() == Level::Basic && spec.drops_capabilities {
        // The broker acts for the commands, and so with no more than they have.
        child::drop_capabilities()?;
    }
    // From here on the channel tells of the supervisor's death, so `at_end` still gets to run.
    process::set_parent_process_death_signal(Some(Signal::CONT)).step("outlive the supervisor")?;
    let descriptors: Vec<_> = handles.iter().map(AsFd::as_fd).collect();
    init.supervisor.send(&Report::Ready, &descriptors).step("report to the supervisor")?;
    if init.covers.is_some() {
        // Lost covers then come back sooner. They come back without it too.
        let _ = sandbox_sys::process::wake_promptly();
    }
    Ok(())
}

fn with_usage(exit: Exit) -> Exit {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return exit };
    let seconds = |time: TimeVal| time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6;
    Exit {
        user_seconds: seconds(usage.user_time()),
        system_seconds: seconds(usage.system_time()),
        peak_memory_bytes: usage.max_rss() as u64 * 1024,
        ..exit
    }
}
