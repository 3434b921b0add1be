//! Keeps the command from planting programs that git would later run outside the sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use sandbox_confine::masks::read_small;
use sandbox_guard::pattern::Patterns;
use sandbox_sys::handle::locate;

use super::index::Index;
use super::inspect::{closed_by_owner, entries, entry, existing, read_if_present, subdirectories};
use super::repository::{
    Repository, git_directories, is_bare, is_sample_hook, named_in, work_tree,
};
use crate::plan::planner::MAX_SETTINGS;
use crate::plan::walk::PatternList;
use crate::plan::{Guard, GuardKind, Planner, Purpose};
use crate::{Error, Git};

/// The entries of a git directory that name programs.
const HELD: [&str; 3] = ["config", "config.worktree", "hooks"];
/// Those that lead to another configuration, or define a remote in an old way.
const PROTECTED: [&str; 3] = ["commondir", "remotes", "branches"];
/// For a linked worktree's directory: its way to the main one, and to its work tree.
const WORKTREE_PROTECTED: [&str; 2] = ["commondir", "gitdir"];
/// How deep submodules are followed. Below that, their directory is protected whole.
const MAX_DEPTH: usize = 32;

/// The repositories that exist when a run starts.
#[derive(Debug, Clone, Default)]
pub struct Repositories {
    /// The git directories whose control files have covers.
    pub covered: BTreeSet<PathBuf>,
    /// Their work trees, each with its git directory.
    pub work_trees: BTreeMap<PathBuf, PathBuf>,
    /// Where their indexes have a submodule, checked out or not.
    pub gitlinks: BTreeSet<PathBuf>,
    /// The text of the configuration files of those that lie too deep for a cover.
    pub uncovered: BTreeMap<PathBuf, String>,
    /// For a linked worktree that the command may remove, the files that lead git to its
    /// configuration, with their text.
    pub pointers: BTreeMap<PathBuf, String>,
    /// The `.git` files that lie too deep for a cover, byte for byte.
    pub deep_pointers: BTreeMap<PathBuf, Vec<u8>>,
    /// The held files that are merged setting by setting.
    pub configs: BTreeSet<PathBuf>,
}

/// Patterns from one root.
#[derive(Default)]
struct Control {
    held: Vec<String>,
    protected: Vec<String>,
    /// Only for the judge. A run may add to these, and what it adds is checked.
    checked: Vec<String>,
}

