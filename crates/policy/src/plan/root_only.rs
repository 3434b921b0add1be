//! Root owns the secrets in /etc, so dropping capabilities does not close them. Guards do.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_sys::resolve::resolve;

use super::{Guard, GuardKind, Plan};
use crate::{Origin, Policy};

impl Plan {
    /// Hides what other users may not read below /etc, unless the user granted it by name.
    pub(super) fn hide_root_only_files(&mut self, policy: &Policy) {
        let etc = Path::new("/etc");
        let entries = policy
            .filesystem
            .read
            .iter()
            .chain(&policy.filesystem.write)
            .filter(|entry| entry.origin.is_users());
        let named = entries
            .filter_map(|entry| resolve(&self.workspace.root.join(&entry.path)).ok())
            .map(|resolved| resolved.path);
        let named: Vec<_> = named
            .chain([self.workspace.root.clone()])
            .filter(|path| path.starts_with(etc) && path != etc)
            .collect();
        if self.shows(etc) {
            self.hide_closed(etc, &named, false);
        }
    }

    fn hide_closed(&mut self, directory: &Path, named: &[PathBuf], inside_closed: bool) {
        let guard = || Guard {
            kind: GuardKind::Hide,
            origin: Origin::Rule("files that only root may read stay closed"),
        };
        let Ok(entries) = fs::read_dir(directory) else {
            return self.insert_guard(directory.into(), guard());
        };
        for entry in
            entries.flatten().filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        {
            let Ok(metadata) = entry.metadata() else { continue };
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
                self.insert_guard(path, guard());
            } else {
                self.hide_closed(&path, named, closed);
            }
        }
    }
}
