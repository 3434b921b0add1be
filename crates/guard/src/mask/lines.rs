//! Files with a setting on each line: `.env`, shell, INI, TOML, YAML and the package managers'.

use std::collections::BTreeSet;

use super::setting::{self, Name};
use super::value::{Key, is_reference};
use super::words::{is_digits, is_plain, listed};
use super::{Format, STAND_IN, Syntax, brackets, comment, first_line, indent, url};

/// Commands of direnv and the shell whose arguments are names and paths.
const DIRENV: &str = "use use_flake use_nix layout dotenv dotenv_if_exists source_env \
    source_env_if_exists source_up source_up_if_exists PATH_add PATH_rm path_add MANPATH_add \
    watch_file watch_dir strict_env unstrict_env env_vars_required direnv_version load_prefix \
    nix_direnv_manual_reload source . unset";
const DIRENV_LINES: [&str; 4] = [
    "set -e",
    "set -euo pipefail",
    "eval \"$(lorri direnv)\"",
    "eval \"$(devbox generate direnv --print-envrc)\"",
];

/// A key that the next lines may belong to.
struct Parent<'a> {
    column: usize,
    key: Key<'a>,
}

struct Masker<'a> {
    format: Format,
    public_lines: BTreeSet<&'a str>,
    public_settings: BTreeSet<(&'a str, &'a str)>,
    parents: Vec<Parent<'a>>,
    /// What is still to be read.
    rest: &'a str,
    out: String,
}

pub fn mask(text: &str, format: Format, template: &str) -> String {
    let mut masker = Masker {
        format,
        public_lines: BTreeSet::new(),
        public_settings: BTreeSet::new(),
        parents: Vec::new(),
        rest: text,
        out: String::new(),
    };
    masker.learn(template);
    // Where the last PEM block ends, counted from the end of the file.
    let last_pem = text.rfind("-----END").map_or(usize::MAX, |at| text.len() - at);
    let mut is_in_pem = false;
    while !masker.rest.is_empty() {
        let before = masker.rest;
        let column = indent(before);
        masker.keep(column);
        if is_in_pem && !first_line(masker.rest).is_empty() {
            masker.replace_line("# ");
        } else {
            masker.line(column);
        }
        let read = &before[..before.len() - masker.rest.len()];
        if let Some(at) = read.rfind("-----BEGIN").max(read.rfind("-----END")) {
            is_in_pem = read[at..].starts_with("-----BEGIN") && masker.rest.len() >= last_pem;
        }
        masker.keep(masker.rest.len().min(1));
    }
    masker.out
}

impl<'a> Masker<'a> {
    /// Only a key's first value counts, or a command could leave many guesses there for its next run.
    fn learn(&mut self, mut template: &'a str) {
        let mut keys = BTreeSet::new();
        while !template.is_empty() {
            let line = first_line(template);
            let name = setting::name(line, self.format);
            if name.as_ref().is_none_or(|name| keys.insert(name.text)) {
                self.public_lines.insert(line.trim_ascii());
                if let Some(name) = name {
                    let value = setting::value(&template[name.value_at..], false, true);
                    self.public_settings.insert((name.text, value.text));
                }
            }
            template = template[line.len()..].trim_ascii_start();
        }
    }

    fn keep(&mut self, length: usize) {
        self.replace(length, &self.rest[..length]);
    }

    fn replace(&mut self, length: usize, with: &str) {
        self.out += with;
        self.rest = &self.rest[length..];
    }

    fn replace_line(&mut self, prefix: &str) {
        self.replace(first_line(self.rest).len(), &format!("{prefix}{STAND_IN}"));
    }

    /// Reads to the end of the line, or of the last line of its value.
    fn line(&mut self, mut column: usize) {
        let (syntax, mut line) = (self.format.syntax, first_line(self.rest));
        let has_semicolons = matches!(syntax, Syntax::Env | Syntax::Ini | Syntax::Npm);
        if line.is_empty() || line.starts_with('#') || (has_semicolons && line.starts_with(';')) {
            return self.comment();
        }
        let mut item_column = None;
        while syntax == Syntax::Yaml && (line == "-" || line.starts_with("- ")) {
            let length = 1 + indent(&line[1..]);
            self.keep(length);
            (item_column, column, line) = (Some(column), column + length, &line[length..]);
        }
        // A list may start in the column of its key.
        let depth = item_column.map_or(column, |column| column + 1);
        let above = self.parents.partition_point(|parent| parent.column < depth);
        let top = Key::new("", self.format.is_tool);
        let parent = self.parents[..above].last().map_or(top, |parent| parent.key);

        if syntax == Syntax::Ini && above > 0 {
            self.value(parent, None);
        } else if syntax == Syntax::Urls {
            let masked = url::mask(line, true).unwrap_or(format!("# {STAND_IN}"));
            self.replace(line.len(), &masked);
        } else if let Some(name) = setting::name(line, self.format) {
            self.parents.truncate(above);
            self.setting(&name, parent, column);
        } else if item_column.is_some() {
            self.parents.truncate(above);
            self.value(parent, item_column);
        } else if let Some(length) = self.harmless_part(line) {
            self.parents.truncate(above);
            self.keep(length);
            self.comment();
        } else if syntax == Syntax::Yaml && above > 0 {
            self.value(Key { is_secret: true, ..parent }, None);
        } else {
            self.replace_line("# ");
        }
    }

