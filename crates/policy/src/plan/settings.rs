//! `filesystem.redact`: a tool's settings without their secrets, and the authorities that they name.

use std::path::Path;

use sandbox_guard::FileKind;

use super::{Access, Backing, Planner};
use crate::Origin;
use crate::expand::expand;
use crate::redact::redacted;

/// Far more than any system's bundle of authorities.
const MAX_BUNDLE: u64 = 16 << 20;
/// How PEM announces a private key, and the object identifiers by which PKCS #12, JKS and JCEKS do.
const KEY_MARKS: [&[u8]; 5] = [
    b"PRIVATE KEY",
    b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x01",
    b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02",
    b"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01",
    b"\x2b\x06\x01\x04\x01\x2a\x02\x13\x01",
];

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
            // A toolchain's grant must not show it. One of the user's own may.
            Some(path) if kept.has_secret && self.is_in_installation(&path) => {
                self.files.insert(path, kept.text.into());
            }
            _ => {}
        }
    }

    /// Maven has settings for all its users in its installation.
    pub(super) fn redact_installed_maven(&mut self, origin: &Origin) {
        let mut homes = Vec::new();
        for (path, _) in
            self.grants.iter().filter(|(path, it)| it.is_dir && self.is_in_installation(path))
        {
            // SDKMAN's versions.
            let versions = std::fs::read_dir(path.join("maven")).into_iter().flatten().flatten();
            homes.extend(versions.map(|entry| entry.path()).chain([path.clone()]));
        }
        for home in homes.iter().filter(|home| home.join("bin/m2.conf").exists()) {
            self.add_redacted(&home.join("conf/settings.xml"), origin);
        }
    }

    pub(super) fn is_in_installation(&self, path: &Path) -> bool {
        self.grant_over(path).is_some_and(|(_, grant)| {
            let is_builtin = !grant.origin.is_users() && !grant.origin.is_default();
            is_builtin && (grant.access, &grant.backing) == (Access::Read, &Backing::Host)
        })
    }

    fn grant_authorities(&mut self, name: &str, origin: &Origin) {
        let Ok(path) = expand(name) else { return };
        let Some(bundle) = self.open_file(&path, MAX_BUNDLE) else { return };
        // Some tools take a client's certificate, with its key, under the same names.
        if !KEY_MARKS.iter().any(|mark| bundle.windows(mark.len()).any(|it| it == *mark)) {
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
