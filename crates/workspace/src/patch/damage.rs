//! Tells a patch that was miscounted, which applies, from one that is not whole.
//!
//! Both have fewer lines than their counts say. Git's hashes decide where they are real. Otherwise
//! the evidence is how the text stops, and whether the file has room for what is announced.

use super::CUT_OFF;
use super::hunk::{self, Hunk, Kind};
use super::lines::Lines;
use super::locate::Placed;
use super::section::{Action, End, Section, Writer};

/// A usual hunk ends in this many lines of context. A miscount is rarely off by more.
const SLACK: usize = 3;

/// If a hunk failed to match because its last line is cut off, says that before `reason`.
pub fn explain(section: &Section, reason: String) -> String {
    match section.end.zip(section.hunks.last()) {
        Some((end, hunk)) if end.is_mid_line && hunk.missing().is_some() => {
            format!("{}. As it stands, {reason}", cut_off(hunk))
        }
        _ => reason,
    }
}

/// `versions` are the file before and after the patch.
pub fn check(
    section: &Section,
    file: &Lines,
    placed: &[Placed],
    versions: [&[u8]; 2],
) -> Result<(), String> {
    let Some((last, last_placed)) = section.hunks.last().zip(placed.last()) else { return Ok(()) };
    match hashes_agree(section, last, versions) {
        Some(true) => return Ok(()),
        Some(false) if section.end.is_some() && last.missing().is_some() => {
            return Err(cut_off(last));
        }
        Some(false) => {
            return Err(format!(
                "{CUT_OFF} or damaged: the result is not the file that its `index` line announces. \
                 If it was edited on purpose, remove that line"
            ));
        }
        None => {}
    }
    let is_counted_by_program = matches!(section.writer, Writer::Diff { .. });
    if let Some(end) = section.end
        && is_cut_off(last, end, file, last_placed.end(), is_counted_by_program)
    {
        return Err(cut_off(last));
    }
    if section.end.is_some_and(|end| end.is_mid_line)
        && last.counts.is_none()
        && last.last_signed() == Some(Kind::Added)
        && leaves_a_bracket_open(last)
    {
        return Err(format!(
            "{CUT_OFF}: it stops in a new line, with a bracket open; if it is whole, end it with a line break"
        ));
    }
    for (number, (hunk, placed)) in section.hunks.iter().zip(placed).enumerate() {
        if has_lost_a_sign(hunk, placed, is_counted_by_program)
            || takes_a_space_for_a_sign(hunk, placed, file)
        {
            return Err(format!(
                "by the counts of hunk {}, a blank line in it has lost its `+` or `-`; \
                 give every line its sign, and correct the counts or leave them out",
                number + 1
            ));
        }
    }
    Ok(())
}

fn cut_off(hunk: &Hunk) -> String {
    let (old, new) = hunk.seen();
    match hunk.counts {
        Some((all_old, all_new)) if !hunk.is_complete() => format!(
            "{CUT_OFF}: its last hunk announces {all_old} old and {all_new} new lines, \
             but has {old} and {new}; send it whole, or correct the counts"
        ),
        _ => format!("{CUT_OFF}: its fence is never closed; send it whole"),
    }
}

/// Whether the added lines leave more brackets open than the removed lines did.
fn leaves_a_bracket_open(hunk: &Hunk) -> bool {
    let open = |kind| {
        let mut depth = 0_usize;
        for line in hunk.lines.iter().filter(|line| line.kind == kind) {
            depth += line.text.matches(['(', '[', '{']).count();
            depth = depth.saturating_sub(line.text.matches([')', ']', '}']).count());
        }
        depth
    };
    open(Kind::Added) > open(Kind::Removed)
}

/// Whether the result has the hash that git's `index` line announces. `None` if the patch looks
/// whole anyway, or if the hashes may be made up or belong to another version of the file.
fn hashes_agree(section: &Section, last: &Hunk, [before, after]: [&[u8]; 2]) -> Option<bool> {
    let Writer::Git { old, new } = section.writer else { return None };
    if section.action == Action::Create {
        let is_short = last.missing().is_some_and(|(_, new)| new > 0) && section.end.is_some();
        let is_hash = new.len() >= 4 && new.bytes().all(|digit| digit.is_ascii_hexdigit());
        return if is_short && is_hash { Some(is_blob(after, new)) } else { None };
    }
    let stops_in_new_line =
        section.end.is_some_and(|end| end.is_mid_line) && last.last_signed() == Some(Kind::Added);
    let is_doubtful = stops_in_new_line || !section.hunks.iter().all(Hunk::is_complete);
    if !is_doubtful || section.action == Action::Delete || !is_blob(before, old) {
        return None;
    }
    Some(is_blob(after, new))
}

