//! Finds a program on a `PATH`, believing no place that a sandboxed command could have written.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::resolve::{Resolved, resolve};

/// Whether a command may have made what is at a path.
pub type Distrust<'a> = &'a dyn Fn(&Path) -> bool;

/// An executable file.
pub struct Program {
    /// As it was found. Many programs go by the name that they are called by.
    pub path: PathBuf,
    pub resolved: Resolved,
}

/// Resolves `path`, unless it is relative, or it or a link on the way to it is distrusted.
pub fn trusted(path: &Path, distrusts: Distrust) -> Option<Resolved> {
    if !path.is_absolute() {
        return None;
    }
    resolve(path).ok().filter(|resolved| is_trusted(resolved, distrusts))
}

/// Whether neither the path nor a link on the way to it is distrusted.
pub fn is_trusted(resolved: &Resolved, distrusts: Distrust) -> bool {
    !distrusts(&resolved.path) && !resolved.links.iter().any(|(link, _)| distrusts(link))
}

/// The paths that a shell would try for `name`, in order, trusted or not.
pub fn candidates(name: &OsStr, search_path: &OsStr) -> Vec<PathBuf> {
    if name.is_empty() || name.as_encoded_bytes().contains(&b'/') {
        return vec![name.into()];
    }
    std::env::split_paths(search_path).map(|directory| directory.join(name)).collect()
}

/// The trusted programs that `name` can mean, in a shell's order.
pub fn programs<'a>(
    name: &OsStr,
    search_path: &OsStr,
    distrusts: Distrust<'a>,
) -> impl Iterator<Item = Program> + use<'a> {
    // Most candidates do not exist, and one call tells that.
    let files = candidates(name, search_path).into_iter().filter(|path| is_executable(path));
    files.filter_map(move |path| Some(Program { resolved: trusted(&path, distrusts)?, path }))
}

/// The trusted directories of `search_path`, for a program that will search it in its turn.
pub fn directories(search_path: &OsStr, distrusts: Distrust) -> Vec<PathBuf> {
    let mut directories: Vec<_> = std::env::split_paths(search_path).collect();
    // What matters is who can make an entry in it.
    directories.retain(|directory| trusted(&directory.join("_"), distrusts).is_some());
    directories
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The start of a program, which tells its format. Empty for what is no regular file that we may read.
pub fn first_bytes(path: &Path) -> Vec<u8> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut bytes = vec![0; 256];
    let mut count = 0;
    if path.is_file()
        && let Ok(file) = rustix::fs::open(path, flags, Mode::empty())
    {
        count = rustix::io::read(file, &mut bytes).unwrap_or(0);
    }
    bytes.truncate(count);
    bytes
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn nothing_is_taken_from_or_through_a_distrusted_place() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        for directory in ["work/bin", "plain", "system"] {
            fs::create_dir_all(top.join(directory)).unwrap();
            let mode = if directory == "plain" { 0o644 } else { 0o755 };
            fs::write(top.join(directory).join("tool"), "").unwrap();
            fs::set_permissions(top.join(directory).join("tool"), PermissionsExt::from_mode(mode))
                .unwrap();
        }
        symlink(top.join("work/bin"), top.join("into")).unwrap();
        symlink(top.join("system"), top.join("work/through")).unwrap();
        let names = ["work/bin", "into", "work/through", "plain", "system"];
        let path = names.map(|name| top.join(name)).into_iter().chain([".".into()]);
        let path = std::env::join_paths(path).unwrap();
        let distrusts = |path: &Path| path.starts_with(top.join("work"));

        assert_eq!(programs("tool".as_ref(), &path, &|_| false).count(), 4);
        let found = programs("tool".as_ref(), &path, &distrusts).map(|program| program.path);
        assert_eq!(Vec::from_iter(found), [top.join("system/tool")]);
        assert_eq!(directories(&path, &distrusts), [top.join("plain"), top.join("system")]);
    }
}
