//! JSON-RPC 2.0, one message a line: a thin front end over the workspace.

mod client;
mod confine;
mod duplex;
mod lines;
mod message;
mod methods;
mod server;
mod why;

pub use client::Client;
pub use confine::{Unconfined, confine_thread};
pub use message::{Content, Failure, List, present};
pub use server::Server;
pub use why::{Asked, Why};

/// The longest request, and the most that one `fs.read` returns.
pub const MESSAGE_LIMIT: usize = 64 << 20;
