//! Confined file operations: the library, the RPC and `sandbox fs`.

#[path = "../common/mod.rs"]
mod common;

mod confinement;
mod confirmation;
mod operations;
mod patches;

use std::fmt::Debug;
use std::os::unix::fs::PermissionsExt;

use common::{Fixture, unprivileged};
use sandbox::workspace::{ErrorKind, Result, Workspace};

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