impl Planner {
    /// Guards `own`, the workspace's repository, and those at or just below each writable grant.
    pub(super) fn guard_repositories(&mut self, own: Option<&Repository>) -> Result<(), Error> {
        let workspace = self.workspace.root.clone();
        if let Some(own) = own {
            self.guard_repository(own)?;
            if own.top != workspace {
                // Git would take a new repository here for the user's.
                let protected = vec!["/.git".into(), "/HEAD".into()];
                self.guard_control(&workspace, Control { protected, ..Control::default() })?;
            }
        }
        let is_own = |path: &Path| own.is_some_and(|own| path == own.top || path == own.common);
        let roots: Vec<_> = (self.grants.iter())
            .filter(|(path, grant)| **path == workspace || grant.is_writable_host() && grant.is_dir)
            .map(|(path, _)| path.clone())
            .collect();
        let (mut clones, is_project) = (Vec::new(), own.is_some_and(|own| own.top == workspace));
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
                let is_inside = is_project && directory.parent() == Some(&workspace);
                if is_inside && self.purpose == Purpose::Run && is_plain_clone(&directory) {
                    clones.push(directory);
                } else {
                    self.guard_if_repository(&directory)?;
                }
            }
        }
        self.guard_gitlinks()?;
        self.note_uncovered(clones);
        Ok(())
    }

    /// `git status` enters these, however deep they lie.
    fn guard_gitlinks(&mut self) -> Result<(), Error> {
        let mut done = BTreeSet::new();
        while self.purpose == Purpose::Run
            && let Some((top, git_dir)) =
                self.repositories.work_trees.iter().find(|(top, _)| !done.contains(*top))
        {
            let index = Index::of(top, git_dir);
            let gitlinks = if *top == self.workspace.root {
                self.staged_files().gitlinks()
            } else if self.lets_write(top) {
                index.read().unwrap_or_default().gitlinks()
            } else {
                Vec::new()
            };
            for path in gitlinks.iter().map(|name| index.top.join(name)) {
                if self.lets_write(&path) && existing(&path)?.as_ref() == Some(&path) {
                    self.guard_if_repository(&path)?;
                }
                self.repositories.gitlinks.insert(path);
            }
            done.insert(index.top);
        }
        Ok(())
    }

    /// A cover would keep these from being removed, so what changes in them is taken back instead.
    fn note_uncovered(&mut self, mut tops: Vec<PathBuf>) {
        tops.extend(self.walks.iter().flat_map(|walk| walk.repositories.clone()));
        for top in tops {
            let pointer = top.join(".git");
            // Without a record, any change to its inode counts as a new pointer.
            if let Ok(bytes) = locate(CWD, &pointer).and_then(|it| read_small(it.as_fd()))
                && bytes.len() <= libc::PATH_MAX as usize
            {
                self.repositories.deep_pointers.insert(pointer, bytes);
            }
            for git_dir in git_directories(&top) {
                if self.repositories.covered.contains(&git_dir) || !self.is_changeable(&git_dir) {
                    continue;
                }
                for file in ["config", "config.worktree"].map(|name| git_dir.join(name)) {
                    // What cannot be read now counts as new if it changes.
                    let Ok(text) = read_if_present(&file, MAX_SETTINGS) else { continue };
                    let guarded = self.guard_config(&file, false);
                    if guarded.and_then(|hooks| self.hold_hooks_paths(&top, &hooks)).is_ok() {
                        self.repositories.uncovered.insert(file, text);
                    }
                }
            }
        }
    }

    fn guard_if_repository(&mut self, directory: &Path) -> Result<(), Error> {
        let dot_git = directory.join(".git");
        if self.covers().contains_key(&dot_git)
            || self.repositories.work_trees.contains_key(directory)
        {
            return Ok(());
        }
        let found = match dot_git.symlink_metadata() {
            Ok(found) => Some(found),
            // An earlier run may have closed a repository, for this one to open it again.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return match closed_by_owner(&dot_git) {
                    Some(closed) => self.guard_path(&closed, self.git_guard(GuardKind::Protect)),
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
                None => self.guard_pointer(&dot_git),
            },
            None if is_bare(directory)? => self.guard_bare(directory),
            None => Ok(()),
        }
    }

    fn guard_bare(&mut self, git_dir: &Path) -> Result<(), Error> {
        if self.repositories.covered.contains(git_dir) {
            return Ok(());
        }
        let mut control = Control::default();
        self.add_control(&mut control, git_dir, git_dir, None, 0)?;
        self.guard_control(git_dir, control)
    }

    fn guard_repository(&mut self, repository: &Repository) -> Result<(), Error> {
        let Repository { top, git_dir, common, .. } = repository;
        if let Some(error) = &repository.config_error {
            return Err(error.clone());
        }
        // With the repository damaged, git would take a `HEAD` at the top for the sign of a bare one.
        let mut control = Control { protected: vec!["/HEAD".into()], ..Control::default() };
        if *common == top.join(".git") {
            self.add_control(&mut control, top, common, Some(top), 0)?;
        } else {
            self.guard_pointer(&top.join(".git"))?;
            if self.is_changeable(common) && (repository.is_confirmed || is_bare(common)?) {
                self.guard_bare(common)?;
            }
            let mut hooks = self.guard_config(&common.join("config"), true)?;
            hooks.extend(self.guard_config(&git_dir.join("config.worktree"), true)?);
            self.hold_hooks_paths(top, &hooks)?;
            self.repositories.work_trees.insert(top.clone(), git_dir.clone());
        }
        self.guard_control(top, control)
    }

    /// Adds patterns from `root` for the control files of `git_dir`. What lies elsewhere is guarded at once.
    fn add_control(
        &mut self,
        control: &mut Control,
        root: &Path,
        git_dir: &Path,
        top: Option<&Path>,
        depth: usize,
    ) -> Result<(), Error> {
        if *self.workspace.git == Git::ReadOnly {
            self.guard_path(git_dir, self.git_guard(GuardKind::Protect))?;
        }
        self.repositories.covered.insert(git_dir.into());
        control.held.extend(HELD.map(|name| pattern(root, &git_dir.join(name))));
        for name in PROTECTED {
            // Git makes the directory `branches` itself, and leaves it empty.
            let inside = if name == "commondir" { "" } else { "/*" };
            control.protected.push(pattern(root, &git_dir.join(name)) + inside);
        }
        self.hold_linked_hooks(&git_dir.join("hooks"))?;
        if self.purpose == Purpose::Run && self.lets_write(git_dir) {
            self.holds.mount_points.push(git_dir.join("hooks"));
        }
        let shared = self.guard_config(&git_dir.join("config"), true)?;
        let own = self.guard_config(&git_dir.join("config.worktree"), true)?;
        self.hold_hooks_paths(top.unwrap_or(git_dir), &[&shared[..], &own].concat())?;
        if let Some(top) = top {
            self.repositories.work_trees.insert(top.into(), git_dir.into());
        }

        for worktree in subdirectories(&git_dir.join("worktrees"))? {
            self.add_worktree(control, root, &worktree, &shared)?;
            if entry(&worktree.join("modules"))?.is_some() {
                self.add_modules(control, root, &worktree.join("modules"), depth)?;
            }
        }
        self.add_modules(control, root, &git_dir.join("modules"), depth)
    }

    /// `worktree` is a linked worktree's directory, and `hooks_paths` are those of the main one.
    fn add_worktree(
        &mut self,
        control: &mut Control,
        root: &Path,
        worktree: &Path,
        hooks_paths: &[String],
    ) -> Result<(), Error> {
        let pointer = named_in(&worktree.join("gitdir"), "")?.filter(|it| it.ends_with(".git"));
        let top = pointer.as_ref().and_then(|it| it.parent()).filter(|top| self.shows(top));
        let is_removable = top.is_some_and(|top| self.can_be_removed(top));
        let own = self.guard_config(&worktree.join("config.worktree"), !is_removable)?;
        if let Some(top) = top {
            self.hold_hooks_paths(top, &[hooks_paths, &own].concat())?;
            self.repositories.work_trees.insert(top.into(), worktree.into());
        }
        self.repositories.covered.insert(worktree.into());
        let names = WORKTREE_PROTECTED.map(|name| pattern(root, &worktree.join(name)));
        let config = worktree.join("config.worktree");
        match (&pointer, top) {
            (Some(pointer), _) if is_removable => {
                for file in [pointer.clone(), worktree.join("commondir")] {
                    let text = read_if_present(&file, MAX_SETTINGS)?;
                    let guard = self.git_guard(GuardKind::Hold);
                    self.guards.add_path(file.clone(), guard);
                    self.repositories.pointers.insert(file, text);
                }
                let text = read_if_present(&config, MAX_SETTINGS)?;
                control.checked.extend([names[1].clone(), pattern(root, &config)]);
                self.repositories.uncovered.insert(config, text);
            }
            _ => {
                control.protected.extend(names);
                control.held.push(pattern(root, &config));
                match (pointer.clone(), top) {
                    (Some(pointer), Some(_)) => self.guard_pointer(&pointer)?,
                    // Git would prune a worktree of which it finds no trace.
                    (Some(pointer), None) => {
                        drop(self.links.insert(pointer, "outside-the-sandbox".into()))
                    }
                    (None, _) => {}
                }
            }
        }
        Ok(())
    }

    /// Covers would make `git worktree remove` fail half way, so changes are taken back instead.
    fn can_be_removed(&self, top: &Path) -> bool {
        self.purpose == Purpose::Run
            && self.lets_write(top)
            && !self.grants.has_below(top)
            && !self.grants.contains_key(top)
    }

    /// Git adopts whatever it finds in a submodule's place, so what is new in `directory` matters.
    fn add_modules(
        &mut self,
        control: &mut Control,
        root: &Path,
        directory: &Path,
        depth: usize,
    ) -> Result<(), Error> {
        if depth >= MAX_DEPTH {
            control.protected.push(pattern(root, directory));
            return Ok(());
        }
        let modules = subdirectories(directory)?;
        control.checked.push(pattern(root, directory) + if modules.is_empty() { "" } else { "/*" });
        for module in modules {
            control.checked.push(format!("!{}", pattern(root, &module)));
            if entry(&module.join("config"))?.is_none_or(|config| config.is_dir()) {
                // A part of a name with slashes.
                self.add_modules(control, root, &module, depth + 1)?;
                continue;
            }
            let top = work_tree(&module)?;
            self.add_control(control, root, &module, top.as_deref(), depth + 1)?;
            if let Some(top) = top {
                self.guard_pointer(&top.join(".git"))?;
            }
        }
        Ok(())
    }

    /// A `.git` that is a file or a link. `git submodule update` writes the file again as it is.
    fn guard_pointer(&mut self, path: &Path) -> Result<(), Error> {
        match entry(path)? {
            Some(found) if found.is_file() => {
                self.guard_path(path, self.git_guard(GuardKind::Hold))
            }
            Some(found) if !found.is_dir() => {
                self.guard_existing(path.into(), self.git_guard(GuardKind::Protect));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn guard_control(&mut self, root: &Path, control: Control) -> Result<(), Error> {
        let origin = self.workspace.git.origin.clone();
        let list = |kind, patterns: Vec<String>| {
            let patterns = Vec::from_iter(patterns.into_iter().map(|text| origin.with(text)));
            PatternList::new(root, kind, &patterns)
        };
        let mut lists = vec![
            list(GuardKind::Protect, control.protected)?,
            list(GuardKind::Hold, control.held)?,
        ];
        if self.purpose == Purpose::Run {
            self.guards.add_rules(list(GuardKind::Hold, control.checked)?.rules);
        } else {
            lists.push(list(GuardKind::Protect, control.checked)?);
        }
        self.guard_matches(root, lists)
    }

    pub(super) fn git_guard(&self, kind: GuardKind) -> Guard {
        Guard { kind, origin: self.workspace.git.origin.clone() }
    }

    /// Whether the command can change `path`, by itself or through the RPC.
    pub(super) fn is_changeable(&self, path: &Path) -> bool {
        self.lets_write(path) || path.starts_with(&self.workspace.root)
    }
}

/// Whether `top` is a repository with no hook, so that a run can destroy nothing of the user's set-up.
fn is_plain_clone(top: &Path) -> bool {
    top.join(".git").symlink_metadata().is_ok_and(|it| it.is_dir())
        && entries(&top.join(".git/hooks"), |_| true)
            .is_ok_and(|hooks| hooks.iter().all(|hook| is_sample_hook(hook)))
}

fn pattern(root: &Path, path: &Path) -> String {
    Patterns::literal(path.strip_prefix(root).unwrap_or(path))
}
