//! `patch`: the rules and the files. What the text means is worked out in [`super::patch`].

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use sandbox_guard::FileKind;
use sandbox_log::text::plain_path;

use super::change::Change;
use super::confirm::Operation;
use super::dir::Dir;
use super::entry::{EntryType, Stat};
use super::error::{At as _, Error, Result};
use super::node::Node;
use super::patch::{self, Failure};
use super::resolve::{DEPTH_LIMIT, LastLink, optional};
use super::transaction::Transaction;
use super::write::{PREVIEW_LIMIT, make_file, preview};
use super::{Shared, Workspace, read, sparse};
use crate::guards::Check as _;

impl Workspace {
    /// Applies a patch, and returns the files it changed. All change or none.
    ///
    /// It may be a unified or git diff, a `*** Begin Patch` envelope, or SEARCH/REPLACE blocks.
    /// With `path` the patch is for that file, whatever names it holds.
    pub fn patch(&self, text: &str, path: Option<&str>) -> Result<Vec<PathBuf>> {
        let named = path.map(Path::new);
        let plan = || Patch::plan(&self.shared, text, path);
        self.change(Operation::Patch, named.as_slice(), plan)
    }
}

/// A file as it was when the patch read it.
#[derive(Clone)]
struct Seen {
    path: PathBuf,
    stat: Option<Stat>,
}

struct Patch<'a> {
    shared: &'a Shared,
    /// In the order of the patch.
    paths: Vec<PathBuf>,
    writes: Vec<NewFile>,
    deletions: BTreeMap<PathBuf, Stat>,
}

struct NewFile {
    target: Seen,
    contents: Vec<u8>,
    executable: Option<bool>,
    /// The file whose attributes it gets: itself, or the source of a rename or copy.
    like: Seen,
    is_renamed: bool,
    /// The deleted file that one of its parent directories replaces.
    below: Option<PathBuf>,
}

impl<'a> Patch<'a> {
    fn plan(shared: &'a Shared, text: &str, only_path: Option<&str>) -> Result<Self> {
        let mut seen = HashMap::new();
        let mut loaded = 0_u64;
        let read = |name: &str| {
            shared.check_open()?;
            let place = shared.resolve(name.as_ref(), LastLink::Follow)?;
            loaded = loaded.saturating_add(place.stat.map_or(0, |stat| stat.size));
            if loaded > read::READ_LIMIT {
                return Err(Error::TooLarge { reason: "the patch's files hold over 1 GiB".into() });
            }
            let contents = match place.stat {
                Some(_) => Some(read::contents(&place, 0, None)?),
                None => None,
            };
            if place.wants_dir {
                return Err(Error::IsDirectory { path: place.path });
            }
            seen.insert(name.to_owned(), Seen { path: place.path, stat: place.stat });
            Ok(contents)
        };
        let changes = patch::plan(text, only_path, read).map_err(|failure| match failure {
            Failure::Read(error) => error,
            Failure::NotFound(path) => Error::NotFound { path: path.into() },
            Failure::AlreadyExists(path) => Error::AlreadyExists { path: path.into() },
            Failure::Rejected(reason) => Error::PatchFailed { reason },
        })?;

        let (paths, writes, deletions) = Default::default();
        let mut patch = Self { shared, paths, writes, deletions };
        let mut deleted = HashMap::new();
        for change in &changes {
            if let patch::Change::Delete { path } = change {
                deleted.insert(path.clone(), patch.add_deletion(path, &seen[path])?);
            }
        }
        let mut touched = HashSet::new();
        for change in changes {
            let read = seen.get(change.path()).map(|seen| seen.path.clone());
            let path = match deleted.remove(change.path()) {
                Some(path) => path,
                None => patch.add_write(change, &seen)?,
            };
            if !touched.insert(read.unwrap_or(path.clone())) {
                let reason = format!("it changes '{}' under two names", plain_path(&path));
                return Err(Error::PatchFailed { reason });
            }
            patch.paths.push(path);
        }
        Ok(patch)
    }

    fn add_deletion(&mut self, name: &str, seen: &Seen) -> Result<PathBuf> {
        // Deleting a link removes the link, not its target.
        let own = self.shared.resolve(name.as_ref(), LastLink::Keep)?;
        own.position(&self.shared.guards, own.non_directory()).check_changeable(&own.path)?;
        let stat = match seen.stat {
            Some(stat) if own.path == seen.path => stat,
            _ => own.existing()?,
        };
        self.deletions.insert(own.path.clone(), stat);
        Ok(own.path)
    }

