//! Keeps the command from planting programs that git would later run outside the sandbox.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sandbox_guard::pattern::Patterns;
use sandbox_log::text::plain_path;

use super::config::Config;
use super::inspect::{closed_by_owner, entry, existing, subdirectories};
use super::repository::{Repository, is_bare, named_in, work_tree};
use crate::plan::walk::PatternList;
use crate::plan::{Guard, GuardKind, Planner};
use crate::{Error, Git};

/// The entries of a git directory that name programs, or other directories that can.
const CONTROL: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];
/// The same for a linked worktree's directory, and its proof of which work tree it belongs to.
const WORKTREE_CONTROL: [&str; 3] = ["config.worktree", "commondir", "gitdir"];
/// How deep submodules are followed. Below that, their directory is protected whole.
const MAX_DEPTH: usize = 32;
const MAX_INCLUDES: usize = 256;

impl Planner {
    /// Guards `own`, the workspace's repository, and those at or just below each writable grant.
    pub(super) fn guard_repositories(&mut self, own: Option<&Repository>) -> Result<(), Error> {
        let workspace = self.workspace.root.clone();
        if let Some(own) = own {
            self.guard_repository(own)?;
            if own.top != workspace {
                // Git would take a new repository here for the user's.
                self.protect(&workspace, vec!["/.git".into(), "/HEAD".into()])?;
            }
        }
        let is_own = |path: &Path| own.is_some_and(|own| path == own.top || path == own.common);
        let roots: Vec<_> = (self.grants.iter())
            .filter(|(path, grant)| **path == workspace || grant.is_writable_host() && grant.is_dir)
            .map(|(path, _)| path.clone())
            .collect();
        for root in roots {
            if self.cover_over(&root).is_some() {
                continue;
            }
            let listed = self.walks.iter().find(|walk| walk.root == root);
            let below = match listed.and_then(|walk| walk.subdirectories.clone()) {
                Some(below) => below,
                None => subdirectories(&root)?,
            };
            // A git directory in there is found through its work tree.
            let below = below.into_iter().filter(|path| !path.ends_with(".git"));
            for directory in [root].into_iter().chain(below).filter(|path| !is_own(path)) {
                self.guard_if_repository(&directory)?;
            }
        }
        Ok(())
    }

