//! The first process of the sandbox: builds it, starts the child, and ends everything after it.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::PollFlags;
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};
use sandbox_policy::plan::GuardKind;
use sandbox_sys::process::kill;

use super::aside::Aside;
use super::basic::family;
use super::basic::scratch::Scratch;
use super::broker::{Broker, Tcp};
use super::caches::Caches;
use super::channel::{Channel, Order, Report};
use super::copies::Copy;
use super::error::{Context, Error, FAILED};
use super::events::Events;
use super::mounts::{self, Guards};
use super::{Level, Outcome, Setup, child, inside, namespaces, seccomp, streams};

/// How long a command that timed out has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
const ORDERS_AT_ONCE: usize = 256;

pub fn main(setup: Setup, supervisor: &Channel) -> i32 {
    let ended = run(setup, supervisor);
    let report = ended.map_or_else(Report::Failed, |report| match report {
        Report::Ended(outcome) => Report::Ended(with_usage(outcome)),
        other => other,
    });
    // A supervisor that waits to send one more order would never read the report.
    let _ = rustix::net::shutdown(supervisor, rustix::net::Shutdown::Read);
    supervisor.send(&report, &[]).map_or(FAILED.into(), |()| 0)
}

fn run(setup: Setup, supervisor: &Channel) -> Result<Report, Error> {
    SigSet::all().thread_block().step("block signals in init")?;
    let aside = Aside::start(&setup)?;
    process::setsid().step("start a session")?;
    let caches = setup.plan.caches.as_deref().and_then(Caches::take_or_warn);
    let scratch = match setup.job.level {
        Level::Full => {
            // The supervisor's death also closes our channel, but we may be busy mounting.
            process::set_parent_process_death_signal(Some(process::Signal::KILL))
                .step("tie init to the supervisor")?;
            namespaces::map_ids(setup.uid, setup.gid)?;
            None
        }
        // Here init must outlive the supervisor, to end the rest.
        Level::Basic => {
            process::set_child_subreaper(Some(process::getpid())).step("adopt orphans")?;
            Some(
                Scratch::create(setup.plan, caches.as_ref())
                    .step("make a private temporary directory")?,
            )
        }
    };
    let setup = Setup { scratch: scratch.as_ref(), caches: caches.as_ref(), ..setup };
    let copies = Copy::all(setup.plan, setup.scratch);
    let ended = Init::start(setup, aside, supervisor).and_then(|mut init| init.supervise());
    end_all();
    copies.into_iter().for_each(Copy::save);
    ended
}

struct Init<'a> {
    supervisor: &'a Channel,
    child: Pid,
    /// Open until the child has become the command.
    to_child: Option<Channel>,
    sockets: Option<Channel>,
    /// In `full` isolation.
    guards: Option<Guards<'a>>,
    /// In `basic` isolation, and for a tool's listings.
    broker: Option<Broker<'a>>,
    /// Our own handle on the command's terminal.
    terminal: Option<OwnedFd>,
    _reopened: Vec<streams::Reopened>,
    timeout: Option<Duration>,
    started: Instant,
    deadline: Option<Instant>,
    timed_out: bool,
}

enum Event {
    Mounts,
    FromChild,
    Order,
    Sockets,
    Call,
    ChildChanged,
}

