//! The thread that starts the commands of `full` isolation.
//!
//! Landlock parts processes that confined themselves one by one: they cannot signal or see each
//! other, nor reach each other's sockets. So this thread is confined once, and they all inherit that,
//! which is also quicker. The rest of init must stay free to mount.

use std::sync::mpsc::{Sender, channel};
use std::thread::{self, Scope};

use crate::{Context, Error};

type Job<'scope> = Box<dyn FnOnce() + Send + 'scope>;

/// Without a thread, jobs run where they are given.
#[derive(Default)]
pub struct Starter<'scope>(Option<Sender<Job<'scope>>>);

impl<'scope> Starter<'scope> {
    pub fn spawn(scope: &'scope Scope<'scope, '_>) -> Result<Self, Error> {
        let (sender, jobs) = channel::<Job>();
        let work = move || jobs.iter().for_each(|job| job());
        thread::Builder::new().spawn_scoped(scope, work).step("start a thread in init")?;
        Ok(Self(Some(sender)))
    }

    /// Begins `job`, and returns a function that waits for its result.
    pub fn begin<T: Send + 'scope>(
        &self,
        job: impl FnOnce() -> Result<T, Error> + Send + 'scope,
    ) -> impl FnOnce() -> Result<T, Error> {
        let (reply, result) = channel();
        let job = move || drop(reply.send(job()));
        match &self.0 {
            // If the thread has failed, no reply comes.
            Some(jobs) => drop(jobs.send(Box::new(job))),
            None => job(),
        }
        move || result.recv().map_err(|_| Error::new("init's thread failed"))?
    }

    pub fn run<T: Send + 'scope>(
        &self,
        job: impl FnOnce() -> Result<T, Error> + Send + 'scope,
    ) -> Result<T, Error> {
        self.begin(job)()
    }
}
