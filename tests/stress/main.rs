//! The sandbox under load, under SIGKILL, and with each of its system calls failing.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod crowd;
// The tracer writes x86-64's registers.
#[cfg(target_arch = "x86_64")]
mod faults;
mod floods;
#[cfg(target_arch = "x86_64")]
mod tracer;

use common::{Fixture, part_needs_full};

/// The levels that this pass of the suite may use.
fn levels() -> &'static [&'static str] {
    if part_needs_full("the runs at `full` isolation") { &["basic"] } else { &["full", "basic"] }
}

/// A repository with something for each kind of guard, and a decoy key in the home directory.
fn project() -> Fixture {
    let fixture = Fixture::new();
    fixture.decoy();
    fixture.write(".env", common::SECRET);
    fixture.write(".git/HEAD", "ref: refs/heads/main\n");
    fixture.write(".git/config", "");
    fixture.write(".vscode/tasks.json", "{}");
    for directory in [".git/hooks", ".git/objects", ".git/refs"] {
        fixture.mkdir(directory);
    }
    fixture
}
