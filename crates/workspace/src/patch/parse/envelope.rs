//! The form between `*** Begin Patch` and `*** End Patch`.

use super::reader::Reader;
use super::{body, names};
use crate::patch::CUT_OFF;
use crate::patch::section::{Action, Section, Writer};

const END: &str = "*** End Patch";

pub fn starts_file(line: &str) -> bool {
    file_header(line).is_some()
}

fn file_header(line: &str) -> Option<(Action, &str)> {
    let (verb, path) = line.strip_prefix("*** ")?.split_once(" File:")?;
    let action = match verb {
        "Add" => Action::Create,
        "Update" => Action::Modify,
        "Delete" => Action::DeleteUnseen,
        _ => return None,
    };
    Some((action, path.trim()))
}

/// Reads from the header of the first file to the envelope's end.
pub fn read<'a>(reader: &mut Reader<'a>) -> Result<Vec<Section<'a>>, String> {
    let mut sections = Vec::new();
    while let Some((action, path)) = reader.line().and_then(file_header) {
        let path = names::normal(path);
        let mut section = Section { path, action, writer: Writer::Envelope, ..Section::default() };
        reader.at += 1;
        read_file(reader, &mut section)?;
        sections.push(section);
    }
    if reader.line().is_some_and(|line| line.trim_end() == END) {
        reader.at += 1;
        return Ok(sections);
    }
    let mut rest = (reader.at..).map_while(|at| reader.line_at(at));
    if rest.any(|line| line.trim_end() == END) {
        return Err(reader.error("every line of a hunk must start with a space, `-` or `+`"));
    }
    Err(format!("{CUT_OFF}: it has no `{END}`"))
}

fn read_file<'a>(reader: &mut Reader<'a>, section: &mut Section<'a>) -> Result<(), String> {
    while let Some(line) = reader.line() {
        if let Some(to) = line.strip_prefix("*** Move to:") {
            if section.action != Action::Modify {
                return Err(reader.error("a move belongs under `*** Update File`, once"));
            }
            let from = std::mem::replace(&mut section.path, names::normal(to.trim()));
            section.action = Action::Rename(from);
        } else if line.trim_end() == "*** End of File" {
            if let Some(hunk) = section.hunks.last_mut() {
                hunk.ends_file = true;
            }
        } else if line.starts_with("@@") || body::is_signed(line) || line.is_empty() {
            let start = reader.at;
            let hunk = body::read(reader)?;
            if reader.at == start {
                return Err(reader.error("`*** Begin Patch` takes no `---` and `+++` lines"));
            }
            if hunk.last_signed().is_some() {
                section.hunks.push(hunk);
            }
            continue;
        } else {
            break;
        }
        reader.at += 1;
    }
    if section.action == Action::DeleteUnseen && !section.hunks.is_empty() {
        section.action = Action::Delete;
    }
    Ok(())
}
