//! Applies the sections of a patch one after another, to files in memory.

use std::collections::{BTreeSet, HashMap};

use super::lines::Budget;
use super::section::{Action, Section};
use super::{BOM, Change, Failure, excerpt, splice};

/// The most bytes that one patch copies. A three-line header copies a whole file in memory.
const MAX_COPIED: usize = 256 << 20;

pub fn changes<E>(
    sections: &[Section],
    budget: Budget,
    read: impl FnMut(&str) -> Result<Option<Vec<u8>>, E>,
) -> Result<Vec<Change>, Failure<E>> {
    let mut removed = BTreeSet::new();
    for section in sections {
        let path = match &section.action {
            Action::Delete | Action::DeleteUnseen => &section.path,
            Action::Rename(from) => from,
            _ => continue,
        };
        removed.insert(path.clone());
    }
    let (files, index, tops) = Default::default();
    let mut draft = Draft { read, removed, tops, files, index, budget, copied: 0 };
    for section in sections {
        draft.apply(section)?;
    }
    Ok(draft.files.into_iter().filter_map(File::into_change).collect())
}

/// The files as the sections so far have left them.
struct Draft<R> {
    read: R,
    /// The paths that the patch deletes or renames.
    removed: BTreeSet<String>,
    /// For each directory that `diff -r` was given, whether the workspace has one of that name.
    tops: HashMap<String, bool>,
    files: Vec<File>,
    index: HashMap<String, usize>,
    budget: Budget,
    copied: usize,
}

struct File {
    path: String,
    original: Option<Vec<u8>>,
    /// `Some(None)` once deleted.
    edited: Option<Option<Vec<u8>>>,
    was_removed: bool,
    executable: Option<bool>,
    renamed_from: Option<String>,
    copied_from: Option<String>,
}

impl File {
    fn contents(&self) -> Option<&[u8]> {
        self.edited.as_ref().unwrap_or(&self.original).as_deref()
    }

    fn remove(&mut self) {
        self.edited = Some(None);
        self.was_removed = true;
    }

    fn into_change(self) -> Option<Change> {
        let File { path, original, edited, executable, renamed_from, copied_from, .. } = self;
        let is_remade = self.was_removed && original.is_some();
        let is_edit = executable.is_none() && !is_remade;
        match edited? {
            None if original.is_some() => Some(Change::Delete { path }),
            None => None,
            Some(contents) if is_edit && original.as_ref() == Some(&contents) => None,
            Some(contents) => Some(Change::Write {
                path,
                contents,
                creates: original.is_none(),
                is_remade,
                executable,
                renamed_from,
                copied_from,
            }),
        }
    }
}

impl<E, R: FnMut(&str) -> Result<Option<Vec<u8>>, E>> Draft<R> {
    /// Whether a file that the patch removes lies above or below `path`, so that no file is there.
    fn changes_type(&self, path: &str) -> bool {
        let inside = format!("{path}/");
        let next = self.removed.range(inside.clone()..).next();
        next.is_some_and(|removed| removed.starts_with(&inside))
            || path.match_indices('/').take(256).any(|(at, _)| self.removed.contains(&path[..at]))
    }

    /// `diff -r` names the two trees that it compared. That name is dropped from the path
    /// unless the workspace has a directory so named.
    fn path_of<'s>(&mut self, section: &'s Section) -> &'s str {
        let Some((top, below)) = &section.compared else { return &section.path };
        let is_here = || !top.starts_with('/') && !matches!((self.read)(top), Ok(None));
        if *self.tops.entry(top.clone()).or_insert_with(is_here) { &section.path } else { below }
    }

    fn load(&mut self, path: &str, is_new: bool) -> Result<usize, Failure<E>> {
        if let Some(&at) = self.index.get(path) {
            return Ok(at);
        }
        let original = if is_new && self.changes_type(path) {
            None
        } else {
            (self.read)(path).map_err(Failure::Read)?
        };
        self.budget.allow_for(original.as_ref().map_or(0, Vec::len));
        self.index.insert(path.into(), self.files.len());
        self.files.push(File {
            path: path.into(),
            original,
            edited: None,
            was_removed: false,
            executable: None,
            renamed_from: None,
            copied_from: None,
        });
        Ok(self.files.len() - 1)
    }

    fn apply(&mut self, section: &Section) -> Result<(), Failure<E>> {
        let path = self.path_of(section);
        let reject = |reason: &str| Failure::Rejected(format!("{}: {reason}", excerpt(path)));
        let is_new = matches!(section.action, Action::Create | Action::Rename(_) | Action::Copy(_));
        let target = self.load(path, is_new || section.starts_from_nothing())?;
        let source = match &section.action {
            Action::Rename(from) | Action::Copy(from) => self.load(from, false)?,
            _ => target,
        };
        let creates = section.action == Action::Create;
        if (creates || source != target) && self.files[target].contents().is_some() {
            return Err(Failure::AlreadyExists(path.into()));
        }
        let before = match section.action {
            // Git makes copies from the file as it was before the patch.
            Action::Copy(_) => self.files[source].original.as_deref(),
            _ => self.files[source].contents(),
        };
        if before.is_none() && !creates && !section.starts_from_nothing() {
            return Err(Failure::NotFound(self.files[source].path.clone()));
        }
        if let Action::Copy(_) = section.action {
            self.copied += before.map_or(0, <[u8]>::len);
            if self.copied > MAX_COPIED {
                let limit = MAX_COPIED >> 20;
                return Err(reject(&format!("a patch copies at most {limit} MiB; use `copy`")));
            }
        }
        let after = splice::apply(before.unwrap_or_default(), section, &mut self.budget)
            .map_err(|reason| reject(&reason))?;

        match section.action {
            Action::DeleteUnseen => {
                self.files[target].remove();
                return Ok(());
            }
            Action::Delete if after.is_empty() || after == BOM.as_bytes() => {
                self.files[target].remove();
                return Ok(());
            }
            Action::Delete => {
                return Err(reject("a patch that deletes a file must remove every line of it"));
            }
            Action::Modify if before == Some(&after) && section.must_change() => {
                return Err(reject(
                    "the patch changes nothing; start removed lines with `-` and new ones with `+`",
                ));
            }
            Action::Rename(_) if source != target => {
                let old = &mut self.files[source];
                old.remove();
                let mut renamed_from = old.renamed_from.take();
                if renamed_from.is_none() && old.original.is_some() {
                    renamed_from = Some(old.path.clone());
                }
                let (executable, copied_from) = (old.executable.take(), old.copied_from.take());
                let new = &mut self.files[target];
                new.executable = executable;
                new.renamed_from = renamed_from;
                new.copied_from = copied_from;
            }
            Action::Copy(ref from) => self.files[target].copied_from = Some(from.clone()),
            _ => {}
        }
        let file = &mut self.files[target];
        file.edited = Some(Some(after));
        file.executable = section.executable.or(file.executable);
        Ok(())
    }
}
