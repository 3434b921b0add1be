//! The process that becomes the command. Each step takes something away; any failure is the end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal};
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use sandbox_sys::confine::install_filter;
use sandbox_sys::process::{close_all_but, duplicate_across_exec, reset_signal};

use crate::message::{ChildReport, Release};
use crate::spec::{Action, Limits};
use crate::syscall::Syscall;
use crate::{Channel, Context, Ending, Error, FAILED, Level, Program, Spec};
use crate::{bpf, execute, landlock, streams};

/// Out of the way of the low numbers that scripts use.
const RPC_DESCRIPTOR: i32 = 60;

/// What is the same for every command of a sandbox.
#[derive(Clone, Copy)]
pub struct Confinement<'a> {
    pub spec: &'a Spec,
    /// The spec's filter, compiled.
    pub program: &'a bpf::Program,
    pub cgroup: Option<BorrowedFd<'a>>,
}

#[derive(Default)]
pub struct Child {
    pub program: Program,
    /// `None` for init's own.
    pub streams: Option<[OwnedFd; 3]>,
    /// The terminal in whose foreground it starts.
    pub foreground: Option<OwnedFd>,
    pub rpc: Option<OwnedFd>,
    pub is_held: bool,
}

type ToInit = Channel<ChildReport, Release>;
type Environment = BTreeMap<OsString, OsString>;

pub fn main(confinement: &Confinement, child: &Child, init: &ToInit) -> i32 {
    let failure = match confine(confinement, child, init) {
        Ok(env) => Ending::CannotExecute(execute::execute(&child.program.words, &env) as i32),
        Err(error) => Ending::Failed(error),
    };
    // If init cannot hear it, the status still tells.
    let _ = init.send(&ChildReport::GaveUp(failure), &[]);
    FAILED.into()
}

fn confine(confinement: &Confinement, child: &Child, init: &ToInit) -> Result<Environment, Error> {
    let spec = confinement.spec;
    // Without a pid namespace, nothing else ends the command if init is killed.
    process::set_parent_process_death_signal(Some(process::Signal::KILL))
        .step("tie the command to init")?;
    if let Some(streams) = &child.streams {
        // So it cannot reach the first command's terminal as its own.
        process::setsid().step("start a session")?;
        if let Some(terminal) = streams.iter().find(|it| rustix::termios::isatty(it)) {
            process::ioctl_tiocsctty(terminal).step("take the terminal")?;
        }
        streams::adopt(streams).step("set the standard streams")?;
    } else {
        process::setpgid(None, None).step("start a process group")?;
    }
    if let Some(terminal) = &child.foreground {
        rustix::termios::tcsetpgrp(terminal, process::getpid()).step("take the terminal")?;
    }
    if child.is_held && init.receive().step("hear from init")?.is_none() {
        return Err(Error::new("init has given up"));
    }
    if let Some(members) = confinement.cgroup {
        rustix::io::write(members, b"0").step("join the cgroup")?;
    }
    let (mut env, mut kept) = (spec.env.clone(), vec![init.as_fd().as_raw_fd()]);
    env.extend(child.program.env.iter().cloned());
    if let Some(rpc) = &child.rpc {
        let number = duplicate_across_exec(rpc.as_fd(), RPC_DESCRIPTOR)
            .or_else(|_| duplicate_across_exec(rpc.as_fd(), 3))
            .step("pass on the RPC's socket")?;
        env.insert("SANDBOX_RPC_FD".into(), number.to_string().into());
        kept.push(number);
    }
    // Before any path is followed: a link to /proc/self/fd would lead into init's handles on the host.
    if spec.closes_descriptors {
        close_all_but(kept).step("close inherited descriptors")?;
    }
    if child.program.directory.is_none() {
        std::env::set_current_dir(&spec.directory)
            .step(format_args!("enter {}", spec.directory.display()))?;
    }

    // In `full` isolation it has these rules from the thread that started it.
    if spec.level() == Level::Basic {
        landlock::restrict(&spec.landlock)?;
    }
    if spec.drops_capabilities {
        drop_capabilities()?;
    }
    set_limits(&spec.limits)?;
    if let Some(mask) = child.program.umask {
        process::umask(rustix::fs::Mode::from_raw_mode(mask));
    }

    // Init has closed its memory, but the broker must read this copy. It and Landlock keep other commands out.
    if spec.level() == Level::Basic {
        process::set_dumpable_behavior(process::DumpableBehavior::Dumpable)
            .step("open the memory to the broker")?;
    }
    // Rust ignores SIGPIPE, and the supervisor blocks what it forwards.
    reset_signal(Signal::SIGPIPE).step("reset the signals")?;
    SigSet::empty().thread_set_mask().step("reset the signals")?;

    if !spec.seccomp.is_inherited
        && let Some(listener) = install(spec, confinement.program)?
    {
        init.send(&ChildReport::Filtered, &[listener.as_fd()]).step("report to init")?;
    }
    // Last, so that the path means what it does to the command.
    if let Some(directory) = &child.program.directory {
        std::env::set_current_dir(directory).map_err(|error| {
            Error::new(format!("cannot start in {}: {error}", directory.display()))
        })?;
    }
    Ok(env)
}

