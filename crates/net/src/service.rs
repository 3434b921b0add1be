//! The supervisor's one network thread, from the first listener to the end of the run.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox_log::audit::Audit;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::egress::System;
use super::gateway::{Gateway, Limits};
use super::layout::{BEFORE_NAMES, LOOPBACKS, STUB_RESOLVER};
use super::login::Logins;
use super::refusals::{Blocked, Reason, Refusals};
use super::{Error, Setup, dns, publish};

/// How long what the child sent last may take to get out after it has ended.
const GRACE: Duration = Duration::from_secs(1);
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
}

/// The broker of `basic` isolation, which hands us the child's connections.
pub trait Redirector: Send + Sync {
    /// Has the child's connections to `address` come to [`Self::next_connection`].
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
        for _ in 0..1000 {
            if self.socket(SocketKind::Udp, (address, 0).into()).is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

/// A network that is being served.
pub struct Service {
    gateway: Arc<Gateway>,
    /// Dropping it tells the thread that the child has ended.
    running: oneshot::Sender<()>,
    thread: JoinHandle<()>,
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
        let publish = setup.network.publish.iter().copied().collect();
        let logins = setup.logins.take().map(Arc::new);
        let system = Arc::new(System);
        let gateway =
            Gateway::new(setup, namespace, (system.clone(), system), audit, Limits::default());
        Self::serve(gateway, publish, logins)
    }

    pub(super) fn serve(
        gateway: Arc<Gateway>,
        publish: BTreeSet<u16>,
        logins: Option<Arc<Logins>>,
    ) -> Result<Self, Error> {
        let failed = |error| Error(format!("cannot start the network: {error}"));
        // Load the CA certificates before the child runs, since it may be able to write their file.
        let has_tls = gateway.credentials.iter().any(|credential| credential.upstream.tls);
        if has_tls || gateway.egress.proxies.need_tls() {
            gateway.egress.tls_connector().map_err(Error)?;
        }
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime =
            builder.enable_all().max_blocking_threads(LOOKUP_THREADS).build().map_err(failed)?;
        {
            let _context = runtime.enter();
            if let Some(logins) = &logins {
                listen_for_logins(&gateway, logins.clone()).map_err(failed)?;
            }
            if logins.as_ref().is_some_and(|logins| logins.host_listener.is_some()) {
                // The child has the host's network, so there is nothing else to serve.
            } else if gateway.namespace.broker().is_some() {
                for port in publish {
                    publish::listen(&gateway, port)?;
                }
                take_from_broker(&gateway, logins).map_err(failed)?;
            } else {
                listen_inside(&gateway).map_err(failed)?;
                for port in publish {
                    publish::listen(&gateway, port)?;
                }
            }
        }
        let (running, ended) = oneshot::channel();
        let served = gateway.clone();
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
        Ok(Self { gateway, running, thread })
    }

    /// Stops serving once the child has ended, and returns what it was refused.
    pub fn finish(self) -> Refusals {
        drop(self.running);
        let _ = self.thread.join();
        self.gateway.journal.refusals()
    }
}

fn listen_inside(gateway: &Arc<Gateway>) -> io::Result<()> {
    let addresses = gateway.layout.routes.keys();
    let foreign = addresses.clone().map(SocketAddr::ip).filter(|ip| !ip.is_loopback());
    let foreign: BTreeSet<_> = foreign.chain(ADDRCONFIG_ADDRESSES).collect();
    for (number, &ip) in foreign.iter().enumerate() {
        if let Err(error) = gateway.namespace.claim(ip, number)
            && !lacks_ipv6(ip, &error)
        {
            return Err(io::Error::other(format!("{ip}: {error}")));
        }
    }
    for &address in addresses {
        if let Err(error) = gateway.listen(address)
            && !lacks_ipv6(address.ip(), &error)
        {
            return Err(io::Error::other(format!("{address}: {error}")));
        }
    }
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
                gateway.journal.blocked(&Blocked::new(&address.into(), Reason::NotAllowed));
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
    // The first pause lets in the connections that the child made in its last moment.
    loop {
        sleep(Duration::from_millis(1)).await;
        if gateway.is_idle() {
            return;
        }
    }
}
