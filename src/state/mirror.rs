//! Keeps the command's version of a directory up to date with the host's.
//!
//! A record has the stamps of both sides when each file was last copied. So a start looks only at
//! the host's tree, and at the command's only where the host's has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, Mode};
use sandbox_policy::plan::MAX_COPY;
use sandbox_sys::resolve::resolve;

use super::directory::HeldDirectory;
use super::file::{Seen, Spot};
use super::merge::Format;
use super::shared::replaced;
use crate::credentials;
use crate::pattern::Patterns;
use crate::review::{Kind, Node, Stamp, Tree};
use crate::text::plain_path;

const RECORD: &str = "copied.json";
const MAX_ENTRIES: usize = 200_000;
const MAX_DEPTH: usize = 32;
const MAX_BYTES: u64 = 1 << 30;
const DATABASES: [&str; 3] = ["db", "sqlite", "sqlite3"];

pub struct Mirror<'a> {
    directory: &'a HeldDirectory<'a>,
    notices: &'a mut Vec<String>,
    /// The host's stamp, and the command's.
    record: BTreeMap<String, (Stamp, Option<Stamp>)>,
    stored: Seen,
    found: BTreeSet<String>,
    entries_left: usize,
}

impl<'a> Mirror<'a> {
    pub fn new(directory: &'a HeldDirectory<'a>, notices: &'a mut Vec<String>) -> Self {
        // Without a record, each file is compared.
        let stored = directory.store.spot(RECORD).read().unwrap_or_default();
        let record = serde_json::from_slice(stored.contents.as_deref().unwrap_or_default());
        let record = record.unwrap_or_default();
        Self {
            directory,
            notices,
            record,
            stored,
            found: BTreeSet::new(),
            entries_left: MAX_ENTRIES,
        }
    }

    pub fn finish(mut self) {
        let record = serde_json::to_vec(&self.record).unwrap_or_default();
        let saved = self.directory.store.spot(RECORD).write(Some(&record), &self.stored);
        self.tell("note what was copied from", Path::new(""), saved);
    }

    pub fn copy_in(&mut self) {
        let walked = self.walk(&self.directory.host, Path::new(""), true);
        if walked.is_ok() {
            self.remove_what_is_gone();
        }
        self.tell("copy all of", Path::new(""), walked);
    }

    fn walk(&mut self, from: &Rc<Tree>, at: &Path, may_follow: bool) -> io::Result<()> {
        let names = from.names()?;
        // The links of a cloned repository are a stranger's.
        let depth = at.iter().count();
        let may_follow = may_follow && (depth == 0 || !names.iter().any(|name| name == ".git"));
        for name in names {
            let path = at.join(&name);
            self.entries_left = self.entries_left.checked_sub(1).ok_or_else(too_many)?;
            let Some(mut node) = from.node(&name)? else { continue };
            let mut source = Spot { tree: from.clone(), path: name.into() };
            let is_link = node.kind == Kind::Link;
            if is_link
                && may_follow
                && let Some((target, found)) = self.followed(&path)
            {
                (source, node) = (target, found);
            }
            if self.directory.leaves_out(&path, node.is_dir()) || depth == MAX_DEPTH {
                continue;
            }
            if !node.is_dir() {
                let copied = self.update(&source, node, &path);
                self.tell("copy", &path, copied);
                continue;
            }
            match source.tree.subtree(&source.path) {
                Ok(inner) => {
                    self.walk(&inner.into(), &path, may_follow && !is_link && depth == 0)?
                }
                Err(error) => self.tell("copy", &path, Err(error)),
            }
        }
        Ok(())
    }

