//! A launch that failed: which step, why, and what would mend it.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

/// The exit status when the sandbox failed or refused.
pub const FAILED: u8 = 125;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    pub problem: String,
    pub remedy: Option<String>,
    /// The exit status to end with.
    pub status: u8,
    /// The machine refuses something that only `full` isolation needs.
    pub needs_namespaces: bool,
}

impl Error {
    pub fn new(problem: impl Display) -> Self {
        Self { problem: problem.to_string(), remedy: None, status: FAILED, needs_namespaces: false }
    }

    pub fn failed_to(step: impl Display, error: io::Error) -> Self {
        let remedy = match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => "Raise the limit on open files (`ulimit -n`)",
            Some(libc::EAGAIN | libc::ENOMEM) => {
                "The machine is short of memory or processes (`ulimit -u`)"
            }
            Some(libc::ENOSPC) => {
                "A disk is full, or there are more mounts than fs.mount-max allows; guard directories, not each file"
            }
            Some(libc::ELOOP) => {
                "A symbolic link has just taken the place of a directory; check the path"
            }
            Some(libc::ENOSYS) => {
                "An outer sandbox or a container filters a system call that this needs; run outside it"
            }
            _ => "`sandbox doctor` shows what this machine can enforce",
        };
        Error::new(format!("cannot {step}: {error}")).with_remedy(remedy)
    }

    /// Why a namespace was refused. The kernel's own words for a limit speak of a full disk.
    pub fn namespace_cause(error: &io::Error) -> String {
        match error.raw_os_error() {
            Some(libc::ENOSPC) => "a limit in /proc/sys/user allows no more".into(),
            _ => error.to_string(),
        }
    }

    pub fn with_remedy(self, remedy: impl Display) -> Self {
        Self { remedy: Some(remedy.to_string()), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.problem)?;
        match &self.remedy {
            Some(remedy) => write!(f, ". {remedy}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Names the step that a failed call belongs to.
pub trait Context<T> {
    fn step(self, step: impl Display) -> Result<T, Error>;
    /// For the steps at which a machine that restricts user namespaces refuses.
    fn namespace_step(self, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Error> {
        self.map_err(|error| Error::failed_to(step, error.into()))
    }

    fn namespace_step(self, step: impl Display) -> Result<T, Error> {
        let error = match self {
            Ok(value) => return Ok(value),
            Err(error) => error.into(),
        };
        let is_refusal = match error.raw_os_error().unwrap_or(0) {
            // A security module, or a sysctl.
            libc::EPERM | libc::EACCES => true,
            // An outer seccomp filter, or a kernel built without the namespace or file system.
            libc::ENOSYS | libc::EINVAL | libc::ENODEV => true,
            // A limit on the number or the depth of namespaces.
            libc::ENOSPC | libc::EUSERS => true,
            // A container whose /proc is read-only or partly missing.
            libc::EROFS | libc::ENOENT => true,
            _ => false,
        };
        if !is_refusal {
            return Err(Error::failed_to(step, error));
        }
        let problem = format!("cannot {step}: {}", Error::namespace_cause(&error));
        Err(Error { needs_namespaces: true, ..Error::new(problem) })
    }
}
