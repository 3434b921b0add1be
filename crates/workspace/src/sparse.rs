//! Filling a new file without filling its holes.

use std::fs::File;
use std::io::{self, Read as _, Seek as _, SeekFrom, Write as _};

use super::dir::next_data;

const BLOCK: usize = 4096;
const PIECE: u64 = 16 << 20;

/// Copies `from` into the empty file `to`. `go_on` is asked after each piece, and may fail.
pub fn copy(mut from: &File, to: &mut File, go_on: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
    let size = from.metadata()?.len();
    let mut offset = 0;
    while offset < size
        && let Some(data) = next_data(from, offset)?
    {
        from.seek(SeekFrom::Start(data.start))?;
        to.seek(SeekFrom::Start(data.start))?;
        let length = data.end.min(size).saturating_sub(data.start).min(PIECE);
        match io::copy(&mut from.take(length), to)? {
            0 => break,
            copied => offset = data.start + copied,
        }
        go_on()?;
    }
    to.set_len(size.min(from.metadata()?.len()).max(offset))
}

/// Writes `contents` into the empty `file`. With `has_holes`, blocks of zeros become holes.
pub fn write(file: &mut File, contents: &[u8], has_holes: bool) -> io::Result<()> {
    if !has_holes {
        return file.write_all(contents);
    }
    for block in contents.chunks(BLOCK) {
        if block.iter().all(|&byte| byte == 0) {
            file.seek_relative(block.len() as i64)?;
        } else {
            file.write_all(block)?;
        }
    }
    file.set_len(contents.len() as u64)
}
