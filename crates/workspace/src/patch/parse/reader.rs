//! The lines of a patch, and the place that parsing has reached.

use crate::patch::{BOM, MAX_PATCH_LINES, excerpt};

pub struct Reader<'a> {
    lines: Vec<&'a str>,
    pub at: usize,
    /// Whether the text ends without a line break.
    pub ends_mid_line: bool,
    /// Whether there is a `*** Begin Patch`.
    pub has_envelope: bool,
    /// The backticks or tildes that opened the Markdown fence which we are in.
    fence: Option<&'a str>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Result<Self, String> {
        let lines = text.trim_start_matches(BOM).split_terminator('\n');
        let mut lines: Vec<_> = lines.take(MAX_PATCH_LINES + 1).collect();
        if lines.len() > MAX_PATCH_LINES {
            return Err(format!(
                "the patch has more than {MAX_PATCH_LINES} lines; send it in parts"
            ));
        }
        let markers = ["@@", "+++ ", "*** ", "<<<<<", "----- SEARCH", "------- SEARCH"];
        let header =
            markers.iter().find_map(|marker| lines.iter().find(|line| line.starts_with(marker)));
        let has_hunk = lines.iter().any(|line| line.starts_with("@@"));
        if !has_hunk && ["\r@@", "\r*** ", "\r====="].iter().any(|part| text.contains(part)) {
            return Err("the patch's lines end in a lone CR; save it with LF or CRLF".into());
        }
        if !has_hunk && text.contains("m@@") && lines.iter().any(|line| line.starts_with("\x1b[")) {
            return Err("the patch holds colour codes; make it with `--no-color`".into());
        }
        // A CR after a header comes from the way the patch was saved, not from the patched file.
        if header.is_some_and(|line| line.ends_with('\r')) {
            for line in &mut lines {
                *line = line.strip_suffix('\r').unwrap_or(line);
            }
        }
        let has_envelope = lines.iter().any(|line| line.starts_with("*** Begin Patch"));
        Ok(Self { lines, at: 0, ends_mid_line: !text.ends_with('\n'), has_envelope, fence: None })
    }

    /// The current line, without its ending.
    pub fn line(&self) -> Option<&'a str> {
        self.line_at(self.at)
    }

    pub fn line_at(&self, at: usize) -> Option<&'a str> {
        self.lines.get(at).map(|line| line.strip_suffix('\r').unwrap_or(line))
    }

    /// The lines from `start` up to the current one.
    pub fn lines_since(&self, start: usize) -> impl DoubleEndedIterator<Item = &'a str> + Clone {
        (start..self.at).filter_map(|at| self.line_at(at))
    }

    pub fn ends_in_crlf(&self) -> bool {
        self.lines.get(self.at).is_some_and(|line| line.ends_with('\r'))
    }

    /// The first line from `at` on that is not empty.
    pub fn skip_empty(&self, mut at: usize) -> usize {
        while self.line_at(at) == Some("") {
            at += 1;
        }
        at
    }

    pub fn precedes_hunk(&self) -> bool {
        self.line_at(self.skip_empty(self.at + 1)).is_some_and(|line| line.starts_with("@@"))
    }

    /// Passes a line of prose, which may open or close a fence.
    pub fn skip_line(&mut self) {
        if self.closes_fence() {
            self.fence = None;
        } else if self.fence.is_none() {
            self.fence = self.line().and_then(fence);
        }
        self.at += 1;
    }

    pub fn is_fenced(&self) -> bool {
        self.fence.is_some()
    }

    pub fn closes_fence(&self) -> bool {
        let (Some(open), Some(line)) = (self.fence, self.line()) else { return false };
        line.starts_with(open) && fence(line) == Some(line.trim_end())
    }

    /// Whether the text stops here, in what may have been the start of a further file or hunk.
    pub fn ends_in_header(&self) -> bool {
        let Some(line) = self.line().filter(|line| !line.is_empty()) else { return false };
        let headers = ["diff -", "--- ", "@@ -", "<<<<<<< SEARCH", "*** Begin Patch"];
        self.ends_mid_line
            && self.at + 1 == self.lines.len()
            && headers.iter().any(|header| header.starts_with(line))
            || (line.starts_with("diff -") && self.at + 1 == self.lines.len())
    }

    pub fn error(&self, reason: &str) -> String {
        let line = excerpt(self.line().unwrap_or(""));
        format!("line {} of the patch: {reason}:\n{line}", self.at + 1)
    }
}

/// The backticks or tildes with which `line` starts, if they make a fence.
pub fn fence(line: &str) -> Option<&str> {
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let length = line.len() - line.trim_start_matches(mark).len();
    if length >= 3 { Some(&line[..length]) } else { None }
}

/// What a fence's `line` says beside a language: `a.py` of `python:a.py` or `python title="a.py"`.
pub fn fence_title(line: &str) -> Option<&str> {
    let info = line[fence(line)?.len()..].trim();
    let title = match info.split_once([':', ' ']) {
        Some((language, title)) if !language.contains(['.', '/']) => title,
        _ if info.contains(['.', '/']) => info,
        _ => return None,
    };
    let value = title.split_once('=').map_or(title, |(_, value)| value);
    Some(value.trim_matches([' ', '"', '\'', '}']))
}
