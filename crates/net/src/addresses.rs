//! Which addresses belong to the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use sandbox_policy::network::rules::Host;

const fn v4(a: u8, b: u8, c: u8, bits: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, 0)), bits)
}

const fn v6(a: u16, b: u16, bits: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0)), bits)
}

const NOT_PUBLIC: [IpNet; 16] = [
    v4(0, 0, 0, 8),        // this network
    v4(10, 0, 0, 8),       // private
    v4(100, 64, 0, 10),    // carrier-grade NAT, and overlay networks
    v4(127, 0, 0, 8),      // loopback
    v4(169, 254, 0, 16),   // link-local, where clouds serve instance credentials
    v4(172, 16, 0, 12),    // private
    v4(192, 0, 0, 24),     // protocol assignments
    v4(192, 0, 2, 24),     // documentation
    v4(192, 168, 0, 16),   // private
    v4(198, 18, 0, 15),    // benchmarking
    v4(198, 51, 100, 24),  // documentation
    v4(203, 0, 113, 24),   // documentation
    v4(224, 0, 0, 3),      // multicast, reserved and broadcast
    v6(0x2001, 0, 23),     // protocol assignments, such as Teredo
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x3fff, 0, 20),     // documentation
];
const GLOBAL_UNICAST: IpNet = v6(0x2000, 0, 3);
const NAT64: IpNet = v6(0x64, 0xff9b, 96);
const SIX_TO_FOUR: IpNet = v6(0x2002, 0, 16);

/// The address that a packet ends up at: the IPv4 one, if an IPv6 address only wraps it.
pub fn unwrapped(address: IpAddr) -> IpAddr {
    let embedded = |bits: u128| IpAddr::V4(Ipv4Addr::from_bits(bits as u32));
    match address {
        IpAddr::V6(v6) if NAT64.contains(&address) => embedded(v6.to_bits()),
        IpAddr::V6(v6) if SIX_TO_FOUR.contains(&address) => embedded(v6.to_bits() >> 80),
        _ => address.to_canonical(),
    }
}

/// Whether `address`, or the one that it wraps, is among this machine's `own`.
pub fn is_own(address: IpAddr, own: &[IpAddr]) -> bool {
    own.contains(&address) || own.contains(&unwrapped(address))
}

/// Whether an [`unwrapped`] address is on the public internet.
pub fn is_public(address: IpAddr) -> bool {
    (address.is_ipv4() || GLOBAL_UNICAST.contains(&address))
        && !NOT_PUBLIC.iter().any(|range| range.contains(&address))
}

/// Whether `host` is on this machine or a private network, as far as can be told with no look-up.
/// Looking up a name that nobody has allowed would carry it out of the sandbox.
pub fn is_local(host: &Host) -> bool {
    const DOMAINS: [&str; 6] = ["localhost", "local", "localdomain", "internal", "lan", "arpa"];
    match host {
        Host::Address(address) => !is_public(unwrapped(*address)),
        Host::Name(name) => {
            name.as_str().rsplit_once('.').is_none_or(|(_, top)| DOMAINS.contains(&top))
        }
    }
}
