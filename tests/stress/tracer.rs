//! Runs `sandbox` under ptrace, and makes one of its system calls fail.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Child;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use syscalls::Sysno;

/// Failing these would test a kernel that does not exist.
const INFALLIBLE: [Sysno; 16] = {
    use Sysno::*;
    [
        brk,
        close,
        exit,
        exit_group,
        futex,
        getegid,
        geteuid,
        getgid,
        getpid,
        getppid,
        gettid,
        getuid,
        rt_sigprocmask,
        set_tid_address,
        shutdown,
        umask,
    ]
};

/// One system call of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    /// Processes and threads are numbered as they appear; 0 is the supervisor.
    pub task: usize,
    pub name: Sysno,
    /// How many calls of this name the task has made before.
    pub earlier: usize,
}

pub struct Trace {
    /// What was called, up to the start of the command.
    pub calls: Vec<Call>,
    /// The supervisor's; 128+N for signal N.
    pub status: i32,
    pub hung: bool,
}

#[derive(Default)]
struct Task {
    number: usize,
    counts: BTreeMap<Sysno, usize>,
    in_call: bool,
    failing: bool,
}

/// Traces a shell that executes `sandbox` once its stdin is closed, until all its tasks have ended.
pub fn trace(mut shell: Child, fail: Option<Call>) -> Trace {
    let supervisor = Pid::from_raw(shell.id() as i32);
    let options = Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_EXITKILL;
    ptrace::seize(supervisor, options).unwrap();
    drop(shell.stdin.take());
    let (new_task, news) = channel();
    let watchdog = std::thread::spawn(move || kill_if_stuck(&news));

    let mut trace = Trace { calls: Vec::new(), status: -1, hung: false };
    let mut tasks = BTreeMap::<Pid, Task>::new();
    while let Ok(event) = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
        // A task may be killed while it is stopped, so nothing that is done to it must succeed.
        let _ = match event {
            WaitStatus::PtraceEvent(pid, _, libc::PTRACE_EVENT_EXEC) if pid != supervisor => {
                ptrace::detach(pid, None)
            }
            // The supervisor, init, its thread and the child make the launch. The rest is the broker.
            WaitStatus::PtraceEvent(pid, ..) if tasks.len() == 4 && !tasks.contains_key(&pid) => {
                ptrace::detach(pid, None)
            }
            WaitStatus::PtraceEvent(pid, _, kind) => {
                let (number, in_call) = (tasks.len(), kind == libc::PTRACE_EVENT_EXEC);
                tasks.entry(pid).or_insert(Task { number, in_call, ..Task::default() });
                new_task.send(pid).unwrap();
                ptrace::syscall(pid, None)
            }
            WaitStatus::PtraceSyscall(pid) => {
                let task = tasks.get_mut(&pid).unwrap();
                task.step(pid, fail, &mut trace.calls).and_then(|()| ptrace::syscall(pid, None))
            }
            // The kernel lets a traced pid 1 survive the fault with which `abort` ends.
            WaitStatus::Stopped(pid, Signal::SIGSEGV) => kill(pid, Signal::SIGKILL),
            WaitStatus::Stopped(pid, signal) => ptrace::syscall(pid, signal),
            WaitStatus::Exited(pid, code) if pid == supervisor => {
                trace.status = code;
                Ok(())
            }
            WaitStatus::Signaled(pid, signal, _) if pid == supervisor => {
                trace.status = 128 + signal as i32;
                Ok(())
            }
            _ => Ok(()),
        };
    }
    drop(new_task);
    Trace { hung: watchdog.join().unwrap(), ..trace }
}

/// Says whether it had to.
fn kill_if_stuck(news: &Receiver<Pid>) -> bool {
    let mut tasks = Vec::new();
    loop {
        match news.recv_timeout(Duration::from_secs(60)) {
            Ok(pid) => tasks.push(pid),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => break,
        }
    }
    // The id of a task that has ended may be another's by now.
    let tracer = |pid: &Pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("TracerPid:"))?.trim().to_owned())
    };
    tasks
        .retain(|pid| tracer(pid).is_some_and(|id| Path::new("/proc/self/task").join(id).exists()));
    tasks.into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    true
}

impl Task {
    /// Takes the task into a call, or out of it.
    fn step(&mut self, pid: Pid, fail: Option<Call>, calls: &mut Vec<Call>) -> nix::Result<()> {
        self.in_call = !self.in_call;
        let mut registers = ptrace::getregs(pid)?;
        if !self.in_call {
            if !std::mem::take(&mut self.failing) {
                return Ok(());
            }
            registers.rax = -libc::ENOMEM as u64;
            return ptrace::setregs(pid, registers);
        }
        let name = Sysno::new(registers.orig_rax as usize);
        let Some(name) = name.filter(|name| !INFALLIBLE.contains(name)) else { return Ok(()) };
        let count = self.counts.entry(name).or_default();
        let call = Call { task: self.number, name, earlier: std::mem::replace(count, *count + 1) };
        calls.push(call);
        self.failing = Some(call) == fail;
        if self.failing {
            // No call has this number, so the kernel skips it.
            registers.orig_rax = u64::MAX;
            ptrace::setregs(pid, registers)?;
        }
        Ok(())
    }
}
