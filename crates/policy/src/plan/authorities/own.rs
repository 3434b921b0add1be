//! Adds the run's own authority to all that the command's programs trust already.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use sandbox_confine::masks::read_small;
use sandbox_sys::handle::open_resolved;
use sandbox_sys::search_path::trusted;

use super::{COPIES, LIST, MAX_BYTES, VARIABLES, certificates, java, read_text};
use crate::Plan;
use crate::lower::ProxySettings;

/// Where Debian, Fedora, openSUSE and Alpine keep theirs.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// These take the place of a program's own authorities. The other variables fall back on them.
const REPLACING: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
/// These add to them.
const ADDING: [&str; 3] = ["CODEX_CA_CERTIFICATE", "DENO_CERT", "NODE_EXTRA_CA_CERTS"];

impl Plan {
    /// `authority` is a certificate in DER.
    pub fn trust(&self, authority: &[u8], settings: &mut ProxySettings) {
        let ours = pem(authority);
        let with_ours = |text: &str| [text, &ours].concat().into_bytes();
        // A bundle is large, and most variables name the same one.
        let mut known = BTreeMap::new();
        let mut bundle = |path: &Path| -> Option<(PathBuf, Rc<str>)> {
            let path = if self.files.contains_key(path) {
                path.into()
            } else {
                path.canonicalize().ok()?
            };
            let text = known.entry(path.clone()).or_insert_with(|| self.certificates_seen(&path));
            Some((path, text.clone()?))
        };
        let mut named = BTreeMap::new();
        for name in VARIABLES.into_iter().filter(|name| ![LIST, "GIT_SSL_CAPATH"].contains(name)) {
            let path = self.env.get(OsStr::new(name)).map(|path| self.directory.join(path));
            named.extend(path.and_then(|path| Some((name, bundle(&path)?.1))));
        }
        let system = SYSTEM_BUNDLES.iter().find_map(|path| bundle(path.as_ref()));
        // One that we set must not hide another that its program would have read.
        let mut all = system.as_ref().map(|(_, text)| text.clone()).unwrap_or_default();
        for text in ["SSL_CERT_FILE", "CURL_CA_BUNDLE"].iter().filter_map(|name| named.get(name)) {
            if !all.contains(&**text) {
                all = [&*all, text].concat().into();
            }
        }
        let adding = named.get("SSL_CERT_FILE").cloned().unwrap_or_default();
        for (names, text) in [(&REPLACING[..], all), (&ADDING, adding)] {
            for name in names {
                named.entry(name).or_insert(text.clone());
            }
        }
        let mut copies = BTreeMap::new();
        for (name, text) in named {
            let next = Path::new(COPIES).join(format!("with-run-{}.pem", copies.len()));
            settings.env.insert(name.into(), copies.entry(text).or_insert(next).clone().into());
        }
        settings.files.extend(copies.into_iter().map(|(text, path)| (path, with_ours(&text))));

        // For the programs that read no variable.
        if let Some((path, text)) = system.filter(|(path, _)| self.can_cover(path)) {
            settings.files.insert(path, with_ours(&text));
        }
        for path in java::stores(self).into_iter().filter(|path| self.can_cover(path)) {
            if let Some(store) =
                self.seen(&path).and_then(|it| java::with_certificate(&it, authority))
            {
                settings.files.insert(path, store);
            }
        }
    }

    /// What the caller's variables name, such as a company's authority that only Node is told of.
    /// Since we verify servers in those programs' place, no command may have had a hand in it.
    pub fn callers_authorities(&self) -> String {
        let paths = BTreeSet::from_iter(VARIABLES.into_iter().filter_map(std::env::var_os));
        let read = |path: &OsString| {
            let found = trusted(path.as_ref(), &|path| self.distrusts(path))?;
            Some(certificates(&read_text(&found.path, MAX_BYTES).ok()?)?.0)
        };
        paths.iter().filter_map(read).collect()
    }

    /// Whether we verify servers against the system's own authorities, and no command can write those.
    pub fn has_fixed_authorities(&self) -> bool {
        let is_named = ["SSL_CERT_FILE", LIST].iter().any(|name| std::env::var_os(name).is_some());
        let is_fixed = |path: &&str| {
            let found = trusted(path.as_ref(), &|path| self.distrusts(path));
            found.and_then(|it| it.metadata).is_some_and(|file| file.len() > 0)
        };
        // The system's directories link to others, which root may have been granted.
        !is_named && !rustix::process::geteuid().is_root() && SYSTEM_BUNDLES.iter().any(is_fixed)
    }

    /// Those that the command would find at the canonical `path`.
    fn certificates_seen(&self, path: &Path) -> Option<Rc<str>> {
        Some(certificates(&String::from_utf8_lossy(&self.seen(path)?))?.0.into())
    }

    fn seen(&self, path: &Path) -> Option<Vec<u8>> {
        if let Some(contents) = self.files.get(path) {
            return Some(contents.clone());
        }
        let is_open =
            self.shows(path) && !self.cover_over(path).is_some_and(|it| it.kind.conceals());
        read_small(open_resolved(path).ok().filter(|_| is_open)?.as_fd()).ok()
    }

    /// The command's changes to a file of its own must not go to a cover.
    fn can_cover(&self, path: &Path) -> bool {
        self.shows(path) && !self.distrusts(path) && self.cover_over(path).is_none()
    }
}

fn pem(certificate: &[u8]) -> String {
    let lines: String = certificate.chunks(48).map(|it| STANDARD.encode(it) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
