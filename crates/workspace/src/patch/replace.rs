//! Replaces one piece of text by another, as the tool `edit_file` does.

use memchr::memmem;

use super::hunk::Hunk;
use super::lines::Budget;
use super::section::{Section, Writer};
use super::{BOM, splice};
use crate::encoding;

/// Applies each pair of old and new text to what the pairs before it have left.
pub fn apply(mut contents: Vec<u8>, edits: &[(&str, &str)]) -> Result<Vec<u8>, String> {
    let mut budget = Budget::new(contents.len());
    for (number, (old, new)) in edits.iter().enumerate() {
        let blame = |reason| format!("edit {} of {}: {reason}", number + 1, edits.len());
        budget.allow_for(old.len() + new.len());
        contents = replace(&contents, old, new, &mut budget).map_err(blame)?;
    }
    Ok(contents)
}

fn replace(contents: &[u8], old: &str, new: &str, budget: &mut Budget) -> Result<Vec<u8>, String> {
    if old.is_empty() {
        return Err("oldText is empty; give the text beside which the new one goes".into());
    }
    budget.spend(contents.len())?;
    encoding::check_change(contents, new.is_ascii()).map_err(|it| format!("the file {it}"))?;
    let line_of = |at| memchr::memchr_iter(b'\n', &contents[..at]).count() + 1;
    // Models write LF whatever the file has.
    let with_crlf = old.replace('\n', "\r\n");
    let mut found = occurrences(contents, old);
    if old.contains('\n') && !old.contains('\r') {
        found.extend(occurrences(contents, &with_crlf));
    }
    found.sort_unstable();
    let (start, end) = match found[..] {
        [] => return replace_lines(contents, old, new, budget),
        [only] => only,
        [(first, _), (second, _), ..] => {
            let (first, second) = (line_of(first), line_of(second));
            return Err(format!(
                "oldText is ambiguous: it is at line {first} and at line {second}; add more of the text around it"
            ));
        }
    };
    let follows_odd_byte = contents[..start].last().is_some_and(|byte| !byte.is_ascii());
    if follows_odd_byte && str::from_utf8(contents).is_err() {
        return Err("the file is not UTF-8, and oldText may start inside a character".into());
    }
    let ending = memchr::memchr(b'\n', &contents[start..]).map(|at| start + at);
    let ending = ending.or_else(|| memchr::memrchr(b'\n', contents));
    let is_crlf = ending.is_some_and(|at| contents[..at].ends_with(b"\r"));
    // A model copies CRs and a BOM with the old text, and does not write them in the new.
    let bare = |text: &str| text.trim_start_matches(BOM).replace("\r\n", "\n");
    let only_respells = bare(old) == bare(new);
    let keeps_bom = start == 0 && old.starts_with(BOM) && !new.starts_with(BOM) && !only_respells;
    let start = if keeps_bom { BOM.len() } else { start };
    let new = if is_crlf && !only_respells {
        &new.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        new
    };
    Ok([&contents[..start], new.as_bytes(), &contents[end..]].concat())
}

/// The first two places of `text`, which may overlap. None starts inside a CRLF.
fn occurrences(contents: &[u8], text: &str) -> Vec<(usize, usize)> {
    let finder = memmem::Finder::new(text);
    let mut found = Vec::new();
    let mut from = 0;
    while found.len() < 2
        && let Some(at) = finder.find(&contents[from..]).map(|at| from + at)
    {
        if !(text.starts_with('\n') && contents[..at].ends_with(b"\r")) {
            found.push((at, at + text.len()));
        }
        from = at + 1;
    }
    found
}

/// As whole lines the text may still match, but for trailing spaces or mixed line endings.
/// If not, this shows the nearest text.
fn replace_lines(
    contents: &[u8],
    old: &str,
    new: &str,
    budget: &mut Budget,
) -> Result<Vec<u8>, String> {
    const MOST_LINES: usize = 100_000;
    let is_whole = old.ends_with('\n');
    let lines = |text| {
        let text: &str = text;
        let mut lines: Vec<_> = text.lines().take(MOST_LINES + 1).collect();
        if !is_whole && (text.is_empty() || text.ends_with('\n')) {
            lines.push("");
        }
        lines
    };
    let (old_lines, new_lines) = (lines(old), lines(new));
    let joins_lines = is_whole && !new.is_empty() && !new.ends_with('\n');
    let is_too_long = old_lines.len().max(new_lines.len()) > MOST_LINES;
    let not_found = "oldText is not in the file; copy it exactly".to_owned();
    if is_too_long || old.trim().is_empty() {
        return Err(not_found);
    }
    let hunks = vec![Hunk::between("oldText", &old_lines, &new_lines)];
    let section = Section { hunks, writer: Writer::Block, ..Section::default() };
    match splice::apply(contents, &section, budget) {
        Ok(_) if joins_lines => Err(not_found),
        result => result.map_err(|reason| reason.replacen("hunk 1 of 1 (oldText)", "oldText", 1)),
    }
}
