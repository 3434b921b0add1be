//! Confined file operations: the library, the RPC and `sandbox fs`.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod attributes;
mod brokered;
mod cli;
mod confinement;
mod confirmation;
mod crowd;
mod durability;
mod encodings;
mod interrupted;
mod operations;
mod patches;
mod prompts;
mod protocol;
mod supervisor_prompts;

use std::fmt::Debug;
use std::os::unix::fs::PermissionsExt;

use common::{Fixture, Outcome, Run, unprivileged};
use sandbox::workspace::{ErrorKind, Result, Workspace};
use serde_json::{Value, json};

/// Runs `body` without privilege, on a fresh workspace with no rules.
fn with_workspace(body: impl FnOnce(&Fixture, Workspace)) {
    unprivileged(|| {
        let fixture = Fixture::new();
        body(&fixture, Workspace::open(&fixture.workspace).unwrap());
    });
}

#[track_caller]
fn kind<T: Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

fn mode(fixture: &Fixture, path: &str) -> u32 {
    fixture.path(path).metadata().unwrap().permissions().mode() & 0o7777
}

/// Every name, type and checksum in the fixture's home and outside it, to show that nothing changed.
fn snapshot(fixture: &Fixture) -> String {
    let list = "find home outside -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort";
    fixture.host(&format!("cd ../..; {list}")).ok()
}

/// Runs `sandbox fs ARGS` with no terminal, whatever the tests were started on.
fn fs(fixture: &Fixture, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    fixture.command("setsid").args(["--wait", "sandbox", "fs"]).args(args).outcome_with(input)
}

/// One line of the RPC.
fn request(method: &str, params: Value) -> String {
    format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }))
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
