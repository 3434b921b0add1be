//! What single tools need that a policy cannot say.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::planner::{MAX_SETTINGS, read_text};
use super::proxies::Tool;
use super::{Backing, Plan, Planner, without_users};
use crate::expand::expand;
use crate::{Filesystem, Origin};

/// The cache, below the home directory, into which gems are installed.
const GEMS: &str = ".cache/gems";
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// Those of the policy's programs whose variables depend on the launch.
#[derive(Debug, Clone, Default)]
pub struct Runtimes {
    /// What Java would take for the user's home.
    pub(super) java_home: Option<PathBuf>,
    /// Those that would use another proxy than ours.
    pub(super) with_proxy: BTreeSet<Tool>,
}

impl Planner {
    pub(super) fn add_runtimes(&mut self, lists: &Filesystem) {
        let named = |name: &str| lists.programs.iter().find(|it| it.value == Path::new(name));
        let names = |name| named(name).is_some();
        self.runtimes.java_home = names("java").then(|| home_in_passwd().unwrap_or_default());
        // The user's own settings of cargo keep their proxy.
        if names("cargo") {
            self.runtimes.with_proxy.insert(Tool::Cargo);
        }
        if let Some(program) = named("mvn") {
            self.redact_installed_maven(&program.origin);
        }
        if names("ruby") {
            self.lead_gems();
        }
        if let Some(program) = named("pre-commit") {
            self.share_hook_environments(&program.origin);
        }
    }

    /// Beside the hooks, pre-commit's store holds the unstaged work of every project, so it cannot
    /// be a cache. The command gets the hooks, and a copy of the database that finds them.
    fn share_hook_environments(&mut self, origin: &Origin) {
        let Ok(cache) = expand("${XDG_CACHE_HOME:-~/.cache}/pre-commit") else { return };
        let store = expand("$PRE_COMMIT_HOME").unwrap_or(cache);
        let Some(database) = self.open_file(&store.join("db.db"), MAX_SETTINGS) else { return };
        let Some(copy) = self.own_name(&self.home.join(".cache/pre-commit/db.db")) else { return };
        if self.shows(&copy) {
            return;
        }
        self.files.insert(copy, without_logins(database));
        for entry in std::fs::read_dir(store).into_iter().flatten().flatten() {
            let has_login = || {
                let config = read_text(&entry.path().join(".git/config"), MAX_SETTINGS);
                config.is_ok_and(|text| without_users(&text) != text)
            };
            if entry.file_name().as_encoded_bytes().starts_with(b"repo") && !has_login() {
                self.grant_unguarded(&entry.path(), origin);
            }
        }
    }

    /// RubyGems installs beside Ruby, which is read-only. So new gems go to a cache, and the
    /// installed ones stay on its search path.
    fn lead_gems(&mut self) {
        let cache = self.home.join(GEMS);
        let value = |name: &str| self.env.get(OsStr::new(name)).cloned().unwrap_or_default();
        let (own, mut search_path) = (value("GEM_HOME"), value("GEM_PATH"));
        let is_cache = |grant: &super::Grant| matches!(grant.backing, Backing::Cache { .. });
        if !self.grants.get(&cache).is_some_and(is_cache) || self.lets_write(own.as_ref()) {
            return;
        }
        if !own.is_empty() {
            // A colon at the end stands for the usual places.
            search_path = OsString::from_iter([&*own, ":".as_ref(), &search_path]);
            self.env.insert("GEM_PATH".into(), search_path);
        }
        self.env.insert("GEM_HOME".into(), cache.into());
    }
}

impl Plan {
    /// CUDA does not start unless it can name its threads, which it does by writing to /proc.
    pub(crate) fn has_cuda(&self) -> bool {
        self.grants.contains_key(Path::new("/dev/nvidiactl"))
    }

    /// Adds to `env`, which has the launch's proxy, home and temporary directory.
    pub(crate) fn lead_runtimes(&self, env: &mut BTreeMap<OsString, OsString>) {
        if !self.network.unrestricted
            && let Some(proxy) = env.get(OsStr::new("HTTPS_PROXY")).cloned()
        {
            for tool in &self.runtimes.with_proxy {
                tool.lead(&proxy, env);
            }
        }
        self.lead_java(env);
    }

    /// Java takes its home from the user database, whatever `env` says.
    fn lead_java(&self, env: &mut BTreeMap<OsString, OsString>) {
        // Every JVM prints this variable, so it is set only where it must be.
        if let Some(usual) = &self.runtimes.java_home
            && let Some(home) = env.get(OsStr::new("HOME")).filter(|home| *home != usual)
        {
            let mut options =
                vec![OsString::from_iter(["-Duser.home=\"".as_ref(), &**home, "\"".as_ref()])];
            options.extend(env.remove(OsStr::new(JAVA_OPTIONS)));
            env.insert(JAVA_OPTIONS.into(), options.join(OsStr::new(" ")));
        }
    }
}

/// Overwrites the logins in the addresses of a binary file, whose layout must not change.
fn without_logins(mut bytes: Vec<u8>) -> Vec<u8> {
    for start in 3..bytes.len() {
        if bytes[..start].ends_with(b"://") && !bytes[start..].starts_with(b"git@") {
            let authority = bytes[start..]
                .iter()
                .take(1024)
                .take_while(|it| it.is_ascii_graphic() && **it != b'/');
            let length =
                authority.enumerate().filter(|(_, it)| **it == b'@').last().map_or(0, |it| it.0);
            bytes[start..start + length].fill(b'x');
        }
    }
    bytes
}

fn home_in_passwd() -> Option<PathBuf> {
    let user = rustix::process::getuid().as_raw().to_string();
    let text = read_text(Path::new("/etc/passwd"), MAX_SETTINGS).ok()?;
    let line = text.lines().find(|line| line.split(':').nth(2) == Some(&user))?;
    line.split(':').nth(5).map(PathBuf::from)
}
