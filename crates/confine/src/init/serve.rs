//! Init's loop: the supervisor's orders, the clock, and the children's ends.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::iter;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::PollFlags;
use rustix::process::{self, WaitOptions};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use sandbox_sys::trace::detach;

use super::command::Command;
use crate::broker::{self, Broker};
use crate::child::{Child, Confinement};
use crate::mounts::Covers;
use crate::{Channel, CommandId, Context, Ending, Error, Order, Poll, Report, sockets, streams};

const ORDERS_AT_ONCE: usize = 256;

pub struct Init<'a> {
    pub supervisor: &'a Channel<Report, Order>,
    pub confinement: Confinement<'a>,
    pub first: Command,
    pub others: Vec<Command>,
    /// In `full` isolation.
    pub covers: Option<Covers<'a>>,
    pub broker: Arc<Broker>,
    pub socket_requests: Option<sockets::Requests>,
    /// Our own handle on the first command's terminal.
    pub terminal: Option<OwnedFd>,
    /// The ends of further commands, for which the supervisor has had no room yet.
    pub unsent: VecDeque<Report>,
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
    /// Serves until the first command ends.
    pub fn serve(&mut self) -> Result<Ending, Error> {
        let children = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC)
            .step("watch for children")?;
        let mut mount_table = None;
        if self.covers.is_some() {
            mount_table = Some(File::open("/proc/self/mountinfo").step("watch the mounts")?);
        }
        loop {
            for event in self.wait(mount_table.as_ref(), &children)? {
                match event {
                    Event::MountsChanged => self.restore_guards()?,
                    Event::FromChild(id) => self.hear_child(id)?,
                    Event::Order => self.hear_supervisor()?,
                    Event::RoomForReports => self.send_ends(),
                    Event::SocketRequest => self.answer_socket_request(),
                    Event::ChildChanged => {
                        children.read_signal().step("watch for children")?;
                        if let Some(ending) = self.reap()? {
                            self.send_ends();
                            if self.broker.retire().unwrap_or_else(|| is_traceless(self.first.pid))
                            {
                                self.notify(&Report::Traceless);
                            }
                            return Ok(ending);
                        }
                    }
                }
            }
            self.others.retain_mut(|command| {
                let Some(ending) = command.enforce_deadline() else { return true };
                self.unsent.push_back(Report::Ended(command.id, ending));
                false
            });
            if let Some(ending) = self.first.enforce_deadline() {
                self.send_ends();
                self.broker.retire();
                return Ok(ending);
            }
        }
    }

    fn wait(&self, mount_table: Option<&File>, children: &SignalFd) -> Result<Vec<Event>, Error> {
        let commands = || iter::once(&self.first).chain(&self.others);
        let mut poll = Poll::default();
        poll.add(mount_table.map(File::as_fd), PollFlags::PRI, Event::MountsChanged);
        for command in commands() {
            poll.readable(command.channel.as_ref(), Event::FromChild(command.id));
        }
        poll.readable(Some(self.supervisor), Event::Order);
        if !self.unsent.is_empty() {
            poll.add(Some(self.supervisor.as_fd()), PollFlags::OUT, Event::RoomForReports);
        }
        poll.readable(self.socket_requests.as_ref(), Event::SocketRequest);
        poll.readable(Some(children), Event::ChildChanged);
        poll.wait(commands().filter_map(|command| command.deadline).min()).step("wait in init")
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

    fn obey(&mut self, order: Order, descriptors: Vec<OwnedFd>) -> Result<(), Error> {
        match order {
            Order::Start => self.first.release(),
            Order::Spawn { command, words } => match self.spawn(command, &words, descriptors) {
                Ok(command) => self.others.push(command),
                Err(error) => self.unsent.push_back(Report::Ended(command, Ending::Failed(error))),
            },
            Order::Signal { command, number } => {
                // A terminal sends these to the whole job.
                let whole_group =
                    matches!(number, libc::SIGINT | libc::SIGQUIT | libc::SIGHUP | libc::SIGTSTP);
                if let Some(command) = self.command(command) {
                    command.signal(number, whole_group);
                }
            }
            Order::Continue { foreground } => {
                if foreground {
                    self.bring_to_foreground();
                }
                self.first.signal(libc::SIGCONT, true);
            }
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
        }
        Ok(())
    }

    fn spawn(
        &self,
        id: CommandId,
        words: &[OsString],
        descriptors: Vec<OwnedFd>,
    ) -> Result<Command, Error> {
        let streams = streams::of_further_command(descriptors)?;
        let child =
            Child { words, streams: Some(&streams), foreground: None, rpc: None, is_held: false };
        if id == CommandId::FIRST || self.others.iter().any(|command| command.id == id) {
            return Err(Error::new("another command has this number"));
        }
        Command::start(id, None, &self.confinement, &child)
    }

    fn command(&mut self, id: CommandId) -> Option<&mut Command> {
        iter::once(&mut self.first).chain(&mut self.others).find(|command| command.id == id)
    }

    fn hear_child(&mut self, id: CommandId) -> Result<(), Error> {
        if let Some(command) = self.command(id)
            && let Some(listener) = command.hear()?
        {
            broker::serve(self.broker.clone(), listener).step("start the broker")?;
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

    /// Hands the terminal over, unless the command has it already or has passed it on.
    fn bring_to_foreground(&self) {
        if let Some(terminal) = &self.terminal
            && tcgetpgrp(terminal) == Ok(process::getpid())
        {
            let _ = tcsetpgrp(terminal, self.first.pid);
        }
    }

    /// Returns the first command's end, if it has come.
    fn reap(&mut self) -> Result<Option<Ending>, Error> {
        let broker = self.broker.clone();
        let Some(_leave) = broker.leave_to_wait() else { return Ok(None) };
        // That command is a child until this returns its end, so there is always one to wait for.
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        while let Some((pid, status)) = process::wait(options).step("wait for the command")? {
            if let Some(number) = status.stopping_signal() {
                // A child that asked to be traced has us for its tracer, and `execve` sends it SIGTRAP.
                let pending = if number == libc::SIGTRAP { 0 } else { number };
                if detach(pid.as_raw_pid(), pending).is_err() && pid == self.first.pid {
                    self.notify(&Report::Stopped(number));
                }
            } else if pid == self.first.pid {
                return self.first.ending(status).map(Some);
            } else if let Some(index) = self.others.iter().position(|other| other.pid == pid) {
                let mut command = self.others.swap_remove(index);
                let ending = command.ending(status)?;
                self.unsent.push_back(Report::Ended(command.id, ending));
            }
        }
        Ok(None)
    }

    /// Never waits for the supervisor, which may be stopped or waiting for us: the clock must run.
    fn notify(&self, report: &Report) {
        let _ = self.supervisor.try_send(report, &[]);
    }

    fn send_ends(&mut self) {
        while let Some(report) = self.unsent.front()
            && self.supervisor.try_send(report, &[]).is_ok()
        {
            self.unsent.pop_front();
        }
    }
}

fn newest_pid() -> Option<u32> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
}

fn is_traceless(first: rustix::process::Pid) -> bool {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN);
    usage.is_ok_and(|it| it.block_writes() == 0) && newest_pid() == Some(first.as_raw_pid() as u32)
}
