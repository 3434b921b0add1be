//! The certificate authorities that the command's variables name, such as a company's own.
//!
//! A variable yields certificates and nothing else, whatever it points at.

mod java;
mod own;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use sandbox_guard::FileKind;
use sandbox_log::text::plain_path;
use sandbox_sys::resolve::Resolved;

use super::planner::read_text;
use super::{Backing, Planner};
use crate::Origin;

/// Each names a PEM file or a directory of them. policies/default.toml passes them.
const VARIABLES: [&str; 19] = [
    "AWS_CA_BUNDLE",
    "BUNDLE_SSL_CA_CERT",
    "CARGO_HTTP_CAINFO",
    "CODEX_CA_CERTIFICATE",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "npm_config_cafile",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    LIST,
];
/// This one may name several, between colons.
const LIST: &str = "SSL_CERT_DIR";
/// Where the command finds the copies.
pub const COPIES: &str = "/dev/sandbox/authorities";
const PUBLIC_LABELS: [&str; 3] = ["CERTIFICATE", "TRUSTED CERTIFICATE", "X509 CRL"];
const MAX_BYTES: u64 = 8 << 20;
const MAX_ENTRIES: usize = 2048;
const ORIGIN: Origin = Origin::Rule("a variable names it as a certificate authority");

impl Planner {
    pub(super) fn add_authorities(&mut self) {
        // Several variables usually name the same file.
        let mut known: Vec<(PathBuf, PathBuf)> = Vec::new();
        for name in VARIABLES.map(OsString::from) {
            let Some(value) = self.env.get(&name) else { continue };
            let mut paths = vec![PathBuf::from(value)];
            if name == LIST {
                paths = std::env::split_paths(value).collect();
            }
            let mut value = OsString::new();
            for (index, path) in paths.into_iter().enumerate() {
                let inside = match known.iter().find(|(outside, _)| *outside == path) {
                    Some((_, inside)) => inside.clone(),
                    None => self.provide(&path, known.len()).unwrap_or(path.clone()),
                };
                value.push(if index == 0 { "" } else { ":" });
                value.push(&inside);
                known.push((path, inside));
            }
            self.env.insert(name, value);
        }
    }

    /// Makes the certificates at `path` readable. Returns their copy, if they need one.
    fn provide(&mut self, path: &Path, number: usize) -> Option<PathBuf> {
        let found = self.unguarded(path)?;
        if self.shows(&found.path) {
            self.links.extend(found.links);
            return None;
        }
        let copy = Path::new(COPIES).join(number.to_string());
        if found.metadata?.is_dir() {
            return self.copy_directory(&found.path, copy);
        }
        let (certificates, is_all) = certificates(&read_text(&found.path, MAX_BYTES).ok()?)?;
        let over = self.grant_over(&found.path).map(|(_, grant)| &grant.backing);
        if is_all && over.is_none_or(|backing| *backing == Backing::Private) {
            // At its own path, since files of settings may name it too.
            self.grant_reading(path, &ORIGIN);
        }
        if self.shows(&found.path) {
            return None;
        }
        let copy = copy.with_extension("pem");
        self.files.insert(copy.clone(), certificates.into());
        Some(copy)
    }

    /// Keeps the names, since OpenSSL finds a certificate by the hash in its name.
    fn copy_directory(&mut self, directory: &Path, copy: PathBuf) -> Option<PathBuf> {
        let mut bytes = 0;
        for entry in fs::read_dir(directory).ok()?.flatten().take(MAX_ENTRIES) {
            if let Some(found) = self.unguarded(&entry.path())
                && let Ok(text) = read_text(&found.path, MAX_BYTES - bytes)
                && let Some((certificates, _)) = certificates(&text)
            {
                bytes = MAX_BYTES.min(bytes + certificates.len() as u64);
                self.files.insert(copy.join(entry.file_name()), certificates.into());
            }
        }
        (bytes > 0).then_some(copy)
    }

    /// The file or directory at `path`, unless a command chose where it leads or a guard closes it.
    fn unguarded(&mut self, path: &Path) -> Option<Resolved> {
        let found = self.resolve_trusted(path)?;
        let kind = match found.metadata.as_ref()? {
            metadata if metadata.is_dir() => FileKind::Directory,
            metadata if metadata.is_file() => FileKind::File,
            _ => return None,
        };
        let guard = self.guards.judge(&found.path, kind).filter(|guard| guard.kind.conceals());
        let Some(origin) = guard.map(|guard| guard.origin) else { return Some(found) };
        let path = plain_path(path);
        self.warnings.push(format!(
            "a variable names {path} as a certificate authority, but it stays closed ({origin})"
        ));
        None
    }
}

/// The certificates in `text`, if it has any, and whether it holds nothing else but comments.
fn certificates(text: &str) -> Option<(String, bool)> {
    let (mut kept, mut is_all) = (String::with_capacity(text.len()), !text.contains("PRIVATE KEY"));
    // Where the block that is being read begins in `kept`, and its label.
    let mut open: Option<(usize, &str)> = None;
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=');
    for line in text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()) {
        let label_after = |start| line.strip_prefix(start)?.strip_suffix("-----");
        match open {
            Some((_, label)) if label_after("-----END ") == Some(label) => open = None,
            Some(_) if line.is_empty() => continue,
            Some(_) if line.bytes().all(is_base64) => {}
            broken => {
                kept.truncate(broken.map_or(kept.len(), |(start, _)| start));
                let label = label_after("-----BEGIN ").filter(|it| PUBLIC_LABELS.contains(it));
                open = label.map(|label| (kept.len(), label));
                let is_comment = line.is_empty() || line.starts_with('#');
                is_all &= broken.is_none() && (open.is_some() || is_comment);
                if open.is_none() {
                    continue;
                }
            }
        }
        kept.extend([line, "\n"]);
    }
    kept.truncate(open.map_or(kept.len(), |(start, _)| start));
    (!kept.is_empty()).then_some((kept, is_all && open.is_none()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "-----BEGIN CERTIFICATE-----\nQUJD\n-----END CERTIFICATE-----\n";
    const KEY: &str = "-----BEGIN PRIVATE KEY-----\nS0VZ\n-----END PRIVATE KEY-----\n";

    #[test]
    fn only_whole_certificates_are_kept() {
        let cut = ONE.replace("-----END CERTIFICATE-----\n", "");
        for (text, is_all) in [
            (format!("# Issuer\n\n{ONE}"), true),
            (format!("\u{feff}{}", ONE.replace('\n', "\r\n\r\n")), true),
            (format!("{KEY}{ONE}"), false),
            (format!("{ONE}# {}", KEY.replace('\n', " ")), false),
            (format!("{cut}{KEY}{ONE}"), false),
            (format!("{ONE}{cut}"), false),
            (format!("{ONE}token: x\n"), false),
        ] {
            assert_eq!(certificates(&text), Some((ONE.into(), is_all)), "{text}");
        }
        assert_eq!(certificates(KEY), None);
    }

    #[test]
    fn the_default_policy_passes_each_variable() {
        let policy = crate::Policy::base().unwrap();
        for name in VARIABLES {
            assert!(policy.env.passing(name.as_ref()).is_some(), "{name}");
        }
    }
}
