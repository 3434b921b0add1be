//! Tells the author of a hunk that does not match what the file holds instead.

use std::collections::HashMap;
use std::fmt::Write as _;

use super::excerpt;
use super::hunk::{Hunk, Kind};
use super::lines::Lines;
use super::locate::old_side;

/// How many of a hunk's lines are looked for.
const SAMPLE: usize = 32;
/// Lines shown on each side of the first difference.
const AROUND: usize = 5;

pub fn explain(file: &Lines, hunk: &Hunk) -> String {
    if file.len() == 0 {
        return "does not match: the file is empty, so every line needs a `+`".into();
    }
    let reading = &hunk.readings(false)[0];
    let old = old_side(reading);
    let at = best_alignment(file, &old)
        .or_else(|| most_alike(file, &old))
        .or(hunk.start.map(|n| n.saturating_sub(1)));
    let at = at.unwrap_or(0).min(file.len() - 1);
    let difference = (at..)
        .zip(reading.iter().filter(|line| line.is_old()))
        .find(|&(line, expected)| line >= file.len() || !expected.fits(file.text(line)))
        .map(|(line, expected)| (line, expected.text.as_bytes()));
    let (focus, mut message) = match difference {
        Some((line, expected)) => (
            line,
            format!("does not match. At line {} it expects:\n{}", line + 1, excerpt(expected)),
        ),
        None => {
            (at, "is marked as the end of the file, but does not reach the end of the file.".into())
        }
    };
    if difference.is_some_and(|(line, expected)| {
        line < file.len() && file.text(line).trim_ascii() == expected.trim_ascii()
    }) {
        message.push_str("\nThat line differs only in the white space at its start or end.");
    }
    let has_gap = hunk.lines.iter().any(|line| line.kind == Kind::Empty);
    if has_gap && difference.is_some_and(|(_, expected)| expected.is_empty()) {
        message.push_str("(an empty line; if it is new, it needs a `+`)");
    }
    if focus < file.len() && str::from_utf8(file.text(focus)).is_err() {
        message.push_str("\nThat line is not UTF-8, so no text can match the whole of it.");
    }
    message.push_str("\nThe nearest text in the file is:");
    for line in focus.saturating_sub(AROUND)..file.len().min(focus + AROUND + 1) {
        let _ = write!(message, "\n{:>6} | {}", line + 1, excerpt(file.text(line)));
    }
    message
}

/// The start at which most of the hunk's text agrees with the file, indentation aside.
fn best_alignment(file: &Lines, old: &[&[u8]]) -> Option<usize> {
    let mut offsets = HashMap::new();
    for (offset, line) in
        old.iter().enumerate().filter(|(_, line)| !line.trim_ascii().is_empty()).take(SAMPLE)
    {
        offsets.entry(line.trim_ascii()).or_insert(offset);
    }
    let mut votes = vec![0u16; file.len()];
    for line in 0..file.len() {
        let text = file.text(line).trim_ascii();
        if let Some(&offset) = offsets.get(text) {
            let votes = &mut votes[line.saturating_sub(offset)];
            *votes = votes.saturating_add(text.len().min(40) as u16);
        }
    }
    best(votes.into_iter().map(usize::from))
}

/// The line that shares the longest start and end with the hunk's first.
fn most_alike(file: &Lines, old: &[&[u8]]) -> Option<usize> {
    let wanted = old.first()?.trim_ascii();
    best((0..file.len()).map(|line| {
        let text = file.text(line).trim_ascii();
        let start = text.iter().zip(wanted).take_while(|(a, b)| a == b).count();
        start + text.iter().rev().zip(wanted.iter().rev()).take_while(|(a, b)| a == b).count()
    }))
}

/// The first position with the highest score above zero.
fn best(scores: impl Iterator<Item = usize>) -> Option<usize> {
    scores
        .enumerate()
        .filter(|&(_, score)| score > 0)
        .min_by_key(|&(_, score)| std::cmp::Reverse(score))
        .map(|(at, _)| at)
}
