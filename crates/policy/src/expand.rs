//! `~`, `$VAR`, `${VAR}` and `${VAR:-fallback}` in paths. `$$` is a dollar sign.

use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpandError {
    /// An empty variable counts as unset, or `$EMPTY/` would grant the root directory.
    #[error("the variable {0} is not set")]
    Unset(String),
    #[error("{0}")]
    Syntax(&'static str),
}

pub fn expand(text: &str) -> Result<PathBuf, ExpandError> {
    if text.is_empty() || text.contains('\0') {
        return Err(ExpandError::Syntax("a path cannot be empty or hold a NUL character"));
    }
    expand_with(text, &|name| std::env::var_os(name)).map(PathBuf::from)
}

pub fn expand_with(
    text: &str,
    lookup: &dyn Fn(&str) -> Option<OsString>,
) -> Result<OsString, ExpandError> {
    let value = |name: &str| {
        lookup(name).filter(|value| !value.is_empty()).ok_or(ExpandError::Unset(name.into()))
    };
    let (mut expanded, mut rest) = match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => (value("HOME")?, rest),
        Some(_) => {
            return Err(ExpandError::Syntax(
                "`~name` is not supported; write the directory in full",
            ));
        }
        None => (OsString::new(), text),
    };
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push(before);
        if let Some(after) = after.strip_prefix('$') {
            expanded.push("$");
            rest = after;
        } else if let Some(after) = after.strip_prefix('{') {
            let inner;
            (inner, rest) =
                after.split_once('}').ok_or(ExpandError::Syntax("`${` lacks its `}`"))?;
            expanded.push(match inner.split_once(":-") {
                Some((name, fallback)) => value(name).or_else(|_| expand_with(fallback, lookup))?,
                None => value(inner)?,
            });
        } else {
            let name;
            let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            (name, rest) = after.split_at(end.unwrap_or(after.len()));
            if name.is_empty() {
                return Err(ExpandError::Syntax(
                    "`$` starts a variable; write `$$` for the character itself",
                ));
            }
            expanded.push(value(name)?);
        }
    }
    expanded.push(rest);
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<OsString, ExpandError> {
        expand_with(text, &|name| match name {
            "HOME" => Some("/h".into()),
            "EMPTY" => Some("".into()),
            _ => None,
        })
    }

    #[test]
    fn expands_home_and_variables() {
        for (text, expected) in
            [("~", "/h"), ("$HOME/a~", "/h/a~"), ("${HOME}x$$", "/hx$"), ("${NO:-~/c}/d", "/h/c/d")]
        {
            assert_eq!(expanded(text), Ok(expected.into()));
        }
    }

    #[test]
    fn an_empty_variable_never_becomes_the_root_directory() {
        assert_eq!(expanded("$EMPTY/"), Err(ExpandError::Unset("EMPTY".into())));
    }
}
