//! The child's way to the network: only the listed hosts, with keys kept outside.

// Until the policy loader and the session use it.
#![allow(dead_code)]

pub mod rules;
