//! `sandbox why`, `sandbox run --explain` and `sandbox learn`.

#[path = "../common/mod.rs"]
mod common;

mod why;
