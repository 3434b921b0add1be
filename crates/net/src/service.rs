//! The supervisor's one network thread, from the first listener to the end of the run.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox_log::audit::Audit;
use sandbox_policy::Network;
use sandbox_policy::network::publish::Publish;
use sandbox_policy::network::rules::HostRule;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::egress::System;
use super::gateway::{Gateway, Limits};
use super::layout::{BEFORE_NAMES, LOOPBACKS, STUB_RESOLVER, refuse_published};
use super::login::Logins;
use super::refusals::Refusals;
use super::{Error, Questions, Setup, dns, knocks, publish};

/// How long what the child sent last may take to get out after it has ended.
const GRACE: Duration = Duration::from_secs(1);
/// By then the start is over. A connection that comes sooner reads them itself.
const AUTHORITIES_AFTER: Duration = Duration::from_millis(20);
/// Look-ups block, so each takes a thread for as long as it lasts.
const LOOKUP_THREADS: usize = 16;
/// With `AI_ADDRCONFIG`, glibc skips a family whose only address is 127.0.0.1 or ::1. So each
/// family gets one more.
const ADDRCONFIG_ADDRESSES: [IpAddr; 2] =
    [IpAddr::V4(BEFORE_NAMES), IpAddr::V6(Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, 1))];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SocketKind {
    /// Bound to the address, and listening.
    TcpListener,
    /// Of the address's family, not yet connected. A broker connects it to the child's server.
    TcpStream,
    /// Bound to the address.
    Udp,
    /// Gets a copy of each TCP packet.
    RawTcp,
}

/// The broker of `basic` isolation, which hands us the child's connections.
pub trait Redirector: Send + Sync {
    /// Has the child's connections to `address` come to [`Self::next_connection`].
    /// Port 0 means every port.
    fn redirect(&self, address: SocketAddr) -> io::Result<()>;

    /// Waits for the child to connect: where it aimed, and our end unless it was refused.
    /// `None` when the run is over.
    fn next_connection(&self) -> Option<(SocketAddr, Option<OwnedFd>)>;
}

/// The child's network namespace.
pub trait Namespace: Send + Sync {
    /// A non-blocking socket in it.
    fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd>;

    /// Present where there is no namespace, and so nothing to listen in.
    fn broker(&self) -> Option<&dyn Redirector> {
        None
    }

    /// Gives its loopback interface `address` too; `number` tells such addresses apart.
    fn claim(&self, address: IpAddr, number: usize) -> io::Result<()> {
        let [v4, v6] = LOOPBACKS;
        let loopback = if address.is_ipv4() { v4 } else { v6 };
        let socket = self.socket(SocketKind::Udp, (loopback, 0).into())?;
        sandbox_sys::net::add_loopback_address(socket.as_fd(), address, number)?;
        // The kernel makes an IPv6 address usable a moment later.
        for _ in 0..10_000 {
            if address.is_ipv4() || self.socket(SocketKind::Udp, (address, 0).into()).is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        Ok(())
    }
}

/// A network that is being served.
pub struct Service {
    gateway: Arc<Gateway>,
    /// Dropping it tells the thread that the child has ended.
    running: Option<oneshot::Sender<()>>,
    thread: JoinHandle<()>,
    runtime: tokio::runtime::Handle,
    /// Each entry, and the same with the port that it got.
    published: Vec<(Publish, Publish)>,
}

impl Service {
    /// The runtime's, and one that takes connections from the broker.
    pub const MAX_THREADS: u64 = 2;

    /// Starts a thread, so it must follow the fork. Every listener is open on return.
    pub fn start(
        mut setup: Setup,
        namespace: Box<dyn Namespace>,
        audit: Audit,
    ) -> Result<Self, Error> {
        // Each connection takes two descriptors, and the usual soft limit is 1024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let publish = setup.network.publish.clone();
        let logins = setup.logins.take().map(Arc::new);
        let system = Arc::new(System);
        let gateway =
            Gateway::new(setup, namespace, (system.clone(), system), audit, Limits::default());
        let shares_network = gateway.allow_list.network().unrestricted;
        let mut service = Self::serve(gateway, logins)?;
        for entry in publish.into_iter().filter(|_| !shares_network) {
            service.publish(entry)?;
        }
        Ok(service)
    }

