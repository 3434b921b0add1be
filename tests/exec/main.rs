//! Whitelisted programs: `sandbox exec`, `exec.run` and the library.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod confinement;
mod daily_work;
mod library;
mod limits;
mod rpc;

use common::{Fixture, Outcome, Run};
use serde_json::{Value, json};

/// Runs `sandbox exec FLAGS -- WORDS` with no terminal, whatever the tests were started on.
fn exec(fixture: &Fixture, flags: &[&str], words: &[&str]) -> Outcome {
    let mut command = fixture.command("setsid");
    command.args(["--wait", "sandbox", "exec"]).args(flags).arg("--").args(words).outcome()
}

fn unconfined(fixture: &Fixture, words: &[&str]) -> Outcome {
    fixture.command(words[0]).args(&words[1..]).outcome()
}

/// One line of the RPC.
fn request(words: &[&str], more: Value) -> String {
    let mut params = json!({ "command": words[0], "args": words[1..] });
    params.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": "exec.run", "params": params }))
}

/// The response of `sandbox rpc FLAGS` to one `exec.run`.
fn call(fixture: &Fixture, flags: &[&str], words: &[&str], more: Value) -> Value {
    let mut command = fixture.command("setsid");
    command.args(["--wait", "sandbox", "rpc"]).args(flags);
    serde_json::from_str(&command.outcome_with(request(words, more)).ok()).unwrap()
}

/// Whether a process is alive that has `marker` on its command line.
fn is_running(marker: &str) -> bool {
    let lines = std::fs::read_dir("/proc").unwrap().flatten();
    let mut lines = lines.filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.any(|line| String::from_utf8_lossy(&line).contains(marker))
}

/// A word that no other test has on a command line.
fn marker(fixture: &Fixture) -> String {
    format!("marker-{}", fixture.root.file_name().unwrap().display())
}
