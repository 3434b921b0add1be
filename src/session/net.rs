//! The network of a run: planned before the fork, and served while the command runs.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;

use sandbox_confine::{self as confine, Error, Level, Sockets};
use sandbox_net::{Namespace, Redirector, Service, Setup, SocketKind};
use sandbox_policy::Plan;
use sandbox_policy::lower::ProxySettings;
use sandbox_sys::resolve::resolve;

use super::browser::Opener;
use crate::audit::Audit;

/// [`settings`] for a real run. The process must have one thread.
pub fn prepare(
    plan: &Plan,
    level: Level,
    is_observed: bool,
) -> Result<(Option<Setup>, ProxySettings), Error> {
    let (mut setup, settings) = settings(plan, level, is_observed)?;
    if let Some(setup) = setup.as_mut().filter(|_| settings.browser.is_some()) {
        setup.use_browser(Box::new(Opener::take(plan)?));
    }
    Ok((setup, settings))
}

/// The network to serve, if there is one, and what leads the command to it.
pub fn settings(
    plan: &Plan,
    level: Level,
    is_observed: bool,
) -> Result<(Option<Setup>, ProxySettings), Error> {
    let new = if is_observed { Setup::listening } else { Setup::new };
    let mut settings = ProxySettings::default();
    let Some(setup) = new(plan.network(), &|name| std::env::var_os(name)).map_err(Error::new)?
    else {
        return Ok((None, settings));
    };
    settings.browser = setup.browser_contact();
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if settings.browser.is_some() && ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(is_set) {
        // Some programs try a browser only if they see a desktop. They count this variable as one,
        // and unlike the other two it makes nothing try to draw.
        settings.env.insert("MIR_SOCKET".into(), "/dev/null".into());
    }
    if plan.network().unrestricted {
        return Ok((Some(setup), settings));
    }
    for (name, value) in setup.variables() {
        settings.env.insert(name.into(), value.into());
    }
    if level == Level::Basic {
        // The host's resolv.conf stays and no UDP reaches us, but the broker takes TCP to any port 53.
        settings.env.insert("RES_OPTIONS".into(), "use-vc".into());
        settings.env.insert("LOCALDOMAIN".into(), ".".into());
        return Ok((Some(setup), settings));
    }
    let read =
        |path: &str| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into();
    for (path, text) in setup.files(read) {
        // These are often links, and a mount can only cover where they lead.
        let file = resolve(Path::new(path))
            .map_err(|error| Error::new(format!("cannot stand in for {path}: {error}")))?;
        settings.links.extend(file.links);
        settings.files.insert(file.path, text.into());
    }
    Ok((Some(setup), settings))
}

/// Starts serving a command that is being held.
pub fn serve(setup: Setup, sockets: Sockets, audit: &Audit) -> Result<Service, Error> {
    Service::start(setup, Box::new(ThroughInit(sockets)), audit.clone()).map_err(Error::new)
}

struct ThroughInit(Sockets);

impl Namespace for ThroughInit {
    fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd> {
        let kind = match kind {
            SocketKind::TcpListener => confine::SocketKind::TcpListener,
            SocketKind::TcpStream => confine::SocketKind::TcpStream,
            SocketKind::Udp => confine::SocketKind::Udp,
        };
        self.0.socket(kind, address)
    }

    fn broker(&self) -> Option<&dyn Redirector> {
        if self.0.is_brokered() { Some(self) } else { None }
    }
}

impl Redirector for ThroughInit {
    fn redirect(&self, address: SocketAddr) -> io::Result<()> {
        self.0.redirect(address)
    }

    fn next_connection(&self) -> Option<(SocketAddr, Option<OwnedFd>)> {
        self.0.next_connection()
    }
}
