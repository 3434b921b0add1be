//! Patterns in gitignore syntax, matched one path component at a time.
//!
//! Stepping lets a tree walk stop where no pattern can match any more, so anchored patterns cost
//! no walk. Nothing is compiled to an automaton, which keeps the start of a run short.

#![warn(missing_docs)]

use std::path::Path;
use std::sync::Arc;

/// Why a pattern was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the pattern `{pattern}` {problem}")]
pub struct PatternError {
    pattern: String,
    problem: &'static str,
}

/// An ordered list of patterns. The last one that matches decides, and `!` takes a match back.
#[derive(Debug, Clone, Default)]
pub struct Patterns(Vec<Arc<Pattern>>);

/// Where a walk stands. A directory shares it with those below, as long as no name moves it.
#[derive(Debug, Clone, Default, Eq)]
pub struct Cursor(Arc<[Expected]>);

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        // `Arc` takes this short cut only for sized types.
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

/// The part that a pattern needs next, which is never `**`, with enough to rule most names out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Expected {
    index: usize,
    part: usize,
    /// Whether it follows `**`.
    at_any_depth: bool,
    is_last: bool,
    first_byte: Option<u8>,
    last_byte: Option<u8>,
}

#[derive(Debug, Clone)]
struct Pattern {
    text: String,
    negated: bool,
    directories_only: bool,
    parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq)]
enum Part {
    /// `**`: any number of directories. Never last, and never twice in a row.
    AnyDepth,
    Name(Vec<u8>),
    Glob(Vec<Token>),
}

#[derive(Debug, Clone, PartialEq)]
enum Token {
    Byte(u8),
    Star,
    Set { negated: bool, ranges: Vec<(u8, u8)> },
}

impl Patterns {
    /// Parses `patterns`, keeping their order.
    pub fn new<S: AsRef<str>>(patterns: impl IntoIterator<Item = S>) -> Result<Self, PatternError> {
        let parse = |text: S| {
            let text = text.as_ref();
            Pattern::parse(text)
                .map(Arc::new)
                .map_err(|problem| PatternError { pattern: text.into(), problem })
        };
        patterns.into_iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// Those of `lines` that are patterns.
    pub(crate) fn of_valid<'a>(lines: impl Iterator<Item = &'a str>) -> Self {
        Self(lines.filter_map(|line| Pattern::parse(line).ok().map(Arc::new)).collect())
    }

