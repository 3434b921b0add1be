//! Makes git work in the sandbox, for a workspace that is a whole work tree.

mod attributes;
pub mod config;
mod guard;
pub mod harmless;
pub mod history;
pub(super) mod identity;
pub mod index;
mod inspect;
mod named;
mod repository;

use std::path::{Path, PathBuf};

use sandbox_guard::pattern::Patterns;
use sandbox_log::text::plain_path;

pub use self::attributes::GIT_LOG;
pub use self::guard::Repositories;
pub use self::index::Index;
use self::index::{Entries, Tracked};
pub(super) use self::inspect::is_ours;
pub(super) use self::repository::Repository;
pub use self::repository::{git_directories, is_sample_hook, names_work_tree};
use super::{Access, Grant, Plan, Planner, Purpose};
use crate::{Error, Git, WorkspaceAccess};

/// Covers have the size and time of their files, but not the inode.
const FOR_CLOSED_FILES: [(&str, &str, &str); 3] = [
    ("core", "checkstat", "minimal"),
    ("core", "trustctime", "false"),
    ("add", "ignoreerrors", "true"),
];
/// In the background it would be killed when the run ends, and leave its locks behind.
const UPKEEP_IN_FOREGROUND: [(&str, &str, &str); 2] =
    [("gc", "autodetach", "false"), ("maintenance", "autodetach", "false")];

impl Plan {
    /// The index's entries, as they were when first asked for.
    fn staged_files(&self) -> &Entries {
        self.staged.get_or_init(|| self.index.as_ref().and_then(Index::read).unwrap_or_default())
    }

    /// The entry that the index had for the absolute `path`, when any was first asked for.
    pub fn staged(&self, path: &Path) -> Option<Tracked> {
        let name = path.strip_prefix(&self.index.as_ref()?.top).ok()?;
        self.staged_files().find(name)
    }
}

impl Planner {
    /// Finds the workspace's repository, and grants its git directory if that lies outside.
    ///
    /// One above the workspace gets no grant: git that sees half a tree makes wrong commits.
    pub(super) fn grant_repository(&mut self) -> Result<Option<Repository>, Error> {
        let Some(repository) = Repository::at(&self.workspace.root)? else {
            return Repository::around(self);
        };
        self.index = Some(Index::of(&repository.top, &repository.git_dir));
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
        let users = identity::Users::read(self);
        self.users_hooks_paths = users.hooks_paths.clone();
        if *self.workspace.git != Git::ReadWrite {
            self.guard_repositories(own.as_ref())?;
        }
        let root = self.workspace.root.clone();
        let mut ours = identity::Additions::default();
        ours.settings.extend(UPKEEP_IN_FOREGROUND);
        if !self.is_for_tool() {
            // Also for a repository that the command is yet to make.
            ours.attributes = self.filter_guarded_files(&root, own.as_ref().map(|own| &own.config));
            ours.settings.push(("include", "path", attributes::FILTERS));
        }
        self.ask_for_signatures(&mut ours);
        ours.ignored = self.closed_to_git(&root);
        let is_hidden = |path: &PathBuf| path.starts_with(&root) && self.hides(path);
        if let Some(own) = own
            && self.covers().keys().any(is_hidden)
        {
            ours.settings.extend(FOR_CLOSED_FILES);
            let is_writable = self.lets_write(&own.git_dir.join("index"));
            if let Some(index) = &mut self.index {
                index.lists_closed_files = is_writable;
            }
        }
        users.provide(self, &ours);
        Ok(())
    }

    /// Ignore rules for what `git add -A` must pass by: files that are not the real ones, and those
    /// that stay behind when git switches to a commit without them.
    fn closed_to_git(&self, top: &Path) -> String {
        let mut rules = String::new();
        for (path, guard) in self.covers() {
            let Ok(name) = path.strip_prefix(top) else { continue };
            let can_be_left = || self.purpose == Purpose::Run && self.staged(path).is_some();
            if guard.kind.conceals()
                || (!name.starts_with(".git") && path.is_file() && can_be_left())
            {
                rules += &(Patterns::literal(name).replace('\n', "?") + "\n");
            }
        }
        rules
    }
}
