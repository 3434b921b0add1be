//! Outgoing connections: resolve a name once, check every answer, and dial only the checked addresses.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs as _};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use sandbox_policy::network::rules::{Destination, Host, HostName, IpRange};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::addresses::{is_own, is_public, unwrapped};
use super::layout::LOOPBACKS;
use super::refusals::{Blocked, Failure, Reason};
use super::stream::Stream;
use super::upstream_proxy::{ProxyMode, Setting, UpstreamProxies};

const CONNECT_TIME: Duration = Duration::from_secs(30);
/// How long one address may stay silent before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// Both calls may block.
pub trait Resolver: Send + Sync {
    fn resolve(&self, name: &HostName) -> io::Result<Vec<IpAddr>>;
    /// This machine's addresses, which are private even where they look public.
    fn own_addresses(&self) -> io::Result<Vec<IpAddr>>;
}

pub type Dialling = Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>;

pub trait Dialler: Send + Sync {
    fn dial(&self, address: SocketAddr) -> Dialling;
}

/// The real network.
pub struct System;

impl Resolver for System {
    fn resolve(&self, name: &HostName) -> io::Result<Vec<IpAddr>> {
        sandbox_sys::linking::use_built_in_resolvers();
        Ok((name.as_str(), 0).to_socket_addrs()?.map(|address| address.ip()).collect())
    }

    fn own_addresses(&self) -> io::Result<Vec<IpAddr>> {
        let mut addresses = Vec::new();
        for interface in nix::ifaddrs::getifaddrs()? {
            let Some(address) = interface.address else { continue };
            if let Some(v4) = address.as_sockaddr_in() {
                addresses.push(v4.ip().into());
            } else if let Some(v6) = address.as_sockaddr_in6() {
                addresses.push(v6.ip().into());
            }
        }
        Ok(addresses)
    }
}

impl Dialler for System {
    fn dial(&self, address: SocketAddr) -> Dialling {
        Box::pin(TcpStream::connect(address))
    }
}

/// What servers are verified against.
#[derive(Default)]
pub struct Authorities {
    /// In PEM: those that the caller's programs trust beside the system's.
    pub further: String,
    /// Whether the system's are out of the child's reach, and so may be read while it runs.
    pub are_fixed: bool,
}

pub struct Egress {
    pub hosts: BTreeMap<HostName, IpAddr>,
    pub private: Vec<IpRange>,
    pub proxies: UpstreamProxies,
    pub resolver: Arc<dyn Resolver>,
    pub dialler: Arc<dyn Dialler>,
    pub authorities: Authorities,
    pub tls: OnceLock<Result<TlsConnector, String>>,
}

impl Egress {
    /// The upstream proxy for `destination`. A name in `network.hosts` is dialled directly.
    pub fn upstream_proxy(&self, destination: &Destination, mode: ProxyMode) -> Option<&Setting> {
        match &destination.host {
            Host::Name(name) if self.hosts.contains_key(name) => None,
            _ => self.proxies.select(destination, mode),
        }
    }

    /// Connects to a `destination` that the policy allows. If an upstream proxy is to forward the
    /// requests, the stream ends at that proxy.
    pub async fn connect(
        &self,
        destination: &Destination,
        mode: ProxyMode,
    ) -> Result<Stream, Failure> {
        let unreachable = |why: String| Failure::Unreachable(destination.clone(), why);
        let connecting = async {
            match self.upstream_proxy(destination, mode) {
                None => self.connect_directly(destination).await,
                Some(Err(unusable)) => Err(unreachable(unusable.clone())),
                Some(Ok(proxy)) => proxy.connect(self, destination, mode).await,
            }
        };
        timeout(CONNECT_TIME, connecting)
            .await
            .map_err(|_| unreachable("no answer in time".into()))?
    }

    async fn connect_directly(&self, destination: &Destination) -> Result<Stream, Failure> {
        let addresses = self.permitted_addresses(destination).await?;
        let dialled = self.dial(addresses, destination.port).await;
        dialled.map_err(|error| Failure::Unreachable(destination.clone(), error.to_string()))
    }