impl<'a> Init<'a> {
    fn start(
        mut setup: Setup<'a>,
        aside: Option<Aside>,
        supervisor: &'a Channel,
    ) -> Result<Self, Error> {
        let terminals = match setup.scratch {
            None => mounts::terminals()?,
            Some(_) => mounts::open_resolved("/dev".as_ref()).step("open /dev")?,
        };
        let pty = setup
            .terminal
            .as_ref()
            .map(|request| request.open(&terminals))
            .transpose()
            .step("open a terminal")?;
        let (master, terminal) = pty.unzip();
        let reopened = streams::set(&setup, terminal.as_ref()).step("set the standard streams")?;

        let guards =
            setup.scratch.is_none().then(|| mounts::build(&setup, terminals)).transpose()?;
        let filter = aside.map_or_else(|| seccomp::compile(&setup.filter), Aside::finish)?;
        let listener = setup
            .rpc
            .as_ref()
            .map(|_| UnixListener::bind(setup.rpc_socket()))
            .transpose()
            .step("make the RPC's socket")?;
        guards.iter().try_for_each(Guards::seal)?;

        let (to_child, to_init) = Channel::pair().step("make a channel to the child")?;
        let foreground = terminal
            .as_ref()
            .filter(|_| setup.terminal.as_ref().is_some_and(|request| request.interactive));
        let started = Instant::now();
        // Init has work to do while a child is held, so that one needs memory of its own.
        let become_command = || child::main(&setup, &filter, &to_init, foreground);
        let child = setup.only_thread.spawn(!setup.job.hold, &become_command);
        let child = Pid::from_raw(child.step("start the child")?.as_raw())
            .ok_or(Error::new("the child has no process id"))?;
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .step("close init's memory")?;
        let broker = (setup.scratch.is_some() || setup.filter.brokers_listings).then(|| {
            Broker::new(setup.plan, setup.scratch, setup.abi, Tcp::new(setup.connections.take()))
        });
        if setup.scratch.is_some() {
            // It acts for the command, and so with no more than the command has.
            child::drop_capabilities().step("drop the capabilities")?;
        }
        let timeout = setup.plan.limits.timeout.as_ref().map(|timeout| timeout.value);
        let init = Self {
            supervisor,
            child,
            to_child: Some(to_child),
            sockets: setup.sockets.take(),
            guards,
            broker,
            terminal,
            _reopened: reopened,
            timeout,
            started,
            deadline: timeout.filter(|_| !setup.job.hold).map(|timeout| started + timeout),
            timed_out: false,
        };

        let handles: Vec<_> =
            master.iter().map(AsFd::as_fd).chain(listener.iter().map(AsFd::as_fd)).collect();
        supervisor.send(&Report::Ready, &handles).step("report to the supervisor")?;
        Ok(init)
    }

