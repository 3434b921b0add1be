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

/// The time stamp that follows the name, if `diff` wrote one.
pub fn time(field: &str) -> Option<&str> {
    let time = field.rsplit_once('\t')?.1.trim();
    if time.matches(':').count() >= 2 { Some(time) } else { None }
}

/// Whether `time` is the start of 1970 in some zone, which is how `diff -N` marks an absent file.
pub fn is_epoch(time: &str) -> bool {
    let minutes = |hours: &str, minutes: &str| {
        Some(hours.parse::<i32>().ok()? * 60 + minutes.parse::<i32>().ok()?)
    };
    let since_epoch = || {
        let mut words = time.split(' ');
        let day = match words.next()? {
            "1970-01-01" => 0,
            "1969-12-31" => -24 * 60,
            _ => return None,
        };
        let (clock, seconds) = words.next()?.rsplit_once(':')?;
        let (hour, minute) = clock.split_once(':')?;
        let zone = words.next().unwrap_or("+0000");
        let offset = minutes(zone.get(1..3)?, zone.get(3..5)?)?;
        let offset = if zone.starts_with('-') { -offset } else { offset };
        let is_whole = hour.len() == 2 && minute.len() == 2 && seconds.parse() == Ok(0.0);
        if !is_whole {
            return None;
        }
        Some(day + minutes(hour, minute)? - offset)
    };
    since_epoch() == Some(0) || time == "Thu Jan  1 00:00:00 1970"
}

/// Both names in what follows `diff --git `.
/// Unquoted names that differ and hold spaces are ambiguous; they are split at the first space.
pub fn git_pair(fields: &str) -> Option<(String, String)> {
    let fields = fields.trim();
    if let Some(quoted) = fields.strip_prefix('"') {
        let (old, rest) = unquote(quoted)?;
        return Some((old, name(rest)?));
    }
    let splits =
        fields.match_indices(' ').take(64).map(|(at, _)| (&fields[..at], &fields[at + 1..]));
    let (old, new) =
        splits.clone().find(|(old, new)| git_path(old, new).is_some()).or(splits.clone().next())?;
    Some((name(old)?, name(new)?))
}

/// The one path that both names of a `diff --git` line stand for, whatever their prefixes.
pub fn git_path<'a>(old: &'a str, new: &'a str) -> Option<&'a str> {
    if old == new {
        return Some(new);
    }
    let ((_, old), (_, new)) = old.split_once('/').zip(new.split_once('/'))?;
    if old == new { Some(new) } else { None }
}

/// Both names without `a/` and `b/`, if they have such prefixes.
pub fn without_prefixes<'a>(old: &'a str, new: &'a str) -> Option<(&'a str, &'a str)> {
    let strip =
        |name: &'a str, prefix| if name == NULL { Some(name) } else { name.strip_prefix(prefix) };
    if let (Some(old), Some(new)) = (strip(old, "a/"), strip(new, "b/")) {
        return Some((old, new));
    }
    // The prefixes of `git diff -R` and `diff.mnemonicPrefix`, and the usual ones of `diff -r`.
    let (from, old) = old.split_once('/')?;
    let (to, new) = new.split_once('/')?;
    let known =
        matches!((from, to), ("b", "a") | ("c" | "i" | "o", "w") | ("c", "i") | ("old", "new"));
    if known && old == new { Some((old, new)) } else { None }
}

/// If the names are one path below two directories: the second of these, and that path.
pub fn compared(old: &str, new: &str) -> Option<(String, String)> {
    let (mut old, mut top) = (old, new);
    while let Some(((old_dir, old_name), (dir, name))) =
        old.rsplit_once('/').zip(top.rsplit_once('/'))
        && old_name == name
    {
        (old, top) = (old_dir, dir);
    }
    if top.len() == new.len() || old == top {
        return None;
    }
    Some((normal(top), normal(&new[top.len() + 1..])))
}

/// Whether `path` is in Markdown, or goes on after its extension, as `a.py (new file)` does.
pub fn has_remark(path: &str) -> bool {
    let has_extension = |word: &str| {
        let extension = word.rsplit_once('.').map_or("", |(_, extension)| extension);
        extension.starts_with(char::is_alphabetic) && extension.chars().all(char::is_alphanumeric)
    };
    let mut words = path.rsplit('/').next().unwrap_or(path).rsplit(' ');
    path.starts_with(['`', '*'])
        || (!words.next().is_some_and(has_extension) && words.any(has_extension))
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
                first @ b'0'..=b'3' => {
                    let digits = [first, bytes.next()?, bytes.next()?];
                    u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()?
                }
                literal @ (b'"' | b'\\') => literal,
                // `\a` to `\r` are the bytes 7 to 13.
                letter => 7 + b"abtnvfr".iter().position(|&known| known == letter)? as u8,
            },
            byte => byte,
        });
    }
}
