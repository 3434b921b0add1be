//! The child's way to the network: only the listed hosts, with keys kept outside.
//!
//! The child has nothing but a loopback. [`Setup`] decides, before the fork, what it will find there;
//! [`Service`] then accepts on those addresses from the supervisor. Every connection enters at
//! `Gateway::serve`, is judged by `AllowList::decide`, and leaves through `Egress::connect`.
//! To a host with a credential or a rule, each request also passes `Exchange::begin`.

pub mod addresses;
mod allow_list;
mod authority;
mod credentials;
mod dns;
mod egress;
mod gateway;
mod hello;
mod http;
mod inspect;
mod knocks;
mod layout;
mod login;
mod publish;
mod questions;
pub mod refusals;
mod service;
mod setup;
mod sniff;
mod stream;
#[cfg(test)]
mod tests;
mod tunnel;
mod upstream_proxy;

pub use credentials::Secret;
pub use egress::Authorities;
pub use layout::BEFORE_NAMES;
pub use login::{Browser, OPENED};
pub use questions::{Question, Questions};
pub use service::{Namespace, Redirector, Service, SocketKind};
pub use setup::Setup;

/// Why the network could not be set up, and what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
