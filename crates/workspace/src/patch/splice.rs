//! Builds the patched file. Bytes that no hunk removes are copied as they are.

use super::hunk::{Hunk, Kind, Line};
use super::lines::{Budget, Lines};
use super::locate::{Placed, locate};
use super::section::{Section, Writer};
use super::{BOM, MAX_FILE_LINES, MAX_FILE_SIZE, damage};
use crate::encoding;

pub fn apply(original: &[u8], section: &Section, budget: &mut Budget) -> Result<Vec<u8>, String> {
    let hunks = &section.hunks[..];
    if original.len() > MAX_FILE_SIZE {
        return Err(format!("files over {} MiB cannot be patched", MAX_FILE_SIZE >> 20));
    }
    let breaks = || original.iter().filter(|&&byte| byte == b'\n').count();
    if original.len() > MAX_FILE_LINES && breaks() > MAX_FILE_LINES {
        return Err(format!("files of over {MAX_FILE_LINES} lines cannot be patched"));
    }
    budget.spend(original.len())?;
    let all_lines = || hunks.iter().flat_map(|hunk| &hunk.lines);
    if !hunks.is_empty() {
        let adds_ascii = all_lines().all(|line| line.kind != Kind::Added || line.text.is_ascii());
        encoding::check_change(original, adds_ascii).map_err(|problem| format!("it {problem}"))?;
    }
    // Git shows a BOM as part of the first line. Models do not see it.
    let sees_bom = all_lines().any(|line| line.is_old() && line.text.starts_with(BOM));
    let body = match original.strip_prefix(BOM.as_bytes()) {
        Some(rest) if !sees_bom => rest,
        _ => original,
    };
    let sees_endings = all_lines().any(|line| line.crlf);

    let file = Lines::new(body);
    let placed =
        locate(&file, section, budget).map_err(|reason| damage::explain(section, reason))?;
    let is_known_to_exist = match section.writer {
        Writer::Git { old, .. } => old.bytes().any(|digit| digit != b'0'),
        Writer::Diff { was_absent, .. } => !was_absent,
        _ => false,
    };
    if let ([only], [hunk], 1..) = (&placed[..], hunks, file.len())
        && hunk.start == Some(0)
        && !is_known_to_exist
        && !only.lines.iter().any(Line::is_old)
    {
        return Err(
            "`@@ -0,0` creates a file, but this one has contents; to add at its top, give context"
                .into(),
        );
    }
    let mut edits: Vec<_> =
        placed.iter().enumerate().filter_map(|(index, placed)| Edit::new(index, placed)).collect();
    edits.sort_by_key(|edit| (edit.start, edit.end));
    if let Some([a, b]) = edits.array_windows().find(|[a, b]| b.start < a.end || b.end == a.start) {
        return Err(format!(
            "hunks {} and {} change the same lines; merge them into one",
            a.index + 1,
            b.index + 1
        ));
    }

    // A model copies CRs and a BOM with the old lines, and does not write them in the new ones.
    let means_spelling =
        |hunk: &Hunk| section.is_by_program() || hunk.is_complete() || hunk.only_respells();
    let mut out = Vec::with_capacity(original.len());
    let mut copied = 0;
    for edit in &edits {
        out.extend_from_slice(file.span(copied, edit.start));
        let hunk = &hunks[edit.index];
        let adds_crlf = hunk.lines.iter().any(|line| line.kind == Kind::Added && line.crlf);
        let literal = sees_endings
            && (adds_crlf || means_spelling(hunk))
            && endings_agree(&file, &placed[edit.index]);
        edit.write(&mut out, &file, hunk, literal);
        copied = edit.end;
    }
    out.extend_from_slice(file.span(copied, file.len()));
    let may_drop_bom = sees_bom
        && (out.is_empty() || edits.first().is_some_and(|edit| means_spelling(&hunks[edit.index])));
    if original.starts_with(BOM.as_bytes()) && !may_drop_bom && !out.starts_with(BOM.as_bytes()) {
        out.splice(..0, BOM.bytes());
    }
    damage::check(section, &file, &placed, [original, &out])?;
    Ok(out)
}

/// A hunk without its outer context, which it may share with its neighbours.
struct Edit<'a> {
    index: usize,
    start: usize,
    end: usize,
    lines: &'a [Line<'a>],
}

impl<'a> Edit<'a> {
    fn new(index: usize, placed: &'a Placed) -> Option<Self> {
        let is_change = |line: &Line| line.kind != Kind::Context;
        let first = placed.lines.iter().position(is_change)?;
        let lines = &placed.lines[first..=placed.lines.iter().rposition(is_change)?];
        let start = placed.at + first;
        Some(Edit {
            index,
            start,
            end: start + lines.iter().filter(|line| line.is_old()).count(),
            lines,
        })
    }

    /// With `literal`, new lines end as the patch spells them; otherwise as the line before them does.
    fn write(&self, out: &mut Vec<u8>, file: &Lines, hunk: &Hunk, literal: bool) {
        let mut at = self.start;
        let mut last_ending = 0;
        for line in self.lines {
            match line.kind {
                Kind::Added => {
                    let local = ending_near(file, at.saturating_sub(1));
                    if out.last().is_some_and(|&byte| byte != b'\n') {
                        out.extend_from_slice(local);
                    }
                    let ending: &[u8] = match (literal, line.crlf) {
                        (true, true) => b"\r\n",
                        (true, false) => b"\n",
                        (false, _) => local,
                    };
                    out.extend_from_slice(line.text.as_bytes());
                    out.extend_from_slice(ending);
                    // A CR that the patch spells out before `\ No newline` is text.
                    last_ending = if literal && hunk.new_unterminated { 1 } else { ending.len() };
                }
                Kind::Removed => at += 1,
                Kind::Context | Kind::Empty => {
                    out.extend_from_slice(file.span(at, at + 1));
                    at += 1;
                    last_ending = 0;
                }
            }
        }
        let was_unterminated = file.span(0, file.len()).last().is_some_and(|&byte| byte != b'\n');
        if self.end == file.len()
            && (hunk.new_unterminated || (was_unterminated && !hunk.old_unterminated))
        {
            out.truncate(out.len() - last_ending);
        }
    }
}

/// The ending of line `at`, or of the line before if it has none.
fn ending_near(file: &Lines, at: usize) -> &'static [u8] {
    let before = file.span(0, file.len().min(at + 1));
    let before = if before.ends_with(b"\n") { before } else { file.span(0, at.min(file.len())) };
    if before.ends_with(b"\r\n") { b"\r\n" } else { b"\n" }
}

fn endings_agree(file: &Lines, placed: &Placed) -> bool {
    (placed.at..).zip(placed.lines.iter().filter(|line| line.is_old())).all(|(at, line)| {
        let actual = file.span(at, at + 1);
        line.crlf == actual.strip_suffix(b"\n").unwrap_or(actual).ends_with(b"\r")
    })
}
