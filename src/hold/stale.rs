//! Git cannot replace a single covered file when it switches to another commit. Inside, a filter
//! keeps the stale file out of every commit, and a held one then catches up if it can.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandbox_policy::Plan;
use sandbox_policy::plan::GuardKind;
use sandbox_policy::plan::git::history::is_blob;
use sandbox_policy::plan::git::index::{Index, Tracked};
use sandbox_policy::plan::git::{GIT_LOG, git_directories};

use super::{Holds, Summary};
use crate::review::{Node, Stamp, Version};

/// The size from which git's trace starts anew.
const MAX_LOG: usize = 64 << 10;

#[derive(Default)]
pub struct Staleness {
    /// The index, when it was last read.
    index: Option<Stamp>,
    /// What it had for each covered file when the host's was last up to date, if not as at the start.
    followed: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// The files that git has failed to replace, that are behind the index now, and that have caught up.
    busy: BTreeSet<PathBuf>,
    behind: BTreeSet<PathBuf>,
    renewed: BTreeSet<PathBuf>,
}

impl Holds<'_> {
    /// Notes the files that git says it could not replace.
    pub(super) fn read_git_log(&mut self) {
        let Some((git, index)) = self.own.git.as_ref().zip(self.plan.git_index()) else { return };
        let Ok(version) = Version::read(git, GIT_LOG.as_ref()) else { return };
        for line in String::from_utf8_lossy(version.contents().unwrap_or_default()).lines() {
            if line.starts_with("error unable to unlink")
                && let Some(path) = line.split('\'').nth(1).map(|name| index.top.join(name))
                && self.plan.covers().contains_key(&path)
            {
                self.staleness.busy.insert(path);
            }
        }
        // Seldom, since what a running git writes afterwards is lost.
        if version.contents().is_none_or(|text| text.len() > MAX_LOG) {
            let _ = git.remove(GIT_LOG.as_ref());
        }
    }

    pub(super) fn renew_stale_files(&mut self) {
        let plan = self.plan;
        let Some(index) = plan.git_index() else { return };
        let stamp =
            Node::at(&index.file).filter(|node| self.host.is_from_run(node)).map(|it| it.stamp());
        if std::mem::replace(&mut self.staleness.index, stamp) == stamp {
            return;
        }
        let mut entries = None;
        for (path, guard) in plan.covers() {
            let Some(first) = plan.staged(path) else { continue };
            let Some(all) = entries.get_or_insert_with(|| index.entries()) else { break };
            let Ok(hosts) = Version::at(path) else { continue };
            let now = all.iter().find(|file| file.path == first.path);
            let object = now.map(|now| now.object.clone());
            let before =
                self.staleness.followed.get(path).cloned().unwrap_or(Some(first.object.clone()));
            self.staleness.behind.remove(path);
            if object == before || self.host.has_touched(path) {
                continue;
            }
            if !is_staged(now.map(|now| &*now.object), &hosts) {
                let staged = match now {
                    Some(now) => self.host.committed(path, now),
                    // After `git rm --cached` the file is meant to stay.
                    None => Some(Version::Absent).filter(|_| !self.host.is_at_head(path)),
                };
                let can_follow = guard.kind == GuardKind::Hold
                    && is_staged(before.as_deref(), &hosts)
                    && (before.is_none() || self.host.was_committed(path, &hosts));
                if !(can_follow && staged.is_some_and(|it| self.host.write(path, &it).is_ok())) {
                    self.staleness.behind.insert(path.clone());
                    continue;
                }
                self.staleness.renewed.insert(path.clone());
            }
            self.staleness.followed.insert(path.clone(), object);
        }
    }

    /// Adds what the user must know before the next commit.
    pub(super) fn sum_up_git(&mut self, summary: &mut Summary) {
        let Staleness { busy, behind, renewed, .. } = std::mem::take(&mut self.staleness);
        summary.stale = (&(&busy - &renewed) | &behind).into_iter().collect();
        summary.renewed = (&renewed - &behind).into_iter().collect();
        let Some((_, waiting)) = &summary.waiting else { return };
        let top = &self.plan.workspace().root;
        let Some(git_dir) = git_directories(top).into_iter().next() else { return };
        let index = Index::of(top, &git_dir);
        let waiting: BTreeSet<_> =
            waiting.iter().filter_map(|it| it.strip_prefix(&index.top).ok()).collect();
        for Tracked { path: name, object, .. } in index.entries().unwrap_or_default() {
            let path = index.top.join(&name);
            if waiting.contains(&*name)
                && self.plan.staged(&path).is_none_or(|before| before.object != object)
                && Version::at(&path).is_ok_and(|hosts| !is_staged(Some(&object), &hosts))
            {
                summary.committed.push(path);
            }
        }
    }
}

fn is_staged(object: Option<&[u8]>, version: &Version) -> bool {
    match (object, version.as_blob()) {
        (Some(object), Some((_, contents))) => is_blob(object, contents),
        (object, _) => object.is_none() && matches!(version, Version::Absent),
    }
}

/// Whether git no longer lists the file at `path`.
pub fn has_left_index(plan: &Plan, path: &Path) -> bool {
    let mut work_trees = plan.repositories().work_trees.iter();
    let Some((top, git_dir)) = work_trees.rfind(|(top, _)| path.starts_with(top)) else {
        return false;
    };
    let index = Index::of(top, git_dir);
    index.entries().is_some_and(|files| files.iter().all(|file| top.join(&file.path) != path))
}
