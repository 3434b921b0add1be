//! What we tell the user and write to the audit log. Whatever came from a command is inert in both.

#![warn(missing_docs)]

pub mod audit;
pub mod text;
