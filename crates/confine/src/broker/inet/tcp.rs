//! The broker binds and connects the command's own TCP socket, through a copy of its descriptor:
//! to a listener of the command, or to one whose only connection goes to the supervisor's network.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use landlock::AccessNet;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, Shutdown, SocketFlags};
use sandbox_sys::locked;
use sandbox_sys::socket::copy_descriptor;

use super::ports::{Entry, Kind};
use super::{DNS_PORT, Inet, Socket, address_of, canonical, destination};
use super::{local_address, loopback, message};
use crate::broker::Answer;
use crate::broker::call::Call;
use crate::broker::domains::Domain;

/// Loopback answers at once, unless a listener's queue is full. The kernel would try again after a
/// second, when the port may be the host's.
const PATIENCE: Duration = Duration::from_millis(800);
const MAX_KEPT: usize = 256;

impl Inet {
    pub(super) fn make_tcp(
        &self,
        call: &Call,
        kind: Kind,
        flags: SocketFlags,
    ) -> io::Result<Answer> {
        let fd = kind.make(flags)?;
        // A trial, on a descriptor that cannot exist. Docker's filter refuses the call.
        if copy_descriptor(call.thread, i32::MAX).err() != Some(Errno::BADF) {
            self.keep(&fd)?;
        }
        Ok(Answer::Descriptor { fd, close_on_exec: flags.contains(SocketFlags::CLOEXEC) })
    }

    fn keep(&self, fd: &OwnedFd) -> io::Result<()> {
        let mut kept = locked(&self.kept);
        kept.truncate(MAX_KEPT - 1);
        kept.push_front((rustix::fs::fstat(fd)?.st_ino, fd.try_clone()?));
        Ok(())
    }

    /// Runs `action` on the caller's socket. A kept copy is given up, or the caller could not close
    /// the socket. With no copy to be had, a new socket takes its place.
    fn with_copy(
        &self,
        call: &Call,
        socket: Socket,
        action: impl FnOnce(&OwnedFd, Socket) -> io::Result<()>,
    ) -> io::Result<Answer> {
        let mut kept = locked(&self.kept);
        let index = kept.iter().position(|(inode, _)| *inode == socket.inode);
        let own = index.and_then(|index| kept.remove(index));
        drop(kept);
        let own = own.map(|(_, fd)| fd).or_else(|| copy(call, socket));
        call.confirm()?;
        if let Some(fd) = own {
            return action(&fd, socket).map(|()| Answer::Done);
        }
        let fd = socket.kind.make(SocketFlags::empty())?;
        sockopt::set_tcp_nodelay(&fd, true)?;
        action(&fd, Socket { inode: rustix::fs::fstat(&fd)?.st_ino, ..socket })?;
        Ok(Answer::Replace { fd, result: 0 })
    }

    pub(super) fn bind_tcp(
        &self,
        call: &Call,
        socket: Socket,
        own: Option<&Domain>,
    ) -> io::Result<Answer> {
        let asked = local_address(call, socket)?;
        own.map_or(Ok(()), |rules| rules.require_port(asked.port(), AccessNet::BindTcp))?;
        let needs_keeping = copy(call, socket).is_none();
        self.with_copy(call, socket, |fd, socket| {
            if needs_keeping {
                self.keep(fd)?;
            }
            self.place(fd, socket, asked)
        })
    }

    fn place(&self, fd: &OwnedFd, socket: Socket, asked: SocketAddr) -> io::Result<()> {
        let is_dual = asked.is_ipv6() && !sockopt::ipv6_v6only(fd)?;
        let mut entry = Entry::new(socket, asked);
        (entry.asked, entry.is_dual) = (Some(asked), is_dual);
        // The supervisor would get its connections.
        let is_ours = |it: &SocketAddr| it.ip() == loopback(it.ip()) && entry.covers(it.ip());
        if locked(&self.routes).iter().any(|it| it.port() == asked.port() && is_ours(it)) {
            return Err(Errno::ADDRINUSE.into());
        }
        let mut ports = locked(&self.ports);
        if !sockopt::socket_reuseport(fd)? {
            ports.require_free(&entry)?;
        }
        net::bind(fd, &socket.kind.spell((asked.ip(), 0).into()))?;
        entry.real = address_of(fd)?;
        if asked.port() == 0 {
            entry.asked = Some((asked.ip(), ports.unused(entry.real.port())).into());
        }
        ports.put(entry)
    }

    pub(super) fn listen(&self, call: &Call, socket: Socket) -> io::Result<Answer> {
        let known = locked(&self.ports).get(socket).copied();
        match known {
            Some(entry) if entry.peer.is_some() => return Err(Errno::INVAL.into()),
            Some(entry) if entry.is_open && entry.is_there()? => return Ok(Answer::Done),
            _ => {}
        }
        self.with_copy(call, socket, |fd, socket| {
            if locked(&self.ports).get(socket).is_none() {
                let any = (socket.kind.any(), 0).into();
                self.place(fd, socket, known.and_then(|it| it.asked).unwrap_or(any))?;
            }
            let mut ports = locked(&self.ports);
            let mut entry = *ports.get(socket).ok_or(Errno::INVAL)?;
            if !sockopt::socket_reuseport(fd)? {
                ports.require_free(&entry)?;
            }
            // The longest queue, since no connection waits for room in it.
            net::listen(fd, i32::MAX)?;
            (entry.real, entry.is_open) = (address_of(fd)?, true);
            // Connections go by the address that it has now.
            entry.asked = entry.asked.map(|it| (entry.real.ip(), it.port()).into());
            ports.put(entry)
        })
    }

