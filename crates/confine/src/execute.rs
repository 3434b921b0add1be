//! The last step of a child.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::unistd::execve;
use sandbox_sys::search_path::{candidates, first_bytes};

/// Becomes `command`, searching the `PATH` of `env` as a shell would. Returns only on failure.
pub fn execute(command: &[OsString], env: &BTreeMap<OsString, OsString>) -> Errno {
    let Err(errno) = try_each_place(command, env);
    errno
}

fn try_each_place(
    command: &[OsString],
    env: &BTreeMap<OsString, OsString>,
) -> Result<Infallible, Errno> {
    let (mut words, mut variables) = (Vec::new(), Vec::new());
    for word in command {
        words.push(c_string(word)?);
    }
    for (name, value) in env {
        variables.push(c_string(&OsString::from_iter([name, OsStr::new("="), value]))?);
    }
    let search_path = env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    let mut failure = Errno::ENOENT;
    for path in candidates(command.first().ok_or(Errno::ENOENT)?, &search_path) {
        let program = c_string(path.as_os_str())?;
        let Err(errno) = execve(&program, &words, &variables);
        match errno {
            Errno::ENOENT | Errno::ENOTDIR => {}
            Errno::EACCES => failure = errno,
            // A script without a `#!` line.
            Errno::ENOEXEC if !first_bytes(&path).contains(&0) => {
                words.splice(..1, [c"sh".into(), program]);
                return execve(c"/bin/sh", &words, &variables);
            }
            _ => return Err(errno),
        }
    }
    Err(failure)
}

fn c_string(text: &OsStr) -> Result<CString, Errno> {
    CString::new(text.as_bytes()).map_err(|_| Errno::EINVAL)
}