    /// What a link that the user has made leads to, as with settings that are kept among dot files.
    fn followed(&self, path: &Path) -> Option<(Spot, Node)> {
        let (plan, top) = (self.directory.plan, &self.directory.held.source);
        let found = resolve(&top.join(path)).ok()?;
        let overlaps =
            |other: &Path| other.starts_with(&found.path) || found.path.starts_with(other);
        let is_closed = overlaps(top)
            || overlaps(&plan.workspace().root)
            || overlaps(&self.directory.held.store)
            || found.links.iter().any(|(link, _)| plan.distrusts(link))
            || credentials::paths(plan.home()).any(|secret| overlaps(&secret))
            || plan.guards().paths().below(&found.path).any(|(_, guard)| guard.kind.conceals())
            || self.directory.conceals(&found.path, true);
        let spot = Spot::of_host(&found.path).ok().filter(|_| !is_closed)?;
        let node = spot.node().ok()??;
        Some((spot, node))
    }

    fn update(&mut self, source: &Spot, node: Node, path: &Path) -> io::Result<()> {
        let Some(key) = path.to_str().filter(|_| node.kind != Kind::Special) else { return Ok(()) };
        let own = self.directory.own(path);
        self.found.insert(key.into());
        if is_database(path) {
            self.record.entry(key.into()).or_insert((node.stamp(), None));
            // A part from one side and a part from the other would make a damaged database.
            let is_main =
                path.extension().is_some_and(|it| DATABASES.map(OsStr::new).contains(&it));
            return if is_main && own.node()?.is_none() {
                copy_database(source, &own)
            } else {
                Ok(())
            };
        }
        let recorded = self.record.get(key).copied();
        if recorded.is_some_and(|(hosts, _)| hosts == node.stamp()) {
            return Ok(());
        }
        self.directory.clear_way(path, self.notices)?;
        let base = self.directory.store.base(path);
        let format = Format::of(path).filter(|_| path.iter().count() == 1 && node.size <= MAX_COPY);
        let hosts = if format.is_some() { source.read().ok() } else { None }.unwrap_or_default();
        // An empty file or a link has nothing to lose.
        let changed = own.node()?.filter(|now| {
            Some(now.stamp()) != recorded.and_then(|it| it.1)
                && now.size > 0
                && now.kind != Kind::Link
        });
        let mut own_stamp = None;
        if changed.is_none() || !self.merge(format, source, &own, &base)? {
            if changed.is_some() {
                let aside = self.directory.store.set_aside(&own)?;
                self.notices.push(replaced(&self.directory.held.path.join(path), &aside));
            }
            copy(source, node, &own)?;
            own_stamp = own.stamp();
        }
        self.record.insert(key.into(), (node.stamp(), own_stamp));
        if hosts.contents.is_some() {
            base.write(hosts.contents.as_deref(), &base.read()?)
        } else {
            Ok(())
        }
    }

    /// Says whether the command's version now has the changes of both sides.
    fn merge(
        &self,
        format: Option<Format>,
        host: &Spot,
        own: &Spot,
        base: &Spot,
    ) -> io::Result<bool> {
        let (Ok(hosts), Ok(seen)) = (host.read(), own.read()) else { return Ok(false) };
        let Some((hosts, owns)) = hosts.contents.as_deref().zip(seen.contents.as_deref()) else {
            return Ok(false);
        };
        let bases = base.read()?.contents;
        if hosts == owns || Some(hosts) == bases.as_deref() {
            return Ok(true);
        }
        match format.and_then(|format| format.merge(bases.as_deref(), hosts, owns)) {
            Some(merged) => own.write(Some(&merged), &seen).map(|()| true),
            None => Ok(false),
        }
    }

    fn remove_what_is_gone(&mut self) {
        let gone: Vec<_> = self.record.extract_if(.., |key, _| !self.found.contains(key)).collect();
        for (key, (_, stamp)) in gone {
            let path = Path::new(&key);
            let own = self.directory.own(path);
            let is_hidden = self.directory.conceals(&self.directory.held.source.join(path), false);
            if (stamp.is_some() && own.stamp() == stamp) || is_hidden {
                // It ends at the first directory that still holds something.
                let _ = path.ancestors().try_for_each(|path| own.tree.remove(path));
            }
        }
    }

