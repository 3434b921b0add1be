//! The command's own versions of held files and directories, and where each change goes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::host::{Host, Outcome};
use crate::review::{Kind, Node, Stamp, Tree, Version, is_opaque};

pub enum Cover {
    /// An overlay, whose upper directory has what the command changed.
    Directory,
    /// A copy, with the host's version that it was made from.
    File(Version),
}

#[derive(Default)]
pub struct Own {
    /// The two parts of the sandbox's directory of held versions.
    pub files: Option<Tree>,
    pub git: Option<Tree>,
    pub covers: BTreeMap<PathBuf, Cover>,
    /// What waited for review when the run began.
    pub waited: BTreeMap<PathBuf, Version>,
    /// Each entry as it was when it was last dealt with. A deleted one has no stamp.
    seen: BTreeMap<PathBuf, Option<Stamp>>,
    /// The host's versions that we have replaced. A command may bring one back, as `git stash pop` does.
    replaced: BTreeMap<PathBuf, Version>,
}

impl Own {
    pub fn open(&mut self, held: &Tree) -> io::Result<()> {
        (self.files, self.git) = (Some(held.subtree("own")?), Some(held.subtree("git")?));
        Ok(())
    }

    pub fn has_directories(&self) -> bool {
        self.covers.values().any(|cover| matches!(cover, Cover::Directory))
    }

    pub fn read(&self, path: &Path) -> io::Result<Version> {
        Version::read(self.files.as_ref().ok_or(io::ErrorKind::NotFound)?, relative(path))
    }

    /// Gives the command `version` at `path`, where it has none yet or has a copy.
    pub fn write(&self, path: &Path, version: &Version) -> io::Result<()> {
        let parent = self.make_directory(path.parent().unwrap_or(path))?;
        version.create(&parent, path.file_name().unwrap_or_default())
    }

    pub fn make_directory(&self, path: &Path) -> io::Result<Tree> {
        let mut directory = self.files.as_ref().ok_or(io::ErrorKind::NotFound)?.subtree("")?;
        for name in relative(path) {
            directory = directory.make(name, 0o755)?;
        }
        Ok(directory)
    }

    /// Sends each change since the last time to the host or to the review.
    pub fn collect(&mut self, host: &mut Host) {
        for top in Vec::from_iter(self.covers.keys().cloned()) {
            let result = self
                .follow_host(&top)
                .map_err(Into::into)
                .and_then(|()| self.collect_below(&top, host));
            host.note(&top, result);
        }
    }

    /// A copy that the command has left alone follows the host's file.
    fn follow_host(&mut self, path: &Path) -> io::Result<()> {
        let Some(Cover::File(shown)) = self.covers.get(path) else { return Ok(()) };
        let hosts = Version::at(path)?;
        if hosts.contents().is_some() && !hosts.is_same(shown) && self.read(path)?.is_same(shown) {
            self.write(path, &hosts)?;
            self.covers.insert(path.into(), Cover::File(hosts));
        }
        Ok(())
    }

    fn collect_below(&mut self, top: &Path, host: &mut Host) -> Outcome {
        let now = self.list(top)?;
        let earlier = self.seen.keys().chain(self.waited.keys());
        let gone = earlier.filter(|path| path.starts_with(top) && !now.contains_key(*path));
        for path in BTreeSet::from_iter(gone.cloned()) {
            self.withdraw(&path, host)?;
            self.seen.remove(&path);
        }
        for (path, stamp) in now {
            if self.seen.get(&path) == Some(&stamp) {
                continue;
            }
            let version = if stamp.is_some() { self.read(&path)? } else { Version::Absent };
            match self.send(&path, &version, host) {
                Ok(()) => drop(self.seen.insert(path, stamp)),
                failed => host.note(&path, failed),
            }
        }
        Ok(())
    }

    /// The files that the command has a version of below `top`, and the host's that it has deleted.
    fn list(&self, top: &Path) -> io::Result<BTreeMap<PathBuf, Option<Stamp>>> {
        let Some(files) = &self.files else { return Ok(BTreeMap::new()) };
        let (mut found, root) = (BTreeMap::new(), Path::new("/"));
        for (name, node) in files.list(relative(top))? {
            let path = root.join(&name);
            let hides_hosts = !node.is_dir() || is_opaque(&files.subtree(&name)?).unwrap_or(false);
            if hides_hosts
                && path
                    .symlink_metadata()
                    .is_ok_and(|it| it.is_dir() || node.kind == Kind::Whiteout)
            {
                let hosts = Tree::open(root)?.list(&name)?.into_iter();
                found.extend(
                    hosts.filter(|(_, it)| !it.is_dir()).map(|(it, _)| (root.join(it), None)),
                );
            }
            if matches!(node.kind, Kind::File | Kind::Link) {
                found.insert(path, Some(node.stamp()));
            } else if self.replaced.contains_key(&path) && !node.is_dir() {
                found.insert(path, None);
            }
        }
        Ok(found)
    }

    fn send(&mut self, path: &Path, version: &Version, host: &mut Host) -> Outcome {
        if self.waited.get(path).is_some_and(|waited| waited.is_same(version)) {
            // By now it may be in a commit, which makes it no more harmless than it was.
            return if host.has_touched(path) { host.put(path, version) } else { Ok(()) };
        }
        let is_unchanged =
            matches!(self.covers.get(path), Some(Cover::File(shown)) if shown.is_same(version));
        let hosts = Version::at(path)?;
        if is_unchanged || hosts.is_same(version) {
            return self.withdraw(path, host);
        }
        if !self.is_harmless(path, version, &hosts, host) {
            host.put(path, version)?;
            if self.replaced.contains_key(path) {
                host.start_from_now(path);
            }
            return Ok(());
        }
        host.write(path, version)?;
        self.replaced.entry(path.into()).or_insert(hosts);
        if let Some(Cover::File(shown)) = self.covers.get_mut(path) {
            *shown = Version::at(path)?;
        }
        self.withdraw(path, host)
    }

    /// Whether `version` is one that the user had before, and nothing is lost by replacing `hosts`.
    fn is_harmless(
        &self,
        path: &Path,
        version: &Version,
        hosts: &Version,
        host: &mut Host,
    ) -> bool {
        let is_original = |it: &Version| self.replaced.get(path).is_some_and(|old| old.is_same(it));
        if matches!(version, Version::Absent) && !is_original(version) {
            return host.was_committed(path, hosts)
                && super::stale::has_left_index(host.plan, path);
        }
        let node = Node::at(path);
        let can_go = node.is_none_or(|node| !host.is_from_run(&node))
            || is_original(hosts)
            || host.was_committed(path, hosts);
        can_go && (is_original(version) || host.was_committed(path, version))
    }

    /// As git does, when it removes the last file of a directory.
    pub fn remove_emptied_directories(&self) {
        for path in self.replaced.keys().filter(|path| path.symlink_metadata().is_err()) {
            let is_held = |it: &&Path| it.ancestors().any(|above| self.covers.contains_key(above));
            for directory in path.ancestors().skip(1).take_while(is_held) {
                // One that holds something stays.
                let _ =
                    Tree::open(Path::new("/")).and_then(|root| root.remove(relative(directory)));
            }
        }
    }

    fn withdraw(&mut self, path: &Path, host: &mut Host) -> Outcome {
        if self.waited.contains_key(path) || host.has_touched(path) {
            host.forget(path)?;
        }
        Ok(())
    }
}

pub fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
