//! The command's own versions of held files and directories, and where each change goes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use sandbox_policy::inert::is_inert;

use super::host::{Host, Outcome};
use crate::review::{Kind, Node, Stamp, Tree, Version, is_opaque};

pub enum Cover {
    /// An overlay, whose upper directory has what the command changed.
    Directory,
    /// A copy, with the host's version that it was made from.
    File(Version),
}

/// An entry as it was when it was last dealt with. What is absent has no stamp.
struct Seen {
    own: Option<Stamp>,
    digest: Option<(u32, String)>,
    hosts: Option<Stamp>,
}

#[derive(Default)]
pub struct Own {
    /// The parts of the sandbox's directory of held versions.
    pub files: Option<Tree>,
    pub git: Option<Tree>,
    first: Option<Tree>,
    pub covers: BTreeMap<PathBuf, Cover>,
    /// The host's files in held directories, of which the command began with a copy.
    pub copies: BTreeMap<PathBuf, Version>,
    /// What waited for review when the run began.
    pub waited: BTreeMap<PathBuf, Version>,
    /// The covers of paths that the host did not have. What can run no program goes there.
    pub new: BTreeSet<PathBuf>,
    /// The changes that gave way to a newer file of the host's.
    pub outdated: Vec<PathBuf>,
    seen: BTreeMap<PathBuf, Seen>,
    /// The host's versions that we have replaced. A command may bring one back, as `git stash pop` does.
    replaced: BTreeMap<PathBuf, Version>,
    /// What we have put there last.
    written: BTreeMap<PathBuf, Version>,
}

impl Own {
    pub fn open(&mut self, held: &Tree) -> io::Result<()> {
        (self.files, self.git) = (Some(held.subtree("own")?), Some(held.subtree("git")?));
        self.first = Some(held.make("first".as_ref(), 0o755)?);
        Ok(())
    }

    pub fn has_directories(&self) -> bool {
        self.covers.values().any(|cover| matches!(cover, Cover::Directory))
    }

    pub fn read(&self, path: &Path) -> io::Result<Version> {
        Version::read(self.files.as_ref().ok_or(io::ErrorKind::NotFound)?, relative(path))
    }

    /// Gives the command `version` at `path`, where it has none yet or has a copy.
    pub fn write(&mut self, path: &Path, version: &Version) -> io::Result<()> {
        self.look_again(path);
        // Git's filter tells by the second where an edit of a single file began.
        let first =
            self.first.as_ref().filter(|_| matches!(self.covers.get(path), Some(Cover::File(_))));
        for tree in self.files.iter().chain(first) {
            version.create(
                &tree.make_path(relative(path.parent().unwrap_or(path)), 0o755)?,
                path.file_name().unwrap_or_default(),
            )?;
        }
        Ok(())
    }

    /// The next collection deals with `path` afresh.
    pub fn look_again(&mut self, path: &Path) {
        self.seen.remove(path);
    }

