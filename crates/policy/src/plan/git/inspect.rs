//! Looks at git's files for the guards. Only "there is nothing that the command could use" passes
//! in silence; any other failure ends the plan.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};
use sandbox_log::text::{plain_path, shell_word};
use sandbox_sys::resolve::closed_on_way;

use crate::Error;
use crate::plan::planner::read_text;

pub fn is_ours(file: &Metadata) -> bool {
    file.uid() == rustix::process::geteuid().as_raw()
}

/// What is at `path`, without following a link there.
pub fn entry(path: &Path) -> Result<Option<Metadata>, Error> {
    unless_absent(path, path.symlink_metadata())
}

/// Where `path` leads.
pub fn existing(path: &Path) -> Result<Option<PathBuf>, Error> {
    unless_absent(path, path.canonicalize())
}

/// The text of the file at `path`, or none.
pub fn read_if_present(path: &Path, limit: u64) -> Result<String, Error> {
    Ok(unless_absent(path, read_text(path, limit))?.unwrap_or_default())
}

pub fn subdirectories(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    entries(directory, fs::FileType::is_dir)
}

pub fn entries(directory: &Path, wanted: fn(&fs::FileType) -> bool) -> Result<Vec<PathBuf>, Error> {
    let list = || {
        let mut found = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            match entry.file_type() {
                Ok(kind) if wanted(&kind) => found.push(entry.path()),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(found)
    };
    Ok(unless_absent(directory, list())?.unwrap_or_default())
}

/// The user's own file or directory whose mode keeps us from `path`. A command could open it up.
pub fn closed_by_owner(path: &Path) -> Option<PathBuf> {
    let closed = match closed_on_way(path) {
        Some(directory) => directory.path,
        None => path.into(),
    };
    let file = closed.metadata().ok()?;
    let needed = if file.is_dir() { 0o500 } else { 0o400 };
    // An outer sandbox closes a file by Landlock or by a read-only cover. `chmod` lifts neither.
    let is_read_only =
        statvfs(&closed).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
    if is_ours(&file) && file.mode() & needed != needed && !is_read_only {
        Some(closed)
    } else {
        None
    }
}

fn unless_absent<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Error> {
    use io::ErrorKind::{
        FileTooLarge, InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound,
        PermissionDenied, WouldBlock,
    };
    let error = match result {
        Ok(found) => return Ok(Some(found)),
        Err(error) => error,
    };
    let remedy = match error.kind() {
        // Git finds nothing there either.
        NotFound | NotADirectory | IsADirectory | InvalidFilename | InvalidInput => {
            return Ok(None);
        }
        _ if error.raw_os_error() == Some(libc::ELOOP) => return Ok(None),
        // A pipe or a socket.
        WouldBlock => return Ok(None),
        _ if error.raw_os_error() == Some(libc::ENXIO) => return Ok(None),
        PermissionDenied => match closed_by_owner(path) {
            Some(closed) => format!("Run `chmod u+rX {}`", shell_word(closed)),
            // As closed to the command and to git as it is to us.
            None => return Ok(None),
        },
        FileTooLarge => "The limit is 1 MiB; move settings into a file that it includes".into(),
        _ => "Mend that, or go without git's guards by `git = \"read-write\"`".into(),
    };
    let path = plain_path(path);
    Err(Error::new(format!("cannot read {path} to guard git's files: {error}. {remedy}")))
}
