//! The files that lead git to a git directory: a `.git` that is a file or a link, and `commondir`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandbox_policy::dirs;
use sandbox_policy::plan::GuardKind;
use sandbox_policy::plan::git::names_work_tree;
use sandbox_sys::resolve::{Resolved, resolve};

use super::Reach;
use crate::hold::Holds;
use crate::hold::host::Outcome;
use crate::hold::idle::Maker;
use crate::review::{Node, Version};

impl Holds<'_> {
    /// A linked worktree's may go with it, but may not lead elsewhere.
    pub(super) fn keep_pointer(&mut self, path: &Path, text: &str) -> Outcome {
        let (now, before) =
            (Version::at(path)?, Version::File { mode: 0o644, contents: text.into() });
        if !matches!(now, Version::Absent) && now.contents() != before.contents() {
            self.host.take(path)?;
            self.host.write(path, &before)?;
            self.host.start_from_now(path);
        }
        Ok(())
    }

    /// Takes the command's pointer if it leads to a place that we do not check. The command may fill
    /// such a place in this run or a later one, as it does a cache.
    pub(super) fn check_pointer(&mut self, path: &Path, reach: Reach) {
        if self.is_stray(path, reach) && self.host.maker(path) == Maker::Command {
            let result = self.host.take(path);
            self.host.note(path, result);
        }
    }

    fn is_stray(&self, path: &Path, reach: Reach) -> bool {
        let (plan, directory) = (self.host.current(), path.parent().unwrap_or(path));
        let cover = plan.cover_over(path).map(|cover| cover.kind);
        if Node::at(path).is_none_or(|node| node.is_dir())
            || !plan.lets_write(path)
            || cover > Some(GuardKind::Hold)
            || resolve(directory).is_ok_and(|it| !it.links.is_empty())
        {
            return false;
        }
        let Ok((file, end)) = follow(path) else {
            let is_unplanned = reach == Reach::Entered && cover.is_none();
            return reach == Reach::NewlyEntered || is_unplanned || self.is_from_run(path);
        };
        let links = || file.links.iter().chain(&end.links).map(|(link, _)| link);
        // A link in /proc leads git elsewhere than it leads us.
        let is_checked = plan.lets_write(&file.path)
            && plan.lets_write(&end.path)
            && !links().any(|link| link.starts_with("/proc"));
        let is_as_planned = plan.repositories().work_trees.get(directory) == Some(&end.path);
        let has_changed = links().any(|it| self.is_from_run(it)) || self.is_rewritten(&file.path);
        // An old one leads elsewhere too if a directory on its way was renamed.
        let may_have_moved = cover.is_none() || links().any(|link| plan.lets_write(link));
        match reach {
            _ if is_checked => false,
            _ if !has_changed && links().next().is_none() && is_users(&end.path, path) => false,
            Reach::NewlyEntered => true,
            _ if is_as_planned => false,
            Reach::Entered => has_changed || may_have_moved,
            Reach::Apart | Reach::Unwatched => has_changed,
        }
    }

    /// `chmod -R` and `cp -al` change a file's time too, and not where it leads.
    fn is_rewritten(&self, file: &Path) -> bool {
        let is_as_before = match self.plan.repositories().deep_pointers.get(file) {
            Some(before) => Version::at(file).is_ok_and(|now| now.contents() == Some(before)),
            None => false,
        };
        self.is_from_run(file) && !is_as_before
    }
}

/// Whether `git_dir` names `pointer` in turn, and is not one of the caches in our state directory.
fn is_users(git_dir: &Path, pointer: &Path) -> bool {
    let state = dirs::state().ok().and_then(|state| resolve(&state).ok());
    state.is_some_and(|state| !git_dir.starts_with(state.path))
        && pointer.ends_with(".git")
        && pointer.parent().is_some_and(|top| names_work_tree(git_dir, top).unwrap_or(false))
}

/// Where `path` leads as a link, and then as a file that names a directory. Neither need exist.
fn follow(path: &Path) -> io::Result<(Resolved, Resolved)> {
    let file = resolve(path)?;
    if !file.metadata.as_ref().is_some_and(|it| it.is_file()) {
        return Ok((file.clone(), file));
    }
    let version = Version::at(&file.path)?;
    let prefix: &[u8] = if path.ends_with(".git") { b"gitdir: " } else { b"" };
    let text = version.contents().ok_or(io::ErrorKind::FileTooLarge)?;
    let mut named = text.strip_prefix(prefix).unwrap_or_default();
    while let [rest @ .., b'\r' | b'\n'] = named {
        named = rest;
    }
    Ok((file, resolve(&path.with_file_name(OsStr::from_bytes(named)))?))
}
