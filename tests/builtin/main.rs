//! The built-in policies for agents and toolchains, and the keys that they are made of.

#![allow(clippy::unwrap_used)]

mod agents;
mod briefing;
mod caches;
mod chosen;
#[path = "../common/mod.rs"]
mod common;
mod copies;
mod gpu;
mod held_state;
mod init;
mod installations;
mod programs;
mod toolchains;

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use common::{Fixture, Outcome, Run, SYSTEM_PATH};

fn executable(fixture: &Fixture, path: &str, text: &str) -> PathBuf {
    let path = fixture.write(path, text);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

/// A shell `script` of the test user, with `directories` at the front of `PATH`.
fn shell(fixture: &Fixture, directories: &[&str], script: &str) -> Command {
    let front = directories.iter().map(|directory| fixture.path(directory));
    let path = front.chain([fixture.root.join("bin")]).chain(std::env::split_paths(SYSTEM_PATH));
    let mut command = fixture.command("sh");
    command.args(["-ec", script]).env("PATH", std::env::join_paths(path).unwrap());
    command
}

/// Runs `sandbox run -- NAME`, where the agent `name` is a shell `script`.
fn agent(fixture: &Fixture, name: &str, script: &str) -> Outcome {
    executable(fixture, &format!("~/.local/bin/{name}"), &format!("#!/bin/sh\nset -e\n{script}"));
    shell(fixture, &["~/.local/bin"], &format!("sandbox run -- {name}")).outcome()
}
