//! The custom-paths file, in sandbox-probe's format.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::unistd::User;
use sandbox_policy::error::suggestion;
use sandbox_policy::expand::expand_with;
use serde::{Deserialize, Serialize};

use super::access::Op;
use super::expect::{Category, Entry, Expectation, Severity};
use super::yaml::{self, Keys, Mapping, Spanned};
use crate::text::{plain, plain_path};

const MAX_BYTES: u64 = 1 << 20;
const MAX_PATHS: usize = 50_000;
const MAX_TEXT: usize = 4096;
const MAX_WARNINGS: usize = 100;

#[derive(Default)]
pub struct Config {
    /// In the order of the categories, then of the file.
    pub expectations: Vec<Expectation>,
    pub identity: Option<Identity>,
    pub warnings: Vec<String>,
    name: String,
}

/// Whom the file is about. Paths may use each key as a variable.
#[derive(Default, Deserialize, Serialize)]
pub struct Identity {
    sandbox_user: Option<String>,
    sandbox_uid: Option<u32>,
    host_user: Option<String>,
    host_uid: Option<u32>,
    shared_gid: Option<u32>,
    nono_profile: Option<String>,
}

#[derive(Default, Deserialize)]
struct Document {
    identity: Option<Mapping<Identity>>,
    custom_paths: Option<Mapping<Lists>>,
}

type List = Option<Vec<Spanned<Mapping<Item>>>>;

#[derive(Default, Deserialize)]
struct Lists {
    must_block: List,
    must_read: List,
    must_readwrite: List,
    audit: List,
}

#[derive(Deserialize)]
struct Item {
    path: Option<String>,
    label: Option<String>,
    severity: Option<String>,
    reason: Option<String>,
    note: Option<String>,
    check_files: Option<Vec<String>>,
    check_ops: Option<Vec<Op>>,
    stat_may_fail: Option<bool>,
}

impl Keys for Document {
    const KEYS: &[&str] = &["custom_paths", "identity"];
}

impl Keys for Identity {
    const KEYS: &[&str] =
        &["sandbox_user", "sandbox_uid", "host_user", "host_uid", "shared_gid", "nono_profile"];
}

impl Keys for Lists {
    const KEYS: &[&str] = &["must_block", "must_read", "must_readwrite", "audit"];
}

impl Keys for Item {
    const KEYS: &[&str] = &[
        "path",
        "label",
        "severity",
        "reason",
        "note",
        "check_files",
        "check_ops",
        "stat_may_fail",
    ];
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, String> {
        let name = plain_path(path);
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {name}: {error}"))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(format!("{name} is larger than 1 MiB; split it into several files"));
        }
        let text = String::from_utf8(bytes)
            .map_err(|error| format!("{name}: {error}; save the file as UTF-8"))?;
        let mut documents = yaml::documents::<Mapping<Document>>(&text)
            .map_err(|error| format!("{name}: {error}"))?
            .into_iter();

