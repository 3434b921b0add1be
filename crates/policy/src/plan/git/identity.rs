//! The command's `~/.gitconfig`: the user's name, ignore rules and habits, and nothing that could
//! hold a secret or needs a program or key from outside.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::attributes::FILTERS;
use super::config::{Config, Setting};
use crate::dirs;
use crate::lower::OWN_DIRECTORY;
use crate::plan::Planner;

/// Sections with the keys that are passed on; none listed means all.
const PASSED: [(&str, &[&str]); 22] = [
    ("user", &["name", "email", "useconfigonly"]),
    ("author", &[]),
    ("committer", &[]),
    ("core", &["autocrlf", "eol", "safecrlf", "whitespace", "quotepath", "commentchar", "abbrev"]),
    ("init", &["defaultbranch"]),
    ("commit", &["verbose", "cleanup"]),
    ("merge", &["ff", "conflictstyle", "log", "autostash"]),
    ("diff", &["algorithm", "renames", "colormoved", "context", "mnemonicprefix", "noprefix"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "followtags"]),
    ("fetch", &["prune", "prunetags"]),
    ("branch", &["sort"]),
    ("tag", &["sort"]),
    ("log", &["date", "decorate", "follow"]),
    ("submodule", &["recurse"]),
    ("rebase", &[]),
    ("rerere", &[]),
    ("status", &[]),
    ("advice", &[]),
    ("color", &[]),
    ("pretty", &[]),
    ("safe", &[]),
];
/// In the command's home: copies of included files, ignore rules and attributes.
const COPIES: &str = ".gitconfig.d";
const MAX_FILES: usize = 64;

/// What we add to the user's settings, ignore rules and attributes.
#[derive(Default)]
pub struct Additions {
    pub settings: Vec<(&'static str, &'static str, &'static str)>,
    pub ignored: String,
    pub attributes: String,
}

/// The user's configuration, as far as it is passed on.
#[derive(Default)]
pub struct Users {
    text: String,
    /// The copies that it names, with the key that names each.
    files: Vec<(String, PathBuf, String)>,
    /// Theirs and the system's. A relative one lies in each repository's work tree.
    pub hooks_paths: Vec<String>,
}

impl Users {
    pub fn read(plan: &Planner) -> Self {
        let xdg = dirs::config().unwrap_or_default().join("git");
        let files = match std::env::var_os("GIT_CONFIG_GLOBAL") {
            Some(file) => vec![file.into()],
            None => vec![xdg.join("config"), plan.home.join(".gitconfig")],
        };
        let mut copier = Copier { plan, users: Self::default(), opened: 0 };
        // The command reads the system's file itself.
        copier.filtered(Path::new("/etc/gitconfig"));
        copier.users.files.clear();
        let mut text = String::new();
        for (key, name) in [("excludesfile", "ignore"), ("attributesfile", "attributes")] {
            let default = setting("core", key, &xdg.join(name).to_string_lossy());
            text += &copier.rules(default, Path::new("/")).to_string();
        }
        text.extend(files.iter().map(|file| copier.filtered(file)));
        Self { text, ..copier.users }
    }

    /// Adds the files to `plan`, with `ours` after the user's.
    pub fn provide(mut self, plan: &mut Planner, ours: &Additions) {
        let settings = Vec::from_iter(ours.settings.iter().map(|it| setting(it.0, it.1, it.2)));
        for (key, _, text) in &mut self.files {
            match &**key {
                "excludesfile" => *text = format!("{text}\n{}", ours.ignored),
                "attributesfile" => *text = format!("{text}\n{}", ours.attributes),
                _ => {}
            }
        }
        let path = plan.home.join(".gitconfig");
        if !plan.shows(&path) {
            self.text.extend(settings.iter().map(Setting::to_string));
            plan.files.insert(path, self.text.into());
            plan.files.extend(self.files.into_iter().map(|(_, path, text)| (path, text.into())));
            return;
        }
        // The user has granted their own file, which stays as it is.
        let mut rules = String::from("[core]\n");
        for key in ["excludesfile", "attributesfile"] {
            if let Some((.., text)) = self.files.iter().rfind(|(named_by, ..)| named_by == key) {
                let copy = format!("{OWN_DIRECTORY}/{key}");
                rules += &format!("\t{key} = {copy}\n");
                plan.mounted_files.insert(copy.into(), text.clone().into());
            }
        }
        plan.mounted_files.entry(FILTERS.into()).or_default().extend(rules.into_bytes());
        for Setting { section, key, value, .. } in settings {
            set_by_variables(&mut plan.env, &format!("{section}.{key}"), value.as_ref());
        }
    }
}

/// Adds a setting to those in `env`, which beat every file of git's.
pub fn set_by_variables(env: &mut BTreeMap<OsString, OsString>, name: &str, value: &OsStr) {
    let count = env.get(OsStr::new("GIT_CONFIG_COUNT"));
    let count: u32 = count.and_then(|it| it.to_str()?.parse().ok()).unwrap_or(0);
    env.insert(format!("GIT_CONFIG_KEY_{count}").into(), name.into());
    env.insert(format!("GIT_CONFIG_VALUE_{count}").into(), value.into());
    env.insert("GIT_CONFIG_COUNT".into(), count.saturating_add(1).to_string().into());
}

struct Copier<'a> {
    plan: &'a Planner,
    users: Users,
    opened: usize,
}

