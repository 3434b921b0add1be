//! The way to a live sandbox from outside: its entry in the registry, and its control socket.

pub mod connection;
pub mod protocol;
#[cfg(feature = "cli")]
pub mod registry;