    pub async fn permitted_addresses(
        &self,
        destination: &Destination,
    ) -> Result<Vec<IpAddr>, Failure> {
        let unreachable =
            |error: io::Error| Failure::Unreachable(destination.clone(), error.to_string());
        let addresses = match self.locate(&destination.host).await.map_err(unreachable)? {
            Located::Fixed(addresses) => addresses,
            Located::Resolved { answers, own } => {
                let (permitted, refused): (Vec<_>, Vec<_>) =
                    answers.into_iter().partition(|&answer| self.permits(answer, &own));
                if let ([], [first, ..]) = (&permitted[..], &refused[..]) {
                    let reason = Reason::Private(unwrapped(*first));
                    return Err(Blocked::new(destination, reason).into());
                }
                permitted
            }
        };
        Ok(addresses)
    }

    /// Whether an answer is public and not this machine's, or is listed in `network.private`.
    fn permits(&self, answer: IpAddr, own: &[IpAddr]) -> bool {
        let address = unwrapped(answer);
        self.private.iter().any(|range| range.contains(address))
            || (is_public(address) && !is_own(answer, own))
    }

    async fn locate(&self, host: &Host) -> io::Result<Located> {
        let name = match host {
            Host::Address(address) => return Ok(Located::Fixed(vec![*address])),
            Host::Name(_) if host.is_localhost() => return Ok(Located::Fixed(LOOPBACKS.into())),
            Host::Name(name) => name.clone(),
        };
        if let Some(address) = self.hosts.get(&name) {
            return Ok(Located::Fixed(vec![*address]));
        }
        let resolver = self.resolver.clone();
        let resolve = move || {
            let answers = resolver.resolve(&name)?;
            Ok(Located::Resolved { answers, own: resolver.own_addresses()? })
        };
        tokio::task::spawn_blocking(resolve).await?
    }

    /// The first of `addresses` to answer.
    async fn dial(&self, addresses: Vec<IpAddr>, port: u16) -> io::Result<Stream> {
        let mut waiting = addresses.into_iter();
        let mut attempts = JoinSet::new();
        let mut first_error = None;
        loop {
            if let Some(address) = waiting.next() {
                attempts.spawn(self.dialler.dial((address, port).into()));
            }
            match timeout(HEAD_START, attempts.join_next()).await {
                Ok(Some(attempt)) => match attempt? {
                    Ok(tcp) => return Ok(Stream::new(tcp)),
                    Err(error) => first_error = first_error.or(Some(error)),
                },
                Ok(None) => return Err(first_error.unwrap_or(io::Error::other("no address"))),
                Err(_elapsed) => {}
            }
        }
    }

    /// For an upstream proxy. The caller chose it, so any address of it will do.
    pub async fn dial_unchecked(&self, proxy: &Destination) -> io::Result<Stream> {
        let (Located::Fixed(addresses) | Located::Resolved { answers: addresses, .. }) =
            self.locate(&proxy.host).await?;
        self.dial(addresses, proxy.port).await
    }

    /// Trusts the system's authorities, or those of the caller's `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn tls_connector(&self) -> Result<&TlsConnector, String> {
        let load = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            let further = CertificateDer::pem_slice_iter(self.authorities.further.as_bytes());
            roots.add_parsable_certificates(further.flatten());
            if roots.is_empty() {
                return Err("no certificate authority was found; \
                            install ca-certificates, or set SSL_CERT_FILE to a PEM file"
                    .into());
            }
            Ok(tls_config(roots).map_err(|error| error.to_string())?.into())
        };
        self.tls.get_or_init(load).as_ref().map_err(String::clone)
    }

    /// Speaks TLS over `stream`, and verifies that the other end is `host`.
    pub async fn start_tls(&self, stream: Stream, host: &Host) -> io::Result<TlsStream<Stream>> {
        let name = match host {
            Host::Address(address) => ServerName::from(*address),
            Host::Name(name) => name.to_string().try_into().map_err(io::Error::other)?,
        };
        let connector = self.tls_connector().map_err(io::Error::other)?;
        timeout(CONNECT_TIME, connector.connect(name, stream)).await?
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far smaller")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn tls_config(roots: RootCertStore) -> Result<Arc<ClientConfig>, rustls::Error> {
    let config =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(config.with_root_certificates(roots).with_no_client_auth().into())
}

enum Located {
    /// Written in the policy, and so trusted.
    Fixed(Vec<IpAddr>),
    Resolved {
        answers: Vec<IpAddr>,
        own: Vec<IpAddr>,
    },
}
