//! A held directory, such as an agent's: the command's lasting version, beside the host's.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, Mode};
use sandbox_guard::{FileKind, are_nested};
use sandbox_policy::Plan;
use sandbox_policy::plan::state::{HeldState, OWN, Place};
use sandbox_policy::share::Share;
use sandbox_sys::handle::{add_rights, locate};
use sandbox_sys::resolve::{Resolved, resolve};

use super::file::Spot;
use super::links::SharedDirectory;
use super::mirror::Mirror;
use super::shared::{SharedFile, replaced};
use super::store::{Store, Turn};
use crate::credentials;
use crate::pattern::Patterns;
use crate::review::{Kind, Tree};

pub struct HeldDirectory<'a> {
    pub plan: &'a Plan,
    pub held: &'a HeldState,
    pub store: Store,
    pub host: Rc<Tree>,
    /// Hostile, and other runs may be changing it.
    pub own: Rc<Tree>,
    omitted: Patterns,
    /// What the mirror does not touch: the places of grants, and the shared files.
    apart: BTreeSet<PathBuf>,
    files: Vec<SharedFile<'a>>,
    shared: Vec<SharedDirectory>,
}

impl<'a> HeldDirectory<'a> {
    pub fn open(
        plan: &'a Plan,
        held: &'a HeldState,
        notices: &mut Vec<String>,
    ) -> io::Result<Self> {
        let (store, host) = (Store::open(plan, held)?, Tree::open(&held.source)?);
        let _turn = Turn::take(&host);
        if let Ok(own) = locate(&*store.top, OWN.as_ref()) {
            add_rights(&own, Mode::RWXU)?;
        }
        let mut directory = Self {
            plan,
            held,
            host: host.into(),
            own: store.top.make(OWN.as_ref(), 0o700)?.into(),
            store,
            omitted: Patterns::new(&held.omit).map_err(io::Error::other)?,
            apart: BTreeSet::new(),
            files: Vec::new(),
            shared: Vec::new(),
        };
        for (path, place) in plan.places_in(held) {
            let is_hosts = plan.shows(&held.path.join(&path));
            directory.make_place(&path, &place, is_hosts, notices)?;
            directory.apart.insert(path);
        }
        for share in &held.share {
            directory.add(share, notices)?;
        }
        for file in &directory.files {
            file.renew(&directory.store, notices);
        }
        let mut mirror = Mirror::new(&directory, notices);
        // An earlier run may have been killed before it could.
        directory.patterns().for_each(|pattern| mirror.copy_out(pattern));
        mirror.copy_in();
        mirror.finish();
        Ok(directory)
    }

    fn add(&mut self, share: &'a Share, notices: &mut Vec<String>) -> io::Result<()> {
        let name = match share {
            Share::Directory(name) => {
                let path = resolve(&self.held.source.join(name))?.path;
                if self.plan.lets_write(&path) && self.plan.cover_over(&path).is_none() {
                    self.shared.push(SharedDirectory::open(path, &self.store)?);
                }
                return Ok(());
            }
            Share::Files(pattern) if is_pattern(pattern) => return Ok(()),
            Share::Files(name) | Share::Key { file: name, .. } => name,
        };
        let (path, named) = (Path::new(name), self.held.path.join(name));
        let real = resolve(&named)?.path;
        let is_guarded = self.plan.guards().judge(&real, FileKind::File).is_some();
        let is_open = real == named || (!is_guarded && self.follow(path).is_some());
        if self.may_share(path) && is_open && self.apart.insert(path.into()) {
            self.clear_way(path, notices)?;
            let spots = [Spot::of_host(&real)?, self.own(path), self.store.base(path)];
            self.files.push(SharedFile::new(name, &self.held.share, named, spots));
        } else if self.conceals(&named, false) || self.conceals(&real, false) {
            // An earlier run may have had a copy.
            let _ = (self.own.remove(path), self.store.top.remove(&self.store.base(path).path));
        }
        Ok(())
    }

    pub fn look(&mut self, notices: &mut Vec<String>) {
        for file in &mut self.files {
            if file.quiet.is_due([file.host.stamp(), file.own.stamp()])
                && let Some(_turn) = Turn::try_take(&self.host)
            {
                let _ = file.carry();
                file.quiet.settle();
            }
        }
        self.shared.iter_mut().for_each(|shared| shared.look(notices));
    }

    pub fn save(&self, notices: &mut Vec<String>) {
        self.shared.iter().for_each(|shared| shared.sweep(notices));
        // The command may have closed it.
        let _ = fs::fchmod(&*self.own, Mode::RWXU);
        let _turn = Turn::take(&self.host);
        self.files.iter().for_each(|file| file.save(notices));
        if self.patterns().next().is_some() {
            let mut mirror = Mirror::new(self, notices);
            self.patterns().for_each(|pattern| mirror.copy_out(pattern));
            mirror.finish();
        }
    }

    pub fn own(&self, path: &Path) -> Spot {
        Spot { tree: self.own.clone(), path: path.into() }
    }

