//! The files of a project: a walk that stays out of `.git` and of what `.gitignore` names.

use std::io::Read as _;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Caller;
use crate::exec::Cancel;
use crate::text::plain_path;
use crate::workspace::walk::{Found, Walk};
use crate::workspace::{EntryType, Error, Result};

/// The bytes in all the lists that are in force at once. Each takes hundreds when compiled.
const IGNORE_LIMIT: usize = 256 << 10;
/// The bytes in all the globs of one call.
const GLOB_LIMIT: usize = 16 << 10;

pub struct Project<'a> {
    walk: Walk<'a>,
    cancel: &'a Cancel,
    start: PathBuf,
    /// The start, if that is no directory.
    only: Option<Found>,
    /// The ignore lists in force, the innermost last.
    lists: Vec<IgnoreList>,
    /// How many files and directories could not be read, and why the first could not.
    skipped: Option<(usize, Error)>,
    /// The first path that a list has kept out of the walk.
    left_out: Option<PathBuf>,
}

struct IgnoreList {
    /// The depth of the entries in `dir`. The list is dropped when the walk leaves them.
    depth: usize,
    dir: PathBuf,
    size: usize,
    patterns: Gitignore,
}

impl<'a> Project<'a> {
    /// What was asked for by name is entered, even if it is ignored.
    pub fn new(caller: &'a Caller, action: &str, path: &str) -> Result<Self> {
        let (walk, start) = caller.workspace.walk(action, path.as_ref())?;
        let mut project = Self {
            walk,
            cancel: &caller.cancel,
            start: start.path.clone(),
            only: None,
            lists: Vec::new(),
            skipped: None,
            left_out: None,
        };
        if start.kind != EntryType::Directory {
            project.start.pop();
            project.only = Some(start);
            return Ok(project);
        }
        for above in Vec::from_iter(start.path.ancestors().skip(1)).into_iter().rev() {
            project.read_lists(above, 0, true);
        }
        // A list that ignores the start would hide all in it, as `*` or `build/**` do.
        if start
            .path
            .ancestors()
            .any(|path| path.parent().is_some() && project.is_listed(path, true))
        {
            project.lists.clear();
        }
        project.walk.enter(&start)?;
        project.read_lists(&start.path, 1, true);
        Ok(project)
    }

    pub fn is_one_file(&self) -> bool {
        self.only.is_some()
    }

    /// The next entry, ignored or not. No directory is entered unasked.
    pub fn next_entry(&mut self) -> Result<Option<Found>> {
        self.cancel.check()?;
        let Some(found) = self.only.take().or_else(|| self.walk.next()) else { return Ok(None) };
        self.lists.retain(|list| list.depth <= found.depth);
        Ok(Some(found))
    }

    /// The next entry that is neither ignored nor a directory.
    pub fn next_file(&mut self) -> Result<Option<Found>> {
        while let Some(found) = self.next_entry()? {
            match found.kind {
                _ if found.depth > 0 && found.name() == ".git" => {}
                _ if self.is_ignored(&found) => {
                    if self.left_out.is_none() {
                        self.left_out = Some(found.path);
                    }
                }
                EntryType::Directory => self.enter(&found),
                _ => return Ok(Some(found)),
            }
        }
        Ok(None)
    }

    pub fn enter(&mut self, found: &Found) {
        match self.walk.enter(found) {
            Ok(()) if self.walk.has_entry(".gitignore") || self.walk.has_entry(".git") => {
                self.read_lists(&found.path, found.depth + 1, self.walk.has_entry(".git"));
            }
            Ok(()) => {}
            Err(error) => self.skip(error),
        }
    }

    pub fn is_ignored(&self, found: &Found) -> bool {
        found.depth > 0
            && (found.name() == ".git"
                || self.is_listed(&found.path, found.kind == EntryType::Directory))
    }

