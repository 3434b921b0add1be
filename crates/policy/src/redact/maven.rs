//! Maven's `settings.xml`.

use sandbox_guard::mask::looks_random;

use super::Redactor;
use crate::plan::without_users;

/// Logins, and a repository of the user's, in whose place the command has its cache.
const LEFT_OUT: [&str; 2] = ["servers", "localRepository"];

/// `None` if something in `text` is never closed.
pub fn redact(text: &str, redactor: &mut Redactor) -> Option<String> {
    let mut kept = String::new();
    // How deep inside an element that is left out.
    let mut depth = 0_usize;
    let (mut rest, mut is_in_properties, mut is_harmless) = (text, false, true);
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(length(rest)?);
        let name = piece.strip_prefix('<').unwrap_or_default();
        let name = name.split(['>', '/', ' ', '\t', '\r', '\n']).next().unwrap_or_default();
        let name = name.rsplit(':').next().unwrap_or(name);
        is_in_properties =
            (is_in_properties || name == "properties") && !piece.starts_with("</properties");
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
        } else if !piece.starts_with("<!--") {
            let (start, cleaned) = (kept.len(), without_users(piece));
            // People name their properties freely, so values count too.
            let is_token =
                is_in_properties && !piece.contains('/') && looks_random(piece.trim(), 16);
            if depth == 0 && !is_token && !redactor.withholds_part_of(&cleaned) {
                kept += &cleaned;
            }
            is_harmless &= kept[start..].trim() == piece.trim();
        }
    }
    redactor.is_harmless = is_harmless && depth == 0;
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
