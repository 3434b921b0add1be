//! `.netrc`: keywords and values, with any white space between them.

use super::words::{is_plain, listed};
use super::{STAND_IN, comment, first_line, setting};

pub fn mask(text: &str) -> String {
    let (mut rest, mut out, mut keyword) = (text, String::new(), None);
    loop {
        let trimmed = rest.trim_ascii_start();
        out += &rest[..rest.len() - trimmed.len()];
        if trimmed.is_empty() {
            return out;
        }
        let mut word = trimmed.split_ascii_whitespace().next().unwrap_or(trimmed);
        if let Some(value) = setting::quoted(trimmed).filter(|value| value.length > word.len()) {
            let tail = trimmed[value.length..].split(|c: char| c.is_ascii_whitespace()).next();
            word = &trimmed[..value.length + tail.map_or(0, str::len)];
        }
        match keyword.take() {
            Some("machine") if is_plain(word, ".-_:") => out += word,
            Some(_) => out += STAND_IN,
            None if word == "default" => out += word,
            None if listed("machine login user password account", word) => {
                out += word;
                keyword = Some(word);
            }
            None if word.starts_with('#') => {
                word = first_line(trimmed);
                let is_entry = word.contains("login ") || word.contains("password ");
                out += &if is_entry { format!("# {STAND_IN}") } else { comment::mask(word) };
            }
            // A macro, or the rest of a password with a space.
            None => {
                word = first_line(trimmed);
                out += &format!("# {STAND_IN}");
            }
        }
        rest = &trimmed[word.len()..];
    }
}
