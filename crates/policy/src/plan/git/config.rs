//! Reads git's configuration files. We never run git outside a sandbox, so we cannot ask it.

use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use super::inspect::read_if_present;
use crate::Error;
use crate::plan::planner::MAX_SETTINGS;

#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// In lower case, as is `key`.
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    pub value: String,
}

/// The settings of one file, without those of the files that it includes.
#[derive(Default)]
pub struct Config(pub Vec<Setting>);

type Text<'a> = Peekable<Chars<'a>>;

impl Config {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self::parse(&read_if_present(path, MAX_SETTINGS)?))
    }

    pub fn parse(text: &str) -> Self {
        let text = text.replace("\r\n", "\n");
        let mut text = text.chars().peekable();
        let (mut settings, mut section, mut subsection) = (Vec::new(), String::new(), None);
        while let Some(&next) = text.peek() {
            if next.is_ascii_alphabetic() {
                let key = name(&mut text);
                // A key alone means yes.
                let value = value(&mut text).unwrap_or("true".into());
                let (section, subsection) = (section.clone(), subsection.clone());
                settings.push(Setting { section, subsection, key, value });
                continue;
            }
            match text.next() {
                Some('[') => (section, subsection) = (name(&mut text), quoted_name(&mut text)),
                Some('#' | ';') => skip_line(&mut text),
                _ => {}
            }
        }
        Self(settings)
    }

    pub fn get(&self, section: &str, key: &str) -> Option<&str> {
        self.0.iter().rfind(|setting| setting.is(section, key)).map(|setting| &*setting.value)
    }
}

impl Setting {
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.key == key
    }

    pub fn is_include(&self) -> bool {
        matches!(&*self.section, "include" | "includeif") && self.key == "path"
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let escape =
            |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let subsection = self.subsection.as_deref().map(|name| format!(" \"{}\"", escape(name)));
        let Self { section, key, value, .. } = self;
        writeln!(
            f,
            "[{section}{}]\n\t{key} = \"{}\"",
            subsection.unwrap_or_default(),
            escape(value)
        )
    }
}

fn name(text: &mut Text) -> String {
    let letters = std::iter::from_fn(|| text.next_if(|c| c.is_alphanumeric() || "-.".contains(*c)));
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

fn quoted_name(text: &mut Text) -> Option<String> {
    text.find(|c| "\"]\n".contains(*c)).filter(|&c| c == '"')?;
    let next = || match text.next()? {
        '"' | '\n' => None,
        '\\' => text.next(),
        c => Some(c),
    };
    Some(std::iter::from_fn(next).collect())
}

fn value(text: &mut Text) -> Option<String> {
    while text.next_if(|c| " \t".contains(*c)).is_some() {}
    text.next_if_eq(&'=')?;
    // Blanks count only inside quotes, or once something follows them.
    let (mut value, mut blanks, mut quoted) = (String::new(), String::new(), false);
    while let Some(c) = text.next().filter(|&c| c != '\n') {
        match c {
            '#' | ';' if !quoted => {
                skip_line(text);
                break;
            }
            ' ' | '\t' if !quoted && value.is_empty() => {}
            ' ' | '\t' if !quoted => blanks.push(c),
            _ => {
                value += &std::mem::take(&mut blanks);
                match c {
                    '"' => quoted = !quoted,
                    '\\' => value.extend(text.next().and_then(unescaped)),
                    _ => value.push(c),
                }
            }
        }
    }
    Some(value)
}

fn unescaped(c: char) -> Option<char> {
    match c {
        '\n' => None,
        'n' => Some('\n'),
        't' => Some('\t'),
        'b' => Some('\x08'),
        _ => Some(c),
    }
}

fn skip_line(text: &mut Text) {
    text.find(|&c| c == '\n');
}
