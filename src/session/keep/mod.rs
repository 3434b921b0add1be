//! Keeps what the command wrote beside its workspace, which would otherwise end with the run.
//!
//! Init does it after the last process has ended, so it also happens if the supervisor is killed.

mod find;
mod shelf;
mod tree;

use std::cell::Cell;
use std::io::{self, PipeReader, PipeWriter, Read, Write};

use rustix::pipe::{PipeFlags, pipe_with};
use sandbox_confine::Spec;
use sandbox_policy::Plan;
use serde::{Deserialize, Serialize};

use self::find::Stray;
use self::shelf::Shelf;
use crate::text::{plain_path, say};

/// How many entries a line names, and how many the status file does.
const MAX_NAMED: usize = 8;
const MAX_LISTED: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kept {
    /// Where the command wrote it.
    pub path: String,
    /// Where it is now.
    pub at: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Report {
    kept: Vec<Kept>,
    lines: Vec<String>,
}

/// Made before init is forked, so that each side has one.
pub struct Keeper {
    /// Best first.
    shelves: Vec<Shelf>,
    reader: Cell<Option<PipeReader>>,
    writer: PipeWriter,
}

impl Keeper {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let reader = Cell::new(Some(reader.into()));
        Ok(Self { shelves: Shelf::all(), reader, writer: writer.into() })
    }

    /// In init. Nothing else may be changing the sandbox's files.
    pub fn keep(&self, plan: &Plan, spec: &Spec, is_awaited: bool) {
        let report = self.shelve(plan, spec);
        if report.lines.is_empty() {
            return;
        }
        // Without our own reader, the write fails if the supervisor has died meanwhile.
        drop(self.reader.take());
        let message = serde_json::to_vec(&report).unwrap_or_default();
        if !is_awaited || (&self.writer).write_all(&message).is_err() {
            report.lines.iter().for_each(say);
        }
    }

    /// In the supervisor, once init has ended and the terminal is the user's again.
    pub fn tell(&self) -> Vec<Kept> {
        let mut message = Vec::new();
        if let Some(mut reader) = self.reader.take() {
            // This ends with `WouldBlock`, and keeps what was read.
            let _ = reader.read_to_end(&mut message);
        }
        let report: Report = serde_json::from_slice(&message).unwrap_or_default();
        report.lines.iter().for_each(say);
        report.kept
    }

    fn shelve(&self, plan: &Plan, spec: &Spec) -> Report {
        let mut report = Report::default();
        let mut strays = Vec::new();
        for found in find::strays(plan, spec) {
            match found {
                Ok(stray) => strays.push(stray),
                Err(error) => report.lines.push(format!("cannot look for files to keep: {error}")),
            }
        }
        let mut failure = io::Error::other("no directory can hold it");
        for shelf in &self.shelves {
            if strays.is_empty() {
                break;
            }
            match shelf.take(&mut strays, &mut failure) {
                Ok((_, taken)) if taken.is_empty() => {}
                Ok((directory, taken)) => {
                    for stray in taken.iter().take(MAX_LISTED - report.kept.len()) {
                        let at = plain_path(directory.join(stray.on_shelf()));
                        report.kept.push(Kept { path: plain_path(stray.path()), at });
                    }
                    let (names, directory) = (names(plan, &taken), plain_path(directory));
                    report.lines.push(format!(
                        "written outside the workspace, and kept in {directory}: {names}"
                    ));
                }
                Err(error) => failure = error,
            }
        }
        if !strays.is_empty() {
            let names = names(plan, &strays);
            report.lines.push(format!(
                "written outside the workspace, and lost, as it cannot be kept ({failure}): {names}"
            ));
        }
        report
    }
}

fn names(plan: &Plan, strays: &[Stray]) -> String {
    let mut names = Vec::new();
    for path in strays.iter().take(MAX_NAMED).map(Stray::path) {
        names.push(match path.strip_prefix(plan.home()) {
            Ok(rest) => format!("~/{}", plain_path(rest)),
            Err(_) => plain_path(path),
        });
    }
    match strays.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
