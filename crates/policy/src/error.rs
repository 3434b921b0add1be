//! Errors that show the line of the policy and mark the spot.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use sandbox_log::text::plain;

use super::Origin;

/// A policy that cannot be used.
#[derive(Debug, Clone)]
pub struct Error {
    message: String,
    origin: Option<Origin>,
    /// The file could not be read at all, as opposed to being wrong.
    pub unreadable: bool,
}

impl Error {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), origin: None, unreadable: false }
    }

    pub fn unreadable(message: impl fmt::Display) -> Self {
        Self { unreadable: true, ..Self::new(message) }
    }

    pub fn at(origin: &Origin, message: impl fmt::Display) -> Self {
        Self { origin: Some(origin.clone()), ..Self::new(message) }
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.origin {
            Some(Origin::File { source, span }) => {
                let snippet = Snippet::source(&source.text)
                    .path(plain(&source.name))
                    .annotation(AnnotationKind::Primary.span(span.clone()));
                let picture =
                    Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
                write!(f, "{}\n{picture}", self.message)
            }
            Some(Origin::Flag(flag)) => write!(f, "{flag}: {}", self.message),
            Some(Origin::Rule(_)) | None => f.write_str(&self.message),
        }
    }
}

/// `; did you mean `x`?` for the candidate that `word` is likely a slip for, or nothing.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&word, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.75 => format!("; did you mean `{name}`?"),
        _ => String::new(),
    }
}

/// Rewords serde's message for an unknown key or value, and adds the nearest known one.
pub fn reword(message: &str) -> String {
    let (kind, rest) = if let Some(rest) = message.strip_prefix("unknown field `") {
        ("key", rest)
    } else if let Some(rest) = message.strip_prefix("unknown variant `") {
        ("value", rest)
    } else {
        return plain(message);
    };
    let Some((word, expected)) = rest.rsplit_once("`, expected ") else { return plain(message) };
    let nearest = suggestion(word, expected.split('`').skip(1).step_by(2));
    format!("unknown {kind} `{}`{nearest} (expected {expected})", plain(word))
}
