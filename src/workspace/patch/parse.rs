//! Finds file headers and hunks among prose and fences.
//!
//! The body of a hunk decides where it ends, not its counts. A line that looks like a change but
//! belongs to no hunk is an error, since skipping it would apply half of what was meant.

use super::hunk::{Counts, Hunk, Kind, Line};
use super::names::{self, NULL};
use super::{BOM, MAX_PATCH_LINES, excerpt};

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Modify,
    Create,
    Delete,
    Rename(String),
    Copy(String),
}

/// The part of a patch that concerns one file.
pub struct Section<'a> {
    pub path: String,
    pub action: Action,
    pub executable: Option<bool>,
    pub hunks: Vec<Hunk<'a>>,
}

impl Section<'_> {
    /// Whether the only hunk is `@@ -0,0`, as `diff -N` writes a new file.
    pub fn starts_from_nothing(&self) -> bool {
        self.action == Action::Modify
            && matches!(&self.hunks[..], [hunk] if hunk.start == Some(0) && !hunk.lines.iter().any(Line::is_old))
    }
}

/// A section as it is written.
#[derive(Default)]
struct Written<'a> {
    git_names: Option<(String, String)>,
    names: Option<(String, String)>,
    /// What git's extended header lines say.
    action: Option<Action>,
    destination: Option<String>,
    executable: Option<bool>,
    hunks: Vec<Hunk<'a>>,
}

pub fn parse<'a>(text: &'a str, only_path: Option<&str>) -> Result<Vec<Section<'a>>, String> {
    let mut lines: Vec<_> =
        text.trim_start_matches(BOM).split_terminator('\n').take(MAX_PATCH_LINES + 1).collect();
    if lines.len() > MAX_PATCH_LINES {
        return Err(format!("the patch has more than {MAX_PATCH_LINES} lines; send it in parts"));
    }
    let starting = |start| lines.iter().find(|line| line.starts_with(start));
    let header = starting("@@");
    if header.is_none() && text.contains("\r@@") {
        return Err("the patch's lines end in a lone CR; save it with LF or CRLF".into());
    }
    if header.is_none() && starting("\x1b[").is_some() && text.contains("m@@") {
        return Err("the patch holds colour codes; make it with `--no-color`".into());
    }
    // A CR after a header comes from the way the patch was saved, not from the patched file.
    if header.or_else(|| starting("+++ ")).is_some_and(|line| line.ends_with('\r')) {
        lines.iter_mut().for_each(|line| *line = line.strip_suffix('\r').unwrap_or(line));
    }
    let written =
        Parser { lines, at: 0, fenced: false, after_hunk: false, bullets_are_prose: true }
            .sections()?;
    if written.is_empty() {
        return Err(
            "the patch has no hunks; send a unified diff, with `@@` at the start of a line".into(),
        );
    }
    let mut named =
        written.iter().filter_map(|section| section.names.as_ref().or(section.git_names.as_ref()));
    if only_path.is_some() && named.next().is_some_and(|first| named.any(|other| other != first)) {
        return Err(
            "the patch is for several files, but one path was given; send one patch for each file"
                .into(),
        );
    }
    written.into_iter().map(|section| section.resolve(only_path)).collect()
}

impl<'a> Written<'a> {
    fn resolve(self, only_path: Option<&str>) -> Result<Section<'a>, String> {
        let Written { git_names, names, action, destination, executable, hunks } = self;
        let (old, new) = names.or(git_names).unwrap_or_default();
        let stripped = names::without_prefixes(&old, &new);
        let (old, new) = stripped.unwrap_or((&old, &new));
        let named =
            names::normal(destination.as_deref().unwrap_or(if new == NULL { old } else { new }));
        let path = only_path.map_or(named, Into::into);
        if path.is_empty() || path == NULL {
            return Err("the patch names no file; start it with `--- a/PATH` and `+++ b/PATH`, or give the path".into());
        }
        if hunks.is_empty() && action.is_none() && executable.is_none() {
            return Err(format!("{}: the patch has no hunks for this file", excerpt(&path)));
        }
        let action = match action {
            Some(Action::Rename(_) | Action::Copy(_))
                if only_path.is_some() || destination.is_none() =>
            {
                return Err(
                    "a rename or copy needs a `from` and a `to` line, and no path beside the patch"
                        .into(),
                );
            }
            Some(action) => action,
            None if old == NULL => Action::Create,
            None if new == NULL => Action::Delete,
            None if only_path.is_none() && stripped.is_some() && names::normal(old) != path => {
                Action::Rename(names::normal(old))
            }
            None => Action::Modify,
        };
        Ok(Section { path, action, executable, hunks })
    }
}

