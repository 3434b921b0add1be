//! Finds the parts of a patch among prose and fences, in each of the three forms.
//!
//! A line that looks like a change but belongs to no part is an error, since skipping it would
//! apply half of what was meant.

mod blocks;
mod body;
mod envelope;
mod headers;
mod names;
mod prose;
mod reader;

use self::reader::{Reader, fence, fence_title};
use super::section::{Action, End, Section, Writer};
use super::{CUT_OFF, excerpt};

pub fn parse<'a>(text: &'a str, only_path: Option<&str>) -> Result<Vec<Section<'a>>, String> {
    let parser = Parser {
        reader: Reader::new(text)?,
        only_path,
        sections: Vec::new(),
        prose_start: 0,
        bullets_are_prose: true,
        first_stray: None,
    };
    let mut sections = parser.sections()?;
    if sections.is_empty() {
        return Err(
            "the patch has no hunks; send a unified diff, with `@@` at the start of a line".into(),
        );
    }
    if let Some(path) = only_path {
        aim_at(path, &mut sections)?;
    }
    for section in &mut sections {
        complete(section)?;
    }
    Ok(sections)
}

fn aim_at(path: &str, sections: &mut [Section]) -> Result<(), String> {
    let mut named = sections.iter().map(|section| &section.path).filter(|name| !name.is_empty());
    if named.next().is_some_and(|first| named.any(|other| other != first)) {
        return Err(
            "the patch is for several files, but one path was given; leave the path out".into()
        );
    }
    for section in sections {
        if matches!(section.action, Action::Rename(_) | Action::Copy(_)) {
            return Err("a patch that renames or copies takes no path beside it".into());
        }
        section.path = path.into();
        section.compared = None;
    }
    Ok(())
}

/// Draws the conclusions that need all of a section's hunks.
fn complete(section: &mut Section) -> Result<(), String> {
    if section.path.is_empty() || section.path == names::NULL {
        return Err(match section.writer {
            Writer::Block => "a SEARCH block names no file; put the path alone on the line before it",
            _ => "the patch names no file; start it with `--- a/PATH` and `+++ b/PATH`, or give the path",
        }
        .into());
    }
    let path = excerpt(&section.path);
    let is_new = section.action == Action::Create
        || section.starts_from_nothing()
        || (section.writer == Writer::Envelope && matches!(section.action, Action::Rename(_)));
    if is_new && !section.is_by_program() && names::has_remark(&section.path) {
        return Err(format!("{path}: this seems to be more than a name; give the path alone"));
    }
    if section.hunks.is_empty() && section.action == Action::Modify && section.executable.is_none()
    {
        let cause = if section.end.is_some() { "; it may have been cut off" } else { "" };
        return Err(format!("{path}: the patch has no hunks for this file{cause}"));
    }
    if section.hunks.is_empty() && section.promises_hunks {
        return Err(format!("{path}: {CUT_OFF}: its header announces hunks, and none follow"));
    }
    if let (Writer::Diff { is_absent: true, .. }, [hunk]) = (section.writer, &section.hunks[..])
        && hunk.counts.is_some_and(|(_, new)| new == 0)
    {
        section.action = Action::Delete;
    }
    Ok(())
}

struct Parser<'a, 'p> {
    reader: Reader<'a>,
    only_path: Option<&'p str>,
    sections: Vec<Section<'a>>,
    /// The line after the last that belonged to a section.
    prose_start: usize,
    /// Whether the last hunk is known to be over, so that `- text` is a list item.
    bullets_are_prose: bool,
    /// A change before the first header is prose, unless there turns out to be no header.
    first_stray: Option<String>,
}

