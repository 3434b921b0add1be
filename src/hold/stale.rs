//! Git cannot replace a single covered file when it switches to another commit. Inside, a filter
//! keeps the stale file out of every commit. Once the run is over, the host's catches up if it can.

use std::path::{Path, PathBuf};

use sandbox_policy::Plan;
use sandbox_policy::plan::GuardKind;
use sandbox_policy::plan::git::GIT_LOG;
use sandbox_policy::plan::git::history::is_blob;
use sandbox_policy::plan::git::index::{Index, Tracked};

use super::Holds;
use crate::review::{Node, Version};

impl Holds<'_> {
    /// Notes the files that git says it could not replace, and empties its trace.
    pub(super) fn read_git_log(&mut self) {
        let Some((git, index)) = self.own.git.as_ref().zip(self.plan.git_index()) else { return };
        let Ok(version) = Version::read(git, GIT_LOG.as_ref()) else { return };
        for line in String::from_utf8_lossy(version.contents().unwrap_or_default()).lines() {
            if line.starts_with("error unable to unlink")
                && let Some(path) = line.split('\'').nth(1).map(|name| index.top.join(name))
                && self.plan.covers().contains_key(&path)
            {
                self.busy.insert(path);
            }
        }
        // At worst it is read again.
        let _ = git.remove(GIT_LOG.as_ref());
    }

    /// Returns the files that are still not what git has staged, and those that are now.
    pub(super) fn settle_stale_files(&mut self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let plan = self.plan;
        let Some(index) = plan.git_index().filter(|_| self.has_mounts) else {
            return Default::default();
        };
        if Node::at(&index.file).is_none_or(|node| !self.host.is_from_run(&node)) {
            return Default::default();
        }
        let (mut stale, mut renewed, mut entries) = (Vec::new(), Vec::new(), None);
        for (path, guard) in plan.covers() {
            let Some(before) = plan.staged(path) else { continue };
            let Some(all) = entries.get_or_insert_with(|| index.entries()) else { break };
            let now = all.iter().find(|file| file.path == before.path);
            let Ok(hosts) = Version::at(path) else { continue };
            let is_hosts =
                |file: &Tracked| hosts.as_blob().is_some_and(|it| is_blob(&file.object, it.1));
            if now.is_some_and(|now| now.object == before.object || is_hosts(now))
                || self.host.has_touched(path)
            {
                continue;
            }
            let staged = match now {
                Some(now) => self.host.committed(path, now),
                // After `git rm --cached` the file is meant to stay.
                None => Some(Version::Absent).filter(|_| !self.host.is_at_head(path)),
            };
            let can_follow = guard.kind == GuardKind::Hold
                && is_hosts(before)
                && self.host.was_committed(path, &hosts);
            if can_follow && staged.is_some_and(|it| self.host.write(path, &it).is_ok()) {
                renewed.push(path.clone());
            } else {
                stale.push(path.clone());
            }
        }
        (stale, renewed)
    }
}

/// Whether git no longer lists the file at `path`.
pub fn has_left_index(plan: &Plan, path: &Path) -> bool {
    let mut work_trees = plan.repositories().work_trees.iter();
    let Some((top, git_dir)) = work_trees.rfind(|(top, _)| path.starts_with(top)) else {
        return false;
    };
    let index = Index { file: git_dir.join("index"), top: top.clone(), lists_closed_files: false };
    index.entries().is_some_and(|files| files.iter().all(|file| top.join(&file.path) != path))
}
