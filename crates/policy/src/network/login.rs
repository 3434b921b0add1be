//! The pages that the command may open in the user's browser.
//!
//! An entry of the policy and the command's request go through one parse, which refuses whatever a
//! browser or a server might read differently. The browser gets what was parsed, never the original.

use std::fmt::{self, Display, Write as _};
use std::str::FromStr;

use super::rules::{Destination, Host};

/// The longest address, in bytes.
pub const MAX_ADDRESS: usize = 8192;
/// The parameters that say where the browser goes next.
const RETURNS: [&str; 4] = ["redirect_uri", "redirect_url", "callback_url", "callback"];
/// Those whose value may look like an address, and is never gone to.
const NAMES: [&str; 8] =
    ["scope", "audience", "resource", "client_id", "iss", "state", "nonce", "code_challenge"];

/// An https address in its one spelling. As an entry of `network.logins`, it stands for all below it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoginPage {
    origin: Destination,
    /// Starts with `/`.
    path: String,
    /// Holds nothing that a shell would act on inside quotes, and no separator but `&`.
    query: String,
}

/// Where on loopback the command expects the browser after the login.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Callback {
    pub at: Destination,
    /// Unknown where the address names only a port.
    pub path: Option<String>,
}

impl FromStr for LoginPage {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest = text.strip_prefix("https://");
        parse(rest.ok_or("it is not an https address like https://login.example.com/oauth/")?, 443)
    }
}

/// Parses what follows the scheme.
fn parse(text: &str, default_port: u16) -> Result<LoginPage, &'static str> {
    if text.len() + "https://".len() > MAX_ADDRESS {
        return Err("it is longer than 8 KiB");
    }
    if !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) || text.contains(['\\', '#']) {
        return Err("it holds a backslash, a fragment, or a character that is not plain ASCII");
    }
    let (place, raw_query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, path) = place.find('/').map_or((place, "/"), |at| place.split_at(at));
    let origin = Destination::parse(authority, default_port)
        .map_err(|_| "its host is not a plain name with, at most, a port")?;
    if !path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~".contains(c))
        || path.contains("//")
        || path.split('/').any(|segment| [".", ".."].contains(&segment))
    {
        return Err("its path is not plain names between slashes");
    }
    let mut query = String::new();
    for c in raw_query.chars() {
        if c.is_ascii_alphanumeric() || "-._~%&=+:/,@".contains(c) {
            query.push(c);
        } else {
            let _ = write!(query, "%{:02X}", c as u8);
        }
    }
    Ok(LoginPage { origin, path: path.into(), query })
}

