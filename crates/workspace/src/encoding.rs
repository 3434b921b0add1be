//! What can be known of a file's encoding. Text from callers is UTF-8, and nothing is guessed.

use encoding_rs::{Encoding, UTF_8};

use super::patch::is_binary;

/// The UTF-16 that a byte order mark at the `start` of a file declares.
pub fn declared(start: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_bom(start).map(|(encoding, _)| encoding).filter(|&encoding| encoding != UTF_8)
}

/// Checks that text can go into a file with these `contents`. The error follows the file's name.
///
/// ASCII is the same in every encoding that has no NUL bytes, so it needs no more than that.
pub fn check_change(contents: &[u8], is_ascii: bool) -> Result<(), String> {
    check_start(contents)?;
    check_part(contents, is_ascii)
}

pub fn check_start(start: &[u8]) -> Result<(), String> {
    let Some(encoding) = declared(start) else { return Ok(()) };
    Err(format!("is {}, and UTF-8 text would corrupt it; convert it first", encoding.name()))
}

/// `part` starts and ends at whole characters, if it is UTF-8.
pub fn check_part(part: &[u8], is_ascii: bool) -> Result<(), String> {
    if is_binary(part) {
        return Err("holds NUL bytes, so it is binary or UTF-16, and text would corrupt it".into());
    }
    if !is_ascii && str::from_utf8(part).is_err() {
        return Err("is not UTF-8 and its encoding is not known, so only ASCII can go into it; \
                    convert it first"
            .into());
    }
    Ok(())
}
