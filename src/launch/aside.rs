//! The slow steps that need no mount, done by a thread of init while it builds the root.

use std::os::fd::OwnedFd;
use std::thread::{Builder, JoinHandle};

use super::error::{Context, Error};
use super::seccomp::{self, Program};
use super::{Setup, namespaces};

pub struct Aside(JoinHandle<Result<(OwnedFd, Program), Error>>);

impl Aside {
    /// `None` without a network namespace to make: the filter alone is not worth a thread.
    pub fn start(setup: &Setup) -> Result<Option<Self>, Error> {
        if !setup.has_private_network() {
            return Ok(None);
        }
        let profile = setup.filter.clone();
        let work = move || Ok((namespaces::private_network()?, seccomp::compile(&profile)?));
        Ok(Some(Self(Builder::new().spawn(work).step("start a thread in init")?)))
    }

    /// Enters the network namespace, and returns the seccomp filter.
    pub fn finish(self) -> Result<Program, Error> {
        let (network, filter) = self.0.join().map_err(|_| Error::new("init's thread failed"))??;
        namespaces::enter_network(network)?;
        Ok(filter)
    }
}
