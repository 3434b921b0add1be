//! A live sandbox: its signals, terminal, guards and services, from the start to the end.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use sandbox_confine::{Channel, CommandId, Context, Ending, Error, Order, Poll, Report, Sandbox};
use sandbox_policy::Plan;
use sandbox_policy::guarantee::{Conditions, gaps};
use sandbox_policy::plan::GuardKind;
use sandbox_sys::close::ClosedLater;

use super::caches::Caches;
use super::cgroup::Cgroup;
use super::control::{self, Control};
use super::layers::Layer;
use super::net::Network;
use super::signals::{Signals, is_for_job, yield_to};
use super::terminal::Console;
use super::watch::Watch;
use super::{Ended, Notice, Outcome, level, program, rpc};
use crate::audit::Audit;
use crate::hold::Holds;
use crate::state::State;
use crate::text::say;

/// How many notices about paths [`Session::wait`] prints.
const MAX_NOTICES: usize = 20;

/// Dropping it kills everything inside.
pub struct Session<'a> {
    /// With what the user has granted since the start.
    pub(super) plan: Cow<'a, Plan>,
    pub(super) conditions: Conditions,
    pub(super) layers: Vec<Layer>,
    pub(super) sandbox: Sandbox,
    /// The first command, if there is one.
    pub(super) command: &'a [OsString],
    pub(super) is_held: bool,
    /// Whether init has reported the end.
    pub(super) has_ended: bool,
    /// Whether the user, and not the command itself, asked for the stop that is under way.
    pub(super) is_stop_asked: bool,
    /// Init's reports that came while we waited for another.
    pub(super) unheard: VecDeque<(Report, Vec<OwnedFd>)>,
    /// What has happened and has not been told.
    pub(super) notices: Vec<Notice>,
    pub(super) console: Console,
    pub(super) watch: Watch<'a>,
    pub(super) holds: Holds<'a>,
    pub(super) state: State<'a>,
    pub(super) keeper: super::keep::Keeper,
    pub(super) rpc: rpc::Service,
    pub(super) network: Network,
    pub(super) audit: Audit,
    pub(super) cgroup: Option<Cgroup>,
    pub(super) _caches: Option<Caches>,
    pub(super) control: Option<Control<'a>>,
    /// After all that has a file open in the sandbox.
    pub(super) _mounts: ClosedLater,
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
    Control(control::Event),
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

    /// Serves the sandbox to its end, and prints its notices. On a terminal they wait for the end,
    /// since the command may be drawing there.
    pub fn wait(mut self) -> Result<Ended, Error> {
        self.announce()?;
        if self.is_held {
            self.order(&Order::Start);
        }
        let must_wait = io::stderr().is_terminal();
        let (mut told, mut waiting, mut ended) = (BTreeSet::new(), Vec::new(), None);
        loop {
            for notice in self.notices.drain(..) {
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
            if let Some(ended) = ended {
                waiting.into_iter().for_each(say);
                return ended;
            }
            ended = self.serve_once().transpose().map(|outcome| self.finish(outcome));
        }
    }

    /// Waits for something to do, and does it. Returns the first command's outcome, if that came.
    fn serve_once(&mut self) -> Result<Option<Outcome>, Error> {
        while let Some(report) = self.unheard.pop_front() {
            if let Some(outcome) = self.hear_init(report)? {
                return Ok(Some(outcome));
            }
        }
        self.with_control(Self::attend_clients);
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
        if let Some(control) = &self.control {
            control.watch(&mut poll, Source::Control);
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
                    self.control.iter_mut().for_each(Control::stay_listed);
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
                    if let Some(outcome) = self.hear_init(self.sandbox.receive()?)? {
                        return Ok(Some(outcome));
                    }
                }
                Source::Control(event) => {
                    self.with_control(|it, control| it.on_control(control, event))
                }
                Source::Rpc(door) => {
                    self.rpc.open(door, &self.console, (&self.plan, self.conditions.level));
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

    fn hear_init(
        &mut self,
        (report, mut descriptors): (Report, Vec<OwnedFd>),
    ) -> Result<Option<Outcome>, Error> {
        match report {
            Report::Ended(CommandId::FIRST, ending) => {
                self.has_ended = true;
                return self.outcome(self.command, ending).map(Some);
            }
            Report::Ended(id, ending) => {
                self.with_control(|it, control| it.command_ended(control, id, ending))
            }
            Report::Started(id) => {
                self.with_control(|_, control| {
                    Self::command_started(control, id, descriptors.pop())
                });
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
            Report::Ready | Report::Granted(_) => {}
        }
        Ok(None)
    }

    pub(super) fn outcome(&self, words: &[OsString], ending: Ending) -> Result<Outcome, Error> {
        let program = words.first().cloned().unwrap_or_default();
        match ending {
            Ending::Exited(exit) => Ok(Outcome { exit, ..Outcome::default() }),
            Ending::CannotExecute(errno) => {
                Err(program::explain(&self.plan, &program, Errno::from_raw(errno)))
            }
            Ending::Failed(error) => Err(level::with_remedy(error)),
        }
    }

    /// The last look at the guards and the end of the services, once nothing runs any more.
    fn finish(&mut self, outcome: Result<Outcome, Error>) -> Result<Ended, Error> {
        if !self.has_ended {
            self.sandbox.stop();
        }
        self.with_control(Self::end_commands);
        self.network.wind_down();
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
            gaps: gaps(&self.plan, &self.conditions),
            refusals: self.network.finish(),
        })
    }

    fn forward_signals(&mut self) -> Result<(), Error> {
        while let Some(number) = self.signals.next()? {
            match number {
                libc::SIGWINCH => self.console.resize(),
                libc::SIGCONT => {
                    self.order(&Order::Continue { foreground: self.console.resume(false) });
                }
                libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM
                    if self.command.is_empty() =>
                {
                    self.order(&Order::Stop);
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
        yield_to(signal);
        // With no shell above us the kernel discards the stop, and nobody will ever continue us.
        let foreground = self.console.resume(false);
        if wants_terminal && !foreground && !self.signals.were_continued() {
            self.signal(libc::SIGHUP);
        }
        self.order(&Order::Continue { foreground });
    }

    fn signal(&self, number: i32) {
        self.order(&Order::Signal {
            command: CommandId::FIRST,
            number,
            to_group: is_for_job(number),
        });
    }

    pub(super) fn order(&self, order: &Order) {
        // If init is gone, its last report says why.
        let _ = self.sandbox.control.send(order, &[]);
    }

    fn notify(&mut self, notice: Notice) {
        self.notices.push(notice);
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
        let order =
            Order::Signal { command: CommandId::FIRST, number: libc::SIGKILL, to_group: false };
        // This fails only if the run is over.
        let _ = self.0.send(&order, &[]);
    }
}
