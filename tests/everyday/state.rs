//! All that a user could find in their project after a run, in a form that can be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::common::{Fixture, Run};

/// Each key starts with a path from the workspace. Alone, it stands for the file. A word may follow:
/// a setting of a git configuration, or `staged`, `status`, `refs` or `fsck` for what git reports.
#[derive(Clone, Default)]
pub struct State(BTreeMap<String, String>);

/// Git's report on one repository, in parts that end with a line of `=`.
const REPORT: &str = r#"
    git() { command git -c core.fsmonitor=false -c core.quotePath=false --no-optional-locks "$@"; }
    git for-each-ref --format='%(objectname) %(refname)'; echo =
    git fsck --no-dangling --no-progress 2>&1; echo "exit $?"; echo =
    test -e .git || exit 0
    git ls-files --stage -v; echo =
    git status --porcelain --untracked-files=all --no-renames 2>&1"#;

struct Reader<'a> {
    fixture: &'a Fixture,
    volatile: &'a [&'a str],
    state: State,
}

impl State {
    /// Of a file whose path holds one of `volatile`, only the name and mode are taken.
    pub fn of(fixture: &Fixture, volatile: &[&str]) -> Self {
        let mut reader = Reader { fixture, volatile, state: Self::default() };
        reader.directory(&fixture.workspace, "");
        for entry in fs::read_dir(&fixture.home).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            if !name.starts_with('.') && entry.path() != fixture.workspace {
                reader.entry(&entry.path(), &format!("../{name}"));
            }
        }
        reader.state
    }

    /// The entries whose keys pass `wanted`.
    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        let entries = self.0.iter().filter(|(key, _)| wanted(key));
        Self(entries.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// One paragraph for each entry that differs; empty if none does.
    pub fn differences(&self, found: &Self) -> String {
        let keys: BTreeSet<_> = self.0.keys().chain(found.0.keys()).collect();
        let pairs = keys.into_iter().map(|key| (key, self.0.get(key), found.0.get(key)));
        let show = |value: Option<&String>| value.map_or("nothing".into(), |it| format!("{it:?}"));
        pairs
            .filter(|(_, wanted, found)| wanted != found)
            .map(|(key, wanted, found)| {
                format!("{key}\n  wanted {}\n  found  {}\n", show(wanted), show(found))
            })
            .collect()
    }
}

/// `text` without the one thing in which two fixtures differ.
pub fn normalised(fixture: &Fixture, text: &str) -> String {
    text.replace(fixture.root.file_name().unwrap().to_str().unwrap(), "fixture")
}

impl Reader<'_> {
    fn add(&mut self, key: String, value: &str) {
        let key = normalised(self.fixture, &key);
        self.state.0.entry(key).or_default().push_str(&normalised(self.fixture, value));
    }

    fn directory(&mut self, directory: &Path, prefix: &str) {
        let is_git = directory.join("HEAD").is_file() && !directory.ends_with("logs");
        if directory.join(".git").exists()
            || (is_git && prefix.ends_with(".git/") && !directory.ends_with(".git"))
        {
            self.repository(directory, prefix);
        }
        for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let key = format!("{prefix}{name}");
            match name.as_str() {
                "node_modules" if entry.path().join(".bin/vite").exists() => {}
                // These hold inode numbers and times. `repository` asks git what they mean.
                "objects" | "index" if is_git => {}
                "config" | "config.worktree" if is_git => self.settings(&entry.path(), &key),
                _ => self.entry(&entry.path(), &key),
            }
        }
    }

    fn entry(&mut self, path: &Path, key: &str) {
        let metadata = path.symlink_metadata().unwrap();
        let mut value = format!("{:o}", metadata.mode());
        if metadata.is_symlink() {
            value += &format!(" -> {}", path.read_link().unwrap().display());
        } else if metadata.is_dir() {
            self.directory(path, &format!("{key}/"));
        } else if metadata.is_file() && !self.volatile.iter().any(|part| key.contains(part)) {
            value += &format!(" {}", self.contents(path));
        }
        self.add(key.into(), &value);
    }

    fn contents(&self, path: &Path) -> String {
        let bytes = fs::read(path).unwrap();
        let mut hasher = DefaultHasher::new();
        match str::from_utf8(&bytes) {
            Ok(text) if text.len() < 2000 => return text.into(),
            Ok(text) => normalised(self.fixture, text).hash(&mut hasher),
            Err(_) => bytes.hash(&mut hasher),
        }
        format!("{} bytes, hash {:x}", bytes.len(), hasher.finish())
    }

    /// By setting, since their order in the file means nothing.
    fn settings(&mut self, file: &Path, key: &str) {
        self.add(key.into(), &format!("{:o}", file.symlink_metadata().unwrap().mode()));
        let mut git = self.fixture.command("git");
        git.args(["config", "--list", "-z", "--file"]).arg(file).current_dir("/");
        for setting in git.outcome().ok().split_terminator('\0') {
            let (name, value) = setting.split_once('\n').unwrap_or((setting, "true"));
            self.add(format!("{key} {name}"), &format!("{value};"));
        }
    }

    fn repository(&mut self, directory: &Path, prefix: &str) {
        let mut shell = self.fixture.command("sh");
        let report = shell.args(["-c", REPORT]).current_dir(directory).outcome().stdout;
        let lines: Vec<_> = report.lines().collect();
        let mut parts = lines.split(|line| *line == "=");
        for word in ["refs", "fsck"] {
            self.add(format!("{prefix}.git {word}"), &parts.next().unwrap().join("\n"));
        }
        for line in parts.next().unwrap_or_default() {
            let (entry, path) = line.split_once('\t').unwrap();
            self.add(format!("{prefix}{path} staged"), entry);
        }
        for line in parts.next().unwrap_or_default() {
            self.add(format!("{prefix}{} status", &line[3..]), &line[..2]);
        }
    }
}
