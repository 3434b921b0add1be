//! Which settings of agents and editors cannot make their reader run a program, by allow-list.

#[cfg(test)]
mod tests;

use std::path::Path;

use serde_json::{Map, Value};

const MAX_BYTES: usize = 256 << 10;
const INSTRUCTIONS: &str = "CLAUDE.md CLAUDE.local.md AGENTS.md GEMINI.md .cursorrules";
const FRONT_MATTER: &str = "name description globs alwaysApply";
const SUBSTITUTIONS: [&str; 4] = ["!`", "```!", "~~~!", "!{"];
const CLAUDE_KEYS: &str = "$schema model theme includeCoAuthoredBy alwaysThinkingEnabled \
    effortLevel spinnerTipsEnabled verbose";
/// Any key in these may hold a boolean or a number, which names nothing.
const EDITOR_GROUPS: &str = "editor diffEditor files workbench search explorer breadcrumbs";
/// These may hold anything: names of looks, and patterns that only sort files.
const EDITOR_KEYS: &str = "editor.fontFamily editor.fontWeight editor.rulers editor.wordWrap \
    editor.lineNumbers editor.renderWhitespace editor.cursorStyle editor.cursorBlinking \
    editor.quickSuggestions editor.tokenColorCustomizations files.eol files.encoding \
    files.autoSave files.exclude files.watcherExclude files.associations search.exclude \
    workbench.colorTheme workbench.iconTheme workbench.colorCustomizations \
    workbench.sideBar.location explorer.fileNesting.patterns";

/// Whether the file at the absolute `path` provably runs nothing.
pub fn is_inert(path: &Path, contents: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(contents) else { return false };
    // Readers differ on whether these end a line.
    if text.len() > MAX_BYTES || text.contains(['\u{85}', '\u{2028}', '\u{2029}']) {
        return false;
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut names = path.iter().rev().map(|name| name.to_str().unwrap_or_default());
    let (name, parent) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
    let is_rule = (name.ends_with(".md") || name.ends_with(".mdc"))
        && names.take(2).chain([parent]).any(|directory| directory == "rules");
    let all = |is_allowed: fn(&str, &Value) -> bool| {
        object(text).is_some_and(|object| object.iter().all(|(key, value)| is_allowed(key, value)))
    };
    match (parent, name) {
        _ if matches!(text.trim_ascii(), "" | "{}") => true,
        (_, ".gitignore") => true,
        (".vscode", "extensions.json") => all(|key, value| {
            listed("recommendations unwantedRecommendations", key) && is_strings(value)
        }),
        (".vscode", "settings.json") => all(is_cosmetic),
        (".claude", _) if name.starts_with("settings") && name.ends_with(".json") => all(is_tame),
        _ if name.ends_with(".json") => all(|_, _| false),
        _ => (is_rule || listed(INSTRUCTIONS, name)) && is_prose(text),
    }
}

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

fn is_strings(value: &Value) -> bool {
    value.as_array().is_some_and(|items| items.iter().all(Value::is_string))
}

fn is_cosmetic(key: &str, value: &Value) -> bool {
    if key.starts_with('[') && key.ends_with(']') {
        return value.as_object().is_some_and(|it| it.iter().all(|(k, v)| is_cosmetic(k, v)));
    }
    let is_grouped = key.split_once('.').is_some_and(|(group, _)| listed(EDITOR_GROUPS, group));
    listed(EDITOR_KEYS, key) || (is_grouped && (value.is_boolean() || value.is_number()))
}

/// A setting of Claude Code's that allows nothing more.
fn is_tame(key: &str, value: &Value) -> bool {
    match (key, value) {
        ("permissions", Value::Object(lists)) => lists.iter().all(|(name, list)| match &**name {
            "deny" | "ask" => is_strings(list),
            _ => name == "allow" && list.as_array().is_some_and(Vec::is_empty),
        }),
        _ => listed(CLAUDE_KEYS, key) && (value.is_string() || value.is_boolean()),
    }
}

fn is_prose(text: &str) -> bool {
    if SUBSTITUTIONS.iter().any(|mark| text.contains(mark)) {
        return false;
    }
    let mut lines = text.trim_start().split(['\n', '\r']).map(str::trim_ascii_end);
    let first = lines.next().unwrap_or_default();
    if first != "---" {
        // `---js` starts front matter that some readers evaluate.
        return !first.starts_with("---") && !first.starts_with("+++");
    }
    let is_allowed = |line: &&str| {
        let is_known = line.split_once(':').is_some_and(|(key, _)| listed(FRONT_MATTER, key));
        let is_item = line.trim_ascii_start().starts_with("- ") && !line.contains(':');
        (line.is_empty() || is_known || is_item) && !line.contains("!!") && !line.contains("!<")
    };
    lines.find(|line| !is_allowed(line)) == Some("---")
}

/// A JSON object, perhaps with comments and trailing commas. `None` if a key comes twice.
fn object(mut text: &str) -> Option<Map<String, Value>> {
    let (mut json, mut colons) = (String::new(), 0);
    while let Some(first) = text.chars().next() {
        let mut length = first.len_utf8();
        if text.starts_with("//") || text.starts_with("/*") {
            let line = || text.find(['\n', '\r']).or(Some(text.len()));
            length = if text.starts_with("//") { line()? } else { text[2..].find("*/")? + 4 };
            json.push(' ');
        } else {
            if first == '"' {
                let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
                strings.next()?.ok()?;
                length = strings.byte_offset();
            } else if "]}".contains(first) && json.trim_ascii_end().ends_with(',') {
                json.truncate(json.trim_ascii_end().len() - 1);
            }
            colons += usize::from(first == ':');
            json += &text[..length];
        }
        text = &text[length..];
    }
    let value = serde_json::from_str(&json).ok().filter(|value| keys(value) == colons)?;
    if let Value::Object(object) = value { Some(object) } else { None }
}

fn keys(value: &Value) -> usize {
    match value {
        Value::Object(object) => object.len() + object.values().map(keys).sum::<usize>(),
        Value::Array(items) => items.iter().map(keys).sum(),
        _ => 0,
    }
}
