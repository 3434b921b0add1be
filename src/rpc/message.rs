//! What goes over the wire.
//!
//! Requests are parsed straight into their types, never into a tree of values, which would take
//! many times the memory of the text.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::{self, DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::text::plain;
use crate::workspace::{Error, ErrorKind};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const OPERATION_FAILED: i32 = -32000;

const LIST_LIMIT: usize = 50_000;

/// One request, whose `params` are parsed once the method is known.
#[derive(Deserialize)]
pub struct Call<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    /// As it was written, since a number may be too long for any type. `None` for a notification.
    #[serde(borrow, default, deserialize_with = "present")]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub method: Cow<'a, str>,
    #[serde(skip)]
    text: &'a [u8],
}

impl<'a> Call<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self, Failure> {
        let call: Self = serde_json::from_slice(text).map_err(|error| {
            // Parsing stops at a value of the wrong type, which may hide a syntax error after it.
            match serde_json::from_slice::<&RawValue>(text) {
                Ok(_) if error.is_data() => Failure::of_protocol(INVALID_REQUEST, error),
                Ok(_) => Failure::of_protocol(PARSE_ERROR, error),
                Err(syntax) => Failure::of_protocol(PARSE_ERROR, syntax),
            }
        })?;
        if call.jsonrpc != "2.0" || !text.starts_with(b"{") {
            let problem = r#"a request is an object with "jsonrpc": "2.0""#;
            return Err(Failure::of_protocol(INVALID_REQUEST, problem));
        }
        if call.id.is_some_and(|id| id.get().starts_with(['[', '{', 't', 'f'])) {
            return Err(Failure::of_protocol(INVALID_REQUEST, "an id is a string or a number"));
        }
        Ok(Self { text, ..call })
    }

    pub fn params<P: DeserializeOwned>(&self) -> Result<P, Failure> {
        #[derive(Deserialize)]
        struct Only<P> {
            params: Option<P>,
        }
        let invalid = |error| Failure::of_protocol(INVALID_PARAMS, error);
        let Only { params } = serde_json::from_slice(self.text).map_err(invalid)?;
        match params {
            Some(params) => Ok(params),
            None => serde_json::from_str("{}").map_err(invalid),
        }
    }

    pub fn unknown(&self) -> Failure {
        Failure::of_protocol(METHOD_NOT_FOUND, format_args!("no method is named {}", self.method))
    }
}

/// For a field that is `Some` even if it is `null`.
pub fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// A list in a request. Its length is bounded, as each item takes more memory than its text.
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a list of at most {LIST_LIMIT} items")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(item) = list.next_element()? {
            if self.0.len() == LIST_LIMIT {
                return Err(de::Error::invalid_length(LIST_LIMIT + 1, &self));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

/// The requests in a batch, one at a time; `None` if `text` is not a well-formed batch.
pub fn batch(text: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut rest = text.strip_prefix(b"[")?;
    let calls: Vec<IgnoredAny> = serde_json::from_slice(text).ok()?;
    if calls.is_empty() {
        return None;
    }
    Some(std::iter::from_fn(move || {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (call, after) = rest.split_at(values.byte_offset());
        rest = after.trim_ascii_start().get(1..)?;
        Some(call.trim_ascii_start())
    }))
}

/// Writes the response to the request `id`, without a line break.
pub fn respond(
    output: &mut impl Write,
    id: &RawValue,
    outcome: Result<impl Serialize, Failure>,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Response<'a, T> {
        jsonrpc: &'static str,
        id: &'a RawValue,
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<&'a T>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a Failure>,
    }
    let (result, error) = (outcome.as_ref().ok(), outcome.as_ref().err());
    Ok(serde_json::to_writer(output, &Response { jsonrpc: "2.0", id, result, error })?)
}

/// The `error` of a response.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    code: i32,
    message: String,
    data: Data,
}

#[derive(Debug, Serialize, Deserialize)]
struct Data {
    kind: ErrorKind,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { code: OPERATION_FAILED, message: message.to_string(), data: Data { kind } }
    }

    fn of_protocol(code: i32, problem: impl fmt::Display) -> Self {
        // The parser quotes what it was given, at any length.
        Self {
            code,
            ..Self::new(ErrorKind::Invalid, plain(format!("{:.300}", problem.to_string())))
        }
    }

    pub fn kind(&self) -> ErrorKind {
        self.data.kind
    }

    /// Whether the request was malformed, and so reached no operation.
    pub fn is_of_protocol(&self) -> bool {
        self.code != OPERATION_FAILED
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

/// Bytes as JSON can carry them.
#[derive(Serialize, Deserialize)]
pub struct Content {
    pub content: String,
    pub encoding: Encoding,
}

#[derive(Default, Serialize, Deserialize)]
pub enum Encoding {
    #[default]
    #[serde(rename = "utf-8", alias = "utf8")]
    Utf8,
    #[serde(rename = "base64")]
    Base64,
}

impl Content {
    pub fn new(bytes: Vec<u8>) -> Self {
        match String::from_utf8(bytes) {
            Ok(content) => Self { content, encoding: Encoding::Utf8 },
            Err(other) => Self {
                content: BASE64_STANDARD.encode(other.as_bytes()),
                encoding: Encoding::Base64,
            },
        }
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, Failure> {
        let mut bytes = self.content.into_bytes();
        if let Encoding::Utf8 = self.encoding {
            return Ok(bytes);
        }
        // Most encoders wrap their lines.
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        BASE64_STANDARD.decode(bytes).map_err(|error| {
            Failure::of_protocol(INVALID_PARAMS, format_args!("content is not base64: {error}"))
        })
    }
}