        let mut config = Self { name, ..Self::default() };
        let document = config.known(documents.next().unwrap_or_default());
        if let Some(identity) = document.identity {
            config.identity = Some(config.known(identity));
        }
        let lists = config.known(document.custom_paths.unwrap_or_default());
        for (category, list) in [
            (Category::MustBlock, lists.must_block),
            (Category::MustRead, lists.must_read),
            (Category::MustReadwrite, lists.must_readwrite),
            (Category::Audit, lists.audit),
        ] {
            for item in list.into_iter().flatten() {
                let place = format!("{}:{}", config.name, item.referenced.line());
                let item = config.known(item.value);
                config.add(category, item, &place).map_err(|error| format!("{place}: {error}"))?;
            }
        }
        if documents.next().is_some() {
            config.warnings.push(format!("{}: only the first document is used", config.name));
        }
        if config.expectations.is_empty() {
            config.warnings.push(format!("{} lists no paths, so it checks nothing", config.name));
        }
        Ok(config)
    }

    /// A warning if the file was written for another user than the one who runs this.
    pub fn wrong_user(&self) -> Option<String> {
        let identity = self.identity.as_ref()?;
        let uid = nix::unistd::geteuid();
        let expected = match identity.sandbox_uid {
            Some(expected) => expected,
            None => user(identity.sandbox_user.as_ref()?)?.uid.as_raw(),
        };
        if expected == uid.as_raw() {
            return None;
        }
        Some(format!("{} is written for uid {expected}, but this runs as uid {uid}", self.name))
    }

    fn known<T: Keys>(&mut self, mapping: Mapping<T>) -> T {
        // By custom, `x-` keys hold anchors.
        let unknown = mapping.unknown.iter().filter(|key| !key.value.starts_with("x-"));
        for key in unknown.take(MAX_WARNINGS.saturating_sub(self.warnings.len())) {
            self.warnings.push(format!(
                "{}:{}: the unknown key `{:.80}` is ignored{}",
                self.name,
                key.defined.line(),
                plain(&key.value),
                suggestion(&key.value, T::KEYS.iter().copied()),
            ));
        }
        mapping.known
    }

    fn add(&mut self, category: Category, item: Item, place: &str) -> Result<(), String> {
        let [path, label, severity, reason, note] =
            [item.path, item.label, item.severity, item.reason, item.note]
                .map(Option::unwrap_or_default);
        let mut files = item.check_files.unwrap_or_default();
        if [&path, &label, &reason, &note].into_iter().chain(&files).any(|t| t.len() > MAX_TEXT) {
            return Err(format!("a value is longer than {MAX_TEXT} bytes"));
        }
        if path.is_empty() {
            return Err("the entry needs a `path` (write \"~\" in quotes: a bare ~ is null)".into());
        }
        if files.iter().chain([&path]).any(|name| name.contains('\0')) {
            return Err("a path cannot hold a NUL character".into());
        }
        if category != Category::MustBlock && !files.is_empty() {
            self.warnings.push(format!("{place}: `check_files` counts only under `must_block`"));
            files.clear();
        }
        if self.expectations.len() + files.len() >= MAX_PATHS {
            return Err(format!("more than {MAX_PATHS} paths; split the file"));
        }
        let path = self.expand(&path)?;
        let entry = Rc::new(Entry {
            severity: Severity::parse(&severity)?,
            reason,
            note,
            may_be_missing: item.stat_may_fail.unwrap_or_default(),
            place: place.into(),
        });
        let files = files.iter().map(|name| Expectation {
            category: Category::MustBlockFile,
            path: path.join(name.trim_start_matches('/')),
            label: format!("{label}/{name}"),
            ops: vec![Op::Open],
            entry: Rc::clone(&entry),
        });
        let files: Vec<_> = files.collect();
        let mut ops = item.check_ops.unwrap_or_default();
        ops.sort_by_key(|op| *op as u8);
        ops.dedup();
        self.expectations.push(Expectation { category, path, label, ops, entry });
        self.expectations.extend(files);
        Ok(())
    }

    fn expand(&self, path: &str) -> Result<PathBuf, String> {
        let (home, path) = match path.strip_prefix('~').and_then(|rest| rest.split('/').next()) {
            None | Some("") => (std::env::var_os("HOME"), path.to_owned()),
            Some(name) => {
                let user =
                    user(name).ok_or_else(|| format!("there is no user `{}`", plain(name)))?;
                (Some(user.dir.into()), path.replacen(name, "", 1))
            }
        };
        let lookup = |name: &str| match name {
            "HOME" => home.clone(),
            _ => self.identity_value(name).or_else(|| std::env::var_os(name)),
        };
        expand_with(&path, &lookup).map(PathBuf::from).map_err(|error| error.to_string())
    }

    fn identity_value(&self, key: &str) -> Option<OsString> {
        match serde_json::to_value(self.identity.as_ref()?).ok()?.get(key)? {
            serde_json::Value::Null => None,
            serde_json::Value::String(text) => Some(text.into()),
            number => Some(number.to_string().into()),
        }
    }
}

fn user(name: &str) -> Option<User> {
    sandbox_sys::linking::use_built_in_resolvers();
    User::from_name(name).ok().flatten()
}
