//! Direct connections to a port of a name where we do not listen.
//!
//! A look-up does not tell the port. In a network namespace the kernel refuses such a connection
//! before we hear of it, but it is still recorded and asked about, so that the next try works.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use socket2::{SockFilter, SockRef};
use tokio::net::UdpSocket;

use super::SocketKind;
use super::gateway::Gateway;
use super::layout::BEFORE_NAMES;

pub fn listen(gateway: &Arc<Gateway>) -> io::Result<()> {
    let socket = gateway.namespace.socket(SocketKind::RawTcp, (Ipv4Addr::UNSPECIFIED, 0).into())?;
    SockRef::from(&socket).attach_filter(&only_first_packets())?;
    // It is read like any socket of datagrams.
    let (gateway, socket) = (gateway.clone(), UdpSocket::from_std(socket.into())?);
    tokio::spawn(async move {
        let mut packet = [0; 24];
        while socket.recv(&mut packet).await.is_ok() {
            let [.., a, b, c, d, _, _, high, low] = packet;
            gateway.note_refusal(SocketAddr::from(([a, b, c, d], u16::from_be_bytes([high, low]))));
        }
    });
    Ok(())
}

/// A SYN with no IP options, to one of the names' addresses.
fn only_first_packets() -> [SockFilter; 8] {
    let load = |size: u32, offset| {
        SockFilter::new((libc::BPF_LD | libc::BPF_ABS | size) as u16, 0, 0, offset)
    };
    let require =
        |value, skip| SockFilter::new((libc::BPF_JMP | libc::BPF_JEQ) as u16, 0, skip, value);
    let keep = |bytes| SockFilter::new(libc::BPF_RET as u16, 0, 0, bytes);
    [
        load(libc::BPF_B, 33),
        require(0x02, 5),
        load(libc::BPF_B, 0),
        require(0x45, 3),
        load(libc::BPF_H, 16),
        require(BEFORE_NAMES.to_bits() >> 16, 1),
        keep(24),
        keep(0),
    ]
}