    pub(super) fn serve(gateway: Arc<Gateway>, logins: Option<Arc<Logins>>) -> Result<Self, Error> {
        let failed = |error| Error(format!("cannot start the network: {error}"));
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime =
            builder.enable_all().max_blocking_threads(LOOKUP_THREADS).build().map_err(failed)?;
        {
            let _context = runtime.enter();
            load_authorities(&gateway)?;
            if let Some(logins) = &logins {
                listen_for_logins(&gateway, logins.clone()).map_err(failed)?;
            }
            if logins.as_ref().is_some_and(|logins| logins.host_listener.is_some()) {
                // The child has the host's network, so there is nothing else to serve.
            } else if gateway.namespace.broker().is_some() {
                take_from_broker(&gateway, logins).map_err(failed)?;
            } else {
                listen_inside(&gateway).map_err(failed)?;
            }
        }
        let (running, ended) = oneshot::channel();
        let (served, handle) = (gateway.clone(), runtime.handle().clone());
        let work = move || {
            // The main thread handles signals, and `splice` raises SIGPIPE.
            let _ = nix::sys::signal::SigSet::all().thread_block();
            runtime.block_on(async {
                let _ = ended.await;
                let _ = timeout(GRACE, drained(&served)).await;
            });
            runtime.shutdown_background();
        };
        let thread =
            std::thread::Builder::new().name("network".into()).spawn(work).map_err(failed)?;
        Ok(Self { gateway, running: Some(running), thread, runtime: handle, published: Vec::new() })
    }

    /// Offers a port of the child's on the host, unless it is already.
    pub fn publish(&mut self, entry: Publish) -> Result<Publish, Error> {
        if let Some((_, got)) = self.published.iter().find(|it| [it.0, it.1].contains(&entry)) {
            return Ok(*got);
        }
        for rule in &self.network().reachable() {
            refuse_published(rule, &[entry])?;
        }
        let _context = self.runtime.enter();
        let got = publish::listen(&self.gateway, entry)?;
        self.published.push((entry, got));
        Ok(got)
    }

    pub fn published(&self) -> Vec<Publish> {
        self.published.iter().map(|(_, got)| *got).collect()
    }

    /// Whether a credential's real value is in `text`.
    pub fn is_secret(&self, text: &[u8]) -> bool {
        self.gateway.credentials.iter().any(|credential| credential.is_in(text))
    }

    /// `[network]` as it stands now.
    pub fn network(&self) -> Network {
        self.gateway.allow_list.network()
    }

    pub fn allow(&self, rule: &HostRule) -> Result<(), Error> {
        self.make_way_for(rule)?;
        self.gateway.allow_list.allow(rule);
        Ok(())
    }

    /// Lets the connections that wait for `rule` go on, or else the next one.
    pub fn allow_once(&self, rule: &HostRule) -> Result<(), Error> {
        self.make_way_for(rule)?;
        self.questions().pass_once(rule);
        Ok(())
    }

    fn make_way_for(&self, rule: &HostRule) -> Result<(), Error> {
        let refuse = |why: String| Error(format!("cannot allow {rule}: {why}"));
        self.gateway.allow_list.check(rule).map_err(refuse)?;
        refuse_published(rule, &self.published())?;
        let _context = self.runtime.enter();
        self.gateway.make_way_for(rule).map_err(|error| refuse(format!("in the sandbox, {error}")))
    }

    /// Also ends the open connections. Says whether anything of it was allowed.
    pub fn revoke(&self, rule: &HostRule) -> bool {
        self.gateway.allow_list.revoke(rule)
    }

    pub fn questions(&self) -> &Questions {
        &self.gateway.allow_list.questions
    }

    /// Begins to stop, once the child has ended.
    pub fn wind_down(&mut self) {
        self.running = None;
    }

