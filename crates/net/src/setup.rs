//! What is decided before the fork: the child's variables and files, and the supervisor's secrets.

use std::net::IpAddr;

use sandbox_policy::Network;
use sandbox_policy::network::Environment;
use sandbox_policy::network::rules::Host;

use super::Error;
use super::credentials::Credential;
use super::layout::{Layout, STUB_RESOLVER};
use super::login::{Browser, Logins};
use super::upstream_proxy::UpstreamProxies;

const NSSWITCH: &str = "/etc/nsswitch.conf";
const HOSTS: &str = "/etc/hosts";
/// Loopback stays inside the sandbox; the host's listed ports have listeners there.
const NOT_PROXIED: &str = "localhost,.localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8";

/// A network that is planned but not yet served. Making one starts no thread.
pub struct Setup {
    pub(super) network: Network,
    pub(super) layout: Layout,
    pub(super) proxies: UpstreamProxies,
    pub(super) credentials: Vec<Credential>,
    pub(super) logins: Option<Logins>,
}

impl Setup {
    /// `None` if the policy leaves nothing to serve.
    pub fn new(network: &Network, caller: Environment) -> Result<Option<Self>, Error> {
        Self::plan(network, caller, network.is_served())
    }

    /// Like [`Self::new`], but serves even an empty allow list, so that refused names are recorded.
    pub fn listening(network: &Network, caller: Environment) -> Result<Option<Self>, Error> {
        Self::plan(network, caller, !network.unrestricted)
    }

    fn plan(network: &Network, caller: Environment, serves: bool) -> Result<Option<Self>, Error> {
        let Network { deny, credentials, unrestricted, .. } = network;
        if let (true, [entry, ..]) = (*unrestricted, &deny[..]) {
            return Err(Error(format!(
                "network.deny ({}) cannot hold on the host's network; remove `unrestricted = true`",
                entry.origin
            )));
        }
        if *unrestricted && !credentials.is_empty() {
            return Err(Error(
                "network.credentials needs the sandbox's own network; \
                 remove `unrestricted = true` and list the hosts in network.allow"
                    .into(),
            ));
        }
        if !serves && network.logins.is_empty() {
            return Ok(None);
        }
        let credentials = credentials.iter().map(|entry| Credential::new(entry, caller));
        let layout = Layout::new(network)?;
        let mut logins = None;
        if !network.logins.is_empty() {
            let made = Logins::new(network, layout.logins);
            logins = Some(made.map_err(|error| Error(format!("cannot serve logins: {error}")))?);
        }
        Ok(Some(Self {
            layout,
            logins,
            credentials: credentials.collect::<Result<_, _>>()?,
            proxies: UpstreamProxies::new(caller),
            network: network.clone(),
        }))
    }

    /// Where the child asks for a page to be opened, and with which token, if it may.
    pub fn browser_contact(&self) -> Option<String> {
        self.logins.as_ref().map(|logins| format!("{} {}", logins.address, logins.token))
    }

    /// For a run in which no answer could come.
    pub fn never_ask(&mut self) {
        self.network.ask = Some(false);
    }

    pub fn use_browser(&mut self, browser: Box<dyn Browser>) {
        if let Some(logins) = &mut self.logins {
            logins.browser = Some(browser);
        }
    }

    /// The variables that the child must have, whatever `[env]` says.
    pub fn variables(&self) -> Vec<(String, String)> {
        let proxy = format!("http://{}", self.layout.proxy);
        let mut variables = Vec::new();
        for (name, value) in [("http", &*proxy), ("https", &*proxy), ("no", NOT_PROXIED)] {
            let name = format!("{name}_proxy");
            variables.extend([(name.to_uppercase(), value.into()), (name, value.into())]);
        }
        let entries = self.network.credentials.iter().zip(&self.layout.credentials);
        for ((entry, address), credential) in entries.zip(&self.credentials) {
            variables.push((entry.env.clone(), credential.stand_in.clone()));
            let url_env = entry.url_env.clone().unwrap_or(format!("SANDBOX_{}_URL", entry.env));
            variables.push((url_env, format!("http://{address}")));
        }
        variables
    }

    /// The files that send the child's look-ups to the stub resolver, given a way to `read` the host's.
    pub fn files(&self, read: impl Fn(&str) -> String) -> [(&'static str, String); 3] {
        let switch = read(NSSWITCH);
        let others = switch.lines().filter(|line| !line.trim_start().starts_with("hosts"));
        [
            ("/etc/resolv.conf", format!("nameserver {}\nsearch .\n", STUB_RESOLVER.ip())),
            (NSSWITCH, others.chain(["hosts: files dns", ""]).collect::<Vec<_>>().join("\n")),
            (HOSTS, self.loopback_names(&read(HOSTS))),
        ]
    }

    /// The child's `/etc/hosts`: the host's loopback names, except allowed ones, which must reach
    /// the stub resolver.
    fn loopback_names(&self, hosts: &str) -> String {
        let mut kept = String::from("127.0.0.1 localhost\n::1 localhost\n");
        let own = format!("127.0.0.1 {}", rustix::system::uname().nodename().to_string_lossy());
        for line in hosts.lines().chain([own.as_str()]) {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let address = words.next().and_then(|word| word.parse().ok());
            let Some(address) = address.filter(IpAddr::is_loopback) else { continue };
            for name in words.filter_map(|word| word.parse::<Host>().ok()) {
                if !name.is_localhost() && !self.network.allow.iter().any(|rule| rule.covers(&name))
                {
                    kept += &format!("{address} {name}\n");
                }
            }
        }
        kept
    }
}
