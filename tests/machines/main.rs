//! Other people's machines: no user namespaces, older kernels, containers, root and outer sandboxes.
//!
//! Each test chooses its own level and ABI, so these need to run only once.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod apparmor;
mod broker;
mod broker_files;
mod cgroups;
mod fallback;
mod inet;
mod ipc;
mod metadata;
mod nesting;
mod old_kernels;
mod root;
mod setup;
mod table;

use std::process::Command;

use common::{Fixture, Outcome, Run, landlock_abi, not_applicable, part_not_applicable};
use serde_json::Value;

/// Runs what follows as a machine without user namespaces would.
const NO_NAMESPACES: &str = "bwrap --unshare-user --disable-userns --dev-bind / /";

/// The ABIs at which `basic` isolation works differently, as far as this kernel has them.
fn basic_abis() -> Vec<u32> {
    if landlock_abi() < 3 {
        not_applicable("`basic` isolation needs Landlock ABI 3");
        return Vec::new();
    }
    available(&[3, 4, 6, 9])
}

/// Those of `abis` that this kernel has.
fn available(abis: &[u32]) -> Vec<u32> {
    let (present, missing): (Vec<_>, Vec<_>) = abis.iter().partition(|&&abi| abi <= landlock_abi());
    if !missing.is_empty() {
        part_not_applicable(&format!("ABI {missing:?}: this pass has ABI {}", landlock_abi()));
    }
    present
}

/// The levels that this kernel can give.
fn levels() -> &'static [&'static str] {
    if landlock_abi() < 3 {
        part_not_applicable("`basic` isolation, which needs Landlock ABI 3");
        return &["full"];
    }
    &["full", "basic"]
}

impl Fixture {
    /// An unconfined shell that leaves the choice of level to `sandbox`, whatever this pass of the suite is.
    fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", script]).env_remove("SANDBOX_ISOLATION");
        command
    }

    fn auto(&self, script: &str) -> Outcome {
        self.shell(script).outcome()
    }

    /// `sandbox run` at `basic` isolation and this `abi`; the flags and the command are still to come.
    fn basic(&self, abi: u32) -> Command {
        let mut command = self.sandbox(&["run", "--isolation", "basic"]);
        command.env("SANDBOX_LANDLOCK_ABI", abi.to_string());
        command
    }

    #[track_caller]
    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }
}

/// The names of the gaps in a status file or in the report of `sandbox test`.
fn gaps(report: &Value) -> Vec<&str> {
    report["gaps"].as_array().unwrap().iter().map(|it| it["guarantee"].as_str().unwrap()).collect()
}
