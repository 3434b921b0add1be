//! `sandbox run --review` and `sandbox review`.

#![allow(clippy::unwrap_used)]

mod apply;
#[path = "../common/mod.rs"]
mod common;
mod conflicts;
mod diff;
mod generated;
mod interrupted;
mod run;

use common::{Fixture, Outcome, Run};

/// A workspace with a few files.
fn project() -> Fixture {
    let fixture = Fixture::new();
    fixture.host("mkdir -p dir/sub && echo 1 >one && echo 2 >two && echo 3 >dir/three && echo 4 >dir/sub/four").ok();
    fixture
}

/// Runs `script` under review, and returns what was said about it.
#[track_caller]
fn reviewed(fixture: &Fixture, script: &str) -> String {
    let outcome = fixture.run(&["--review"], script);
    let said = outcome.stderr.clone();
    outcome.ok();
    said
}

fn review(fixture: &Fixture, args: &[&str]) -> Outcome {
    fixture.sandbox(&["review"]).args(args).outcome()
}

/// Every name, type, mode, link target and checksum in the workspace.
#[track_caller]
fn snapshot(fixture: &Fixture) -> String {
    fixture
        .host("{ find . -printf '%p %y %m %l\\n'; find . -type f -exec cksum {} +; } | sort")
        .ok()
}

#[track_caller]
fn assert_nothing_is_stored(fixture: &Fixture) {
    assert_eq!(fixture.host("ls -A ~/.local/state/sandbox/reviews").ok(), "");
}
