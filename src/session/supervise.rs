//! A live sandbox: its signals, terminal, guards and services, from the start to the end.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, raise};
use nix::unistd::Pid;
use sandbox_confine::{Channel, CommandId, Context, Ending, Error, Order, Poll, Report, Sandbox};
use sandbox_policy::Plan;
use sandbox_policy::guarantee::{Conditions, gaps};
use sandbox_policy::plan::GuardKind;

use super::caches::Caches;
use super::cgroup::Cgroup;
use super::layers::Layer;
use super::signals::Signals;
use super::terminal::Console;
use super::watch::Watch;
use super::{Ended, Event, Notice, Outcome, Request, level, program, rpc};
use crate::hold::Holds;
use crate::state::State;
use crate::text::say;

/// How many notices about paths [`Session::wait`] prints.
const MAX_NOTICES: usize = 20;

/// Dropping it kills everything inside.
pub struct Session<'a> {
    pub(super) plan: &'a Plan,
    pub(super) conditions: Conditions,
    pub(super) layers: Vec<Layer>,
    pub(super) sandbox: Sandbox,
    /// The program of each command that has not ended.
    pub(super) programs: Vec<(CommandId, OsString)>,
    pub(super) is_held: bool,
    /// Whether the user, and not the command itself, asked for the stop that is under way.
    pub(super) is_stop_asked: bool,
    /// What has happened and has not been told.
    pub(super) events: VecDeque<Event>,
    pub(super) console: Console,
    pub(super) watch: Watch<'a>,
    pub(super) holds: Holds<'a>,
    pub(super) state: State<'a>,
    pub(super) keeper: super::keep::Keeper,
    pub(super) rpc: rpc::Service,
    pub(super) network: Option<sandbox_net::Service>,
    pub(super) cgroup: Option<Cgroup>,
    pub(super) _caches: Option<Caches>,
    /// Last, so that no signal can end us before the rest is cleared up.
    pub(super) signals: Signals,
}

/// Ends a session from another thread.
pub struct Remote(Channel<Order, Report>);

enum Source {
    Watch,
    Holds,
    State,
    Signal,
    Terminal,
    Init,
    Rpc(rpc::Door),
}

