//! Init's loop: the supervisor's orders, the clock, and the children's ends.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use sandbox_sys::trace::release_child;

use super::command::Command;
use super::starter::Starter;
use crate::broker::{self, Broker};
use crate::child::{Child, Confinement};
use crate::mounts::Covers;
use crate::{Channel, CommandId, Context, Ending, Error, Exit, Order, Poll, Program, Report};
use crate::{family, sockets, streams};

const ORDERS_AT_ONCE: usize = 256;
/// How long the processes have between [`Order::Stop`] and SIGKILL.
const TIME_TO_STOP: Duration = Duration::from_secs(3);

pub struct Init<'a> {
    pub supervisor: &'a Channel<Report, Order>,
    pub confinement: Confinement<'a>,
    pub starter: Starter<'a>,
    pub commands: Vec<Command>,
    /// In `full` isolation.
    pub covers: Option<Covers<'a>>,
    pub broker: Arc<Broker>,
    pub socket_requests: Option<sockets::Requests>,
    /// Our own handle on the first command's terminal.
    pub terminal: Option<OwnedFd>,
    /// The reports that must not be lost, and for which the supervisor has had no room yet.
    pub unsent: VecDeque<(Report, Option<OwnedFd>)>,
    pub stop_at: Option<Instant>,
}

enum Event {
    MountsChanged,
    FromChild(CommandId),
    Order,
    RoomForReports,
    SocketRequest,
    ChildChanged,
}

