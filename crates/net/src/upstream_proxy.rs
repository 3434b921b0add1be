//! The upstream proxy: the caller's own, from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use sandbox_policy::network::Environment;
use sandbox_policy::network::rules::{Destination, Host, IpRange};

/// Has no `Debug`, so that nothing can print the password.
pub struct UpstreamProxy {
    pub address: Destination,
    pub authorization: Option<HeaderValue>,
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
            let unusable = || format!("${name} must look like http://[USER:PASSWORD@]HOST:PORT");
            Some(UpstreamProxy::parse(&read(name)?).ok_or_else(unusable))
        };
        Self {
            http: setting("HTTP_PROXY"),
            https: setting("HTTPS_PROXY"),
            no_proxy: read("NO_PROXY").unwrap_or_default().to_lowercase(),
        }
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
        let rest = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => return None,
            None => url,
        };
        let (user, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let mut authorization = None;
        if !user.is_empty() {
            let pair = if user.contains(':') { user.into() } else { format!("{user}:") };
            let token = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>());
            authorization = Some(HeaderValue::try_from(format!("Basic {token}")).ok()?);
        }
        let address = Destination::parse(address.trim_end_matches('/'), 80).ok()?;
        Some(Self { address, authorization })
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
