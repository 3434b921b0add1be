//! A proxy in a project's own settings would beat ours, and cannot be reached from inside.
//!
//! The files stay as they are, since git sees them. Each tool has a setting that beats them. Java is left
//! with no proxy, and reaches allowed hosts by name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use sandbox_confine::masks::read_small;
use sandbox_sys::handle::open_resolved;

use super::Planner;
use super::planner::MAX_SETTINGS;
use crate::redact::redacted;
use crate::toolchains::entries;

/// The most names of the project that are looked at.
const MAX_ENTRIES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Cargo,
    FirstYarn,
    Git,
    Gradle,
    Maven,
    /// And the others that read its file.
    Npm,
    Pip,
    Yarn,
}

/// A name in the project, and the way from it to the settings.
const SETTINGS: [(&str, &str, Tool); 9] = [
    (".cargo", "config.toml", Tool::Cargo),
    (".git", "config", Tool::Git),
    ("gradle.properties", "", Tool::Gradle),
    (".mvn", "jvm.config", Tool::Maven),
    (".npmrc", "", Tool::Npm),
    (".yarnrc", "", Tool::FirstYarn),
    (".venv", "pip.conf", Tool::Pip),
    ("venv", "pip.conf", Tool::Pip),
    (".yarnrc.yml", "", Tool::Yarn),
];

impl Planner {
    /// Finds the tools whose settings in the project name a proxy. The others keep to the usual variables:
    /// given a proxy of their own, some would no longer heed `NO_PROXY`.
    pub(super) fn find_proxies(&mut self) {
        if !self.network.is_served() || self.network.unrestricted {
            return;
        }
        for (entry, _) in entries(&self.workspace.root, MAX_ENTRIES) {
            for (_, rest, tool) in SETTINGS.iter().filter(|(name, ..)| entry.ends_with(name)) {
                let mut path = self.workspace.root.join(&entry);
                path.extend(Path::new(rest));
                // Later Yarns refuse the variable of the first, and do not read its file.
                let is_unread = *tool == Tool::FirstYarn && path.with_extension("yml").exists();
                if !is_unread && !self.hides(&path) && names_proxy(&path) {
                    self.runtimes.with_proxy.insert(*tool);
                }
            }
        }
        // Those of a linked worktree or a submodule are elsewhere.
        if self.repositories.configs.iter().any(|path| names_proxy(path)) {
            self.runtimes.with_proxy.insert(Tool::Git);
        }
        if self.runtimes.with_proxy.contains(&Tool::Gradle) && self.runtimes.java_home.is_some() {
            self.lead_gradle();
        }
    }

    /// Only the user's properties beat the project's, and the command has a copy of those.
    fn lead_gradle(&mut self) {
        let home = self.env.get(OsStr::new("GRADLE_USER_HOME"));
        let home = home.map_or(self.home.join(".gradle"), PathBuf::from);
        let Some(path) = self.own_name(&home.join("gradle.properties")) else { return };
        if path.starts_with(&self.home) && (!self.shows(&path) || self.is_in_installation(&path)) {
            let users = self.open_file(&path, MAX_SETTINGS).unwrap_or_default();
            let users = redacted(&path, &String::from_utf8_lossy(&users), false).text;
            let text = users + "\n\nsystemProp.http.proxyHost=\nsystemProp.https.proxyHost=\n";
            self.links.remove(&path);
            self.files.insert(path, text.into());
        }
    }
}

fn names_proxy(path: &Path) -> bool {
    let contents = open_resolved(path).and_then(|file| read_small(file.as_fd()));
    let text = String::from_utf8_lossy(&contents.unwrap_or_default()).to_lowercase();
    text.lines().any(|line| {
        !line.trim_start().starts_with(['#', ';'])
            && ["proxy=", "proxy =", "proxy:", "proxy \"", "proxy h", "proxyhost"]
                .iter()
                .any(|it| line.contains(it))
    })
}

impl Tool {
    /// Adds the variables that make it use `proxy`, or none, whatever its files say.
    pub fn lead(self, proxy: &OsStr, env: &mut BTreeMap<OsString, OsString>) {
        match self {
            Self::Cargo => set(env, &["CARGO_HTTP_PROXY"], proxy),
            Self::FirstYarn => set(env, &["YARN_PROXY", "YARN_HTTPS_PROXY"], proxy),
            Self::Git => super::git::identity::set_by_variables(env, "http.proxy", proxy),
            Self::Gradle => {}
            Self::Maven => {
                let options = env.entry("MAVEN_OPTS".into()).or_default();
                options.push(" -Dhttp.proxyHost= -Dhttps.proxyHost=");
            }
            Self::Npm => set(env, &["npm_config_proxy", "npm_config_https_proxy"], proxy),
            Self::Pip => set(env, &["PIP_PROXY"], proxy),
            Self::Yarn => set(env, &["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"], proxy),
        }
    }
}

fn set(env: &mut BTreeMap<OsString, OsString>, names: &[&str], value: &OsStr) {
    env.extend(names.iter().map(|name| (name.into(), value.into())));
}
