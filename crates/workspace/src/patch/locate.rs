//! Decides where in a file each hunk belongs.

use std::collections::HashMap;
use std::ops::Range;

use super::anchor::{Anchors, merged};
use super::hunk::{Hunk, Kind, Line};
use super::lines::{Budget, Lines};
use super::section::{Section, Writer};
use super::{excerpt, nearest};

const EVERYWHERE: [Range<usize>; 1] = [0..usize::MAX; 1];

/// A hunk's lines, as they were understood, and the index of the first file line that they cover.
pub struct Placed<'a> {
    pub at: usize,
    pub lines: Vec<Line<'a>>,
}

impl Placed<'_> {
    /// The first file line after them.
    pub fn end(&self) -> usize {
        self.at + self.lines.iter().filter(|line| line.is_old()).count()
    }
}

/// Places every hunk in the unpatched file.
///
/// Line numbers count only if they are right for every hunk that has them. Otherwise each hunk must
/// match in exactly one place: the nearest of several matches would be a guess.
pub fn locate<'a>(
    file: &Lines,
    section: &Section<'a>,
    budget: &mut Budget,
) -> Result<Vec<Placed<'a>>, String> {
    let hunks = &section.hunks;
    let anchors = Anchors::new(file, hunks);
    let mut search = Search { file, budget, anchors, section, occurrences: HashMap::new() };
    let mut stated =
        hunks.iter().map(|hunk| search.at_stated_line(hunk)).collect::<Result<Vec<_>, _>>()?;
    if hunks.iter().zip(&stated).any(|(hunk, placed)| hunk.start.is_some() && placed.is_none()) {
        stated.fill_with(|| None);
    }
    if !stated.iter().all(|placed| matches!(placed, Some((_, Fit::Exact)))) {
        search.index(hunks);
    }
    let mut placed = Vec::new();
    let mut unsure = None;
    for (number, (hunk, stated)) in hunks.iter().zip(stated).enumerate() {
        let blame = |reason| {
            format!("hunk {} of {} ({}) {reason}", number + 1, hunks.len(), excerpt(hunk.header))
        };
        let found = match stated {
            Some((stated, Fit::Exact)) => Found::Once(stated),
            // Where the numbers and an exact match disagree, neither is believed.
            Some((stated, Fit::Loose)) => match search.place(hunk, placed.last())? {
                Found::Once(other) if other.at != stated.at => Found::Twice(stated.at, other.at),
                found => found,
            },
            None => search.place(hunk, placed.last())?,
        };
        let reason = match found {
            Found::Once(found) => {
                placed.push(found);
                continue;
            }
            Found::Nowhere => return Err(blame(nearest::explain(file, hunk))),
            Found::Twice(first, second) => format!(
                "is ambiguous: it matches at line {} and at line {}; add more context",
                first + 1,
                second + 1
            ),
            Found::Unsure(reason) => reason,
        };
        // A later hunk that matches nowhere may be why the numbers are distrusted, so it is reported first.
        unsure.get_or_insert_with(|| blame(reason));
    }
    match unsure {
        Some(reason) => Err(reason),
        None => Ok(placed),
    }
}

enum Found<'a> {
    Once(Placed<'a>),
    Twice(usize, usize),
    Nowhere,
    Unsure(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Exact,
    /// Equal except for trailing spaces.
    Loose,
}

/// Where a hunk may start, given how many lines of the file it covers.
type Starts<'r> = &'r dyn Fn(usize) -> Vec<Range<usize>>;

struct Search<'s> {
    file: &'s Lines<'s>,
    budget: &'s mut Budget,
    anchors: Anchors<'s>,
    section: &'s Section<'s>,
    /// For each line of the patch, the lines of the file that equal it but for trailing spaces.
    occurrences: HashMap<&'s [u8], Vec<u32>>,
}

