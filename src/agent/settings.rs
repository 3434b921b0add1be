//! Lays our JSON settings over those that the user gives by the same option or variable.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;

use sandbox_policy::agent::Briefing;
use sandbox_policy::plan::read_text;
use sandbox_sys::random_name;
use sandbox_sys::replace::replace;
use serde_json::{Map, Value};

use super::files::MAX_FILE;
use super::filled;
use crate::text::{plain, say};

/// The kernel takes no longer argument.
const MAX_ARGUMENT: usize = 128 << 10;

pub fn variables(agent: &Briefing) -> Vec<(&str, String)> {
    let mut variables = Vec::new();
    for (name, ours) in &agent.variables {
        let users = std::env::var_os(name).filter(|value| !value.is_empty());
        variables.extend(combined(name, users.as_deref(), ours).map(|json| (&**name, json)));
    }
    variables
}

/// All the values of the agent's `overrule`.
pub fn together(agent: &Briefing) -> Value {
    let mut all = Map::new().into();
    agent.overrule.values().for_each(|ours| lay_over(&mut all, ours));
    all
}

/// If not `is_needed`, only where the user's own value has other settings than `ours`.
pub fn add_option(name: &str, ours: &Value, is_needed: bool, arguments: &mut Vec<OsString>) {
    let (place, users) = match find(arguments, name) {
        None => (0..0, None),
        Some(at) => match arguments[at].as_bytes().get(name.len() + 1..) {
            Some(joined) => (at..at + 1, Some(OsStr::from_bytes(joined))),
            None if at + 1 < arguments.len() => (at..at + 2, Some(&*arguments[at + 1])),
            // The agent will complain of the missing value.
            None => return,
        },
    };
    let is_harmless = || parsed(users).is_some_and(|mut theirs| !overrule(&mut theirs, ours));
    if !is_needed && is_harmless() {
        return;
    }
    let Some(json) = combined(name, users, ours) else { return };
    // Other users can read arguments, so what was in a file stays in one.
    let value = if users.is_none_or(is_json) { Ok(json.into()) } else { in_file(&json) };
    match value {
        Ok(value) => drop(arguments.splice(place, [name.into(), value])),
        Err(error) => say(format_args!("cannot add to what {} gives: {error}", plain(name))),
    }
}

fn in_file(json: &str) -> io::Result<OsString> {
    let (directory, name) = (std::env::temp_dir(), format!("settings-{}.json", random_name()?));
    replace(&File::open(&directory)?, name.as_ref(), json.as_bytes(), None)?;
    Ok(directory.join(name).into())
}

/// Where the option `name` is last given, alone or as `name=VALUE`.
pub fn find(arguments: &[OsString], name: &str) -> Option<usize> {
    arguments[..end_of_options(arguments)].iter().rposition(|word| {
        matches!(word.as_bytes().strip_prefix(name.as_bytes()), Some([] | [b'=', ..]))
    })
}

pub fn end_of_options(arguments: &[OsString]) -> usize {
    arguments.iter().position(|word| word == "--").unwrap_or(arguments.len())
}

/// Gives the keys that `theirs` has our values, and says whether that changed any.
pub fn overrule(theirs: &mut Value, ours: &Value) -> bool {
    let Some(ours) = ours.as_object() else {
        return std::mem::replace(theirs, ours.clone()) != *ours;
    };
    let mut has_changed = false;
    for (key, value) in ours {
        has_changed |= theirs.get_mut(key).is_some_and(|theirs| overrule(theirs, value));
    }
    has_changed
}

/// The user's are a JSON object, or a file with one. If not, they stay as they are.
fn combined(name: &str, users: Option<&OsStr>, ours: &Value) -> Option<String> {
    let combine = || {
        let mut all = parsed(users)?;
        lay_over(&mut all, ours);
        Some(all.to_string()).filter(|json| json.len() < MAX_ARGUMENT)
    };
    let json = combine();
    if json.is_none() {
        let (name, ours) = (plain(name), plain(ours.to_string()));
        say(format_args!("cannot add to what {name} gives; add {ours} to it yourself"));
    }
    json
}

fn parsed(users: Option<&OsStr>) -> Option<Value> {
    let text = match users {
        None => "{}".into(),
        Some(text) if is_json(text) => text.to_str()?.into(),
        Some(path) => read_text(path.as_ref(), MAX_FILE).ok()?,
    };
    Some(serde_json::from_str::<Map<_, _>>(&text).ok()?.into())
}

fn is_json(value: &OsStr) -> bool {
    value.as_bytes().trim_ascii().starts_with(b"{")
}

fn lay_over(under: &mut Value, over: &Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            for (key, value) in over {
                lay_over(under.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(under), Value::Array(over)) => {
            for item in over {
                let mut ours = Value::Null;
                lay_over(&mut ours, item);
                under.push(ours);
            }
        }
        (under, Value::Object(_) | Value::Array(_)) => {
            *under = if over.is_array() { Value::Array(Vec::new()) } else { Map::new().into() };
            lay_over(under, over);
        }
        (under, Value::String(text)) => *under = filled(text).into(),
        (under, _) => *under = over.clone(),
    }
}
