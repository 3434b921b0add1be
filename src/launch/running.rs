//! The supervisor's side of a run: signals, the terminal, the watch on guards, and the end.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use sandbox_policy::Plan;

use super::basic::changes::Before;
use super::cgroup::Cgroup;
use super::channel::{Channel, Order, Report};
use super::error::{Context, Error};
use super::events::Events;
use super::guarantee::Conditions;
use super::terminal::{self, Console};
use super::watch::Watch;
use super::{Inside, Job, Outcome, program};

/// A sandbox that has been built. Dropping it kills everything inside.
pub struct Running<'a> {
    pub conditions: Conditions,
    /// For whoever serves the RPC, unless the plan has it off.
    pub rpc: Option<RpcSockets>,
    /// Present if the job was held.
    pub inside: Option<Inside>,
    pub console: Console,
    plan: &'a Plan,
    program: OsString,
    held: bool,
    /// Whether the user, and not the command itself, asked for the stop that is under way.
    stop_asked: bool,
    /// Present in `basic` isolation.
    before: Option<Before<'a>>,
    parts: Parts,
}

pub struct RpcSockets {
    /// What `$SANDBOX_RPC_SOCKET` connects to.
    pub listener: UnixListener,
    /// The other end of `$SANDBOX_RPC_FD`.
    pub pair: UnixStream,
}

/// Work that starts only when one of its descriptors first has something to read.
pub struct Trigger<'a> {
    pub descriptors: Vec<OwnedFd>,
    /// Gets the descriptors back. It must not block.
    pub action: Box<dyn FnOnce(Vec<OwnedFd>) + 'a>,
}

/// What the supervisor keeps from before the fork.
pub(super) struct Parts {
    pub init: Pid,
    pub control: Channel,
    pub signals: Signals,
    pub cgroup: Option<Cgroup>,
    pub rpc: Option<UnixStream>,
    pub inside: Option<Inside>,
    pub terminal: Option<terminal::Request>,
}

enum Event {
    Watch,
    Signal,
    Terminal,
    Report,
    Trigger(usize),
}

impl<'a> Running<'a> {
    /// Waits until init has built the sandbox.
    pub(super) fn attach(
        plan: &'a Plan,
        job: &Job,
        conditions: Conditions,
        before: Option<Before<'a>>,
        mut parts: Parts,
    ) -> Result<Self, Error> {
        let mut handles = match parts.receive()? {
            (Report::Ready, handles) => handles.into_iter(),
            (Report::Failed(error), _) => return Err(error),
            _ => return Err(Error::new("init spoke out of turn")),
        };
        let mut next = || handles.next().ok_or(Errno::EMFILE).step("receive descriptors from init");
        let console = match parts.terminal.take() {
            Some(request) => {
                Console::relay(request, next()?, &job.streams).step("relay the terminal")?
            }
            None => Console::default(),
        };
        let rpc = parts
            .rpc
            .take()
            .map(|pair| Ok::<_, Error>(RpcSockets { listener: next()?.into(), pair }))
            .transpose()?;
        Ok(Self {
            conditions,
            rpc,
            inside: parts.inside.take(),
            console,
            plan,
            program: job.command.first().cloned().unwrap_or_default(),
            held: job.hold,
            stop_asked: false,
            before,
            parts,
        })
    }

    /// Init's process id on the host. The command is its child.
    pub fn init(&self) -> Pid {
        self.parts.init
    }

    /// A way for another thread to kill the command, and so to end the run.
    pub fn killer(&self) -> std::io::Result<impl Fn() + Send + use<>> {
        let control = self.parts.control.try_clone()?;
        Ok(move || drop(control.send(&Order::Signal(libc::SIGKILL), &[])))
    }

    /// Lets a held command start.
    pub fn release(&mut self) {
        if std::mem::take(&mut self.held) {
            self.order(&Order::Start);
        }
    }

    /// Supervises the command to its end. When this returns, nothing that it started is alive.
    pub fn wait(mut self, triggers: Vec<Trigger>) -> Result<Outcome, Error> {
        self.release();
        let mut watch = Watch::new(self.plan);
        let ended = self.supervise(&mut watch, triggers);
        if ended.is_err() {
            self.parts.end();
        }
        self.console.finish();
        let blocked = watch.finish();
        let changed = self.before.take().map(Before::report).unwrap_or_default();
        self.parts.cgroup.iter().for_each(|cgroup| cgroup.report(&self.plan.limits));
        let mut outcome = ended?;
        outcome.blocked = blocked?;
        outcome.changed = changed;
        outcome.peak_memory_bytes = self
            .parts
            .cgroup
            .as_ref()
            .and_then(Cgroup::peak_memory)
            .unwrap_or(outcome.peak_memory_bytes);
        Ok(outcome)
    }

