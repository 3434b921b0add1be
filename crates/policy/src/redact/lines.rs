//! Files with a setting on each line, whose value may go on below it.

use sandbox_guard::mask::{STAND_IN, looks_random};

use super::{NAMING, Redactor, is_bundlers_login, is_proxy, is_secret, without_proxy_login};
use crate::plan::without_users;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Npm,
    /// Java's, in which a backslash carries a value on.
    Properties,
    /// YAML, INI and any other, in which the lines further right belong to a value.
    Indented,
}

pub fn redact(text: &str, syntax: Syntax, redactor: &mut Redactor) -> String {
    // Some readers end a line at a lone CR.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let mut kept = String::new();
    // The column and name of each key above this line.
    let mut parents: Vec<(usize, String)> = Vec::new();
    // A secret that is commented out may go on in the next comment.
    let (mut at, mut is_in_secret) = (0, false);
    while let Some(line) = lines.get(at) {
        let line = without_users(line);
        if line.trim().is_empty() || line.trim_start().starts_with(['#', ';', '!']) {
            let inner = line.trim_start_matches(['#', ';', '!', ' ', '\t']);
            let (name, value) = setting(inner, syntax);
            is_in_secret = !line.trim().is_empty()
                && (is_in_secret
                    || redactor.withholds_comment(&line)
                    || (!value.is_empty() && is_secret(name)));
            if !is_in_secret {
                kept += &line;
            }
            at += 1;
            continue;
        }
        is_in_secret = false;
        let (name, value) = setting(&line, syntax);
        let length = extent(&lines[at..], value, syntax);
        let whole = without_users(&lines[at..at + length].concat());
        if syntax == Syntax::Properties {
            kept += &property(&whole, redactor);
            at += length;
            continue;
        }
        parents.retain(|(column, _)| *column < indent(&line));
        let is_chosen = parents.last().is_some_and(|(_, parent)| NAMING.contains(&&**parent));
        let is_flow = value.starts_with(['{', '[']) && !name.is_empty();
        if (!is_chosen && redactor.withholds(name))
            || is_bundlers_login(name, value)
            || redactor.withholds_part_of(value)
            || (is_flow && redactor.withholds_part_of(&whole[whole.find(value).unwrap_or(0)..]))
        {
            at += length;
            continue;
        }
        redactor.note(name, value.split(" #").next().unwrap_or(value));
        parents.push((indent(&line), name.into()));
        let line = line.replacen(value, without_proxy_login(name, value), 1);
        match line.split_once(" #").or(line.split_once(" ;")) {
            Some((setting, comment)) if redactor.withholds_comment(comment) => {
                kept.extend([setting, "\n"])
            }
            _ => kept += &line,
        }
        at += 1;
    }
    kept
}

/// The name and the value on `line`. What is no setting is all value.
fn setting(line: &str, syntax: Syntax) -> (&str, &str) {
    let line = line.trim();
    if syntax == Syntax::Npm {
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        // A scope or a registry comes first.
        return (key.rsplit(':').next().unwrap_or(key).trim(), value.trim());
    }
    let line = line.trim_start_matches(['-', '?', '{', ' ', '\t']);
    let line = line.strip_prefix("export ").unwrap_or(line);
    let mut end = line.find(['=', ' ', '\t']).unwrap_or(line.len());
    // INI and properties need no blank after a colon.
    if let Some(colon) = line[..end].find(':')
        && (syntax == Syntax::Properties || is_secret(&line[..colon]))
        && !line[..colon].contains(['/', '@'])
    {
        end = colon;
    }
    let (key, value) = (&line[..end], line[end..].trim_start());
    if key.starts_with('[') || (value.is_empty() && !key.ends_with(':') && key.contains('/')) {
        return ("", line);
    }
    let key = key.trim_matches(['"', '\'', ':']);
    // Yarn 1 writes its keys as npm does.
    let is_prefixed = key.starts_with('@') || key.contains("/:");
    let name = if is_prefixed { key.rsplit(':').next().unwrap_or(key) } else { key };
    (name, value.strip_prefix(['=', ':']).unwrap_or(value).trim_start())
}

/// How many of `lines` the setting on the first takes. What is never closed takes them all.
fn extent(lines: &[&str], value: &str, syntax: Syntax) -> usize {
    if syntax == Syntax::Npm {
        return 1;
    }
    let mut length = if syntax == Syntax::Indented { enclosed(lines, value) } else { 1 };
    while length < lines.len() && lines[length - 1].trim_end_matches('\n').ends_with('\\') {
        length += 1;
    }
    if syntax == Syntax::Properties {
        return length;
    }
    let column = indent(lines[0]);
    for (index, line) in lines.iter().enumerate().skip(length) {
        let text = line.trim();
        // In YAML a list, or the value after `? key`, may start in the column of its key.
        let is_item = value.is_empty() && (text.starts_with("- ") || text.starts_with(": "));
        if text.is_empty() || (text.starts_with(['#', ';']) && indent(line) <= column) {
            continue;
        }
        if indent(line) < column || (indent(line) == column && !is_item) {
            break;
        }
        length = index + 1;
    }
    length
}

/// How many of `lines` it takes to close the quote or bracket that `value` starts with.
fn enclosed(lines: &[&str], value: &str) -> usize {
    let quotes = ["\"\"\"", "'''", "\"", "'"];
    let quote = quotes.into_iter().find(|quote| value.starts_with(quote));
    if quote.is_none() && !value.starts_with(['[', '{']) {
        return 1;
    }
    let (first, mut depth) = (&value[quote.map_or(0, str::len)..], 0);
    for (index, line) in [&first].into_iter().chain(&lines[1..]).enumerate() {
        depth += line.matches(['[', '{']).count() as isize;
        depth -= line.matches([']', '}']).count() as isize;
        if quote.map_or(depth <= 0, |quote| line.contains(quote)) {
            return index + 1;
        }
    }
    lines.len()
}

/// A build stops at a property that is missing, so a secret one gets a stand-in.
fn property(lines: &str, redactor: &mut Redactor) -> String {
    let joined: String = lines.split("\\\n").map(str::trim_start).collect();
    let (name, value) = setting(&joined, Syntax::Properties);
    if is_proxy(name) && !redactor.keeps_proxies {
        return String::new();
    }
    redactor.note(name, value);
    if name.ends_with("jvmargs") {
        let mut is_quoted = false;
        let words = value.split(|c: char| {
            is_quoted ^= c == '"' || c == '\'';
            c.is_whitespace() && !is_quoted
        });
        let mut words: Vec<_> = words.collect();
        words.retain(|word| !word.is_empty() && !redactor.withholds_part_of(word));
        return format!("{name}={}\n", words.join(" "));
    }
    // This password is every JDK's. People name their other properties freely, so values count too.
    let is_place = value.starts_with('/') || value.contains("://");
    let is_token = !is_place && looks_random(value, 16);
    if value != "changeit" && (is_secret(name) || is_token || redactor.withholds_part_of(value)) {
        return format!("{name}={STAND_IN}\n");
    }
    lines.into()
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
