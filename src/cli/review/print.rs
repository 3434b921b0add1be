//! Summaries and diffs of a review. Names and contents come from the command, and are escaped.

use std::fmt::Write as _;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Command, Stdio};

use anstyle::{AnsiColor, Style};
use serde_json::json;

use super::Outcome;
use crate::review::{Change, Kind, Node, Review, Status};
use crate::text::{plain_json, plain_lines, plain_path};

/// How many files a summary names for each purpose.
const SHORT: usize = 20;

/// Such as "2 added, 1 changed, 0 deleted".
pub fn counts(changes: &[Change]) -> String {
    let (git, files): (Vec<_>, Vec<_>) = listed(changes).partition(|change| change.is_in_git_dir());
    let [added, changed, deleted] = [Status::Added, Status::Changed, Status::Deleted]
        .map(|status| files.iter().filter(|change| change.status() == status).count());
    let git = if git.is_empty() {
        String::new()
    } else {
        format!(", and {} in git's own files", git.len())
    };
    format!("{added} added, {changed} changed, {deleted} deleted{git}")
}

/// The counts, the first names and the warnings.
pub fn summary(changes: &[Change]) -> String {
    let files = listed(changes).filter(|change| !change.is_in_git_dir());
    counts(changes)
        + &first_few(files.map(|change| format!("{} {}", letter(change), name(change))))
        + &warnings(changes.iter())
}

/// Indented lines, each after a line break. One kind of warning cannot crowd out another.
pub fn warnings<'a>(changes: impl Iterator<Item = &'a Change> + Clone) -> String {
    WARNINGS.iter().map(|warning| first_few(changes.clone().filter_map(warning))).collect()
}

const WARNINGS: [fn(&Change) -> Option<String>; 4] =
    [run_by_git_warning, run_by_others_warning, refusal_warning, conflict_warning];

fn run_by_git_warning(change: &Change) -> Option<String> {
    match change.run_later_by()? {
        "git" => Some(format!("! {}: git may run this later", name(change))),
        _ => None,
    }
}

fn run_by_others_warning(change: &Change) -> Option<String> {
    match change.run_later_by()? {
        "git" => None,
        who => Some(format!("! {}: {who} may run this later", name(change))),
    }
}

fn refusal_warning(change: &Change) -> Option<String> {
    let reason = change.refusal?;
    Some(format!("! {}: not applied, because {reason}", name(change)))
}

fn conflict_warning(change: &Change) -> Option<String> {
    if !change.conflict {
        return None;
    }
    Some(format!("! {}: conflict, it also changed outside the sandbox", name(change)))
}

fn first_few(mut lines: impl Iterator<Item = String>) -> String {
    let mut text: String = lines.by_ref().take(SHORT).map(|line| format!("\n  {line}")).collect();
    if let more @ 1.. = lines.count() {
        let _ = write!(text, "\n  ... and {more} more, which the diff shows");
    }
    text
}

/// The changes that will be applied, without the directories that their entries imply.
fn listed(changes: &[Change]) -> impl Iterator<Item = &Change> {
    let is_implied = |at: usize, change: &Change| {
        let has_entries =
            changes.get(at + 1).is_some_and(|next| next.name.starts_with(&change.name));
        change.is_dir() && change.status() != Status::Changed && has_entries
    };
    changes
        .iter()
        .enumerate()
        .filter(move |&(at, change)| change.refusal.is_none() && !is_implied(at, change))
        .map(|(_, change)| change)
}

fn letter(change: &Change) -> char {
    match change.status() {
        Status::Added => 'A',
        Status::Changed => 'M',
        Status::Deleted => 'D',
    }
}

fn name(change: &Change) -> String {
    plain_path(&change.name) + if change.is_dir() { "/" } else { "" }
}

/// What git's format cannot say: warnings, empty directories and permissions beyond the executable bit.
fn notes(changes: &[Change]) -> impl Iterator<Item = String> {
    let warnings = WARNINGS.into_iter().flat_map(|warning| changes.iter().filter_map(warning));
    let directories = listed(changes).filter_map(|change| match (change.old, change.new) {
        (old, Some(new)) if new.is_dir() && !old.is_some_and(|old| old.is_dir()) => {
            Some(format!("{}: new directory", name(change)))
        }
        (Some(old), None) if old.is_dir() => Some(format!("{}: deleted directory", name(change))),
        _ => None,
    });
    let modes = changes.iter().filter(|change| change.refusal.is_none()).filter_map(|change| {
        let new = change.new.filter(|new| new.kind != Kind::Link)?;
        let is_expected = match change.old.filter(|old| old.kind == new.kind) {
            Some(old) => old.mode == new.mode || (!new.is_dir() && old.mode ^ new.mode == 0o111),
            None => matches!(new.mode, 0o444 | 0o644 | 0o664 | 0o755 | 0o775),
        };
        if is_expected {
            return None;
        }
        Some(format!("{}: mode {:04o}", name(change), new.mode))
    });
    warnings.chain(directories).chain(modes)
}

