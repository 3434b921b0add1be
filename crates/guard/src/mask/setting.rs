//! Finds the key and the value of a setting.

use super::words::{listed, looks_random};
use super::{Format, Syntax, first_line, indent};

/// Longer than any real key. Each value under it is judged by it.
pub const MAX_KEY: usize = 256;

/// Places are counted from the start of the text that was read.
pub struct Name<'a> {
    pub text: &'a str,
    pub start: usize,
    pub value_at: usize,
}

pub struct Value<'a> {
    pub quote: &'a str,
    /// Without its quotes.
    pub text: &'a str,
    /// With them. Only blanks and a comment follow on the line.
    pub length: usize,
}

/// The key at the start of `line`, if the line is a setting.
pub fn name(line: &str, format: Format) -> Option<Name<'_>> {
    let Format { syntax, is_tool } = format;
    let mut start = 0;
    if let Some((word, rest)) = line.split_once([' ', '\t'])
        && !is_tool
        && listed("export readonly local", word)
        && rest.trim_ascii_start().starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    {
        start = word.len() + 1 + indent(rest);
    }
    let rest = &line[start..];
    let (text, end) = if let Some(quote @ ('"' | '\'')) = rest.chars().next() {
        let text = rest[1..].split_once(quote)?.0;
        start += 1;
        (text, start + text.len() + 1)
    } else {
        let length = match syntax {
            Syntax::Npm => rest.find(['=', ' ', '\t'])?,
            Syntax::Yarn => rest.find([' ', '\t'])?,
            Syntax::Yaml => {
                let word = rest.split([' ', '\t']).next()?;
                word.strip_suffix(':').unwrap_or(word).len()
            }
            _ => rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c))?,
        };
        (&rest[..length], start + length)
    };
    let after = line[end..].trim_start_matches([' ', '\t']);
    let is_spaced = |rest: &&str| rest.is_empty() || indent(rest) > 0;
    let colon = after.strip_prefix(':').filter(is_spaced);
    let value = match syntax {
        Syntax::Yaml => colon?,
        Syntax::Yarn => colon.unwrap_or(after),
        Syntax::Env | Syntax::Ini => after.strip_prefix('=').or(colon)?,
        _ => after.strip_prefix('=')?,
    };
    // The last line of something in base64 looks like a key with no value.
    let is_padding = after.starts_with('=') && value.trim_matches(['=', '"', '\'']).is_empty();
    let is_base64 = is_padding && (value.starts_with('=') || looks_random(text, 8));
    let is_registry = is_tool && is_registry(text);
    if text.is_empty() || text.len() > MAX_KEY || is_base64 || !(is_registry || is_name(text)) {
        return None;
    }
    Some(Name { text, start, value_at: line.len() - value.len() + indent(value) })
}

/// The package managers key credentials by a registry's address.
pub fn is_registry(key: &str) -> bool {
    ["//", "http://", "https://"].iter().any(|start| key.starts_with(start))
}

/// Some files have their secrets as keys.
pub fn is_name(text: &str) -> bool {
    let has_login = text.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    !has_login && !looks_random(text, 16)
}

/// The value at the start of `rest`, which goes on to the end of the file.
/// What is badly quoted counts as unquoted, to the end of its line.
pub fn value(rest: &str, is_secret: bool, follows_blank: bool) -> Value<'_> {
    let line = first_line(rest);
    if let Some(value) = quoted(rest) {
        let after = first_line(&rest[value.length..]).trim_ascii_start();
        if after.is_empty() || after.starts_with('#') {
            return value;
        }
    }
    let mut text = line;
    if !line.starts_with(['"', '\'', '`']) {
        for (at, _) in line.match_indices('#') {
            let is_apart = if at == 0 { follows_blank } else { line[..at].ends_with([' ', '\t']) };
            // Not every reader has comments after a value, and a password can have a `#`.
            if is_apart && (!is_secret || line[at..].starts_with("# ")) {
                text = &line[..at];
                break;
            }
        }
    }
    let text = text.trim_ascii_end();
    Value { quote: "", text, length: text.len() }
}

/// `None` if `rest` does not start with a quote, or nothing closes it.
pub fn quoted(rest: &str) -> Option<Value<'_>> {
    let quotes = ["\"\"\"", "'''", "\"", "'", "`"];
    let quote = quotes.into_iter().find(|quote| rest.starts_with(quote))?;
    let inner = &rest[quote.len()..];
    let mut characters = inner.char_indices();
    while let Some((at, c)) = characters.next() {
        if c == '\\' {
            characters.next();
        } else if inner[at..].starts_with(quote) {
            return Some(Value { quote, text: &inner[..at], length: at + 2 * quote.len() });
        }
    }
    None
}
