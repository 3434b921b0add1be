//! Decides where in a file each hunk belongs.

use std::collections::HashMap;

use super::hunk::{Hunk, Line};
use super::{excerpt, nearest};

/// A file as lines.
pub struct Lines<'a> {
    bytes: &'a [u8],
    /// Where each line starts, and then the file's length.
    starts: Vec<u32>,
}

impl<'a> Lines<'a> {
    /// `bytes` is at most [`super::MAX_FILE_SIZE`] long.
    pub fn new(bytes: &'a [u8]) -> Self {
        let ends = bytes.split_inclusive(|&byte| byte == b'\n').scan(0, |end, line| {
            *end += line.len() as u32;
            Some(*end)
        });
        Lines { bytes, starts: std::iter::once(0).chain(ends).collect() }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The lines `from..to`, with their endings.
    pub fn span(&self, from: usize, to: usize) -> &'a [u8] {
        &self.bytes[self.starts[from] as usize..self.starts[to] as usize]
    }

    /// A line without its ending.
    pub fn text(&self, at: usize) -> &'a [u8] {
        let line = self.span(at, at + 1);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    }
}

/// Bytes that may still be compared. It keeps the time linear in the size of the patch and its files.
pub struct Budget(u64);

impl Budget {
    pub fn new(patch_size: usize) -> Self {
        let mut budget = Budget(1 << 28);
        budget.allow_for(patch_size);
        budget
    }

    pub fn allow_for(&mut self, size: usize) {
        self.0 += 32 * size as u64;
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let reason = "the patch takes too much searching; give exact line numbers, and one header for each file";
        self.0 = self.0.checked_sub(bytes as u64 + 8).ok_or(reason)?;
        Ok(())
    }
}

/// A hunk's lines, as they were understood, and the index of the first file line that they cover.
pub struct Placed<'a> {
    pub at: usize,
    pub lines: Vec<Line<'a>>,
}

/// Places every hunk in the unpatched file.
///
/// Line numbers count only if they are right for every hunk that has them. Otherwise each hunk must
/// match in exactly one place: the nearest of several matches would be a guess.
pub fn locate<'a>(
    file: &Lines,
    hunks: &[Hunk<'a>],
    budget: &mut Budget,
) -> Result<Vec<Placed<'a>>, String> {
    let mut search = Search { file, budget, occurrences: HashMap::new() };
    let mut stated =
        hunks.iter().map(|hunk| search.at_stated_line(hunk)).collect::<Result<Vec<_>, _>>()?;
    if hunks.iter().zip(&stated).any(|(hunk, placed)| hunk.start.is_some() && placed.is_none()) {
        stated.fill_with(|| None);
    }
    if stated.iter().any(Option::is_none) {
        search.index(hunks);
    }
    let mut placed = Vec::new();
    let mut unsure = None;
    for (number, (hunk, stated)) in hunks.iter().zip(stated).enumerate() {
        let blame = |reason| {
            format!("hunk {} of {} ({}) {reason}", number + 1, hunks.len(), excerpt(hunk.header))
        };
        match stated.map_or_else(|| search.anywhere(hunk), |stated| Ok(Found::Once(stated)))? {
            Found::Once(found) => placed.push(found),
            Found::Nowhere => return Err(blame(nearest::explain(file, hunk))),
            // A later hunk that matches nowhere may be why the numbers are distrusted, so it is reported first.
            Found::Unsure(reason) => drop(unsure.get_or_insert_with(|| blame(reason))),
        }
    }
    unsure.map_or(Ok(placed), Err)
}

enum Found<'a> {
    Once(Placed<'a>),
    Nowhere,
    Unsure(String),
}

struct Search<'s> {
    file: &'s Lines<'s>,
    budget: &'s mut Budget,
    /// For each old line of the patch, the lines of the file that equal it.
    occurrences: HashMap<&'s [u8], Vec<u32>>,
}

impl<'s> Search<'s> {
    fn at_stated_line<'a>(&mut self, hunk: &Hunk<'a>) -> Result<Option<Placed<'a>>, String> {
        let Some(start) = hunk.start else { return Ok(None) };
        for lines in hunk.readings(self.file.len() == 0) {
            let old = old_side(&lines);
            // Only `-N,0` says on which side of line N an insertion without context goes.
            if old.is_empty() && hunk.counts.is_none_or(|(old, _)| old != 0) {
                continue;
            }
            let at = if old.is_empty() { start } else { start.saturating_sub(1) };
            if matches(self.file, self.budget, hunk, &old, at)? {
                return Ok(Some(Placed { at, lines }));
            }
        }
        Ok(None)
    }

    fn index(&mut self, hunks: &[Hunk<'s>]) {
        self.occurrences = hunks
            .iter()
            .flat_map(|hunk| &hunk.lines)
            .map(|line| (line.text.as_bytes(), vec![]))
            .collect();
        for at in 0..self.file.len() {
            if let Some(found) = self.occurrences.get_mut(self.file.text(at)) {
                found.push(at as u32);
            }
        }
    }

    fn anywhere<'a>(&mut self, hunk: &Hunk<'a>) -> Result<Found<'a>, String> {
        for lines in hunk.readings(self.file.len() == 0) {
            let old = old_side(&lines);
            let candidates =
                old.iter().map(|line| self.occurrences.get(*line).map_or(&[][..], Vec::as_slice));
            let Some((offset, rarest)) =
                candidates.enumerate().min_by_key(|(_, found)| found.len())
            else {
                return Ok(match self.file.len() {
                    0 => Found::Once(Placed { at: 0, lines }),
                    _ => Found::Unsure(
                        "has no context to place it by; add unchanged lines around it".into(),
                    ),
                });
            };
            let mut found = Vec::new();
            for at in rarest.iter().filter_map(|&line| (line as usize).checked_sub(offset)) {
                if matches(self.file, self.budget, hunk, &old, at)? {
                    found.push(at);
                }
                if let [first, second] = found[..] {
                    let (first, second) = (first + 1, second + 1);
                    return Ok(Found::Unsure(format!(
                        "is ambiguous: it matches at line {first} and at line {second}; \
                         add more context, or give every hunk its exact line number"
                    )));
                }
            }
            if let [at] = found[..] {
                return Ok(Found::Once(Placed { at, lines }));
            }
        }
        Ok(Found::Nowhere)
    }
}

fn matches(
    file: &Lines,
    budget: &mut Budget,
    hunk: &Hunk,
    old: &[&[u8]],
    at: usize,
) -> Result<bool, String> {
    budget.spend(0)?;
    let end = at.saturating_add(old.len());
    if end > file.len() || (end < file.len() && (hunk.old_unterminated || hunk.new_unterminated)) {
        return Ok(false);
    }
    for (line, expected) in (at..).zip(old) {
        budget.spend(expected.len())?;
        if file.text(line) != *expected {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn old_side<'a>(lines: &[Line<'a>]) -> Vec<&'a [u8]> {
    lines.iter().filter(|line| line.is_old()).map(|line| line.text.as_bytes()).collect()
}
