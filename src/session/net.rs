//! The network of a run: planned before the fork, and served while the command runs.

use std::borrow::Cow;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;

use sandbox_net::refusals::Refusals;
use sandbox_net::{Namespace, Redirector, Service, Setup, SocketKind};
use sandbox_policy::Plan;
use sandbox_sys::resolve::resolve;

use crate::audit::Audit;
use crate::launch::{Error, Inside, Level, Running};
use crate::text::say;

/// The plan with the variables and files that lead the command to the network, if it has one.
pub fn prepare(
    plan: &Plan,
    level: Level,
    is_watched: bool,
) -> Result<(Cow<'_, Plan>, Option<Setup>), Error> {
    let new = if is_watched { Setup::listening } else { Setup::new };
    let Some(setup) = new(&plan.network, &|name| std::env::var_os(name)).map_err(Error::new)?
    else {
        return Ok((Cow::Borrowed(plan), None));
    };
    let mut plan = plan.clone();
    plan.env.extend(setup.variables().into_iter().map(|(name, value)| (name.into(), value.into())));
    if level == Level::Basic {
        // The host's resolv.conf stays and there is no UDP, but the broker takes TCP to any port 53.
        plan.env.extend(
            [("RES_OPTIONS", "use-vc"), ("LOCALDOMAIN", ".")]
                .map(|(name, value)| (name.into(), value.into())),
        );
        return Ok((Cow::Owned(plan), Some(setup)));
    }
    let read =
        |path: &str| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into();
    for (path, text) in setup.files(read) {
        // These are often links, and a mount can only cover where they lead.
        let file = resolve(Path::new(path))
            .map_err(|error| Error::new(format!("cannot stand in for {path}: {error}")))?;
        plan.links.extend(file.links);
        plan.files.insert(file.path, text.into());
    }
    Ok((Cow::Owned(plan), Some(setup)))
}

/// Starts serving a command that is being held.
pub fn serve(setup: Setup, running: &mut Running, audit: &Audit) -> Result<Service, Error> {
    let inside = running.inside.take().ok_or_else(|| Error::new("the command was not held"))?;
    Service::start(setup, Box::new(inside), audit.clone()).map_err(Error::new)
}

/// Stops serving, and tells the user what was blocked, unless a watcher will.
pub fn finish(service: Service, is_watched: bool) -> Refusals {
    let refusals = service.finish();
    refusals.summary().filter(|_| !is_watched).into_iter().for_each(say);
    refusals
}

impl Namespace for Inside {
    fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd> {
        use crate::launch::SocketKind as Kind;
        let kind = match kind {
            SocketKind::TcpListener => Kind::TcpListener,
            SocketKind::TcpStream => Kind::TcpStream,
            SocketKind::Udp => Kind::Udp,
        };
        Inside::socket(self, kind, address)
    }

    fn broker(&self) -> Option<&dyn Redirector> {
        self.is_brokered().then_some(self)
    }
}

impl Redirector for Inside {
    fn redirect(&self, address: SocketAddr) -> io::Result<()> {
        Inside::redirect(self, address)
    }

    fn next_connection(&self) -> Option<(SocketAddr, Option<OwnedFd>)> {
        Inside::next_connection(self)
    }
}
