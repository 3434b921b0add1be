//! Which changes may not be applied, and which deserve a second look.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use sandbox_guard::{FileKind, Guard, GuardKind, Guards, Rules};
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
        self.paths.extend(plan.guards().paths().keys().cloned().map(StoredPath));
        for rules in plan.guards().rules() {
            let list = rules.patterns().map(|(text, _)| text.into()).collect();
            self.patterns.insert((StoredPath(rules.root.clone()), list));
        }
    }

    /// An apply changes nothing that was hidden either, so all of it counts as protected.
    pub fn guards(&self) -> Result<Guards> {
        let mut guards = Guards::default();
        for path in &self.paths {
            guards.add_path(path.0.clone(), Guard { kind: GuardKind::Protect, origin: () });
        }
        for (root, list) in &self.patterns {
            let patterns = Patterns::new(list).map_err(|error| Error(error.to_string()))?;
            guards.add_rules(Rules::of(root.0.clone(), GuardKind::Protect, patterns));
        }
        Ok(guards)
    }
}

impl From<Kind> for FileKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Directory => Self::Directory,
            Kind::Link => Self::Link,
            _ => Self::File,
        }
    }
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
    static GUARDS: LazyLock<Guards<&str>> = LazyLock::new(|| {
        let mut guards = Guards::default();
        for (who, list) in RUN_LATER {
            let rules = Rules::new("/".into(), GuardKind::Protect, list.iter().map(|it| (it, who)));
            guards.add_rules(rules.expect("the patterns are valid"));
        }
        guards
    });
    // A `.git` that is a file or link names another repository's configuration.
    if path.ends_with(".git") {
        return Some("git");
    }
    let path = Path::new("/").join(PathBuf::from_iter(path.iter().filter(|name| *name != "..")));
    let kind = if kind == Kind::Link { FileKind::Link } else { FileKind::Directory };
    Some(GUARDS.judge(&path, kind)?.origin)
}
