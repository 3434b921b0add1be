//! Repositories whose control files have no cover: those that the command makes, and those deep in the tree.
//!
//! Their hooks, and the settings that are not harmless, move to the review. While the command runs,
//! that is done only where the host's git enters unasked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandbox_confine::Order;
use sandbox_policy::Plan;
use sandbox_policy::lower::HELD;
use sandbox_policy::plan::GuardKind;
use sandbox_policy::plan::git::config::{Changes, Config};
use sandbox_policy::plan::git::git_directories;
use sandbox_policy::plan::git::harmless::Verdict;
use sandbox_policy::plan::git::index::{Index, SUBMODULE};

use super::appeared::Allows;
use super::config::HeldConfig;
use super::host::Outcome;
use super::idle::Maker;
use super::{Holds, config};
use crate::review::{Kind, Node, Stamp, Tree, Version};

/// Git looks for no submodule in these parts of a git directory, and they are large.
const DATA: [&str; 6] = ["objects", "refs", "logs", "lfs", "hooks", "rr-cache"];
/// The lists of steps of an unfinished rebase or cherry-pick.
const TO_DO: [&str; 2] = ["rebase-merge/git-rebase-todo", "sequencer/todo"];
/// Options that an unfinished rebase or merge would go on with. A strategy names a program.
const STRATEGIES: [&str; 2] = ["rebase-merge/strategy", "rebase-apply/strategy"];

/// How the host's git comes to a repository.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Only if the user goes there.
    Apart,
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
    /// The text of each configuration file when it was last known to be the user's.
    users: BTreeMap<PathBuf, String>,
    /// The submodules in each index, when it was last read.
    gitlinks: BTreeMap<PathBuf, (Stamp, Vec<PathBuf>)>,
}

