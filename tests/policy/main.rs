//! Policy files and `sandbox policy`.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod files;
mod patterns;
mod spec;
mod subdirectory;
mod trust;