    fn add_write(
        &mut self,
        change: patch::Change,
        seen: &HashMap<String, Seen>,
    ) -> Result<PathBuf> {
        let patch::Change::Write {
            path,
            contents,
            is_remade,
            executable,
            renamed_from,
            copied_from,
            ..
        } = change
        else {
            return Err(Error::invalid(change.path().as_ref(), "is deleted twice"));
        };
        if is_remade {
            self.refuse_link(&path, "is a link; delete it before a patch puts a file there")?;
        }
        if let Some(from) = &renamed_from {
            self.refuse_link(from, "is a link, which a patch cannot rename; use `move`")?;
        }
        let (target, below) = match seen.get(&path) {
            Some(target) => {
                self.shared
                    .resolve(path.as_ref(), LastLink::Follow)?
                    .check_writable(&self.shared.guards)?;
                (target.clone(), None)
            }
            None => self.make_way(path.as_ref())?,
        };
        self.shared.check_size(&target.path, contents.len() as u64)?;
        let is_renamed = renamed_from.is_some();
        let like = copied_from.or(renamed_from).and_then(|name| seen.get(&name));
        let like = like.unwrap_or(&target).clone();
        let path = target.path.clone();
        self.writes.push(NewFile { target, contents, executable, like, is_renamed, below });
        Ok(path)
    }

    /// Contents are read and written through a link, which is wrong where the link itself is meant.
    fn refuse_link(&self, name: &str, problem: &str) -> Result<()> {
        let own = self.shared.resolve(name.as_ref(), LastLink::Keep)?;
        match own.stat {
            Some(stat) if stat.kind == EntryType::Symlink => {
                Err(Error::invalid(&own.path, problem))
            }
            _ => Ok(()),
        }
    }

    /// Checks that the deletions clear the way for a file at `name`, where there is a directory,
    /// or a file above it. Returns that file too.
    fn make_way(&self, name: &Path) -> Result<(Seen, Option<PathBuf>)> {
        let guards = &self.shared.guards;
        for above in name.ancestors().skip(1) {
            let Ok(file) = self.shared.resolve(above, LastLink::Keep) else { continue };
            let Ok(rest) = name.strip_prefix(above) else { continue };
            if !self.deletions.contains_key(&file.path) {
                continue;
            }
            if rest.iter().any(|name| name == "..") || rest.iter().count() > DEPTH_LIMIT {
                return Err(Error::invalid(name, "is no plain path"));
            }
            let mut position = file.position(guards, FileKind::Directory);
            let mut path = file.path.clone();
            let mut names = rest.iter().peekable();
            while let Some(name) = names.next() {
                position =
                    guards.child(&position, name, FileKind::directory_if(names.peek().is_some()));
                path.push(name);
            }
            position.check_changeable(&path)?;
            return Ok((Seen { path, stat: None }, Some(file.path)));
        }
        let place = self.shared.resolve(name, LastLink::Keep)?;
        if !place.is_dir() || place.is_root() {
            return Err(Error::AlreadyExists { path: place.path });
        }
        place.position(guards, FileKind::File).check_changeable(&place.path)?;
        let node = Node::at(&place, self.shared, true);
        node.check_changeable()?;
        node.walk(&place.dir, &place.name, &mut |inside| {
            inside.check_changeable()?;
            if inside.is_dir || self.deletions.contains_key(&inside.path) {
                return Ok(());
            }
            Err(Error::invalid(&place.path, "is a directory that the patch leaves files in"))
        })?;
        Ok((Seen { path: place.path, stat: None }, None))
    }

    fn renamed(&self) -> HashSet<&Path> {
        let renames = self.writes.iter().filter(|new| new.is_renamed);
        renames.map(|new| new.like.path.as_path()).collect()
    }

    fn make(&self, new: &NewFile, dir: &Dir, name: &OsStr) -> Result<()> {
        // Each file is synced, and there may be a million.
        self.shared.check_open()?;
        let like = match new.like.stat {
            Some(_) => Some(self.shared.revisit(&new.like.path)?.attributes()?),
            None => None,
        };
        let has_holes = new.like.stat.is_some_and(|stat| stat.has_holes);
        let fill = |file: &mut File| sparse::write(file, &new.contents, has_holes);
        make_file(dir, name, like, new.executable, fill).at(&new.target.path)
    }

