//! `sandbox fs shell`

use std::cell::RefCell;
use std::fs::DirBuilder;
use std::io::{self, IsTerminal as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::PathBuf;
use std::rc::Rc;

use clap::{CommandFactory as _, Parser};
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Context, Editor};
use sandbox_policy::dirs;
use serde_json::json;

use super::verb::Verb;
use super::{Files, report};
use crate::rpc::Failure;
use crate::text::{plain, say};

/// File operations in the workspace. Text that is not given is read up to a line with only a dot.
#[derive(Parser)]
#[command(name = "fs", no_binary_name = true, after_help = "Leave with `exit` or Ctrl-D.")]
struct Line {
    /// Print the result as JSON
    #[arg(short, long, global = true)]
    json: bool,
    #[command(subcommand)]
    verb: Verb,
}

type Prompt = Editor<Completer, DefaultHistory>;

pub fn run(files: Files, as_json: bool) -> Result<(), Failure> {
    let files = Rc::new(RefCell::new(files));
    let config = Config::builder().completion_type(CompletionType::List).build();
    let mut prompt = Prompt::with_config(config).map_err(io::Error::other)?;
    prompt.set_helper(Some(Completer(files.clone())));
    // The shell works as well without a history, so errors about it are ignored.
    let history = history_file();
    if let Some(path) = &history {
        let _ = prompt.load_history(path);
    }
    loop {
        let text = match prompt.readline("fs> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            text => text.map_err(io::Error::other)?,
        };
        let _ = prompt.add_history_entry(&text);
        if let Some(path) = &history {
            let _ = prompt.append_history(path);
        }
        let (mut words, rest) = split(text.trim_start_matches('\u{feff}'));
        if rest.is_open {
            say("a quote is not closed");
            continue;
        }
        words.extend(rest.word);
        match without_prefix(words).as_slice() {
            [] => {}
            [word, ..] if word.starts_with('#') => {}
            [word] if word == "exit" || word == "quit" => return Ok(()),
            words => match Line::try_parse_from(words) {
                Ok(Line { json, verb }) => {
                    let json = json || as_json;
                    let mut input = || read_text(&mut prompt);
                    if let Err(failure) = files.borrow_mut().run(&verb, json, &mut input) {
                        report(&failure, json);
                    }
                }
                Err(usage) => usage.print()?,
            },
        }
    }
}

/// Only what is typed at a terminal is kept.
fn history_file() -> Option<PathBuf> {
    if !io::stdin().is_terminal() {
        return None;
    }
    let directory = dirs::state().ok()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&directory).ok()?;
    Some(directory.join("fs-history"))
}

fn read_text(prompt: &mut Prompt) -> io::Result<Vec<u8>> {
    let mut text = String::new();
    loop {
        match prompt.readline("... ") {
            Ok(line) if line != "." => text += &(line + "\n"),
            Ok(_) | Err(ReadlineError::Eof) => return Ok(text.into()),
            Err(error) => return Err(io::Error::other(error)),
        }
    }
}

/// Takes `fs READ x` for `read x`.
fn without_prefix(mut words: Vec<String>) -> Vec<String> {
    if words.first().is_some_and(|word| word == "fs") {
        words.remove(0);
    }
    if let Some(verb) = words.first_mut() {
        verb.make_ascii_lowercase();
    }
    words
}

/// The word that a line ends in the middle of.
#[derive(Default)]
struct Last {
    word: Option<String>,
    start: usize,
    is_open: bool,
}

/// Splits as a shell does, but expands nothing. In double quotes `\n` and `\t` are understood.
fn split(line: &str) -> (Vec<String>, Last) {
    let mut words = Vec::new();
    let mut last = Last::default();
    let mut quote = None;
    let mut chars = line.char_indices();
    while let Some((at, c)) = chars.next() {
        if quote.is_none() && c.is_whitespace() {
            words.extend(last.word.take());
            last.start = at + c.len_utf8();
            continue;
        }
        let word = last.word.get_or_insert_default();
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None | Some('"'), '\\') => match (quote, chars.next().map_or('\\', |(_, c)| c)) {
                (Some(_), 'n') => word.push('\n'),
                (Some(_), 't') => word.push('\t'),
                (None, c) | (_, c @ ('"' | '\\')) => word.push(c),
                (_, c) => word.extend(['\\', c]),
            },
            _ => word.push(c),
        }
    }
    (words, Last { is_open: quote.is_some(), ..last })
}

/// Completes verbs, and paths as the workspace lists them.
struct Completer(Rc<RefCell<Files>>);

impl rustyline::completion::Completer for Completer {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (words, last) = split(&line[..at]);
        let word = last.word.unwrap_or_default();
        let mut names = Vec::new();
        if without_prefix(words).is_empty() {
            names.extend(Line::command().get_subcommands().map(|verb| verb.get_name().to_owned()));
            names.extend(["help".into(), "exit".into()]);
        } else {
            let directory = &word[..word.rfind('/').map_or(0, |slash| slash + 1)];
            let listing = self.0.borrow_mut().client.call("fs.list", json!({ "path": directory }));
            for entry in listing.unwrap_or_default()["entries"].as_array().into_iter().flatten() {
                let slash = if entry["type"] == "directory" { "/" } else { "" };
                if let Some(name) = entry["name"].as_str() {
                    names.push(format!("{directory}{name}{slash}"));
                }
            }
        }
        names.retain(|name| name.starts_with(&word) && plain(name) == *name);
        Ok((last.start, names.iter().map(|name| escaped(name)).collect()))
    }
}

/// `name` as one word for [`split`].
fn escaped(name: &str) -> String {
    let mut word = String::new();
    for c in name.chars() {
        if c.is_whitespace() || matches!(c, '\'' | '"' | '\\') {
            word.push('\\');
        }
        word.push(c);
    }
    word
}

impl rustyline::hint::Hinter for Completer {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completer {}
impl rustyline::validate::Validator for Completer {}
impl rustyline::Helper for Completer {}
