//! Three-way merges of settings and of logs, and the choice of keys that may reach the host.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use sandbox_policy::plan::MAX_COPY;
use serde::Deserialize;
use serde_json::{Map, Value};

/// Stands for `\u` before half of a surrogate pair. JavaScript writes such halves when it cuts a
/// string, and a Rust string cannot hold them. Unicode keeps this character for a program's own use.
const HALF: &str = "\u{fdd0}";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Toml,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "json" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }

    pub fn parse(self, bytes: &[u8]) -> Option<Value> {
        let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}');
        match self {
            Self::Json => serde_json::from_str(&without_halves(text)).ok(),
            Self::Toml => toml::from_str(text).ok(),
        }
    }

    pub fn write(self, value: &Value) -> Option<Vec<u8>> {
        let text = match self {
            Self::Json => {
                // Indenting can make a deep value a hundred times as long.
                let mut text = Bounded(Vec::new());
                serde_json::to_writer_pretty(&mut text, value).ok()?;
                with_halves(&String::from_utf8(text.0).ok()?) + "\n"
            }
            Self::Toml => toml::to_string(&toml::Table::deserialize(value).ok()?).ok()?,
        };
        Some(text.into())
    }

    /// The changes that two versions have made to `base`. Where they differ, `winner` decides.
    pub fn merge(self, base: Option<&[u8]>, winner: &[u8], other: &[u8]) -> Option<Vec<u8>> {
        let parse = |bytes| self.parse(split_heading(bytes).1);
        let base = base.and_then(parse);
        let sides = [(parse(winner)?, winner), (parse(other)?, other)];
        let merged = merge(base.as_ref(), Some(&sides[0].0), Some(&sides[1].0))?;
        // A side that has it all keeps its layout and comments.
        match sides.iter().find(|(value, _)| *value == merged) {
            Some((_, bytes)) => Some(bytes.to_vec()),
            None => Some([split_heading(winner).0, &self.write(&merged)?].concat()),
        }
    }
}

/// Some programs start their JSON with lines of `//`.
fn split_heading(bytes: &[u8]) -> (&[u8], &[u8]) {
    let lines = bytes.split_inclusive(|byte| *byte == b'\n');
    bytes.split_at(lines.take_while(|line| line.starts_with(b"//")).map(<[u8]>::len).sum())
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 >= MAX_COPY {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_half(text: &str) -> bool {
    let unit = text.get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok());
    unit.is_some_and(|unit| (0xd800..0xe000).contains(&unit))
}

fn without_halves(text: &str) -> String {
    let (mut out, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, escape)) = rest.split_once('\\') {
        out += before;
        let (kind, after) = escape.split_at_checked(1).unwrap_or(("", escape));
        if kind == "u" && is_half(after) {
            out += HALF;
        } else {
            out.extend(["\\", kind]);
        }
        rest = after;
    }
    out + rest
}

fn with_halves(text: &str) -> String {
    let mut parts = text.split(HALF);
    let mut out = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        out.extend([if is_half(part) { "\\u" } else { HALF }, part]);
    }
    out
}

pub fn merge(base: Option<&Value>, winner: Option<&Value>, other: Option<&Value>) -> Option<Value> {
    if other == base || other == winner {
        return winner.cloned();
    } else if winner == base {
        return other.cloned();
    }
    match (winner, other) {
        (Some(Value::Object(winner)), Some(Value::Object(other))) => {
            let mut merged = Map::new();
            for key in keys(winner, other) {
                let value = merge(base.and_then(|it| it.get(key)), winner.get(key), other.get(key));
                merged.extend(value.map(|value| (key.clone(), value)));
            }
            Some(merged.into())
        }
        (Some(Value::Array(winner)), Some(Value::Array(other))) => {
            let base: HashSet<_> = base.and_then(Value::as_array).into_iter().flatten().collect();
            let (in_winner, in_other): (HashSet<_>, HashSet<_>) =
                (winner.iter().collect(), other.iter().collect());
            let kept = other.iter().filter(|it| in_winner.contains(it) || !base.contains(it));
            let added = winner.iter().filter(|it| !in_other.contains(it) && !base.contains(it));
            Some(kept.chain(added).cloned().collect())
        }
        // A change outweighs a removal.
        _ => winner.or(other).cloned(),
    }
}

/// The `host`'s value, with the command's `own` at the ends of `pointers` and nowhere else.
pub fn only(pointers: &[&[String]], host: Option<&Value>, own: Option<&Value>) -> Option<Value> {
    if pointers.iter().any(|pointer| pointer.is_empty()) {
        return own.cloned();
    }
    if pointers.is_empty() || host.is_some_and(|host| !host.is_object()) {
        return host.cloned();
    }
    let nothing = Map::new();
    let [hosts, owns] = [host, own].map(|side| side.and_then(Value::as_object).unwrap_or(&nothing));
    let mut shared = Map::new();
    for key in keys(hosts, owns) {
        let mut deeper = Vec::new();
        for (first, rest) in pointers.iter().filter_map(|pointer| pointer.split_first()) {
            if first == key || first == "*" {
                deeper.push(rest);
            }
        }
        let value = only(&deeper, hosts.get(key), owns.get(key));
        shared.extend(value.map(|value| (key.clone(), value)));
    }
    (host.is_some() || !shared.is_empty()).then(|| shared.into())
}

