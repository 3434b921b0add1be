//! The directories of the host in which files are kept.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use sandbox_policy::dirs;
use sandbox_sys::handle::locate;
use sandbox_sys::remove::remove_tree;

use super::find::Stray;
use super::tree::Copier;
use crate::review::Tree;

/// For when the state directory is full or read-only. The last is memory, as the files were.
const FALLBACKS: [&str; 2] = ["/var/tmp", "/dev/shm"];
/// Holds a further name of each file that has several, until all are copied.
const LINKS: &str = ".sandbox-links";

pub struct Shelf {
    path: PathBuf,
    /// The part of `path` that exists, opened while it can still be reached.
    start: Tree,
    /// The rest, which is made only if there is something to keep.
    missing: PathBuf,
    prefix: &'static str,
}

impl Shelf {
    pub fn all() -> Vec<Self> {
        let own = dirs::state().ok().and_then(|state| Self::open(state.join("kept"), ""));
        let others = FALLBACKS.map(|path| Self::open(path.into(), "sandbox-kept-"));
        own.into_iter().chain(others.into_iter().flatten()).collect()
    }

    fn open(path: PathBuf, prefix: &'static str) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        for above in path.ancestors() {
            if let Ok(start) = fs::open(above, flags, Mode::empty()) {
                let missing = path.strip_prefix(above).ok()?.into();
                return Some(Self { path, start: start.into(), missing, prefix });
            }
        }
        None
    }

    /// Copies `strays` into a fresh directory, and returns that and those which held a file.
    /// The ones that do not fit stay in `strays`, and `failure` says why.
    pub fn take(
        &self,
        strays: &mut Vec<Stray>,
        failure: &mut io::Error,
    ) -> io::Result<(PathBuf, Vec<Stray>)> {
        let shelf = self.start.make_path(&self.missing, 0o700)?;
        let name = format!("{}{}", self.prefix, dirs::shelf_name()?);
        fs::mkdirat(&shelf, &name, Mode::RWXU)?;
        let mut taken = Vec::new();
        let result = fill(&shelf, name.as_ref(), strays, &mut taken, failure);
        if taken.is_empty() {
            let _ = remove_tree(&shelf, name.as_ref());
        }
        result.map(|()| (self.path.join(name), taken))
    }
}

fn fill(
    shelf: &Tree,
    name: &OsStr,
    strays: &mut Vec<Stray>,
    taken: &mut Vec<Stray>,
    failure: &mut io::Error,
) -> io::Result<()> {
    let top = Tree::from(locate(shelf, name.as_ref())?);
    // In a shared directory, another user may have put theirs in its place.
    if fs::fstat(&top)?.st_uid != rustix::process::geteuid().as_raw() {
        return Err(Errno::PERM.into());
    }
    let copier = Copier { links: top.make_path(LINKS, 0o700)?.into() };
    for stray in std::mem::take(strays) {
        let copied = top.make_path(&stray.directory.on_shelf, 0o700).and_then(|to| {
            let to = to.into();
            let copied = copier.copy(&stray.directory.handle, &to, &stray.name);
            if !matches!(copied, Ok(true))
                && fs::unlinkat(&to, &stray.name, fs::AtFlags::empty()).is_err()
            {
                let _ = remove_tree(&to, &stray.name);
            }
            copied
        });
        match copied {
            Ok(true) => taken.push(stray),
            Ok(false) => {}
            Err(error) => {
                *failure = error;
                strays.push(stray);
            }
        }
    }
    let _ = remove_tree(&top, LINKS.as_ref());
    Ok(())
}
