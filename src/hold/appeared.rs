//! Guarded paths that appear where no cover lay.
//!
//! The kernel does not say who made a file, so it goes by contents. What cannot run a program, or
//! comes from a commit that the user had, stays. The rest moves to the review, and a held file is
//! given back to the command as its own version.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_confine::Order;
use sandbox_policy::Origin;
use sandbox_policy::inert::is_inert;
use sandbox_policy::plan::{Guard, GuardKind};

use super::Holds;
use super::host::Outcome;
use super::own::{Cover, relative};
use super::seed::MountPoint;
use crate::review::{Kind, Stamp, Tree, Version};

/// A larger directory is moved whole.
const MAX_ENTRIES: usize = 10_000;

pub struct Suspect {
    kind: GuardKind,
    /// Whether settings that run nothing may stay.
    allows_inert: bool,
    /// Whether the last check found something that must go. The first may see a file half written.
    is_warned: bool,
    /// The files that may stay, and those that the command has been given, as they were then.
    cleared: BTreeMap<PathBuf, Stamp>,
    given: BTreeMap<PathBuf, Stamp>,
}

impl Suspect {
    fn new(kind: GuardKind, allows_inert: bool) -> Self {
        Self {
            kind,
            allows_inert,
            is_warned: false,
            cleared: BTreeMap::new(),
            given: BTreeMap::new(),
        }
    }
}

impl Holds<'_> {
    /// Whether the command sees a version of its own at `path`.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.own.covers.contains_key(above))
    }

    /// The watch has found `path`, which is held or protected and had no cover at the start.
    pub fn has_appeared(&mut self, path: &Path, guard: &Guard) -> Outcome {
        let is_gits = guard.origin == self.plan.workspace().git.origin;
        let is_builtin = matches!(guard.origin, Origin::File { .. }) && !guard.origin.is_users();
        let allows_inert = is_builtin && !is_gits;
        let git_dir = path.parent().filter(|it| self.plan.repositories().covered.contains(*it));
        let result = if guard.kind == GuardKind::Hold
            && git_dir.is_some()
            && !path.ends_with("hooks")
        {
            // A `config.worktree`, as a sparse checkout makes.
            self.check_config(path, false, false)
        } else if guard.kind == GuardKind::Hold || allows_inert || self.plan.is_for_tool() {
            let kind = guard.kind;
            self.suspects.entry(path.into()).or_insert_with(|| Suspect::new(kind, allows_inert));
            Ok(())
        } else {
            self.host.block(path)
        };
        self.host.release();
        result
    }

    /// A cover goes with the file that the host removes, and the command could make the next.
    pub(super) fn notice_lost_covers(&mut self) {
        for path in self.own.covers.keys().filter(|path| path.symlink_metadata().is_err()) {
            self.suspects
                .entry(path.clone())
                .or_insert_with(|| Suspect::new(GuardKind::Hold, true));
        }
    }

    pub(super) fn check_suspects(&mut self, is_last: bool) {
        for (path, mut suspect) in std::mem::take(&mut self.suspects) {
            let result = self.check_suspect(&path, &mut suspect, is_last);
            self.host.note(&path, result);
            self.suspects.insert(path, suspect);
        }
    }

    fn check_suspect(&mut self, top: &Path, suspect: &mut Suspect, is_last: bool) -> Outcome {
        let Some(offenders) = self.offenders(top, suspect) else { return self.evict(top, suspect) };
        let was_warned = std::mem::replace(&mut suspect.is_warned, !offenders.is_empty());
        if offenders.is_empty() || !(was_warned || is_last) {
            return Ok(());
        }
        let can_cover = suspect.kind == GuardKind::Hold
            && self.own.files.is_some()
            && !top.is_symlink()
            && !self.plan.covers().has_below(top);
        let is_covered = self.own.covers.contains_key(top);
        if !is_covered && !is_last && can_cover {
            // The host's are removed by the next check, when the cover is up.
            return Ok(self.cover(top, &offenders, suspect)?);
        }
        // Without mounts the command would lose sight of its files.
        if !is_last && !self.has_mounts && suspect.kind == GuardKind::Hold && suspect.allows_inert {
            return Ok(());
        }
        for (path, stamp) in offenders {
            if !is_covered {
                self.evict(&path, suspect)?;
                continue;
            }
            let version = Version::at(&path)?;
            if suspect.given.insert(path.clone(), stamp) != Some(stamp) {
                self.own.write(&path, &version)?;
            }
            self.host.put(&path, &self.own.read(&path)?)?;
            // The cover on a single file needs something to lie on.
            let left = Version::File { mode: 0o644, contents: Vec::new() };
            self.host.write(&path, if path == top { &left } else { &Version::Absent })?;
            self.host.start_from_now(&path);
            if path == top {
                self.own.covers.insert(path, Cover::File(left));
            }
        }
        if is_last && top.is_dir() {
            remove_empty_directories(top);
        }
        Ok(())
    }

    /// The files below `top` that may not stay, or `None` if it cannot be judged file by file.
    fn offenders(&mut self, top: &Path, suspect: &mut Suspect) -> Option<Vec<(PathBuf, Stamp)>> {
        let root = Path::new("/");
        let entries = Tree::open(root).ok()?.list_except(relative(top), &|name| {
            self.plan.holds().unheld.iter().any(|it| relative(it) == name)
        });
        let entries = entries.ok().filter(|entries| entries.len() <= MAX_ENTRIES)?;
        let mut offenders = Vec::new();
        for (name, node) in entries {
            let (path, stamp) = (root.join(name), node.stamp());
            if !matches!(node.kind, Kind::File | Kind::Link)
                || suspect.cleared.get(&path) == Some(&stamp)
            {
                continue;
            }
            let version = Version::at(&path).ok()?;
            let is_inert = |contents: &[u8]| {
                let is_sample = path.extension().is_some_and(|it| it == "sample");
                if suspect.allows_inert {
                    is_inert(&path, contents)
                } else {
                    is_sample && top.ends_with("hooks")
                }
            };
            let is_mount_point = path == top && node.size == 0 && self.own.covers.contains_key(top);
            if is_mount_point
                || version.contents().is_some_and(is_inert)
                || self.host.was_committed(&path, &version)
            {
                suspect.cleared.insert(path, stamp);
            } else {
                offenders.push((path, stamp));
            }
        }
        Some(offenders)
    }

    fn cover(
        &mut self,
        top: &Path,
        files: &[(PathBuf, Stamp)],
        suspect: &mut Suspect,
    ) -> io::Result<()> {
        let is_dir = top.is_dir();
        for (path, stamp) in files {
            self.own.write(path, &Version::at(path)?)?;
            suspect.given.insert(path.clone(), *stamp);
        }
        let cover = if is_dir { Cover::Directory } else { Cover::File(Version::at(top)?) };
        self.own.covers.insert(top.into(), cover);
        self.mount_points.extend(MountPoint::make(top, is_dir));
        self.orders.push((Order::Cover(top.into(), GuardKind::Hold), None));
        Ok(())
    }

    fn evict(&mut self, path: &Path, suspect: &Suspect) -> Outcome {
        if suspect.kind == GuardKind::Hold { self.host.take(path) } else { self.host.block(path) }
    }
}

fn remove_empty_directories(top: &Path) {
    let Ok(root) = Tree::open(Path::new("/")) else { return };
    for (name, node) in root.list(relative(top)).unwrap_or_default().iter().rev() {
        if node.is_dir() {
            // Those that hold something stay.
            let _ = root.remove(name);
        }
    }
}
