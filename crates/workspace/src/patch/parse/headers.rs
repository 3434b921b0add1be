//! The headers of a unified diff: `diff --git` with its extended lines, `---` and `+++`.

use super::names::{self, NULL};
use super::reader::Reader;
use crate::patch::CUT_OFF;
use crate::patch::section::{Action, Section, Writer};

/// How git's names for the empty file start, with SHA-1 and with SHA-256.
const EMPTY_BLOBS: [&str; 2] = ["e69d", "473a"];
/// How the lines after `diff --git` start.
const EXTENDED: [&str; 12] = [
    "index ",
    "old mode ",
    "new mode ",
    "new file mode ",
    "deleted file mode ",
    "similarity index ",
    "dissimilarity index ",
    "rename from ",
    "rename to ",
    "copy from ",
    "copy to ",
    "--- ",
];

/// A `---` line and its `+++` line.
pub struct Pair<'a> {
    pub old: String,
    pub new: String,
    times: Option<(&'a str, &'a str)>,
    /// The line after them.
    pub next: usize,
}

pub fn pair<'a>(reader: &Reader<'a>) -> Option<Pair<'a>> {
    let old = reader.line()?.strip_prefix("--- ")?;
    let second = reader.skip_empty(reader.at + 1);
    let new = reader.line_at(second)?.strip_prefix("+++ ")?;
    let times = names::time(old).zip(names::time(new));
    Some(Pair { old: names::name(old)?, new: names::name(new)?, times, next: second + 1 })
}

/// Whether the current line looks like a `+++` header that lacks its `---` line.
pub fn is_lone_name(reader: &Reader) -> bool {
    let Some(name) = reader.line().and_then(|line| line.strip_prefix("+++ ")) else { return false };
    name.starts_with("b/") || (reader.precedes_hunk() && name.contains(['.', '/']))
}

/// Reads the header that starts at the current line, if one does.
///
/// With `has_path` the caller names the file, so two names that differ are no rename.
pub fn read<'a>(
    reader: &mut Reader<'a>,
    is_first: bool,
    has_path: bool,
) -> Result<Option<Section<'a>>, String> {
    let line = reader.line().unwrap_or("");
    if let Some(fields) = line.strip_prefix("diff --git ") {
        return read_git(reader, fields, has_path).map(Some);
    }
    let mut section = Section { has_names: true, ..Section::default() };
    if let Some(Pair { old, new, times, next }) = pair(reader) {
        let stripped = names::without_prefixes(&old, &new);
        name(&mut section, stripped.unwrap_or((&old, &new)), stripped.is_some() && !has_path);
        if let Some((old_time, new_time)) = times {
            let (was_absent, is_absent) = (names::is_epoch(old_time), names::is_epoch(new_time));
            section.writer = Writer::Diff { was_absent, is_absent };
            if stripped.is_none() {
                section.compared = names::compared(&old, &new);
            }
        }
        reader.at = next;
    } else if let Some(new) = line.strip_prefix("+++ ").and_then(names::name)
        && (is_first || is_lone_name(reader))
    {
        section.path = names::normal(new.strip_prefix("b/").unwrap_or(&new));
        reader.at += 1;
    } else {
        return Ok(None);
    }
    Ok(Some(section))
}

/// Takes the path from two names without prefixes, and the action unless that is known.
fn name(section: &mut Section, (old, new): (&str, &str), may_rename: bool) {
    section.path = names::normal(if new == NULL { old } else { new });
    if section.action != Action::Modify {
        return;
    }
    if old == NULL {
        section.action = Action::Create;
    } else if new == NULL {
        section.action = Action::Delete;
    } else if may_rename && names::normal(old) != section.path {
        section.action = Action::Rename(names::normal(old));
    }
}

