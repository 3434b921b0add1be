//! One thing that is done as root. Only the system's programs get that right, and never ours.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{MemfdFlags, memfd_create};
use sandbox_confine::{Context, Error};
use sandbox_sys::search_path::{candidates, is_executable};

use crate::text::plain_path;

/// Not the user's `PATH`, where a confined command may have left a `sudo` of its own.
const SYSTEM_PATH: &str =
    "/run/wrappers/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Puts its input at `$1` with the mode `$2`, whole or not at all.
const WRITE: &str = r#"set -e
draft=$(mktemp "${1%/*}/.sandbox-XXXXXX")
trap 'rm -f "$draft"' EXIT
cat > "$draft"
chmod "$2" "$draft"
mv -fT "$draft" "$1""#;

#[derive(PartialEq)]
pub enum Step {
    Write {
        path: PathBuf,
        contents: Vec<u8>,
        is_program: bool,
    },
    Remove(PathBuf),
    /// A profile that AppArmor cannot read would fail its service at the next boot.
    CheckProfile(String),
    LoadProfile(PathBuf),
    UnloadProfile(PathBuf),
    Sysctl {
        name: &'static str,
        value: &'static str,
    },
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Write { path, is_program: true, .. } => {
                write!(f, "copy this program to {}", plain_path(path))
            }
            Self::Write { path, .. } => write!(f, "write {}", plain_path(path)),
            Self::Remove(path) => write!(f, "remove {}", plain_path(path)),
            Self::CheckProfile(_) => write!(f, "check that AppArmor accepts the profile"),
            Self::LoadProfile(path) => write!(f, "load {} into AppArmor", plain_path(path)),
            Self::UnloadProfile(path) => write!(f, "unload {} from AppArmor", plain_path(path)),
            Self::Sysctl { name, value } => write!(f, "set {name} to {value}"),
        }
    }
}

impl Step {
    /// With the programs found, so that a missing one is known before anything changes.
    pub fn command(&self) -> Result<Command, Error> {
        let parser = |verb| as_root("apparmor_parser", &[verb, "--skip-cache"]);
        let on = |mut command: Command, path: &Path| {
            command.arg(path);
            command
        };
        let (mut command, input): (_, &[u8]) = match self {
            Self::Write { path, contents, is_program } => {
                let mut command = on(as_root("sh", &["-c", WRITE, "sh"])?, path);
                command.arg(if *is_program { "755" } else { "644" });
                (command, contents)
            }
            Self::Remove(path) => (on(as_root("rm", &["-f", "--"])?, path), b""),
            Self::CheckProfile(text) => (parser("--skip-kernel-load")?, text.as_bytes()),
            Self::LoadProfile(path) => (on(parser("--replace")?, path), b""),
            Self::UnloadProfile(path) => (on(parser("--remove")?, path), b""),
            Self::Sysctl { name, value } => {
                (as_root("sysctl", &["-q", "-w", &format!("{name}={value}")])?, b"")
            }
        };
        // Not a pipe, whose end would come early if we were killed. Sudo asks on the terminal.
        let mut file = File::from(memfd_create(c"input", MemfdFlags::CLOEXEC).step(self)?);
        file.write_all(input).and_then(|()| file.rewind()).step(self)?;
        command.stdin(file).current_dir("/").env("PATH", SYSTEM_PATH);
        Ok(command)
    }
}

fn as_root(name: &str, arguments: &[&str]) -> Result<Command, Error> {
    let mut command;
    if rustix::process::geteuid().is_root() {
        command = Command::new(system_program(name)?);
    } else {
        let sudo = system_program("sudo");
        command = Command::new(sudo.map_err(|it| it.with_remedy("Run `sandbox setup` as root"))?);
        command.arg("--").arg(system_program(name)?);
    }
    command.args(arguments);
    Ok(command)
}

fn system_program(name: &str) -> Result<PathBuf, Error> {
    let found = candidates(name.as_ref(), SYSTEM_PATH.as_ref());
    found
        .into_iter()
        .find(|path| is_executable(path))
        .ok_or_else(|| Error::new(format!("`{name}` is not installed")))
}
