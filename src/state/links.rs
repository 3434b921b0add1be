//! Takes out of a shared directory what would lead a program on the host somewhere else.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, FileType, Mode};
use sandbox_policy::dirs;
use sandbox_policy::trust::sha256;
use sandbox_sys::handle::{add_rights, locate};
use sandbox_sys::remove::remove_tree;

use super::arrivals::Arrivals;
use super::file::Spot;
use super::store::Store;
use crate::review::{Kind, Tree};
use crate::text::plain_path;

/// No agent keeps its history deeper.
const MAX_DEPTH: usize = 32;
/// In the store: the links that were taken out. Nothing tells the user's from the command's.
const TAKEN: &str = "links";
/// The command can make any number.
const MAX_TAKEN: usize = 1000;

pub struct SharedDirectory {
    path: PathBuf,
    top: Tree,
    /// What the sweep would have removed at the start, by [`Suspect::id`].
    users: BTreeSet<String>,
    /// Has `users` until the last sweep, so that the next run can do that for one that is killed.
    note: Spot,
    next_sweep: Instant,
    arrivals: RefCell<Arrivals>,
    store_path: PathBuf,
    taken: Cell<usize>,
}

struct Suspect<'a> {
    directory: &'a Tree,
    path: &'a Path,
    /// Where it leads, or what it is.
    what: &'a Path,
    is_link: bool,
}

type Visit<'a> = &'a mut dyn FnMut(Suspect) -> io::Result<()>;

impl Suspect<'_> {
    fn id(&self) -> String {
        sha256([self.path, self.what].map(|it| it.as_os_str().as_bytes()).join(&0).as_slice())
    }
}

impl SharedDirectory {
    pub fn open(path: PathBuf, store: &Store) -> io::Result<Self> {
        let note = store.spot(format!("unswept-{}", dirs::path_id(&path)));
        let noted = note.read()?.contents.and_then(|it| serde_json::from_slice(&it).ok());
        let (top, users, next_sweep) = (Tree::open_up(&path)?, BTreeSet::new(), Instant::now());
        let (store_path, taken) = (store.path.clone(), Cell::new(0));
        let arrivals = RefCell::default();
        let mut shared = Self { path, top, users, note, next_sweep, arrivals, store_path, taken };
        shared.users = noted.unwrap_or_else(|| {
            let mut users = BTreeSet::new();
            // The last sweep tells of a directory that cannot be searched.
            let _ = shared.search(&shared.top, Path::new(""), &mut |suspect| {
                users.insert(suspect.id());
                Ok(())
            });
            // A full disk must not stop the run.
            let text = serde_json::to_vec(&users).unwrap_or_default();
            let _ = store.top.create(&shared.note.path).and_then(|mut file| file.write_all(&text));
            users
        });
        Ok(shared)
    }

    /// Examines what has arrived. Sweeps find what that misses; a large history gets fewer of them,
    /// so that they take a hundredth of the time at most. The last sweep tells of a failure.
    pub fn look(&mut self, notices: &mut Vec<String>) {
        self.arrivals.get_mut().start();
        let (arrived, start) = (self.arrivals.get_mut().take(), Instant::now());
        if start >= self.next_sweep {
            let _ = self.remove_new(None, notices);
            self.next_sweep = start + (start.elapsed() * 100).min(Duration::from_secs(10));
        } else if !arrived.is_empty() && self.remove_new(Some(&arrived), notices).is_err() {
            // The command may have closed or moved the way to one.
            let _ = self.remove_new(None, notices);
        }
    }

    pub fn sweep(&self, notices: &mut Vec<String>) {
        match self.remove_new(None, notices) {
            // Another run may have removed it.
            Ok(()) => drop(self.note.tree.remove(&self.note.path)),
            Err(error) => {
                let path = plain_path(&self.path);
                notices
                    .push(format!("cannot look for links in {path}: {error}; check it yourself"));
            }
        }
    }

