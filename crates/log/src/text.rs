//! Plain text for terminals and logs. Names and contents from the child are hostile.

use std::fmt::{Display, Write as _};
use std::io::Write as _;
use std::path::Path;

/// One line of inert text: control characters, bidirectional marks and invalid UTF-8 are escaped.
pub fn plain(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &[])
}

/// Like [`plain`], but keeps line breaks and tabs.
pub fn plain_lines(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &['\n', '\t'])
}

/// A path as one line of inert text.
pub fn plain_path(path: impl AsRef<Path>) -> String {
    plain(path.as_ref().as_os_str().as_encoded_bytes())
}

/// A JSON value, indented, or JSON text; then a line break. What JSON allows but a terminal would
/// act on is escaped too.
pub fn plain_json(json: &impl Display) -> String {
    let mut text = String::new();
    for c in format!("{json:#}\n").chars() {
        if is_active(c) && c != '\n' {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

fn escape(bytes: &[u8], keep: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_active(c) && !keep.contains(&c) {
                text.extend(c.escape_default());
            } else {
                text.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Whether a terminal would act on `c`, or reorder the text around it.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A word that can be pasted into a shell: quoted where needed, and inert.
pub fn shell_word(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = plain(word.as_ref().as_encoded_bytes());
    let is_safe = |c: char| c.is_alphanumeric() || "/._-+:=,@%".contains(c);
    if !word.is_empty() && word.chars().all(is_safe) {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Prints one of our own messages to stderr, after `sandbox: `.
pub fn say(message: impl Display) {
    let mut line = format!("sandbox: {}\n", plain_lines(message.to_string()));
    if stderr_is_raw() {
        line = line.replace('\n', "\r\n");
    }
    // A closed stderr must not end the run.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

#[cfg(unix)]
fn stderr_is_raw() -> bool {
    use rustix::termios::{OutputModes, tcgetattr};
    tcgetattr(std::io::stderr()).is_ok_and(|modes| !modes.output_modes.contains(OutputModes::OPOST))
}

#[cfg(not(unix))]
fn stderr_is_raw() -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_a_terminal_acts_on_is_escaped() {
        assert_eq!(plain(b"a\x1b[2J\r\n\x7f\xff"), r"a\u{1b}[2J\r\n\u{7f}\xff");
        assert_eq!(plain("\u{9b}\u{202e}é"), r"\u{9b}\u{202e}é");
        assert_eq!(plain_lines("a\tb\r\n"), "a\tb\\r\n");
    }

    #[test]
    fn json_is_inert_and_means_the_same() {
        let value = serde_json::json!(["é\x1b\x7f\u{9b}\u{202e}\n"]);
        let text = plain_json(&value);
        assert_eq!(text, "[\n  \"é\\u001b\\u007f\\u009b\\u202e\\n\"\n]\n");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), value);
    }

    #[test]
    fn shell_words_are_quoted_only_where_needed() {
        assert_eq!(shell_word("/opt/sdk-1.2"), "/opt/sdk-1.2");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(shell_word(""), "''");
    }
}
