//! How a run ended.

use serde::{Deserialize, Serialize};

/// The exit status after a timeout.
const TIMED_OUT: u8 = 124;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The command's own exit code, unless a signal ended it.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub wall_seconds: f64,
    pub user_seconds: f64,
    pub system_seconds: f64,
    /// Of the whole cgroup where there is one, otherwise of the largest process.
    pub peak_memory_bytes: u64,
    /// Protected paths that appeared during the run, and were renamed.
    pub blocked: Vec<String>,
    /// Protected paths that changed, which only `basic` isolation lets happen.
    pub changed: Vec<String>,
}

impl Outcome {
    /// The status that `sandbox run` exits with.
    pub fn status(&self) -> u8 {
        match (self.exit_code, self.signal) {
            _ if self.timed_out => TIMED_OUT,
            (Some(code), _) => code as u8,
            (None, signal) => 128 + signal.unwrap_or(libc::SIGKILL) as u8,
        }
    }
}
