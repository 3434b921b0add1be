//! Reads one hunk. Its lines decide where it ends, not its counts.

use super::headers;
use super::names::{self, NULL};
use super::reader::Reader;
use crate::patch::CUT_OFF;
use crate::patch::hunk::{Counts, Hunk, Kind, Line};

pub fn is_signed(line: &str) -> bool {
    line.starts_with([' ', '+', '-'])
}

/// Reads the hunk that starts at the current line, with or without a `@@` line.
pub fn read<'a>(reader: &mut Reader<'a>) -> Result<Hunk<'a>, String> {
    let mut hunk = read_header(reader)?;
    let mut seen = (0, 0);
    let mut trailing_empty = 0;
    while let Some(line) = reader.line() {
        let is_complete = hunk.is_reached_by(seen, trailing_empty);
        let kind = match line.bytes().next() {
            None => Kind::Empty,
            Some(b' ') => Kind::Context,
            Some(b'+') if names_next_file(reader, &hunk, seen) => break,
            Some(b'+') => Kind::Added,
            Some(b'-') if starts_next_file(reader, &hunk, seen) => break,
            Some(b'-') if is_complete && (is_signature(reader) || reader.ends_in_header()) => break,
            Some(b'-') => Kind::Removed,
            Some(b'\\') if line.starts_with("\\ ") => {
                let last = hunk.lines.iter().rev().nth(trailing_empty);
                let kind = last.map_or(Kind::Context, |line| line.kind);
                hunk.old_unterminated |= kind != Kind::Added;
                hunk.new_unterminated |= kind != Kind::Removed;
                reader.at += 1;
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
        let text = line.get(1..).unwrap_or("");
        hunk.lines.push(Line { kind, text, crlf: reader.ends_in_crlf() });
        reader.at += 1;
    }
    // Some models close every hunk with a second `@@`.
    let closes = hunk.header == "@@" && !(reader.ends_mid_line && hunk.lines.is_empty());
    if hunk.last_signed().is_none() && reader.line().is_none() && !closes {
        return Err(format!("{CUT_OFF}: its last hunk has no lines"));
    }
    Ok(hunk)
}

/// Several `@@` lines in a row, as for a class and its method, are the header of one hunk.
fn read_header<'a>(reader: &mut Reader<'a>) -> Result<Hunk<'a>, String> {
    let mut hunk = Hunk::new("@@");
    let mut outer = Vec::new();
    while let Some(line) = reader.line().filter(|line| line.starts_with("@@")) {
        if line.starts_with("@@@") {
            return Err(reader.error("combined diffs of merges are not supported"));
        }
        outer.append(&mut hunk.anchors);
        hunk = Hunk::new(line);
        if hunk.start.is_some() {
            reader.at += 1;
            break;
        }
        // Blank lines must not cut an outer anchor off.
        reader.at =
            if reader.precedes_hunk() { reader.skip_empty(reader.at + 1) } else { reader.at + 1 };
    }
    outer.append(&mut hunk.anchors);
    hunk.anchors = outer;
    Ok(hunk)
}

/// Whether `--- ` here starts a file header, and does not remove a line that starts with `-- `.
fn starts_next_file(reader: &Reader, hunk: &Hunk, seen: Counts) -> bool {
    let Some(pair) = headers::pair(reader) else { return false };
    let (old, new) = (&pair.old, &pair.new);
    let is_typical = old == NULL || new == NULL || names::without_prefixes(old, new).is_some();
    let next = reader.line_at(reader.skip_empty(pair.next));
    let hunk_follows = next.is_some_and(|line| line.starts_with("@@"));
    let counted_as_body = hunk.counts == Some((seen.0 + 1, seen.1 + 1));
    is_typical || (hunk_follows && (!counted_as_body || (old == new && old.contains(['.', '/']))))
}

/// Likewise for a lone `+++ `, which could add a line that starts with `++ `.
fn names_next_file(reader: &Reader, hunk: &Hunk, (old, new): Counts) -> bool {
    headers::is_lone_name(reader)
        && match hunk.counts {
            Some(counts) if reader.precedes_hunk() => counts != (old, new + 1),
            Some((_, announced)) => announced <= new,
            None => true,
        }
}

/// The `-- ` and version number with which `git format-patch` ends.
fn is_signature(reader: &Reader) -> bool {
    let next = reader.line_at(reader.at + 1).unwrap_or("");
    reader.line() == Some("-- ") && next.starts_with(|c: char| c.is_ascii_digit())
}
