//! Writing unified diffs.

use std::hash::Hash;
use std::time::{Duration, Instant};

use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, DiffOp, DiffTag};

const CONTEXT: usize = 3;
/// After this long the diff stays correct but stops being short.
const PATIENCE: Duration = Duration::from_secs(2);

/// A unified diff from `old` to `new`, empty if they are equal. It is not escaped for a terminal.
///
/// Bytes that are not UTF-8 become U+FFFD, and binary files get one line that says they differ.
pub fn diff(old_name: &str, new_name: &str, old: &[u8], new: &[u8]) -> String {
    if old == new {
        String::new()
    } else if is_binary(old) || is_binary(new) {
        format!("Binary files {old_name} and {new_name} differ\n")
    } else {
        format!("--- {old_name}\n+++ {new_name}\n{}", String::from_utf8_lossy(&hunks(old, new)))
    }
}

/// Git's test for a binary file: a NUL near the start.
pub fn is_binary(contents: &[u8]) -> bool {
    contents[..contents.len().min(8000)].contains(&0)
}

/// The hunks of a unified diff, byte for byte, without file headers.
pub fn hunks(old: &[u8], new: &[u8]) -> Vec<u8> {
    // `similar`'s own line splitter also breaks at a lone CR, which git and `plan` do not.
    let [old, new] =
        [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let mut out = Vec::new();
    for group in similar::group_diff_ops(steps(&old, &new), CONTEXT) {
        out.extend(format!("{}\n", UnifiedHunkHeader::new(&group)).bytes());
        for (tag, old_range, new_range) in group.iter().map(DiffOp::as_tag_tuple) {
            if tag == DiffTag::Equal {
                write_lines(&mut out, b' ', &old[old_range]);
            } else {
                write_lines(&mut out, b'-', &old[old_range]);
                write_lines(&mut out, b'+', &new[new_range]);
            }
        }
    }
    out
}

pub(super) fn steps<T: Hash + Ord>(old: &[T], new: &[T]) -> Vec<DiffOp> {
    let deadline = Some(Instant::now() + PATIENCE);
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline)
}

fn write_lines(out: &mut Vec<u8>, sign: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(sign);
        out.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}
