//! Tells the words after a hunk from lines of it that have lost their sign. In doubt it refuses.

use std::path::Path;

use super::reader::{Reader, fence};
use super::{blocks, body, envelope};
use crate::patch::hunk::{Counts, Hunk, Kind};

const LOST_SIGN: &str = "every line of a hunk must start with a space, `-` or `+`. \
                         If this is a remark, put the diff in a fence and the remark outside";
/// How the lines start that programs write between hunks.
const MARKERS: [&str; 10] = [
    "@@",
    "diff -",
    "Index: ",
    "--- ",
    "-- ",
    "+++ ",
    "Only in ",
    "Common subdirectories: ",
    "*** Begin Patch",
    "*** End Patch",
];

/// Checks that `hunk` really ends at the current line. Says whether that is beyond doubt.
pub fn check_end(reader: &Reader, hunk: &mut Hunk, is_document: bool) -> Result<bool, String> {
    let is_complete = hunk.is_complete();
    let Some(line) = reader.line() else { return Ok(is_complete) };
    if is_marker(line) {
        let is_lost = hunk.missing().is_some_and(|missing| is_out_of_place(reader, line, missing));
        return if is_lost { Err(reader.error(LOST_SIGN)) } else { Ok(is_complete) };
    }
    if let Some(problem) = lost_change(line) {
        return Err(reader.error(problem));
    }
    let next = reader.line_at(reader.at + 1).unwrap_or("");
    let last = hunk.last_signed();
    let is_adjacent = hunk.lines.last().is_none_or(|line| line.kind != Kind::Empty);
    let ends_adding = last == Some(Kind::Added);
    let is_fence = fence(line).is_some();

    let is_lost = if reader.ends_in_header() {
        false
    } else if is_fence {
        // A document's own fence, without its sign, has more of the document after it.
        let is_last = next.is_empty() || is_marker(next) || fence(next).is_some();
        let may_end = is_last || (reader.closes_fence() && !(is_document && ends_adding));
        let lacks_lines =
            hunk.missing().is_some_and(|(old, new)| old + new == 1 || (is_document && new > 0));
        !is_complete && (!may_end || (lacks_lines && !reader.closes_fence()))
    } else if is_complete {
        // Matching counts prove little: a line that lost its `+` may not have been counted either.
        is_adjacent && ends_adding && !is_sentence(line) && !closes_wrapper(line)
    } else {
        let ends_changing = last != Some(Kind::Context);
        let is_like_hunk = is_document || hunk.lines.iter().any(|line| is_sentence(line.text));
        reader.is_fenced()
            || body::is_signed(next)
            || !(is_sentence(line) || closes_wrapper(line))
            || (is_adjacent && ends_changing && !closes_wrapper(line))
            || (is_like_hunk && (is_adjacent || ends_changing))
    };
    if is_lost {
        return Err(reader.error(LOST_SIGN));
    }
    hunk.precedes_prose = !is_fence;
    Ok(is_complete || (is_fence && !body::is_signed(next)))
}

fn is_marker(line: &str) -> bool {
    MARKERS.iter().any(|marker| line.starts_with(marker))
        || envelope::starts_file(line)
        || blocks::starts_block(line)
}

/// Whether a marker does not fit a diff with counts, and so is a line of a file about patches.
fn is_out_of_place(reader: &Reader, line: &str, (old, new): Counts) -> bool {
    match line.trim_end() {
        "*** End Patch" => !reader.has_envelope,
        "@@" => old + new == 1 || reader.line_at(reader.at + 1).is_some_and(body::is_signed),
        _ => false,
    }
}

/// The tag that some prompts ask a model to put around its answer.
fn closes_wrapper(line: &str) -> bool {
    matches!(line.trim_end(), "</patch>" | "</diff>" | "</answer>")
}

/// Whether `line` reads as words to a person, and not as code.
fn is_sentence(line: &str) -> bool {
    let line = line.trim_matches('*').trim_end();
    let mut letters = line.chars();
    let starts_well = match (letters.next(), letters.next()) {
        (Some(first), Some(second)) if first.is_uppercase() => {
            second.is_lowercase() || (matches!(first, 'A' | 'I') && " '’".contains(second))
        }
        // A script without capitals.
        (Some(first), _) => first.is_alphabetic() && !first.is_lowercase(),
        _ => false,
    };
    let ends_well = line.ends_with(['.', '!', '?', ':', '。']);
    let is_plain = !line.contains(['=', '(', '{', ';', '<', ':']);
    starts_well && (ends_well || (is_plain && line.split(' ').count() >= 3))
}

/// Whether a file's own lines are likely to read as prose.
pub fn is_document(path: &str) -> bool {
    let extension = Path::new(path).extension().and_then(|extension| extension.to_str());
    matches!(extension, Some("md" | "mdx" | "markdown" | "txt" | "rst" | "adoc" | "tex" | "org"))
}

/// The problem, if `line` tells of a change that the patch does not hold in a form we can apply.
pub fn lost_change(line: &str) -> Option<&'static str> {
    let says = |start, middle| line.starts_with(start) && line.contains(middle);
    if line.starts_with("GIT binary patch") || says("Binary files ", " differ") {
        Some("binary patches are not supported; write the whole file instead")
    } else if says("File ", " while file ") {
        Some("`diff` left out a file that changed its type; use `git diff`")
    } else if says("Symbolic links ", " differ") || says("Submodule ", "..") && line.ends_with(':')
    {
        Some("only regular files can be patched, not links or submodules")
    } else if blocks::is_marker(line.trim()) || envelope::starts_file(line.trim()) {
        Some("this marker belongs to no block; markers stand at the start of a line")
    } else {
        None
    }
}
