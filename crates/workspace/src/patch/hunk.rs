//! One hunk, and the ways in which its empty lines can be read.

use similar::DiffTag;

use super::{BOM, diff};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Context,
    Removed,
    Added,
    /// A line with no sign at all. No reading contains one.
    Empty,
}

#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    pub kind: Kind,
    /// Without sign and line ending.
    pub text: &'a str,
    /// Whether the patch spells out a CRLF ending.
    pub crlf: bool,
}

impl Line<'_> {
    pub fn is_old(&self) -> bool {
        matches!(self.kind, Kind::Context | Kind::Removed)
    }

    /// Whether it matches the file's line `actual`, ignoring trailing spaces. Only those that a
    /// removed line spells out must be there.
    pub fn fits(&self, actual: &[u8]) -> bool {
        let text = self.text.as_bytes();
        let bare = if self.kind == Kind::Context { text.trim_ascii_end() } else { text };
        actual == text || actual.trim_ascii_end() == bare
    }
}

/// Lines on the old and on the new side.
pub type Counts = (usize, usize);

#[derive(Debug, Default)]
pub struct Hunk<'a> {
    pub header: &'a str,
    /// The header's first old line, from 1. For an empty old side, the line before.
    pub start: Option<usize>,
    /// What the header claims. Counts are often wrong, so they do not decide where the body ends.
    pub counts: Option<Counts>,
    /// The text after `@@`, of each header line from the outermost in.
    pub anchors: Vec<&'a str>,
    pub lines: Vec<Line<'a>>,
    /// Whether `\ No newline at end of file` ends the old side.
    pub old_unterminated: bool,
    pub new_unterminated: bool,
    /// Whether `*** End of File` follows it.
    pub ends_file: bool,
    pub precedes_prose: bool,
}

impl<'a> Hunk<'a> {
    /// A hunk without a body yet, from `@@ -1,2 +3,4 @@ anchor`, `@@`, or anything between.
    pub fn new(header: &'a str) -> Self {
        let fields = header.trim_start_matches('@').trim();
        let (ranges, anchor) = match fields.split_once("@@") {
            Some((ranges, anchor)) if is_position(ranges) => (ranges, anchor),
            None if is_position(fields) => (fields, ""),
            None if fields.starts_with('-') && fields.contains(" +") => (fields, ""),
            _ => ("", fields.strip_suffix("@@").unwrap_or(fields)),
        };
        let mut words = ranges.split_whitespace();
        let mut range = |sign| {
            let range = words.next()?.strip_prefix(sign)?;
            let (start, count) = range.split_once(',').unwrap_or((range, "1"));
            Some((start.parse::<u32>().ok()? as usize, count.parse::<u32>().ok()? as usize))
        };
        let (old, new) = (range('-'), range('+'));
        let counts = old.zip(new).map(|(old, new)| (old.1, new.1));
        let anchor = anchor.trim_ascii();
        let anchors = if anchor.is_empty() { Vec::new() } else { vec![anchor] };
        Hunk { header, start: old.map(|old| old.0), counts, anchors, ..Hunk::default() }
    }

    /// The hunk that turns `old` into `new`. Lines that are in both become context.
    pub fn between(header: &'a str, old: &[&'a str], new: &[&'a str]) -> Self {
        let mut lines = Vec::new();
        let mut push = |kind, texts: &[&'a str]| {
            lines.extend(texts.iter().map(|text| Line { kind, text, crlf: false }));
        };
        for (tag, old_range, new_range) in diff::steps(old, new).iter().map(|it| it.as_tag_tuple())
        {
            if tag == DiffTag::Equal {
                push(Kind::Context, &old[old_range]);
            } else {
                push(Kind::Removed, &old[old_range]);
                push(Kind::Added, &new[new_range]);
            }
        }
        Hunk { header, lines, ..Hunk::default() }
    }

    pub fn last_signed(&self) -> Option<Kind> {
        self.lines.iter().map(|line| line.kind).rfind(|&kind| kind != Kind::Empty)
    }

    pub fn has_change(&self) -> bool {
        self.lines.iter().any(|line| matches!(line.kind, Kind::Added | Kind::Removed))
    }

    /// Whether it changes nothing but line endings or a BOM.
    pub fn only_respells(&self) -> bool {
        let side = |kind| {
            let lines = self.lines.iter().filter(move |line| line.kind == kind);
            lines.map(|line| line.text.trim_start_matches(BOM))
        };
        side(Kind::Removed).eq(side(Kind::Added))
    }

