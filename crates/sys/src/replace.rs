//! Replaces a small file in one step.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};

/// After a crash, `name` in `directory` has either its old contents or all of the new ones.
///
/// The file gets `mode`, or else is its owner's alone. A link at `name` is replaced, not followed.
pub fn replace(
    directory: impl AsFd + Copy,
    name: &OsStr,
    contents: &[u8],
    mode: Option<Mode>,
) -> io::Result<()> {
    replace_if(directory, name, contents, mode, &|| true)
}

/// Like [`replace`], but it fails with `Interrupted` unless `is_wanted` at the last moment.
pub fn replace_if(
    directory: impl AsFd + Copy,
    name: &OsStr,
    contents: &[u8],
    mode: Option<Mode>,
    is_wanted: &dyn Fn() -> bool,
) -> io::Result<()> {
    let draft = Path::new(name).with_added_extension(format!("sandbox-{}", crate::random_name()?));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(directory, &draft, flags, Mode::RUSR | Mode::WUSR)?);
    if let Some(mode) = mode {
        // Some file systems keep no modes. The file then stays private.
        let _ = fs::fchmod(&file, mode);
    }
    let mut finish = || -> io::Result<()> {
        file.write_all(contents)?;
        file.sync_all()?;
        if !is_wanted() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        Ok(fs::renameat(directory, &draft, directory, name)?)
    };
    if let Err(error) = finish() {
        let _ = fs::unlinkat(directory, &draft, AtFlags::empty());
        return Err(error);
    }
    // `directory` may be a bare handle, which cannot be synced.
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(fs::fsync(fs::openat(directory, ".", flags, Mode::empty())?)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_link_is_replaced_and_no_draft_stays() {
        let top = tempfile::tempdir().unwrap();
        let (decoy, file) = (top.path().join("decoy"), top.path().join("file"));
        std::fs::write(&decoy, "old").unwrap();
        symlink(&decoy, &file).unwrap();
        std::fs::create_dir(top.path().join("directory")).unwrap();
        let directory = crate::handle::open_resolved(&top.path().canonicalize().unwrap()).unwrap();

        replace(&directory, "file".as_ref(), b"new", Some(Mode::from_raw_mode(0o640))).unwrap();
        replace(&directory, "directory".as_ref(), b"new", None).unwrap_err();

        assert_eq!(std::fs::read(decoy).unwrap(), b"old");
        assert_eq!(std::fs::read(&file).unwrap(), b"new");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(std::fs::read_dir(&top).unwrap().count(), 3);
    }
}