    /// Looks `only` at these paths and below them, or else everywhere.
    fn remove_new(&self, only: Option<&[PathBuf]>, notices: &mut Vec<String>) -> io::Result<()> {
        // One for each sweep, so that no name is in the way of another.
        let shelf = Path::new(TAKEN).join(dirs::shelf_name()?);
        let mut is_told = [false; 2];
        // The command may have closed it.
        let _ = fs::fchmod(&self.top, Mode::from_raw_mode(self.top.own_node()?.mode) | Mode::RWXU);
        let visit: Visit = &mut |suspect| {
            if self.users.contains(&suspect.id()) {
                return Ok(());
            }
            let is_kept = suspect.is_link && self.keep(&suspect, &shelf).is_ok();
            if !std::mem::replace(&mut is_told[usize::from(is_kept)], true) {
                let (path, what) =
                    (plain_path(self.path.join(suspect.path)), plain_path(suspect.what));
                let (verb, rest) = if is_kept {
                    let shelf = plain_path(self.store_path.join(&shelf));
                    ("moved", format!(". If it is yours, put it back after the run from {shelf}"))
                } else {
                    ("removed", String::new())
                };
                notices.push(format!(
                    "{verb} {path} ({what}) and the like: a shared directory takes no new link out of it, and no pipe{rest}"
                ));
            }
            let name = suspect.path.file_name().unwrap_or_default();
            add_rights(&locate(suspect.directory, Path::new(""))?, Mode::RWXU)?;
            match suspect.directory.remove(name.as_ref()) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    remove_tree(suspect.directory, name)
                }
                _ => Ok(()),
            }
        };
        let Some(paths) = only else { return self.search(&self.top, Path::new(""), visit) };
        for path in paths {
            match self.examine(&self.top.parent(path)?.0, path, visit) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                examined => examined?,
            }
        }
        Ok(())
    }

    /// Makes the same link in the store, which may be on another file system.
    fn keep(&self, link: &Suspect, shelf: &Path) -> io::Result<()> {
        if self.taken.replace(self.taken.get() + 1) >= MAX_TAKEN {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let spot = Spot { tree: self.note.tree.clone(), path: shelf.join(link.path) };
        let (parent, name) = spot.make_parent()?;
        Ok(fs::symlinkat(link.what, parent, name)?)
    }

    /// The kinds come with the listing, so that plain files cost no call. A failure spares nothing else.
    fn search(&self, directory: &Tree, at: &Path, visit: Visit) -> io::Result<()> {
        self.arrivals.borrow_mut().watch(directory, at);
        let mut result = Ok(());
        for entry in fs::Dir::read_from(directory)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if entry.file_type() != FileType::RegularFile && name != "." && name != ".." {
                match self.examine(directory, &at.join(name), visit) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    examined => result = result.and(examined),
                }
            }
        }
        result
    }

    fn examine(&self, directory: &Tree, path: &Path, visit: Visit) -> io::Result<()> {
        let (name, depth) = (path.file_name().unwrap_or_default(), path.iter().count());
        let node = directory.node(name)?.ok_or(ErrorKind::NotFound)?;
        let what = match node.kind {
            Kind::File => return Ok(()),
            Kind::Directory if depth < MAX_DEPTH => {
                if node.mode & 0o500 != 0o500 {
                    add_rights(&locate(directory, name.as_ref())?, Mode::RWXU)?;
                }
                return self.search(&directory.subtree(name)?, path, visit);
            }
            Kind::Directory => "32 directories deep".into(),
            Kind::Link => {
                let target = fs::readlinkat(directory, name, Vec::new())?;
                let target = PathBuf::from(OsStr::from_bytes(target.as_bytes()));
                if self.stays_inside(&target, depth - 1) {
                    return Ok(());
                }
                target
            }
            _ => "no regular file".into(),
        };
        visit(Suspect { directory, path, what: &what, is_link: node.kind == Kind::Link })
    }

    /// A `..` counts only at the start, since after another link it could lead anywhere.
    fn stays_inside(&self, target: &Path, depth: usize) -> bool {
        let (target, room) =
            target.strip_prefix(&self.path).map_or((target, depth), |rest| (rest, 0));
        let mut parts =
            target.components().skip_while(|part| *part == Component::CurDir).peekable();
        for _ in 0..room {
            parts.next_if_eq(&Component::ParentDir);
        }
        parts.all(|part| matches!(part, Component::Normal(_)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{create_dir_all, rename};
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_new_link_does_not_wait_for_the_next_sweep() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let path = root.join("shared");
        create_dir_all(path.join("old")).unwrap();
        let mut shared = SharedDirectory {
            path: path.clone(),
            top: Tree::open(&path).unwrap(),
            users: BTreeSet::new(),
            note: Spot::of_host(&root.join("note")).unwrap(),
            next_sweep: Instant::now(),
            arrivals: RefCell::default(),
            store_path: root.clone(),
            taken: Cell::new(0),
        };
        shared.look(&mut Vec::new());
        shared.next_sweep += Duration::from_secs(3600);
        let mut plant = |name: &str| {
            let link = path.join(name);
            create_dir_all(link.parent().unwrap()).unwrap();
            symlink(&root, &link).unwrap();
            shared.look(&mut Vec::new());
            assert!(!link.is_symlink(), "{name}");
        };
        for name in ["a", "old/a", "new/deep/a", "new/deep/b"] {
            plant(name);
        }
        rename(path.join("new"), path.join("old/moved")).unwrap();
        plant("old/moved/deep/c");
        plant("old/moved/deep/d");
    }
}
