//! `filesystem.redact`: a tool's settings without their secrets, and the authorities that they name.

use std::path::Path;

use sandbox_guard::FileKind;

use super::Planner;
use crate::Origin;
use crate::expand::expand;
use crate::redact::redacted;

/// Far more than any system's bundle of authorities.
const MAX_BUNDLE: u64 = 16 << 20;

impl Planner {
    pub(super) fn add_redacted(&mut self, path: &Path, origin: &Origin) {
        let Some(text) = self.read_trusted(path) else { return };
        let kept = redacted(path, &text, self.network.unrestricted);
        for name in &kept.authorities {
            self.grant_authorities(name, origin);
        }
        match self.own_name(path) {
            _ if kept.text == text => self.grant_reading(path, origin),
            Some(path) if !self.shows(&path) => drop(self.files.insert(path, kept.text.into())),
            _ => {}
        }
    }

    fn grant_authorities(&mut self, name: &str, origin: &Origin) {
        let Ok(path) = expand(name) else { return };
        let Some(bundle) = self.open_file(&path, MAX_BUNDLE) else { return };
        // Some tools take a client's certificate, with its key, under the same names.
        if !String::from_utf8_lossy(&bundle).contains("PRIVATE KEY") {
            self.grant_reading(&path, origin);
        }
    }

    /// The file at `path`, if it is within `limit` and neither guarded nor a command's.
    pub(super) fn open_file(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        let found = self.resolve_trusted(path)?;
        let is_small = found.metadata.is_some_and(|it| it.is_file() && it.len() <= limit);
        if is_small && !self.conceals(&found.path) { std::fs::read(found.path).ok() } else { None }
    }

    /// For a grant that comes after the guards have their covers, and so would get none.
    pub(super) fn grant_unguarded(&mut self, path: &Path, origin: &Origin) {
        if self.resolve_trusted(path).is_some_and(|found| !self.conceals(&found.path)) {
            self.grant_reading(path, origin);
        }
    }

    /// Whether a guard hides or masks the canonical `path`, or something in it.
    fn conceals(&self, path: &Path) -> bool {
        self.guards.judge(path, FileKind::File).is_some_and(|it| it.kind.conceals())
            || self.guards.paths().below(path).any(|(_, guard)| guard.kind.conceals())
    }
}