    pub(super) fn connect_tcp(
        &self,
        call: &Call,
        socket: Socket,
        own: Option<&Domain>,
    ) -> io::Result<Answer> {
        let aim = destination(message::address(call, call.arguments[1], call.int(2), socket.kind)?);
        own.map_or(Ok(()), |rules| rules.require_port(aim.port(), AccessNet::ConnectTcp))?;
        let known = locked(&self.ports).get(socket).copied();
        if known.is_some_and(|entry| entry.peer.is_some() || entry.is_open) {
            return Err(Errno::ISCONN.into());
        }
        self.with_copy(call, socket, |fd, socket| {
            self.lead(fd, socket.kind, aim)?;
            let mut entry = Entry::new(socket, address_of(fd)?);
            (entry.asked, entry.peer) = (known.and_then(|it| it.asked), Some(aim));
            locked(&self.ports).put(entry)
        })
    }

    /// Connects `fd` to whatever stands for `aim`.
    fn lead(&self, fd: &OwnedFd, kind: Kind, mut aim: SocketAddr) -> io::Result<()> {
        let is_routed = |aim: SocketAddr| {
            let routes = locked(&self.routes);
            routes.contains(&aim) || routes.contains(&(aim.ip(), 0).into())
        };
        let near = loopback(aim.ip());
        // Whatever /etc/resolv.conf names, the resolver is ours.
        if aim.port() == DNS_PORT && !is_routed(aim) {
            aim.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        match &self.supervisor {
            Some(supervisor) if is_routed(aim) => {
                let listener = TcpListener::bind((near, 0))?;
                connect(fd, kind.spell(listener.local_addr()?))?;
                supervisor.try_send(&aim, &[accept(&listener, address_of(fd)?)?.as_fd()])
            }
            _ if aim.ip().is_loopback() => self.connect_inside(fd, kind, aim),
            supervisor => {
                if let Some(supervisor) = supervisor {
                    // It only keeps the list of what was blocked.
                    let _ = supervisor.try_send(&aim, &[]);
                }
                Err(Errno::NETUNREACH.into())
            }
        }
    }

    fn connect_inside(&self, fd: &OwnedFd, kind: Kind, aim: SocketAddr) -> io::Result<()> {
        let listener = locked(&self.ports).receiver(true, aim)?.ok_or(Errno::CONNREFUSED)?;
        connect(fd, kind.spell((aim.ip(), listener.real.port()).into()))
    }

    /// For the supervisor: a connection to the command's own listener on `port`, in either family.
    pub fn reach(&self, port: u16) -> Result<OwnedFd, Errno> {
        let attempt = |aim: SocketAddr| {
            let kind = Kind { is_tcp: true, is_v6: aim.is_ipv6() };
            let fd = kind.make(SocketFlags::empty())?;
            self.connect_inside(&fd, kind, aim).map(|()| fd)
        };
        attempt((Ipv4Addr::LOCALHOST, port).into())
            .or_else(|_| attempt((Ipv6Addr::LOCALHOST, port).into()))
            .map_err(|_| Errno::CONNREFUSED)
    }
}

/// The caller's descriptor, if we may have it and it is still `socket`.
pub fn copy(call: &Call, socket: Socket) -> Option<OwnedFd> {
    let fd = copy_descriptor(call.thread, call.int(0)).ok()?;
    (rustix::fs::fstat(&fd).ok()?.st_ino == socket.inode).then_some(fd)
}

/// Leaves no attempt pending. The command shares the socket's flags and timeouts, so another
/// thread keeps the time.
fn connect(fd: &OwnedFd, to: SocketAddr) -> io::Result<()> {
    let (running, ended) = channel::<()>();
    thread::scope(|scope| {
        let _running = running;
        thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                if net::getpeername(fd).is_err() {
                    let _ = net::shutdown(fd, Shutdown::Both);
                }
            }
        })?;
        match net::connect(fd, &to) {
            Err(Errno::INPROGRESS | Errno::ALREADY | Errno::INTR) => {}
            result => return Ok(result?),
        }
        let _ = poll(&mut [PollFd::new(fd, PollFlags::OUT)], PATIENCE.try_into().ok().as_ref());
        if net::getpeername(fd).is_err() {
            let _ = net::shutdown(fd, Shutdown::Both);
            return Err(Errno::CONNREFUSED.into());
        }
        Ok(())
    })
}

/// The connection from `near`. Other users can get in first.
fn accept(listener: &TcpListener, near: SocketAddr) -> io::Result<TcpStream> {
    sockopt::set_socket_timeout(listener, Timeout::Recv, Some(PATIENCE))?;
    loop {
        let (far, peer) = listener.accept()?;
        if canonical(peer) == near {
            sockopt::set_socket_timeout(&far, Timeout::Recv, None)?;
            return Ok(far);
        }
    }
}
