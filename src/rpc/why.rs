//! The method behind `sandbox why` inside a run.

use std::path::PathBuf;
use std::sync::Arc;

use sandbox_confine::Level;
use sandbox_policy::Plan;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Server;
use super::message::{Call, Failure};
use crate::explain::answer::Op;
use crate::explain::inside;
use crate::workspace::ErrorKind;

/// The kernel's limit on a path, which also bounds the work for one question.
const MAX_PATH: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params {
    host: Option<String>,
    path: Option<PathBuf>,
    op: Option<Op>,
}

impl Server {
    /// Makes it answer `why`, which only the server of a run can.
    pub fn explain(&self, plan: &Plan, level: Level) {
        self.run.get_or_init(|| (Arc::new(plan.clone()), level));
    }

    pub(super) fn why(&self, call: &Call) -> Result<Value, Failure> {
        let (plan, level) = self.run.get().cloned().ok_or_else(|| call.unknown())?;
        let answer = match call.params()? {
            Params { host: Some(host), path: None, op: None } => {
                host.parse().ok().map(|host| inside::host(&plan, level, &host))
            }
            Params { host: None, path: Some(path), op } if path.as_os_str().len() <= MAX_PATH => {
                let op = op.unwrap_or(Op::Read);
                self.unconfined.run(move || inside::path(&plan, level, op, &path))?
            }
            _ => None,
        };
        let problem = "give a `host`, or an absolute `path` that can be looked up";
        Ok(json!(answer.ok_or_else(|| Failure::new(ErrorKind::Io, problem))?.printed()))
    }
}
