//! The supervisor's side of a sandbox. A [`Session`] owns all that is live during a run; [`run`]
//! adds what the user hears before and after.

pub mod browser;
mod caches;
mod capture;
mod cgroup;
mod control;
mod held;
mod host;
pub(crate) mod interrupt;
mod keep;
mod layers;
mod level;
mod net;
mod notice;
mod outcome;
mod prepare;
mod program;
mod rpc;
mod secrets;
pub(crate) mod signals;
mod signing;
mod start;
mod status;
mod supervise;
mod system;
pub(crate) mod terminal;
pub mod tool;
mod watch;

use std::ffi::OsString;
use std::sync::Arc;

use sandbox_confine::{Context, Error};
use sandbox_policy::Plan;

pub use self::cgroup::is_delegated as can_use_cgroup;
use self::control::History;
pub use self::control::Live;
pub use self::host::{ABI_CAP, landlock_abi, preview};
pub use self::level::at_best_level;
use self::notice::Notice;
pub use self::outcome::{Ended, Outcome};
pub use self::prepare::ready;
pub use self::program::interpreter;
pub use self::start::Job;
pub use self::status::StatusFile;
pub use self::supervise::{Remote, Session};
use crate::audit::{Audit, Record};
use crate::text::say;

/// Runs `command` under `plan` to its end. The process must not have started threads.
pub fn run(plan: &Plan, command: &[OsString]) -> Result<Ended, Error> {
    run_observed(plan, command, None, None, None)
}

/// Called while the command is held, before it starts.
pub type Observer<'a> = &'a dyn Fn(&Session) -> Result<(), Error>;

/// Like [`run`]. With an `observer`, blocked hosts are always noted, and are for it to report.
/// A `live` sandbox may have no `command`, and then lasts until it is stopped.
pub fn run_observed(
    plan: &Plan,
    command: &[OsString],
    observer: Option<Observer>,
    why: Option<crate::rpc::Why>,
    live: Option<Live>,
) -> Result<Ended, Error> {
    let mut audit = Audit::open_if(plan.audit_log()).map_err(Error::new)?;
    let mut control = None;
    if let Some(live) = live {
        let history = Arc::new(History::new().step("keep the log")?);
        control = Some((live, history.clone()));
        audit = audit.observed_by(Arc::new(move |record| history.add(record)));
    }
    for warning in plan.warnings() {
        say(warning);
    }
    rpc::warn_of_bypass(plan);
    level::report_variables()?;
    prepare::settle_index(plan);
    prepare::remember_search(plan);
    audit.record(&Record::new("run").command(command));

    let briefed = program::briefed(plan, command);
    let ended = at_best_level(plan, |level| {
        let job = Job {
            is_observed: observer.is_some(),
            audit: audit.clone(),
            why,
            control: control.clone(),
            ..Job::new(briefed.as_deref().unwrap_or(command), level)
        };
        let session = Session::start(plan, job)?;
        level::report_weakenings(plan, session.conditions());
        if let Some(observe) = observer {
            observe(&session)?;
        }
        session.wait()
    });

    let record = Record::new("exit").command(command);
    match &ended {
        Ok(Ended { outcome, refusals, .. }) => {
            if outcome.exit.exit_code != Some(0) && !outcome.exit.timed_out {
                level::report_inner_sandbox(plan, command);
            }
            if observer.is_none()
                && let Some(summary) = refusals.summary()
            {
                say(summary);
            }
            for path in &outcome.blocked {
                audit.record(
                    &Record::new("create").path(path).failed("protected; moved to a review"),
                );
            }
            audit.record(&record.exit_code(outcome.status().into()));
        }
        Err(error) => audit.record(&record.exit_code(error.status.into()).failed(error)),
    }
    ended
}