    /// Gives the host the files that `pattern` names, where only the command has changed them.
    pub fn copy_out(&mut self, pattern: &str) {
        let mut paths = vec![PathBuf::new()];
        for part in pattern.split('/') {
            let part = Patterns::new([format!("/{part}")]).unwrap_or_default();
            for directory in std::mem::take(&mut paths) {
                let names = self.directory.own.subtree(&directory).and_then(|it| it.names());
                for name in names.unwrap_or_default() {
                    if part.covering(name.as_ref(), false).is_some() && paths.len() < MAX_ENTRIES {
                        paths.push(directory.join(name));
                    }
                }
            }
        }
        for path in paths.iter().filter(|path| self.directory.may_share(path)) {
            let saved = self.save(path);
            self.tell("save", path, saved);
        }
    }

    fn save(&mut self, path: &Path) -> io::Result<()> {
        let own = self.directory.own(path);
        let host = Spot { tree: self.directory.host.clone(), path: path.into() };
        let (Some(key), Some(node)) = (path.to_str(), own.node()?) else { return Ok(()) };
        let recorded = self.record.get(key).copied();
        let is_changed =
            node.kind == Kind::File && Some(node.stamp()) != recorded.and_then(|it| it.1);
        if is_changed && host.stamp() == recorded.map(|it| it.0) {
            host.write(own.read()?.contents.as_deref(), &host.read()?)?;
            self.record.extend(host.stamp().map(|stamp| (key.into(), (stamp, Some(node.stamp())))));
        }
        Ok(())
    }

    fn tell(&mut self, verb: &str, path: &Path, result: io::Result<()>) {
        if let Err(error) = result {
            let path = plain_path(self.directory.held.path.join(path).components().as_path());
            self.notices.push(format!("cannot {verb} {path}: {error}"));
        }
    }
}

fn is_database(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
    DATABASES.contains(&extension.split('-').next().unwrap_or_default())
}

/// The log comes first, so that nothing opens the database without it.
fn copy_database(source: &Spot, own: &Spot) -> io::Result<()> {
    let log = |spot: &Spot| {
        let mut path = spot.path.clone().into_os_string();
        path.push("-wal");
        Spot { tree: spot.tree.clone(), path: path.into() }
    };
    super::file::persist(|| {
        let Some(node) = source.node()? else { return Ok(()) };
        let _ = own.tree.remove(&log(own).path);
        if let Some(node) = log(source).node()? {
            copy(&log(source), node, &log(own))?;
        }
        copy(source, node, own)?;
        if source.stamp() == Some(node.stamp()) {
            return Ok(());
        }
        own.tree.remove(&own.path).and(Err(ErrorKind::Interrupted.into()))
    })
}

/// Nothing waits for the disk here, since the host still has it all.
fn copy(source: &Spot, node: Node, to: &Spot) -> io::Result<()> {
    if node.size > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 GiB; list it under `omit` or `cache`"));
    }
    let (parent, name) = to.make_parent()?;
    let draft = format!(".sandbox-{}", sandbox_sys::random_name()?);
    let fill = || {
        if node.kind == Kind::Link {
            let (from, name) = source.tree.parent(&source.path)?;
            let target = OsString::from_vec(fs::readlinkat(from, name, Vec::new())?.into_bytes());
            fs::symlinkat(target, &parent, &draft)?;
        } else {
            let mut file = parent.create(&draft)?;
            io::copy(&mut source.tree.file(&source.path)?, &mut file)?;
            fs::fchmod(&file, Mode::from_raw_mode(node.mode) | Mode::WUSR)?;
        }
        Ok(fs::renameat(&parent, &draft, &parent, name)?)
    };
    fill().inspect_err(|_: &io::Error| drop(parent.remove(draft.as_ref())))
}

fn too_many() -> io::Error {
    io::Error::other("it has more than 200,000 entries; list the large trees under `omit`")
}