    pub(crate) fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub(crate) fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
    }

    /// The anchored pattern that matches the relative `path` and nothing else of its tree.
    pub fn literal(path: &Path) -> String {
        let mut pattern = String::from("/");
        for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
            for c in chunk.valid().chars() {
                if "*?[{\\ ".contains(c) {
                    pattern.push('\\');
                }
                pattern.push(c);
            }
            pattern.extend(chunk.invalid().iter().map(|_| '?'));
        }
        pattern
    }

    /// The patterns as they were written.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|pattern| pattern.text.as_str())
    }

    /// Whether there are no patterns.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The index of the pattern that covers `path` or a directory above it.
    ///
    /// `path` is relative to the patterns' root and holds no `.` or `..`.
    pub fn covering(&self, path: &Path, is_dir: bool) -> Option<usize> {
        let mut cursor = self.root();
        let mut names = path.iter().map(|name| name.as_encoded_bytes()).peekable();
        while let Some(name) = names.next() {
            let found = self.matching(&cursor, name, is_dir || names.peek().is_some());
            if found.is_some() {
                return found;
            }
            cursor = self.descend(&cursor, name);
        }
        None
    }

    /// The cursor for the root directory.
    pub(crate) fn root(&self) -> Cursor {
        Cursor((0..self.0.len()).map(|index| self.expect(index, 0)).collect())
    }

    /// The index of the pattern that matches the entry `name` of the directory at `cursor`.
    pub(crate) fn matching(&self, cursor: &Cursor, name: &[u8], is_dir: bool) -> Option<usize> {
        let (index, negated) = self.last_match(cursor, name, is_dir)?;
        if negated { None } else { Some(index) }
    }

    /// The index of the last pattern that names the entry, and whether it starts with `!`.
    pub(crate) fn last_match(
        &self,
        cursor: &Cursor,
        name: &[u8],
        is_dir: bool,
    ) -> Option<(usize, bool)> {
        for expected in cursor.0.iter().rev() {
            if expected.is_last && self.fits(expected, name) {
                let pattern = &self.0[expected.index];
                if is_dir || !pattern.directories_only {
                    return Some((expected.index, pattern.negated));
                }
            }
        }
        None
    }

    /// The cursor for the subdirectory `name` of the directory at `cursor`.
    pub(crate) fn descend(&self, cursor: &Cursor, name: &[u8]) -> Cursor {
        self.step(cursor, name, true)
    }

    /// Like [`Self::descend`] for a link, which a pattern passes only by naming it, never by `**`.
    pub(crate) fn follow(&self, cursor: &Cursor, name: &[u8]) -> Cursor {
        self.step(cursor, name, false)
    }

    fn step(&self, cursor: &Cursor, name: &[u8], any_depth: bool) -> Cursor {
        let stays = |it: &Expected| any_depth && it.at_any_depth;
        let advances = |it: &Expected| !it.is_last && self.fits(it, name);
        if cursor.0.iter().all(|it| stays(it) && !advances(it)) {
            return cursor.clone();
        }
        let mut below = Vec::new();
        for expected in cursor.0.iter() {
            if stays(expected) {
                below.push(*expected);
            }
            if advances(expected) {
                below.push(self.expect(expected.index, expected.part + 1));
            }
        }
        below.sort_unstable();
        below.dedup();
        if below == *cursor.0 { cursor.clone() } else { Cursor(below.into()) }
    }

    /// The index of some pattern that can match in or below the directory at `cursor`.
    pub(crate) fn any_wanted(&self, cursor: &Cursor) -> Option<usize> {
        self.wanted(cursor).next_back().map(|it| it.index)
    }

    /// The names that patterns spell out in the directory at `cursor`.
    pub(crate) fn names<'a>(&'a self, cursor: &'a Cursor) -> impl Iterator<Item = &'a [u8]> {
        self.wanted(cursor).filter_map(|it| match self.part(it) {
            Part::Name(name) => Some(name.as_slice()),
            _ => None,
        })
    }

    /// Whether names beyond [`Self::names`] matter at `cursor`, so the directory must be listed.
    pub(crate) fn needs_listing(&self, cursor: &Cursor) -> bool {
        self.wanted(cursor).any(|it| it.at_any_depth || !matches!(self.part(it), Part::Name(_)))
    }

    /// What is left of each pattern at `cursor`, as one anchored there, with the pattern's index.
    /// Those that a later `!` may take back are left out.
    pub(crate) fn remainders(&self, cursor: &Cursor) -> Vec<(usize, String)> {
        let mut remainders = Vec::new();
        for expected in cursor.0.iter().rev() {
            let Pattern { text, negated, directories_only, .. } = &*self.0[expected.index];
            if *negated {
                break;
            }
            let names = &Pattern::names(text)[expected.part - usize::from(expected.at_any_depth)..];
            let end = if *directories_only { "/" } else { "" };
            remainders.push((expected.index, format!("/{}{end}", names.join("/"))));
        }
        remainders
    }

    fn wanted<'a>(&'a self, cursor: &'a Cursor) -> impl DoubleEndedIterator<Item = &'a Expected> {
        cursor.0.iter().filter(|it| !self.0[it.index].negated)
    }

    fn expect(&self, index: usize, mut part: usize) -> Expected {
        let parts = &self.0[index].parts;
        let at_any_depth = parts[part] == Part::AnyDepth;
        part += usize::from(at_any_depth);
        let byte = |token: Option<&Token>| token.and_then(Token::byte);
        let (first_byte, last_byte) = match &parts[part] {
            Part::Name(name) => (name.first().copied(), name.last().copied()),
            Part::Glob(tokens) => (byte(tokens.first()), byte(tokens.last())),
            Part::AnyDepth => (None, None),
        };
        let is_last = part + 1 == parts.len();
        Expected { index, part, at_any_depth, is_last, first_byte, last_byte }
    }

    fn part(&self, expected: &Expected) -> &Part {
        &self.0[expected.index].parts[expected.part]
    }

    #[inline(always)]
    fn fits(&self, expected: &Expected, name: &[u8]) -> bool {
        expected.first_byte.is_none_or(|byte| name.first() == Some(&byte))
            && expected.last_byte.is_none_or(|byte| name.last() == Some(&byte))
            && self.part(expected).matches(name)
    }
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let body = text.strip_prefix('!').unwrap_or(text);
        let negated = body.len() < text.len();
        if body.starts_with("~/") {
            return Err("starts at the home directory, but patterns are relative to the workspace");
        }
        if body.ends_with(' ') && !body.ends_with("\\ ") {
            return Err("ends with a space; remove it, or write `\\ `");
        }
        let directories_only = body.ends_with('/');
        let names = Self::names(text);
        if names.is_empty() {
            return Err("names nothing; write `/*` for everything in the workspace");
        }
        let part = |name: &&str| match *name {
            ".." => Err("holds `..`, but patterns stay inside the workspace"),
            "**" => Ok(Part::AnyDepth),
            _ => Part::parse(name.as_bytes()),
        };
        let parts = names.iter().map(part).collect::<Result<_, _>>()?;
        Ok(Self { text: text.into(), negated, directories_only, parts })
    }

    /// Each part as it is written.
    fn names(text: &str) -> Vec<&str> {
        let body = text.strip_prefix('!').unwrap_or(text).trim_end_matches('/');
        let mut names: Vec<_> = body.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if !body.contains('/') && !names.is_empty() {
            names.insert(0, "**");
        }
        names.dedup_by(|name, before| *name == "**" && *before == "**");
        if names.last() == Some(&"**") {
            names.push("*");
        }
        names
    }
}

