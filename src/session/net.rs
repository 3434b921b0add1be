//! The network of a run: planned before the fork, and served while the command runs.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;

use sandbox_confine::{self as confine, Error, Level, Sockets};
use sandbox_net::refusals::Refusals;
use sandbox_net::{Authorities, Namespace, Redirector, Secret, Service, Setup, SocketKind};
use sandbox_policy::lower::ProxySettings;
use sandbox_policy::{Credential, Plan};
use sandbox_sys::resolve::resolve;

use super::browser::Opener;
use super::secrets;
use crate::audit::Audit;

/// When a run is to have a network, if its policy lists nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    IfListed,
    /// Once the user asks for it.
    Later,
    Now,
}

/// No thread runs for it until it is needed.
pub struct Network {
    planned: Option<(Setup, Sockets, Audit)>,
    service: Option<Service>,
    is_hosts: bool,
}

impl Network {
    pub fn new(plan: &Plan, planned: Option<(Setup, Sockets)>, audit: &Audit) -> Self {
        let planned = planned.map(|(setup, sockets)| (setup, sockets, audit.clone()));
        Self { planned, service: None, is_hosts: plan.network().unrestricted }
    }

    pub fn serve(&mut self) -> Result<(), Error> {
        if let Some((setup, sockets, audit)) = self.planned.take() {
            let started = Service::start(setup, Box::new(ThroughInit(sockets)), audit);
            self.service = Some(started.map_err(Error::new)?);
        }
        Ok(())
    }

    /// For a change of what it allows.
    pub fn wake(&mut self) -> Result<&mut Service, Error> {
        if self.is_hosts {
            return Err(Error::new(
                "this sandbox shares the host's network, so it has no list of hosts or ports",
            ));
        }
        self.serve()?;
        self.service
            .as_mut()
            .ok_or_else(|| Error::new("this sandbox's network could not be started"))
    }

    pub fn service(&self) -> Option<&Service> {
        self.service.as_ref()
    }

    pub fn wind_down(&mut self) {
        self.service.iter_mut().for_each(Service::wind_down);
    }

    pub fn finish(&mut self) -> Refusals {
        self.service.take().map(Service::finish).unwrap_or_default()
    }
}

/// Whether the policy gives the network anything to do.
pub fn is_used(plan: &Plan) -> bool {
    plan.network().is_served() || !plan.network().logins.is_empty()
}

/// [`settings`] for a real run. The process must have one thread.
pub fn prepare(
    plan: &Plan,
    level: Level,
    need: Need,
    can_ask: bool,
) -> Result<(Option<Setup>, ProxySettings), Error> {
    let (mut setup, settings) = settings(plan, level, need, |entry| secrets::find(plan, entry))?;
    if let Some(setup) = setup.as_mut().filter(|_| settings.browser.is_some()) {
        setup.use_browser(Box::new(Opener::take(plan)?));
    }
    if let Some(setup) = setup.as_mut().filter(|_| !can_ask) {
        setup.never_ask();
    }
    Ok((setup, settings))
}

/// What would lead the command to its network. No secret is fetched.
pub fn preview(plan: &Plan, level: Level) -> Result<ProxySettings, Error> {
    let unknown = |_: &Credential| Ok(Secret { value: "unknown".into(), ..Secret::default() });
    Ok(settings(plan, level, Need::Later, unknown)?.1)
}

/// The network to serve, if there is one, and what leads the command to it.
fn settings(
    plan: &Plan,
    level: Level,
    need: Need,
    find: impl Fn(&Credential) -> Result<Secret, String>,
) -> Result<(Option<Setup>, ProxySettings), Error> {
    let new = if need == Need::IfListed { Setup::new } else { Setup::listening };
    let mut settings = ProxySettings::default();
    let Some(mut setup) =
        new(plan.network(), &|name| std::env::var_os(name)).map_err(Error::new)?
    else {
        return Ok((None, settings));
    };
    setup.unlock(find).map_err(Error::new)?;
    let copies = plan.env().iter().filter(|(_, value)| setup.is_secret(value.as_encoded_bytes()));
    settings.withheld = copies.map(|(name, _)| name.clone()).collect();
    if let Some(authority) = setup.authority() {
        plan.trust(authority, &mut settings);
        let (further, are_fixed) = (plan.callers_authorities(), plan.has_fixed_authorities());
        setup.trust(Authorities { further, are_fixed });
    }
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
    // With no proxy yet, a program would blame that. Direct connections will work too.
    if need != Need::Later || is_used(plan) {
        settings.env.extend(setup.variables().into_iter().map(|it| (it.0.into(), it.1.into())));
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

struct ThroughInit(Sockets);

impl Namespace for ThroughInit {
    fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd> {
        let kind = match kind {
            SocketKind::TcpListener => confine::SocketKind::TcpListener,
            SocketKind::TcpStream => confine::SocketKind::TcpStream,
            SocketKind::Udp => confine::SocketKind::Udp,
            SocketKind::RawTcp => confine::SocketKind::RawTcp,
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