    /// Prepares a cover for the host's file or directory at `path`.
    pub fn add_cover(&mut self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            self.files.as_ref().ok_or(io::ErrorKind::NotFound)?.make_path(relative(path), 0o755)?;
            self.covers.insert(path.into(), Cover::Directory);
        } else {
            self.covers.insert(path.into(), Cover::File(Version::at(path)?));
            self.write(path, &Version::at(path)?)?;
        }
        Ok(())
    }

    /// Shows `version`, which another run has left for review, unless the command is changing its own.
    pub fn take_over(&mut self, path: PathBuf, version: Version) -> io::Result<()> {
        let own = self.read(&path)?;
        let is_dealt_with =
            self.seen.get(&path).and_then(|seen| seen.digest.clone()) == own.digest();
        if version.contents().is_some()
            && is_dealt_with
            && !own.is_same(&version)
            && !self.outdated.contains(&path)
        {
            self.write(&path, &version)?;
            self.waited.insert(path, version);
        }
        Ok(())
    }

    /// Sends each change since the last time to the host or to the review.
    pub fn collect(&mut self, host: &mut Host, is_last: bool) {
        for top in Vec::from_iter(self.covers.keys().cloned()) {
            let result = self.collect_below(&top, host, is_last);
            host.note(&top, result);
        }
    }

    fn collect_below(&mut self, top: &Path, host: &mut Host, is_last: bool) -> Outcome {
        let now = self.list(top)?;
        let earlier = self.seen.keys().chain(self.waited.keys());
        let gone = earlier.filter(|path| path.starts_with(top) && !now.contains_key(*path));
        for path in BTreeSet::from_iter(gone.cloned()) {
            self.withdraw(&path, host)?;
            self.seen.remove(&path);
            self.waited.remove(&path);
        }
        for (path, own) in now {
            let result = self.collect_one(&path, own, host, is_last);
            host.note(&path, result);
        }
        Ok(())
    }

    fn collect_one(
        &mut self,
        path: &Path,
        own: Option<Stamp>,
        host: &mut Host,
        is_last: bool,
    ) -> Outcome {
        let hosts = || Node::at(path).map(|node| node.stamp());
        let seen = self.seen.get(path).filter(|seen| seen.own == own);
        // A write through a mapping may leave the times as they are, so the last look goes by contents.
        if seen.is_some_and(|seen| seen.hosts == hosts() && (!is_last || seen.digest.is_none())) {
            return Ok(());
        }
        let version = if own.is_some() { self.read(path)? } else { Version::Absent };
        let digest = version.digest();
        match seen.filter(|seen| seen.digest == digest) {
            None if self.is_behind(path, &version)? => {
                return Ok(self.give_way(path, &version, host)?);
            }
            None => self.send(path, &version, host)?,
            Some(seen) if seen.hosts == hosts() || is_last => {}
            Some(_) => return Ok(self.give_way(path, &version, host)?),
        }
        self.seen.insert(path.into(), Seen { own, digest, hosts: hosts() });
        Ok(())
    }

    /// Whether `version` is an untouched copy of what the host had before.
    fn is_behind(&self, path: &Path, version: &Version) -> io::Result<bool> {
        let shown = match (self.covers.get(path), self.copies.get(path)) {
            (Some(Cover::File(shown)), _) | (_, Some(shown)) => shown,
            _ => return Ok(false),
        };
        let was_changed = self.seen.contains_key(path) || self.waited.contains_key(path);
        Ok(!was_changed && shown.is_same(version) && !Version::at(path)?.is_same(shown))
    }

    /// The host's file is newer than the command's `version`, which its git must not commit over it.
    fn give_way(&mut self, path: &Path, version: &Version, host: &mut Host) -> io::Result<()> {
        let hosts = Version::at(path)?;
        let is_copy =
            matches!(self.covers.get(path), Some(Cover::File(shown)) if shown.is_same(version));
        let is_waiting = (host.has_touched(path) || self.waited.contains_key(path)) && !is_copy;
        if is_waiting && !hosts.is_same(version) && !self.outdated.iter().any(|it| it == path) {
            self.outdated.push(path.into());
        }
        self.waited.remove(path);
        self.replaced.remove(path);
        if !self.covers.contains_key(path) {
            self.seen.remove(path);
            return self.files.as_ref().map_or(Ok(()), |files| files.remove(relative(path)));
        }
        if hosts.contents().is_some() && !host.would_reveal(path, &hosts) {
            self.write(path, &hosts)?;
            self.covers.insert(path.into(), Cover::File(hosts));
        }
        // What waits stays in the review, as a conflict.
        let (own, digest) = (self.list(path)?.remove(path).flatten(), self.read(path)?.digest());
        self.seen
            .insert(path.into(), Seen { own, digest, hosts: Node::at(path).map(|it| it.stamp()) });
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
            // What the host has is only an earlier state of the command's new file.
            if self.is_new(path) && self.written.remove(path).is_some_and(|it| it.is_same(&hosts)) {
                host.write(path, &Version::Absent)?;
            }
            host.put(path, version)?;
            if self.replaced.contains_key(path) {
                host.start_from_now(path);
            }
            return Ok(());
        }
        host.write(path, version)?;
        self.replaced.entry(path.into()).or_insert(hosts);
        self.written.insert(path.into(), Version::at(path)?);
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
        if self.is_new(path)
            && (node.is_none() || self.written.get(path).is_some_and(|ours| ours.is_same(hosts)))
            && version.contents().is_some_and(|contents| is_inert(path, contents))
        {
            return true;
        }
        let can_go = node.is_none_or(|node| !host.is_from_run(&node))
            || is_original(hosts)
            || self.written.get(path).is_some_and(|ours| ours.is_same(hosts))
            || host.was_committed(path, hosts);
        can_go && (is_original(version) || host.was_committed(path, version))
    }

    fn is_new(&self, path: &Path) -> bool {
        path.ancestors().any(|top| self.new.contains(top))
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
