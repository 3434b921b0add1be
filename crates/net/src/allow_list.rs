//! The one place that decides which hosts the child may reach.
//!
//! It is asked for each DNS query (`dns::answer`), each `CONNECT` and direct connection
//! (`Gateway::open_tunnel`), and each HTTP request (`ClientConnection::forward_to_host`).
//!
//! A credential's upstream is not decided here: its entry in the policy grants it, and only to
//! requests that `Credential::admit` accepts. `Egress` checks what an allowed name resolves to.

use std::collections::BTreeSet;

use sandbox_policy::network::rules::{Destination, Host, HostRule};

use super::refusals::{Blocked, Reason};

/// `network.allow` while the child runs. Only [`Self::decide`] reads the rules.
pub struct AllowList {
    rules: Vec<HostRule>,
}

#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Decision {
    /// On these ports: the one asked for, or all of the host's if none was. Never empty.
    Allow { ports: BTreeSet<u16> },
    /// The caller records it, and tells the client as its protocol permits.
    Deny(Blocked),
}

impl AllowList {
    pub fn new(rules: Vec<HostRule>) -> Self {
        Self { rules }
    }

    /// Whether the child may reach `host`. A DNS query has no `port`, and is allowed if any is.
    pub async fn decide(&self, host: &Host, port: Option<u16>) -> Decision {
        let rules = self.rules.iter().filter(|rule| rule.covers(host));
        let mut ports: BTreeSet<u16> = rules.flat_map(HostRule::ports).copied().collect();
        if let Some(asked) = port {
            ports.retain(|&listed| listed == asked);
        }
        if ports.is_empty() {
            return Decision::Deny(Blocked {
                host: host.clone(),
                port,
                reason: Reason::NotAllowed,
            });
        }
        Decision::Allow { ports }
    }

    /// [`Self::decide`] for a known port, with a denial as the error.
    pub async fn require(&self, destination: &Destination) -> Result<(), Blocked> {
        match self.decide(&destination.host, Some(destination.port)).await {
            Decision::Allow { .. } => Ok(()),
            Decision::Deny(blocked) => Err(blocked),
        }
    }
}
