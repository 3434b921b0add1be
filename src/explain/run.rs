//! A traced run, which collects what the command was denied.

use std::cell::Cell;
use std::ffi::OsString;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use nix::unistd::Pid;
use sandbox_confine::Error;
use sandbox_policy::Plan;
use sandbox_sys::procfs::processes;

use super::denials::Denials;
use super::trace;
use super::witness::Witness;
use crate::session::{self, Ended, Live, Session};

/// What to do on a machine that forbids tracing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Untraced {
    Run,
    Refuse,
}

/// Like [`session::run`], and also returns what was denied, unless no sandbox was built.
pub fn run(
    plan: &Plan,
    command: &[OsString],
    untraced: Untraced,
    live: Option<Live>,
) -> (Result<Ended, Error>, Option<Denials>) {
    let tracer = Cell::new(None);
    let attach = |session: &Session| match start(plan, session) {
        Err(error) if untraced == Untraced::Refuse => Err(error.with_remedy(
            "Run outside any other sandbox or debugger, and check kernel.yama.ptrace_scope",
        )),
        started => {
            tracer.set(Some(started));
            Ok(())
        }
    };
    let ended =
        session::run_observed(plan, command, Some(&attach), Some(super::inside::answer), live);
    let mut denials = match tracer.take() {
        None => return (ended, None),
        Some(Err(error)) => Denials::untraced(error.problem),
        Some(Ok(thread)) => match thread.join() {
            Ok(denials) => denials,
            Err(_) => Denials::untraced("the tracer failed".into()),
        },
    };
    if let Ok(ended) = &ended {
        denials.add_refusals(plan.network(), &ended.refusals);
    }
    (ended, Some(denials))
}

/// Returns once the held command is traced.
fn start(plan: &Plan, session: &Session) -> Result<JoinHandle<Denials>, Error> {
    let failed =
        |error: &dyn std::fmt::Display| Error::new(format!("cannot trace the command: {error}"));
    let command = (processes().map_err(|error| failed(&error))?.into_iter())
        .find(|process| Some(Pid::from_raw(process.parent)) == session.init())
        .map(|process| Pid::from_raw(process.pid))
        .ok_or_else(|| failed(&"its process is not in /proc"))?;
    let mut witness = Witness::new(plan, session.conditions());
    let (report, seized) = mpsc::channel();
    let thread = thread::Builder::new().spawn(move || {
        let _ = report.send(trace::seize(command));
        trace::follow(&mut witness);
        witness.denials
    });
    let thread = thread.map_err(|error| failed(&error))?;
    seized.recv().map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
    Ok(thread)
}
