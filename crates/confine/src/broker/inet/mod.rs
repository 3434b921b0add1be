//! TCP and UDP without a network namespace.
//!
//! The broker makes every such socket, and ties it to the loopback device. A socket really sits on
//! a port that the kernel picks. The port that the command asks for exists only in [`Ports`], so
//! the command's ports and the host's never meet.

mod message;
mod ports;
mod tcp;
mod udp;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use nix::sys::socket::{setsockopt, sockopt::BindToDevice};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use sandbox_sys::{locked, socket_table};

use self::ports::{Kind, Ports};
use super::Answer;
use super::call::Call;
use super::domains::Domain;
use crate::sockets::Connections;
use crate::syscall::Syscall;

const DNS_PORT: u16 = 53;

pub struct Inet {
    ports: Mutex<Ports>,
    /// By inode, copies of TCP sockets that neither listen nor connect yet, if we cannot ask for one.
    kept: Mutex<VecDeque<(u64, OwnedFd)>>,
    /// Keeps two threads from picking one descriptor for two UDP sockets.
    placing: Mutex<()>,
    /// The addresses that the supervisor serves. Port 0 means every port.
    routes: Mutex<BTreeSet<SocketAddr>>,
    /// Takes connections, and word of refused ones, to the supervisor.
    supervisor: Option<Connections>,
}

/// What a call's descriptor was when we looked. Nothing is decided by a second look.
#[derive(Clone, Copy)]
struct Socket {
    inode: u64,
    kind: Kind,
}

impl Inet {
    pub fn new(supervisor: Option<Connections>) -> Self {
        let (ports, kept, placing, routes) = Default::default();
        Self { ports, kept, placing, routes, supervisor }
    }

    /// Has connections to `address` go to the supervisor.
    pub fn redirect(&self, address: SocketAddr) {
        locked(&self.routes).insert(address);
    }

    /// `None` for a call that is not ours, which includes `bind` and `connect` on other sockets.
    pub(super) fn answer(
        &self,
        syscall: Syscall,
        call: &Call,
        own: Option<&Domain>,
    ) -> Option<io::Result<Answer>> {
        use Syscall::*;
        match syscall {
            socket => {
                let is_tcp = call.int(1) & 0xf == libc::SOCK_STREAM;
                let kind = Kind { is_tcp, is_v6: call.int(0) == libc::AF_INET6 };
                let flags = SocketFlags::from_bits_truncate(call.int(1) as u32);
                let make = if is_tcp { Self::make_tcp } else { Self::make_udp };
                Some(make(self, call, kind, flags))
            }
            bind | connect => Socket::of(call).map(|it| self.about(it, syscall, call, own)),
            // None of these reaches anything, whichever socket the kernel then finds.
            listen | getsockname | getpeername | setsockopt | write | sendto | sendmsg
            | sendmmsg => Some(
                Socket::of(call)
                    .map_or(Ok(Answer::Proceed), |it| self.about(it, syscall, call, own)),
            ),
            _ => None,
        }
    }

    fn about(
        &self,
        socket: Socket,
        syscall: Syscall,
        call: &Call,
        own: Option<&Domain>,
    ) -> io::Result<Answer> {
        match (syscall, socket.kind.is_tcp) {
            (Syscall::getsockname, _) => tell(call, socket, self.name(call, socket)?),
            (Syscall::getpeername, _) => {
                let peer = locked(&self.ports).get(socket).and_then(|entry| entry.peer);
                tell(call, socket, peer)
            }
            (Syscall::bind, true) => self.bind_tcp(call, socket, own),
            (Syscall::listen, true) => self.listen(call, socket),
            (Syscall::connect, true) => self.connect_tcp(call, socket, own),
            (Syscall::listen, false) | (_, true) => Ok(Answer::Proceed),
            (_, false) => self.about_udp(socket, syscall, call),
        }
    }

    /// `None` where the kernel's answer is right.
    fn name(&self, call: &Call, socket: Socket) -> io::Result<Option<SocketAddr>> {
        match locked(&self.ports).get(socket) {
            Some(entry) => return Ok(entry.name()),
            None if !socket.kind.is_tcp => return Ok(None),
            None => {}
        }
        if locked(&self.kept).iter().any(|(inode, _)| *inode == socket.inode)
            || !locked(&self.ports).has_moved_a_port()
        {
            return Ok(None);
        }
        // It may have been accepted, and then has the real port of its listener.
        let real = match tcp::copy(call, socket) {
            Some(fd) => Some(address_of(&fd)?),
            None => socket_table::all(true)?
                .iter()
                .find(|it| it.inode == socket.inode)
                .map(|it| it.address),
        };
        Ok(real.and_then(|real| locked(&self.ports).shown(real)))
    }
}

impl Socket {
    fn of(call: &Call) -> Option<Self> {
        let (inode, name) = sandbox_sys::socket::identify(&call.descriptor(call.int(0)).ok()?)?;
        let kind = Kind { is_tcp: name.starts_with("TCP"), is_v6: name.ends_with("v6") };
        matches!(&*name, "TCP" | "TCPv6" | "UDP" | "UDPv6").then_some(Self { inode, kind })
    }
}

impl Kind {
    /// A socket that only loopback can ever reach; that takes a privilege to undo.
    fn make(self, flags: SocketFlags) -> io::Result<OwnedFd> {
        let family = if self.is_v6 { AddressFamily::INET6 } else { AddressFamily::INET };
        let transport = if self.is_tcp { SocketType::STREAM } else { SocketType::DGRAM };
        let socket = socket_with(family, transport, flags | SocketFlags::CLOEXEC, None)?;
        setsockopt(&socket, BindToDevice, &"lo".into())?;
        Ok(socket)
    }

    /// `address` as a socket of this kind spells it.
    fn spell(self, address: SocketAddr) -> SocketAddr {
        match address {
            SocketAddr::V4(v4) if self.is_v6 => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            _ => address,
        }
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn address_of(socket: &OwnedFd) -> io::Result<SocketAddr> {
    Ok(canonical(rustix::net::getsockname(socket)?.try_into()?))
}

/// The usual loopback address of `ip`'s family.
fn loopback(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// The address of `bind`.
fn local_address(call: &Call, socket: Socket) -> io::Result<SocketAddr> {
    let asked = message::address(call, call.arguments[1], call.int(2), socket.kind)?;
    call.confirm()?;
    let is_local = asked.ip().is_loopback() || asked.ip().is_unspecified();
    if is_local { Ok(asked) } else { Err(Errno::ADDRNOTAVAIL.into()) }
}

/// As a destination, "every address" means this machine.
fn destination(mut aim: SocketAddr) -> SocketAddr {
    if aim.ip().is_unspecified() {
        aim.set_ip(loopback(aim.ip()));
    }
    aim
}

/// Answers `getsockname` or `getpeername`.
fn tell(call: &Call, socket: Socket, address: Option<SocketAddr>) -> io::Result<Answer> {
    let Some(address) = address else { return Ok(Answer::Proceed) };
    call.give_address(&message::encode(socket.kind.spell(address)))?;
    Ok(Answer::Done)
}
