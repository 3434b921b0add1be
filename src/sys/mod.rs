//! Small safe wrappers over calls that Rust cannot check. No other module may use `unsafe`.

#![allow(unsafe_code)]

pub mod confine;
pub mod decoy;
pub mod linking;
pub mod net;
pub mod notify;
pub mod process;
pub mod trace;

/// Turns the -1 of a failed call into its error.
fn checked<T: From<i8> + PartialEq>(result: T) -> std::io::Result<T> {
    if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