impl LoginPage {
    /// Judges this request by the policy's `entries`, and returns its callback if it has one.
    pub fn admit(&self, entries: &[Self]) -> Result<Option<Callback>, &'static str> {
        if !entries.iter().any(|entry| entry.covers(self)) {
            return Err("it is not in network.logins");
        }
        // The first two can replace every other parameter, out of our sight.
        if !self.values("request").is_empty()
            || !self.values("request_uri").is_empty()
            || self.values("prompt").iter().any(|prompt| prompt.contains("none"))
        {
            return Err("it hides its parameters, or asks to log in without showing a page");
        }
        let mut returns = self.ways_on();
        let ports = self.values("callback_port");
        returns.extend(ports.iter().map(|port| format!("http://localhost:{port}")));
        let address = match &returns[..] {
            [] => return Ok(None),
            [address] => address,
            _ => return Err("it names more than one address to return to"),
        };
        const FOREIGN: &str = "it returns to neither localhost nor a page in network.logins";
        let Some(rest) = address.strip_prefix("http://") else {
            let page: Self = address.parse().map_err(|_| FOREIGN)?;
            // A page that sends the browser on once more could send it anywhere.
            return if page.admit(entries) == Ok(None) { Ok(None) } else { Err(FOREIGN) };
        };
        let Self { origin, path, .. } = parse(rest, 80).map_err(|_| FOREIGN)?;
        if !["localhost", "127.0.0.1", "[::1]"].contains(&&*origin.host.to_string()) {
            return Err(FOREIGN);
        }
        if origin.port < 1024 {
            return Err("it returns to a port below 1024");
        }
        Ok(Some(Callback { at: origin, path: ports.is_empty().then_some(path) }))
    }

    /// The addresses to which the page may send the browser. Each site has its own names for those,
    /// such as `return_to` and `next`, so the values count too.
    fn ways_on(&self) -> Vec<String> {
        let mut addresses = Vec::new();
        for (name, value) in self.parameters() {
            // As a browser reads it, after a server that decodes twice.
            let loose = decoded(&value).to_lowercase().replace('\\', "/").replace(|c| c <= ' ', "");
            let has_scheme =
                ["http:", "https:", "javascript:"].iter().any(|it| loose.starts_with(it));
            if RETURNS.iter().any(|known| letters(known) == letters(&name)) {
                addresses.push(value);
            } else if NAMES.contains(&&*name) {
                continue;
            } else if has_scheme || loose.contains("://") {
                addresses.push(value);
            } else if loose.starts_with('/') {
                addresses.push(format!("https://{}{value}", self.origin));
            }
        }
        addresses
    }

    /// Whether `page` is at or below this entry, with each of the entry's parameters just once.
    fn covers(&self, page: &Self) -> bool {
        let rest = page.path.strip_prefix(self.path.trim_end_matches('/'));
        self.origin == page.origin
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            && self.parameters().all(|(name, value)| page.values(&name) == [value])
    }

    fn values(&self, name: &str) -> Vec<String> {
        let named = self.parameters().filter(|(other, _)| letters(other) == letters(name));
        named.map(|(_, value)| value).collect()
    }

    fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        self.query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            (decoded(name), decoded(value))
        })
    }

    /// The address without its query, which may hold secrets of the login.
    pub fn place(&self) -> String {
        let Destination { host, port } = &self.origin;
        let origin: &dyn Display = if *port == 443 { host as &Host } else { &self.origin };
        format!("https://{origin}{}", self.path)
    }
}

