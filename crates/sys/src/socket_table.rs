//! The machine's TCP, UDP and UNIX sockets.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::procfs::socket_address;

/// Sets of the kernel's TCP states, a bit for each.
const LISTENING: u32 = 1 << 10;
const ALL_BUT_TIME_WAIT: u32 = 0xfff & !(1 << 6);

#[derive(Debug, PartialEq, Eq)]
pub struct Row {
    /// One of IPv4 is given as such, whatever the socket's family.
    pub address: SocketAddr,
    pub inode: u64,
}

/// The sockets of both families that take what is sent to `port`.
pub fn receivers(is_tcp: bool, port: u16) -> io::Result<Vec<Row>> {
    rows(is_tcp, if is_tcp { LISTENING } else { ALL_BUT_TIME_WAIT }, port)
}

/// Every socket, but for those of TCP that neither listen nor connect.
pub fn all(is_tcp: bool) -> io::Result<Vec<Row>> {
    rows(is_tcp, ALL_BUT_TIME_WAIT, 0)
}

/// Port 0 stands for any.
fn rows(is_tcp: bool, states: u32, port: u16) -> io::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for is_v6 in [false, true] {
        let name =
            format!("{}{}", if is_tcp { "tcp" } else { "udp" }, if is_v6 { "6" } else { "" });
        // /proc takes milliseconds over TCP, but an outer sandbox may leave no other way.
        match is_tcp.then(|| ask(is_v6, states, port)) {
            Some(Ok(answer)) => rows.extend(answer),
            _ => rows.extend(read(&name, states)?),
        }
    }
    rows.retain(|row| port == 0 || row.address.port() == port);
    rows.iter_mut().for_each(|row| row.address.set_ip(row.address.ip().to_canonical()));
    Ok(rows)
}

fn read(name: &str, states: u32) -> io::Result<Vec<Row>> {
    let file = match File::open(format!("/proc/net/{name}")) {
        // IPv6 is switched off.
        Err(error) if error.kind() == io::ErrorKind::NotFound && name.ends_with('6') => {
            return Ok(Vec::new());
        }
        file => file?,
    };
    let parse = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let address = socket_address(fields.nth(1)?)?;
        let state = 1u32.checked_shl(u32::from_str_radix(fields.nth(1)?, 16).ok()?)?;
        Some((state, Row { address, inode: fields.nth(5)?.parse().ok()? }))
    };
    let mut rows = Vec::new();
    for line in BufReader::with_capacity(256, file).lines().skip(1) {
        let (state, row) = parse(&line?).ok_or(io::ErrorKind::InvalidData)?;
        // Listeners come first. The rest is slow to read, so little is read ahead.
        if states == LISTENING && state != LISTENING {
            break;
        }
        rows.extend((state & states != 0).then_some(row));
    }
    Ok(rows)
}

fn ask(is_v6: bool, states: u32, port: u16) -> io::Result<Vec<Row>> {
    let family = if is_v6 { libc::AF_INET6 } else { libc::AF_INET };
    // An `inet_diag_req_v2`, and in answer an `inet_diag_msg`.
    let kind = [family as u8, libc::IPPROTO_TCP as u8, 0, 0];
    let request = [&kind[..], &states.to_ne_bytes(), &port.to_be_bytes(), &[0; 46]];
    let mut rows = Vec::new();
    for found in dump(&request.concat())? {
        let ip: IpAddr =
            if is_v6 { field::<16>(&found, 8)?.into() } else { field::<4>(&found, 8)?.into() };
        let address = SocketAddr::new(ip, u16::from_be_bytes(field(&found, 4)?));
        rows.push(Row { address, inode: u32::from_ne_bytes(field(&found, 68)?).into() });
    }
    Ok(rows)
}

/// What a UNIX socket is bound to.
#[derive(Clone, Copy)]
pub enum Bound<'a> {
    /// An abstract one begins with a zero.
    Name(&'a [u8]),
    /// The file with this inode, on any device.
    File(u32),
}

/// The inodes of the UNIX sockets that listen there.
pub fn unix_listeners(bound: Bound) -> io::Result<Vec<u32>> {
    let attribute = u16::from(matches!(bound, Bound::File(_)));
    // A `unix_diag_req`.
    let mut request = vec![libc::AF_UNIX as u8, 0, 0, 0];
    request.extend([LISTENING, 0, 1 << attribute, 0, 0].iter().flat_map(|word| word.to_ne_bytes()));
    let mut inodes = Vec::new();
    for found in dump(&request)? {
        // After a `unix_diag_msg`, what we asked for is the first attribute.
        if field(&found, 18).is_ok_and(|kind| kind == attribute.to_ne_bytes())
            && let Some(value) = found.get(20..16 + u16::from_ne_bytes(field(&found, 16)?) as usize)
            && match bound {
                Bound::Name(name) => value == name,
                Bound::File(inode) => value.starts_with(&inode.to_ne_bytes()),
            }
        {
            inodes.push(u32::from_ne_bytes(field(&found, 4)?));
        }
    }
    Ok(inodes)
}

/// The messages, without their headers, by which sock_diag(7) answers `request`.
fn dump(request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const HEADER: usize = 16;
    let (kind, protocol) = (SocketType::RAW, Some(netlink::SOCK_DIAG));
    let socket = net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
    let message = [
        &((HEADER + request.len()) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        request,
    ];
    net::send(&socket, &message.concat(), SendFlags::empty())?;

    let (mut answers, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let (length, _) = net::recv(&socket, &mut buffer, RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
            let body = rest.get(HEADER..length).ok_or(io::ErrorKind::InvalidData)?;
            match u16::from_ne_bytes(field(rest, 4)?) {
                SOCK_DIAG_BY_FAMILY => answers.push(body.to_vec()),
                kind if i32::from(kind) == libc::NLMSG_DONE && field(body, 0)? == [0; 4] => {
                    return Ok(answers);
                }
                _ => return Err(Errno::ACCESS.into()),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> io::Result<[u8; N]> {
    Ok(*bytes.get(offset..).and_then(<[u8]>::first_chunk).ok_or(io::ErrorKind::InvalidData)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sources_know_a_listener() {
        for (at, name) in [("127.0.0.1:0", "tcp"), ("[::1]:0", "tcp6")] {
            let socket = std::net::TcpListener::bind(at).unwrap();
            let address = socket.local_addr().unwrap();
            let row = Row { address, inode: rustix::fs::fstat(&socket).unwrap().st_ino };
            assert!(read(name, LISTENING).unwrap().contains(&row));
            assert!(ask(address.is_ipv6(), LISTENING, address.port()).unwrap().contains(&row));
        }
    }
}