    fn supervise(&mut self, watch: &mut Watch, triggers: Vec<Trigger>) -> Result<Outcome, Error> {
        let mut triggers: Vec<_> = triggers.into_iter().map(Some).collect();
        loop {
            let mut events = Events::new();
            events.readable(watch.events(), Event::Watch);
            events.readable(Some(&self.parts.signals.queue), Event::Signal);
            for (fd, flags) in self.console.sources() {
                events.add(Some(fd), flags, Event::Terminal);
            }
            events.readable(Some(&self.parts.control), Event::Report);
            for (index, trigger) in triggers.iter().enumerate() {
                trigger
                    .iter()
                    .flat_map(|trigger| &trigger.descriptors)
                    .for_each(|fd| events.readable(Some(fd), Event::Trigger(index)));
            }
            let deadline = watch.deadline().into_iter().chain(self.console.deadline()).min();
            let mut events = events.wait(deadline).step("wait for the command")?;
            events.extend(events.is_empty().then_some(Event::Terminal));
            events.extend(watch.is_due().then_some(Event::Watch));
            for event in events {
                match event {
                    Event::Watch => watch.update()?.iter().for_each(|order| self.order(order)),
                    Event::Signal => self.forward_signal()?,
                    Event::Terminal => {
                        if !self.console.pump() {
                            self.order(&Order::Signal(libc::SIGHUP));
                        }
                    }
                    Event::Report => match self.parts.receive()?.0 {
                        Report::Ended(outcome) => return Ok(outcome),
                        Report::Failed(error) => return Err(error),
                        Report::CannotExecute(errno) => {
                            return Err(program::explain(
                                self.plan,
                                &self.program,
                                Errno::from_raw(errno),
                            ));
                        }
                        Report::Stopped(number) => self.follow_stop(number),
                        Report::Guarded(path) => watch.report_guarded(Path::new(&path)),
                        Report::Ready | Report::Filtered => {}
                    },
                    Event::Trigger(index) => {
                        if let Some(Trigger { descriptors, action }) = triggers[index].take() {
                            action(descriptors);
                        }
                    }
                }
            }
        }
    }

    fn forward_signal(&mut self) -> Result<(), Error> {
        while let Some(signal) = self.parts.signals.queue.read_signal().step("read signals")? {
            match signal.ssi_signo as i32 {
                libc::SIGWINCH => self.console.resize(),
                libc::SIGCONT => {
                    self.order(&Order::Continue { foreground: self.console.resume(false) })
                }
                number => {
                    self.stop_asked |= number == libc::SIGTSTP;
                    self.order(&Order::Signal(number));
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
        if !std::mem::take(&mut self.stop_asked) && !self.console.has_terminal() {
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
        if wants_terminal && !foreground && !self.parts.signals.were_continued() {
            self.order(&Order::Signal(libc::SIGHUP));
        }
        self.order(&Order::Continue { foreground });
    }

    fn order(&self, order: &Order) {
        // If init is gone, its last report says why.
        let _ = self.parts.control.send(order, &[]);
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.parts.end();
        self.console.finish();
    }
}

impl Parts {
    fn receive(&self) -> Result<(Report, Vec<OwnedFd>), Error> {
        let report = self.control.receive().step("hear from init")?;
        report.ok_or(Error::new("the sandbox's init was killed, and the command with it"))
    }

    /// Makes init end everything, if it has not, and waits for it.
    fn end(&mut self) {
        let init = std::mem::replace(&mut self.init, Pid::from_raw(0));
        if init.as_raw() != 0 {
            let _ = rustix::net::shutdown(&self.control, rustix::net::Shutdown::Both);
            while waitpid(init, None) == Err(Errno::EINTR) {}
        }
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.end();
    }
}

/// The signals that we pass on, blocked and read from a descriptor for the length of the run.
pub(super) struct Signals {
    queue: SignalFd,
    before: SigSet,
}

impl Signals {
    pub fn block() -> Result<Self, Error> {
        use Signal::*;
        let set = SigSet::from_iter([
            SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH,
        ]);
        let queue = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
            .step("take over signals")?;
        Ok(Self {
            queue,
            before: set.thread_swap_mask(SigmaskHow::SIG_BLOCK).step("take over signals")?,
        })
    }

    /// Takes a pending SIGCONT.
    fn were_continued(&self) -> bool {
        let queue = SignalFd::with_flags(
            &Signal::SIGCONT.into(),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        );
        queue.and_then(|queue| queue.read_signal()).map_or(true, |signal| signal.is_some())
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let _ = self.before.thread_set_mask();
    }
}