/// Names are compared as the most lenient server would: in any case, and without punctuation.
fn letters(name: &str) -> String {
    let name = name.split(['[', '\0']).next().unwrap_or_default();
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

fn decoded(text: &str) -> String {
    let text = text.replace('+', " ");
    percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into_owned()
}

impl Display for LoginPage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mark = if self.query.is_empty() { "" } else { "?" };
        write!(f, "{}{mark}{}", self.place(), self.query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(address: &str) -> Result<Option<String>, &'static str> {
        let entries = ["https://login.test/oauth/", "https://shared.test:8443/auth?client_id=ours"];
        let entries = entries.map(|entry| entry.parse().unwrap());
        let callback = address.parse::<LoginPage>()?.admit(&entries)?;
        Ok(callback.map(|it| format!("{}{}", it.at, it.path.unwrap_or_default())))
    }

    #[test]
    fn only_pages_at_or_below_an_entry_are_admitted() {
        for address in [
            "https://login.test/oauth",
            "https://LOGIN.test:443/oauth/authorize?scope=a+b&prompt=consent",
            "https://shared.test:8443/auth?state=1&client_id=our%73",
        ] {
            assert_eq!(admit(address), Ok(None), "{address}");
        }
        for address in [
            "",
            "--new-window",
            "file:///etc/passwd",
            "http://login.test/oauth/",
            " https://login.test/oauth/",
            "https://login.test/",
            "https://login.test/oauth2",
            "https://login.test:444/oauth/",
            "https://login.test.evil.test/oauth/",
            "https://sub.login.test/oauth/",
            "https://login.test@evil.test/oauth/",
            "https://user@login.test/oauth/",
            "https://evil.test\\@login.test/oauth/",
            "https://evil.test?login.test/oauth/",
            "https://l\u{43e}gin.test/oauth/",
            "https://login%2etest/oauth/",
            "https://login.test/oauth/../logout",
            "https://login.test/oauth/%2e%2e/logout",
            "https://login.test/oauth/..;/logout",
            "https://login.test/oauth//evil.test",
            "https://login.test/oauth/.\t./logout",
            "https://login.test/oauth/#redirect_uri=x",
            "https://login.test/oauth/?prompt=none",
            "https://login.test/oauth/?request_uri=urn:x",
            "https://shared.test:8443/auth",
            "https://shared.test:8443/auth?client_id=theirs",
            "https://shared.test:8443/auth?client_id=ours&client%5Fid=theirs",
            &format!("https://login.test/oauth/?{}", "a".repeat(MAX_ADDRESS)),
        ] {
            assert!(admit(address).is_err(), "{address}");
        }
    }

    #[test]
    fn the_way_back_leads_to_loopback_or_to_a_listed_page() {
        let returning = |to: &str| admit(&format!("https://login.test/oauth/?redirect_uri={to}"));
        for (to, callback) in [
            ("http%3A%2F%2Flocalhost%3A1455%2Fauth%2Fcallback", "localhost:1455/auth/callback"),
            ("http://127.0.0.1:4000", "127.0.0.1:4000/"),
            ("http://[::1]:4000/cb?x=1", "[::1]:4000/cb"),
        ] {
            assert_eq!(returning(to), Ok(Some(callback.into())));
        }
        assert_eq!(returning("https://login.test/oauth/code"), Ok(None));
        let by_port = |port: &str| admit(&format!("https://login.test/oauth/?callbackPort={port}"));
        assert_eq!(by_port("4000"), Ok(Some("localhost:4000".into())));
        assert!(by_port("80").is_err() && by_port("4000@evil.test").is_err());
        for to in [
            "",
            "https://evil.test/",
            "https://localhost:4000/",
            "http://localhost/",
            "http://localhost:631/",
            "http://127.0.0.2:4000/",
            "http://localhost.evil.test:4000/",
            "http://localhost:4000@evil.test/",
            "vscode://open",
            "https://login.test/oauth/%3Fredirect_uri%3Dhttps://evil.test/",
            "http://localhost:4000/&Redirect.URI=https://evil.test/",
            "http://localhost:4000/&redirect_uri[]=https://evil.test/",
        ] {
            assert!(returning(to).is_err(), "{to}");
        }
    }

    #[test]
    fn an_address_under_any_name_is_a_way_back() {
        let with = |query: &str| admit(&format!("https://login.test/oauth/?{query}"));
        for query in [
            "return_to=/oauth/done",
            "next=https://login.test/oauth/done",
            "redirectTarget=cli&scope=org:read",
            "scope=https://api.test/read+https://api.test/write&audience=https://api.test&state=//8=",
        ] {
            assert_eq!(with(query), Ok(None), "{query}");
        }
        assert_eq!(with("redirect=http://localhost:4000/cb"), Ok(Some("localhost:4000/cb".into())));
        for query in [
            "return_to=https://evil.test/",
            "redirect=HTTPS:evil.test",
            "continue=//evil.test/",
            "next=/%5Cevil.test/",
            "next=%09%2F%0A/evil.test/",
            "goto=https%253A%252F%252Fevil.test",
            "open=vscode://evil",
            "return_to=/logout",
            "return_to=/oauth/%3Fnext%3Dhttps://evil.test/",
            "redirect_uri=http://localhost:4000/&return_to=https://evil.test/",
        ] {
            assert!(with(query).is_err(), "{query}");
        }
    }

    #[test]
    fn the_browser_gets_nothing_that_a_shell_would_act_on() {
        let page: LoginPage = "https://Login.test./a?x=$(id) `id`;'\"*&y=%20".parse().unwrap();
        assert_eq!(
            page.to_string(),
            "https://login.test/a?x=%24%28id%29%20%60id%60%3B%27%22%2A&y=%20"
        );
    }
}
