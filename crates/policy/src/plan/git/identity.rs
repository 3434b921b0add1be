//! The command's `~/.gitconfig`: the user's name, ignore rules and habits, and nothing that could
//! hold a secret or needs a program or key from outside.

use std::path::{Path, PathBuf};

use super::config::{Config, Setting};
use crate::dirs;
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

/// Adds the files to `plan`, with `settings` after the user's and `ignored` after their ignore rules.
pub fn provide(plan: &mut Planner, settings: &[(&str, &str, &str)], ignored: &str) {
    let path = plan.home.join(".gitconfig");
    if plan.shows(&path) {
        return provide_by_variables(plan, settings);
    }
    let xdg = dirs::config().unwrap_or_default().join("git");
    let files = match std::env::var_os("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file.into()],
        None => vec![xdg.join("config"), path.clone()],
    };
    let mut copier = Copier { plan, ignored, opened: 0 };
    let mut text = String::new();
    for (key, name) in [("excludesfile", "ignore"), ("attributesfile", "attributes")] {
        let default = setting("core", key, &xdg.join(name).to_string_lossy());
        text.extend(copier.rules(default, Path::new("/")).map(|setting| setting.to_string()));
    }
    text.extend(files.iter().map(|file| copier.filtered(file)));
    text.extend(
        settings.iter().map(|(section, key, value)| setting(section, key, value).to_string()),
    );
    if !text.is_empty() {
        plan.files.insert(path, text.into());
    }
}

/// The user has granted their own file, which stays as it is.
fn provide_by_variables(plan: &mut Planner, settings: &[(&str, &str, &str)]) {
    if settings.is_empty() || plan.env.contains_key(std::ffi::OsStr::new("GIT_CONFIG_COUNT")) {
        return;
    }
    plan.env.insert("GIT_CONFIG_COUNT".into(), settings.len().to_string().into());
    for (index, (section, key, value)) in settings.iter().enumerate() {
        plan.env
            .insert(format!("GIT_CONFIG_KEY_{index}").into(), format!("{section}.{key}").into());
        plan.env.insert(format!("GIT_CONFIG_VALUE_{index}").into(), value.into());
    }
}

struct Copier<'a> {
    plan: &'a mut Planner,
    ignored: &'a str,
    opened: usize,
}

impl Copier<'_> {
    fn filtered(&mut self, file: &Path) -> String {
        let directory = file.parent().unwrap_or(file);
        let settings = Config::parse(&self.read(file)).0.into_iter();
        let passed = settings.filter_map(|setting| match setting {
            _ if setting.is_include() => self.include(setting, directory),
            _ if setting.is("core", "excludesfile") || setting.is("core", "attributesfile") => {
                self.rules(setting, &self.plan.workspace.root.clone())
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
        self.keep(setting, text)
    }

    fn rules(&mut self, setting: Setting, directory: &Path) -> Option<Setting> {
        let mut text = self.read(&self.plan.configured_path(directory, &setting.value));
        if setting.key == "excludesfile" && !self.ignored.is_empty() {
            text = format!("{text}\n{}", self.ignored);
        }
        self.keep(setting, text)
    }

    /// Gives the command a file with `text`, and makes `setting` name it.
    fn keep(&mut self, setting: Setting, text: String) -> Option<Setting> {
        if text.is_empty() {
            return None;
        }
        let name = format!("{COPIES}/{}", self.plan.files.len());
        let path = self.plan.home.join(&name);
        self.plan.files.insert(path, text.into());
        Some(Setting { value: format!("~/{name}"), ..setting })
    }

    fn read(&mut self, file: &Path) -> String {
        self.opened += 1;
        if self.opened > MAX_FILES || !file.is_absolute() {
            return String::new();
        }
        self.plan.read_trusted(file).unwrap_or_default()
    }
}

fn is_passed(Setting { section, subsection, key, value }: &Setting) -> bool {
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
    Setting { section: section.into(), subsection: None, key: key.into(), value: value.into() }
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
