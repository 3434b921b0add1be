//! Whether a plan lets the command reach a host. No name is looked up.

use sandbox_net::addresses::{is_public, unwrapped};
use sandbox_net::refusals::{Blocked, Reason};
use sandbox_policy::network::rules::{Destination, Host};
use sandbox_policy::{Network, Origin, Policy};
use toml::de::DeTable;

use super::{Fix, Verdict};

const PRIVATE: &str = "that address is on a private network";

pub fn judge(policy: &Policy, destination: &Destination) -> Verdict {
    let network = &policy.network;
    if network.unrestricted {
        let verdict = Verdict::allow("the policy shares the host's network");
        return Verdict { origin: unrestricted_at(policy), ..verdict }
            .fix(Fix::Set("network", "unrestricted = false"));
    }
    listed(network, destination)
}

/// What `network.allow` says.
pub(super) fn listed(network: &Network, destination: &Destination) -> Verdict {
    let (host, port) = (&destination.host, Some(destination.port));
    if let Some(rule) = network.denies(host, port) {
        let verdict = Verdict::deny(format!("network.deny has {}", rule.value));
        return verdict.by(&rule.origin).fix(Fix::Advice("remove that entry".into()));
    }
    if network.has_revoked(host, port) {
        return Verdict::deny(Reason::Refused.to_string());
    }
    if let Some(rule) = network.allow.iter().find(|rule| rule.allows(destination)) {
        let verdict = Verdict::allow(format!("network.allow has {}", rule.value))
            .by(&rule.origin)
            .fix(Fix::Advice("remove that entry".into()));
        return match &destination.host {
            Host::Name(name) if !destination.host.is_localhost() => {
                verdict.note(match network.hosts.get(name) {
                    Some(address) => format!("network.hosts sends it to {address}"),
                    None => "a private address that it resolves to must also be in network.private"
                        .into(),
                })
            }
            _ => verdict,
        };
    }
    let verdict = match network.allow.iter().find(|rule| rule.covers(&destination.host)) {
        Some(rule) => Verdict::deny(format!(
            "network.allow has {}, but not port {}",
            rule.value, destination.port
        ))
        .by(&rule.origin),
        None => Verdict::deny("it is not in network.allow"),
    };
    let verdict = verdict.fix(Fix::Host(destination.rule())).caution(match destination.host {
        Host::Address(address) if !address.is_loopback() && !is_public(unwrapped(address)) => {
            Some(PRIVATE)
        }
        _ => None,
    });
    let verdict = match network.quiets(&destination.host, Some(destination.port)) {
        Some(rule) => {
            verdict.note(format!("network.quiet has {}, so no run mentions it", rule.value))
        }
        None => verdict,
    };
    match network.credentials.iter().find(|entry| entry.upstream.destination == *destination) {
        Some(entry) => verdict.note(format!(
            "requests to the local address of the credential {} do reach it",
            entry.env
        )),
        None => verdict,
    }
}

/// Why the proxy or the resolver turned a request down.
pub(super) fn blocked(network: &Network, blocked: &Blocked) -> Verdict {
    let verdict = Verdict::deny(blocked.reason.to_string());
    match blocked.reason {
        // It has no rule that could be written.
        _ if matches!(blocked.host, Host::Address(address) if address.is_unspecified()) => verdict,
        Reason::NotAllowed | Reason::Denied => {
            let port = blocked.port.unwrap_or(443);
            listed(network, &Destination { host: blocked.host.clone(), port })
        }
        Reason::Private(address) => verdict.fix(Fix::Private(address)).caution(Some(PRIVATE)),
        Reason::Refused | Reason::OtherName(_) | Reason::Request(_) => verdict,
    }
}

/// The last policy that sets `unrestricted` decides.
fn unrestricted_at(policy: &Policy) -> Option<Origin> {
    policy.sources.iter().rev().find_map(|source| {
        let file = DeTable::parse(&source.text).ok()?;
        let span = file.get_ref().get("network")?.get_ref().get("unrestricted")?.span();
        Some(Origin::File { source: source.clone(), span })
    })
}