fn read_git<'a>(
    reader: &mut Reader<'a>,
    fields: &str,
    has_path: bool,
) -> Result<Section<'a>, String> {
    let mut section = Section::default();
    let destination = read_extended(reader, &mut section)?;
    if destination.is_some() != matches!(section.action, Action::Rename(_) | Action::Copy(_)) {
        return Err(reader.error("a rename or copy needs a `from` and a `to` line before this one"));
    }
    let git_names = names::git_pair(fields);
    let common = git_names.as_ref().and_then(|(old, new)| names::git_path(old, new));
    let known = destination.as_deref().or(git_names.as_ref().map(|(_, new)| new.as_str()));

    // After a rename or an empty file, a `---` line may already belong to the next file.
    let stands_alone = section.action != Action::Modify || section.executable.is_some();
    let own = pair(reader).filter(|pair| {
        let name = if pair.new == NULL { &pair.old } else { &pair.new };
        let bare = name.split_once('/').map_or(name.as_str(), |(_, rest)| rest);
        !stands_alone || known.is_none_or(|known| ends_in(known, bare) || ends_in(known, name))
    });
    if let Some(pair) = &own {
        section.has_names = true;
        reader.at = pair.next;
    }
    let written = own.map(|pair| (pair.old, pair.new)).or(git_names.clone());
    let (old, new) = written.unwrap_or_default();
    // Only git's own line shows what its prefixes are, and whether there are any.
    let by_git = git_names.as_ref().zip(common).and_then(|((git_old, git_new), path)| {
        let strip = |name: &str, git: &str| match name {
            NULL => Some(NULL),
            _ if name == git => Some(path),
            _ => None,
        };
        strip(&old, git_old).zip(strip(&new, git_new))
    });
    let stripped = by_git.or_else(|| names::without_prefixes(&old, &new));
    name(&mut section, stripped.unwrap_or((&old, &new)), stripped.is_some() && !has_path);

    let breaks_off = |line: &str| {
        let is_start = EXTENDED.iter().any(|word| word.starts_with(line.trim_end()));
        is_start && reader.ends_mid_line && reader.line_at(reader.at + 1).is_none()
    };
    if reader.line().is_some_and(breaks_off) {
        return Err(reader.error(&format!("{CUT_OFF} in a header")));
    }
    let is_last = reader.line().is_none();
    if let Some(destination) = destination {
        let is_whole = fields.ends_with('"') || fields.trim_end().ends_with(&destination);
        section.promises_hunks |= is_last && reader.ends_mid_line && !is_whole;
        section.path = names::normal(&destination);
    }
    // Git follows the mode of a new file with an `index` line, even if the file is empty.
    let is_bare = section.writer == Writer::Unknown && !section.has_names;
    section.promises_hunks |= is_last && is_bare && section.action == Action::Create;
    Ok(section)
}

fn ends_in(path: &str, end: &str) -> bool {
    path.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with('/'))
}

/// Reads the lines between `diff --git` and `---`. Returns the new name of a rename or copy.
fn read_extended<'a>(
    reader: &mut Reader<'a>,
    section: &mut Section<'a>,
) -> Result<Option<String>, String> {
    let mut destination = None;
    loop {
        reader.at = reader.skip_empty(reader.at + 1);
        let mut words = reader.line().unwrap_or("").splitn(3, ' ');
        let [first, second, rest] = [(); 3].map(|()| words.next().unwrap_or(""));
        let name =
            || names::name(rest).ok_or_else(|| reader.error("this is not a file name in UTF-8"));
        // Also called only to refuse other kinds of file.
        let is_executable = || match rest.trim_start_matches("mode ").trim() {
            "100755" => Ok(true),
            "100644" | "100664" | "" => Ok(false),
            _ => Err(reader.error("only regular files can be patched, not links or submodules")),
        };
        match (first, second) {
            ("index", _) => {
                is_executable()?;
                let (old, new) = second.split_once("..").unwrap_or((second, ""));
                section.writer = Writer::Git { old, new };
                section.promises_hunks = old != new
                    && section.action != Action::Delete
                    && !EMPTY_BLOBS.iter().any(|empty| new.starts_with(empty));
            }
            ("similarity", "index") => section.promises_hunks = rest.trim_end() != "100%",
            ("dissimilarity", "index") => {}
            ("old", "mode") => {
                is_executable()?;
            }
            ("new", "mode") => section.executable = Some(is_executable()?),
            ("new", "file") => {
                section.executable = if is_executable()? { Some(true) } else { None };
                section.action = Action::Create;
            }
            ("deleted", "file") => {
                is_executable()?;
                section.action = Action::Delete;
            }
            ("rename", "from") => section.action = Action::Rename(names::normal(&name()?)),
            ("copy", "from") => section.action = Action::Copy(names::normal(&name()?)),
            ("rename" | "copy", "to") => destination = Some(name()?),
            _ => return Ok(destination),
        }
    }
}
