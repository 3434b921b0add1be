//! File names in the headers of a diff.

pub const NULL: &str = "/dev/null";

/// The name in what follows `--- `, `+++ ` or `rename to `, without quotes and time stamp.
pub fn name(field: &str) -> Option<String> {
    let field = field.trim_start();
    match field.strip_prefix('"') {
        Some(quoted) => unquote(quoted).map(|(name, _)| name),
        None => field
            .split('\t')
            .next()
            .map(str::trim_end)
            .filter(|name| !name.is_empty())
            .map(Into::into),
    }
}

/// Both names in what follows `diff --git `. Unquoted names that differ and hold spaces have no one reading.
pub fn git_pair(fields: &str) -> Option<(String, String)> {
    let fields = fields.trim();
    if let Some(quoted) = fields.strip_prefix('"') {
        let (old, rest) = unquote(quoted)?;
        return Some((old, name(rest)?));
    }
    let halves = fields.split_at_checked(fields.len() / 2).filter(|(_, new)| new.starts_with(' '));
    let (old, new) = halves.or_else(|| fields.split_once(' '))?;
    Some((name(old)?, name(new)?))
}

/// Both names without `a/` and `b/`, if they have such prefixes.
pub fn without_prefixes<'a>(old: &'a str, new: &'a str) -> Option<(&'a str, &'a str)> {
    let strip =
        |name: &'a str, prefix| if name == NULL { Some(name) } else { name.strip_prefix(prefix) };
    strip(old, "a/").zip(strip(new, "b/")).or_else(|| {
        // The prefixes of git's `diff.mnemonicPrefix`, and the usual ones of `diff -r`.
        let ((from, old), (to, new)) = old.split_once('/').zip(new.split_once('/'))?;
        let known = matches!((from, to), ("c" | "i" | "o", "w") | ("c", "i") | ("old", "new"));
        (known && old == new).then_some((old, new))
    })
}

/// One spelling for `a/b`, `./a/b` and `a//b`.
pub fn normal(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// Reads git's C-style quoting up to the closing quote, and returns what follows too.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut name = Vec::new();
    let mut bytes = text.bytes();
    loop {
        name.push(match bytes.next()? {
            b'"' => {
                return Some((String::from_utf8(name).ok()?, &text[text.len() - bytes.len()..]));
            }
            b'\\' => match bytes.next()? {
                first @ b'0'..=b'3' => u8::from_str_radix(
                    str::from_utf8(&[first, bytes.next()?, bytes.next()?]).ok()?,
                    8,
                )
                .ok()?,
                literal @ (b'"' | b'\\') => literal,
                letter => 7 + b"abtnvfr".iter().position(|&known| known == letter)? as u8,
            },
            byte => byte,
        });
    }
}
