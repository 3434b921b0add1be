//! Real programs in realistic projects, each run unconfined and confined, with the results compared.
//!
//! The ignored ones need the npm packages that .ci/everyday installs.

#![allow(clippy::unwrap_used)]

mod agents;
mod archives;
mod beside;
mod builds;
#[path = "../common/mod.rs"]
mod common;
mod debuggers;
mod git;
mod held;
mod hooks;
mod machines;
mod packaging;
mod pair;
mod plants;
mod random;
mod remotes;
mod secrets;
mod servers;
mod state;
mod subdirectories;
mod terminals;
mod test_runners;
mod tools;
mod trust;
