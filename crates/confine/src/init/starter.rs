//! The thread that starts the commands of `full` isolation.
//!
//! Landlock parts processes that confined themselves one by one: they cannot signal or see each
//! other, nor reach each other's sockets. So this thread is confined once, and they all inherit that.
//! The rest of init must stay free to mount.

use std::sync::mpsc::{Sender, channel};
use std::thread::{self, Scope};

use crate::spec::Landlock;
use crate::{Context, Error, landlock};

type Job<'scope> = Box<dyn FnOnce(Result<(), Error>) + Send + 'scope>;

/// Without a thread, jobs run where they are given.
#[derive(Default)]
pub struct Starter<'scope>(Option<Sender<Job<'scope>>>);

impl<'scope> Starter<'scope> {
    pub fn confined(
        scope: &'scope Scope<'scope, '_>,
        rules: &'scope Landlock,
    ) -> Result<Self, Error> {
        let (sender, jobs) = channel::<Job>();
        let work = move || {
            let confined = landlock::restrict(rules);
            jobs.iter().for_each(|job| job(confined.clone()));
        };
        thread::Builder::new().spawn_scoped(scope, work).step("start a thread in init")?;
        Ok(Self(Some(sender)))
    }

    pub fn run<T: Send + 'scope>(
        &self,
        job: impl FnOnce() -> Result<T, Error> + Send + 'scope,
    ) -> Result<T, Error> {
        let Some(jobs) = &self.0 else { return job() };
        let (reply, result) = channel();
        // If the thread has failed, no reply comes.
        let _ =
            jobs.send(Box::new(move |confined| drop(reply.send(confined.and_then(|()| job())))));
        result.recv().map_err(|_| Error::new("init's thread failed"))?
    }
}