    /// Where the host's link at `path` leads, if the command may have what is there.
    pub fn follow(&self, path: &Path) -> Option<PathBuf> {
        let (plan, home) = (self.plan, self.plan.home());
        let Resolved { path: real, links, .. } = resolve(&self.held.source.join(path)).ok()?;
        let overlaps = |other: &Path| are_nested(other, &real);
        // A run in the repository of the user's dot files could have made a further link there.
        let is_doubtful = |link: &Path| {
            let is_deep = link.parent().is_some_and(|it| it.starts_with(home) && it != home);
            plan.distrusts(link)
                || (is_deep && !link.starts_with(&self.held.source) && !plan.shows(&real))
        };
        // Two homes of one agent may have one login.
        let is_secret = |secret: PathBuf| {
            overlaps(&secret)
                && !(self.is_named_in_share(path) && secret.file_name() == path.file_name())
        };
        let is_closed = overlaps(&self.held.source)
            || overlaps(&plan.workspace().root)
            || overlaps(&self.held.store)
            || links.iter().any(|(link, _)| is_doubtful(link))
            || credentials::paths(home).any(is_secret)
            || plan.guards().paths().below(&real).any(|(_, guard)| guard.kind.conceals())
            || self.conceals(&real, true);
        (!is_closed).then_some(real)
    }

    fn is_named_in_share(&self, path: &Path) -> bool {
        self.held.share.iter().any(|it| matches!(it, Share::Files(name) if path == name))
    }

    pub fn is_apart(&self, path: &Path) -> bool {
        self.apart.contains(path)
    }

    pub fn leaves_out(&self, path: &Path, is_dir: bool) -> bool {
        self.is_apart(path)
            || self.omitted.covering(path, is_dir).is_some()
            || self.conceals(&self.held.source.join(path), is_dir)
    }

    pub fn conceals(&self, absolute: &Path, is_dir: bool) -> bool {
        let ruling = self.plan.guards().judge(absolute, FileKind::directory_if(is_dir));
        ruling.is_some_and(|ruling| ruling.kind.conceals())
    }

    /// The user's guards win.
    pub fn may_share(&self, path: &Path) -> bool {
        self.plan.guards().judge(&self.held.source.join(path), FileKind::File).is_none()
    }

    /// Sets aside whatever the command has put in the place of a directory above `path`.
    pub fn clear_way(&self, path: &Path, notices: &mut Vec<String>) -> io::Result<()> {
        let mut way = PathBuf::new();
        for name in path.parent().unwrap_or(path) {
            way.push(name);
            match self.own(&way).node()? {
                Some(node) if node.is_dir() => {
                    add_rights(&locate(&*self.own, &way)?, Mode::RWXU)?;
                }
                Some(_) => return self.displace(&way, notices),
                None => break,
            }
        }
        Ok(())
    }

    /// `is_hosts` is false for a cache, which is a plain directory of the command's without mounts.
    fn make_place(
        &self,
        path: &Path,
        place: &Place,
        is_hosts: bool,
        notices: &mut Vec<String>,
    ) -> io::Result<()> {
        self.clear_way(path, notices)?;
        let spot = self.own(path);
        let (parent, name) = spot.make_parent()?;
        let is_empty =
            || parent.subtree(name).and_then(|it| it.names()).is_ok_and(|it| it.is_empty());
        let leads_to = |target: &Path| {
            let found = fs::readlinkat(&parent, name, Vec::new());
            found.is_ok_and(|found| found.as_bytes() == target.as_os_str().as_bytes())
        };
        match (parent.node(name)?.map(|node| node.kind), place) {
            (Some(Kind::Directory), Place::Directory) if !is_hosts || is_empty() => return Ok(()),
            (Some(Kind::File), Place::File) => return Ok(()),
            (Some(Kind::Link), Place::Link(target)) if leads_to(target) => return Ok(()),
            (Some(_), _) => self.displace(path, notices)?,
            (None, _) => {}
        }
        match place {
            Place::Directory => parent.make(name, 0o700).map(drop),
            Place::File => parent.create(name).map(drop),
            Place::Link(target) => Ok(fs::symlinkat(target, &parent, name)?),
        }
    }

    fn displace(&self, path: &Path, notices: &mut Vec<String>) -> io::Result<()> {
        let spot = self.own(path);
        let hosts = Spot { tree: self.host.clone(), path: path.into() }.read().unwrap_or_default();
        let is_copy = || spot.read().is_ok_and(|own| own.contents == hosts.contents);
        let holds_data =
            spot.node()?.is_some_and(|it| it.kind == Kind::File && it.size > 0) && !is_copy();
        if holds_data || self.own.remove(path).is_err() {
            notices.push(replaced(&self.held.path.join(path), &self.store.set_aside(&spot)?));
        }
        Ok(())
    }

    fn patterns(&self) -> impl Iterator<Item = &str> {
        self.held.share.iter().filter_map(|share| match share {
            Share::Files(pattern) if is_pattern(pattern) => Some(pattern.as_str()),
            _ => None,
        })
    }
}

fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?', '['])
}
