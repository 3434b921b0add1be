//! Small safe wrappers over calls that Rust cannot check. No other module may use `unsafe`.

#![allow(unsafe_code)]

pub mod net;
