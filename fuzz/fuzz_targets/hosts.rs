//! The input is an entry of a policy, a space, and what a client asks for.
#![no_main]

use std::fmt::{Debug, Display};
use std::net::IpAddr;
use std::str::FromStr;

use sandbox_policy::network::rules::{Destination, Host, HostRule, IpRange, Upstream};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((entry, asked)) = input.split_once(' ') else { return };
    let destination = parse::<Destination>(asked);
    if let Some(destination) = &destination {
        assert!(destination.rule().allows(destination), "the advice does not help");
        check_host(&destination.host, asked);
    }
    if let (Some(rule), Some(destination)) = (parse::<HostRule>(entry), &destination) {
        assert_eq!(rule.allows(destination), should_allow(&rule.to_string(), destination));
    }
    if let (Some(range), Ok(address)) = (parse::<IpRange>(entry), asked.parse()) {
        let text = range.to_string();
        let (first, count) = text.split_once('/').unwrap();
        let (first, asked) = (bits(first.parse().unwrap()), bits(address));
        let shared =
            first.len() == asked.len() && asked.starts_with(&first[..count.parse().unwrap()]);
        assert_eq!(range.contains(address), shared);
    }
    if let Some(upstream) = parse::<Upstream>(entry) {
        assert!(upstream.tls || upstream.destination.host.is_loopback());
        assert!(!upstream.path.split('/').any(|segment| segment == ".." || segment.contains('%')));
    }
});

/// What parses is printed in a form that is safe in a header and parses to the same.
fn parse<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    let printed = value.to_string();
    assert!(printed.bytes().all(|byte| byte.is_ascii_graphic() && !b"@%\\?#".contains(&byte)));
    assert_eq!(printed.parse().ok().as_ref(), Some(&value));
    Some(value)
}

/// A name is the one that was written, and `inet_aton` would not take it for an address.
fn check_host(host: &Host, written: &str) {
    let Host::Name(name) = host else { return };
    let written = written.split(':').next().unwrap();
    assert!(written.strip_suffix('.').unwrap_or(written).eq_ignore_ascii_case(name.as_str()));
    let is_number = |label: &str| match label.strip_prefix("0x") {
        Some(digits) => digits.chars().all(|digit| digit.is_ascii_hexdigit()),
        None => label.chars().all(|digit| digit.is_ascii_digit()),
    };
    assert!(!name.as_str().split('.').all(is_number));
}

/// The table in docs/network.md, label by label.
fn should_allow(rule: &str, destination: &Destination) -> bool {
    let (host, ports) = match rule.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
        Some((host, Ok(port))) => (host, vec![port]),
        _ => (rule, vec![80, 443]),
    };
    let asked = destination.host.to_string();
    let [wanted, labels] = [host, &asked].map(|name| name.split('.').collect::<Vec<_>>());
    let is_name = matches!(destination.host, Host::Name(_));
    ports.contains(&destination.port)
        && match &wanted[..] {
            ["*", parent @ ..] => is_name && labels[1..].ends_with(parent),
            ["localhost"] => ["localhost", "127.0.0.1", "[::1]"].contains(&&*asked),
            _ => wanted == labels,
        }
}

fn bits(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => format!("{:032b}", address.to_bits()),
        IpAddr::V6(address) => format!("{:0128b}", address.to_bits()),
    }
}
