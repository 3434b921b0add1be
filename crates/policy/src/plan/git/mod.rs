//! Makes git work in the sandbox, for a workspace that is a whole work tree.

mod config;
mod guard;
mod identity;
pub mod index;
mod inspect;
mod repository;

use std::path::Path;

use sandbox_guard::pattern::Patterns;
use sandbox_log::text::plain_path;

pub use self::index::Index;
pub(super) use self::repository::Repository;
use super::{Access, Grant, GuardKind, Planner};
use crate::{Error, Git, WorkspaceAccess};

/// Covers have the size and time of their files, but not the inode.
const FOR_CLOSED_FILES: [(&str, &str, &str); 3] = [
    ("core", "checkstat", "minimal"),
    ("core", "trustctime", "false"),
    ("add", "ignoreerrors", "true"),
];
/// A branch's upstream is recorded in the protected configuration.
const WITHOUT_UPSTREAMS: [(&str, &str, &str); 2] =
    [("branch", "autosetupmerge", "false"), ("push", "default", "current")];

impl Planner {
    /// Finds the workspace's repository, and grants its git directory if that lies outside.
    ///
    /// One above the workspace gets no grant: git that sees half a tree makes wrong commits.
    pub(super) fn grant_repository(&mut self) -> Result<Option<Repository>, Error> {
        let Some(repository) = Repository::at(&self.workspace.root)? else {
            return Repository::around(self);
        };
        let (file, top) = (repository.git_dir.join("index"), repository.top.clone());
        self.index = Some(Index { file, top, lists_closed_files: false });
        self.grant_git_directory(&repository);
        Ok(Some(repository))
    }

    fn grant_git_directory(&mut self, repository: &Repository) {
        let Repository { top, common, .. } = repository;
        let access = match (*self.workspace.access, *self.workspace.git) {
            (WorkspaceAccess::None, _) => return,
            _ if common.starts_with(top) => return,
            (WorkspaceAccess::ReadOnly, _) | (_, Git::ReadOnly) => Access::Read,
            _ => Access::Write,
        };
        if !repository.is_confirmed || self.home.starts_with(common) {
            if !self.shows(common) {
                self.warnings.push(format!(
                    "git will not work: {} leads to {}, which does not name this work tree as its own. If you moved the work tree, run `git worktree repair`; if it is your repository, add `--write` for it",
                    plain_path(top.join(".git")),
                    plain_path(common),
                ));
            }
            return;
        }
        let grant = Grant::of_host(access, true, &self.workspace.git.origin);
        if self.adds_something(common, &grant) && !self.lets_write(common) {
            self.grants.insert(common.clone(), grant);
        }
    }

    /// Guards the repositories and configures git.
    pub(super) fn prepare_git(&mut self, own: Option<Repository>) -> Result<(), Error> {
        if *self.workspace.git != Git::ReadWrite {
            self.guard_repositories(own.as_ref())?;
        }
        let (mut settings, mut ignored) = (Vec::new(), String::new());
        if let Some(own) = own {
            ignored = self.closed_to_git(&own.top);
            if !ignored.is_empty() {
                settings.extend(FOR_CLOSED_FILES);
                let is_writable = self.lets_write(&own.git_dir.join("index"));
                if let Some(index) = &mut self.index {
                    index.lists_closed_files = is_writable;
                }
            }
            let has_remote = own.config.0.iter().any(|setting| setting.section == "remote");
            if has_remote && *self.workspace.git == Git::Commit {
                settings.extend(WITHOUT_UPSTREAMS);
            }
        }
        identity::provide(self, &settings, &ignored);
        Ok(())
    }

    /// Ignore rules for all below `top` that does not open, so that `git add -A` passes it by.
    fn closed_to_git(&self, top: &Path) -> String {
        let mut rules = Vec::new();
        let hidden = self.covers().iter().filter(|(_, guard)| guard.kind == GuardKind::Hide);
        rules.extend(
            hidden.filter_map(|(path, _)| path.strip_prefix(top).ok()).map(Patterns::literal),
        );
        rules.iter().map(|rule| rule.replace('\n', "?") + "\n").collect()
    }
}
