//! The caller's own proxy, from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use sandbox_policy::network::Environment;
use sandbox_policy::network::rules::{Destination, Host, IpRange};

/// Has no `Debug`, so that nothing can print the password.
pub struct Proxy {
    pub address: Destination,
    pub authorization: Option<HeaderValue>,
}

/// A variable that cannot be used is an error only for the connections that need it.
type Setting = Option<Result<Proxy, String>>;

pub struct Company {
    http: Setting,
    https: Setting,
    exceptions: String,
}

impl Company {
    pub fn new(caller: Environment) -> Self {
        let read = |name: &str| {
            let values = [name.to_lowercase(), name.into()].map(|name| caller(&name));
            let value = values.into_iter().flatten().find(|value| !value.is_empty())?;
            Some(value.to_string_lossy().trim().to_owned())
        };
        let setting = |name| {
            let unusable = || format!("${name} must look like http://[USER:PASSWORD@]HOST:PORT");
            Some(Proxy::parse(&read(name)?).ok_or_else(unusable))
        };
        Self {
            http: setting("HTTP_PROXY"),
            https: setting("HTTPS_PROXY"),
            exceptions: read("NO_PROXY").unwrap_or_default().to_lowercase(),
        }
    }

    /// The proxy for plain HTTP requests to `destination`, or for tunnels to it.
    pub fn proxy(&self, destination: &Destination, plain: bool) -> Option<&Result<Proxy, String>> {
        let is_direct = destination.host.is_loopback()
            || self.exceptions.split([',', ' ']).any(|entry| excepts(entry, destination));
        if plain { &self.http } else { &self.https }.as_ref().filter(|_| !is_direct)
    }
}

impl Proxy {
    fn parse(url: &str) -> Option<Self> {
        let rest = match url.split_once("://") {
            Some((scheme, rest)) => scheme.eq_ignore_ascii_case("http").then_some(rest)?,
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
fn excepts(entry: &str, destination: &Destination) -> bool {
    if let (Ok(range), Host::Address(address)) = (entry.parse::<IpRange>(), &destination.host) {
        return range.contains(*address);
    }
    let listed = Destination::parse(entry.trim_start_matches(['*', '.']), destination.port);
    entry == "*"
        || listed.is_ok_and(|listed| {
            listed.port == destination.port
                && match (&destination.host, &listed.host) {
                    (Host::Name(name), Host::Name(parent)) if name.is_below(parent) => true,
                    (asked, listed) => asked == listed,
                }
        })
}
