//! Guarded paths that appear where no cover lay.
//!
//! What is known to be the user's, cannot run a program, or comes from a commit that the user had,
//! stays. The rest moves to the review, and a held file is given back to the command as its own version.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use sandbox_confine::Order;
use sandbox_guard::FileKind;
use sandbox_policy::inert::is_inert;
use sandbox_policy::plan::git::is_sample_hook;
use sandbox_policy::plan::{Guard, GuardKind};
use sandbox_policy::trust::is_last_approved;
use sandbox_policy::{Origin, WORKSPACE_POLICY};

use super::Holds;
use super::host::Outcome;
use super::idle::Maker;
use super::own::{Cover, relative};
use super::seed::MountPoint;
use crate::review::{Kind, Stamp, Tree, Version};

/// A larger directory is moved whole.
const MAX_ENTRIES: usize = 10_000;

pub struct Suspect {
    kind: GuardKind,
    allows: Allows,
    /// Whether the last check found something that must go. The first may see a file half written.
    is_warned: bool,
    /// The files that may stay, as they were then.
    cleared: BTreeMap<PathBuf, Stamp>,
    /// The contents of the user's files, and of those that the command has been given.
    users: BTreeMap<PathBuf, Digest>,
    given: BTreeMap<PathBuf, Digest>,
}

type Digest = Option<(u32, String)>;

/// What may stay, beside the user's files. Each includes the ones before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Allows {
    Nothing,
    Committed,
    Inert,
}

