//! Makes git work in the sandbox, wherever the workspace lies in its repository.

mod config;
mod guard;
pub mod history;
mod identity;
pub mod index;
mod inspect;
mod repository;

use std::path::{Path, PathBuf};

use sandbox_guard::pattern::Patterns;
use sandbox_log::text::{plain_path, shell_word};

pub use self::index::Index;
use self::index::{Contents, Tracked};
pub(super) use self::repository::Repository;
use super::{Access, Backing, Grant, GuardKind, Planner};
use crate::{Error, Git, Origin, WorkspaceAccess};

/// Each costs the launch a file in memory.
const MAX_STAND_INS: usize = 30_000;
/// The mode of a submodule in the index.
const SUBMODULE: u32 = 0o160000;
/// Files above a workspace that say how git treats the files in it.
const RULES: [&str; 3] = [".gitignore", ".gitattributes", ".gitmodules"];
/// Covers and stand-ins have the size and time of their files, but not the inode.
const FOR_CLOSED_FILES: [(&str, &str, &str); 3] = [
    ("core", "checkstat", "minimal"),
    ("core", "trustctime", "false"),
    ("add", "ignoreerrors", "true"),
];
/// A branch's upstream is recorded in the protected configuration.
const WITHOUT_UPSTREAMS: [(&str, &str, &str); 2] =
    [("branch", "autosetupmerge", "false"), ("push", "default", "current")];

/// The rest of the work tree around a workspace. Left absent, git would stage it as deleted; shown,
/// it would give away untracked files. So each tracked file has a stand-in that does not open.
#[derive(Debug, Clone)]
pub struct StandIns {
    pub top: PathBuf,
    pub files: Vec<Tracked>,
    /// The `.git` files of submodules. Where the real tree shows, git insists on reading them.
    pub pointers: Vec<PathBuf>,
}

impl Planner {
    /// Finds the workspace's repository, and grants the parts of it that lie outside.
    pub(super) fn grant_repository(&mut self) -> Result<Option<Repository>, Error> {
        let mut repository = Repository::at(&self.workspace.root)?;
        if repository.is_none() {
            repository = Repository::around(self)?;
        }
        if let Some(repository) = &repository {
            let (file, top) = (repository.git_dir.join("index"), repository.top.clone());
            let index = Index { file, top, lists_closed_files: false };
            self.grant_outer_parts(repository, &index);
            self.index = Some(index);
        }
        Ok(repository)
    }

    fn grant_outer_parts(&mut self, repository: &Repository, index: &Index) {
        let workspace = self.workspace.root.clone();
        let Repository { top, common, .. } = repository;
        let mut access = match (*self.workspace.access, *self.workspace.git) {
            (WorkspaceAccess::None, _) => return,
            _ if common.starts_with(&workspace) => return,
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
        if *top != workspace {
            // The workspace is a mount, at whose edge git would stop looking upwards.
            self.env.entry("GIT_DISCOVERY_ACROSS_FILESYSTEM".into()).or_insert("1".into());
        }
        let mut grants = Vec::new();
        if !self.shows(top) {
            let above = workspace.ancestors().skip(1).take_while(|above| above.starts_with(top));
            let files = above.flat_map(|above| RULES.map(|name| above.join(name)));
            let files = files.chain([top.join(".git")]);
            let is_file = |path: &PathBuf| path.symlink_metadata().is_ok_and(|it| it.is_file());
            grants.extend(files.filter(is_file).map(|path| (path, Access::Read, false)));
            if !self.add_stand_ins(index) {
                access = Access::Read;
            }
        }
        for (path, access, is_dir) in grants.into_iter().chain([(common.clone(), access, true)]) {
            let origin = self.workspace.git.origin.clone();
            let grant = Grant { access, backing: Backing::Host, is_dir, executable: true, origin };
            if self.adds_something(&path, &grant) && !self.lets_write(&path) {
                self.grants.insert(path, grant);
            }
        }
    }

    fn add_stand_ins(&mut self, index: &Index) -> bool {
        let top = &index.top;
        let files = match index.open() {
            Ok(file) => Contents::read(&file, MAX_STAND_INS).map(|contents| contents.tracked),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some(Vec::new()),
            Err(_) => None,
        };
        let Some(files) = files else {
            self.warnings.push(format!(
                "git is read-only and sees no file outside the workspace, because the index is split or lists over {MAX_STAND_INS} files. Add `--read {}`",
                shell_word(top)
            ));
            return false;
        };
        let origin = Origin::Rule("only the workspace's part of the repository is shown");
        let (access, backing) = (Access::Read, Backing::Private);
        let grant = Grant { access, backing, is_dir: true, executable: false, origin };
        self.grants.insert(top.clone(), grant);
        let submodules = files.iter().filter(|file| file.mode == SUBMODULE);
        let pointers = submodules.map(|file| top.join(&file.path).join(".git"));
        let pointers = pointers.filter(|path| path.is_file()).collect();
        self.stand_ins = Some(StandIns { top: top.clone(), files, pointers });
        true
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
            // Git cannot tell whether a submodule beside the workspace has changed files.
            if let Some(StandIns { pointers, .. }) = &self.stand_ins
                && pointers.iter().any(|path| !self.shows(path))
            {
                settings.push(("diff", "ignoresubmodules", "dirty"));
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
        if let Ok(workspace) = self.workspace.root.strip_prefix(top)
            && self.stand_ins.is_some()
        {
            for (inner, outer) in workspace.ancestors().zip(workspace.ancestors().skip(1)) {
                let around = format!("{}/*", Patterns::literal(outer).trim_end_matches('/'));
                rules.extend([around, format!("!{}", Patterns::literal(inner))]);
            }
        }
        let hidden = self.covers().iter().filter(|(_, guard)| guard.kind == GuardKind::Hide);
        rules.extend(
            hidden.filter_map(|(path, _)| path.strip_prefix(top).ok()).map(Patterns::literal),
        );
        rules.iter().map(|rule| rule.replace('\n', "?") + "\n").collect()
    }
}
