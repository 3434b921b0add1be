//! The `[network]` table: hosts, ranges, ports and credentials.

pub mod login;
pub mod rules;
pub mod sockets;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;

use self::rules::{HostName, HostRule, IpRange, Upstream};
use crate::Sourced;

/// A shorter key turns up inside other text by chance.
const RECOGNISABLE: usize = 8;

/// The caller's variables.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

#[derive(Debug, Clone, Default)]
pub struct Network {
    pub allow: Vec<Sourced<HostRule>>,
    pub quiet: Vec<Sourced<HostRule>>,
    pub logins: Vec<Sourced<login::LoginPage>>,
    pub hosts: BTreeMap<HostName, IpAddr>,
    pub private: Vec<IpRange>,
    pub publish: Vec<u16>,
    pub unrestricted: bool,
    pub credentials: Vec<Sourced<Credential>>,
}

#[derive(Debug, Clone)]
pub struct Credential {
    pub env: String,
    pub header: String,
    /// The header's value, with `{}` for the secret.
    pub format: String,
    pub upstream: Upstream,
    pub url_env: Option<String>,
}

impl Network {
    /// Whether the run needs the proxy.
    pub fn is_served(&self) -> bool {
        let is_empty =
            self.allow.is_empty() && self.publish.is_empty() && self.credentials.is_empty();
        !self.unrestricted && !is_empty
    }

    /// Whether a variable must stay outside although `[env]` passes it: it holds a credential, or
    /// leads to the caller's proxy, perhaps with a password.
    pub fn withholds(&self, caller: Environment, name: &OsStr, value: &OsStr) -> bool {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if self.is_served() && name.to_lowercase().ends_with("_proxy") && value.contains(':') {
            return true;
        }
        self.credentials.iter().any(|entry| {
            let secret = entry.secret(caller);
            name == entry.env || (secret.len() >= RECOGNISABLE && value.contains(&secret))
        })
    }
}

impl Credential {
    /// The real value; empty if it is not set. A key pasted from a file often ends in a line break.
    pub fn secret(&self, caller: Environment) -> String {
        caller(&self.env).unwrap_or_default().to_string_lossy().trim().to_owned()
    }
}
