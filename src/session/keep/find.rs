//! Finds what the command left in the directories that only look like the user's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, CWD, FileType};
use sandbox_confine::Spec;
use sandbox_confine::spec::{Isolation, Node, Step};
use sandbox_policy::Plan;
use sandbox_policy::lower::SCRATCH_ROOT;
use sandbox_policy::plan::{Access, Backing, Grant};

use super::tree::{enter, is_mount, list};

/// An entry that the command made.
pub struct Stray {
    pub directory: Rc<Directory>,
    pub name: OsString,
}

pub struct Directory {
    pub handle: OwnedFd,
    /// The host's directory that it stands for.
    path: PathBuf,
    /// Its path from the home directory, or else from the root.
    pub on_shelf: PathBuf,
}

impl Stray {
    pub fn path(&self) -> PathBuf {
        self.directory.path.join(&self.name)
    }

    pub fn on_shelf(&self) -> PathBuf {
        self.directory.on_shelf.join(&self.name)
    }
}

struct Search<'a> {
    plan: &'a Plan,
    /// What the sandbox was built with, by the path at which init made it.
    made: BTreeMap<&'a Path, &'a Node>,
    found: Vec<io::Result<Stray>>,
}

pub fn strays(plan: &Plan, spec: &Spec) -> Vec<io::Result<Stray>> {
    let mut search = Search { plan, made: BTreeMap::new(), found: Vec::new() };
    let mut root = PathBuf::from("/");
    match &spec.isolation {
        Isolation::Full(full) => {
            for step in &full.mounts {
                if let Step::Make(node) = step {
                    search.add(node);
                }
            }
        }
        Isolation::Basic(basic) => {
            basic.nodes.iter().for_each(|node| search.add(node));
            root = basic.scratch.join(SCRATCH_ROOT);
        }
    }
    for (path, grant) in plan.grants() {
        let matters = path == plan.home() || plan.workspace().root.starts_with(path);
        if matters && (&grant.backing, grant.access) == (&Backing::Private, Access::Write) {
            let inside = root.join(path.strip_prefix("/").unwrap_or(path));
            search.start(enter(CWD, inside.as_os_str()), &inside, path);
        }
    }
    search.found
}

impl<'a> Search<'a> {
    fn add(&mut self, node: &'a Node) {
        let path = node.path();
        self.made.insert(path, node);
    }

    /// Init finds the directory at `inside`, and the user thinks of it as `path`.
    fn start(&mut self, handle: io::Result<OwnedFd>, inside: &Path, path: &Path) {
        match handle.and_then(|handle| self.look(handle, inside, path)) {
            Ok(()) => {}
            // The command has removed it, or a guard covers it.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => self.found.push(Err(error)),
        }
    }

    fn look(&mut self, handle: OwnedFd, inside: &Path, path: &Path) -> io::Result<()> {
        let on_shelf = path.strip_prefix(self.plan.home()).or(path.strip_prefix("/"));
        let on_shelf = on_shelf.unwrap_or(path).into();
        let directory = Rc::new(Directory { handle, path: path.into(), on_shelf });
        let handle = &directory.handle;
        for name in list(handle)? {
            let (inside, path) = (inside.join(&name), path.join(&name));
            let is_wanted = self.is_wanted(&path);
            if !(is_wanted || self.plan.workspace().root.starts_with(&path))
                || self
                    .plan
                    .grants()
                    .get(&path)
                    .is_some_and(|it| !it.is_copy() && it.access == Access::Write)
                || is_mount(handle, &name)?
            {
                continue;
            }
            let status = fs::statat(handle, &name, AtFlags::SYMLINK_NOFOLLOW)?;
            match (self.made.get(inside.as_path()), FileType::from_raw_mode(status.st_mode)) {
                (Some(Node::Directory { .. }), FileType::Directory) => {
                    self.start(enter(handle, &name), &inside, &path);
                }
                (Some(Node::Link { .. }), FileType::Symlink) => {}
                (Some(Node::File { contents, .. }), FileType::RegularFile)
                    if contents.len() as u64 == status.st_size as u64 => {}
                _ if is_wanted && !self.is_copy(&path) => {
                    self.found.push(Ok(Stray { directory: directory.clone(), name }));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// All but temporary files and the home's dot files. Right beside the workspace those count too,
    /// unless that is the very top of the private directory.
    fn is_wanted(&self, path: &Path) -> bool {
        let plan = self.plan;
        let Some(parent) = path.parent() else { return false };
        if Some(parent) == plan.workspace().root.parent() && !plan.grants().contains_key(parent) {
            return true;
        }
        match path.strip_prefix(plan.home()) {
            Ok(rest) => {
                !plan.has_temporary_home() && !rest.as_os_str().as_encoded_bytes().starts_with(b".")
            }
            Err(_) => false,
        }
    }

    /// A copy is saved where it belongs.
    fn is_copy(&self, path: &Path) -> bool {
        self.plan.grants().get(path).is_some_and(Grant::is_copy)
    }
}
