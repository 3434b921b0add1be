//! A file as lines, and the bound on searching them.

/// A file as lines.
pub struct Lines<'a> {
    bytes: &'a [u8],
    /// Where each line starts, and then the file's length.
    starts: Vec<u32>,
}

impl<'a> Lines<'a> {
    /// `bytes` is at most [`super::MAX_FILE_SIZE`] long.
    pub fn new(bytes: &'a [u8]) -> Self {
        let ends = bytes.split_inclusive(|&byte| byte == b'\n').scan(0, |end, line| {
            *end += line.len() as u32;
            Some(*end)
        });
        Lines { bytes, starts: std::iter::once(0).chain(ends).collect() }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The lines `from..to`, with their endings.
    pub fn span(&self, from: usize, to: usize) -> &'a [u8] {
        &self.bytes[self.starts[from] as usize..self.starts[to] as usize]
    }

    /// A line without its ending.
    pub fn text(&self, at: usize) -> &'a [u8] {
        let line = self.span(at, at + 1);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    }
}

/// Bytes that may still be compared. It keeps the time linear in the size of the patch and its files.
pub struct Budget(u64);

impl Budget {
    pub fn new(patch_size: usize) -> Self {
        let mut budget = Budget(1 << 28);
        budget.allow_for(patch_size);
        budget
    }

    pub fn allow_for(&mut self, size: usize) {
        self.0 += 32 * size as u64;
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let reason = "the patch takes too much searching; give exact line numbers, and one header for each file";
        self.0 = self.0.checked_sub(bytes as u64 + 8).ok_or(reason)?;
        Ok(())
    }
}
