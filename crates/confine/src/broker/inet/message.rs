//! Socket addresses and datagrams in the caller's memory.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;

use super::canonical;
use super::ports::Kind;
use crate::Caller;
use crate::broker::call::Call;
use crate::syscall::Syscall;

const MAX_DATAGRAM: usize = 65_535;
/// The size of a `msghdr`, after which an `mmsghdr` has the count of bytes sent.
const HEADER: u64 = 56;

/// The caller, as if `pointer` were its first argument.
fn at(call: &Call, pointer: u64) -> Caller {
    Caller::new(call.thread, [pointer; 6])
}

/// The `int` that an argument points to.
pub fn int(call: &Call, index: usize) -> io::Result<i32> {
    Ok(i32::from_ne_bytes(*call.bytes(index, 4)?.first_chunk().ok_or(Errno::FAULT)?))
}

fn words(call: &Call, pointer: u64, count: usize) -> io::Result<Vec<u64>> {
    let bytes = at(call, pointer).bytes(0, count * 8)?;
    Ok(bytes.chunks(8).flat_map(<[u8; 8]>::try_from).map(u64::from_ne_bytes).collect())
}

/// An address for a socket of this `kind`. One of IPv4 comes back as such, however it was spelt.
pub fn address(call: &Call, pointer: u64, length: i32, kind: Kind) -> io::Result<SocketAddr> {
    if !(16..=128).contains(&length) {
        return Err(Errno::INVAL.into());
    }
    let caller = at(call, pointer);
    let bytes =
        caller.bytes(0, length as usize).inspect_err(|_| call.is_closed.swap(&caller.is_closed))?;
    let ip = match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
        libc::AF_INET => bytes[4..].first_chunk::<4>().map(|ip| IpAddr::from(*ip)),
        libc::AF_INET6 if kind.is_v6 => bytes[8..].first_chunk::<16>().map(|ip| IpAddr::from(*ip)),
        _ => return Err(Errno::AFNOSUPPORT.into()),
    };
    Ok(canonical((ip.ok_or(Errno::INVAL)?, u16::from_be_bytes([bytes[2], bytes[3]])).into()))
}

pub fn encode(address: SocketAddr) -> Vec<u8> {
    let (family, rest) = match address.ip() {
        IpAddr::V4(ip) => (libc::AF_INET, [&ip.octets()[..], &[0; 8]].concat()),
        IpAddr::V6(ip) => (libc::AF_INET6, [&[0; 4], &ip.octets()[..], &[0; 4]].concat()),
    };
    [&(family as u16).to_ne_bytes(), &address.port().to_be_bytes(), &rest[..]].concat()
}

/// The first datagram of a call that sends, and its destination if it names one.
pub fn datagram(
    call: &Call,
    syscall: Syscall,
    kind: Kind,
) -> io::Result<(Vec<u8>, Option<SocketAddr>)> {
    let [_, pointer, length, _, name, name_length] = call.arguments;
    let (parts, name, name_length) = match syscall {
        Syscall::write => (vec![pointer, length], 0, 0),
        Syscall::sendto => (vec![pointer, length], name, name_length),
        _ => match words(call, pointer, 4)?[..] {
            [name, name_length, parts, count @ ..=1024] => {
                (words(call, parts, 2 * count as usize)?, name, name_length)
            }
            _ => return Err(Errno::MSGSIZE.into()),
        },
    };
    let mut data = Vec::new();
    for part in parts.chunks(2) {
        if part[1] as usize > MAX_DATAGRAM - data.len() {
            return Err(Errno::MSGSIZE.into());
        }
        data.extend(at(call, part[0]).bytes(0, part[1] as usize)?);
    }
    if name == 0 || name_length as i32 == 0 {
        return Ok((data, None));
    }
    Ok((data, Some(address(call, name, name_length as i32, kind)?)))
}

/// Tells `sendmmsg` how much of its first message went.
pub fn report_sent(call: &Call, count: usize) -> io::Result<()> {
    call.write_at(call.arguments[1].wrapping_add(HEADER), &(count as u32).to_ne_bytes())
}
