//! `patch`: the rules and the files. What the text means is worked out in [`super::patch`].

use std::collections::{HashMap, HashSet};
use std::io::Write as _;
use std::path::{Path, PathBuf};

use super::change::Change;
use super::confirm::Operation;
use super::entry::Stat;
use super::error::{Error, Result};
use super::patch::{self, Failure};
use super::resolve::{LastLink, Place};
use super::transaction::Transaction;
use super::write::{PREVIEW_LIMIT, preview, stage_file};
use super::{Shared, Workspace, read};
use crate::text::plain_path;

impl Workspace {
    /// Applies a unified or git diff, and returns the files it changed. All change or none.
    ///
    /// With `path` the patch is for that file, whatever names it holds.
    pub fn patch(&self, text: &str, path: Option<&str>) -> Result<Vec<PathBuf>> {
        let named = path.map(Path::new);
        self.change(Operation::Patch, named.as_slice(), || self.plan_patch(text, path))
    }

    fn plan_patch(&self, text: &str, only_path: Option<&str>) -> Result<Patch<'_>> {
        // Each file is written in the very place that it was read from.
        let mut places = HashMap::new();
        let mut dirs = HashMap::new();
        let mut loaded = 0_u64;
        let read = |name: &str| {
            self.shared.check_open()?;
            let mut place = self.shared.resolve(name.as_ref(), LastLink::Follow)?;
            let dir = place.path.ancestors().nth(place.missing.len() + 1).map(PathBuf::from);
            place.dir = dirs.entry(dir).or_insert(place.dir).clone();
            loaded = loaded.saturating_add(place.stat.map_or(0, |stat| stat.size));
            if loaded > read::READ_LIMIT {
                return Err(Error::TooLarge { reason: "the patch's files hold over 1 GiB".into() });
            }
            let contents = place.stat.map(|_| read::contents(&place, 0, None)).transpose();
            places.insert(name.to_owned(), place);
            contents
        };
        let changes = patch::plan(text, only_path, read).map_err(|failure| match failure {
            Failure::Read(error) => error,
            Failure::NotFound(path) => Error::NotFound { path: path.into() },
            Failure::AlreadyExists(path) => Error::AlreadyExists { path: path.into() },
            Failure::Rejected(reason) => Error::PatchFailed { reason },
        })?;

        let mut touched = HashSet::new();
        let mut edits = Vec::new();
        for change in changes {
            let place = places[change.path()].clone();
            if !touched.insert(place.path.clone()) {
                let reason = format!("it changes '{}' under two names", plain_path(&place.path));
                return Err(Error::PatchFailed { reason });
            }
            edits.push(match change {
                patch::Change::Write {
                    contents, executable, renamed_from, copied_from, ..
                } => {
                    place.check_writable(&self.shared.rules)?;
                    self.shared.check_size(&place.path, contents.len() as u64)?;
                    let origin = renamed_from.map(|name| &places[&name]);
                    let like =
                        copied_from.map(|name| &places[&name]).or(origin).unwrap_or(&place).stat;
                    let origin = origin.map(|origin| Box::new(origin.clone()));
                    Edit::Write { place, contents, like, executable, origin }
                }
                patch::Change::Delete { path } => {
                    // A link goes, not the file that it leads to.
                    let own = self.shared.resolve(path.as_ref(), LastLink::Keep)?;
                    own.standing(&self.shared.rules, false).check_changeable(&own.path)?;
                    Edit::Delete(if own.path == place.path { place } else { own })
                }
            });
        }
        Ok(Patch { shared: &self.shared, edits })
    }
}

struct Patch<'a> {
    shared: &'a Shared,
    edits: Vec<Edit>,
}

enum Edit {
    Write {
        place: Place,
        contents: Vec<u8>,
        like: Option<Stat>,
        executable: Option<bool>,
        /// The file that is renamed to this one.
        origin: Option<Box<Place>>,
    },
    Delete(Place),
}

impl Patch<'_> {
    fn renamed(&self) -> HashSet<&Path> {
        let origins = self.edits.iter().filter_map(|edit| match edit {
            Edit::Write { origin, .. } => origin.as_ref(),
            Edit::Delete(_) => None,
        });
        origins.map(|origin| origin.path.as_path()).collect()
    }
}

impl Change for Patch<'_> {
    fn paths(&self) -> Vec<PathBuf> {
        let path = |(Edit::Write { place, .. } | Edit::Delete(place)): &Edit| place.path.clone();
        self.edits.iter().map(path).collect()
    }

    fn describe(&self) -> Result<(String, String)> {
        let renamed = self.renamed();
        let (mut steps, mut diff) = (Vec::new(), String::new());
        for edit in &self.edits {
            self.shared.check_open()?;
            match edit {
                Edit::Write { place, contents, executable, origin, .. } => {
                    let verb = match origin {
                        Some(origin) => format!("rename '{}' to", plain_path(&origin.path)),
                        None if place.stat.is_some() => "change".into(),
                        None => "create".into(),
                    };
                    let mode = match executable {
                        Some(true) => " (executable)",
                        Some(false) if place.stat.is_some() => " (not executable)",
                        _ => "",
                    };
                    steps.push(format!("{verb} '{}'{mode}", plain_path(&place.path)));
                    diff += &match diff.len() as u64 {
                        ..PREVIEW_LIMIT => {
                            preview(origin.as_deref().unwrap_or(place), &place.path, contents)?
                        }
                        _ => format!(
                            "'{}' is not shown; the diff is too long\n",
                            plain_path(&place.path)
                        ),
                    };
                }
                Edit::Delete(place) if renamed.contains(place.path.as_path()) => {}
                Edit::Delete(place) => steps.push(format!("delete '{}'", plain_path(&place.path))),
            }
        }
        if steps.len() <= 3 {
            return Ok((format!("patch: {}", steps.join(", ")), diff));
        }
        Ok((format!("patch {} files", steps.len()), format!("{}\n{diff}", steps.join("\n"))))
    }

    fn also(&self) -> Vec<Operation> {
        let renamed = self.renamed();
        let deletes = self.edits.iter().any(
            |edit| matches!(edit, Edit::Delete(place) if !renamed.contains(place.path.as_path())),
        );
        let moves = (!renamed.is_empty()).then_some(Operation::Move);
        moves.into_iter().chain(deletes.then_some(Operation::Delete)).collect()
    }

    fn apply(self) -> Result<()> {
        let mut transaction = Transaction::default();
        let mut removals = Vec::new();
        for edit in self.edits {
            // Each file is synced, and there may be a million.
            self.shared.check_open()?;
            match edit {
                Edit::Write { place, contents, like, executable, .. } => {
                    let fill = |file: &mut std::fs::File| file.write_all(&contents);
                    stage_file(&mut transaction, &place, like, executable, fill)?;
                }
                Edit::Delete(place) => removals.push(place),
            }
        }
        // Last, so that a kill in the middle of a rename leaves both names rather than neither.
        removals.iter().for_each(|place| transaction.remove(place));
        transaction.commit()
    }
}
