//! JSON, and the lists and tables in brackets that TOML and YAML have.

use super::setting::{self, MAX_KEY, is_name};
use super::value::Key;
use super::{STAND_IN, Syntax, comment, first_line};

/// `None` unless `text` is one or more JSON objects or arrays, perhaps with comments.
pub fn mask_json(text: &str, top: Key) -> Option<String> {
    let (mut rest, mut out, mut has_value) = (text, String::new(), false);
    loop {
        rest = blanks(rest, &mut out);
        if rest.is_empty() {
            return has_value.then_some(out);
        }
        if !rest.starts_with(['{', '[']) {
            return None;
        }
        let (masked, length) = mask(rest, top, Syntax::Env)?;
        out += &masked;
        (rest, has_value) = (&rest[length..], true);
    }
}

/// Masks from the bracket at the start of `text` to its partner, and says how long that was.
/// Any syntax but TOML and YAML means JSON.
pub fn mask<'a>(text: &'a str, mut key: Key<'a>, syntax: Syntax) -> Option<(String, usize)> {
    let is_json = !matches!(syntax, Syntax::Toml | Syntax::Yaml);
    let separator = if syntax == Syntax::Toml { '=' } else { ':' };
    let (mut rest, mut out, mut open) = (text, String::new(), Vec::new());
    let mut expects_key = false;
    loop {
        rest = blanks(rest, &mut out);
        let first = rest.chars().next()?;
        if first == '#' && !is_json {
            out += &comment::mask(first_line(rest));
            rest = &rest[first_line(rest).len()..];
            continue;
        }
        if "{[]},".contains(first) || first == separator {
            match first {
                '{' | '[' => open.push((first, key)),
                '}' | ']' => key = open.pop()?.1,
                _ => {}
            }
            expects_key = "{,".contains(first) && open.last()?.0 == '{';
            out.push(first);
            rest = &rest[1..];
            if open.is_empty() {
                return Some((out, text.len() - rest.len()));
            }
            continue;
        }
        let (quote, word, length) = if "\"'`".contains(first) {
            let value = setting::quoted(rest)?;
            (value.quote, value.text, value.length)
        } else {
            let ends = |c: char| ",[]{}\r\n".contains(c) || (expects_key && c == separator);
            let word = rest[..rest.find(ends).unwrap_or(rest.len())].trim_ascii_end();
            ("", word, word.len())
        };
        let (raw, after) = rest.split_at(length);
        rest = after;
        let is_number = quote.is_empty() && word.parse::<f64>().is_ok();
        let replacement = if expects_key && after.trim_ascii_start().starts_with(separator) {
            let stays = word.len() <= MAX_KEY && is_name(word);
            key = open.last()?.1.child(if stays { word } else { "key" });
            (!stays).then(|| STAND_IN.into())
        } else if is_json && quote.is_empty() && !is_number && !is_literal(word) {
            // Such as the name of a section in an INI file.
            return None;
        } else {
            key.replacement(word)
        };
        match replacement {
            None => out += raw,
            Some(_) if is_number && !expects_key => out.push('0'),
            Some(masked) => out += &format!("\"{masked}\""),
        }
    }
}

fn is_literal(word: &str) -> bool {
    matches!(word, "true" | "false" | "null")
}

/// Moves white space and JavaScript's comments to `out`.
fn blanks<'a>(mut rest: &'a str, out: &mut String) -> &'a str {
    loop {
        let trimmed = rest.trim_ascii_start();
        *out += &rest[..rest.len() - trimmed.len()];
        if trimmed.starts_with("// ") {
            *out += &comment::mask(first_line(trimmed));
            rest = &trimmed[first_line(trimmed).len()..];
        } else if let Some(inner) = trimmed.strip_prefix("/*") {
            *out += &format!("/* {STAND_IN} */");
            rest = inner.split_once("*/").map_or("", |(_, after)| after);
        } else {
            return trimmed;
        }
    }
}