impl Session<'_> {
    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    /// Init's process id on the host, while it lives. The commands are its children.
    pub fn init(&self) -> Option<Pid> {
        self.sandbox.init()
    }

    pub fn remote(&self) -> io::Result<Remote> {
        self.sandbox.control.try_clone().map(Remote)
    }

    /// What comes of it is told as an [`Event`].
    pub fn request(&mut self, request: Request) {
        match request {
            Request::Start if self.is_held => {
                self.is_held = false;
                self.order(&Order::Start);
            }
            Request::Start => {}
            Request::Signal { command, number } => self.order(&Order::Signal { command, number }),
            Request::Spawn { command, words, streams } => {
                let program = words.first().cloned().unwrap_or_default();
                let streams = streams.each_ref().map(AsFd::as_fd);
                let sent = if self.programs.iter().any(|(known, _)| *known == command) {
                    Err(Error::new("another command has this number"))
                } else {
                    let order = Order::Spawn { command, words };
                    self.sandbox.control.send(&order, &streams).step("send the command to init")
                };
                match sent {
                    Ok(()) => self.programs.push((command, program)),
                    Err(error) => self.events.push_back(Event::CommandEnded(command, Err(error))),
                }
            }
        }
    }

    /// Serves the sandbox until there is something to tell.
    pub fn next_event(&mut self) -> Event {
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            if let Some(outcome) = self.serve_once().transpose() {
                let ended = self.finish(outcome);
                self.events.push_back(Event::Ended(ended));
            }
        }
    }

    /// Serves the sandbox to its end, and prints its notices. On a terminal they wait for the end,
    /// since the command may be drawing there.
    pub fn wait(mut self) -> Result<Ended, Error> {
        self.request(Request::Start);
        let (mut told, mut waiting, must_wait) =
            (BTreeSet::new(), Vec::new(), io::stderr().is_terminal());
        loop {
            match self.next_event() {
                Event::Notice(notice) => {
                    let mut text = notice.to_string();
                    if notice.can_flood() {
                        if told.len() > MAX_NOTICES || !told.insert(text.clone()) {
                            continue;
                        } else if told.len() > MAX_NOTICES {
                            text += " (further paths are dealt with in silence)";
                        }
                    }
                    if must_wait { waiting.push(text) } else { say(text) }
                }
                Event::CommandEnded(..) => {}
                Event::Ended(ended) => {
                    waiting.into_iter().for_each(say);
                    return ended;
                }
            }
        }
    }

    /// Waits for something to do, and does it. Returns the first command's outcome, if that came.
    fn serve_once(&mut self) -> Result<Option<Outcome>, Error> {
        let mut poll = Poll::default();
        poll.readable(self.watch.events(), Source::Watch);
        poll.readable(Some(&self.signals.queue), Source::Signal);
        for (fd, flags) in self.console.sources() {
            poll.add(Some(fd), flags, Source::Terminal);
        }
        poll.readable(Some(&self.sandbox.control), Source::Init);
        for (fd, door) in self.rpc.unused_doors() {
            poll.readable(fd, Source::Rpc(door));
        }
        let deadlines = [
            self.watch.deadline(),
            self.console.deadline(),
            Some(self.holds.deadline()),
            self.state.deadline(),
        ];
        let deadline = deadlines.into_iter().flatten().min();
        let mut ready = poll.wait(deadline).step("wait for the command")?;
        if ready.is_empty() {
            ready.push(Source::Terminal);
        }
        if self.watch.is_due() {
            ready.push(Source::Watch);
        }
        if self.holds.deadline() <= Instant::now() {
            ready.push(Source::Holds);
        }
        if self.state.deadline().is_some_and(|due| due <= Instant::now()) {
            ready.push(Source::State);
        }
        for source in ready {
            match source {
                Source::Watch => {
                    let control = &self.sandbox.control;
                    self.watch.update(&mut self.holds, &|order| drop(control.send(order, &[])))?;
                    self.pass_on_orders();
                }
                Source::Holds => {
                    self.holds.check();
                    self.pass_on_orders();
                }
                Source::State => {
                    self.state.look();
                    for text in std::mem::take(&mut self.state.notices) {
                        self.notify(Notice::State(text));
                    }
                }
                Source::Signal => self.forward_signals()?,
                Source::Terminal => {
                    if !self.console.pump() {
                        self.signal(libc::SIGHUP);
                    }
                }
                Source::Init => {
                    if let Some(outcome) = self.hear_init()? {
                        return Ok(Some(outcome));
                    }
                }
                Source::Rpc(door) => {
                    self.rpc.open(door, &self.console, (self.plan, self.conditions.level));
                    if self.rpc.is_used() {
                        // From now on we may write files for the command.
                        self.holds.idleness().source = None;
                    }
                }
            }
        }
        Ok(None)
    }

    fn pass_on_orders(&mut self) {
        for (order, descriptor) in self.holds.orders.drain(..) {
            // If init is gone, its last report says why.
            let _ =
                self.sandbox.control.send(&order, descriptor.as_ref().map(AsFd::as_fd).as_slice());
        }
    }

    fn hear_init(&mut self) -> Result<Option<Outcome>, Error> {
        match self.sandbox.receive()?.0 {
            Report::Ended(CommandId::FIRST, ending) => {
                return self.outcome(CommandId::FIRST, ending).map(Some);
            }
            Report::Ended(command, ending) => {
                let outcome = self.outcome(command, ending);
                self.events.push_back(Event::CommandEnded(command, outcome));
            }
            Report::Stopped(number) => self.follow_stop(number),
            Report::Guarded(path) => {
                let path = PathBuf::from(path);
                match self.plan.covers().get(&path).map(|guard| guard.kind) {
                    // The line at the end names what is held.
                    Some(GuardKind::Hold) => {}
                    None if self.holds.covers(&path) || path.ends_with(".git/config") => {}
                    Some(kind) => self.notify(Notice::GuardRestored { path, kind }),
                    None => self.notify(Notice::GuardedFromNow(path)),
                }
            }
            Report::Activity(number) => self.holds.idleness().sample(number),
            Report::Traceless => self.holds.note_traceless(),
            Report::MemoryClosed => self.notify(Notice::MemoryClosed),
            Report::Ready => {}
        }
        Ok(None)
    }

    fn outcome(&mut self, command: CommandId, ending: Ending) -> Result<Outcome, Error> {
        let ended = self.programs.extract_if(.., |(known, _)| *known == command).next();
        let (_, program) = ended.ok_or_else(|| Error::new("init spoke out of turn"))?;
        match ending {
            Ending::Exited(exit) => Ok(Outcome { exit, ..Outcome::default() }),
            Ending::CannotExecute(errno) => {
                Err(program::explain(self.plan, &program, Errno::from_raw(errno)))
            }
            Ending::Failed(error) => Err(level::with_remedy(error)),
        }
    }

    /// The last look at the guards and the end of the services, once nothing runs any more.
    fn finish(&mut self, outcome: Result<Outcome, Error>) -> Result<Ended, Error> {
        if self.programs.iter().any(|(command, _)| *command == CommandId::FIRST) {
            self.sandbox.stop();
        }
        self.console.finish();
        let watched = self.watch.finish(&mut self.holds);
        let held = self.finish_holds();
        if let Some(limit) = &self.plan.limits().memory
            && self.cgroup.as_ref().is_some_and(Cgroup::has_killed_for_memory)
        {
            self.notify(Notice::OutOfMemory(limit.origin.clone()));
        }
        self.sandbox.end();
        self.rpc.close();
        let kept = self.keeper.tell();

        let mut outcome = Outcome { kept, ..outcome? };
        watched?;
        (outcome.blocked, outcome.held) = held?;
        if let Some(peak) = self.cgroup.as_ref().and_then(Cgroup::peak_memory) {
            outcome.exit.peak_memory_bytes = peak;
        }
        Ok(Ended {
            outcome,
            conditions: self.conditions,
            layers: self.layers.clone(),
            gaps: gaps(self.plan, &self.conditions),
            refusals: self.network.take().map(sandbox_net::Service::finish).unwrap_or_default(),
        })
    }

    fn forward_signals(&mut self) -> Result<(), Error> {
        while let Some(signal) = self.signals.queue.read_signal().step("read signals")? {
            match signal.ssi_signo as i32 {
                libc::SIGWINCH => self.console.resize(),
                libc::SIGCONT => {
                    self.order(&Order::Continue { foreground: self.console.resume(false) });
                }
                number => {
                    self.is_stop_asked |= number == libc::SIGTSTP;
                    self.signal(number);
                }
            }
        }
        Ok(())
    }

    /// The command has stopped. Our caller's shell can only see that if we stop too.
    fn follow_stop(&mut self, number: i32) {
        let wants_terminal = matches!(number, libc::SIGTTIN | libc::SIGTTOU);
        if wants_terminal && self.console.resume(true) {
            return self.order(&Order::Continue { foreground: true });
        }
        if !std::mem::take(&mut self.is_stop_asked) && !self.console.has_terminal() {
            return;
        }
        // Only a key that the user pressed may stop the other processes of our job.
        let whole_job = self.console.suspend();
        let signal = if wants_terminal { Signal::SIGTTIN } else { Signal::SIGTSTP };
        let _ = if whole_job { kill(Pid::from_raw(0), signal) } else { raise(signal) };
        if let Ok(mask) = SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_UNBLOCK) {
            let _ = mask.thread_set_mask();
        }
        // With no shell above us the kernel discards the stop, and nobody will ever continue us.
        let foreground = self.console.resume(false);
        if wants_terminal && !foreground && !self.signals.were_continued() {
            self.signal(libc::SIGHUP);
        }
        self.order(&Order::Continue { foreground });
    }

    fn signal(&self, number: i32) {
        self.order(&Order::Signal { command: CommandId::FIRST, number });
    }

    fn order(&self, order: &Order) {
        // If init is gone, its last report says why.
        let _ = self.sandbox.control.send(order, &[]);
    }

    fn notify(&mut self, notice: Notice) {
        self.events.push_back(Event::Notice(notice));
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.sandbox.end();
        self.console.finish();
        self.rpc.close();
    }
}

impl Remote {
    /// Kills the first command, and so ends the run.
    pub fn kill(&self) {
        let order = Order::Signal { command: CommandId::FIRST, number: libc::SIGKILL };
        // This fails only if the run is over.
        let _ = self.0.send(&order, &[]);
    }
}
