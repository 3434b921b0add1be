//! TCP without a network namespace.
//!
//! Every TCP socket of the command is made here. `bind` and `connect` replace it by one that the
//! broker has set up: a listener on a loopback address of this run's own, a connection to such a
//! listener, or a connection whose other end goes to the supervisor's network.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use sandbox_sys::procfs::tcp_listener;

use super::Answer;
use super::call::Call;
use crate::sockets::Connections;

const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);
/// Loopback answers at once, unless a listener's queue is full.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Tcp {
    ports: Vec<u16>,
    /// Stands for 127.0.0.1, so that the host's programs and the command's do not meet.
    own: Ipv4Addr,
    /// The inodes of the command's listeners on the host's own 127.0.0.1.
    published: BTreeMap<u16, u64>,
    /// The addresses that the supervisor serves.
    pub routes: BTreeSet<SocketAddr>,
    /// Takes connections, and word of refused ones, to the supervisor.
    supervisor: Option<Connections>,
}

impl Tcp {
    pub fn new(supervisor: Option<Connections>, ports: Vec<u16>) -> Self {
        // A process id has at most 22 bits, and repeats only in another pid namespace.
        let namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |it| it.st_ino as u32);
        let run = std::process::id() ^ namespace.wrapping_mul(0x9e37_79b9) >> 10;
        let own = Ipv4Addr::from_bits(0x7f80_0000 | run);
        Self { ports, own, published: BTreeMap::new(), routes: BTreeSet::new(), supervisor }
    }

    pub(super) fn socket(&self, call: &Call) -> io::Result<Answer> {
        let asked = SocketFlags::from_bits_truncate(call.int(1) as u32);
        // Bound already, or `listen` alone would open a port to the whole network.
        let fd = bound(SocketAddrV4::new(self.own, 0), asked & SocketFlags::NONBLOCK)?;
        Ok(Answer::Descriptor { fd, close_on_exec: asked.contains(SocketFlags::CLOEXEC) })
    }

    pub(super) fn bind(&mut self, call: &Call) -> io::Result<Answer> {
        let asked = address(call)?;
        if !asked.ip().is_loopback() && !asked.ip().is_unspecified() {
            return Err(Errno::ADDRNOTAVAIL.into());
        }
        let is_published = self.ports.contains(&asked.port());
        let ip = if is_published { Ipv4Addr::LOCALHOST } else { self.own };
        let socket = bound(SocketAddrV4::new(ip, asked.port()), SocketFlags::empty())?;
        if is_published {
            self.published.insert(asked.port(), rustix::fs::fstat(&socket)?.st_ino);
        }
        Ok(Answer::Replace { fd: socket, result: 0 })
    }

    pub(super) fn connect(&mut self, call: &Call) -> io::Result<Answer> {
        let mut aim = address(call)?;
        // Whatever /etc/resolv.conf names, the resolver is ours.
        if aim.port() == RESOLVER.port() && !self.routes.contains(&aim.into()) {
            aim = RESOLVER;
        }
        let is_local = aim.ip().is_loopback() || aim.ip().is_unspecified();
        let stream = match &self.supervisor {
            Some(supervisor) if self.routes.contains(&aim.into()) => {
                let (near, far) = connected_pair()?;
                supervisor.try_send(&SocketAddr::from(aim), &[far.as_fd()])?;
                near
            }
            _ if is_local => self.connect_inside(aim.port())?,
            supervisor => {
                if let Some(supervisor) = supervisor {
                    // It only keeps the list of what was blocked.
                    let _ = supervisor.try_send(&SocketAddr::from(aim), &[]);
                }
                return Err(Errno::NETUNREACH.into());
            }
        };
        // Options that were set on the first socket are lost, and this is the one that matters.
        stream.set_nodelay(true)?;
        Ok(Answer::Replace { fd: stream.into(), result: 0 })
    }

    /// For the supervisor: a connection to the command's own listener on `port`.
    pub fn reach(&self, port: u16) -> Result<OwnedFd, Errno> {
        self.connect_inside(port).map(OwnedFd::from).map_err(|_| Errno::CONNREFUSED)
    }

    /// Unless the command listens on `port`, a program of the host that listens on every address would answer.
    fn connect_inside(&self, port: u16) -> io::Result<TcpStream> {
        let published = self.published.get(&port);
        let ip = if published.is_some() { Ipv4Addr::LOCALHOST } else { self.own };
        let real = SocketAddr::from((ip, port));
        match tcp_listener("/proc/net/tcp", |address| address == real)? {
            Some(listener) if published.is_none_or(|ours| *ours == listener.inode) => {
                TcpStream::connect_timeout(&real, PATIENCE)
            }
            _ => Err(Errno::CONNREFUSED.into()),
        }
    }
}

/// A socket at `address` that only loopback can ever reach; that takes a privilege to undo.
fn bound(address: SocketAddrV4, flags: SocketFlags) -> io::Result<OwnedFd> {
    let socket =
        socket_with(AddressFamily::INET, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)?;
    setsockopt(&socket, sockopt::BindToDevice, &"lo".into())?;
    setsockopt(&socket, sockopt::ReuseAddr, &(address.port() != 0))?;
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

fn address(call: &Call) -> io::Result<SocketAddrV4> {
    let (family, rest) = call.socket_address()?;
    call.confirm()?;
    match rest[..] {
        [high, low, a, b, c, d, ..] if family == libc::AF_INET => {
            Ok(SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([high, low])))
        }
        _ => Err(Errno::AFNOSUPPORT.into()),
    }
}

/// Two ends of one connection. No listener stays behind for other users to find.
fn connected_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?;
    loop {
        let (far, peer) = listener.accept()?;
        if peer == near.local_addr()? {
            return Ok((near, far));
        }
    }
}