impl Copier<'_> {
    fn filtered(&mut self, file: &Path) -> String {
        let directory = file.parent().unwrap_or(file);
        let settings = Config::parse(&self.read(file)).0.into_iter();
        let passed = settings.filter_map(|setting| match setting {
            _ if setting.is_include() => self.include(setting, directory),
            _ if setting.is("core", "excludesfile") || setting.is("core", "attributesfile") => {
                Some(self.rules(setting, &self.plan.workspace.root))
            }
            _ if setting.is("core", "hookspath") => {
                self.users.hooks_paths.push(setting.value);
                None
            }
            _ if is_passed(&setting) => Some(setting),
            _ => None,
        });
        passed.map(|setting| setting.to_string()).collect()
    }

    /// Git still decides whether the condition holds, so a work address stays with work.
    fn include(&mut self, mut setting: Setting, directory: &Path) -> Option<Setting> {
        if let Some((kind, place)) = setting.subsection.as_ref().and_then(|it| it.split_once(':'))
            && kind.starts_with("gitdir")
            && let Some((start @ ("~" | "."), rest)) = place.split_once('/')
        {
            let start = if start == "~" { &self.plan.home } else { directory };
            setting.subsection = Some(format!("{kind}:{}/{rest}", start.display()));
        }
        let text = self.filtered(&self.plan.configured_path(directory, &setting.value));
        if text.is_empty() { None } else { Some(self.keep(setting, text)) }
    }

    fn rules(&mut self, setting: Setting, directory: &Path) -> Setting {
        let text = self.read(&self.plan.configured_path(directory, &setting.value));
        self.keep(setting, text)
    }

    /// Gives the command a file with `text`, and makes `setting` name it.
    fn keep(&mut self, setting: Setting, text: String) -> Setting {
        let name = format!("{COPIES}/{}", self.users.files.len());
        self.users.files.push((setting.key.clone(), self.plan.home.join(&name), text));
        Setting { value: format!("~/{name}"), ..setting }
    }

    fn read(&mut self, file: &Path) -> String {
        self.opened += 1;
        if self.opened > MAX_FILES || !file.is_absolute() {
            return String::new();
        }
        self.plan.read_trusted(file).unwrap_or_default()
    }
}

fn is_passed(Setting { section, subsection, key, value, .. }: &Setting) -> bool {
    match (&**section, subsection.as_deref()) {
        // Without it, large files would be committed whole.
        ("filter", Some("lfs")) => true,
        ("alias", None) => !value.starts_with('!') && !value.contains("://"),
        ("color", _) => true,
        (_, Some(_)) => false,
        (_, None) => PASSED
            .iter()
            .any(|(name, keys)| name == section && (keys.is_empty() || keys.contains(&&**key))),
    }
}

fn setting(section: &str, key: &str, value: &str) -> Setting {
    Setting {
        section: section.into(),
        subsection: None,
        key: key.into(),
        value: value.into(),
        span: 0..0,
    }
}

impl Planner {
    /// A path from git's configuration, where a relative one starts at `directory`.
    pub(super) fn configured_path(&self, directory: &Path, value: &str) -> PathBuf {
        match value.strip_prefix("~/") {
            Some(rest) => self.home.join(rest),
            None => directory.join(value),
        }
    }
}
