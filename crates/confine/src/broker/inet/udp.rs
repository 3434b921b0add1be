//! UDP among the command's own sockets.
//!
//! `sendmsg` hides its destination from the filter, and another thread can change it after we have
//! read it. So the command's sockets are shut for sending, for good. The broker sends for them,
//! from a socket of its own that has their port for that moment.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use rustix::io::Errno;
use rustix::net::{self, SendFlags, Shutdown, SocketFlags, sockopt};
use sandbox_sys::locked;
use sandbox_sys::notify::Slot;

use super::ports::{Entry, Kind, Ports};
use super::{DNS_PORT, Inet, Socket, address_of, destination, local_address, loopback, message};
use crate::broker::Answer;
use crate::broker::call::Call;
use crate::syscall::{DATAGRAM_DESCRIPTORS, Syscall};

impl Inet {
    pub(super) fn make_udp(
        &self,
        call: &Call,
        kind: Kind,
        flags: SocketFlags,
    ) -> io::Result<Answer> {
        let fd = kind.make(flags)?;
        if kind.is_v6 {
            sockopt::set_ipv6_v6only(&fd, false)?;
        }
        // Bound by number, it keeps its port for good, so no `bind` of the command's can move it.
        let bind = |_| {
            let real = (kind.any(), free_port(kind).ok()?).into();
            net::bind(&fd, &real).ok().map(|()| real)
        };
        let real: SocketAddr = (0..8).find_map(bind).ok_or(Errno::NOBUFS)?;
        // It says "not connected", and takes effect.
        let _ = net::shutdown(&fd, Shutdown::Write);
        let itself = kind.spell((std::net::Ipv4Addr::LOCALHOST, real.port()).into());
        if net::sendto(&fd, &[], SendFlags::NOSIGNAL, &itself) != Err(Errno::PIPE) {
            return Err(Errno::ACCESS.into());
        }
        let mut entry = Entry::new(Socket { inode: rustix::fs::fstat(&fd)?.st_ino, kind }, real);
        entry.is_dual = kind.is_v6;
        locked(&self.ports).put(entry)?;

        let _placing = locked(&self.placing);
        let close_on_exec = flags.contains(SocketFlags::CLOEXEC);
        let is_free = |&number: &i32| std::fs::symlink_metadata(call.link(number)).is_err();
        if let Some(number) = DATAGRAM_DESCRIPTORS.into_iter().find(is_free)
            && call.reply.hand_over(fd.try_clone()?, Slot::At(number), close_on_exec).is_ok()
        {
            return Ok(Answer::Value(number.into()));
        }
        // There only `sendto` with an address comes to us.
        Ok(Answer::Descriptor { fd, close_on_exec })
    }

    pub(super) fn about_udp(
        &self,
        socket: Socket,
        syscall: Syscall,
        call: &Call,
    ) -> io::Result<Answer> {
        if locked(&self.ports).get(socket).is_none() {
            // The command was given it, and can use it as it is.
            let moves_it = matches!(syscall, Syscall::bind | Syscall::connect);
            return if moves_it { Err(Errno::ACCESS.into()) } else { Ok(Answer::Proceed) };
        }
        let any = (socket.kind.any(), 0).into();
        match syscall {
            // The filter sends only `IPV6_V6ONLY`, which the kernel refuses on a bound socket.
            Syscall::setsockopt => {
                let is_dual = message::int(call, 3)? == 0;
                locked(&self.ports).get(socket).ok_or(Errno::BADF)?.is_dual = is_dual;
            }
            Syscall::bind => {
                let asked = local_address(call, socket)?;
                if bound(&mut locked(&self.ports), socket, asked)?.1 {
                    return Err(Errno::INVAL.into());
                }
            }
            Syscall::connect => {
                let mut peer = None;
                if call.socket_address()?.0 != libc::AF_UNSPEC {
                    let aim = message::address(call, call.arguments[1], call.int(2), socket.kind)?;
                    peer = Some(inside(aim)?);
                }
                call.confirm()?;
                let mut ports = locked(&self.ports);
                let (mut entry, _) = bound(&mut ports, socket, any)?;
                entry.peer = peer;
                ports.put(entry)?;
            }
            Syscall::sendmmsg if call.int(2) == 0 => {}
            _ => {
                let (data, aim) = message::datagram(call, syscall, socket.kind)?;
                call.confirm()?;
                let mut ports = locked(&self.ports);
                let (from, _) = bound(&mut ports, socket, any)?;
                send(
                    &mut ports,
                    &from,
                    inside(aim.or(from.peer).ok_or(Errno::DESTADDRREQ)?)?,
                    &data,
                )?;
                drop(ports);
                if syscall != Syscall::sendmmsg {
                    return Ok(Answer::Value(data.len() as i64));
                }
                // It may send fewer than it was given, and the caller comes back with the rest.
                message::report_sent(call, data.len())?;
                return Ok(Answer::Value(1));
            }
        }
        Ok(Answer::Done)
    }
}

/// Gives `socket` the address `asked`, unless it has one already, and says whether it had.
fn bound(ports: &mut Ports, socket: Socket, mut asked: SocketAddr) -> io::Result<(Entry, bool)> {
    let mut entry = *ports.get(socket).ok_or(Errno::BADF)?;
    if entry.asked.is_some() {
        return Ok((entry, true));
    }
    if asked.port() == 0 {
        // Not its real port, which `send` could not bind.
        asked.set_port(ports.unused(free_port(socket.kind)?));
    }
    (entry.asked, entry.is_open) = (Some(asked), true);
    ports.require_free(&entry)?;
    ports.put(entry).map(|()| (entry, false))
}

fn free_port(kind: Kind) -> io::Result<u16> {
    Ok(address_of(&UdpSocket::bind((kind.any(), 0))?.into())?.port())
}

fn inside(aim: SocketAddr) -> io::Result<SocketAddr> {
    let aim = destination(aim);
    if aim.ip().is_loopback() { Ok(aim) } else { Err(Errno::NETUNREACH.into()) }
}

/// Never waits. As on any network, a datagram that nobody takes is lost.
fn send(ports: &mut Ports, from: &Entry, aim: SocketAddr, data: &[u8]) -> io::Result<()> {
    let name = from.asked.ok_or(Errno::INVAL)?;
    let is_its_own = name.ip().is_loopback() && name.is_ipv4() == aim.is_ipv4();
    let ip = if is_its_own { name.ip() } else { loopback(aim.ip()) };
    let mut candidates = [Some(name.port()), from.alias, Some(0)].into_iter().flatten();
    let sender =
        candidates.find_map(|port| UdpSocket::bind((ip, port)).ok()).ok_or(Errno::NOBUFS)?;
    let port = sender.local_addr()?.port();
    if port != name.port() {
        ports.get(from.socket).ok_or(Errno::BADF)?.alias = Some(port);
    }
    match ports.receiver(false, aim)? {
        Some(to) if to.peer.is_none_or(|peer| from.has_port(peer.port())) => {
            let real = SocketAddr::from((aim.ip(), to.real.port()));
            net::sendto(&sender, data, SendFlags::DONTWAIT, &real)?;
        }
        // A resolver would wait long for its answer.
        None if from.peer.is_some() || aim.port() == DNS_PORT => {
            return Err(Errno::CONNREFUSED.into());
        }
        _ => {}
    }
    Ok(())
}