/// The user's files come before git's.
fn in_reading_order(changes: &[Change]) -> impl Iterator<Item = &Change> {
    [false, true]
        .into_iter()
        .flat_map(|git| changes.iter().filter(move |change| change.is_in_git_dir() == git))
}

pub fn diff(review: &Review, changes: &[Change]) -> Outcome {
    let differ = review.differ()?;
    let is_terminal = io::stdout().is_terminal();
    let is_coloured = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let paint = |style: Style, text: &str| {
        if is_coloured { format!("{style}{text}{style:#}") } else { text.into() }
    };
    page(review, |out| {
        for note in notes(changes) {
            writeln!(out, "{}", paint(AnsiColor::Yellow.on_default(), &format!("# {note}")))?;
        }
        for change in in_reading_order(changes) {
            let mut in_hunks = false;
            for line in differ.diff(change)?.text.split_inclusive(|&byte| byte == b'\n') {
                in_hunks = line.starts_with(b"@@") || (in_hunks && !line.starts_with(b"diff "));
                let style = match line[0] {
                    _ if !in_hunks => Style::new().bold(),
                    b'@' => AnsiColor::Cyan.on_default(),
                    b'+' => AnsiColor::Green.on_default(),
                    b'-' => AnsiColor::Red.on_default(),
                    _ => Style::new(),
                };
                // A CR before the line's end can hide nothing, and a saved diff needs it to apply.
                let ending = if !is_terminal && line.ends_with(b"\r\n") { "\r\n" } else { "\n" };
                write!(
                    out,
                    "{}{ending}",
                    paint(style, &plain_lines(&line[..line.len() - ending.len()]))
                )?;
            }
        }
        Ok(())
    })
}

pub fn raw(review: &Review, changes: &[Change]) -> Outcome {
    if io::stdout().is_terminal() {
        return Err(
            "--raw would let the changed files control this terminal; send it to a file or pipe"
                .into(),
        );
    }
    let differ = review.differ()?;
    for change in in_reading_order(changes) {
        io::stdout().write_all(&differ.diff(change)?.text)?;
    }
    Ok(())
}

pub fn stat(review: &Review, changes: &[Change]) -> Outcome {
    let differ = review.differ()?;
    let width =
        listed(changes).map(|change| name(change).chars().count()).max().unwrap_or(0).min(60);
    page(review, |out| {
        for change in listed(changes) {
            let diff = differ.diff(change)?;
            let size = if diff.binary {
                "binary".into()
            } else {
                format!("+{} -{}", diff.added, diff.removed)
            };
            writeln!(out, "{} {:width$} | {size}", letter(change), name(change))?;
        }
        Ok(writeln!(out, "{}{}", counts(changes), warnings(changes.iter()))?)
    })
}

pub fn json(review: &Review, changes: &[Change]) -> Outcome {
    let differ = review.differ()?;
    let side = |node: Node| json!({ "type": node.kind, "mode": format!("{:04o}", node.mode), "size": node.size });
    let mut entries = Vec::new();
    for change in changes {
        let diff = differ.diff(change)?;
        entries.push(json!({
            "path": change.name.to_string_lossy(),
            "status": change.status(),
            "old": change.old.map(side),
            "new": change.new.map(side),
            "binary": diff.binary,
            "lines_added": diff.added,
            "lines_removed": diff.removed,
            "run_later_by": change.run_later_by(),
            "refused": change.refusal,
            "conflict": change.conflict,
        }));
    }
    let report = json!({ "id": review.id(), "workspace": review.workspace().to_string_lossy(), "changes": entries });
    Ok(write!(io::stdout(), "{}", plain_json(&report))?)
}

/// Sends what `write` writes through `$PAGER` on a terminal, and otherwise to stdout.
fn page(review: &Review, write: impl FnOnce(&mut dyn Write) -> Outcome) -> Outcome {
    let installed = || {
        ["/usr/bin/less", "/bin/less"].into_iter().find(|less| std::path::Path::new(less).exists())
    };
    let pager = std::env::var_os("PAGER").or_else(|| installed().map(Into::into));
    let Some(pager) = pager.filter(|pager| !pager.is_empty() && io::stdout().is_terminal()) else {
        let mut out = BufWriter::new(io::stdout().lock());
        write(&mut out)?;
        return Ok(out.flush()?);
    };
    let less = std::env::var_os("LESS").unwrap_or("FRX".into());
    // The pager runs unconfined, so it must not be found in the workspace, as in its `.venv/bin`.
    let distrusts = |path: &std::path::Path| path.starts_with(review.workspace());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut pager = Command::new("/bin/sh")
        .env(
            "PATH",
            std::env::join_paths(sandbox_sys::search_path::directories(&path, &distrusts))?,
        )
        .current_dir("/")
        .arg("-c")
        .arg(pager)
        .env("LESS", less)
        .stdin(Stdio::piped())
        .spawn()?;
    let written = match pager.stdin.take() {
        Some(pipe) => write(&mut BufWriter::new(pipe)),
        None => Ok(()),
    };
    match pager.wait()?.code() {
        Some(126 | 127) => {
            Err("cannot start the pager; correct PAGER, or set it to nothing".into())
        }
        _ => written,
    }
}