fn set_limits(limits: &Limits) -> Result<(), Error> {
    for (resource, limit) in [
        (Resource::Core, Some(0)),
        (Resource::Data, limits.data_bytes),
        (Resource::Nproc, limits.processes),
        (Resource::Nofile, limits.open_files),
        (Resource::Fsize, limits.file_bytes),
    ] {
        let Some(limit) = limit else { continue };
        let limit = Some(limit.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .step(format_args!("set the limit {resource:?}"))?;
    }
    Ok(())
}

/// Installs the seccomp filter, and returns the broker's end if it has one.
pub fn install(spec: &Spec, program: &bpf::Program) -> Result<Option<OwnedFd>, Error> {
    match install_filter(program, spec.seccomp.needs_broker()) {
        // The kernel allows one listener, and before Linux 5.19 none of our kind. In `full` ours
        // only trims listings, which guards nothing.
        Err(error)
            if spec.level() == Level::Full
                && matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EINVAL)) =>
        {
            let mut filter = spec.seccomp.clone();
            if let Some(number) = Syscall::getdents64.number(filter.arch)
                && let Some(rule) = filter.rules.get_mut(&number)
                && rule.otherwise == Action::Broker
            {
                rule.otherwise = Action::Allow;
            }
            install_filter(&bpf::compile(&filter)?, false).map_err(filter_error)
        }
        installed => installed.map_err(filter_error),
    }
}

fn filter_error(error: io::Error) -> Error {
    if error.raw_os_error() != Some(libc::EBUSY) {
        return Error::failed_to("install the seccomp filter", error);
    }
    Error::new("cannot install the seccomp filter: an outer sandbox, or WSL2, already answers for this process's system calls, and the kernel allows only one")
        .with_remedy("Give the outer sandbox `full` isolation, or run outside it")
}

/// Keeps this thread, and all that it starts, from gaining a privilege by `execve`.
pub fn bar_privileges(spec: &Spec) -> Result<(), Error> {
    rustix::thread::set_no_new_privs(true).step("set no_new_privs")?;
    let own = rustix::thread::capabilities(None).step("drop the capabilities")?;
    // Without this one the bounding set cannot shrink, but no_new_privs keeps it out of reach.
    if spec.drops_capabilities && own.effective.contains(CapabilitySet::SETPCAP) {
        for (_, capability) in CapabilitySet::all().iter_names() {
            rustix::thread::remove_capability_from_bounding_set(capability)
                .step("drop the capabilities")?;
        }
    }
    Ok(())
}

/// The ambient set empties with these.
pub fn drop_capabilities() -> Result<(), Error> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .step("drop the capabilities")
}