    /// Serves until the command ends, and returns the last report.
    fn supervise(&mut self) -> Result<Report, Error> {
        let children = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC)
            .step("watch for children")?;
        let mounts = self
            .guards
            .as_ref()
            .map(|_| File::open("/proc/self/mountinfo"))
            .transpose()
            .step("watch the mounts")?;
        loop {
            let mut events = Events::new();
            events.add(mounts.as_ref().map(File::as_fd), PollFlags::PRI, Event::Mounts);
            events.readable(self.to_child.as_ref(), Event::FromChild);
            events.readable(Some(self.supervisor), Event::Order);
            events.readable(self.sockets.as_ref(), Event::Sockets);
            events.readable(
                self.broker.as_ref().and_then(|broker| broker.listener.as_ref()),
                Event::Call,
            );
            events.readable(Some(&children), Event::ChildChanged);
            for event in events.wait(self.deadline).step("wait in init")? {
                let last = match event {
                    Event::Mounts => self.obey(Order::Recheck).map(|()| None)?,
                    Event::FromChild => self.hear_child()?,
                    Event::Order => self.hear_supervisor().map(|()| None)?,
                    Event::Sockets => {
                        self.sockets.take_if(|channel| {
                            !inside::serve(channel, self.broker.as_mut()).unwrap_or(false)
                        });
                        None
                    }
                    Event::Call => {
                        self.broker.iter_mut().for_each(Broker::serve);
                        None
                    }
                    Event::ChildChanged => {
                        children.read_signal().step("watch for children")?;
                        self.reap()?
                    }
                };
                if let Some(report) = last {
                    return Ok(report);
                }
            }
            // The clock is here and not in the supervisor, which stops when the command does.
            if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.signal(if self.timed_out { libc::SIGKILL } else { libc::SIGTERM }, true);
                self.signal(libc::SIGCONT, true);
                (self.timed_out, self.deadline) = (true, Some(Instant::now() + GRACE));
            }
        }
    }

    /// Obeys several orders at a time, since every guard is checked again after a round that mounts.
    fn hear_supervisor(&mut self) -> Result<(), Error> {
        for _ in 0..ORDERS_AT_ONCE {
            let message = self.supervisor.receive().step("hear from the supervisor")?;
            self.obey(message.ok_or(Error::new("the supervisor is gone"))?.0)?;
            if rustix::io::ioctl_fionread(self.supervisor).unwrap_or(0) == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Never waits for the supervisor, which may be stopped or waiting for us: the clock must run.
    fn mention(&self, report: &Report) {
        let _ = self.supervisor.offer(report, &[]);
    }

    fn obey(&mut self, order: Order) -> Result<(), Error> {
        let mut guarded = Vec::new();
        match order {
            Order::Start => {
                self.started = Instant::now();
                self.deadline = self.timeout.map(|timeout| self.started + timeout);
                // A child that is gone shows when it is reaped.
                let _ = self.to_child.as_ref().map(|child| child.send(&order, &[]));
            }
            // A terminal sends these to the whole job.
            Order::Signal(number) => self.signal(
                number,
                matches!(number, libc::SIGINT | libc::SIGQUIT | libc::SIGHUP | libc::SIGTSTP),
            ),
            Order::Continue { foreground } => {
                if foreground {
                    self.bring_to_foreground();
                }
                self.signal(libc::SIGCONT, true);
            }
            Order::Recheck => {
                guarded = self.guards.as_mut().map(Guards::restore).transpose()?.unwrap_or_default()
            }
            Order::Hide(path) => {
                if let Some(guards) = &mut self.guards
                    && guards.add(path.clone().into(), GuardKind::Hide)?
                {
                    guarded.push(path.into());
                }
            }
        }
        guarded.into_iter().for_each(|path| self.mention(&Report::Guarded(path.into())));
        Ok(())
    }

    fn signal(&self, number: i32, whole_group: bool) {
        let child = self.child.as_raw_pid();
        // The command may have left its group; it must get the signal all the same.
        let is_in_group = process::getpgid(Some(self.child)) == Ok(self.child);
        let _ = kill(if whole_group && is_in_group { -child } else { child }, number);
    }

    /// Hands the terminal over, unless the command has it already or has passed it on.
    fn bring_to_foreground(&self) {
        if let Some(terminal) = &self.terminal
            && rustix::termios::tcgetpgrp(terminal) == Ok(process::getpid())
        {
            let _ = rustix::termios::tcsetpgrp(terminal, self.child);
        }
    }

    /// Takes one message from the child. Returns it if the child could not become the command.
    fn hear_child(&mut self) -> Result<Option<Report>, Error> {
        let Some(channel) = self.to_child.take() else { return Ok(None) };
        match (channel.receive().step("hear from the child")?, &mut self.broker) {
            (Some((Report::Filtered, mut listener)), Some(broker)) => {
                broker.listener = Some(
                    listener.pop().ok_or(Error::new("the broker has no room for a descriptor"))?,
                );
                self.to_child = Some(channel);
                Ok(None)
            }
            (message, _) => Ok(message.map(|(report, _)| report)),
        }
    }

    fn reap(&mut self) -> Result<Option<Report>, Error> {
        // The command is a child until this returns its end, so there is always one to wait for.
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
            .step("wait for the command")?
        {
            match status.stopping_signal() {
                _ if pid != self.child => {}
                Some(number) => self.mention(&Report::Stopped(number)),
                None => {
                    let outcome = Outcome {
                        exit_code: status.exit_status(),
                        signal: status.terminating_signal(),
                        timed_out: self.timed_out,
                        wall_seconds: self.started.elapsed().as_secs_f64(),
                        ..Outcome::default()
                    };
                    let mut last_words = None;
                    while self.to_child.is_some() {
                        last_words = self.hear_child()?;
                    }
                    return Ok(last_words.or(Some(Report::Ended(outcome))));
                }
            }
        }
        Ok(None)
    }
}

/// Kills whatever is left, and waits until it is gone.
fn end_all() {
    // Only in a pid namespace of our own does -1 mean just the sandbox.
    if !process::getpid().is_init() || kill(-1, libc::SIGKILL).is_err() {
        return family::end_all();
    }
    while process::wait(WaitOptions::from_bits_retain(libc::__WALL as u32)).is_ok() {}
}

fn with_usage(outcome: Outcome) -> Outcome {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return outcome };
    let seconds =
        |time: nix::sys::time::TimeVal| time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6;
    Outcome {
        user_seconds: seconds(usage.user_time()),
        system_seconds: seconds(usage.system_time()),
        peak_memory_bytes: usage.max_rss() as u64 * 1024,
        ..outcome
    }
}