fn is_blob(contents: &[u8], hash: &str) -> bool {
    let mut hasher = sha1_smol::Sha1::from(format!("blob {}\0", contents.len()));
    hasher.update(contents);
    hash.len() >= 4 && hasher.digest().to_string().starts_with(hash)
}

/// `next` is the first line of the file after the hunk.
fn is_cut_off(hunk: &Hunk, end: End, file: &Lines, next: usize, is_counted: bool) -> bool {
    if hunk.is_complete() {
        return false;
    }
    let last = hunk.last_signed();
    let announced = hunk.counts.map_or(0, |(_, new)| new);
    let stops_in_change = end.is_mid_line && last != Some(Kind::Context);
    if end.is_fenced
        || (!hunk.has_change() && hunk.missing().is_some())
        || (stops_in_change && announced > hunk.seen().1)
    {
        return true;
    }
    let Some((old, new)) = hunk.missing() else { return false };
    if old > file.len() - next {
        return false;
    }
    // Blank context at the end may be missing only because the patch was trimmed.
    let is_blank = |line| file.text(line).trim_ascii().is_empty();
    if old == new && last == Some(Kind::Context) && (next..next + old).all(is_blank) {
        return is_counted;
    }
    match last {
        _ if end.is_mid_line || is_counted => true,
        Some(Kind::Context) => false,
        Some(Kind::Added) if old == 0 => new > SLACK.max(announced / 10),
        _ => old != new || old > SLACK,
    }
}

/// Whether the counts, which are wrong as the hunk was read, are right if empty lines are changes.
fn has_lost_a_sign(hunk: &Hunk, placed: &Placed, is_counted: bool) -> bool {
    let Some((old, new)) = hunk.counts else { return false };
    let is_at_stated_line = hunk.start.is_some_and(|start| start.saturating_sub(1) == placed.at);
    if hunk::count(&placed.lines) == (old, new) || !(is_at_stated_line || is_counted) {
        return false;
    }
    let empty = hunk.lines.iter().filter(|line| line.kind == Kind::Empty).count();
    let inner = empty - hunk.trailing_empty();
    // Empty lines between the hunk and prose are a gap, not lost changes.
    let most = if hunk.precedes_prose { inner } else { empty };
    let signed = hunk.seen();
    let (Some(old), Some(new)) =
        (old.checked_sub(signed.0 - inner), new.checked_sub(signed.1 - inner))
    else {
        return false;
    };
    let is_all_context = old == new && old >= inner;
    let is_change = |kind| matches!(kind, Kind::Added | Kind::Removed);
    let touches_change = hunk.lines.array_windows().any(|[a, b]| {
        (is_change(a.kind) && b.kind == Kind::Empty) || (a.kind == Kind::Empty && is_change(b.kind))
    });
    !is_all_context
        && old.max(new) <= most
        && old + new >= inner
        && (is_counted || touches_change || !hunk.has_change())
}

/// A changed line of spaces that lost its sign reads as context: left out, or matched loosely.
fn takes_a_space_for_a_sign(hunk: &Hunk, placed: &Placed, file: &Lines) -> bool {
    let (Some((old, new)), seen) = (hunk.counts, hunk::count(&placed.lines)) else { return false };
    if (seen.0, seen.1 + 1) == (old, new) && hunk.seen() == (old + 1, new) {
        return true;
    }
    let lines = placed.lines.iter().filter(|line| line.is_old());
    (placed.at..).zip(lines).any(|(number, line)| {
        let (written, actual) = (line.text.as_bytes(), file.text(number));
        let was_removed = seen == (old, new + 1) && actual.strip_prefix(b" ") == Some(written);
        let was_added = seen == (old + 1, new) && written.len() > actual.len();
        line.kind == Kind::Context && actual.trim_ascii().is_empty() && (was_removed || was_added)
    })
}
