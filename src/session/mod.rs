//! One `sandbox run`: the launch, and the services that the supervisor offers meanwhile.

mod level;
mod net;
mod rpc;
mod status;

use std::ffi::OsString;

use sandbox_net::refusals::Refusals;
use sandbox_policy::Plan;

pub use self::level::at_best_level;
pub use self::status::StatusFile;
use crate::audit::{Audit, Record};
use crate::launch::guarantee::{Conditions, Gap, gaps};
use crate::launch::{self, Error, Job, Layer, Level, Outcome, Running};
use crate::text::say;

/// A run that has ended.
pub struct Ended {
    pub outcome: Outcome,
    pub conditions: Conditions,
    pub layers: Vec<Layer>,
    pub gaps: Vec<Gap>,
    /// What the command was refused on the network.
    pub refusals: Refusals,
}

/// Runs `command` under `plan` to its end. The process must not have started threads.
pub fn run(plan: &Plan, command: &[OsString]) -> Result<Ended, Error> {
    run_watched(plan, command, None)
}

/// Called while the command is held, before it starts.
pub type Watcher<'a> = &'a dyn Fn(&Plan, &Running) -> Result<(), Error>;

/// Like [`run`]. With a `watcher`, blocked hosts are always noted, and are for it to report.
pub fn run_watched(
    plan: &Plan,
    command: &[OsString],
    watcher: Option<Watcher>,
) -> Result<Ended, Error> {
    let audit = Audit::open_if(plan.audit_log.as_ref()).map_err(Error::new)?;
    plan.warnings.iter().for_each(say);
    rpc::warn_of_bypass(plan);
    plan.settle_index();
    audit.record(&Record::new("run").command(command));
    let ended = at_best_level(plan, |level| supervise(plan, command, level, &audit, watcher));
    let record = Record::new("exit").command(command);
    audit.record(&match &ended {
        Ok(ended) => {
            for path in &ended.outcome.blocked {
                audit.record(&Record::new("create").path(path).failed("protected; renamed"));
            }
            record.exit_code(ended.outcome.status().into())
        }
        Err(error) => record.exit_code(error.status.into()).failed(error),
    });
    ended
}

fn supervise(
    plan: &Plan,
    command: &[OsString],
    level: Level,
    audit: &Audit,
    watcher: Option<Watcher>,
) -> Result<Ended, Error> {
    let (plan, network) = net::prepare(plan, level, watcher.is_some())?;
    let plan = &*plan;
    let job = Job { hold: network.is_some() || watcher.is_some(), ..Job::new(command, level) };
    let rpc = rpc::Service::prepare(plan, level, audit)?;
    let mut running = launch::start(plan, &job)?;
    let conditions = running.conditions;
    let gaps = gaps(plan, &conditions);
    level::report_weakenings(plan, &conditions);
    let triggers = rpc.triggers(&mut running);
    let network = network.map(|setup| net::serve(setup, &mut running, audit)).transpose()?;
    watcher.map_or(Ok(()), |watch| watch(plan, &running))?;
    let outcome = running.wait(triggers)?;
    drop(rpc);
    if outcome.exit_code != Some(0) && !outcome.timed_out {
        level::report_inner_sandbox(plan, command);
    }
    let refusals =
        network.map(|service| net::finish(service, watcher.is_some())).unwrap_or_default();
    Ok(Ended { outcome, conditions, layers: level.layers(plan), gaps, refusals })
}
