//! The namespaces of `full` isolation.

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

/// Moves this thread into a network namespace that holds only a loopback device, and returns that.
pub fn private_network() -> Result<OwnedFd, Error> {
    unshare(CloneFlags::CLONE_NEWNET).namespace_step("create the network namespace")?;
    let bring_up = || {
        let socket =
            socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        loopback_up(socket.as_fd())?;
        network_of(socket.as_fd())
    };
    bring_up().namespace_step("bring up the loopback device")
}

pub fn enter_network(namespace: OwnedFd) -> Result<(), Error> {
    setns(namespace, CloneFlags::CLONE_NEWNET).namespace_step("enter the network namespace")
}
