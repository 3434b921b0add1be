//! Finds out what a process can reach, by trying: `scan`, `test` and `doctor`.

pub mod access;
pub mod baseline;
pub mod config;
pub mod credentials;
pub mod expect;
pub mod report;
mod yaml;
