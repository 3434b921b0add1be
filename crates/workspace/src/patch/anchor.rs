//! The part of a file that the text after `@@` points to.

use std::collections::HashMap;
use std::ops::Range;

use memchr::memmem;

use super::hunk::Hunk;
use super::lines::{Budget, Lines};

pub struct Anchors<'s> {
    file: &'s Lines<'s>,
    /// For each anchor, the lines that equal it but for the space around them.
    equal: HashMap<&'s [u8], Vec<usize>>,
}

impl<'s> Anchors<'s> {
    pub fn new(file: &'s Lines<'s>, hunks: &[Hunk<'s>]) -> Self {
        let anchors = hunks.iter().flat_map(|hunk| &hunk.anchors);
        let mut equal: HashMap<_, _> = anchors.map(|text| (text.as_bytes(), Vec::new())).collect();
        if !equal.is_empty() {
            for at in 0..file.len() {
                if let Some(found) = equal.get_mut(file.text(at).trim_ascii()) {
                    found.push(at);
                }
            }
        }
        Self { file, equal }
    }

    /// Whether an anchor of `hunk` is found only from line `end` on.
    ///
    /// Git's function context allows no stricter check: it is only a part of some line above the
    /// hunk, and that line may have been changed since.
    pub fn come_after(&self, hunk: &Hunk, end: usize, budget: &mut Budget) -> Result<bool, String> {
        for anchor in &hunk.anchors {
            if self.equal[anchor.as_bytes()].first().is_some_and(|&first| first >= end) {
                let above = self.file.span(0, end);
                let found = memmem::rfind(above, anchor.as_bytes());
                budget.spend(above.len() - found.unwrap_or(0))?;
                if found.is_none() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The blocks that the anchors of `hunk` open, each from the anchor's own line, in order.
    pub fn blocks(&self, hunk: &Hunk, budget: &mut Budget) -> Result<Vec<Range<usize>>, String> {
        let mut blocks = Vec::from([0..self.file.len(); 1]);
        for anchor in &hunk.anchors {
            let mut inner = Vec::new();
            for block in merged(blocks) {
                for line in self.lines_of(anchor.as_bytes(), block, budget)? {
                    inner.push(line..block_end(self.file, line, budget)?);
                }
            }
            blocks = inner;
        }
        Ok(blocks)
    }

    /// The lines in `block` that are the anchor. If the file has none, those that hold it.
    fn lines_of(
        &self,
        anchor: &[u8],
        block: Range<usize>,
        budget: &mut Budget,
    ) -> Result<Vec<usize>, String> {
        budget.spend(0)?;
        let equal = &self.equal[anchor];
        if !equal.is_empty() {
            let [from, to] =
                [block.start, block.end].map(|at| equal.partition_point(|&it| it < at));
            return Ok(equal[from..to].into());
        }
        budget.spend(self.file.span(block.start, block.end).len())?;
        let finder = memmem::Finder::new(anchor);
        let (mut whole, mut partial) = (Vec::new(), Vec::new());
        for line in block {
            let text = self.file.text(line);
            let Some(at) = finder.find(text) else { continue };
            // For `def load`, prefer `def load(path):` to `def load_all():`.
            if text.get(at + anchor.len()).is_some_and(|&next| is_word(next)) {
                partial.push(line);
            } else {
                whole.push(line);
            }
        }
        Ok(if whole.is_empty() { partial } else { whole })
    }
}

/// Ranges in the order of their starts, joined where they overlap.
pub fn merged(ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

/// The line that follows what line `first` opens: by indentation, or up to the next heading.
/// A line that opens nothing stands for the rest of the file.
fn block_end(file: &Lines, first: usize, budget: &mut Budget) -> Result<usize, String> {
    let indent = |text: &[u8]| text.len() - text.trim_ascii_start().len();
    let depth = indent(file.text(first));
    let rank = heading(file.text(first));
    let mut is_open = false;
    let mut nesting = Nesting::default();
    nesting.pass(file.text(first), true);
    for line in first + 1..file.len() {
        let text = file.text(line);
        budget.spend(text.len())?;
        let Some(&start) = text.trim_ascii_start().first() else { continue };
        let is_enclosed = nesting.quote.is_some() || (rank.is_none() && nesting.braces > 0);
        nesting.pass(text, indent(text) <= depth);
        if is_enclosed {
            is_open = true;
            continue;
        }
        if let Some((mark, level)) = rank {
            if heading(text).is_some_and(|(other, deeper)| other == mark && deeper <= level) {
                return Ok(line);
            }
        } else if indent(text) > depth {
            is_open = true;
        } else if (is_word(start) || start == b'"') && text.trim_ascii() != b"where" {
            return Ok(if is_open { line } else { file.len() });
        }
    }
    Ok(file.len())
}

/// What holds a block open past a line at the margin, such as a label or the text of a string.
#[derive(Default)]
struct Nesting {
    /// What closes the fence or long string.
    quote: Option<&'static [u8]>,
    /// Those opened by the anchor's own line, or by one at its depth.
    braces: usize,
}

impl Nesting {
    fn pass(&mut self, text: &[u8], is_outer: bool) {
        let text = text.trim_ascii();
        for mark in [&b"\"\"\""[..], b"'''", b"```"] {
            let toggles = memmem::find_iter(text, mark).count() % 2 == 1
                && (mark != b"```" || text.starts_with(mark));
            if toggles && self.quote.is_none_or(|open| open == mark) {
                self.quote = if self.quote.is_some() { None } else { Some(mark) };
                return;
            }
        }
        if self.quote.is_some() {
            return;
        }
        if is_outer && (self.braces == 0 || text.starts_with(b"}")) {
            self.braces = usize::from(text.ends_with(b"{"));
        } else if self.braces > 0 {
            let count = |brace| memchr::memchr_iter(brace, text).count();
            self.braces = (self.braces + count(b'{')).saturating_sub(count(b'}'));
        }
    }
}

/// The mark and level of a Markdown heading, or of a table in TOML or INI.
fn heading(text: &[u8]) -> Option<(u8, usize)> {
    let level = text.iter().take_while(|&&byte| byte == b'#').count();
    match text.get(level) {
        Some(b' ') if level > 0 => Some((b'#', level)),
        Some(b'[') if level == 0 && text.trim_ascii_end().ends_with(b"]") => Some((b'[', 1)),
        _ => None,
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}
