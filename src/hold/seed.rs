//! What the command first finds at the held paths: the host's files, and over them what waits for review.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{FlockOperation, flock};
use rustix::process::{getegid, geteuid};
use sandbox_confine::Level;
use sandbox_confine::spec::{Node, Passage};
use sandbox_guard::FileKind;
use sandbox_policy::Plan;
use sandbox_policy::lower::{HELD, HeldVersions};
use sandbox_policy::plan::GuardKind;
use sandbox_policy::plan::git::is_sample_hook;

use super::config::HeldConfig;
use super::env_files::EnvFile;
use super::host::Host;
use super::own::{Cover, Own, relative};
use super::{CHECK_EVERY, Holds};
use crate::review::{Tree, Version, Waiting};

/// Where a git directory shows the copies of the configuration. Only `hooks` has room that is ours.
const CONFIGS: &str = "hooks/.held";

/// How much of one held directory is copied beforehand, where that must be done.
const MAX_COPIED: u64 = 8 << 20;

/// An empty directory or file in the host's tree, which is there so that it can be covered.
/// Runs share it under a lock, and the last one removes it.
pub struct MountPoint {
    path: PathBuf,
    lock: File,
}

/// The contents of [`HELD`].
#[derive(Default)]
struct Nodes {
    directories: BTreeSet<PathBuf>,
    list: Vec<Node>,
}

impl<'a> Holds<'a> {
    pub fn prepare(plan: &'a Plan, level: Level) -> (Self, HeldVersions) {
        let mut holds = Self::new(plan, level);
        let versions = holds.seed(&MountPoint::make);
        (holds, versions)
    }

    /// What a run would start from, less the mount points that it would make.
    pub fn preview(plan: &'a Plan, level: Level) -> HeldVersions {
        Self::new(plan, level).seed(&|_, _| None)
    }

    fn new(plan: &'a Plan, level: Level) -> Self {
        Self {
            plan,
            host: Host::new(plan),
            own: Own::default(),
            configs: Vec::new(),
            mount_points: Vec::new(),
            suspects: BTreeMap::new(),
            env_files: EnvFile::all_of(plan),
            survey: Default::default(),
            staleness: Default::default(),
            review_stamp: None,
            has_mounts: level == Level::Full,
            due: Instant::now() + CHECK_EVERY,
            orders: Vec::new(),
        }
    }

    fn seed(&mut self, make: &dyn Fn(&Path, bool) -> Option<MountPoint>) -> HeldVersions {
        let plan = self.plan;
        if !plan.can_hold() {
            return HeldVersions::default();
        }
        // The outermost held path above one, unless something stronger has a say.
        let held_at = |path: &Path| {
            let mut ruling = plan.guards().judge(path, FileKind::File)?;
            // A mask without a cover leaves a held name held.
            if ruling.kind == GuardKind::Mask {
                let mut others = plan.guards().clone();
                others.retain(|kind| kind != GuardKind::Mask);
                ruling = others.judge(path, FileKind::File)?;
            }
            let is_open = plan.lets_write(path)
                && !plan.holds().unheld.iter().any(|it| path.starts_with(it))
                && !ruling.at.iter().any(|name| name == ".git");
            match plan.cover_over(path) {
                Some(cover) if cover.kind == GuardKind::Hold => Some(cover.at.to_owned()),
                None if ruling.kind == GuardKind::Hold && is_open => Some(ruling.at.to_owned()),
                _ => None,
            }
        };
        self.review_stamp = Waiting::stamp(&plan.workspace().root);
        let mut waiting = Waiting::read(&plan.workspace().root, &|path| held_at(path).is_some());
        waiting.files.retain(|path, version| !self.host.would_reveal(path, version));
        self.own.outdated = std::mem::take(&mut waiting.outdated);

        let covers = plan.covers().iter().filter(|(_, guard)| guard.kind == GuardKind::Hold);
        let mut paths: BTreeSet<_> = covers.map(|(path, _)| path.clone()).collect();
        let mut wanted: BTreeMap<_, _> =
            plan.holds().mount_points.iter().map(|it| (it.clone(), true)).collect();
        for (path, version) in &waiting.files {
            if let Some(at) = held_at(path).filter(|_| !matches!(version, Version::Absent)) {
                let is_dir = at != *path;
                wanted.insert(at, is_dir);
            }
        }
        for (path, is_dir) in wanted {
            let is_free = plan.lets_write(&path)
                && plan.cover_over(&path).is_none_or(|cover| cover.kind == GuardKind::Hold);
            let is_used = paths.contains(&path) && path.ends_with("hooks");
            if is_free
                && !is_used
                && let Some(mount_point) = make(&path, is_dir)
            {
                self.mount_points.push(mount_point);
                if !plan.holds().unheld.contains(&path) {
                    paths.insert(path);
                }
            }
        }

        let (mut nodes, mut passages) = (Nodes::default(), Vec::new());
        nodes.add_directory(&Path::new(HELD).join("git"));
        nodes.add_directory(&Path::new(HELD).join("own"));
        for path in &paths {
            if plan.repositories().configs.contains(path) {
                let changes = waiting.settings.remove(path).unwrap_or_default();
                let Ok((config, version)) = HeldConfig::new(path, self.configs.len(), changes)
                else {
                    continue;
                };
                let copy = Path::new(HELD).join("git").join(&config.name);
                nodes.add(copy.clone(), &version);
                // A relative link, so that a copy of the project has a configuration of its own.
                let passage = path.with_file_name(CONFIGS);
                let mut target = copy;
                if paths.contains(&path.with_file_name("hooks"))
                    && path.with_file_name("hooks").is_dir()
                {
                    target = Path::new(CONFIGS).join(&config.name);
                    if nodes.add_directory(&inside("own", &passage)) {
                        passages
                            .push(Passage { path: passage, source: Path::new(HELD).join("git") });
                    }
                }
                nodes.add(inside("own", path), &Version::Link(target));
                self.configs.push(config);
            } else if path.is_dir() {
                nodes.add_directory(&inside("own", path));
                self.own.covers.insert(path.clone(), Cover::Directory);
                self.copy_foreign(path, &waiting, &mut nodes);
            // Without a version of its own, the command gets the host's read-only.
            } else if let Ok(hosts @ Version::File { .. }) = Version::at(path) {
                let earlier = waiting.files.remove(path).filter(|it| it.contents().is_some());
                nodes.add(inside("own", path), earlier.as_ref().unwrap_or(&hosts));
                nodes.add(inside("first", path), earlier.as_ref().unwrap_or(&hosts));
                self.own.waited.extend(earlier.map(|version| (path.clone(), version)));
                self.own.covers.insert(path.clone(), Cover::File(hosts));
            }
        }
        for (path, version) in waiting.files {
            if path.ancestors().any(|it| matches!(self.own.covers.get(it), Some(Cover::Directory)))
            {
                nodes.add(inside("own", &path), &version);
                self.own.waited.insert(path, version);
            }
        }
        HeldVersions { paths: paths.into_iter().collect(), nodes: nodes.list, passages }
    }

