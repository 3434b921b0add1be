//! TOML: the settings of cargo, uv, Bun and mise.

use std::path::Path;

use toml::{Table, Value};

use super::{NAMING, Redactor, without_proxy_login};
use crate::plan::without_users;

pub fn redact(text: &str, path: &Path, redactor: &mut Redactor) -> Option<String> {
    let original: Table = text.parse().ok()?;
    let mut table = original.clone();
    // Mise exports these, so they are the user's environment, of which nothing passes unnamed.
    if path.parent().is_some_and(|directory| directory.ends_with("mise")) {
        table.retain(|name, _| !["env", "vars"].contains(&name));
    }
    // Without mounts, cargo finds the real file above the project, so that should stay open if it
    // can. A variable overrides its proxy.
    redactor.keeps_proxies |= table.get("http").is_some_and(|http| http.get("proxy").is_some());
    prune(&mut table, false, redactor);
    let mut comments = text.lines().filter_map(|line| line.split_once('#'));
    if table == original && !comments.any(|(_, comment)| redactor.withholds_comment(comment)) {
        return Some(text.into());
    }
    toml::to_string(&table).ok()
}

fn prune(table: &mut Table, is_naming: bool, redactor: &mut Redactor) {
    table.retain(|name, value| {
        (is_naming || !redactor.withholds(name)) && stays(name, value, redactor)
    });
}

fn stays(name: &str, value: &mut Value, redactor: &mut Redactor) -> bool {
    match value {
        Value::Table(table) => prune(table, NAMING.contains(&name), redactor),
        Value::Array(items) => return items.iter_mut().all(|item| stays(name, item, redactor)),
        Value::String(text) => {
            *text = without_users(without_proxy_login(name, text));
            redactor.note(name, text);
            return !redactor.withholds_part_of(text);
        }
        _ => {}
    }
    true
}
