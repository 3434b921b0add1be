//! Small safe wrappers over calls that Rust cannot check. No other module may use `unsafe`.

#![allow(unsafe_code)]

#[cfg(feature = "cli")]
pub mod confine;
#[cfg(feature = "cli")]
pub mod decoy;
#[cfg(target_os = "linux")]
pub mod lease;
#[cfg(feature = "cli")]
pub mod linking;
#[cfg(feature = "cli")]
pub mod net;
#[cfg(feature = "cli")]
pub mod notify;
#[cfg(feature = "cli")]
pub mod process;
#[cfg(feature = "cli")]
pub mod trace;
#[cfg(target_os = "wasi")]
pub mod wasi;

/// Turns the -1 of a failed call into its error.
#[cfg(feature = "cli")]
fn checked<T: From<i8> + PartialEq>(result: T) -> std::io::Result<T> {
    if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
