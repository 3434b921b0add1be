//! Sockets that live in the command's network namespace, for the supervisor to serve on.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with, sockopt};
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::{Channel, Level};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketKind {
    /// Bound to the address, and listening.
    TcpListener,
    /// Of the address's family, not yet connected. The broker connects it to the command's server.
    TcpStream,
    /// Bound to the address.
    Udp,
    /// Gets a copy of each TCP packet.
    RawTcp,
}

/// Asks init for sockets. Any thread may, before the command starts or while it runs.
pub struct Sockets {
    requests: Mutex<Channel<Request, Reply>>,
    /// In `basic` isolation, where the broker hands us connections.
    brokered: Option<Channel<(), SocketAddr>>,
}

#[derive(Default)]
pub struct InitEnd {
    pub requests: Option<Requests>,
    pub connections: Option<Connections>,
}

pub type Requests = Channel<Reply, Request>;
/// Where a command aimed a connection, with the other end of it unless it was refused.
pub type Connections = Channel<SocketAddr, ()>;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Socket(SocketKind, SocketAddr),
    Redirect(SocketAddr),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Carries the socket, if one was asked for.
    Done,
    Failed {
        errno: i32,
    },
}

pub fn pair(level: Level) -> io::Result<(Sockets, InitEnd)> {
    let (requests, init_end) = Channel::pair()?;
    let mut ours = Sockets { requests: Mutex::new(requests), brokered: None };
    let mut theirs = InitEnd { requests: Some(init_end), connections: None };
    if level == Level::Basic {
        let (brokered, connections) = Channel::pair()?;
        (ours.brokered, theirs.connections) = (Some(brokered), Some(connections));
    }
    Ok((ours, theirs))
}

impl Sockets {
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
        let channel = sandbox_sys::locked(&self.requests);
        channel.send(request, &[])?;
        match channel.receive()?.ok_or(Errno::PIPE)? {
            (Reply::Done, mut sockets) => Ok(sockets.pop()),
            (Reply::Failed { errno }, _) => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

/// Init's side: answers one request, and says whether more can come.
pub fn serve(channel: &Requests, broker: &Broker) -> io::Result<bool> {
    let Some((request, _)) = channel.receive()? else { return Ok(false) };
    let result = match (request, &broker.inet) {
        (Request::Socket(kind, address), None) => make(kind, address).map(Some),
        (Request::Socket(SocketKind::TcpStream, to), Some(inet)) => inet.reach(to.port()).map(Some),
        (Request::Redirect(address), Some(inet)) => {
            inet.redirect(address);
            Ok(None)
        }
        _ => Err(Errno::OPNOTSUPP),
    };
    match result {
        Ok(socket) => channel.send(&Reply::Done, socket.as_ref().map(AsFd::as_fd).as_slice())?,
        Err(errno) => channel.send(&Reply::Failed { errno: errno.raw_os_error() }, &[])?,
    }
    Ok(true)
}

fn make(kind: SocketKind, address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let (transport, protocol) = match kind {
        SocketKind::Udp => (SocketType::DGRAM, None),
        SocketKind::RawTcp => (SocketType::RAW, Some(rustix::net::ipproto::TCP)),
        _ => (SocketType::STREAM, None),
    };
    let socket =
        socket_with(family, transport, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, protocol)?;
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
