//! Confined file operations.

pub mod patch;