impl Part {
    fn parse(mut rest: &[u8]) -> Result<Self, &'static str> {
        if !rest.iter().any(|byte| matches!(byte, b'*' | b'?' | b'[' | b'{' | b'\\')) {
            return Ok(Self::Name(rest.into()));
        }
        let mut tokens = Vec::with_capacity(rest.len());
        while let Some(&byte) = rest.split_off_first() {
            tokens.push(match byte {
                b'*' => Token::Star,
                b'?' => Token::Set { negated: true, ranges: Vec::new() },
                b'[' => parse_set(&mut rest)?,
                b'{' if lists_choices(rest) => {
                    return Err("lists choices in braces; write a pattern for each, or `\\{` for the character itself");
                }
                b'\\' => Token::Byte(*rest.split_off_first().ok_or("ends with a lone `\\`")?),
                _ => Token::Byte(byte),
            });
        }
        Ok(match tokens.iter().map(Token::byte).collect() {
            Some(name) => Self::Name(name),
            None => Self::Glob(tokens),
        })
    }

    fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::AnyDepth => false,
            Self::Name(wanted) => wanted == name,
            Self::Glob(tokens) => glob_matches(tokens, name),
        }
    }
}

impl Token {
    fn byte(&self) -> Option<u8> {
        if let Self::Byte(byte) = self { Some(*byte) } else { None }
    }
}

/// Whether a shell would expand what follows a `{`. Read as gitignore does, it would guard nothing.
fn lists_choices(rest: &[u8]) -> bool {
    rest.iter().take_while(|&&byte| byte != b'}').any(|&byte| byte == b',')
}

/// Parses what follows a `[`.
fn parse_set(rest: &mut &[u8]) -> Result<Token, &'static str> {
    const UNCLOSED: &str = "has a `[` without its `]`; write `\\[` for the character itself";
    let member = |rest: &mut &[u8]| match rest.split_off_first() {
        Some(b'\\') => rest.split_off_first().copied().ok_or(UNCLOSED),
        Some(b'[') if rest.starts_with(b":") => {
            Err("uses a named class; write a range like `[0-9]`")
        }
        other => other.copied().ok_or(UNCLOSED),
    };
    let negated = matches!(rest.first(), Some(b'!' | b'^'));
    *rest = &rest[usize::from(negated)..];
    let mut ranges = Vec::new();
    while ranges.is_empty() || !rest.starts_with(b"]") {
        let low = member(rest)?;
        let is_range = rest.starts_with(b"-") && !rest.starts_with(b"-]");
        *rest = &rest[usize::from(is_range)..];
        ranges.push((low, if is_range { member(rest)? } else { low }));
    }
    *rest = &rest[1..];
    Ok(Token::Set { negated, ranges })
}

