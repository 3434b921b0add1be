//! The contents of files, cut at a limit and marked where they are.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader};
use std::ops::RangeInclusive;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use encoding_rs_io::DecodeReaderBytesBuilder;
use rmcp::model::{ContentBlock, ResourceContents};

use super::Failure;
use crate::text::{plain, plain_path};
use crate::workspace::{Error, Result, Workspace, encoding};

/// Media may be this many times the output limit: an image costs a model fewer tokens a byte.
const MEDIA_FACTOR: usize = 5;

/// The lines in `range` of a file of any size, exactly as they are, up to `limit` bytes.
pub fn lines(
    workspace: &Workspace,
    path: &str,
    range: RangeInclusive<u64>,
    limit: usize,
) -> Result<String> {
    if range.is_empty() {
        return Err(Error::Invalid { reason: "end_line is before start_line".into() });
    }
    let mut file = BufReader::new(workspace.open_file(path)?);
    let start = file.fill_buf().map_err(|error| Error::from_io(path, error))?;
    let Some(declared) = encoding::declared(start) else {
        return cut_out(file, path, range, limit);
    };
    let decoded = BufReader::new(DecodeReaderBytesBuilder::new().build(file));
    let text = cut_out(decoded, path, range, limit)?;
    Ok(format!(
        "{text}\n[the file is {}; these tools read it, but cannot change it]",
        declared.name()
    ))
}

fn cut_out(
    mut file: impl BufRead,
    path: &str,
    range: RangeInclusive<u64>,
    limit: usize,
) -> Result<String> {
    let failed = |error| Error::from_io(path, error);
    let invalid = |problem: &str| Err(Error::Invalid { reason: format!("'{path}' {problem}") });
    for count in 1..*range.start() {
        let is_empty = file.skip_until(b'\n').map_err(failed)? == 0;
        if is_empty || file.fill_buf().map_err(failed)?.is_empty() {
            return invalid(&format!("ends at line {}", count - u64::from(is_empty)));
        }
    }
    let mut text = Vec::new();
    let mut note = String::new();
    let mut file = file.take((limit as u64).saturating_add(1));
    let mut room = limit;
    for number in range {
        let whole = text.len();
        if file.read_until(b'\n', &mut text).map_err(failed)? == 0 {
            break;
        }
        let fitting = spend(&mut room, &text[whole..]);
        if whole + fitting < text.len() {
            text.truncate(if whole == 0 { fitting } else { whole });
            note = match whole {
                0 => format!("\n[truncated: line {number} is too long; cut -c shows parts of it]"),
                _ => format!("[truncated: go on with start_line {number}]"),
            };
            break;
        }
    }
    if text.contains(&0) {
        return invalid("is not text, or is UTF-16 without a byte order mark; try read_media_file");
    }
    Ok(match String::from_utf8(text) {
        Ok(text) => text + &note,
        Err(odd) => format!(
            "{}{note}\n[the file is not UTF-8, and its encoding is not known: \\xNN stands for one byte. \
             Only its ASCII can be edited]",
            escaped(odd.as_bytes())
        ),
    })
}

/// Takes from `room` what `bytes` need once [`escaped`], and returns how many of them fit.
fn spend(room: &mut usize, bytes: &[u8]) -> usize {
    let mut fitting = 0;
    for chunk in bytes.utf8_chunks() {
        let (valid, invalid) = (chunk.valid().as_bytes(), chunk.invalid());
        let Some(left) = room.checked_sub(valid.len() + invalid.len() * "\\xNN".len()) else {
            return fitting + character_start(valid, valid.len().min(*room));
        };
        *room = left;
        fitting += valid.len() + invalid.len();
    }
    fitting
}

/// The last offset up to `at` that does not split a UTF-8 character.
pub fn character_start(text: &[u8], at: usize) -> usize {
    let is_start = |&at: &usize| text.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
    (at.saturating_sub(3)..=at).rev().find(is_start).unwrap_or(at)
}

/// The text, with `\xNN` for each byte that is not UTF-8.
pub fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The files one after another. Together they have `limit` bytes.
pub fn several(workspace: &Workspace, paths: &[String], limit: usize) -> Result<String> {
    if paths.is_empty() {
        return Err(Error::Invalid { reason: "paths is empty; name at least one file".into() });
    }
    let mut text = String::new();
    for (number, path) in paths.iter().enumerate() {
        if number > 0 {
            text += "\n---\n";
        }
        let Some(room @ 1..) = limit.checked_sub(text.len()) else {
            return Ok(format!("{text}[truncated: {} more files]", paths.len() - number));
        };
        let name = plain(format!("{path:.4096}"));
        text += &match lines(workspace, path, 1..=u64::MAX, room) {
            Ok(contents) => format!("{name}:\n{contents}\n"),
            Err(error) => format!("{name}: Error - {}", Failure::from(error).0),
        };
    }
    Ok(text)
}

pub fn media(workspace: &Workspace, path: &str, limit: usize) -> Result<ContentBlock> {
    let limit = limit.saturating_mul(MEDIA_FACTOR) as u64;
    let admit = |size| {
        if size <= limit {
            return Ok(());
        }
        let reason =
            format!("'{path}' is over {limit} bytes, {MEDIA_FACTOR} times `limits.output`");
        Err(Error::TooLarge { reason })
    };
    let data = BASE64_STANDARD.encode(workspace.read_admitted(path.as_ref(), 0, None, admit)?);
    let kind = media_type(path.as_ref());
    Ok(match kind.split_once('/') {
        Some(("image", _)) => ContentBlock::image(data, kind),
        Some(("audio", _)) => ContentBlock::audio(data, kind),
        _ => {
            let address = format!("file://{}", plain_path(workspace.root().join(path)));
            let address = address.replace('%', "%25").replace(' ', "%20");
            ContentBlock::resource(ResourceContents::blob(data, address).with_mime_type(kind))
        }
    })
}

fn media_type(path: &Path) -> &'static str {
    match path.extension().unwrap_or_default().to_ascii_lowercase().as_encoded_bytes() {
        b"png" => "image/png",
        b"jpg" | b"jpeg" => "image/jpeg",
        b"gif" => "image/gif",
        b"webp" => "image/webp",
        b"bmp" => "image/bmp",
        b"svg" => "image/svg+xml",
        b"mp3" => "audio/mpeg",
        b"wav" => "audio/wav",
        b"ogg" => "audio/ogg",
        b"flac" => "audio/flac",
        b"pdf" => "application/pdf",
        _ => "application/octet-stream",
    }
}

pub fn join(mut lines: impl ExactSizeIterator<Item = impl AsRef<str>>, limit: usize) -> String {
    let mut text = String::new();
    while let Some(line) = lines.next() {
        if text.len() + line.as_ref().len() >= limit {
            return format!("{text}[truncated: {} more]", lines.len() + 1);
        }
        text.extend([line.as_ref(), "\n"]);
    }
    text
}
