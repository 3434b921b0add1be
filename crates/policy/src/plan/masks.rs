//! Decides which of the files that `mask` names hold a secret, and so need a cover.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use sandbox_confine::masks::{is_git_config, masked, read_small, template};
use sandbox_guard::FileKind;
use sandbox_sys::handle::{locate, open_resolved};

use super::git::history::is_blob;
use super::walk::PatternList;
use super::{Guard, GuardKind, Plan, Planner};
use crate::{Error, dirs};

/// A file that `mask` names, as it is now.
pub struct Examined {
    pub contents: Vec<u8>,
    pub template: Vec<u8>,
    pub has_secret: bool,
}

impl Plan {
    /// Fails for what is no regular file, or is too large to mask.
    pub fn examine(&self, path: &Path) -> io::Result<Examined> {
        let contents = read_small(locate(CWD, path)?.as_fd())?;
        let template = template(open_resolved(Path::new("/"))?.as_fd(), path, &self.covers);
        Ok(Examined {
            has_secret: masked(path, &contents, &template) != contents,
            contents,
            template,
        })
    }

    /// The file that lists the masked files of earlier runs. It keeps a command from getting at
    /// one in its next run, by having git ignore the directory.
    pub fn masks_record(&self) -> Option<PathBuf> {
        Some(dirs::state().ok()?.join("masks").join(dirs::path_id(&self.workspace.root)))
    }

    /// What [`Self::masks_record`] should hold, if that has changed.
    pub fn new_masks_record(&self) -> Option<Vec<u8>> {
        let mut deep = BTreeSet::new();
        for (path, guard) in self.covers() {
            if guard.kind == GuardKind::Mask && path.parent() != Some(&self.workspace.root) {
                deep.insert(path.clone());
            }
        }
        if deep.is_subset(&self.remembered_masks) {
            return None;
        }
        deep.extend(self.remembered_masks.iter().filter(|path| path.exists()).cloned());
        Some(Vec::from_iter(deep.iter().map(|path| path.as_os_str().as_bytes())).join(&0))
    }
}

impl Planner {
    /// Masks what is at the canonical `path`, unless it tells nothing that the command may not know.
    pub(super) fn mask(&mut self, path: PathBuf, guard: Guard) -> Result<(), Error> {
        if path.is_dir() {
            let all = ["*", "!*/"].map(|text| guard.origin.with(text.into()));
            return self.guard_matches(&path, vec![PatternList::new(&path, guard.kind, &all)?]);
        }
        let Ok(Examined { contents, has_secret, .. }) = self.examine(&path) else {
            // Password managers put a pipe there.
            self.guard_existing(path, Guard { kind: GuardKind::Hide, ..guard });
            return Ok(());
        };
        // Git shows these contents anyway.
        let is_committed = self.staged(&path).is_some_and(|file| is_blob(&file.object, &contents));
        if is_committed {
            self.committed.push(path.clone());
        }
        if is_committed || !has_secret {
            self.unmasked.insert(path, contents);
        } else if self.is_for_tool() && !is_git_config(&path) {
            // Its caller's file operations are refused too.
            self.guard_existing(path, Guard { kind: GuardKind::Hide, ..guard });
        } else {
            self.guard_existing(path, guard);
        }
        Ok(())
    }

    pub(super) fn mask_remembered(&mut self) -> Result<(), Error> {
        let Some(record) = self.masks_record() else { return Ok(()) };
        let bytes = match std::fs::read(&record) {
            Ok(bytes) => bytes,
            // No run can have written it then.
            Err(_) if !record.exists() => return Ok(()),
            Err(error) => {
                return Err(Error::new(format!("cannot read {}: {error}", record.display())));
            }
        };
        for name in bytes.split(|&byte| byte == 0) {
            let path = PathBuf::from(OsStr::from_bytes(name));
            let is_known = self.covers().contains_key(&path) || self.unmasked.contains_key(&path);
            if let Some(ruling) = self.guards.judge(&path, FileKind::File)
                && ruling.kind == GuardKind::Mask
                && !is_known
                && path.is_file()
            {
                let guard = Guard { kind: ruling.kind, origin: ruling.origin };
                self.guard_path(&path, guard)?;
            }
            self.remembered_masks.insert(path);
        }
        Ok(())
    }
}
