//! How a run ended.

use sandbox_confine::Exit;
use sandbox_net::refusals::Refusals;
use sandbox_policy::guarantee::{Conditions, Gap};
use serde::Serialize;

use super::keep::Kept;
use super::layers::Layer;

/// The exit status after a timeout.
const TIMED_OUT: u8 = 124;

pub struct Ended {
    pub outcome: Outcome,
    pub conditions: Conditions,
    pub layers: Vec<Layer>,
    pub gaps: Vec<Gap>,
    /// What the command was refused on the network.
    pub refusals: Refusals,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Outcome {
    /// Its peak memory is of the whole cgroup where there is one, otherwise of the largest process.
    #[serde(flatten)]
    pub exit: Exit,
    /// Protected paths that appeared during the run, and were moved to the held review.
    pub blocked: Vec<String>,
    /// The first of the run's changes that wait there.
    pub held: Vec<String>,
    /// Protected paths that changed. No level lets that happen, so it is empty.
    pub changed: Vec<String>,
    /// The first of the entries that were written outside the workspace.
    pub kept: Vec<Kept>,
}

impl Outcome {
    /// The status that `sandbox run` exits with.
    pub fn status(&self) -> u8 {
        match (self.exit.exit_code, self.exit.signal) {
            _ if self.exit.timed_out => TIMED_OUT,
            (Some(code), _) => code as u8,
            (None, signal) => 128 + signal.unwrap_or(libc::SIGKILL) as u8,
        }
    }
}
