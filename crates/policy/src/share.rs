//! What reaches the host from a held directory or file: the entries of `share`.

use std::fmt;
use std::str::FromStr;

use sandbox_guard::pattern::Patterns;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Share {
    /// `sessions/`: the command gets the host's own directory.
    Directory(String),
    /// `auth.json`, `tmp/*/chats/*.json`: files that are copied both ways.
    Files(String),
    /// `settings.json#/ui/theme`: one value of a JSON file. The name is empty for a held file.
    Key { file: String, pointer: Vec<String> },
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (path, pointer) = match text.split_once("#/") {
            Some((path, pointer)) => (path, Some(pointer)),
            None => (text, None),
        };
        let name = path.strip_suffix('/').unwrap_or(path);
        let is_whole_file = path.is_empty() && pointer.is_some();
        if !is_whole_file && name.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err("write a path inside the held directory, like \"auth.json\"".into());
        }
        if (pointer.is_some() || name != path) && name.contains(['*', '?', '[']) {
            return Err("only whole files can be named by a pattern".into());
        }
        if name.contains("**") {
            return Err("`*` stands for one name, so write it once for each directory".into());
        }
        Ok(match pointer {
            Some(pointer) => Self::Key {
                file: name.into(),
                pointer: pointer.split('/').map(Into::into).collect(),
            },
            None if name != path => Self::Directory(name.into()),
            None => {
                Patterns::new([format!("/{name}")]).map_err(|error| error.to_string())?;
                Self::Files(name.into())
            }
        })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directory(name) => write!(f, "{name}/"),
            Self::Files(pattern) => pattern.fmt(f),
            Self::Key { file, pointer } => write!(f, "{file}#/{}", pointer.join("/")),
        }
    }
}
