//! Maven's `settings.xml`.

use super::Redactor;
use crate::plan::without_users;

/// Logins, and a repository of the user's, in whose place the command has its cache.
const LEFT_OUT: [&str; 2] = ["servers", "localRepository"];

/// `None` if something in `text` is never closed.
pub fn redact(text: &str, redactor: &Redactor) -> Option<String> {
    let mut kept = String::new();
    // How deep inside an element that is left out.
    let mut depth = 0_usize;
    let mut rest = text;
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(length(rest)?);
        let name = piece.strip_prefix('<').unwrap_or_default();
        let name = name.split(['>', '/', ' ', '\t', '\r', '\n']).next().unwrap_or_default();
        let name = name.rsplit(':').next().unwrap_or(name);
        if piece.starts_with("</") && depth > 0 {
            depth -= 1;
        } else if name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && !piece.starts_with("<!")
        {
            if depth == 0 && !LEFT_OUT.contains(&name) && !redactor.withholds(name) {
                kept += piece;
            } else if !piece.ends_with("/>") {
                depth += 1;
            }
        } else if depth == 0 && !piece.starts_with("<!--") {
            let piece = without_users(piece);
            if !redactor.withholds_part_of(&piece) {
                kept += &piece;
            }
        }
    }
    if depth == 0 { Some(kept) } else { None }
}

/// The length of the comment, tag or text at the start of `text`.
fn length(text: &str) -> Option<usize> {
    for (start, end) in [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<", ">")] {
        if let Some(rest) = text.strip_prefix(start) {
            return Some(start.len() + rest.find(end)? + end.len());
        }
    }
    Some(text.find('<').unwrap_or(text.len()))
}
