//! Looks at each message before the SDK does, on both transports.
//!
//! The SDK drops what it cannot parse, and builds trees that take a hundred times the memory of
//! their text. So a tool's arguments go around it as text, and the rest must be small.

use std::io::Read;
use std::sync::Arc;

use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, JsonRpcMessage};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::rpc::present;
use crate::text::plain;

/// The most bytes of a message beside a tool's arguments.
const ENVELOPE_LIMIT: usize = 256 << 10;

/// The arguments of a `tools/call`, as JSON.
#[derive(Clone)]
pub struct Arguments(pub Arc<str>);

pub struct Passed {
    /// The message without the arguments, parsed and as text.
    pub message: ClientJsonRpcMessage,
    pub text: String,
    pub arguments: Option<Arguments>,
}

/// The reply to send in a message's place. Notifications and responses get none.
pub struct Refused(pub Option<String>);

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow, default, deserialize_with = "present")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present", alias = "error")]
    result: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow, default, deserialize_with = "present")]
    arguments: Option<&'a RawValue>,
}

pub fn screen(bytes: &[u8]) -> Result<Passed, Refused> {
    let text = String::from_utf8_lossy(bytes);
    let is_utf8 = matches!(text, std::borrow::Cow::Borrowed(_));
    let text = text.trim_start_matches('\u{feff}').trim_ascii();
    let envelope = envelope(text)?;
    let is_request =
        envelope.id.is_some() && (envelope.method.is_some() || envelope.result.is_none());
    let refuse = |problem: &str| {
        let wants_reply = is_request || (envelope.method.is_none() && envelope.result.is_none());
        if !wants_reply {
            return Refused(None);
        }
        Refused(Some(reply(envelope.id, ErrorCode::INVALID_REQUEST, problem)))
    };
    if !is_utf8 {
        return Err(refuse("the message is not UTF-8"));
    }
    let arguments = tool_arguments(&envelope);
    if text.len() - arguments.map_or(0, str::len) > ENVELOPE_LIMIT {
        let limit = ENVELOPE_LIMIT >> 10;
        return Err(refuse(&format!("a message may have {limit} KiB beside a tool's arguments")));
    }
    let text = match arguments {
        Some(arguments) => {
            let start = arguments.as_ptr().addr() - text.as_ptr().addr();
            [&text[..start], "{}", &text[start + arguments.len()..]].concat()
        }
        None => text.into(),
    };
    match serde_json::from_str(&text) {
        Ok(message) if is_request == matches!(message, JsonRpcMessage::Request(_)) => {
            let arguments = arguments.filter(|it| *it != "null").map(|it| Arguments(it.into()));
            Ok(Passed { message, text, arguments })
        }
        Err(error) if !error.is_data() => Err(refuse(&error.to_string())),
        _ => Err(refuse(
            r#"a request has "jsonrpc": "2.0", a method, an object as params, and a string or a 64-bit integer as id"#,
        )),
    }
}

/// The text of the arguments, as a slice of the message, if that is a `tools/call`.
fn tool_arguments<'a>(envelope: &Envelope<'a>) -> Option<&'a str> {
    let method: String = serde_json::from_str(envelope.method?.get()).ok()?;
    if method != "tools/call" {
        return None;
    }
    let params: Params = serde_json::from_str(envelope.params?.get()).ok()?;
    Some(params.arguments?.get())
}

fn envelope(text: &str) -> Result<Envelope<'_>, Refused> {
    let refuse = |code, problem: &str| Refused(Some(reply(None, code, problem)));
    match serde_json::from_str(text) {
        Ok(envelope) if text.starts_with('{') => Ok(envelope),
        // A key is there twice.
        Err(error) if text.starts_with('{') && error.is_data() => {
            let id = id_of(text.as_bytes());
            Err(Refused(Some(reply(id.as_deref(), ErrorCode::INVALID_REQUEST, &error.to_string()))))
        }
        _ => Err(match serde_json::from_str::<&RawValue>(text) {
            Ok(_) => refuse(ErrorCode::INVALID_REQUEST, "a message is one object, and no batch"),
            Err(error) => refuse(ErrorCode::PARSE_ERROR, &error.to_string()),
        }),
    }
}

/// The id of a message that is refused unread.
pub fn id_of(message: impl Read) -> Option<Box<RawValue>> {
    #[derive(Deserialize)]
    struct OnlyId {
        id: Option<Box<RawValue>>,
    }
    serde_json::from_reader::<_, OnlyId>(message).ok()?.id
}

/// An error response, which echoes `id` as it was written.
pub fn reply(id: Option<&RawValue>, code: ErrorCode, problem: &str) -> String {
    #[derive(Serialize)]
    struct Response<'a> {
        jsonrpc: &'static str,
        id: Option<&'a RawValue>,
        error: ErrorData,
    }
    let id = id.filter(|id| !id.get().starts_with(['[', '{', 't', 'f']));
    let error = ErrorData::new(code, plain(format!("{problem:.300}")), None);
    serde_json::to_string(&Response { jsonrpc: "2.0", id, error }).unwrap_or_default()
}
