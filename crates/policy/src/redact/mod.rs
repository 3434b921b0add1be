//! A tool's file of settings, without its secrets and without a proxy that would beat ours.
//!
//! A secret is left out, where a mask would replace it: a registry refuses a wrong token, even
//! for what it gives to anybody.

mod lines;
mod maven;
mod tables;
#[cfg(test)]
mod tests;

use std::path::Path;

use sandbox_guard::mask::{looks_random, sounds_secret};

use self::lines::Syntax;
use crate::plan::without_users;

/// Anywhere in the name of a setting that holds a secret.
const SECRET_PARTS: [&str; 7] =
    ["token", "auth", "password", "secret", "key", "credential", "header"];
/// Settings, without their case and punctuation, that name a file of certificate authorities.
const AUTHORITIES: [&str; 8] = [
    "cafile",
    "cert",
    "cainfo",
    "cafilepath",
    "httpscafilepath",
    "sslcacert",
    "bundlesslcacert",
    "systempropjavaxnetssltruststore",
];
/// Settings whose keys are names that the user chose, such as the scope `auth0`.
const NAMING: [&str; 7] =
    ["npmScopes", "npmRegistries", "registries", "source", "scopes", "tools", "repositories"];

#[derive(Default)]
pub struct Redacted {
    pub text: String,
    /// Whether more than comments was taken out.
    pub has_secret: bool,
    /// The files of certificate authorities that it names.
    pub authorities: Vec<String>,
}

struct Redactor {
    keeps_proxies: bool,
    /// Set where a format can tell.
    is_harmless: bool,
    authorities: Vec<String>,
}

/// `text`, which is the file at `path`. What cannot be parsed is left out.
pub fn redacted(path: &Path, text: &str, keeps_proxies: bool) -> Redacted {
    let mut redactor = Redactor { keeps_proxies, is_harmless: false, authorities: Vec::new() };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let kept = match name.rsplit('.').next().unwrap_or_default() {
        // Such as UTF-16, in which no name would be recognised.
        _ if text.contains('\0') => None,
        "xml" => maven::redact(text, &mut redactor),
        "toml" => tables::redact(text, path, &mut redactor),
        // Cargo's older name. Bundler's file of that name is YAML.
        "config" if text.parse::<toml::Table>().is_ok() => {
            tables::redact(text, path, &mut redactor)
        }
        "npmrc" => Some(lines::redact(text, Syntax::Npm, &mut redactor)),
        "properties" => Some(lines::redact(text, Syntax::Properties, &mut redactor)),
        _ => Some(lines::redact(text, Syntax::Indented, &mut redactor)),
    };
    let kept = kept.unwrap_or_default();
    let has_secret = kept != text && !redactor.is_harmless;
    Redacted { text: kept, has_secret, authorities: redactor.authorities }
}

impl Redactor {
    /// Whether the setting `name` is left out.
    fn withholds(&self, name: &str) -> bool {
        is_secret(name) || (is_proxy(name) && !self.keeps_proxies)
    }

    /// Whether `value` holds a setting that is left out, as in `{ token: x }` or `?token=x`.
    fn withholds_part_of(&self, value: &str) -> bool {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        for (at, _) in value.match_indices(['=', ':']) {
            let before = value[..at].trim_end_matches([' ', '"', '\'']);
            // Otherwise it is the colon before a port.
            let is_setting = value[at..].starts_with('=')
                || before.len() < at
                || value[at + 1..].chars().next().is_none_or(char::is_whitespace);
            if is_setting && self.withholds(before.rsplit(|c| !is_in_name(c)).next().unwrap_or(""))
            {
                return true;
            }
        }
        false
    }

    /// People keep their old tokens in comments.
    fn withholds_comment(&self, text: &str) -> bool {
        self.withholds_part_of(text)
            || without_users(text) != text
            || (!text.contains("://") && looks_random(text, 16))
    }

    fn note(&mut self, name: &str, value: &str) {
        if AUTHORITIES.contains(&letters(name).as_str()) {
            self.authorities.push(value.trim().trim_matches(['"', '\'']).into());
        }
    }
}

fn is_secret(name: &str) -> bool {
    // Bundler names a login after its host, with `__` for each dot.
    if let Some((first, _)) = name.strip_prefix("BUNDLE_").and_then(|rest| rest.split_once("__")) {
        return !["BUILD", "LOCAL", "MIRROR", "PATH"].contains(&first);
    }
    let lower = name.to_lowercase().replace("authoriz", "auth").replace("author", "");
    SECRET_PARTS.iter().any(|part| lower.contains(part)) || sounds_secret(name)
}

/// Bundler's own names do not tell a login from a setting where a host is called `mirror` or `nexus`.
fn is_bundlers_login(name: &str, value: &str) -> bool {
    let value = value.trim_matches(['"', '\'']);
    let is_place = value.contains('/') || value.starts_with('-');
    name.starts_with("BUNDLE_")
        && !["BUNDLE_WITH", "BUNDLE_WITHOUT", "BUNDLE_ONLY"].contains(&name)
        && !is_place
        && (value.contains(':')
            || looks_random(value, 16)
            || (name.contains("__") && value.len() > 5))
}

/// Cargo and pip also take a proxy without a scheme.
fn without_proxy_login<'a>(name: &str, value: &'a str) -> &'a str {
    match value.rsplit_once('@') {
        Some((_, address)) if is_proxy(name) && !value.contains("://") => address,
        _ => value,
    }
}

/// Not `GOPROXY` and the like, which name a registry.
fn is_proxy(name: &str) -> bool {
    let last = letters(name.rsplit('.').next().unwrap_or(name));
    let starts = ["https", "http", "all", "socks", "non", "no"];
    let rest = starts.iter().find_map(|start| last.strip_prefix(start)).unwrap_or(&last);
    ["proxy", "proxyhost", "proxyhosts", "proxyport", "proxyuser"].contains(&rest)
}

fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}
