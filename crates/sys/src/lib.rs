//! Small safe wrappers over the kernel. No other crate may use `unsafe`.

#[cfg(target_os = "linux")]
pub mod close;
#[cfg(feature = "launch")]
pub mod confine;
#[cfg(feature = "launch")]
pub mod decoy;
#[cfg(target_os = "linux")]
pub mod handle;
#[cfg(feature = "launch")]
pub mod ipc;
#[cfg(target_os = "linux")]
pub mod lease;
#[cfg(feature = "launch")]
pub mod linking;
#[cfg(feature = "launch")]
pub mod net;
#[cfg(feature = "launch")]
pub mod notify;
#[cfg(feature = "launch")]
pub mod process;
#[cfg(feature = "launch")]
pub mod procfs;
#[cfg(target_os = "linux")]
pub mod remove;
#[cfg(target_os = "linux")]
pub mod replace;
#[cfg(target_os = "linux")]
pub mod resolve;
#[cfg(target_os = "linux")]
pub mod search_path;
#[cfg(feature = "launch")]
pub mod socket;
#[cfg(feature = "launch")]
pub mod socket_table;
#[cfg(feature = "launch")]
pub mod status;
#[cfg(feature = "launch")]
pub mod trace;
#[cfg(target_os = "wasi")]
pub mod wasi;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even after a panic: no state of ours is left half-changed by one.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Eight hexadecimal digits for a name that nobody can take in advance.
#[cfg(target_os = "linux")]
pub fn random_name() -> std::io::Result<String> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:08x}", u32::from_ne_bytes(bytes)))
}

/// Turns the -1 of a failed call into its error.
#[cfg(feature = "launch")]
fn checked<T: From<i8> + PartialEq>(result: T) -> std::io::Result<T> {
    if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
