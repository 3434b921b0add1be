//! Finds out what a process can reach, by trying: `scan`, `test` and `doctor`.

pub mod access;
pub mod baseline;
pub mod config;
pub mod doctor;
pub mod expect;
mod fork;
pub mod report;
pub mod trial;
mod yaml;
