//! Sockets that live in the command's network namespace, for the supervisor to serve on.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with, sockopt};
use serde::{Deserialize, Serialize};

use super::broker::Broker;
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
pub struct Inside {
    requests: Mutex<Channel>,
    /// In `basic` isolation, where the broker hands us connections.
    brokered: Option<Channel>,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Socket(SocketKind, SocketAddr),
    Redirect(SocketAddr),
}

impl Inside {
    pub(super) fn new(requests: Channel, brokered: Option<Channel>) -> Self {
        Self { requests: Mutex::new(requests), brokered }
    }

    /// A non-blocking socket of the command's network. Init may bind low ports.
    pub fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd> {
        Ok(self.ask(&Request::Socket(kind, address))?.ok_or(Errno::MFILE)?)
    }

    /// Whether there is no namespace to listen in, only [`Self::redirect`].
    pub fn is_brokered(&self) -> bool {
        self.brokered.is_some()
    }

    /// Has the command's connections to `address` come to [`Self::next_connection`].
    pub fn redirect(&self, address: SocketAddr) -> io::Result<()> {
        self.ask(&Request::Redirect(address)).map(drop)
    }

    /// Waits for the command to connect: where it aimed, and our end unless it was refused.
    /// `None` when the run is over.
    pub fn next_connection(&self) -> Option<(SocketAddr, Option<OwnedFd>)> {
        let (address, mut streams) = self.brokered.as_ref()?.receive().ok()??;
        Some((address, streams.pop()))
    }

    fn ask(&self, request: &Request) -> io::Result<Option<OwnedFd>> {
        let channel = self.requests.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(request, &[])?;
        match channel.receive()?.ok_or(Errno::PIPE)? {
            (0, mut sockets) => Ok(sockets.pop()),
            (errno, _) => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

/// Init's side: answers one request, and says whether more can come.
pub fn serve(channel: &Channel, broker: Option<&mut Broker>) -> io::Result<bool> {
    let Some((request, _)) = channel.receive()? else { return Ok(false) };
    match (request, broker) {
        (Request::Socket(kind, address), None) => match make(kind, address) {
            Ok(socket) => channel.send(&0, &[socket.as_fd()])?,
            Err(errno) => channel.send(&errno.raw_os_error(), &[])?,
        },
        (Request::Redirect(address), Some(broker)) => {
            broker.tcp.routes.insert(address);
            channel.send(&0, &[])?;
        }
        _ => channel.send(&libc::EOPNOTSUPP, &[])?,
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
