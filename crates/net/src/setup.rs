//! What is decided before the fork: the child's variables and files, and the supervisor's secrets.

use std::net::IpAddr;

use sandbox_policy::network::Environment;
use sandbox_policy::network::rules::Host;
use sandbox_policy::{self as policy, Network};

use super::Error;
use super::authority::Authority;
use super::credentials::{Credential, Secret};
use super::egress::Authorities;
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
    pub(super) authority: Option<Authority>,
    pub(super) authorities: Authorities,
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
        let Network { deny, credentials, rules, git, unrestricted, .. } = network;
        if let (true, [entry, ..]) = (*unrestricted, &deny[..]) {
            return Err(Error(format!(
                "network.deny ({}) cannot hold on the host's network; remove `unrestricted = true`",
                entry.origin
            )));
        }
        for (key, count) in
            [("credentials", credentials.len()), ("rules", rules.len()), ("git", git.len())]
        {
            if *unrestricted && count > 0 {
                return Err(Error(format!(
                    "network.{key} needs the sandbox's own network; \
                     remove `unrestricted = true` and list the hosts in network.allow"
                )));
            }
        }
        if !serves && network.logins.is_empty() {
            return Ok(None);
        }
        let inspected = Vec::from_iter(network.inspected().iter().map(|rule| rule.top()));
        let authority = (!inspected.is_empty()).then(|| Authority::new(&inspected)).transpose();
        let authority = authority
            .map_err(|error| Error(format!("cannot make the run's authority: {error}")))?;
        let layout = Layout::new(network)?;
        let mut logins = None;
        if !network.logins.is_empty() {
            let made = Logins::new(network, layout.logins);
            logins = Some(made.map_err(|error| Error(format!("cannot serve logins: {error}")))?);
        }
        Ok(Some(Self {
            layout,
            logins,
            authority,
            authorities: Authorities::default(),
            credentials: Vec::new(),
            proxies: UpstreamProxies::new(caller),
            network: network.clone(),
        }))
    }

    /// Gets each credential's real value. A run cannot be served without this.
    pub fn unlock(
        &mut self,
        find: impl Fn(&policy::Credential) -> Result<Secret, String>,
    ) -> Result<(), Error> {
        for entry in &self.network.credentials {
            let fault =
                |why| Error(format!("the credential {} ({}) {why}", entry.env, entry.origin));
            self.credentials.push(Credential::new(entry, find(entry).map_err(fault)?)?);
        }
        // All masked values look alike, so one stands in only where it can mean just one key.
        let masked = self.credentials.iter().filter(|it| it.mask.is_some());
        let hosts = Vec::from_iter(masked.flat_map(|it| it.entry.hosts().to_vec()));
        for credential in &mut self.credentials {
            let is_shared = |own| hosts.iter().filter(|other| other.overlaps(own)).count() > 1;
            if credential.entry.hosts().iter().any(is_shared) {
                credential.mask = None;
            }
        }
        Ok(())
    }

    /// Whether a credential's real value is in `text`.
    pub fn is_secret(&self, text: &[u8]) -> bool {
        self.credentials.iter().any(|credential| credential.is_in(text))
    }

    /// The certificate that the child must trust, in DER.
    pub fn authority(&self) -> Option<&[u8]> {
        self.authority.as_ref().map(Authority::certificate)
    }

    pub fn trust(&mut self, authorities: Authorities) {
        self.authorities = authorities;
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
        for (index, Credential { entry, stand_in, .. }) in self.credentials.iter().enumerate() {
            variables.push((entry.env.clone(), stand_in.clone()));
            if let Some((to, address)) = entry.forwarding().zip(self.layout.credentials.get(&index))
            {
                let url_env = to.url_env.clone().unwrap_or(format!("SANDBOX_{}_URL", entry.env));
                variables.push((url_env, format!("http://{address}")));
            }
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
        let reachable = self.network.reachable();
        for line in hosts.lines().chain([own.as_str()]) {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let address = words.next().and_then(|word| word.parse().ok());
            let Some(address) = address.filter(IpAddr::is_loopback) else { continue };
            for name in words.filter_map(|word| word.parse::<Host>().ok()) {
                if !name.is_localhost() && !reachable.iter().any(|rule| rule.covers(&name)) {
                    kept += &format!("{address} {name}\n");
                }
            }
        }
        kept
    }
}