impl<'a> Parser<'a, '_> {
    fn sections(mut self) -> Result<Vec<Section<'a>>, String> {
        while let Some(line) = self.reader.line() {
            let start = self.reader.at;
            if self.read_part(line)? {
                self.prose_start = self.reader.at;
            } else {
                self.skip_prose(line)?;
            }
            if self.reader.at == start {
                let reason = "this is neither a line of a hunk nor a header; check its quotes";
                return Err(self.reader.error(reason));
            }
        }
        let last_words =
            self.reader.lines_since(self.prose_start).rfind(|line| !line.trim().is_empty());
        let reader = &self.reader;
        let ends_in_block = self.sections.last().is_some_and(|last| last.writer == Writer::Block);
        if ends_in_block && last_words.is_some_and(blocks::is_bare_path) {
            return Err(format!("{CUT_OFF}: it ends in a path that has no block"));
        }
        let opens_fence = last_words.is_some_and(|line| fence(line).is_some());
        if reader.is_fenced() && !self.sections.is_empty() && (ends_in_block || opens_fence) {
            return Err(format!("{CUT_OFF}: its fence is never closed; send it whole"));
        }
        if let Some(last) = self.sections.last_mut().filter(|last| last.is_unified())
            && reader.skip_empty(self.prose_start) >= reader.at
        {
            last.end =
                Some(End { is_mid_line: reader.ends_mid_line, is_fenced: reader.is_fenced() });
        }
        Ok(self.sections)
    }

    /// Reads the header, hunk or block that starts with `line`, and says whether there was one.
    fn read_part(&mut self, line: &'a str) -> Result<bool, String> {
        let reader = &mut self.reader;
        let awaits_hunk = self
            .sections
            .last()
            .is_some_and(|last| last.is_unified() && last.has_names && last.hunks.is_empty());
        if envelope::starts_file(line) {
            self.sections.extend(envelope::read(reader)?);
            self.bullets_are_prose = true;
        } else if blocks::starts_block(line) {
            let block = blocks::read(reader, self.prose_start, self.sections.last())?;
            self.sections.push(block);
            self.bullets_are_prose = true;
        } else if let Some(section) =
            headers::read(reader, self.sections.is_empty(), self.only_path.is_some())?
        {
            self.sections.push(section);
        } else if line.starts_with("@@") || (awaits_hunk && body::is_signed(line)) {
            self.read_hunk()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn read_hunk(&mut self) -> Result<(), String> {
        if !self.sections.last().is_some_and(Section::is_unified) {
            if let Some(error) = self.first_stray.take() {
                return Err(error);
            }
            self.sections.push(Section::default());
        }
        let last = self.sections.len() - 1;
        let is_remark = |line: &str| match fence(line) {
            Some(_) => fence_title(line).is_some(),
            None => !line.trim().is_empty(),
        };
        if self.only_path.is_none()
            && !self.sections[last].hunks.is_empty()
            && self.reader.lines_since(self.prose_start).any(is_remark)
        {
            let reason = "after a remark this hunk may be for another file; \
                          put `--- a/PATH` and `+++ b/PATH` before it";
            return Err(self.reader.error(reason));
        }
        let section = &mut self.sections[last];
        let mut hunk = body::read(&mut self.reader)?;
        let is_document = prose::is_document(self.only_path.unwrap_or(&section.path));
        self.bullets_are_prose = prose::check_end(&self.reader, &mut hunk, is_document)?;
        if hunk.last_signed().is_some() || hunk.counts.is_some_and(|counts| counts != (0, 0)) {
            section.hunks.push(hunk);
        }
        Ok(())
    }

    fn skip_prose(&mut self, line: &str) -> Result<(), String> {
        let reader = &mut self.reader;
        let is_lone_header = line.starts_with("--- ")
            && line.trim_end() != "--- /dev/null"
            && self.sections.last().is_none_or(|last| last.hunks.is_empty());
        let is_markup = line.starts_with("- ") || line.trim_end().bytes().all(|byte| byte == b'-');
        if !self.sections.is_empty() && reader.ends_in_header() {
            return Err(reader.error(&format!("{CUT_OFF} in a header")));
        }
        if line.starts_with(['+', '-']) && !(is_markup && self.bullets_are_prose) && !is_lone_header
        {
            let error = reader
                .error("this change is in no hunk; lines of a hunk start with a space, `-` or `+`");
            if !self.sections.is_empty() {
                return Err(error);
            }
            self.first_stray.get_or_insert(error);
        }
        if let Some(problem) = prose::lost_change(line) {
            return Err(reader.error(problem));
        }
        reader.skip_line();
        Ok(())
    }
}