    /// Makes the directory `name` with `files` in it, to take the place of the file `top`.
    fn make_tree(&self, top: &Path, files: &[&NewFile], parent: &Dir, name: &OsStr) -> Result<()> {
        let enter = |dir: &Dir, name: &OsStr| {
            if optional(dir.stat(name))?.is_none() {
                dir.create_dir(name, 0o777)?;
            }
            dir.open_dir(name)
        };
        for new in files {
            let path = &new.target.path;
            let mut names = path.strip_prefix(top).unwrap_or(path).iter();
            let last = names.next_back();
            let mut dir = enter(parent, name).at(path)?;
            for name in names {
                dir = enter(&dir, name).at(path)?;
            }
            self.make(new, &dir, last.unwrap_or_default())?;
        }
        Ok(())
    }
}

impl Change for Patch<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        self.paths.clone()
    }

    fn describe(&self) -> Result<(String, String)> {
        let mut steps = Vec::new();
        let mut diff = String::new();
        for NewFile { target, contents, executable, like, is_renamed, .. } in &self.writes {
            self.shared.check_open()?;
            let name = plain_path(&target.path);
            let verb = match target.stat {
                _ if *is_renamed => format!("rename '{}' to", plain_path(&like.path)),
                Some(_) => "change".into(),
                None => "create".into(),
            };
            let mode = match executable {
                Some(true) => " (executable)",
                Some(false) if target.stat.is_some() => " (not executable)",
                _ => "",
            };
            steps.push(format!("{verb} '{name}'{mode}"));
            let old = if *is_renamed { like } else { target };
            let old = match old.stat {
                Some(_) => Some(self.shared.revisit(&old.path)?),
                None => None,
            };
            diff += &match diff.len() as u64 {
                ..PREVIEW_LIMIT => preview(old.as_ref(), &target.path, contents)?,
                _ => format!("'{name}' is not shown; the diff is too long\n"),
            };
        }
        let renamed = self.renamed();
        let deleted = self.deletions.keys().filter(|path| !renamed.contains(path.as_path()));
        steps.extend(deleted.map(|path| format!("delete '{}'", plain_path(path))));
        if steps.len() <= 3 {
            return Ok((format!("patch: {}", steps.join(", ")), diff));
        }
        Ok((format!("patch {} files", steps.len()), format!("{}\n{diff}", steps.join("\n"))))
    }

    fn also(&self) -> Vec<Operation> {
        let renamed = self.renamed();
        let mut operations = Vec::new();
        if !renamed.is_empty() {
            operations.push(Operation::Move);
        }
        if self.deletions.keys().any(|path| !renamed.contains(path.as_path())) {
            operations.push(Operation::Delete);
        }
        operations
    }

    fn apply(self) -> Result<()> {
        let mut transaction = Transaction::new(self.shared);
        let mut files = Vec::new();
        let mut trees = BTreeMap::<_, Vec<_>>::new();
        for new in &self.writes {
            if let Some(top) = &new.below {
                trees.entry(top).or_default().push(new);
                continue;
            }
            let place = self.shared.revisit(&new.target.path)?;
            if new.target.stat.is_none() && place.stat.is_some() && !place.is_dir() {
                return Err(Error::AlreadyExists { path: place.path });
            }
            let step = transaction.put(&place);
            if let Some(stat) = &new.target.stat {
                transaction.expect(step, stat);
            }
            files.push((step, new));
        }
        let mut tops = Vec::new();
        for (path, stat) in &self.deletions {
            let step = match trees.get(path) {
                Some(files) => {
                    let step = transaction.put(&self.shared.revisit(path)?);
                    tops.push((step, path, files));
                    step
                }
                None => transaction.remove(path),
            };
            transaction.expect(step, stat);
        }
        for (step, new) in files {
            transaction.stage(step, |dir, name| self.make(new, dir, name))?;
        }
        for (step, top, files) in tops {
            transaction.stage(step, |dir, name| self.make_tree(top, files, dir, name))?;
        }
        transaction.commit()
    }
}
