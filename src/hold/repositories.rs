//! Repositories whose control files have no cover: those that the command makes, and those deep in the tree.
//!
//! Their hooks, and the settings that are not harmless, move to the review. While the command runs,
//! that is done only where the host's git enters unasked.

mod check;
mod ignored;
mod pointers;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sandbox_policy::plan::git::git_directories;
use sandbox_policy::plan::git::index::Index;

use super::Holds;
use crate::review::{Node, Stamp, Tree};

/// Git looks for no submodule in these parts of a git directory, and they are large.
const DATA: [&str; 6] = ["objects", "refs", "logs", "lfs", "hooks", "rr-cache"];
/// The checks go by path, and this leaves room for a hook's name below the kernel's 4,096 bytes.
const MAX_PATH: usize = 3584;
const TOO_LONG: &str = "a path below it is too long to check";

/// How the host's git comes to a repository.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Only if the user goes there.
    Apart,
    /// Likewise, below an ignored directory, where we do not know what it was like before the run.
    Unwatched,
    /// By itself, as to a submodule.
    Entered,
    /// Likewise, but only since this run. An earlier run may have made it in an ignored directory,
    /// so nothing in it is taken for the user's.
    NewlyEntered,
}

#[derive(Default)]
pub struct Survey {
    /// The directories in which the watch has seen a `.git` or a `HEAD`.
    pub found: BTreeSet<PathBuf>,
    /// Whether the command is known to have changed none of the host's files.
    is_traceless: bool,
    /// The text of each configuration file when it was last known to be the user's.
    users: BTreeMap<PathBuf, String>,
    /// The submodules in each index, when it was last read.
    gitlinks: BTreeMap<PathBuf, (Stamp, Vec<PathBuf>)>,
}