/// The command's `own` value, with the `host`'s under the `protected` keys at any depth.
pub fn all_but<'a>(
    protected: &'a [String],
    host: Option<&Value>,
    own: Option<&Value>,
    refused: &mut Vec<&'a str>,
) -> Option<Value> {
    let Some(Value::Object(owns)) = own else { return own.cloned() };
    let is_empty =
        |value: &Value| *value == Value::Array(Vec::new()) || *value == serde_json::json!({});
    let (nothing, mut saved) = (Map::new(), Map::new());
    let hosts = host.and_then(Value::as_object).unwrap_or(&nothing);
    for key in keys(owns, hosts) {
        let (host, own) = (hosts.get(key), owns.get(key));
        let value = match protected.iter().find(|protected| *protected == key) {
            Some(_) if host.is_none() && own.is_some_and(is_empty) => own.cloned(),
            Some(protected) => {
                if own != host && !own.or(host).is_some_and(is_empty) {
                    refused.push(protected);
                }
                host.cloned()
            }
            None => all_but(protected, host, own, refused),
        };
        saved.extend(value.map(|value| (key.clone(), value)));
    }
    Some(saved.into())
}

fn keys<'a>(
    first: &'a Map<String, Value>,
    second: &'a Map<String, Value>,
) -> impl Iterator<Item = &'a String> {
    first.keys().chain(second.keys().filter(|key| !first.contains_key(*key)))
}

/// The whole lines of `text` that are not in `known`, each as often as it is more often there.
pub fn new_lines(text: &[u8], known: &[u8]) -> Vec<u8> {
    let lines = |text| <[u8]>::split_inclusive(text, |byte| *byte == b'\n');
    let (text, known) = match text.strip_prefix(known) {
        Some(rest) if known.ends_with(b"\n") => (rest, &[][..]),
        _ => (text, known),
    };
    let mut counts = HashMap::<&[u8], usize>::new();
    for line in lines(known) {
        *counts.entry(line).or_default() += 1;
    }
    let mut new = Vec::new();
    for line in lines(text).filter(|line| line.ends_with(b"\n")) {
        match counts.get_mut(line) {
            Some(count) if *count > 0 => *count -= 1,
            _ => new.extend(line),
        }
    }
    new
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_sides_changes_stay() {
        let base = json!({ "a": 1, "b": 1, "gone": 1, "list": [1, 2, 3], "changed": 1 });
        let winner = json!({ "a": 2, "b": 2, "list": [1, 3, 4], "new": { "x": 1 } });
        let other = json!({ "a": 1, "b": 3, "gone": 1, "list": [2, 3, 5], "new": { "y": 1 }, "changed": 2 });
        let merged =
            json!({ "a": 2, "b": 2, "list": [3, 5, 4], "new": { "x": 1, "y": 1 }, "changed": 2 });
        assert_eq!(merge(Some(&base), Some(&winner), Some(&other)), Some(merged));
    }

    #[test]
    fn half_a_surrogate_pair_survives_and_makes_no_other_key() {
        let text = "{\n  \"\\ud83d\": \"\\ud83d\\ude00 \\\\ud83d \\udc00\"\n}\n";
        let value = Format::Json.parse(text.as_bytes()).unwrap();
        assert_eq!(Format::Json.write(&value).unwrap(), text.as_bytes());
        let forged = json!({ "\u{fdd0}0065nv": 1 });
        assert_eq!(Format::Json.parse(&Format::Json.write(&forged).unwrap()), Some(forged));
    }

    #[test]
    fn only_what_a_pointer_leads_to_is_shared() {
        let pointers = [vec!["login".into()], ["projects", "*", "cost"].map(String::from).into()];
        let pointers: Vec<&[String]> = pointers.iter().map(Vec::as_slice).collect();
        let host = json!({ "login": 1, "hook": "mine", "projects": { "a": { "trusted": false } } });
        let own = json!({
            "hook": "planted",
            "projects": { "a": { "trusted": true, "cost": 1 }, "b": { "trusted": true }, "c": 1 },
        });
        let shared =
            json!({ "hook": "mine", "projects": { "a": { "trusted": false, "cost": 1 } } });
        assert_eq!(only(&pointers, Some(&host), Some(&own)), Some(shared));
    }

    #[test]
    fn a_heading_of_comments_stays() {
        let merged =
            Format::Json.merge(Some(b"// a\n{}"), b"// b\r\n{\"a\": 1}", b"// a\n{\"b\": 1}");
        assert_eq!(merged.unwrap(), b"// b\r\n{\n  \"a\": 1,\n  \"b\": 1\n}\n");
    }

    #[test]
    fn toml_keeps_its_dates() {
        let merged = Format::Toml.merge(Some(b"a = 1"), b"a = 2", b"a = 1\r\nday = 2020-01-02\r\n");
        assert_eq!(merged.unwrap(), b"a = 2\nday = 2020-01-02\n");
    }

    #[test]
    fn lines_count_as_often_as_they_were_added() {
        assert_eq!(new_lines(b"b\na\na\nhalf", b"a\nb\n"), b"a\n");
        assert_eq!(new_lines(b"a\na\nhalf", b"a\n"), b"a\n");
    }
}
