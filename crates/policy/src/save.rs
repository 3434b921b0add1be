//! Writes a grant into the user's policy file, and leaves the rest of it as it was.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use sandbox_log::text::plain_path;
use sandbox_sys::replace::replace;
use toml_edit::{Array, DocumentMut, Item, Value};

use crate::load::read;
use crate::{Error, Policy, WORKSPACE_POLICY, dirs, trust};

/// One more entry for the list `key` in `table`.
pub struct Addition {
    table: &'static str,
    key: &'static str,
    value: String,
}

impl Addition {
    pub fn of_network(key: &'static str, value: impl Display) -> Self {
        Self { table: "network", key, value: value.to_string() }
    }

    pub fn of_path(key: &'static str, path: &Path) -> Result<Self, Error> {
        let in_home =
            dirs::home().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
        let text = in_home.as_deref().unwrap_or(path).to_str().ok_or_else(|| {
            Error::new(format!("a policy cannot hold {}, which is not UTF-8", plain_path(path)))
        })?;
        Ok(Self { table: "filesystem", key, value: text.replace('$', "$$") })
    }
}

/// Where a run saves to.
#[derive(Debug, Clone)]
pub enum Target {
    /// The last file that `--policy` named.
    Named(PathBuf),
    /// The directory whose own policy applies, or would.
    Workspace(PathBuf),
}

/// Whether there is a file that [`add`] may change.
pub fn check(policy: &Policy) -> Result<(), Error> {
    open(policy).map(drop)
}

/// The workspace's own policy stays trusted. Returns the file.
pub fn add(policy: &Policy, additions: &[Addition]) -> Result<PathBuf, Error> {
    let (path, before, trusted) = open(policy)?;
    let name = plain_path(&path);
    let after = with(&before, additions).map_err(|why| Error::new(format!("{name}: {why}")))?;
    if let (Some(Target::Workspace(workspace)), Some(trusted)) = (&policy.save_to, &trusted) {
        trust::approve_text(workspace, trusted, &after)?;
    }
    write(&path, &after).map_err(|error| Error::new(format!("cannot write {name}: {error}")))?;
    Ok(path)
}

/// The file and its text, and for the workspace's own all that is trusted with it.
fn open(policy: &Policy) -> Result<(PathBuf, String, Option<Policy>), Error> {
    let workspace = match &policy.save_to {
        Some(Target::Workspace(workspace)) => workspace,
        Some(Target::Named(path)) if path.is_file() => {
            return Ok((path.clone(), read(path, false)?.text, None));
        }
        _ => {
            return Err(Error::new(
                "there is no file to save to, since --policy named none; write a policy that \
                 extends those, and name that",
            ));
        }
    };
    let path = workspace.join(WORKSPACE_POLICY);
    // A change by the command must not gain the user's trust this way.
    let mut trusted = Policy::base()?;
    trusted.add_trusted(workspace)?;
    if !trusted.notices.is_empty() {
        return Err(Error::new(format!(
            "{} has changed since you trusted it. Read it, run `sandbox policy trust`, and save again",
            plain_path(&path)
        )));
    }
    let own = trusted.sources.last().filter(|source| !source.is_builtin());
    Ok((path, own.map(|source| source.text.clone()).unwrap_or_default(), Some(trusted)))
}

fn with(text: &str, additions: &[Addition]) -> Result<String, String> {
    let rest = text.trim_start_matches('\u{feff}');
    let mut document: DocumentMut = rest.parse().map_err(|error| format!("{error}"))?;
    // In a file of nothing but comments they would end up below the new table.
    let mut head = text[..text.len() - rest.len()].to_owned();
    if document.is_empty() && !rest.trim().is_empty() {
        head = format!("{}\n\n", text.trim_end());
        document = DocumentMut::new();
    }
    for Addition { table, key, value } in additions {
        let section = document.entry(table).or_insert_with(toml_edit::table);
        if let Item::Table(section) = section {
            section.set_implicit(false);
        }
        let list = section.as_table_like_mut().and_then(|section| {
            section.entry(key).or_insert(toml_edit::value(Array::new())).as_array_mut()
        });
        push(list.ok_or(format!("{table}.{key} is not a list"))?, value);
    }
    Ok(head + &document.to_string())
}

fn push(list: &mut Array, value: &str) {
    if list.iter().any(|entry| entry.as_str() == Some(value)) {
        return;
    }
    let text = |raw: Option<&toml_edit::RawString>| raw?.as_str().map(String::from);
    let last = list.iter().last().map(|entry| entry.decor().clone()).unwrap_or_default();
    let before = text(last.prefix()).unwrap_or_default();
    let Some((_, indent)) = before.rsplit_once('\n') else { return list.push(value) };
    // One entry to a line. A comment after the last one stays with it.
    let end =
        text(last.suffix()).unwrap_or_default() + &text(Some(list.trailing())).unwrap_or_default();
    let (remark, closing) = end.rsplit_once('\n').unwrap_or((&end, ""));
    if let Some(last) = list.iter_mut().last() {
        last.decor_mut().set_suffix("");
    }
    list.push_formatted(Value::from(value).decorated(format!("{remark}\n{indent}"), ""));
    list.set_trailing(format!("\n{closing}"));
    list.set_trailing_comma(true);
}

/// Keeps the file's mode and line ends. It replaces no link.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let (mut mode, mut text) = (0o644, text.to_owned());
    if let Ok(found) = path.symlink_metadata() {
        if !found.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        mode = found.permissions().mode() & 0o777;
        if crate::plan::read_text(path, 1 << 20)?.contains("\r\n") {
            text = text.replace('\n', "\r\n");
        }
    }
    let (directory, name) = (File::open(path.with_file_name(""))?, path.file_name());
    replace(&directory, name.unwrap_or_default(), text.as_bytes(), Some(Mode::from_raw_mode(mode)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(text: &str) -> String {
        with(text, &[Addition::of_network("allow", "b.test")]).unwrap()
    }

    #[test]
    fn the_entry_is_added_in_the_files_own_style() {
        for (before, after) in [
            ("", "[network]\nallow = [\"b.test\"]\n"),
            ("# Ours\n", "# Ours\n\n[network]\nallow = [\"b.test\"]\n"),
            ("\u{feff}[network] # why\n", "\u{feff}[network] # why\nallow = [\"b.test\"]\n"),
            ("network.allow = ['a'] # a\n", "network.allow = ['a', \"b.test\"] # a\n"),
            ("[network]\nallow = [\"b.test\"]\n", "[network]\nallow = [\"b.test\"]\n"),
            (
                "[network]\nallow = [\n  'a', # first\n]\n",
                "[network]\nallow = [\n  'a', # first\n  \"b.test\",\n]\n",
            ),
            (
                "[network]\nallow = [\n  'a' # first\n]\n",
                "[network]\nallow = [\n  'a', # first\n  \"b.test\",\n]\n",
            ),
            (
                "[network.hosts]\na = '::1'\n",
                "[network]\nallow = [\"b.test\"]\n[network.hosts]\na = '::1'\n",
            ),
        ] {
            assert_eq!(saved(before), after);
        }
    }
}
