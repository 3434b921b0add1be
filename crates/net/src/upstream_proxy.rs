//! The upstream proxy: the caller's own, from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.

mod connect;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use sandbox_policy::network::Environment;
use sandbox_policy::network::rules::{Destination, Host, IpRange};

/// Has no `Debug`, so that nothing can print the password.
pub struct UpstreamProxy {
    protocol: Protocol,
    address: Destination,
    /// A user and a password.
    login: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Http,
    Https,
    /// We resolve the name, and the proxy is given an address.
    Socks5,
    /// The proxy resolves the name.
    Socks5h,
}

/// How traffic passes through an upstream proxy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProxyMode {
    /// `$HTTP_PROXY` gets the HTTP requests themselves.
    Forward,
    /// `$HTTPS_PROXY` is asked for a tunnel with `CONNECT`.
    Tunnel,
}

impl ProxyMode {
    /// Upstream proxies seldom permit a tunnel to port 80.
    pub fn for_port(port: u16) -> Self {
        if port == 80 { Self::Forward } else { Self::Tunnel }
    }

    /// For a request whose URL has the scheme `https` if `tls`, and otherwise `http`.
    pub fn for_scheme(tls: bool) -> Self {
        if tls { Self::Tunnel } else { Self::Forward }
    }
}

/// A parsed variable. An unusable one is an error only for the connections that need it.
pub type Setting = Result<UpstreamProxy, String>;

pub struct UpstreamProxies {
    http: Option<Setting>,
    https: Option<Setting>,
    no_proxy: String,
}

impl UpstreamProxies {
    pub fn new(caller: Environment) -> Self {
        let read = |name: &str| {
            let values = [name.to_lowercase(), name.into()].map(|name| caller(&name));
            let value = values.into_iter().flatten().find(|value| !value.is_empty())?;
            Some(value.to_string_lossy().trim().to_owned())
        };
        let setting = |name| {
            let (name, url) =
                [name, "ALL_PROXY"].into_iter().find_map(|it| Some((it, read(it)?)))?;
            Some(UpstreamProxy::parse(&url).ok_or_else(|| {
                format!(
                    "${name} must look like SCHEME://[USER:PASSWORD@]HOST:PORT, \
                     where SCHEME is http, https, socks5 or socks5h"
                )
            }))
        };
        Self {
            http: setting("HTTP_PROXY"),
            https: setting("HTTPS_PROXY"),
            no_proxy: read("NO_PROXY").unwrap_or_default().to_lowercase(),
        }
    }

    pub fn need_tls(&self) -> bool {
        let mut proxies = self.http.iter().chain(&self.https).flatten();
        proxies.any(|proxy| proxy.protocol == Protocol::Https)
    }

    /// The proxy to use for `destination`, or `None` to connect directly.
    pub fn select(&self, destination: &Destination, mode: ProxyMode) -> Option<&Setting> {
        if destination.host.is_loopback()
            || self.no_proxy.split([',', ' ']).any(|entry| exempts(entry, destination))
        {
            return None;
        }
        match mode {
            ProxyMode::Forward => self.http.as_ref(),
            ProxyMode::Tunnel => self.https.as_ref(),
        }
    }
}

impl UpstreamProxy {
    fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (protocol, port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" => (Protocol::Socks5, 1080),
            // Desktops write `socks` for their setting.
            "socks5h" | "socks" => (Protocol::Socks5h, 1080),
            _ => return None,
        };
        let (pair, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
        let decode = |text| percent_decode_str(text).collect();
        let login = (!pair.is_empty()).then(|| (decode(user), decode(password)));
        let address = Destination::parse(address.trim_end_matches('/'), port).ok()?;
        Some(Self { protocol, address, login })
    }

    /// Whether it is sent the HTTP requests themselves. SOCKS only ever carries a connection.
    pub fn forwards(&self, mode: ProxyMode) -> bool {
        mode == ProxyMode::Forward && matches!(self.protocol, Protocol::Http | Protocol::Https)
    }

    pub fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref()?;
        let token = BASE64_STANDARD.encode([user, &b":"[..], password].concat());
        HeaderValue::try_from(format!("Basic {token}")).ok()
    }
}

/// Whether an entry of `NO_PROXY` covers `destination`. A name covers those below it too.
fn exempts(entry: &str, destination: &Destination) -> bool {
    if let (Ok(range), Host::Address(address)) = (entry.parse::<IpRange>(), &destination.host) {
        return range.contains(*address);
    }
    if entry == "*" {
        return true;
    }
    let entry = entry.trim_start_matches(['*', '.']);
    let Ok(listed) = Destination::parse(entry, destination.port) else { return false };
    if listed.port != destination.port {
        return false;
    }
    match (&destination.host, &listed.host) {
        (Host::Name(name), Host::Name(parent)) => name == parent || name.is_below(parent),
        (asked, listed) => asked == listed,
    }
}