struct Parser<'a> {
    lines: Vec<&'a str>,
    at: usize,
    fenced: bool,
    /// Whether a hunk has been read since the last file header.
    after_hunk: bool,
    /// Whether the last hunk is known to be over, so that `- text` is a list item.
    bullets_are_prose: bool,
}

impl<'a> Parser<'a> {
    fn sections(mut self) -> Result<Vec<Written<'a>>, String> {
        let mut sections: Vec<Written> = Vec::new();
        let mut first_stray = None;
        while let Some(line) = self.line(self.at) {
            if let Some(fields) = line.strip_prefix("diff --git ") {
                sections.push(self.git_header(fields)?);
            } else if let Some((names, next)) = self.names_at(self.at) {
                sections.push(Written { names: Some(names), ..Written::default() });
                (self.at, self.after_hunk) = (next, false);
            } else if line.starts_with("@@") {
                if sections.is_empty() {
                    first_stray.take().map_or(Ok(()), Err)?;
                    sections.push(Written::default());
                }
                if line.starts_with("@@@") {
                    return Err(self.error("combined diffs of merges are not supported"));
                }
                self.at += 1;
                let last = sections.len() - 1;
                sections[last].hunks.push(self.hunk(line)?);
            } else if let Some(name) =
                line.strip_prefix("+++ ").filter(|_| sections.is_empty()).and_then(names::name)
            {
                let name = name.strip_prefix("b/").unwrap_or(&name);
                sections.push(Written {
                    names: Some((name.into(), name.into())),
                    ..Written::default()
                });
                self.at += 1;
            } else if let Some(section) =
                sections.last_mut().filter(|last| last.awaits_hunk() && looks_like_body(line))
            {
                section.hunks.push(self.hunk("@@")?);
            } else {
                if self.is_stray(line) {
                    let error = self.error(
                        "this change is in no hunk; lines of a hunk start with a space, `-` or `+`",
                    );
                    if !sections.is_empty() {
                        return Err(error);
                    }
                    first_stray.get_or_insert(error);
                }
                self.prose(line)?;
            }
        }
        Ok(sections)
    }

    fn line(&self, at: usize) -> Option<&'a str> {
        self.lines.get(at).map(|line| line.strip_suffix('\r').unwrap_or(line))
    }

    /// The first line from `at` on that is not empty.
    fn skip_empty(&self, at: usize) -> usize {
        (at..).find(|&at| self.line(at) != Some("")).unwrap_or(at)
    }

    fn error(&self, reason: &str) -> String {
        format!(
            "line {} of the patch: {reason}:\n{}",
            self.at + 1,
            excerpt(self.line(self.at).unwrap_or(""))
        )
    }

    fn is_stray(&self, line: &str) -> bool {
        let is_markup = line.starts_with("- ") || line.trim_end().bytes().all(|byte| byte == b'-');
        let is_lone_header =
            !self.after_hunk && line.starts_with("--- ") && line.trim_end() != "--- /dev/null";
        line.starts_with(['+', '-']) && !(is_markup && self.bullets_are_prose) && !is_lone_header
    }

    fn prose(&mut self, line: &str) -> Result<(), String> {
        if line.starts_with("GIT binary patch")
            || (line.starts_with("Binary files ") && line.ends_with(" differ"))
        {
            return Err(
                self.error("binary patches are not supported; write the whole file instead")
            );
        }
        if ["*** Begin Patch", "*** Update File:", "<<<<<<< SEARCH"]
            .iter()
            .any(|start| line.starts_with(start))
        {
            return Err(
                self.error("this is not a unified diff; use `--- a/PATH`, `+++ b/PATH` and `@@`")
            );
        }
        self.fenced ^= is_fence(line);
        self.at += 1;
        Ok(())
    }

    /// The names of a `---` and `+++` pair at `at`, and the line after it.
    fn names_at(&self, at: usize) -> Option<((String, String), usize)> {
        let old = self.line(at)?.strip_prefix("--- ")?;
        let second = self.skip_empty(at + 1);
        let new = self.line(second)?.strip_prefix("+++ ")?;
        Some(((names::name(old)?, names::name(new)?), second + 1))
    }

    fn git_header(&mut self, fields: &str) -> Result<Written<'a>, String> {
        let mut section = Written { git_names: names::git_pair(fields), ..Written::default() };
        self.after_hunk = false;
        loop {
            self.at = self.skip_empty(self.at + 1);
            let mut words = self.line(self.at).unwrap_or("").splitn(3, ' ');
            let (first, second, rest) = (words.next(), words.next(), words.next().unwrap_or(""));
            let name =
                || names::name(rest).ok_or_else(|| self.error("this is not a file name in UTF-8"));
            let is_executable = || match rest.trim_start_matches("mode ").trim() {
                "100755" => Ok(true),
                "100644" | "100664" | "" => Ok(false),
                _ => Err(self.error("only regular files can be patched, not links or submodules")),
            };
            match (first.unwrap_or(""), second.unwrap_or("")) {
                ("index", _) | ("old", "mode") => drop(is_executable()?),
                ("similarity" | "dissimilarity", "index") => {}
                ("new", "mode") => section.executable = Some(is_executable()?),
                ("new", "file") => {
                    (section.action, section.executable) =
                        (Some(Action::Create), is_executable()?.then_some(true));
                }
                ("deleted", "file") => {
                    section.action = is_executable().map(|_| Some(Action::Delete))?
                }
                ("rename", "from") => {
                    section.action = Some(Action::Rename(names::normal(&name()?)))
                }
                ("copy", "from") => section.action = Some(Action::Copy(names::normal(&name()?))),
                ("rename" | "copy", "to") => section.destination = Some(name()?),
                _ => break,
            }
        }
        if section.destination.is_some() && section.action.is_none() {
            return Err(self.error("a rename or copy needs a `from` line before this one"));
        }
        // After a rename or an empty file, a `---` line may already belong to the next file.
        if let Some((names, next)) =
            self.names_at(self.at).filter(|(names, _)| section.is_about(names))
        {
            (section.names, self.at) = (Some(names), next);
        }
        Ok(section)
    }

    /// Reads the body that starts at the current line.
    fn hunk(&mut self, header: &'a str) -> Result<Hunk<'a>, String> {
        let mut hunk = Hunk::new(header);
        let (mut seen, mut trailing_empty) = ((0, 0), 0);
        let is_complete = |hunk: &Hunk, (old, new): Counts, slack: usize| {
            hunk.counts.is_some_and(|(o, n)| o <= old && old - o <= slack && n + (old - o) == new)
        };
        while let Some(line) = self.line(self.at) {
            let kind = match line.bytes().next() {
                None => Kind::Empty,
                Some(b' ') => Kind::Context,
                Some(b'+') => Kind::Added,
                Some(b'-') if self.starts_next_file(&hunk, seen) => break,
                Some(b'-') if is_complete(&hunk, seen, trailing_empty) && self.is_signature() => {
                    break;
                }
                Some(b'-') => Kind::Removed,
                Some(b'\\') if line.starts_with("\\ ") => {
                    let kind = hunk
                        .lines
                        .iter()
                        .rev()
                        .nth(trailing_empty)
                        .map_or(Kind::Context, |line| line.kind);
                    hunk.old_unterminated |= kind != Kind::Added;
                    hunk.new_unterminated |= kind != Kind::Removed;
                    self.at += 1;
                    continue;
                }
                _ => break,
            };
            let (is_old, is_new) = (kind != Kind::Added, kind != Kind::Removed);
            seen = (seen.0 + usize::from(is_old), seen.1 + usize::from(is_new));
            trailing_empty = if kind == Kind::Empty { trailing_empty + 1 } else { 0 };
            if kind != Kind::Empty {
                hunk.old_unterminated &= !is_old;
                hunk.new_unterminated &= !is_new;
            }
            hunk.lines.push(Line {
                kind,
                text: line.get(1..).unwrap_or(""),
                crlf: self.lines[self.at].ends_with('\r'),
            });
            self.at += 1;
        }
        self.after_hunk = true;
        self.bullets_are_prose = is_complete(&hunk, seen, trailing_empty);
        if !self.bullets_are_prose {
            self.check_end(&hunk, seen)?;
        }
        // Some models close every hunk with a second `@@`.
        if self.line(self.at) == Some("@@") && self.line(self.at + 1).is_none_or(is_fence) {
            self.at += 1;
        }
        Ok(hunk)
    }

    /// Whether `--- ` here starts a file header, and does not remove a line that starts with `-- `.
    fn starts_next_file(&self, hunk: &Hunk, seen: Counts) -> bool {
        let Some(((old, new), next)) = self.names_at(self.at) else { return false };
        let is_typical =
            old == NULL || new == NULL || names::without_prefixes(&old, &new).is_some();
        let hunk_follows =
            self.line(self.skip_empty(next)).is_some_and(|line| line.starts_with("@@"));
        let counted_as_body = hunk.counts == Some((seen.0 + 1, seen.1 + 1));
        is_typical
            || (hunk_follows && (!counted_as_body || (old == new && old.contains(['.', '/']))))
    }

    /// The `-- ` and version number with which `git format-patch` ends.
    fn is_signature(&self) -> bool {
        self.line(self.at) == Some("-- ")
            && self
                .line(self.at + 1)
                .is_some_and(|line| line.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// Where the counts do not confirm a hunk's end, makes sure that the next line has not just lost its sign.
    fn check_end(&mut self, hunk: &Hunk, seen: Counts) -> Result<(), String> {
        let Some(line) = self.line(self.at) else { return Ok(()) };
        if ["@@", "diff ", "Index: ", "--- "].iter().any(|start| line.starts_with(start)) {
            return Ok(());
        }
        let body_goes_on = self.line(self.at + 1).is_some_and(looks_like_body);
        let is_cut_short = if is_fence(line) {
            self.bullets_are_prose = !body_goes_on;
            false
        } else {
            let ends_adding = hunk.lines.last().is_some_and(|last| last.kind == Kind::Added);
            let lacks_added = hunk.counts.is_some_and(|(old, new)| old == seen.0 && new > seen.1);
            self.fenced || body_goes_on || (ends_adding && lacks_added)
        };
        if is_cut_short {
            return Err(self.error("every line of a hunk must start with a space, `-` or `+`"));
        }
        Ok(())
    }
}

impl Written<'_> {
    /// Whether a body without any `@@` line may follow.
    fn awaits_hunk(&self) -> bool {
        self.names.is_some() && self.hunks.is_empty()
    }

    /// Whether a `---` and `+++` pair right after this git header repeats its names.
    fn is_about(&self, (old, new): &(String, String)) -> bool {
        let name = if new == NULL { old } else { new };
        let stands_alone = self.action.is_some() || self.executable.is_some();
        let name = name.strip_prefix("a/").or(name.strip_prefix("b/")).unwrap_or(name);
        let known = self.destination.as_ref().or(self.git_names.as_ref().map(|(_, new)| new));
        !stands_alone || known.is_none_or(|known| known.ends_with(name))
    }
}

fn looks_like_body(line: &str) -> bool {
    line.starts_with([' ', '+', '-'])
}

fn is_fence(line: &str) -> bool {
    line.starts_with("```") || line.starts_with("~~~")
}
