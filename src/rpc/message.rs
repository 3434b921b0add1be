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
use serde_json::Value;

use crate::text::plain;
use crate::workspace::{Error, ErrorKind};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const OPERATION_FAILED: i32 = -32000;

const ARGUMENT_LIMIT: usize = 50_000;

/// One request, whose `params` are parsed once the method is known.
#[derive(Deserialize)]
pub struct Call<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    /// `None` for a notification.
    #[serde(default, deserialize_with = "id")]
    pub id: Option<Value>,
    #[serde(borrow)]
    pub method: Cow<'a, str>,
    #[serde(skip)]
    text: &'a [u8],
}

impl<'a> Call<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self, Failure> {
        let call: Self = serde_json::from_slice(text).map_err(|error| {
            Failure::of_protocol(if error.is_data() { INVALID_REQUEST } else { PARSE_ERROR }, error)
        })?;
        if call.jsonrpc != "2.0" || !text.starts_with(b"{") {
            let problem = r#"a request is an object with "jsonrpc": "2.0""#;
            return Err(Failure::of_protocol(INVALID_REQUEST, problem));
        }
        Ok(Self { text, ..call })
    }

    pub fn params<P: DeserializeOwned>(&self) -> Result<P, Failure> {
        #[derive(Deserialize)]
        struct Only<P> {
            params: Option<P>,
        }
        serde_json::from_slice(self.text)
            .and_then(|Only { params }| params.map_or_else(|| serde_json::from_str("{}"), Ok))
            .map_err(|error| Failure::of_protocol(INVALID_PARAMS, error))
    }

    pub fn unknown(&self) -> Failure {
        Failure::of_protocol(METHOD_NOT_FOUND, format_args!("no method is named {}", self.method))
    }
}

fn id<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    struct Scalar;
    impl de::Visitor<'_> for Scalar {
        type Value = Value;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a string or a number as the id")
        }
        fn visit_u64<E>(self, id: u64) -> Result<Value, E> {
            Ok(id.into())
        }
        fn visit_i64<E>(self, id: i64) -> Result<Value, E> {
            Ok(id.into())
        }
        fn visit_f64<E>(self, id: f64) -> Result<Value, E> {
            Ok(id.into())
        }
        fn visit_str<E>(self, id: &str) -> Result<Value, E> {
            Ok(id.into())
        }
        fn visit_unit<E>(self) -> Result<Value, E> {
            Ok(Value::Null)
        }
    }
    from.deserialize_any(Scalar).map(Some)
}

/// The `args` of a call. Their number is bounded, as each takes more memory than its text.
#[derive(Default)]
pub struct Arguments(pub Vec<String>);

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Arguments {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a list of at most {ARGUMENT_LIMIT} strings")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(argument) = list.next_element()? {
            if self.0.len() == ARGUMENT_LIMIT {
                return Err(de::Error::invalid_length(ARGUMENT_LIMIT + 1, &self));
            }
            self.0.push(argument);
        }
        Ok(self)
    }
}

/// The requests in a batch, one at a time; `None` if `text` is not a well-formed batch.
pub fn batch(text: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut rest = text.strip_prefix(b"[")?;
    serde_json::from_slice::<Vec<IgnoredAny>>(text).ok().filter(|calls| !calls.is_empty())?;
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
    id: &Value,
    outcome: Result<impl Serialize, Failure>,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Response<'a, T> {
        jsonrpc: &'static str,
        id: &'a Value,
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
