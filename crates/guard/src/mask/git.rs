//! Git's configuration, of which everything stays but the secrets.

use super::words::{listed, looks_random, sounds_secret};
use super::{MAX_BYTES, STAND_IN, decode, encode, url};

/// The file with its secrets replaced, line for line.
pub fn mask_git_config(contents: &[u8]) -> Vec<u8> {
    if contents.len() as u64 > MAX_BYTES {
        return format!("# {STAND_IN}\n").into_bytes();
    }
    let text = decode(contents);
    let (mut rest, mut out) = (&*text, String::new());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '#' | ';' => {
                let line = rest.split('\n').next().unwrap_or(rest).trim_end_matches('\r');
                out += &mask_comment(line);
                line.len()
            }
            '[' => {
                let length = header_length(rest);
                out += &without_logins(&rest[..length]);
                length
            }
            _ if first.is_ascii_alphabetic() => mask_setting(rest, &mut out),
            _ => {
                out.push(first);
                first.len_utf8()
            }
        };
        rest = &rest[length..];
    }
    encode(&out)
}

fn header_length(text: &str) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    for (at, c) in text.char_indices() {
        match c {
            '\n' => return at,
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            ']' if !is_quoted => return at + 1,
            _ => {}
        }
    }
    text.len()
}

/// Returns the length of the setting at the start of `text`.
fn mask_setting(text: &str, out: &mut String) -> usize {
    let after = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let key = &text[..text.len() - after.len()];
    let after = after.trim_start_matches([' ', '\t']);
    let after = after.strip_prefix('=').unwrap_or(after).trim_start_matches([' ', '\t']);
    let head = &text[..text.len() - after.len()];
    // A line that git would refuse may be a bare URL.
    if after.starts_with("://") && !head.contains('=') {
        let word = text.split_ascii_whitespace().next().unwrap_or(text);
        *out += &without_logins(word);
        return word.len();
    }
    let (raw, value) = read_value(after);
    *out += head;
    match replacement(key, &value) {
        None => *out += raw,
        Some(masked) => {
            let escaped = masked.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let needs_quotes = raw.starts_with('"') || masked.contains(['#', ';']);
            let quote = if needs_quotes { "\"" } else { "" };
            *out += &format!("{quote}{escaped}{quote}");
            out.extend(raw.matches(['\r', '\n']).filter(|_| raw.contains('\n')));
        }
    }
    head.len() + raw.len()
}

/// The value at the start of `text`: as it is written, and as git reads it.
fn read_value(text: &str) -> (&str, String) {
    let (mut value, mut is_quoted) = (String::new(), false);
    let (mut end, mut kept) = (0, 0);
    let mut characters = text.char_indices().peekable();
    while let Some((_, c)) = characters.next() {
        match c {
            '\n' => break,
            '#' | ';' if !is_quoted => break,
            '"' => is_quoted = !is_quoted,
            '\\' => {
                characters.next_if(|&(_, c)| c == '\r');
                match characters.next() {
                    None | Some((_, '\n')) => {}
                    Some((_, 'n')) => value.push('\n'),
                    Some((_, 't')) => value.push('\t'),
                    Some((_, c)) => value.push(c),
                }
            }
            _ => value.push(c),
        }
        if is_quoted || !c.is_ascii_whitespace() {
            (end, kept) = (characters.peek().map_or(text.len(), |&(at, _)| at), value.len());
        }
    }
    value.truncate(kept);
    (&text[..end], value)
}

fn replacement(key: &str, value: &str) -> Option<String> {
    let (key, lower) = (key.to_ascii_lowercase(), value.to_ascii_lowercase());
    if value.is_empty() || listed("true false yes no on off 0 1", &lower) {
        return None;
    }
    let has = |text: &str, parts: &str| parts.split(' ').any(|part| text.contains(part));
    let masked = if key.ends_with("extraheader") {
        format!("X-Sandbox: {STAND_IN}")
    } else if key.ends_with("helper") && has(&lower, "password= token= --password echo printf") {
        // A helper that runs, and has no answer.
        format!("!: {STAND_IN}")
    } else if has(&key, "token password passwd passphrase secret apikey api-key")
        || (key.ends_with("pass") && !key.ends_with("askpass"))
        || (key.ends_with("username") && looks_random(value, 20))
    {
        STAND_IN.into()
    } else if key.ends_with("proxy") && !value.contains("://") && !value.contains(' ') {
        url::split_login(value).1.into()
    } else {
        without_logins(value)
    };
    (masked != value).then_some(masked)
}

fn mask_comment(line: &str) -> String {
    if let Some((before, value)) = line.split_once('=') {
        let key = before.trim_ascii_end().rsplit([' ', '\t', '#', ';']).next().unwrap_or_default();
        let is_url = value.contains("://") && !sounds_secret(key);
        if !is_url && value.trim_ascii() != STAND_IN && replacement(key, value.trim()).is_some() {
            return format!("{}= {STAND_IN}", without_tokens(&without_logins(before)));
        }
    }
    without_tokens(&without_logins(line))
}

fn without_tokens(text: &str) -> String {
    let mut out = String::new();
    for piece in text.split_inclusive([' ', '\t', '/', '#', ';', '=']) {
        let word = piece.trim_end_matches([' ', '\t', '/', '#', ';', '=']);
        out += if looks_random(word, 20) { STAND_IN } else { word };
        out += &piece[word.len()..];
    }
    out
}

/// Replaces the whole user part of each URL. Git can still fetch what is public.
fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut out = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let end = out.as_bytes()[out.len().saturating_sub(5)..].to_ascii_lowercase();
        let is_http = end.ends_with(b"http") || end.ends_with(b"https");
        let (word, after) = piece.split_at(piece.find([' ', '\t', '\n']).unwrap_or(piece.len()));
        out += "://";
        let word = match url::split_login(word) {
            (Some(login), rest) if login.contains(':') || (is_http && !login.contains('/')) => {
                out += &format!("{STAND_IN}@");
                rest
            }
            _ => word,
        };
        for parameter in word.split_inclusive(['?', '&', '"', '\'']) {
            let pair = parameter.trim_end_matches(['?', '&', '"', '\'', '\\']);
            match pair.split_once('=') {
                Some((name, _)) if sounds_secret(name) => {
                    out += &format!("{name}={STAND_IN}{}", &parameter[pair.len()..]);
                }
                _ => out += parameter,
            }
        }
        out += after;
    }
    out
}
