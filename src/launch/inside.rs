//! Sockets that live in the command's network namespace, for the supervisor to serve on.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with, sockopt};
use serde::{Deserialize, Serialize};

use super::channel::Channel;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketKind {
    /// Bound to the address, and listening.
    TcpListener,
    /// Of the address's family, not yet connected.
    TcpStream,
    /// Bound to the address.
    Udp,
}

/// Asks init for sockets. Any thread may, before the command starts or while it runs.
pub struct Inside(Mutex<Channel>);

impl Inside {
    pub(super) fn new(channel: Channel) -> Self {
        Self(Mutex::new(channel))
    }

    /// A non-blocking socket of the command's network. Init may bind low ports.
    pub fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&(kind, address), &[])?;
        let (errno, mut sockets) = channel.receive::<i32>()?.ok_or(Errno::PIPE)?;
        sockets.pop().ok_or(io::Error::from_raw_os_error(if errno == 0 {
            libc::EMFILE
        } else {
            errno
        }))
    }
}

/// Init's side: answers one request, and says whether more can come.
pub fn serve(channel: &Channel) -> io::Result<bool> {
    let Some(((kind, address), _)) = channel.receive()? else { return Ok(false) };
    match make(kind, address) {
        Ok(socket) => channel.send(&0, &[socket.as_fd()])?,
        Err(errno) => channel.send(&errno.raw_os_error(), &[])?,
    }
    Ok(true)
}

fn make(kind: SocketKind, address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let transport = if kind == SocketKind::Udp { SocketType::DGRAM } else { SocketType::STREAM };
    let socket =
        socket_with(family, transport, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    if kind != SocketKind::TcpStream {
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, true)?;
        }
        bind(&socket, &address)?;
    }
    if kind == SocketKind::TcpListener {
        listen(&socket, libc::SOMAXCONN)?;
    }
    Ok(socket)
}
