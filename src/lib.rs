//! A rootless Linux sandbox for AI agents.

pub mod audit;
#[cfg(target_os = "linux")]
mod command;
#[cfg(target_os = "linux")]
pub mod exec;
pub mod pattern;
pub mod text;
pub mod workspace;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod ask;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod explain;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod launch;
#[cfg(feature = "mcp")]
mod mcp;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod net;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod policy;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod probe;
#[cfg(feature = "cli")]
mod review;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod rpc;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod session;
#[cfg(feature = "cli")]
mod sys;

#[cfg(target_os = "linux")]
pub use command::Command;
#[cfg(feature = "cli")]
pub use command::init;