    /// An overlay cannot copy up what has an owner or a group without a number inside, as in a
    /// checkout that a team shares. So the command starts with copies.
    fn copy_foreign(&mut self, top: &Path, waiting: &Waiting, nodes: &mut Nodes) {
        let ids = (geteuid().as_raw(), getegid().as_raw());
        if !self.has_mounts || top.metadata().is_ok_and(|it| (it.uid(), it.gid()) == ids) {
            return;
        }
        let is_apart = |name: &Path| {
            let path = top.join(name);
            let is_held = self.plan.cover_over(&path).is_some_and(|it| it.kind == GuardKind::Hold);
            !is_held || is_sample_hook(&path) || waiting.files.contains_key(&path)
        };
        let found = Tree::open(top).and_then(|tree| tree.list_except(Path::new(""), &is_apart));
        let mut room = MAX_COPIED;
        // What is left out can still be read.
        for (name, node) in found.unwrap_or_default() {
            let path = top.join(name);
            let Some(left) = room.checked_sub(node.size.max(4096)) else { continue };
            room = left;
            if node.is_dir() {
                nodes.add_directory(&inside("own", &path));
            } else if let Ok(version @ Version::File { .. }) = Version::at(&path)
                && !self.host.would_reveal(&path, &version)
            {
                nodes.add(inside("own", &path), &version);
                self.own.copies.insert(path, version);
            }
        }
    }
}

fn inside(part: &str, path: &Path) -> PathBuf {
    Path::new(HELD).join(part).join(relative(path))
}

impl Nodes {
    /// Says whether it is new.
    fn add_directory(&mut self, path: &Path) -> bool {
        let is_new = path != Path::new(HELD) && self.directories.insert(path.into());
        if is_new {
            self.add_directory(path.parent().unwrap_or(Path::new(HELD)));
            self.list.push(Node::Directory { path: path.into() });
        }
        is_new
    }

    fn add(&mut self, path: PathBuf, version: &Version) {
        self.add_directory(path.parent().unwrap_or(Path::new(HELD)));
        self.list.push(match version {
            Version::File { mode, contents } => {
                Node::Copy { path, mode: *mode, contents: contents.clone() }
            }
            Version::Link(target) => Node::Link { path, target: target.clone() },
            Version::Absent => Node::Whiteout { path },
            Version::Large { .. } => return,
        });
    }
}

impl MountPoint {
    /// Without one the path is watched instead.
    pub fn make(path: &Path, is_dir: bool) -> Option<Self> {
        let (parent, name) = (Tree::open(path.parent()?).ok()?, path.file_name()?);
        // The last run may remove it while we wait for the lock.
        for _ in 0..4 {
            if is_dir {
                parent.make(name, 0o777).ok()?;
            } else if parent.node(name).ok()?.is_none() {
                parent.overwrite(name).ok()?;
            }
            let Ok(lock) = parent.file(name) else { continue };
            // Not every file system has locks, and a command may hold one for ever.
            if flock(&lock, FlockOperation::NonBlockingLockShared)
                == Err(rustix::io::Errno::WOULDBLOCK)
            {
                std::thread::sleep(std::time::Duration::from_millis(2));
                let _ = flock(&lock, FlockOperation::NonBlockingLockShared);
            }
            if rustix::fs::fstat(&lock).ok()?.st_nlink > 0 {
                return Some(Self { path: path.into(), lock });
            }
        }
        None
    }

    /// Removes it if it is still empty, and no other run needs it. Returns the path of a file that went.
    pub fn remove(self) -> Option<PathBuf> {
        let _ = flock(&self.lock, FlockOperation::Unlock);
        if flock(&self.lock, FlockOperation::NonBlockingLockExclusive)
            == Err(rustix::io::Errno::WOULDBLOCK)
        {
            return None;
        }
        let (parent, name) = (Tree::open(self.path.parent()?).ok()?, self.path.file_name()?);
        let node = parent.node(name).ok()??;
        if node.is_dir() || node.size == 0 {
            parent.remove(Path::new(name)).ok()?;
        }
        Some(self.path).filter(|_| !node.is_dir() && node.size == 0)
    }
}
