//! One child of init, from its start to its end.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitStatus};
use sandbox_sys::process::{kill, spawn_copy, spawn_in_place};

use crate::child::{self, Child, Confinement};
use crate::message::{ChildReport, Release};
use crate::{Channel, CommandId, Context, Ending, Error, Exit, Level, family};

/// How long a command that timed out has between SIGTERM and SIGKILL, and then to be gone.
const GRACE: Duration = Duration::from_secs(1);

pub struct Command {
    pub id: CommandId,
    pub pid: Pid,
    /// Open until the child has become the command.
    pub channel: Option<Channel<Release, ChildReport>>,
    /// Why the child could not become the command, if it has reported that.
    pub failure: Option<Ending>,
    /// The master of a further command's terminal, until the supervisor has it.
    pub master: Option<OwnedFd>,
    timeout: Option<Duration>,
    started: Instant,
    /// The clock is here and not in the supervisor, which stops when the command does.
    pub deadline: Option<Instant>,
    timed_out: bool,
    is_killed: bool,
}

impl Command {
    pub fn start(id: CommandId, confinement: &Confinement, child: &Child) -> Result<Self, Error> {
        let (channel, to_init) = Channel::pair().step("make a channel to the child")?;
        let started = Instant::now();
        let body = || child::main(confinement, child, &to_init);
        // We can wait for the exec only if the child will not wait for us, and nothing can kill it.
        let is_alone = id == CommandId::FIRST && confinement.spec.level() == Level::Full;
        let mut starting = family::starting();
        let pid =
            if is_alone && !child.is_held { spawn_in_place(&body) } else { spawn_copy(&body) };
        let pid = Pid::from_raw(pid.step("start the child")?.as_raw());
        starting.extend(pid.filter(|_| id != CommandId::FIRST).map(Pid::as_raw_pid));
        let timeout =
            confinement.spec.limits.timeout.into_iter().chain(child.program.timeout).min();
        Ok(Self {
            id,
            pid: pid.ok_or_else(|| Error::new("the child has no process id"))?,
            channel: Some(channel),
            failure: None,
            master: None,
            timeout,
            started,
            deadline: timeout.filter(|_| !child.is_held).and_then(|it| started.checked_add(it)),
            timed_out: false,
            is_killed: false,
        })
    }

    pub fn release(&mut self) {
        self.started = Instant::now();
        self.deadline = self.timeout.map(|timeout| self.started + timeout);
        if let Some(channel) = &self.channel {
            // A child that is gone shows when it is reaped.
            let _ = channel.send(&Release, &[]);
        }
    }

    /// Takes one message from the child, and returns its filter's listener if that is the message.
    pub fn hear(&mut self) -> Result<Option<OwnedFd>, Error> {
        let Some(channel) = &self.channel else { return Ok(None) };
        match channel.receive().step("hear from the child")? {
            Some((ChildReport::Filtered, mut descriptors)) => {
                return match descriptors.pop() {
                    None => Err(Error::new("the broker has no room for a descriptor")),
                    listener => Ok(listener),
                };
            }
            Some((ChildReport::GaveUp(failure), _)) => self.failure = Some(failure),
            None => self.forget_start(),
        }
        self.channel = None;
        Ok(None)
    }

    fn forget_start(&self) {
        family::starting().retain(|&pid| pid != self.pid.as_raw_pid());
    }

    pub fn signal(&mut self, number: i32, whole_group: bool) {
        let pid = self.pid.as_raw_pid();
        // The command may have left its group; it must get the signal all the same.
        let is_in_group = process::getpgid(Some(self.pid)) == Ok(self.pid);
        // It is our child and not yet reaped, so this fails only for a number that is no signal.
        let _ = kill(if whole_group && is_in_group { -pid } else { pid }, number);
        if number == libc::SIGKILL && !self.is_killed {
            (self.is_killed, self.deadline) = (true, Some(Instant::now() + GRACE));
            self.kill_the_rest();
        }
    }

    /// A further command leads a session.
    fn kill_the_rest(&self) {
        let session = self.pid.as_raw_pid();
        match self.id {
            CommandId::FIRST => family::signal_all(Signal::KILL),
            _ => family::signal(Signal::KILL, |it| it.session == session),
        }
    }

    /// Returns its end if it was killed and is still there, as a tracer can have it.
    pub fn enforce_deadline(&mut self) -> Option<Ending> {
        self.deadline.filter(|deadline| *deadline <= Instant::now())?;
        if self.is_killed {
            return Some(self.exit(None, Some(libc::SIGKILL)));
        }
        self.signal(if self.timed_out { libc::SIGKILL } else { libc::SIGTERM }, true);
        self.signal(libc::SIGCONT, true);
        (self.timed_out, self.deadline) = (true, Some(Instant::now() + GRACE));
        None
    }

    fn exit(&self, exit_code: Option<i32>, signal: Option<i32>) -> Ending {
        let (timed_out, wall_seconds) = (self.timed_out, self.started.elapsed().as_secs_f64());
        Ending::Exited(Exit { exit_code, signal, timed_out, wall_seconds, ..Exit::default() })
    }

    /// How it ended, once it has been reaped with `status`.
    pub fn ending(&mut self, status: WaitStatus) -> Ending {
        self.forget_start();
        if self.timed_out || self.is_killed {
            self.kill_the_rest();
        }
        self.failure.take().unwrap_or(self.exit(status.exit_status(), status.terminating_signal()))
    }
}
