//! The directories that hold what the user keeps with us.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use sandbox_sys::replace::replace;

use super::Error;

/// `$HOME`, if it is an absolute path.
pub fn home() -> Option<PathBuf> {
    absolute("HOME")
}

/// Trust records, answers, pending reviews and kept files.
pub fn state() -> Result<PathBuf, Error> {
    ours("XDG_STATE_HOME", ".local/state")
}

/// The list of live sandboxes. It is the same for every terminal, whatever its variables.
pub fn live() -> PathBuf {
    format!("/tmp/sandbox-{}", rustix::process::geteuid().as_raw()).into()
}

/// The user's own named policies.
pub fn policies() -> Result<PathBuf, Error> {
    ours("XDG_CONFIG_HOME", ".config").map(|config| config.join("policies"))
}

/// Where programs keep the user's settings.
pub fn config() -> Option<PathBuf> {
    absolute("XDG_CONFIG_HOME").or_else(|| Some(home()?.join(".config")))
}

/// The 16 digits that stand for `path` in the names of our state.
pub fn path_id(path: &Path) -> String {
    crate::trust::sha256(path.as_os_str().as_encoded_bytes())[..16].into()
}

/// A new name for a directory of kept files.
pub fn shelf_name() -> io::Result<String> {
    let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    Ok(format!("{}-{}", time.replace(':', ""), sandbox_sys::random_name()?))
}

/// Replaces the file at `path`, in our state, with `value` as JSON.
pub(crate) fn save(path: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    write(path, &serde_json::to_vec_pretty(value)?)
}

/// Replaces the file at `path`, in our state.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let (directory, name) = (path.with_file_name(""), path.file_name().unwrap_or_default());
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    replace(&File::open(directory)?, name, contents, None)
}

fn ours(variable: &str, fallback: &str) -> Result<PathBuf, Error> {
    let base = absolute(variable).or_else(|| Some(home()?.join(fallback)));
    let base =
        base.ok_or_else(|| Error::new(format!("set HOME or {variable} to an absolute path")))?;
    Ok(base.join("sandbox"))
}

fn absolute(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
