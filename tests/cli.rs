//! The command line as a whole.

#![allow(clippy::unwrap_used)]

mod common;

use common::{Fixture, Run};

#[test]
fn completions_name_the_subcommands() {
    let script = Fixture::new().sandbox(&["completions", "bash"]).outcome().ok();
    assert!(script.contains("completions"));
}
