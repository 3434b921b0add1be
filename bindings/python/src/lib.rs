//! `sandbox._native`: the library, as the Python package calls it. `_native.pyi` has the types.

mod asking;
mod error;
mod workspace;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::os::fd::IntoRawFd as _;
    use std::os::unix::ffi::OsStrExt as _;

    use pyo3::prelude::*;
    use rustix::fs::{MemfdFlags, memfd_create};

    #[pymodule_export]
    use super::{asking::ask_on_terminal, workspace::Cancel, workspace::Files};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// `text` with its control characters escaped.
    #[pyfunction]
    fn plain(text: OsString) -> String {
        sandbox::text::plain(text.as_bytes())
    }

    /// The descriptor of a new file in memory. Not every Python has `os.memfd_create`.
    #[pyfunction]
    fn memory_file() -> std::io::Result<i32> {
        Ok(memfd_create("sandbox-status", MemfdFlags::CLOEXEC)?.into_raw_fd())
    }
}