impl Holds<'_> {
    pub fn may_be_repository(&mut self, directory: &Path) {
        self.survey.found.insert(directory.into());
    }

    pub(super) fn check_repositories(&mut self, is_last: bool) {
        if !self.plan.checks_repositories() {
            return;
        }
        let known = self.plan.repositories();
        for (path, text) in &known.pointers {
            let result = self.check_pointer(path, text);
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
            let mut found = Vec::from_iter(tops.flat_map(|top| git_directories(&top)));
            let mut done = entered;
            while let Some(git_dir) = found.pop() {
                if self.plan.lets_write(&git_dir) && done.insert(git_dir.clone()) {
                    found.extend(inner_git_directories(self.plan, &git_dir));
                    self.check_repository(&git_dir, Reach::Apart, true);
                }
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
            if self.plan.lets_write(&top) && seen.insert((top.clone(), is_gitlink)) {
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
            if self.plan.lets_write(&git_dir) && entered.insert(git_dir.clone()) {
                let inner = inner_git_directories(self.plan, &git_dir);
                let leads_out = |it: &&PathBuf| !it.starts_with(&git_dir) && !is_usual(it);
                newly_entered.extend(inner.iter().filter(leads_out).cloned());
                git_dirs.extend(inner);
            }
        }
        (entered, newly_entered)
    }

    /// It may go with its worktree, but may not lead elsewhere.
    fn check_pointer(&mut self, path: &Path, text: &str) -> Outcome {
        let (now, before) =
            (Version::at(path)?, Version::File { mode: 0o644, contents: text.into() });
        if !matches!(now, Version::Absent) && now.contents() != before.contents() {
            self.host.take(path)?;
            self.host.write(path, &before)?;
            self.host.start_from_now(path);
        }
        Ok(())
    }

    /// The submodules in the index of `top`, unless the plan has read that index as it is.
    fn new_gitlinks(&mut self, top: &Path, git_dir: &Path) -> Vec<PathBuf> {
        let index =
            Index { file: git_dir.join("index"), top: top.into(), lists_closed_files: false };
        let Ok(status) = rustix::fs::stat(&index.file) else { return Vec::new() };
        let (node, is_known) =
            (Node::from(status), self.plan.repositories().work_trees.contains_key(top));
        if is_known && !self.host.is_from_run(&node) && !index.file.is_symlink() {
            return Vec::new();
        }
        if self.survey.gitlinks.get(&index.file).is_none_or(|(stamp, _)| *stamp != node.stamp()) {
            let Some(files) = index.entries() else {
                let problem =
                    "git's index cannot be read, so it may name a repository that is not checked";
                self.host.note(&index.file, Err(problem.into()));
                return Vec::new();
            };
            let gitlinks = files.iter().filter(|file| file.mode == SUBMODULE);
            let paths = gitlinks.map(|file| top.join(&file.path)).collect();
            self.survey.gitlinks.insert(index.file.clone(), (node.stamp(), paths));
        }
        self.survey.gitlinks[&index.file].1.clone()
    }

    fn check_repository(&mut self, git_dir: &Path, reach: Reach, is_last: bool) {
        let known = self.plan.repositories();
        if self.plan.cover_over(git_dir).is_some() {
            return;
        }
        if is_last {
            let result = self.check_unfinished(git_dir);
            self.host.note(git_dir, result);
        }
        let is_covered = known.covered.contains(git_dir);
        let is_unknown = !is_covered && !known.uncovered.contains_key(&git_dir.join("config"));
        let is_new = is_unknown || reach == Reach::NewlyEntered;
        // Old files count too then: the command may have moved them there.
        let is_moved_in = is_new && (reach != Reach::Apart || self.is_from_run(git_dir));
        for file in ["config", "config.worktree"].map(|name| git_dir.join(name)) {
            if is_moved_in || (self.plan.cover_over(&file).is_none() && self.is_from_run(&file)) {
                let result = self.check_config(&file, is_new, is_last);
                self.host.note(&file, result);
            }
        }
        if is_unknown
            && *git_dir == self.plan.workspace().root.join(".git")
            && git_dir.join("hooks").is_dir()
        {
            // The project's own, so the command gets them back.
            self.suspect(&git_dir.join("hooks"), GuardKind::Hold, Allows::Committed);
            if !is_last {
                return;
            }
        }
        // A linked worktree's directory that has lost its `commondir` is a repository of its own.
        if is_new || !is_covered || known.pointers.contains_key(&git_dir.join("commondir")) {
            let result = self.check_hooks(&git_dir.join("hooks"), is_moved_in);
            self.host.note(&git_dir.join("hooks"), result);
        }
    }

    /// Takes back what is not harmless. An address stays while the command may still fetch from it.
    pub(super) fn check_config(&mut self, path: &Path, is_new: bool, is_last: bool) -> Outcome {
        let version = Version::at(path)?;
        match self.host.maker(path) {
            Maker::User => drop(self.survey.users.insert(path.into(), config::text(&version)?)),
            Maker::Unknown => return Ok(()),
            Maker::Command => {}
        }
        let Ok(text) = config::text(&version) else { return self.host.take(path) };
        let before = self.plan.repositories().uncovered.get(path).filter(|_| !is_new);
        let before = &*self.survey.users.get(path).or(before).cloned().unwrap_or_default();
        let (old, now) = (Config::parse(before), Config::parse(&text));
        let mut changes = old.changes_to(&now);
        let verdicts = config::judge(&mut self.host, path, before, &now, &changes, is_new);
        for (key, verdict) in verdicts {
            if verdict == Verdict::Harmless || (verdict == Verdict::Redirects && !is_last) {
                changes.remove(&key);
            }
        }
        if changes.is_empty() && (text == before || Config::is_plain(&text)) {
            return Ok(());
        }
        let (mut base, mut edits) = (version, now.changes_to(&old));
        edits.retain(|key, _| changes.contains_key(key));
        if !Config::is_plain(&text) {
            // Written afresh from what we understood, so that git can read nothing else into it.
            (base, edits) =
                (Version::File { mode: 0o644, contents: before.into() }, old.changes_to(&now));
            edits.retain(|key, _| !changes.contains_key(key));
        }
        self.host.write(path, &config::edited(&base, &edits)?)?;
        if changes.is_empty() {
            return Ok(());
        }
        self.host.put_settings(path, |stored| stored.extend(changes.clone()))?;
        let is_projects = *path == self.plan.workspace().root.join(".git/config");
        if is_projects && !is_last && self.configs.iter().all(|config| config.path != path) {
            self.give_back_config(path, changes)?;
        }
        Ok(())
    }

    /// The command has made the project's repository, and keeps its settings as in an older one.
    fn give_back_config(&mut self, path: &Path, changes: Changes) -> Outcome {
        let Some(git) = &self.own.git else { return Ok(()) };
        let (mut config, copy) = HeldConfig::new(path, self.configs.len(), changes)?;
        copy.create(git, &config.name)?;
        self.own.write(path, &Version::Link(Path::new(HELD).join("git").join(&config.name)))?;
        config.is_new = true;
        self.configs.push(config);
        self.orders.push((Order::Cover(path.into(), GuardKind::Hold), None));
        Ok(())
    }

    fn check_hooks(&mut self, hooks: &Path, is_moved_in: bool) -> Outcome {
        let Some(node) = Node::at(hooks) else { return Ok(()) };
        if !node.is_dir() {
            let must_go = node.kind == Kind::Link && (is_moved_in || self.host.is_from_run(&node));
            return if must_go { self.host.take(hooks) } else { Ok(()) };
        }
        let is_moved_in =
            is_moved_in || (self.host.is_from_run(&node) && node.changed != node.modified);
        for name in Tree::open_up(hooks)?.names()? {
            let path = hooks.join(name);
            if path.extension().is_none_or(|it| it != "sample")
                && (is_moved_in || self.is_from_run(&path))
                && self.host.maker(&path) == Maker::Command
            {
                self.host.take(&path)?;
            }
        }
        Ok(())
    }

    /// `git rebase --continue` would run the programs that these name.
    fn check_unfinished(&mut self, git_dir: &Path) -> Outcome {
        for name in TO_DO.into_iter().chain(STRATEGIES).chain(["sequencer/opts"]) {
            let path = git_dir.join(name);
            let directory = path.parent().unwrap_or(git_dir);
            if !self.is_from_run(directory) && !self.is_from_run(&path) {
                continue;
            }
            if directory.is_symlink() {
                self.host.take(directory)?;
                continue;
            }
            let version = Version::at(&path)?;
            let Ok(text) = config::text(&version) else { return self.host.take(&path) };
            let names_program = |line: &&str| match line.split_whitespace().next() {
                Some(word) if STRATEGIES.contains(&name) => !["ort", "recursive"].contains(&word),
                Some(word) => {
                    ["x", "exec"].contains(&word) || word.split('=').next() == Some("strategy")
                }
                None => false,
            };
            if text.lines().any(|line| names_program(&line))
                && self.host.maker(&path) != Maker::User
            {
                let kept = text.split_inclusive('\n').filter(|line| !names_program(line));
                self.host.put(&path, &version)?;
                self.host.write(
                    &path,
                    &Version::File { mode: 0o644, contents: kept.collect::<String>().into() },
                )?;
                self.host.start_from_now(&path);
            }
        }
        Ok(())
    }

    /// Whether what is at `path` has changed since the run began.
    pub fn is_from_run(&self, path: &Path) -> bool {
        Node::at(path).is_some_and(|node| self.host.is_from_run(&node))
    }
}

/// Those of the submodules and linked worktrees.
fn inner_git_directories(plan: &Plan, git_dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for part in ["worktrees", "modules"] {
        find_git_directories(plan, &git_dir.join(part), &mut found, 0);
    }
    found
}

/// Adds the git directories below `directory`. A submodule's name may have slashes.
fn find_git_directories(plan: &Plan, directory: &Path, found: &mut Vec<PathBuf>, depth: usize) {
    let Ok(directory) = directory.canonicalize() else { return };
    if !plan.lets_write(&directory) || plan.cover_over(&directory).is_some() {
        return;
    }
    let own = git_directories(&directory);
    let names = Tree::open_up(&directory).and_then(|it| it.names()).unwrap_or_default();
    for name in names {
        let is_data =
            !own.is_empty() && DATA.iter().chain(&["modules", "worktrees"]).any(|it| name == *it);
        let path = directory.join(name);
        if is_data || !path.is_dir() {
            continue;
        }
        if path.is_symlink() || depth == 64 {
            found.extend(git_directories(&path));
        } else {
            find_git_directories(plan, &path, found, depth + 1);
        }
    }
    // A later run could complete it, and would take it for the user's.
    if depth > 0 && ["config", "config.worktree"].iter().any(|name| directory.join(name).is_file())
    {
        found.push(directory);
    }
    found.extend(own);
}
