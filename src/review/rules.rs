//! Which changes may not be applied, and which deserve a second look.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use sandbox_policy::Plan;
use serde::{Deserialize, Serialize};

use super::stored_path::StoredPath;
use super::tree::Kind;
use super::{Error, Result};
use crate::pattern::Patterns;

/// Everything that any run of a review protected or hid.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Protected {
    paths: BTreeSet<StoredPath>,
    /// Each list stands alone, below its root, so that its `!` takes back nothing of another.
    patterns: BTreeSet<(StoredPath, Vec<String>)>,
}

impl Protected {
    pub fn add(&mut self, plan: &Plan) {
        self.paths.extend(plan.guards.keys().cloned().map(StoredPath));
        for survey in &plan.surveys {
            for rules in survey.rules.iter().filter(|rules| rules.lasting) {
                let list = rules.list.iter().map(|pattern| pattern.value.clone()).collect();
                self.patterns.insert((StoredPath(survey.root.clone()), list));
            }
            for (target, _, rest) in &survey.diverted {
                self.patterns.insert((StoredPath(target.clone()), vec![rest.value.clone()]));
            }
        }
    }

    pub fn compile(&self) -> Result<Rules<'_>> {
        let mut patterns = Vec::new();
        for (root, list) in &self.patterns {
            patterns.push((
                root.0.as_path(),
                Patterns::new(list).map_err(|error| Error(error.to_string()))?,
            ));
        }
        Ok(Rules { paths: self.paths.iter().map(|path| path.0.as_path()).collect(), patterns })
    }
}

pub struct Rules<'a> {
    paths: BTreeSet<&'a Path>,
    patterns: Vec<(&'a Path, Patterns)>,
}

impl Rules<'_> {
    /// Whether an entry of this kind at the absolute `path` is protected, or would redirect a path that is.
    pub fn forbid(&self, path: &Path, kind: Kind) -> bool {
        let is_link = kind == Kind::Link;
        let covers = |(root, patterns): &(&Path, Patterns)| {
            path.strip_prefix(root).is_ok_and(|relative| {
                patterns.covering(relative, is_link || kind == Kind::Directory).is_some()
                    || (is_link && leads_through(patterns, relative))
            })
        };
        path.ancestors().any(|above| self.paths.contains(above)) || self.patterns.iter().any(covers)
    }
}

fn leads_through(patterns: &Patterns, link: &Path) -> bool {
    let (Some(parent), Some(name)) = (link.parent(), link.file_name()) else { return false };
    let cursor = parent
        .iter()
        .fold(patterns.root(), |cursor, name| patterns.descend(&cursor, name.as_bytes()));
    patterns.can_match(&patterns.follow(&cursor, name.as_bytes()))
}

/// Files from which other programs take commands, without the user asking for that file.
const RUN_LATER: [(&str, &[&str]); 5] = [
    (
        "git",
        &[
            "**/*.git/**/config",
            "**/*.git/**/config.worktree",
            "**/*.git/**/commondir",
            "**/*.git/**/hooks/*",
            "**/*.git/**/rebase-merge/git-rebase-todo",
            "!**/*.git/**/hooks/*.sample",
            ".gitattributes",
            ".gitmodules",
            ".githooks/",
            ".husky/",
            ".pre-commit-config.yaml",
            "lefthook.yml",
        ],
    ),
    (
        "an editor",
        &[
            ".vscode/",
            ".idea/",
            ".zed/",
            ".devcontainer/",
            "*.code-workspace",
            ".exrc",
            ".nvim.lua",
            ".dir-locals.el",
        ],
    ),
    (
        "CI",
        &[
            "**/.github/workflows/",
            "**/.github/actions/",
            ".gitlab-ci.yml",
            ".circleci/",
            ".buildkite/",
            ".travis.yml",
            "Jenkinsfile",
            "azure-pipelines.yml",
        ],
    ),
    ("an agent", &[".mcp.json", ".claude/", ".codex/", ".cursor/", ".gemini/", "sandbox.toml"]),
    (
        "a shell or build tool",
        &[
            ".envrc",
            "mise.toml",
            ".mise.toml",
            "**/.cargo/config",
            "**/.cargo/config.toml",
            "build.rs",
            "Makefile",
            "setup.py",
            "package.json",
            ".npmrc",
            ".yarnrc.yml",
            "!**/node_modules/**",
        ],
    ),
];

/// Who would take commands from the file at `path`, which is relative to the workspace.
pub fn run_later_by(path: &Path, kind: Kind) -> Option<&'static str> {
    static COMPILED: LazyLock<[(&str, Patterns); 5]> = LazyLock::new(|| {
        RUN_LATER.map(|(who, list)| (who, Patterns::new(list).expect("the patterns are valid")))
    });
    // A `.git` that is a file or link names another repository's configuration.
    if path.ends_with(".git") {
        return Some("git");
    }
    let path: PathBuf = path.iter().filter(|name| *name != "..").collect();
    COMPILED
        .iter()
        .find(|(_, patterns)| {
            patterns.covering(&path, true).is_some()
                || (kind == Kind::Link && leads_through(patterns, &path))
        })
        .map(|(who, _)| *who)
}