impl Holds<'_> {
    /// Whether the command sees a version of its own at `path`.
    pub fn covers(&self, path: &Path) -> bool {
        let mut above = path
            .ancestors()
            .take_while(|it| !self.plan.holds().unheld.iter().any(|open| open == it));
        above.any(|above| self.own.covers.contains_key(above))
    }

    pub(super) fn suspect(&mut self, path: &Path, kind: GuardKind, allows: Allows) {
        let (cleared, users, given) = Default::default();
        let new = Suspect { kind, allows, is_warned: false, cleared, users, given };
        let known = self.suspects.entry(path.into()).or_insert(new);
        if known.kind < kind {
            (known.kind, known.allows) = (kind, allows);
        }
    }

    /// The watch has found `path`, which is held or protected and had no cover at the start.
    pub fn has_appeared(&mut self, path: &Path, guard: &Guard) -> Outcome {
        let is_gits = guard.origin == self.plan.workspace().git.origin;
        // The broker lets no command make it, so it is the user's.
        let is_left_to_us = is_gits && guard.kind == GuardKind::Hold;
        if !self.has_mounts && !is_left_to_us {
            return Ok(());
        }
        let git_dir = path.parent().filter(|it| self.plan.repositories().covered.contains(*it));
        let allows = match guard.kind {
            _ if self.allows_inert(&guard.origin) => Allows::Inert,
            GuardKind::Hold => Allows::Committed,
            _ if self.plan.is_for_tool() => Allows::Committed,
            _ => Allows::Nothing,
        };
        let result = match guard.kind {
            // A `config.worktree`, as a sparse checkout makes.
            GuardKind::Hold if git_dir.is_some() && !path.ends_with("hooks") => {
                self.check_config(path, false, false)
            }
            // The host's git runs all the time, and the user makes none of these.
            GuardKind::Protect if is_gits => self.host.block(path),
            kind => {
                self.suspect(path, kind, allows);
                Ok(())
            }
        };
        self.host.release();
        result
    }

    fn allows_inert(&self, origin: &Origin) -> bool {
        matches!(origin, Origin::File { .. })
            && !origin.is_users()
            && *origin != self.plan.workspace().git.origin
    }

    /// The broker gives the command its own version of a held path that had no cover at the start.
    pub(super) fn notice_new_versions(&mut self) {
        let Some(files) = &self.own.files else { return };
        let is_known = |name: &Path| {
            let path = Path::new("/").join(name);
            self.own.covers.contains_key(&path) || self.plan.repositories().configs.contains(&path)
        };
        let found = files.list_except(Path::new(""), &is_known);
        let found = found.inspect_err(|error| {
            self.host.note(&self.plan.workspace().root, Err(error.to_string().into()))
        });
        let mut holding = None;
        for (name, _) in found.unwrap_or_default().into_iter().filter(|(_, node)| !node.is_dir()) {
            let holding = holding.get_or_insert_with(|| {
                let mut guards = self.plan.guards().clone();
                guards.retain(|kind| kind == GuardKind::Hold);
                guards
            });
            let path = Path::new("/").join(name);
            let Some(ruling) = holding.judge(&path, FileKind::File) else { continue };
            let cover = match ruling.at == path {
                true => Cover::File(Version::at(&path).unwrap_or(Version::Absent)),
                false => Cover::Directory,
            };
            if self.allows_inert(&ruling.origin) && ruling.at.symlink_metadata().is_err() {
                self.own.new.insert(ruling.at.into());
            }
            self.own.covers.entry(ruling.at.into()).or_insert(cover);
        }
    }

    /// A cover goes with the file that the host removes, and the command could make the next.
    pub(super) fn notice_lost_covers(&mut self) {
        let is_gone = |path: &&PathBuf| {
            path.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
        };
        let lost = self.own.covers.keys().filter(is_gone);
        for path in Vec::from_iter(lost.cloned()) {
            self.suspect(&path, GuardKind::Hold, Allows::Inert);
        }
    }

    pub(super) fn check_suspects(&mut self, is_last: bool) {
        // The deepest first: a protected path may lie in a held directory.
        for (path, mut suspect) in std::mem::take(&mut self.suspects).into_iter().rev() {
            let result = self.check_suspect(&path, &mut suspect, is_last);
            self.host.note(&path, result);
            self.suspects.insert(path, suspect);
        }
    }

    fn check_suspect(&mut self, top: &Path, suspect: &mut Suspect, is_last: bool) -> Outcome {
        if is_last {
            // A write through a mapping may leave the times as they are.
            suspect.cleared.clear();
        }
        let Some(offenders) = self.offenders(top, suspect) else { return self.evict(top, suspect) };
        let was_warned = std::mem::replace(&mut suspect.is_warned, !offenders.is_empty());
        let is_due = !offenders.is_empty() && (was_warned || is_last);
        let is_covered = self.own.covers.contains_key(top);
        let can_cover = suspect.kind == GuardKind::Hold
            && self.own.files.is_some()
            && !is_covered
            && !is_last
            && !top.is_symlink()
            && !self.plan.covers().has_below(top)
            && !self.has_secret_below(top)
            && (top.is_dir() || !self.host.would_reveal(top, &Version::at(top)?));
        // The user's files get a cover too, so that the command's edits of them are held.
        if can_cover && (is_due || (offenders.is_empty() && !suspect.users.is_empty())) {
            // The host's are removed by the next check, when the cover is up.
            return Ok(self.cover(top, &offenders, suspect)?);
        }
        if !is_due {
            return Ok(());
        }
        if suspect.allows == Allows::Nothing && suspect.users.is_empty() {
            return self.evict(top, suspect);
        }
        for path in offenders {
            let version = Version::at(&path)?;
            if !is_covered || self.host.would_reveal(&path, &version) {
                self.evict(&path, suspect)?;
                continue;
            }
            if suspect.given.insert(path.clone(), version.digest()) != Some(version.digest()) {
                self.own.write(&path, &version)?;
            }
            self.host.put(&path, &self.own.read(&path)?)?;
            self.host.note_taken(&path)?;
            // The cover on a single file needs something to lie on.
            let left = Version::File { mode: 0o644, contents: Vec::new() };
            self.host.write(&path, if path == top { &left } else { &Version::Absent })?;
            self.host.start_from_now(&path);
            self.own.look_again(&path);
            if path == top {
                self.own.covers.insert(path, Cover::File(left));
            }
        }
        if is_last && top.is_dir() && !top.ends_with("hooks") {
            remove_empty_directories(top);
        }
        Ok(())
    }

    /// A cover on `top` would lie over the masks below it.
    fn has_secret_below(&self, top: &Path) -> bool {
        let mut below = self.env_files.keys().filter(|path| path.starts_with(top) && *path != top);
        below.any(|path| match Version::at(path) {
            Ok(version @ (Version::Absent | Version::File { .. })) => {
                self.host.would_reveal(path, &version)
            }
            _ => true,
        })
    }

    /// The files below `top` that may not stay, or `None` if it cannot be judged file by file.
    fn offenders(&mut self, top: &Path, suspect: &mut Suspect) -> Option<Vec<PathBuf>> {
        let root = Path::new("/");
        let entries = Tree::open(root).ok()?.list_except(relative(top), &|name| {
            self.plan.holds().unheld.iter().any(|it| relative(it) == name)
        });
        let entries = entries.ok().filter(|entries| entries.len() <= MAX_ENTRIES)?;
        let mut offenders = Vec::new();
        if suspect.allows == Allows::Nothing
            && !entries.is_empty()
            && entries.iter().all(|(_, it)| it.size == 0 || it.is_dir())
        {
            return Some(vec![top.into()]);
        }
        for (name, node) in entries {
            let (path, stamp) = (root.join(name), node.stamp());
            if node.is_dir() || suspect.cleared.get(&path) == Some(&stamp) {
                continue;
            }
            let version = Version::at(&path).ok()?;
            if !matches!(node.kind, Kind::File | Kind::Link) {
                return None;
            }
            // Once it is covered, only the user can change it.
            let is_users = suspect
                .users
                .get(&path)
                .is_some_and(|it| *it == version.digest() || self.own.covers.contains_key(top));
            let is_sample = is_sample_hook(&path) && top.ends_with("hooks");
            let is_mount_point = path == top && node.size == 0 && self.own.covers.contains_key(top);
            let is_inert = || version.contents().is_some_and(|contents| is_inert(&path, contents));
            let workspace = &self.plan.workspace().root;
            let is_trusted = path == workspace.join(WORKSPACE_POLICY)
                && version.contents().is_some_and(|contents| is_last_approved(workspace, contents));
            if is_users || is_trusted || self.host.maker(&path) == Maker::User {
                suspect.users.insert(path.clone(), version.digest());
            } else if !(is_mount_point
                || (suspect.allows == Allows::Inert && is_inert())
                || (suspect.allows >= Allows::Committed
                    && (is_sample || self.host.was_committed(&path, &version))))
            {
                offenders.push(path);
                continue;
            }
            suspect.cleared.insert(path, stamp);
        }
        Some(offenders)
    }

    fn cover(&mut self, top: &Path, files: &[PathBuf], suspect: &mut Suspect) -> io::Result<()> {
        self.own.add_cover(top)?;
        for path in files {
            let version = Version::at(path)?;
            if !self.host.would_reveal(path, &version) {
                self.own.write(path, &version)?;
                suspect.given.insert(path.clone(), version.digest());
            }
        }
        self.mount_points.extend(MountPoint::make(top, top.is_dir()));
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
