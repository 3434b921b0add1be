//! The library's errors, as the exceptions in `_errors.py`.

use std::fmt::Display;

use pyo3::prelude::*;
use sandbox::workspace::Error;

pub fn exception(py: Python, error: Error) -> PyErr {
    let errno = match &error {
        Error::Io { source, .. } => source.raw_os_error(),
        _ => None,
    };
    of_kind(py, &error.kind().to_string(), error, errno)
}

/// For a policy or an option that cannot be used.
pub fn unusable(py: Python, error: impl Display) -> PyErr {
    of_kind(py, "launch", error, None)
}

fn of_kind(py: Python, kind: &str, message: impl Display, errno: Option<i32>) -> PyErr {
    let arguments = (kind, message.to_string(), errno);
    py.import("sandbox._errors")
        .and_then(|errors| errors.call_method1("failure", arguments))
        .map_or_else(|error| error, PyErr::from_value)
}
