//! Ports and proxy settings, from /proc and the environment. Nothing is connected to.

use std::collections::BTreeSet;
use std::net::ToSocketAddrs;

use serde_json::{Value, json};

use super::{Found, Options, read};

pub fn findings(options: &Options) -> Vec<Found> {
    let mut found = Vec::new();
    if !options.resolve.is_empty() {
        let (mut addresses, mut hosts) = (BTreeSet::new(), BTreeSet::new());
        for host in &options.resolve {
            sandbox_sys::linking::use_built_in_resolvers();
            for address in (host.as_str(), 0).to_socket_addrs().into_iter().flatten() {
                addresses.insert(address.ip());
                hosts.insert(host);
            }
        }
        found.extend([
            ("external_host_dns_resolution", "External host DNS resolution", json!(addresses)),
            ("external_host_connectivity", "External host connectivity", json!(hosts)),
        ]);
    }
    // The states are TCP_LISTEN, and TCP_CLOSE for a UDP socket with no peer.
    for (kind, description, table, state) in [
        ("tcp_ports_open", "Open TCP ports", "tcp", "0A"),
        ("udp_ports_open", "Open UDP ports", "udp", "07"),
    ] {
        let rows = read(format!("/proc/net/{table}")) + &read(format!("/proc/net/{table}6"));
        let ports: BTreeSet<_> = rows.lines().filter_map(|row| port(row, state)).collect();
        if !ports.is_empty() {
            found.push((kind, description, json!(ports)));
        }
    }
    found
}

/// Every row is looked at. `procfs::tcp_listeners` knows no UDP, and relies on Linux listing
/// listeners first, while a scan may run on an emulated kernel.
fn port(row: &str, state: &str) -> Option<u16> {
    let mut fields = row.split_whitespace();
    let (_, port) = fields.nth(1)?.split_once(':')?;
    if fields.nth(1)? != state {
        return None;
    }
    u16::from_str_radix(port, 16).ok()
}

pub fn proxies() -> Value {
    let keys = ["http_proxy", "https_proxy", "all_proxy", "no_proxy", "socks_proxy", "pac_url"];
    let setting = |key: &str| {
        let values = [key.to_uppercase(), key.into()].into_iter().filter_map(std::env::var_os);
        let value = values.into_iter().find(|value| !value.is_empty()).unwrap_or_default();
        without_password(&value.to_string_lossy())
    };
    keys.into_iter().map(|key| (key, setting(key))).collect()
}

/// `url` without what stands before its host. The user's name goes too, since it may be a token.
pub fn without_password(url: &str) -> String {
    let Some((before, host)) = url.rsplit_once('@') else { return url.into() };
    match before.split_once("://") {
        Some((scheme, _)) if !scheme.contains(':') => format!("{scheme}://***@{host}"),
        _ => format!("***@{host}"),
    }
}

#[cfg(test)]
mod tests {
    use super::without_password;

    #[test]
    fn nothing_before_the_host_survives() {
        for (url, expected) in [
            ("http://proxy:3128", "http://proxy:3128"),
            ("http://me:p@ss/w@proxy:3128/", "http://***@proxy:3128/"),
            ("socks5://token@proxy", "socks5://***@proxy"),
            ("me:pa://ss@proxy", "***@proxy"),
        ] {
            assert_eq!(without_password(url), expected);
        }
    }
}