    /// The length before its comment of a line that is no setting, if it may stay.
    fn harmless_part(&self, line: &str) -> Option<usize> {
        let code = line.split(" #").next().unwrap_or(line).trim_ascii_end();
        let stays = match self.format.syntax {
            Syntax::Shell => {
                let (command, arguments) = code.split_once(' ').unwrap_or((code, ""));
                let takes_names = listed(DIRENV, command) || command == "export";
                (takes_names && is_plain(arguments, " _-./~${}\"'#+"))
                    || DIRENV_LINES.contains(&code)
            }
            Syntax::Yaml => code == "---" || code == "...",
            _ => code.starts_with('[') && code.ends_with(']') && is_plain(code, "[] _-.:/\""),
        };
        (stays || self.public_lines.contains(code)).then_some(code.len())
    }

    fn setting(&mut self, name: &Name<'a>, parent: Key<'a>, column: usize) {
        self.keep(name.start);
        if self.format.is_tool && setting::is_registry(name.text) {
            self.replace(name.text.len(), &mask_registry(name.text));
        } else {
            self.keep(name.text.len());
        }
        self.keep(name.value_at - name.start - name.text.len());
        let key = parent.child(name.text);
        if matches!(self.format.syntax, Syntax::Yaml | Syntax::Ini) {
            self.parents.push(Parent { column, key });
        }
        self.value(key, Some(column));
    }

    /// In YAML, the lines to the right of `column` go on with the value.
    fn value(&mut self, key: Key<'a>, column: Option<usize>) {
        let syntax = self.format.syntax;
        let is_typed = matches!(syntax, Syntax::Yaml | Syntax::Toml);
        if is_typed && self.rest.starts_with(['[', '{']) {
            // Without an end, there is no telling which of the later lines belong to it.
            let (masked, length) = brackets::mask(self.rest, key, syntax)
                .unwrap_or((format!("\"{STAND_IN}\""), self.rest.trim_ascii_end().len()));
            self.replace(length, &masked);
            return self.comment();
        }
        let follows_blank = self.out.ends_with([' ', '\t']);
        let mut value = setting::value(self.rest, key.is_secret, follows_blank);
        if let Some(column) = column.filter(|_| syntax == Syntax::Yaml && value.length > 0) {
            // An anchor or an alias is a name, not a value.
            if self.rest.starts_with(['&', '*']) && is_plain(&value.text[1..], "_-") {
                value.text = "";
            } else if let Some(end) = continuation(self.rest, value.length, column, value.text) {
                let text = &self.rest[..end];
                let inner = text.trim_start_matches(['|', '>', '-', '+']).trim_ascii();
                let text = if is_reference(inner) { inner } else { text };
                value = setting::Value { quote: "", text, length: end };
            }
        }
        let is_public = self.public_settings.contains(&(key.name, value.text));
        match key.replacement(value.text).filter(|_| !is_public) {
            None => self.keep(value.length),
            Some(_) if is_typed && value.quote.is_empty() && is_digits(value.text) => {
                self.replace(value.length, "0");
            }
            Some(masked) => {
                let quote = match (syntax, value.quote) {
                    (Syntax::Toml, "") | (Syntax::Shell, "`") => "\"",
                    (_, quote) => quote,
                };
                self.replace(value.length, &format!("{quote}{masked}{quote}"));
            }
        }
        self.comment();
    }

    /// The rest of the line. What is no comment is dropped.
    fn comment(&mut self) {
        let line = first_line(self.rest);
        let text = line.trim_ascii();
        if text.is_empty() || self.public_lines.contains(text) {
            self.keep(line.len());
        } else if text.starts_with(['#', ';']) {
            self.replace(line.len(), &comment::mask(line));
        } else {
            self.replace(line.len(), "");
        }
    }
}

/// The end of the last line that goes on with the YAML value `text`, which ends at `from`.
fn continuation(rest: &str, from: usize, column: usize, text: &str) -> Option<usize> {
    let is_block = text.starts_with(['|', '>']);
    let (mut at, mut end) = (from + first_line(&rest[from..]).len(), None);
    while at < rest.len() {
        let line = first_line(&rest[at + 1..]);
        at += 1 + line.len();
        let text = line.trim_ascii();
        if text.is_empty() {
            continue;
        }
        if indent(line) <= column || (text.starts_with('#') && !is_block) {
            break;
        }
        end = Some(at);
    }
    end
}

/// A key such as `//host/path/:_authToken`.
fn mask_registry(key: &str) -> String {
    if let Some(masked) = url::mask(key, true) {
        return masked;
    }
    let (_, rest) = url::split_login(key.trim_start_matches('/'));
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let slashes = &key[..key.len() - key.trim_start_matches('/').len()];
    format!("{slashes}{host}{}", url::mask_segments(path))
}