impl Init<'_> {
    /// Serves until the first command ends, or without one until it is stopped.
    pub fn serve(&mut self) -> Result<Ending, Error> {
        let children = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC)
            .step("watch for children")?;
        let mut mount_table = None;
        if self.covers.is_some() {
            mount_table = Some(File::open("/proc/self/mountinfo").step("watch the mounts")?);
        }
        let first = self.command(CommandId::FIRST).map(|first| first.pid);
        let mut ending = None;
        loop {
            for event in self.wait(mount_table.as_ref(), &children)? {
                match event {
                    Event::MountsChanged => self.restore_guards()?,
                    Event::FromChild(id) => self.hear_child(id)?,
                    Event::Order => self.hear_supervisor()?,
                    Event::RoomForReports => {}
                    Event::SocketRequest => self.answer_socket_request(),
                    Event::ChildChanged => drop(children.read_signal().step("watch for children")?),
                }
            }
            let is_empty = self.reap(&mut ending)?;
            self.commands.retain_mut(|command| {
                let Some(end) = command.enforce_deadline() else { return true };
                match command.id {
                    CommandId::FIRST => ending = Some(end),
                    id => self.unsent.push_back((Report::Ended(id, end), None)),
                }
                false
            });
            // After a stop, the other processes have their time too.
            let is_over = self.stop_at.is_some_and(|at| is_empty || at <= Instant::now());
            if is_over {
                self.commands.iter_mut().for_each(|command| command.signal(libc::SIGKILL, true));
                self.stop_at = None;
                ending = ending.or(first.is_none().then(stopped));
            }
            self.send_unsent();
            if let Some(ending) = ending.take_if(|_| self.stop_at.is_none()) {
                if self.broker.retire().unwrap_or_else(|| first.is_some_and(is_traceless)) {
                    self.notify(&Report::Traceless);
                }
                return Ok(ending);
            }
        }
    }

    fn wait(&self, mount_table: Option<&File>, children: &SignalFd) -> Result<Vec<Event>, Error> {
        let mut poll = Poll::default();
        poll.add(mount_table.map(File::as_fd), PollFlags::PRI, Event::MountsChanged);
        for command in &self.commands {
            poll.readable(command.channel.as_ref(), Event::FromChild(command.id));
        }
        poll.readable(Some(self.supervisor), Event::Order);
        if !self.unsent.is_empty() {
            poll.add(Some(self.supervisor.as_fd()), PollFlags::OUT, Event::RoomForReports);
        }
        poll.readable(self.socket_requests.as_ref(), Event::SocketRequest);
        poll.readable(Some(children), Event::ChildChanged);
        let deadlines = self.commands.iter().filter_map(|command| command.deadline);
        poll.wait(deadlines.chain(self.stop_at).min()).step("wait in init")
    }

    /// Obeys several orders at a time, since every guard is checked again after a round that mounts.
    fn hear_supervisor(&mut self) -> Result<(), Error> {
        for _ in 0..ORDERS_AT_ONCE {
            match self.supervisor.receive().step("hear from the supervisor")? {
                Some((order, descriptors)) => self.obey(order, descriptors)?,
                None => return Err(Error::new("the supervisor is gone")),
            }
            if rustix::io::ioctl_fionread(self.supervisor).unwrap_or(0) == 0 {
                break;
            }
        }
        Ok(())
    }

    fn obey(&mut self, order: Order, mut descriptors: Vec<OwnedFd>) -> Result<(), Error> {
        match order {
            Order::Start => self.command(CommandId::FIRST).into_iter().for_each(Command::release),
            Order::Spawn(id, program) => match self.spawn(id, program, descriptors) {
                Ok(command) => self.commands.push(command),
                Err(error) => {
                    self.unsent.push_back((Report::Ended(id, Ending::Failed(error)), None))
                }
            },
            Order::Signal { command, number, to_group } => {
                if let Some(command) = self.command(command) {
                    command.signal(number, to_group);
                }
            }
            Order::Stop => {
                family::signal_all(process::Signal::TERM);
                family::signal_all(process::Signal::CONT);
                self.stop_at.get_or_insert(Instant::now() + TIME_TO_STOP);
            }
            Order::Continue { foreground } => self.resume(foreground),
            Order::RestoreGuards => self.restore_guards()?,
            Order::Activity => {
                if let Some(number) = self.broker.changes().or_else(newest_pid) {
                    self.notify(&Report::Activity(number));
                }
            }
            Order::RefreshHeld => self.covers.iter().for_each(Covers::refresh_held),
            Order::Cover(path, kind) => {
                let is_new = match &mut self.covers {
                    Some(covers) => covers.add(path.clone().into(), kind, descriptors.first())?,
                    None => self.broker.guard(path.clone().into(), kind),
                };
                if is_new {
                    self.notify(&Report::Guarded(path));
                }
            }
            Order::Grant(grant) => {
                let result = match self.covers.as_mut().zip(descriptors.pop()) {
                    Some((covers, tree)) => covers.grant(grant, tree),
                    None => Err(Errno::MFILE).step("receive the mount"),
                };
                self.unsent.push_back((Report::Granted(result), None));
            }
        }
        Ok(())
    }

    fn spawn(
        &self,
        id: CommandId,
        program: Program,
        given: Vec<OwnedFd>,
    ) -> Result<Command, Error> {
        let confinement = self.confinement;
        let (streams, master) =
            streams::of_further_command(given, &program, confinement.spec.level())?;
        let child = Child { program, streams: Some(streams), ..Child::default() };
        let mut command = self.starter.run(move || Command::start(id, &confinement, &child))?;
        command.master = master;
        Ok(command)
    }

    fn command(&mut self, id: CommandId) -> Option<&mut Command> {
        self.commands.iter_mut().find(|command| command.id == id)
    }

    fn hear_child(&mut self, id: CommandId) -> Result<(), Error> {
        let broker = self.broker.clone();
        let Some(command) = self.command(id) else { return Ok(()) };
        let served = command.hear().and_then(|listener| match listener {
            Some(it) => broker::serve(broker, it, id != CommandId::FIRST).step("start the broker"),
            None => Ok(()),
        });
        match served {
            Err(error) if id == CommandId::FIRST => return Err(error),
            // It is no reason to end the others.
            Err(error) => {
                (command.failure, command.channel) = (Some(Ending::Failed(error)), None);
                let _ = process::kill_process(command.pid, process::Signal::KILL);
            }
            Ok(())
                if id != CommandId::FIRST
                    && command.channel.is_none()
                    && command.failure.is_none() =>
            {
                let master = command.master.take();
                self.unsent.push_back((Report::Started(id), master));
            }
            Ok(()) => {}
        }
        Ok(())
    }

    fn restore_guards(&mut self) -> Result<(), Error> {
        self.broker.look_at_guards();
        let Some(covers) = &mut self.covers else { return Ok(()) };
        for path in covers.restore()? {
            self.notify(&Report::Guarded(path.into()));
        }
        Ok(())
    }

    fn answer_socket_request(&mut self) {
        let Some(requests) = &self.socket_requests else { return };
        // Closing the channel tells the supervisor of a failure.
        if !sockets::serve(requests, &self.broker).unwrap_or(false) {
            self.socket_requests = None;
        }
    }

    /// The terminal is not handed over if the command has it already or has passed it on.
    fn resume(&mut self, in_foreground: bool) {
        let Some(first) = self.commands.iter_mut().find(|it| it.id == CommandId::FIRST) else {
            return;
        };
        if let Some(terminal) = self.terminal.as_ref().filter(|_| in_foreground)
            && tcgetpgrp(terminal) == Ok(process::getpid())
        {
            let _ = tcsetpgrp(terminal, first.pid);
        }
        first.signal(libc::SIGCONT, true);
    }

    /// Notes the end of the first command, if it has come, and says whether no process is left.
    fn reap(&mut self, first: &mut Option<Ending>) -> Result<bool, Error> {
        let broker = self.broker.clone();
        let Some(_leave) = broker.leave_to_wait() else { return Ok(false) };
        loop {
            let (pid, status) = match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some(changed)) => changed,
                Ok(None) => return Ok(false),
                Err(Errno::CHILD) => return Ok(true),
                Err(errno) => return Err(errno).step("wait for the command"),
            };
            let id = self.commands.iter().find(|command| command.pid == pid).map(|it| it.id);
            if let Some(number) = status.stopping_signal() {
                // A child that asked to be traced has its parent thread for its tracer.
                let let_go = move || Ok(release_child(pid.as_raw_pid(), number).is_ok());
                if !(let_go()? || self.starter.run(let_go)?) && id == Some(CommandId::FIRST) {
                    self.notify(&Report::Stopped(number));
                }
            } else if let Some(id) = id {
                // It has no descendants if we have yet to hear of its filter, which nothing passes without us.
                while self.command(id).is_some_and(|command| command.channel.is_some()) {
                    self.hear_child(id)?;
                }
                let ended = self.commands.extract_if(.., |command| command.id == id).next();
                match ended.map(|mut command| command.ending(status)) {
                    ending if id == CommandId::FIRST => *first = ending,
                    ending => self.unsent.extend(ending.map(|it| (Report::Ended(id, it), None))),
                }
            }
        }
    }

    /// Never waits for the supervisor, which may be stopped or waiting for us: the clock must run.
    fn notify(&self, report: &Report) {
        let _ = self.supervisor.try_send(report, &[]);
    }

    fn send_unsent(&mut self) {
        while let Some((report, descriptor)) = self.unsent.front()
            && self
                .supervisor
                .try_send(report, descriptor.as_ref().map(AsFd::as_fd).as_slice())
                .is_ok()
        {
            self.unsent.pop_front();
        }
    }
}

/// The end of a sandbox that has no first command.
fn stopped() -> Ending {
    Ending::Exited(Exit { exit_code: Some(0), ..Exit::default() })
}

fn newest_pid() -> Option<u32> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
}

fn is_traceless(first: Pid) -> bool {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN);
    usage.is_ok_and(|it| it.block_writes() == 0) && newest_pid() == Some(first.as_raw_pid() as u32)
}
