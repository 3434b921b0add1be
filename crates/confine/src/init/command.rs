//! One child of init, from its start to its end.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, WaitStatus};
use sandbox_sys::process::{OnlyThread, kill, spawn_copy};

use crate::child::{self, Child, Confinement};
use crate::message::{ChildReport, Release};
use crate::{Channel, CommandId, Context, Ending, Error, Exit};

/// How long a command that timed out has between SIGTERM and SIGKILL, and then to be gone.
const GRACE: Duration = Duration::from_secs(1);

pub struct Command {
    pub id: CommandId,
    pub pid: Pid,
    /// Open until the child has become the command.
    pub channel: Option<Channel<Release, ChildReport>>,
    /// Why the child could not become the command, if it has reported that.
    failure: Option<Ending>,
    timeout: Option<Duration>,
    started: Instant,
    /// The clock is here and not in the supervisor, which stops when the command does.
    pub deadline: Option<Instant>,
    timed_out: bool,
    is_killed: bool,
}

impl Command {
    /// With `only_thread`, init waits for the exec, as after `vfork`. It can do so only if the
    /// child will not wait for it.
    pub fn start(
        id: CommandId,
        only_thread: Option<OnlyThread>,
        confinement: &Confinement,
        child: &Child,
    ) -> Result<Self, Error> {
        let (channel, to_init) = Channel::pair().step("make a channel to the child")?;
        let started = Instant::now();
        let body = || child::main(confinement, child, &to_init);
        let pid = only_thread.map_or_else(|| spawn_copy(&body), |it| it.spawn(&body));
        let pid = Pid::from_raw(pid.step("start the child")?.as_raw());
        let timeout = confinement.spec.limits.timeout;
        Ok(Self {
            id,
            pid: pid.ok_or_else(|| Error::new("the child has no process id"))?,
            channel: Some(channel),
            failure: None,
            timeout,
            started,
            deadline: if child.is_held { None } else { timeout.map(|time| started + time) },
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
            None => {}
        }
        self.channel = None;
        Ok(None)
    }

    pub fn signal(&mut self, number: i32, whole_group: bool) {
        let pid = self.pid.as_raw_pid();
        // The command may have left its group; it must get the signal all the same.
        let is_in_group = process::getpgid(Some(self.pid)) == Ok(self.pid);
        // It is our child and not yet reaped, so this fails only for a number that is no signal.
        let _ = kill(if whole_group && is_in_group { -pid } else { pid }, number);
        if number == libc::SIGKILL && !self.is_killed {
            (self.is_killed, self.deadline) = (true, Some(Instant::now() + GRACE));
            if self.id == CommandId::FIRST {
                crate::family::kill_all();
            }
        }
    }

    /// Returns its end if it was killed and is still there, as a tracer can have it.
    pub fn enforce_deadline(&mut self) -> Option<Ending> {
        if self.deadline.is_none_or(|deadline| deadline > Instant::now()) {
            return None;
        }
        if self.is_killed {
            return Some(Ending::Exited(self.exit(None, Some(libc::SIGKILL))));
        }
        self.signal(if self.timed_out { libc::SIGKILL } else { libc::SIGTERM }, true);
        self.signal(libc::SIGCONT, true);
        (self.timed_out, self.deadline) = (true, Some(Instant::now() + GRACE));
        None
    }

    fn exit(&self, exit_code: Option<i32>, signal: Option<i32>) -> Exit {
        let (timed_out, wall_seconds) = (self.timed_out, self.started.elapsed().as_secs_f64());
        Exit { exit_code, signal, timed_out, wall_seconds, ..Exit::default() }
    }

    /// How it ended, once it has been reaped with `status`.
    pub fn ending(&mut self, status: WaitStatus) -> Result<Ending, Error> {
        let exit = self.exit(status.exit_status(), status.terminating_signal());
        while self.channel.is_some() {
            // It has no descendants if we have yet to hear of its filter, which nothing passes without us.
            self.hear()?;
        }
        Ok(self.failure.take().unwrap_or(Ending::Exited(exit)))
    }
}
