//! Results in TinyFS's words. Names are always escaped; contents only on a terminal.

use std::io::{self, IsTerminal as _, Write};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::verb::Verb;
use crate::ask::terminal::colour;
use crate::audit::Record;
use crate::rpc::{Content, Failure};
use crate::text::{plain, plain_json, plain_lines, plain_path};
use crate::workspace::{Entry, EntryType};

/// Unbuffered, and ends the process as other tools do once its reader has gone.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match rustix::io::write(io::stdout(), bytes) {
            Err(rustix::io::Errno::PIPE) => std::process::exit(128 + libc::SIGPIPE),
            written => Ok(written?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn result(verb: &Verb, mut result: Value, as_json: bool) -> Result<String, Failure> {
    let line = |text: String| plain(text) + "\n";
    Ok(match verb {
        Verb::List { .. } if as_json => plain_json(&result["entries"]),
        Verb::History if as_json => plain_json(&result["records"]),
        _ if as_json => plain_json(&result),
        Verb::Read { .. } => {
            let text = plain_lines(parse::<Content>(result)?.into_bytes()?);
            if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" }
        }
        Verb::Write(text) => line(format!("Successfully wrote to {}", text.path)),
        Verb::Append(text) => line(format!("Successfully appended to {}", text.path)),
        Verb::Patch { .. } => {
            let files: Vec<String> = parse(result["files"].take())?;
            files.iter().map(|file| line(format!("Successfully patched {file}"))).collect()
        }
        Verb::List { path } => {
            let mut entries: Vec<Entry> = parse(result["entries"].take())?;
            entries.sort_by_key(|entry| entry.kind != EntryType::Directory);
            line(format!("Contents of {path}:")) + &entries.iter().map(row).collect::<String>()
        }
        Verb::Info { path } => line(format!("Information for {path}:")) + &info(&parse(result)?),
        Verb::Exists { path, kind } => {
            let verdict = if result["exists"] == true { "exists" } else { "does not exist" };
            line(format!("The {} {path} {verdict}.", kind.as_deref().unwrap_or("path")))
        }
        Verb::Mkdir { path } => line(format!("Successfully created directory {path}")),
        Verb::Copy { source, destination } => {
            line(format!("Successfully copied {source} to {destination}"))
        }
        Verb::Move { source, destination } => {
            line(format!("Successfully moved {source} to {destination}"))
        }
        Verb::Delete { path, .. } => line(format!("Successfully deleted {path}")),
        Verb::Diff { .. } => match parse::<String>(result["diff"].take())? {
            diff if io::stdout().is_terminal() => plain_lines(diff).lines().map(colour).collect(),
            diff => diff,
        },
        Verb::History => {
            parse::<Vec<Record>>(result["records"].take())?.iter().map(event).map(line).collect()
        }
    })
}

fn parse<T: DeserializeOwned>(value: Value) -> io::Result<T> {
    Ok(serde_json::from_value(value)?)
}

fn row(entry: &Entry) -> String {
    let name = plain_path(&entry.name);
    match (entry.kind, entry.size) {
        (EntryType::Directory, _) => format!("📁 {name}/\n"),
        (_, Some(size)) => format!("📄 {name} ({size} bytes)\n"),
        (kind, None) => format!("📄 {name} ({kind})\n"),
    }
}

fn info(entry: &Entry) -> String {
    let size = entry.size.map(|size| format!("  Size: {size} bytes\n")).unwrap_or_default();
    let modified = humantime::format_rfc3339_seconds(entry.modified).to_string();
    let modified = modified.replace('T', " ").replace('Z', " UTC");
    let (name, kind) = (plain_path(&entry.name), entry.kind);
    format!("  Name: {name}\n  Type: {kind:?}\n{size}  Modified: {modified}\n")
}

fn event(record: &Record) -> String {
    let subjects = [&record.path, &record.destination, &record.command, &record.host];
    let subjects: Vec<_> = subjects.into_iter().flatten().map(String::as_str).collect();
    let outcome = record.error.as_deref().unwrap_or(if record.success { "ok" } else { "failed" });
    let time = humantime::format_rfc3339_seconds(record.time);
    format!("{time} {} {}: {outcome}", record.action, subjects.join(" -> "))
}