    fn is_listed(&self, path: &Path, is_dir: bool) -> bool {
        for list in self.lists.iter().rev() {
            let Ok(below) = path.strip_prefix(&list.dir) else { continue };
            let verdict = list.patterns.matched(below, is_dir);
            if !verdict.is_none() && below.parent().is_some() {
                return verdict.is_ignore();
            }
        }
        false
    }

    /// As git does, this passes over a list that it cannot read and a line that it cannot parse.
    fn read_lists(&mut self, dir: &Path, depth: usize, may_be_repository: bool) {
        let names: &[&str] =
            if may_be_repository { &[".git/info/exclude", ".gitignore"] } else { &[".gitignore"] };
        for name in names {
            let path = dir.join(name);
            let mut bytes = Vec::new();
            let Ok(file) = self.walk.open(&path) else { continue };
            let room = IGNORE_LIMIT - self.lists.iter().map(|list| list.size).sum::<usize>();
            let _ = file.take(room as u64 + 1).read_to_end(&mut bytes);
            let compiled = if bytes.len() <= room { compile(&bytes) } else { None };
            match compiled {
                Some(patterns) => {
                    self.lists.push(IgnoreList {
                        depth,
                        dir: dir.into(),
                        size: bytes.len(),
                        patterns,
                    });
                }
                None => self.skip(Error::TooLarge {
                    reason: format!("'{}' has too many patterns, and is not used", path.display()),
                }),
            }
        }
    }

    /// The path of `found` from where the walk began.
    pub fn below<'f>(&self, found: &'f Found) -> &'f Path {
        found.path.strip_prefix(&self.start).unwrap_or(&found.path)
    }

    /// Notes something that could not be read, unless it has only vanished.
    pub fn skip(&mut self, error: Error) {
        if !matches!(error, Error::NotFound { .. }) {
            let (count, _) = self.skipped.get_or_insert((0, error));
            *count += 1;
        }
    }

    /// Why a walk may have found nothing, as a line or none.
    pub fn ignored_hint(&self) -> String {
        let Some(path) = self.left_out.as_ref().map(plain_path) else { return String::new() };
        format!("[what .gitignore names, such as '{path}', is left out unless it is the path]\n")
    }

    /// What was skipped, in words.
    pub fn gaps(&self) -> Option<String> {
        let (count, first) = self.skipped.as_ref()?;
        Some(format!("[skipped {count} that could not be read, such as {first}]"))
    }
}

fn compile(list: &[u8]) -> Option<Gitignore> {
    let mut patterns = GitignoreBuilder::new(".");
    for line in encoding_rs::UTF_8.decode(list).0.lines() {
        let _ = patterns.add_line(None, line);
    }
    patterns.build().ok()
}

/// Globs with `*`, `**`, `?`, `[...]` and `{a,b}`. One without a `/` matches a name at any depth.
pub fn globs(patterns: &[impl AsRef<str>]) -> Result<GlobSet> {
    let invalid =
        |error: globset::Error| Error::Invalid { reason: format!("{:.300}", error.to_string()) };
    if patterns.iter().map(|pattern| pattern.as_ref().len() + 1).sum::<usize>() > GLOB_LIMIT {
        return Err(Error::TooLarge {
            reason: format!("globs may have {GLOB_LIMIT} bytes in all"),
        });
    }
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let pattern = pattern.as_ref().trim_end_matches('/');
        if pattern.is_empty() || pattern.split('/').any(|name| name == "..") {
            let reason = "a glob is not empty and holds no `..`; give the directory as path".into();
            return Err(Error::Invalid { reason });
        }
        let pattern = if pattern.contains('/') {
            pattern.trim_start_matches("./").trim_start_matches('/').into()
        } else {
            format!("**/{pattern}")
        };
        let build = |pattern: &str| GlobBuilder::new(pattern).literal_separator(true).build();
        set.add(build(&pattern).map_err(invalid)?);
        // Web frameworks have directories such as `[id]`.
        if pattern.contains('[')
            && let Ok(literal) = build(&pattern.replace('[', "\\[").replace(']', "\\]"))
        {
            set.add(literal);
        }
    }
    set.build().map_err(invalid)
}
