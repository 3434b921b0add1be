//! SEARCH/REPLACE blocks. Each applies to what the one before it has left.

use super::names;
use super::reader::{Reader, fence, fence_title};
use crate::patch::CUT_OFF;
use crate::patch::hunk::Hunk;
use crate::patch::section::{Section, Writer};

/// The length of the run of one of `marks` that, with `word`, makes up `line`.
fn marker(line: &str, marks: &[char], word: &str) -> Option<usize> {
    let run = line.trim_end().strip_suffix(word)?.trim_end();
    let is_run = marks.iter().any(|&mark| run.chars().all(|c| c == mark));
    if is_run && (5..=9).contains(&run.len()) { Some(run.len()) } else { None }
}

pub fn starts_block(line: &str) -> bool {
    marker(line, &['<', '-'], "SEARCH").is_some()
}

fn ends_block(line: &str) -> bool {
    marker(line, &['>', '+'], "REPLACE").is_some()
}

pub fn is_marker(line: &str) -> bool {
    starts_block(line) || ends_block(line)
}

/// Reads the block at the current line. Its file is named in the prose from `prose_start` on.
pub fn read<'a>(
    reader: &mut Reader<'a>,
    prose_start: usize,
    previous: Option<&Section>,
) -> Result<Section<'a>, String> {
    let path = path_before(reader, prose_start, previous);
    let width = reader.line().and_then(|line| marker(line, &['<', '-'], "SEARCH"));
    let mut lines = Vec::new();
    let mut dividers = Vec::new();
    loop {
        reader.at += 1;
        let Some(line) = reader.line() else {
            return Err(format!("{CUT_OFF}: its last block has no `>>>>>>> REPLACE`"));
        };
        if ends_block(line) {
            break;
        }
        if starts_block(line) {
            return Err(reader.error("the block before this one has no `>>>>>>> REPLACE`"));
        }
        if let Some(length) = marker(line, &['='], "") {
            dividers.push((lines.len(), length));
        }
        lines.push(line);
    }
    // A heading's underline is no divider if one of the markers' own length is there.
    if dividers.iter().any(|&(_, length)| Some(length) == width) {
        dividers.retain(|&(_, length)| Some(length) == width);
    }
    let [(divider, _)] = dividers[..] else {
        return Err(reader.error(
            "a block needs exactly one `=======`; to change a line like that, send a unified diff",
        ));
    };
    reader.at += 1;
    let hunks = vec![Hunk::between("SEARCH", &lines[..divider], &lines[divider + 1..])];
    let path = path.unwrap_or_default();
    Ok(Section { path, hunks, writer: Writer::Block, ..Section::default() })
}

/// The path on the line before the block, or in its fence. With neither, the previous path.
fn path_before(reader: &Reader, prose_start: usize, previous: Option<&Section>) -> Option<String> {
    let before = reader.lines_since(prose_start).rev();
    let mut before = before.map(str::trim).filter(|line| !line.is_empty());
    let title = before.clone().next().and_then(fence_title);
    let words = before.find(|line| fence(line).is_none());
    if title.is_none() && words.is_none() {
        return previous.map(|section| section.path.clone());
    }
    match [title, words].map(|line| line.and_then(file_name).map(names::normal)) {
        [Some(title), Some(line)] if title != line => None,
        [title, line] => title.or(line),
    }
}

/// Whether `line` is a path and nothing else, as before a block.
pub fn is_bare_path(line: &str) -> bool {
    file_name(line).is_some_and(|name| name.contains(['.', '/']) && !name.contains([' ', ':']))
}

/// The path that `line` consists of, with or without Markdown around it. A sentence gives none.
fn file_name(line: &str) -> Option<&str> {
    let is_ornament = |word: &str| !word.contains(char::is_alphabetic) && word.len() <= 6;
    let is_number = |word: &str| word.ends_with(|c: char| c.is_ascii_digit());
    // A bullet, a number in a list, or the mark of a heading or comment.
    let line = match line.split_once(' ') {
        Some((first, rest)) if is_ornament(first) && !is_number(first) && !first.contains('`') => {
            rest
        }
        _ => line,
    };
    let line = line.trim_start_matches(['#', ' ']).trim_matches('*');
    let line = ["File:", "Path:"].iter().find_map(|word| line.strip_prefix(word)).unwrap_or(line);
    let is_announced = line.ends_with(':');
    let name = line.trim_end_matches(':').trim_matches(['*', '`', ' ']);
    let has_extension = name.rsplit_once('.').is_some_and(|(_, extension)| {
        !extension.is_empty() && extension.chars().all(char::is_alphanumeric)
    });
    let is_order = ["Create ", "Add ", "New ", "Edit ", "Update ", "In "]
        .iter()
        .any(|it| line.starts_with(it));
    let is_name = if name.contains(' ') {
        has_extension && !is_announced && !is_order && !name.contains(['`', ',', ':'])
    } else {
        has_extension || name.contains('/') || name.ends_with("file") || is_capitals(name)
    };
    if is_name && !name.contains(['<', '>']) { Some(name) } else { None }
}

/// Such as `LICENSE`.
fn is_capitals(name: &str) -> bool {
    name.len() > 2 && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
}
