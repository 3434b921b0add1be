//! The process that becomes the command. Each step takes something away; any failure is the end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use caps::CapSet;
use nix::sys::signal::{SigSet, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use sandbox_sys::confine::install_filter;
use sandbox_sys::process::{bequeath, close_others_on_exec, reset_signal};

use super::channel::{Channel, Order, Report};
use super::error::{Context, Error, FAILED};
use super::seccomp::{self, Profile, Program};
use super::{Layer, OWN_DIRECTORY, Setup, landlock, limits, program};

/// Out of the way of the low numbers that scripts use.
const RPC_DESCRIPTOR: i32 = 60;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// With `foreground`, the command starts in the foreground of that terminal.
pub fn main(setup: &Setup, filter: &Program, init: &Channel, foreground: Option<&OwnedFd>) -> i32 {
    let report = match confine(setup, filter, init, foreground) {
        Ok(Some(env)) => Report::CannotExecute(program::execute(setup.job.command, &env) as i32),
        Ok(None) => return FAILED.into(),
        Err(error) => Report::Failed(error),
    };
    let _ = init.send(&report, &[]);
    FAILED.into()
}

/// Returns the command's environment, or `None` if init has given up.
fn confine(
    setup: &Setup,
    filter: &Program,
    init: &Channel,
    foreground: Option<&OwnedFd>,
) -> Result<Option<BTreeMap<OsString, OsString>>, Error> {
    let plan = setup.plan;
    // Without a pid namespace, nothing else ends the command if init is killed.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
        .step("tie the command to init")?;
    rustix::process::setpgid(None, None).step("start a process group")?;
    if let Some(terminal) = foreground {
        rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())
            .step("take the terminal")?;
    }
    if setup.job.hold && !matches!(init.receive().step("hear from init")?, Some((Order::Start, _)))
    {
        return Ok(None);
    }
    let mut env = environment(setup);
    std::env::set_current_dir(&plan.directory)
        .step(format_args!("enter {}", plan.directory.display()))?;
    if Layer::ClosedDescriptors.is_on() {
        close_others_on_exec().step("close inherited descriptors")?;
    }
    if let Some(rpc) = &setup.rpc {
        let number = bequeath(rpc.as_fd(), RPC_DESCRIPTOR)
            .or_else(|_| bequeath(rpc.as_fd(), 3))
            .step("pass on the RPC's socket")?;
        env.insert("SANDBOX_RPC_FD".into(), number.to_string().into());
        // With neither Landlock nor the broker to judge `connect`, the command has no UNIX sockets.
        if setup.scratch.is_none() || setup.abi >= 9 || !plan.network.unrestricted {
            env.insert("SANDBOX_RPC_SOCKET".into(), setup.rpc_socket().into());
        }
    }
    rustix::thread::set_no_new_privs(true).step("set no_new_privs")?;
    if Layer::NoCapabilities.is_on() {
        drop_capabilities().step("drop the capabilities")?;
    }
    if Layer::Landlock.is_on() {
        landlock::restrict(setup)?;
    }
    if Layer::Limits.is_on() {
        limits::apply(setup)?;
    }
    // Rust ignores SIGPIPE, and the supervisor blocks what it forwards.
    reset_signal(Signal::SIGPIPE).step("reset the signals")?;
    SigSet::empty().thread_set_mask().step("reset the signals")?;
    if Layer::Seccomp.is_on() {
        install(setup, filter)?
            .iter()
            .try_for_each(|listener| init.send(&Report::Filtered, &[listener.as_fd()]))
            .step("report to init")?;
    }
    Ok(Some(env))
}

/// Returns the broker's end, if the filter asks one.
fn install(setup: &Setup, filter: &Program) -> Result<Option<OwnedFd>, Error> {
    let (is_basic, profile) = (setup.scratch.is_some(), &setup.filter);
    match install_filter(filter, is_basic || profile.brokers_listings) {
        // The kernel allows one listener. Trimmed listings guard nothing, so they can go.
        Err(error) if !is_basic && error.raw_os_error() == Some(libc::EBUSY) => {
            let plain = seccomp::compile(&Profile { brokers_listings: false, ..profile.clone() })?;
            install_filter(&plain, false).map_err(filter_error)
        }
        installed => installed.map_err(filter_error),
    }
}

fn filter_error(error: std::io::Error) -> Error {
    if error.raw_os_error() != Some(libc::EBUSY) {
        return Error::failed_to("install the seccomp filter", error);
    }
    Error::new("cannot install the seccomp filter: an outer sandbox already answers for this process's system calls, and the kernel allows only one")
        .with_remedy("Give the outer sandbox `full` isolation, or run outside it")
}

fn environment(setup: &Setup) -> BTreeMap<OsString, OsString> {
    let plan = setup.plan;
    let mut env = plan.env.clone();
    if !Layer::FilteredEnvironment.is_on() {
        env.extend(std::env::vars_os());
    }
    // Those of an outer sandbox lead nowhere in here.
    env.retain(|name, _| !name.as_encoded_bytes().starts_with(b"SANDBOX_RPC_"));
    env.entry("HOME".into()).or_insert(plan.home.clone().into());
    let path = env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
    if plan.launcher.is_some() {
        let ours = setup
            .scratch
            .map_or(Path::new(OWN_DIRECTORY).join("bin"), |scratch| scratch.top.clone());
        *path = OsString::from_iter([ours.as_os_str(), ":".as_ref(), path]);
    }
    env.extend(setup.scratch.into_iter().flat_map(|scratch| scratch.env.clone()));
    env
}

pub fn drop_capabilities() -> std::io::Result<()> {
    // Without this one the bounding set cannot shrink, but no_new_privs keeps it out of reach.
    if rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
        // Not `caps::clear`, which asks about each first and skips it if the asking fails.
        caps::all()
            .into_iter()
            .try_for_each(|capability| caps::drop(None, CapSet::Bounding, capability))
            .map_err(std::io::Error::other)?;
    }
    // The ambient set empties with these.
    let none = CapabilitySet::empty();
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}
