//! Policy files and `sandbox policy`.

#[path = "../common/mod.rs"]
mod common;

mod files;
mod patterns;
mod trust;