fn glob_matches(tokens: &[Token], name: &[u8]) -> bool {
    let (mut token, mut byte) = (0, 0);
    // Only the latest star ever needs to take more, so matching cannot blow up.
    let mut retry = None;
    while let Some(&next) = name.get(byte) {
        let fits = match tokens.get(token) {
            Some(Token::Star) => {
                token += 1;
                retry = Some((token, byte + 1));
                continue;
            }
            Some(Token::Byte(wanted)) => *wanted == next,
            Some(Token::Set { negated, ranges }) => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&next)) != *negated
            }
            None => false,
        };
        (token, byte) = match retry {
            _ if fits => (token + 1, byte + 1),
            Some((after_star, from)) => {
                retry = Some((after_star, from + 1));
                (after_star, from)
            }
            None => return false,
        };
    }
    tokens[token..].iter().all(|token| *token == Token::Star)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(patterns: &[&str], path: &str) -> bool {
        let patterns = Patterns::new(patterns).unwrap();
        patterns.covering(Path::new(path), path.ends_with('/')).is_some()
    }

    #[test]
    fn follows_gitignore() {
        for (patterns, path, expected) in [
            (&["*.pem"][..], "a/b/key.pem", true),
            (&["*.pem"], "key.pem.txt", false),
            (&["/.env"], ".env", true),
            (&["/.env"], "sub/.env", false),
            (&["./.env"], ".env", true),
            (&["secrets/"], "a/secrets/key", true),
            (&["secrets/"], "a/secrets", false),
            (&["a/**/z"], "a/z", true),
            (&["a/**/z"], "a/b/c/z", true),
            (&["a/**"], "a/", false),
            (&["*.pem", "!public.pem"], "x/public.pem", false),
            (&["keys/", "!keys/public"], "keys/public", true),
            (&["key[0-9]", "[!a-x]"], "y", true),
            (&[r"\*"], "a", false),
        ] {
            assert_eq!(covers(patterns, path), expected, "{patterns:?} on {path}");
        }
    }

    #[test]
    fn a_literal_matches_only_itself() {
        let literal = Patterns::literal(Path::new("a*/[b]{c,d} "));
        assert!(covers(&[&literal], "a*/[b]{c,d} "));
        assert!(!covers(&[&literal], "ax/b "));
    }

    #[test]
    fn patterns_that_could_never_match_are_refused() {
        for pattern in [
            "",
            "/",
            "!",
            "../x",
            "~/.ssh",
            "[a",
            "a\\",
            "a ",
            "[[:digit:]]",
            "*.{pem,key}",
            "{a,b/c}",
        ] {
            assert!(Patterns::new([pattern]).is_err(), "{pattern:?}");
        }
    }

    #[test]
    fn directories_share_a_cursor_that_no_name_has_moved() {
        let patterns = Patterns::new(["*.pem", "src/**/keys/*", "/top"]).unwrap();
        let source = patterns.descend(&patterns.root(), b"src");
        assert!(Arc::ptr_eq(&source.0, &patterns.descend(&source, b"app").0));
        let keys = patterns.descend(&source, b"keys");
        assert_eq!(patterns.matching(&keys, b"any", false), Some(1));
        assert_eq!(patterns.descend(&keys, b"other"), source);
    }

    #[test]
    fn anchored_names_need_no_listing() {
        let patterns = Patterns::new(["/a/b", "!*.txt"]).unwrap();
        let root = patterns.root();
        assert!(!patterns.needs_listing(&root));
        assert_eq!(patterns.names(&root).collect::<Vec<_>>(), [b"a"]);
        assert_eq!(patterns.any_wanted(&patterns.descend(&root, b"other")), None);
    }
}
