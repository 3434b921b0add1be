//! The namespaces of `full` isolation.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::{CloneFlags, setns, unshare};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use sandbox_sys::confine::{loopback_up, network_of};

use super::error::{Context, Error};

/// All but the network's. That one is the slowest, so a thread makes it while init mounts.
pub const FOR_INIT: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWUTS);

/// Maps the caller's ids to themselves in the user namespace that this process has just entered.
pub fn map_ids(uid: u32, gid: u32) -> Result<(), Error> {
    let write = |name, text: String| {
        fs::write(format!("/proc/self/{name}"), text)
            .namespace_step(format_args!("write the id map ({name})"))
    };
    write("setgroups", "deny".into())?;
    write("uid_map", format!("{uid} {uid} 1"))?;
    write("gid_map", format!("{gid} {gid} 1"))
}

/// Moves this thread into a network namespace that holds only a loopback device, and returns that.
pub fn private_network() -> Result<OwnedFd, Error> {
    unshare(CloneFlags::CLONE_NEWNET).namespace_step("create the network namespace")?;
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    socket
        .map_err(Into::into)
        .and_then(|socket| loopback_up(socket.as_fd()).and_then(|()| network_of(socket.as_fd())))
        .namespace_step("bring up the loopback device")
}

pub fn enter_network(namespace: OwnedFd) -> Result<(), Error> {
    setns(namespace, CloneFlags::CLONE_NEWNET).namespace_step("enter the network namespace")
}

/// What most likely keeps this machine from giving us namespaces, and the fix.
pub fn remedy() -> &'static str {
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|text| text.trim() == value)
    };
    let exists = |path: &str| fs::exists(path).unwrap_or(false);
    if exists(super::OWN_DIRECTORY) {
        "This already runs inside a sandbox, which allows no namespaces unless its policy has `nested = true`"
    } else if exists("/.dockerenv") || exists("/run/.containerenv") {
        "In a container, `full` needs `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces here; install the profile with `sandbox doctor --apparmor | sudo tee /etc/apparmor.d/sandbox && sudo apparmor_parser -r /etc/apparmor.d/sandbox`"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "User namespaces are switched off; `sudo sysctl kernel.unprivileged_userns_clone=1` allows them"
    } else if is("user/max_user_namespaces", "0") {
        "User namespaces are switched off; `sudo sysctl user.max_user_namespaces=15000` allows them"
    } else {
        "An outer sandbox, a container or a security module restricts user namespaces here; run outside it for `full` isolation"
    }
}