impl<'s> Search<'s> {
    fn at_stated_line<'a>(&mut self, hunk: &Hunk<'a>) -> Result<Option<(Placed<'a>, Fit)>, String> {
        let Some(start) = hunk.start else { return Ok(None) };
        for lines in hunk.readings(self.file.len() == 0) {
            let old = old_lines(&lines);
            // Only `-N,0` says on which side of line N an insertion without context goes.
            if old.is_empty() && hunk.counts.is_none_or(|(old, _)| old != 0) {
                continue;
            }
            let at = if old.is_empty() { start } else { start.saturating_sub(1) };
            if let Some(fit) = fit(self.file, self.budget, hunk, &old, at)?
                && !self.anchors.come_after(
                    hunk,
                    at + old.len().max(1).min(self.file.len() - at),
                    self.budget,
                )?
            {
                return Ok(Some((Placed { at, lines }, fit)));
            }
        }
        Ok(None)
    }

    fn index(&mut self, hunks: &[Hunk<'s>]) {
        let lines = hunks.iter().flat_map(|hunk| &hunk.lines).filter(|it| it.kind != Kind::Added);
        self.occurrences =
            lines.map(|line| (line.text.as_bytes().trim_ascii_end(), Vec::new())).collect();
        for at in 0..self.file.len() {
            if let Some(found) = self.occurrences.get_mut(self.file.text(at).trim_ascii_end()) {
                found.push(at as u32);
            }
        }
    }

    fn place<'a>(&mut self, hunk: &Hunk<'a>, last: Option<&Placed>) -> Result<Found<'a>, String> {
        let Some(last) = last else { return self.anchored(hunk, 0) };
        let changed = last.lines.iter().rposition(|line| line.kind != Kind::Context);
        // An envelope's hunks come in the order of the file. Elsewhere, only a hunk that changes
        // nothing says where the next one is.
        if self.section.writer != Writer::Envelope && changed.is_some() {
            return self.anchored(hunk, 0);
        }
        let shared = last.lines.len() - changed.map_or(0, |at| at + 1);
        match self.anchored(hunk, last.end() - shared)? {
            Found::Nowhere | Found::Unsure(_) if changed.is_some() => self.anchored(hunk, 0),
            found => Ok(found),
        }
    }

    /// Looks from line `floor` on, and only where the hunk's anchors allow.
    fn anchored<'a>(&mut self, hunk: &Hunk<'a>, floor: usize) -> Result<Found<'a>, String> {
        let anywhere = |_| EVERYWHERE.to_vec();
        let Some(anchor) = hunk.anchors.last() else { return self.find(hunk, floor, &anywhere) };
        // A program's function context is the nearest heading, which need not hold the hunk.
        if self.section.is_by_program()
            && let Found::Once(found) = self.find(hunk, floor, &anywhere)?
            && !self.anchors.come_after(hunk, found.end(), self.budget)?
        {
            return Ok(Found::Once(found));
        }
        let blocks = self.anchors.blocks(hunk, self.budget)?;
        if blocks.is_empty() && hunk.start.is_some() {
            return self.find(hunk, floor, &anywhere);
        }
        // The anchor may be one of the hunk's own lines.
        let starts = |length: usize, last: fn(&Range<usize>) -> usize| {
            merged(blocks.iter().map(|it| (it.start + 1).saturating_sub(length)..last(it) + 1))
        };
        let anchor = excerpt(anchor);
        Ok(match self.find(hunk, floor, &|length| starts(length, |block| block.end))? {
            twice @ Found::Twice(..) => {
                match self.find(hunk, floor, &|length| starts(length, |block| block.start + 1))? {
                    adjacent @ Found::Once(_) => adjacent,
                    _ => twice,
                }
            }
            Found::Nowhere if blocks.is_empty() => Found::Unsure(format!(
                "is anchored at `{anchor}`, which is not in the file; copy a line above the hunk, or leave it out"
            )),
            Found::Nowhere => match self.find(hunk, 0, &anywhere)? {
                Found::Once(Placed { at, .. }) | Found::Twice(at, _) => Found::Unsure(format!(
                    "does not match under its anchor `{anchor}`, but at line {}; correct the anchor or the hunk",
                    at + 1
                )),
                found => found,
            },
            found => found,
        })
    }

    fn find<'a>(
        &mut self,
        hunk: &Hunk<'a>,
        floor: usize,
        starts: Starts,
    ) -> Result<Found<'a>, String> {
        for lines in hunk.readings(self.file.len() == 0) {
            let old = old_lines(&lines);
            if old.is_empty() {
                return Ok(match self.file.len() {
                    at if at == 0 || hunk.ends_file => Found::Once(Placed { at, lines }),
                    _ => Found::Unsure(
                        "has no context to place it by; add unchanged lines around it".into(),
                    ),
                });
            }
            match self.matches(hunk, &old, floor, starts(old.len()))?[..] {
                [] => {}
                [at] => return Ok(Found::Once(Placed { at, lines })),
                [first, second, ..] => return Ok(Found::Twice(first, second)),
            }
        }
        Ok(Found::Nowhere)
    }

    /// Up to two places where `old` is. Loose matches count only if there is no exact one.
    fn matches(
        &mut self,
        hunk: &Hunk,
        old: &[Line],
        floor: usize,
        starts: Vec<Range<usize>>,
    ) -> Result<Vec<usize>, String> {
        let occurrences = |line: &Line| {
            let found = self.occurrences.get(line.text.as_bytes().trim_ascii_end());
            found.map(Vec::as_slice).unwrap_or_default()
        };
        let rarest = old.iter().map(occurrences).enumerate().min_by_key(|(_, found)| found.len());
        let (offset, rarest) = rarest.unwrap_or_default();
        let (mut exact, mut loose) = (Vec::new(), Vec::new());
        for range in starts {
            self.budget.spend(0)?;
            let first = range.start.max(floor) + offset;
            for &line in &rarest[rarest.partition_point(|&line| (line as usize) < first)..] {
                let at = line as usize - offset;
                if at >= range.end {
                    break;
                }
                match fit(self.file, self.budget, hunk, old, at)? {
                    Some(Fit::Exact) => exact.push(at),
                    Some(Fit::Loose) if loose.len() < 2 => loose.push(at),
                    _ => {}
                }
                if exact.len() == 2 {
                    return Ok(exact);
                }
            }
        }
        Ok(if exact.is_empty() { loose } else { exact })
    }
}

fn fit(
    file: &Lines,
    budget: &mut Budget,
    hunk: &Hunk,
    old: &[Line],
    at: usize,
) -> Result<Option<Fit>, String> {
    budget.spend(0)?;
    let end = at.saturating_add(old.len());
    let ends_file = hunk.old_unterminated || hunk.new_unterminated || hunk.ends_file;
    if end > file.len() || (end < file.len() && ends_file) {
        return Ok(None);
    }
    let mut fit = Fit::Exact;
    for (number, line) in (at..).zip(old) {
        let (actual, expected) = (file.text(number), line.text.as_bytes());
        budget.spend(expected.len())?;
        if actual == expected {
            continue;
        }
        budget.spend(actual.len())?;
        if !line.fits(actual) {
            return Ok(None);
        }
        fit = Fit::Loose;
    }
    Ok(Some(fit))
}

fn old_lines<'a>(lines: &[Line<'a>]) -> Vec<Line<'a>> {
    lines.iter().copied().filter(Line::is_old).collect()
}

pub fn old_side<'a>(lines: &[Line<'a>]) -> Vec<&'a [u8]> {
    old_lines(lines).iter().map(|line| line.text.as_bytes()).collect()
}
