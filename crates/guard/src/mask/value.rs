//! Which values are harmless.

use super::words::{is_digits, is_plain, listed, looks_random, sounds_secret};
use super::{STAND_IN, url};

const BOOLEANS: &str = "true false yes no on off 0 1 null none nil ~";
const ENUM_WORDS: &str = "development dev production prod staging stage test testing local \
    preview sandbox ci trace debug verbose info notice warn warning error fatal critical silent \
    utf-8 utf8 utf8mb4 ascii utc json text pretty console stdout stderr auto always never default \
    enabled disabled strict lax require prefer disable http https tcp tls ssl smtp sync file \
    memory array log stack single daily database redis sqlite mysql pgsql en en-us en_us \
    hs256 rs256 es256 *";
/// Frameworks build these into what they send to browsers.
const PUBLISHED: &str =
    "VITE_ NEXT_PUBLIC_ REACT_APP_ PUBLIC_ EXPO_PUBLIC_ NUXT_PUBLIC_ GATSBY_ VUE_APP_";
/// Tools do not start without these. Each holds a name, a path or flags.
const NEEDED: &str = "NODE_ENV APP_ENV RAILS_ENV RACK_ENV MIX_ENV FLASK_ENV FLASK_APP ENVIRONMENT \
    ASPNETCORE_ENVIRONMENT SPRING_PROFILES_ACTIVE DJANGO_SETTINGS_MODULE DJANGO_CONFIGURATION TZ \
    TIMEZONE TIME_ZONE LANG LANGUAGE LC_ALL LC_CTYPE LOCALE APP_LOCALE LOG_LEVEL RUST_LOG \
    RUST_BACKTRACE DEBUG PATH PYTHONPATH NODE_PATH NODE_OPTIONS GOPATH GOBIN GOFLAGS JAVA_HOME \
    VIRTUAL_ENV UV_PROJECT_ENVIRONMENT CARGO_TARGET_DIR COMPOSE_FILE COMPOSE_PROFILES \
    COMPOSE_PROJECT_NAME DB_CONNECTION AWS_REGION AWS_DEFAULT_REGION";

/// What a value is judged by.
#[derive(Clone, Copy, Default)]
pub struct Key<'a> {
    pub name: &'a str,
    /// Whether it sounds secret, or lies under a key that does.
    pub is_secret: bool,
    pub is_tool: bool,
    pub is_mcp: bool,
}

impl<'a> Key<'a> {
    pub fn new(name: &'a str, is_tool: bool) -> Self {
        // npm puts a scope or a registry first.
        let name = if is_tool { name.rsplit(':').next().unwrap_or(name) } else { name };
        Self { name, is_secret: sounds_secret(name), is_tool, is_mcp: false }
    }

    pub fn child(self, name: &'a str) -> Self {
        let child = Self::new(name, self.is_tool);
        // Yarn's parents are the names of scopes and packages.
        let is_secret = child.is_secret || (self.is_secret && !self.is_tool);
        Self { name: child.name, is_secret, ..self }
    }

    /// `None` if `value` stays. A replacement needs no quotes or escapes.
    pub fn replacement(self, value: &str) -> Option<String> {
        if self.is_mcp {
            return super::mcp::replacement(self, value);
        }
        if self.allows(value) {
            return None;
        }
        let keeps_host = self.is_tool && !self.is_secret;
        let masked = url::mask(value, keeps_host).unwrap_or(STAND_IN.into());
        (masked != value).then_some(masked)
    }

    fn allows(self, value: &str) -> bool {
        let lower = value.to_ascii_lowercase();
        if value.is_empty() || value == STAND_IN || listed(BOOLEANS, &lower) {
            return true;
        }
        if value.contains(['\n', '\r']) {
            return false;
        }
        if is_reference(value) || self.is_published(value) {
            return true;
        }
        // The version of a package with a name such as `js-tokens`.
        if self.is_tool && (value == "*" || value.strip_prefix('^').is_some_and(is_quantity)) {
            return true;
        }
        if self.is_secret || value.contains("://") {
            return false;
        }
        if self.is_tool {
            let has_login = value.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
            let assigns_secret = value.contains('=') && sounds_secret(value);
            let is_ordinary = !has_login && !assigns_secret && !looks_random(value, 12);
            return is_ordinary || listed("checksum lastUpdateCheck", self.name);
        }
        is_quantity(&lower)
            || listed(ENUM_WORDS, &lower)
            || url::is_loopback(value)
            || value.strip_prefix("file:").is_some_and(|path| is_plain(path, "./_-"))
            || (listed(NEEDED, self.name) && is_names_or_flags(value))
    }

    fn is_published(self, value: &str) -> bool {
        // In a shell, another assignment or a command can follow on the line.
        let has_more = (value.contains([' ', '\t', ';']) && value.contains('='))
            || value.contains("$(")
            || value.contains('`');
        PUBLISHED.split(' ').any(|prefix| self.name.starts_with(prefix))
            && !["SECRET", "PASSWORD", "PRIVATE"].iter().any(|word| self.name.contains(word))
            && !has_more
    }
}

/// Only `${NAME}` and `$NAME`, with separators between them.
pub fn is_reference(value: &str) -> bool {
    let Some(references) = value.strip_prefix('$') else { return false };
    references.split('$').all(|reference| {
        let reference = reference.trim_end_matches([':', '/', '.', '@', '-', ' ']);
        match reference.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')) {
            Some(name) => is_plain(name.trim_end_matches([':', '-', '?']), "_"),
            // A password can begin with a dollar sign too.
            None => {
                (reference.contains('_') || listed("HOME PWD USER HOST PORT", reference))
                    && is_plain(reference, "_")
                    && reference == reference.to_ascii_uppercase()
            }
        }
    })
}

/// A short number, perhaps with a unit, or a version.
fn is_quantity(value: &str) -> bool {
    let number = value.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &value[number.len()..];
    let number = number.strip_prefix('-').unwrap_or(number);
    let is_round = number.len() <= 10 && number.ends_with("000");
    (unit.is_empty() || listed("ms s m h d w y k kb mb g gb", unit))
        && number.split('.').all(is_digits)
        && number.matches('.').count() <= 2
        && (number.replace('.', "").len() <= 5 || is_round)
}

fn is_names_or_flags(value: &str) -> bool {
    value.len() <= 256
        && is_plain(value, "_-+./:,=*~${}() ")
        && value.split(' ').skip(1).all(|word| word.starts_with('-'))
        && !(value.contains('=') && sounds_secret(value.split('=').next().unwrap_or_default()))
}