    fn guard_if_repository(&mut self, directory: &Path) -> Result<(), Error> {
        let dot_git = directory.join(".git");
        if self.covers().contains_key(&dot_git) {
            return Ok(());
        }
        let found = match dot_git.symlink_metadata() {
            Ok(found) => Some(found),
            // An earlier run may have closed a repository, for this one to open it again.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return match closed_by_owner(&dot_git) {
                    Some(closed) => self.guard_path(&closed, self.git_guard()),
                    None => Ok(()),
                };
            }
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(_) => entry(&dot_git)?,
        };
        match found {
            Some(found) => match Repository::with_entry(directory, &found)? {
                Some(repository) => self.guard_repository(&repository),
                // A pointer that leads nowhere must not be made to lead somewhere.
                None => self.protect_if_present(&dot_git),
            },
            None if is_bare(directory)? => self.guard_bare(directory),
            None => Ok(()),
        }
    }

    fn guard_bare(&mut self, git_dir: &Path) -> Result<(), Error> {
        let config = Config::read(&git_dir.join("config"))?;
        let patterns = self.control_patterns(git_dir, git_dir, &config, 0)?;
        self.protect(git_dir, patterns)
    }

    fn guard_repository(&mut self, repository: &Repository) -> Result<(), Error> {
        let Repository { top, common, config, .. } = repository;
        if let Some(error) = &repository.config_error {
            return Err(error.clone());
        }
        // With the repository damaged, git would take a `HEAD` at the top for the sign of a bare one.
        let mut at_top = vec![String::from("/HEAD")];
        if *common == top.join(".git") {
            at_top.extend(self.control_patterns(top, common, config, 0)?);
        } else {
            at_top.push("/.git".into());
            if self.is_changeable(common) && (repository.is_confirmed || is_bare(common)?) {
                self.guard_bare(common)?;
            }
        }
        self.protect_hooks_path(top, config)?;
        self.protect(top, at_top)
    }

    /// Patterns from `root` for what must not change in `git_dir`. What lies elsewhere is guarded at once.
    fn control_patterns(
        &mut self,
        root: &Path,
        git_dir: &Path,
        config: &Config,
        depth: usize,
    ) -> Result<Vec<String>, Error> {
        if *self.workspace.git == Git::ReadOnly {
            self.guard_path(git_dir, self.git_guard())?;
        }
        let mut patterns = CONTROL.map(|name| pattern(root, &git_dir.join(name))).to_vec();
        self.protect_includes(git_dir, config, &mut Vec::new())?;
        for worktree in subdirectories(&git_dir.join("worktrees"))? {
            patterns.extend(WORKTREE_CONTROL.map(|name| pattern(root, &worktree.join(name))));
            match named_in(&worktree.join("gitdir"), "")?.filter(|it| it.ends_with(".git")) {
                Some(pointer) if self.shows(&pointer) => self.protect_if_present(&pointer)?,
                // Git would prune a worktree of which it finds no trace.
                Some(pointer) => drop(self.links.insert(pointer, "outside-the-sandbox".into())),
                None => {}
            }
            if entry(&worktree.join("modules"))?.is_some() {
                patterns.extend(self.module_patterns(root, &worktree.join("modules"), depth)?);
            }
        }
        patterns.extend(self.module_patterns(root, &git_dir.join("modules"), depth)?);
        Ok(patterns)
    }

    /// Git adopts whatever it finds in a submodule's place, so nothing new may appear in `directory`.
    fn module_patterns(
        &mut self,
        root: &Path,
        directory: &Path,
        depth: usize,
    ) -> Result<Vec<String>, Error> {
        let modules = if depth < MAX_DEPTH { subdirectories(directory)? } else { Vec::new() };
        if modules.is_empty() {
            return Ok(vec![pattern(root, directory)]);
        }
        let mut patterns = vec![pattern(root, directory) + "/*"];
        for module in modules {
            patterns.push(format!("!{}", pattern(root, &module)));
            if entry(&module.join("config"))?.is_none_or(|config| config.is_dir()) {
                // A part of a name with slashes.
                patterns.extend(self.module_patterns(root, &module, depth + 1)?);
                continue;
            }
            let config = Config::read(&module.join("config"))?;
            patterns.extend(self.control_patterns(root, &module, &config, depth + 1)?);
            if let Some(top) = work_tree(&module, &config)? {
                self.protect_if_present(&top.join(".git"))?;
                self.protect_hooks_path(&top, &config)?;
            }
        }
        Ok(patterns)
    }

    /// `seen` holds the files that have been followed, since includes can form a cycle.
    fn protect_includes(
        &mut self,
        from: &Path,
        config: &Config,
        seen: &mut Vec<PathBuf>,
    ) -> Result<(), Error> {
        for setting in config.0.iter().filter(|setting| setting.is_include()) {
            let file = self.configured_path(from, &setting.value);
            self.guard_path(&file, self.git_guard())?;
            let Some(real) = existing(&file)?.filter(|real| !seen.contains(real)) else { continue };
            if seen.len() == MAX_INCLUDES {
                let from = plain_path(from);
                return Err(Error::new(format!(
                    "git's configuration in {from} includes over {MAX_INCLUDES} files; merge some"
                )));
            }
            seen.push(real);
            self.protect_includes(&file.with_file_name(""), &Config::read(&file)?, seen)?;
        }
        Ok(())
    }

    fn protect_hooks_path(&mut self, top: &Path, config: &Config) -> Result<(), Error> {
        let Some(hooks) = config.get("core", "hookspath") else { return Ok(()) };
        let hooks = self.configured_path(top, hooks);
        if self.workspace.root.starts_with(&hooks) {
            let hooks = plain_path(hooks);
            self.warnings
                .push(format!("git takes its hooks from {hooks}, so they are not protected"));
            return Ok(());
        }
        self.guard_path(&hooks, self.git_guard())
    }

    fn protect_if_present(&mut self, path: &Path) -> Result<(), Error> {
        if entry(path)?.is_some_and(|entry| !entry.is_dir()) {
            self.guard_path(path, self.git_guard())?;
        }
        Ok(())
    }

    fn protect(&mut self, root: &Path, patterns: Vec<String>) -> Result<(), Error> {
        let origin = &self.workspace.git.origin;
        let patterns: Vec<_> = patterns.into_iter().map(|text| origin.with(text)).collect();
        self.guard_matches(root, vec![PatternList::new(root, GuardKind::Protect, &patterns)?])
    }

    fn git_guard(&self) -> Guard {
        Guard { kind: GuardKind::Protect, origin: self.workspace.git.origin.clone() }
    }

    /// Whether the command can change `path`, by itself or through the RPC.
    fn is_changeable(&self, path: &Path) -> bool {
        self.lets_write(path) || path.starts_with(&self.workspace.root)
    }
}

fn pattern(root: &Path, path: &Path) -> String {
    Patterns::literal(path.strip_prefix(root).unwrap_or(path))
}