    pub fn trailing_empty(&self) -> usize {
        self.lines.iter().rev().take_while(|line| line.kind == Kind::Empty).count()
    }

    /// Whether the counts are those `seen`, of which the last `slack` lines may be a gap.
    pub fn is_reached_by(&self, (old, new): Counts, slack: usize) -> bool {
        self.counts.is_some_and(|(o, n)| o <= old && old - o <= slack && n + (old - o) == new)
    }

    pub fn is_complete(&self) -> bool {
        self.is_reached_by(count(&self.lines), self.trailing_empty())
    }

    /// The lines up to the last that has a sign.
    pub fn seen(&self) -> Counts {
        count(&self.lines[..self.lines.len() - self.trailing_empty()])
    }

    /// How many more lines the counts announce, if they could be those of a longer hunk.
    pub fn missing(&self) -> Option<Counts> {
        let ((old, new), seen) = (self.counts?, self.seen());
        if self.is_complete() {
            return None;
        }
        Some((old.checked_sub(seen.0)?, new.checked_sub(seen.1)?))
    }

    /// What the body can mean, the likeliest first.
    ///
    /// An empty line is usually context that lost its space, but may be a gap between the parts
    /// of a message, or an added line that lost its `+`.
    pub fn readings(&self, file_is_empty: bool) -> Vec<Vec<Line<'a>>> {
        let is_signed = |line: &Line| line.kind != Kind::Empty;
        let end = self.lines.iter().rposition(is_signed).map_or(0, |last| last + 1);
        let start = self.lines.iter().position(is_signed).unwrap_or(0);
        let (body, core) = (&self.lines[..end], &self.lines[start..end]);
        let fits = |lines: &[Line]| self.counts == Some(count(lines));

        let plain = read_empty_as(Some(Kind::Context), body);
        let mut readings = Vec::new();
        let missing = self.counts.map_or(0, |(old, _)| old.saturating_sub(count(&plain).0));
        if (1..=self.lines.len() - end).contains(&missing) {
            let longer = read_empty_as(Some(Kind::Context), &self.lines[..end + missing]);
            if fits(&longer) {
                readings.push(longer);
            }
        }
        readings.push(plain);
        if start > 0 {
            readings.push(read_empty_as(Some(Kind::Context), core));
        }
        if !core.iter().all(is_signed) {
            let (dropped, added) =
                (read_empty_as(None, core), read_empty_as(Some(Kind::Added), core));
            let could_be_added = core.windows(2).any(|pair| {
                matches!(
                    (pair[0].kind, pair[1].kind),
                    (Kind::Added, Kind::Empty) | (Kind::Empty, Kind::Added)
                )
            });
            if fits(&dropped) || !could_be_added {
                readings.push(dropped);
            } else if fits(&added) || file_is_empty {
                readings.push(added);
            }
        }
        // Lines of spaces after the hunk look like context, but the counts leave no room for them.
        let is_blank = |line: &Line| {
            matches!(line.kind, Kind::Context | Kind::Empty) && line.text.trim().is_empty()
        };
        let last = body.iter().rposition(|line| !is_blank(line)).map_or(0, |last| last + 1);
        let trimmed = read_empty_as(Some(Kind::Context), &body[..last]);
        if last < end && (fits(&trimmed) || file_is_empty) {
            readings.push(trimmed);
        }
        readings
    }
}

/// Whether `text` gives line numbers, or stands in for them as `-X,Y +X,Y` and `...` do.
fn is_position(text: &str) -> bool {
    let is_range = |word: &str| {
        let is_label = ["line", "lines"].iter().any(|label| word.eq_ignore_ascii_case(label));
        is_label || word.starts_with(['-', '+']) || !word.contains(char::is_alphabetic)
    };
    text.split_whitespace().all(is_range)
}

fn read_empty_as<'a>(kind: Option<Kind>, lines: &[Line<'a>]) -> Vec<Line<'a>> {
    let read = |line: &Line<'a>| match line.kind {
        Kind::Empty => kind.map(|kind| Line { kind, ..*line }),
        _ => Some(*line),
    };
    lines.iter().filter_map(read).collect()
}

pub fn count(lines: &[Line]) -> Counts {
    let without = |kind| lines.iter().filter(|line| line.kind != kind).count();
    (without(Kind::Added), without(Kind::Removed))
}
