//! URLs that still parse once their secrets are gone.

use std::net::Ipv4Addr;

use super::STAND_IN;
use super::value::is_reference;
use super::words::{is_digits, is_plain, listed};

/// `None` if `url` is not one. A remote host and its path stay only with `keeps_host`.
pub fn mask(url: &str, keeps_host: bool) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let scheme_name = scheme.strip_prefix("jdbc:").unwrap_or(scheme);
    if !scheme.starts_with(|c: char| c.is_ascii_lowercase()) || !is_plain(scheme_name, "+-") {
        return None;
    }
    let (login, rest) = split_login(rest);
    // Drivers refuse a parameter that they do not know, so a query has no stand-in.
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (address, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = split_port(address);
    let is_local = host.is_empty() || is_loopback(host);
    let keeps_host = is_local || is_reference(host) || (keeps_host && is_host(host));

    let mut out = format!("{scheme}://");
    let part = |text| if is_reference(text) || text.is_empty() { text } else { STAND_IN };
    match login.map(|login| (login, login.split_once(':'))) {
        Some((_, Some((user, password)))) => out += &format!("{}:{}@", part(user), part(password)),
        Some((user, None)) if is_local && is_plain(user, "_-") => out += &format!("{user}@"),
        Some((user, None)) => out += &format!("{}@", part(user)),
        None => {}
    }
    if keeps_host {
        out += address;
        out += &mask_segments(path);
    } else {
        // Redis wants a number for its database.
        let is_harmless = path.len() <= 3 && path.bytes().skip(1).all(|byte| byte.is_ascii_digit());
        let path = if is_harmless { path.into() } else { format!("/{STAND_IN}") };
        out += &format!("{STAND_IN}.invalid{port}{path}");
    }
    Some(out)
}

/// Some registries take their token as a segment of the path.
pub fn mask_segments(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        let stays = is_plain(segment, "_-.~@+*:") || is_reference(segment);
        segments.push(if stays { segment } else { STAND_IN });
    }
    segments.join("/")
}

/// Takes the user part from what follows `://`. People leave `/`, `#` and `@` raw in passwords.
pub fn split_login(rest: &str) -> (Option<&str>, &str) {
    let Some((login, after)) = rest.rsplit_once('@') else { return (None, rest) };
    if let Some((authority, _)) = login.split_once('/') {
        let (user, address) = match authority.rsplit_once('@') {
            Some((user, address)) => (Some(user), address),
            None => (None, authority),
        };
        let host = split_port(address).0;
        if is_host(host) && (host.contains('.') || is_loopback(host)) {
            return (user, &rest[authority.len() - address.len()..]);
        }
    }
    (Some(login), after)
}

/// A host, perhaps with a port.
pub fn is_loopback(address: &str) -> bool {
    let host = split_port(address).0;
    address == "::1"
        || listed("localhost [::1] [::] 0.0.0.0", host)
        || host.parse().is_ok_and(|address: Ipv4Addr| address.is_loopback())
}

fn is_host(host: &str) -> bool {
    host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) || is_loopback(host)
}

/// The port keeps its colon.
fn split_port(address: &str) -> (&str, &str) {
    match address.rsplit_once(':') {
        Some((host, port)) if (is_digits(port) && port.len() <= 5) || is_reference(port) => {
            address.split_at(host.len())
        }
        _ => (address, ""),
    }
}
