//! Root owns the secrets in /etc, so dropping capabilities does not close them. Guards do.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sandbox_sys::resolve::resolve;

use super::{Guard, GuardKind, Planner};
use crate::{Origin, Policy};

impl Planner {
    /// Hides what other users may not read below /etc, unless the user granted it by name.
    pub(super) fn hide_root_only_files(&mut self, policy: &Policy) {
        let (etc, root) = (Path::new("/etc"), self.workspace.root.clone());
        let mut named = vec![root.clone()];
        for entry in policy.filesystem.read.iter().chain(&policy.filesystem.write) {
            if entry.origin.is_users()
                && let Ok(resolved) = resolve(&root.join(&entry.path))
            {
                named.push(resolved.path);
            }
        }
        named.retain(|path| path.starts_with(etc) && path != etc);
        if self.shows(etc) {
            self.hide_closed(etc, &named, false);
        }
    }

    fn hide_closed(&mut self, directory: &Path, named: &[PathBuf], inside_closed: bool) {
        // What cannot be searched is hidden whole.
        if self.hide_closed_entries(directory, named, inside_closed).is_err() {
            self.hide_from_root(directory.into());
        }
    }

    fn hide_closed_entries(
        &mut self,
        directory: &Path,
        named: &[PathBuf],
        inside_closed: bool,
    ) -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                continue;
            }
            let metadata = match entry.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                metadata => metadata?,
            };
            let open = if metadata.is_dir() { 0o005 } else { 0o004 };
            let closed = inside_closed || metadata.mode() & open != open;
            if !closed && !metadata.is_dir() {
                continue;
            }
            let path = entry.path();
            if named.contains(&path) {
                continue;
            }
            if closed && !named.iter().any(|named| named.starts_with(&path)) {
                self.hide_from_root(path);
            } else {
                self.hide_closed(&path, named, closed);
            }
        }
        Ok(())
    }

    fn hide_from_root(&mut self, path: PathBuf) {
        let origin = Origin::Rule("files that only root may read stay closed");
        self.guard_existing(path, Guard { kind: GuardKind::Hide, origin });
    }
}