    /// Stops serving once the child has ended, and returns what it was refused.
    pub fn finish(mut self) -> Refusals {
        self.wind_down();
        let _ = self.thread.join();
        let mut refusals = self.gateway.journal.refusals();
        // What the user has allowed since needs no advice.
        refusals.counts.retain(|blocked, _| !self.gateway.allow_list.has_allowed_since(blocked));
        refusals
    }
}

/// Reading them takes as long as a whole start. The child waits for that only if it could write them.
fn load_authorities(gateway: &Arc<Gateway>) -> Result<(), Error> {
    let mut forwardings = gateway.credentials.iter().filter_map(|it| it.entry.forwarding());
    let has_tls = gateway.authority.is_some() || forwardings.any(|it| it.upstream.tls);
    if !has_tls && !gateway.egress.proxies.need_tls() {
        return Ok(());
    }
    if !gateway.egress.authorities.are_fixed {
        return gateway.egress.tls_connector().map(drop).map_err(Error);
    }
    let gateway = gateway.clone();
    tokio::spawn(async move {
        sleep(AUTHORITIES_AFTER).await;
        // A failure is kept, and is the answer to each connection that needs them.
        let _ = gateway.egress.tls_connector();
    });
    Ok(())
}

fn listen_inside(gateway: &Arc<Gateway>) -> io::Result<()> {
    for ip in ADDRCONFIG_ADDRESSES {
        if let Err(error) = gateway.claim(ip)
            && !lacks_ipv6(ip, &error)
        {
            return Err(io::Error::other(format!("{ip}: {error}")));
        }
    }
    for &address in gateway.layout.routes.keys() {
        gateway.open(address)?;
    }
    // Without it, only a question about an unusual port is missed.
    let _ = knocks::listen(gateway);
    let socket = gateway.namespace.socket(SocketKind::Udp, STUB_RESOLVER)?;
    let socket = tokio::net::UdpSocket::from_std(socket.into())?;
    tokio::spawn(dns::serve_datagrams(gateway.clone(), socket));
    Ok(())
}

fn listen_for_logins(gateway: &Arc<Gateway>, logins: Arc<Logins>) -> io::Result<()> {
    let listener = match (&logins.host_listener, gateway.namespace.broker()) {
        (Some(listener), _) => listener.try_clone()?.into(),
        (None, Some(broker)) => return broker.redirect(logins.address),
        (None, None) => gateway.namespace.socket(SocketKind::TcpListener, logins.address)?,
    };
    gateway.accept(listener, move |gateway, client| logins.clone().serve(gateway, client))
}

fn take_from_broker(gateway: &Arc<Gateway>, logins: Option<Arc<Logins>>) -> io::Result<()> {
    for &address in gateway.layout.routes.keys() {
        gateway.listen(address)?;
    }
    let (gateway, runtime) = (gateway.clone(), tokio::runtime::Handle::current());
    let work = move || {
        let _context = runtime.enter();
        while let Some((address, client)) =
            gateway.namespace.broker().and_then(Redirector::next_connection)
        {
            let Some(client) = client.map(std::net::TcpStream::from) else {
                // The broker has refused it already, as the address was never redirected.
                gateway.note_refusal(address);
                continue;
            };
            if client.set_nonblocking(true).is_ok()
                && let Ok(client) = tokio::net::TcpStream::from_std(client)
            {
                match logins.clone().filter(|logins| logins.address == address) {
                    Some(logins) => tokio::spawn(logins.serve(gateway.clone(), client)),
                    None => tokio::spawn(gateway.clone().serve(client, address)),
                };
            }
        }
    };
    std::thread::Builder::new().name("broker".into()).spawn(work)?;
    Ok(())
}

/// Whether binding `address` failed only because this machine has IPv6 switched off.
pub(super) fn lacks_ipv6(address: IpAddr, error: &io::Error) -> bool {
    address.is_ipv6()
        && matches!(Errno::from_io_error(error), Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL))
}

async fn drained(gateway: &Gateway) {
    // First let in the connections that the child made in its last moment.
    if gateway.namespace.broker().is_some() {
        // They come by way of another thread.
        sleep(Duration::from_millis(1)).await;
    }
    // Each turn looks at the sockets and runs what is ready: accept, take a slot, be counted.
    for _ in 0..4 {
        tokio::task::yield_now().await;
    }
    while !gateway.is_idle() {
        sleep(Duration::from_millis(1)).await;
    }
}
