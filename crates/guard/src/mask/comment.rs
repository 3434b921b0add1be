//! Comments hold old keys and notes of passwords, as well as prose.

use super::value::Key;
use super::words::{is_digits, listed, looks_random, runs, sounds_secret};
use super::{STAND_IN, url};

/// Words with digits that are no passwords.
const TECHNICAL: &str = "base32 base64 sha256 sha384 sha512 oauth2 python2 python3 sqlite3 \
    utf8mb4 ed25519 argon2 psycopg2 log4j2 iso8601 rfc3339 route53 win32 x86 aarch64";
const PASSWORD: &str = "password passwd passphrase pass pw pwd pin";

/// Cuts the comment off at the first thing that may be a secret.
pub fn mask(comment: &str) -> String {
    let body = comment.trim_start_matches(['#', ';', '/', '*', ' ', '\t']);
    let (mut at, mut words) = (comment.len() - body.len(), Vec::new());
    for word in body.split([' ', '\t']) {
        if !word.is_empty() {
            words.push((at, word));
        }
        at += word.len() + 1;
    }
    let cut = |at: usize| format!("{}{STAND_IN}", &comment[..at]);
    for (index, &(at, word)) in words.iter().enumerate() {
        let back = |steps| index.checked_sub(steps).map_or("", |index| words[index].1);
        let (next, is_last) = (words.get(index + 1), index + 1 == words.len());
        if word.bytes().all(|byte| byte == b'=') && word.len() > 1 {
            continue;
        }
        if let Some((name, value)) = word.split_once('=').filter(|(name, _)| !name.contains("://"))
        {
            if is_suspect(name, false) || (value.is_empty() && looks_random(name, 4)) {
                return cut(at);
            }
            let key = Key::new(if name.is_empty() { back(1) } else { name }, false);
            let (start, value) = match next {
                Some(&next) if value.is_empty() => next,
                _ => (at + name.len() + 1, value),
            };
            if key.replacement(unquoted(value)).is_some() {
                return cut(start);
            }
        } else if is_suspect(word, true) || is_announced([back(2), back(1)], word, is_last) {
            return cut(at);
        }
    }
    comment.into()
}

fn unquoted(word: &str) -> &str {
    word.trim_matches(['"', '\'', '`', ',', '.', '(', ')', '<', '>'])
}

fn is_suspect(word: &str, may_be_password: bool) -> bool {
    let word = unquoted(word);
    if word.contains("://") {
        // A link to a heading is ordinary in prose.
        let (link, heading) = word.split_once('#').unwrap_or((word, ""));
        return url::mask(link, true).as_deref() != Some(link)
            || heading.contains(['=', '@'])
            || looks_random(heading, 8);
    }
    let is_mixed = |run: &str| {
        run.len() >= 6
            && run.contains(|c: char| c.is_ascii_digit())
            && !(is_digits(run) && run.len() <= 8)
            && !listed(TECHNICAL, &run.to_ascii_lowercase())
    };
    let has_login = match word.split_once(':') {
        Some((name, rest)) => rest.contains('@') || (sounds_secret(name) && !rest.is_empty()),
        None => false,
    };
    word.contains("-----BEGIN")
        || has_login
        || looks_random(word, if may_be_password { 10 } else { 16 })
        || (may_be_password && runs(word).any(is_mixed))
}

/// Whether the two words before say that a secret follows, as in `token: x` or `password is x`.
fn is_announced([first, second]: [&str; 2], word: &str, is_last: bool) -> bool {
    let is_password = |word: &str| listed(PASSWORD, &unquoted(word).to_ascii_lowercase());
    let announces = match second.strip_suffix(':').map(unquoted) {
        Some(name) if is_password(name) || name.contains('_') => sounds_secret(name),
        Some(name) => is_last && sounds_secret(name),
        None if listed("is was -", second) => is_last && is_password(first),
        None => is_password(second) && is_digits(unquoted(word)),
    };
    announces && !word.contains("://") && Key::new("key", false).replacement(word).is_some()
}
