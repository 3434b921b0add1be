//! Lists of MCP servers. A server must still start, so a value stays unless it looks secret.

use super::value::Key;
use super::words::{is_plain, listed, looks_random, sounds_secret};
use super::{STAND_IN, brackets, url};

/// No shorter word is taken for a token by its looks alone.
const SHORTEST: usize = 20;

pub fn mask(text: &str) -> String {
    match brackets::mask_json(text, Key { is_mcp: true, is_tool: true, ..Key::default() }) {
        Some(masked) => masked,
        None if looks_random(text, SHORTEST) => format!("// {STAND_IN}\n"),
        None => text.into(),
    }
}

/// `None` if `value` stays.
pub fn replacement(key: Key, value: &str) -> Option<String> {
    if !has_secret(key.name, value) {
        return None;
    }
    let masked = match value.split_once('=') {
        Some((name, _)) if is_plain(name, "_-") && !key.is_secret => format!("{name}={STAND_IN}"),
        _ => url::mask(value, !key.is_secret).unwrap_or(STAND_IN.into()),
    };
    Some(masked).filter(|masked| masked != value)
}

fn has_secret(name: &str, value: &str) -> bool {
    // Agents fill these in from the environment, or by asking.
    let mut parts = value.split("${");
    let mut literal = String::from(parts.next().unwrap_or_default());
    literal.extend(parts.map(|part| part.split_once('}').map_or(part, |(_, rest)| rest)));
    let literal = literal.replace(STAND_IN, "");
    let literal = literal.trim();

    if literal.is_empty() || listed("true false null bearer basic token", &literal.to_lowercase()) {
        return false;
    }
    if ["/", "./", "~/"].iter().any(|start| literal.starts_with(start))
        && is_plain(literal, "/._-~@ ")
    {
        return false;
    }
    if sounds_secret(name) {
        return true;
    }
    if let Some((_, address)) = literal.split_once("://") {
        let (login, rest) = url::split_login(address);
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        return login.is_some_and(|it| has_secret("password", it.rsplit(':').next().unwrap_or(it)))
            || place.split('/').skip(1).any(|segment| looks_random(segment, SHORTEST))
            || pairs.any(|(name, value)| has_secret(name, value));
    }
    // As in `--api-key=x`, or the header `Authorization: x`.
    if let Some((name, value)) = literal.split_once('=').or(literal.split_once(':'))
        && is_plain(name, "_-")
        && sounds_secret(name)
    {
        return has_secret(name, value);
    }
    let is_name = name == "command" || name.to_lowercase().ends_with("id") || literal.contains('/');
    !is_name && looks_random(literal, SHORTEST)
}