impl Holds<'_> {
    pub fn may_be_repository(&mut self, directory: &Path) {
        self.survey.found.insert(directory.into());
    }

    pub fn note_traceless(&mut self) {
        self.survey.is_traceless = true;
    }

    pub(super) fn check_repositories(&mut self, is_last: bool) {
        if !self.plan.checks_repositories() {
            return;
        }
        let known = self.plan.repositories();
        for (path, text) in &known.pointers {
            let result = self.keep_pointer(path, text);
            self.host.note(path, result);
        }
        if is_last {
            self.survey.gitlinks.clear();
        }
        let (entered, newly_entered) = self.find_entered();
        for git_dir in &entered {
            let is_new = newly_entered.iter().any(|it| git_dir.starts_with(it));
            self.check_repository(
                git_dir,
                if is_new { Reach::NewlyEntered } else { Reach::Entered },
                is_last,
            );
        }
        if is_last {
            // Also those at the top that git ignores.
            let top =
                std::fs::read_dir(&self.plan.workspace().root).into_iter().flatten().flatten();
            let top =
                top.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path());
            let tops = top
                .filter(|it| it.join(".git").symlink_metadata().is_ok())
                .chain(self.survey.found.clone());
            let (tops, mut done) = (Vec::from_iter(tops), entered);
            self.check_apart(&tops, Reach::Apart, &mut done);
            let tops = self.search_everywhere();
            self.check_apart(&tops, Reach::Unwatched, &mut done);
        }
    }

    fn check_apart(&mut self, tops: &[PathBuf], reach: Reach, done: &mut BTreeSet<PathBuf>) {
        for top in tops {
            self.check_pointer(&top.join(".git"), reach);
        }
        let mut found = Vec::from_iter(tops.iter().flat_map(|top| git_directories(top)));
        while let Some(git_dir) = found.pop() {
            if self.host.current().lets_write(&git_dir) && done.insert(git_dir.clone()) {
                found.extend(self.inner_git_directories(&git_dir));
                self.check_repository(&git_dir, reach, true);
            }
        }
    }

    /// The git directories that the host's git enters unasked, and the outermost of those that it
    /// did not enter before the run.
    fn find_entered(&mut self) -> (BTreeSet<PathBuf>, Vec<PathBuf>) {
        let (known, root) = (self.plan.repositories(), &self.plan.workspace().root);
        let mut usual = git_directories(root);
        usual.extend(known.gitlinks.iter().filter_map(|top| known.work_trees.get(top)).cloned());
        let is_usual = |git_dir: &PathBuf| usual.iter().any(|it| git_dir.starts_with(it));

        let (mut entered, mut newly_entered, mut seen) =
            (BTreeSet::new(), Vec::new(), BTreeSet::new());
        let mut git_dirs = Vec::from_iter(known.covered.iter().cloned());
        let mut tops =
            Vec::from_iter(known.work_trees.keys().chain([root]).map(|top| (top.clone(), false)));
        tops.extend(known.gitlinks.iter().map(|top| (top.clone(), true)));
        while let Some((top, is_gitlink)) = tops.pop() {
            if self.host.current().lets_write(&top) && seen.insert((top.clone(), is_gitlink)) {
                let is_new = is_gitlink && !known.gitlinks.contains(&top);
                let reach = if is_new { Reach::NewlyEntered } else { Reach::Entered };
                self.check_pointer(&top.join(".git"), reach);
                let found = git_directories(&top);
                if let Some(git_dir) = found.first() {
                    tops.extend(
                        self.new_gitlinks(&top, git_dir).into_iter().map(|top| (top, true)),
                    );
                }
                newly_entered
                    .extend(found.iter().filter(|it| is_gitlink && !is_usual(it)).cloned());
                git_dirs.extend(found);
            }
        }
        while let Some(git_dir) = git_dirs.pop() {
            if self.host.current().lets_write(&git_dir) && entered.insert(git_dir.clone()) {
                let inner = self.inner_git_directories(&git_dir);
                let leads_out = |it: &&PathBuf| !it.starts_with(&git_dir) && !is_usual(it);
                newly_entered.extend(inner.iter().filter(leads_out).cloned());
                git_dirs.extend(inner);
            }
        }
        (entered, newly_entered)
    }

    /// The submodules in the index of `top`, unless the plan has read that index as it is.
    fn new_gitlinks(&mut self, top: &Path, git_dir: &Path) -> Vec<PathBuf> {
        let index = Index::of(top, git_dir);
        let Ok(status) = rustix::fs::stat(&index.file) else { return Vec::new() };
        let (node, is_known) =
            (Node::from(status), self.plan.repositories().work_trees.contains_key(top));
        if is_known && !self.host.is_from_run(&node) && !index.file.is_symlink() {
            return Vec::new();
        }
        if self.survey.gitlinks.get(&index.file).is_none_or(|(stamp, _)| *stamp != node.stamp()) {
            let Some(entries) = index.read() else {
                let problem =
                    "git's index cannot be read, so it may name a repository that is not checked";
                self.host.note(&index.file, Err(problem.into()));
                return Vec::new();
            };
            let paths = entries.gitlinks().iter().map(|name| top.join(name)).collect();
            self.survey.gitlinks.insert(index.file.clone(), (node.stamp(), paths));
        }
        self.survey.gitlinks[&index.file].1.clone()
    }

    /// Whether what is at `path` has changed since the run began.
    pub fn is_from_run(&self, path: &Path) -> bool {
        Node::at(path).is_some_and(|node| self.host.is_from_run(&node))
    }

    /// Those of the submodules and linked worktrees. A submodule's name may have slashes.
    fn inner_git_directories(&mut self, git_dir: &Path) -> Vec<PathBuf> {
        let tops = ["worktrees", "modules"].map(|part| git_dir.join(part).canonicalize());
        let mut pending = Vec::from_iter(tops.into_iter().flatten().map(|top| (top, true)));
        let mut found = Vec::new();
        while let Some((directory, is_top)) = pending.pop() {
            if !self.host.current().lets_write(&directory)
                || self.host.current().cover_over(&directory).is_some()
            {
                continue;
            }
            if directory.as_os_str().len() > MAX_PATH {
                self.note_unsearched(&directory, TOO_LONG);
                continue;
            }
            let names = match Tree::open_up(&directory).and_then(|it| it.names()) {
                Ok(names) => names,
                Err(error) => {
                    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                        self.note_unsearched(&directory, error);
                    }
                    Vec::new()
                }
            };
            let own = git_directories(&directory);
            for name in names {
                let is_data = !own.is_empty()
                    && DATA.iter().chain(&["modules", "worktrees"]).any(|it| name == *it);
                let path = directory.join(name);
                if is_data || !path.is_dir() {
                    continue;
                }
                if path.is_symlink() {
                    found.extend(git_directories(&path));
                } else {
                    pending.push((path, false));
                }
            }
            // A later run could complete it, and would take it for the user's.
            let has = |name: &&str| directory.join(name).is_file();
            if !is_top && ["config", "config.worktree"].iter().any(has) {
                found.push(directory);
            }
            found.extend(own);
        }
        found
    }

    /// Fails the run. The command chose the length of `path`, so only its start is named.
    fn note_unsearched(&mut self, path: &Path, why: impl Display) {
        let mut start = PathBuf::new();
        let room = self.plan.workspace().root.as_os_str().len() + 256;
        for name in path {
            if start.as_os_str().len() > room {
                break;
            }
            start.push(name);
        }
        self.host.note(&start, Err(format!("it may hide a repository: {why}").into()));
    }
}
