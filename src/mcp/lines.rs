//! Results that are made of lines, cut at a limit and marked where they are.

use std::io::{BufRead as _, BufReader, Read as _};
use std::ops::RangeInclusive;

use crate::workspace::{Error, Result, Workspace};

/// The lines in `range` of a file of any size, exactly as they are, up to `limit` bytes.
pub fn read(
    workspace: &Workspace,
    path: &str,
    range: RangeInclusive<u64>,
    limit: usize,
) -> Result<String> {
    let failed = |error| Error::from_io(path, error);
    let invalid = |problem: &str| Err(Error::Invalid { reason: format!("'{path}' {problem}") });
    if range.is_empty() {
        return Err(Error::Invalid { reason: "end_line is before start_line".into() });
    }
    let mut file = BufReader::new(workspace.open_file(path)?);
    for count in 1..*range.start() {
        let is_empty = file.skip_until(b'\n').map_err(failed)? == 0;
        if is_empty || file.fill_buf().map_err(failed)?.is_empty() {
            return invalid(&format!("ends at line {}", count - u64::from(is_empty)));
        }
    }
    let (mut text, mut note) = (Vec::new(), String::new());
    let mut file = file.take((limit as u64).saturating_add(1));
    for number in range {
        let whole = text.len();
        if file.read_until(b'\n', &mut text).map_err(failed)? == 0 {
            break;
        }
        if text.len() > limit {
            text.truncate(if whole == 0 { limit } else { whole });
            note = match whole {
                0 => format!("\n[truncated: line {number} is too long; cut -c shows parts of it]"),
                _ => format!("[truncated: go on with start_line {number}]"),
            };
            break;
        }
    }
    if text.contains(&0) {
        return invalid("is not text; `file` can tell what it is");
    }
    Ok(String::from_utf8_lossy(&text).into_owned() + &note)
}

pub fn join(mut lines: impl ExactSizeIterator<Item = String>, limit: usize) -> String {
    let mut text = String::new();
    while let Some(line) = lines.next() {
        if text.len() + line.len() >= limit {
            return format!("{text}[truncated: {} more]", lines.len() + 1);
        }
        text.extend([line.as_str(), "\n"]);
    }
    text
}
