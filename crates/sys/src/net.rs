//! Interface addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd as _, BorrowedFd};

/// Adds one address to the loopback interface of `socket`'s network namespace. `socket` must be of
/// the address's family, and `number` must differ for each address.
pub fn add_loopback_address(socket: BorrowedFd, address: IpAddr, number: usize) -> io::Result<()> {
    match address {
        IpAddr::V4(address) => {
            set_alias(socket, libc::SIOCSIFADDR, number, address)?;
            set_alias(socket, libc::SIOCSIFNETMASK, number, Ipv4Addr::BROADCAST)
        }
        IpAddr::V6(address) => {
            let ifr6_addr = libc::in6_addr { s6_addr: address.octets() };
            // Loopback is the first interface of every namespace.
            let request = libc::in6_ifreq { ifr6_addr, ifr6_prefixlen: 128, ifr6_ifindex: 1 };
            // SAFETY: on an IPv6 socket this call reads one `in6_ifreq`.
            let result = unsafe {
                libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &raw const request)
            };
            Ok(nix::errno::Errno::result(result).map(drop)?)
        }
    }
}

fn set_alias(
    socket: BorrowedFd,
    call: libc::c_ulong,
    number: usize,
    value: Ipv4Addr,
) -> io::Result<()> {
    // SAFETY: `ifreq` is plain data, for which all zeros are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, byte) in request.ifr_name.iter_mut().zip(format!("lo:{number}").bytes()) {
        *to = byte as libc::c_char;
    }
    // A `sockaddr_in`: after the family come two bytes of port, then the address.
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&value.octets().map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data };
    // SAFETY: both calls that come here take one `ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), call as _, &raw mut request) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}
