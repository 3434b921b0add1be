//! The input is the size of the pieces in which a client's bytes arrive, and then those bytes.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/rpc/lines.rs"]
mod lines;
#[allow(dead_code)]
#[path = "../../src/rpc/message.rs"]
mod message;

use std::collections::HashMap;
use std::io::{BufRead as _, BufReader};

use lines::{Budget, Line};
use message::{Call, Content};
use sandbox::{text, workspace};
use serde_json::Value;
use serde_json::value::RawValue;

/// Far below the real limit, so that inputs reach it.
const MESSAGE_LIMIT: usize = 400;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece, bytes)) = input.split_first() else { return };
    let (mut client, budget) =
        (BufReader::with_capacity(1 + piece as usize, bytes), Budget::default());
    for expected in bytes.split_inclusive(|&byte| byte == b'\n') {
        let is_too_long = expected.strip_suffix(b"\n").unwrap_or(expected).len() > MESSAGE_LIMIT;
        match lines::read(&mut client, &budget).unwrap() {
            Line::Whole(line, _) => {
                assert!(line == expected && !is_too_long);
                check_line(line.trim_ascii());
            }
            Line::Refused(_) => {
                assert!(is_too_long);
                client.skip_until(b'\n').unwrap();
            }
            Line::End => panic!("a line is lost"),
        }
    }
    assert!(matches!(lines::read(&mut client, &budget), Ok(Line::End)));
    let sent = serde_json::to_vec(&Content::new(bytes.into())).unwrap();
    assert_eq!(serde_json::from_slice::<Content>(&sent).unwrap().into_bytes().unwrap(), bytes);
});

/// A batch is cut where serde_json cuts it.
fn check_line(line: &[u8]) {
    let calls = message::batch(line).map(Vec::from_iter);
    if str::from_utf8(line).is_ok() {
        let items = serde_json::from_slice::<Vec<&RawValue>>(line).ok().filter(|it| !it.is_empty());
        assert_eq!(calls, items.map(|it| it.iter().map(|raw| raw.get().as_bytes()).collect()));
    }
    calls.unwrap_or_else(|| vec![line]).into_iter().for_each(check_call);
}

/// A request means what a general parser takes it to mean, and its answer is one line with its id.
fn check_call(text: &[u8]) {
    let (id, outcome) = match (Call::parse(text), serde_json::from_slice::<Value>(text)) {
        (Ok(call), tree) => {
            if let Ok(tree) = tree {
                assert!(tree["jsonrpc"] == "2.0" && tree["method"] == *call.method);
                let id = call.id.map(|id| serde_json::from_str(id.get()).unwrap());
                assert_eq!(tree.get("id"), id.as_ref());
                if let (Ok(params), Some(given @ Value::Object(_))) =
                    (call.params::<Value>(), tree.get("params"))
                {
                    assert_eq!(&params, given);
                }
            }
            let content = call.params().and_then(Content::into_bytes);
            (call.id.unwrap_or(RawValue::NULL), content.map(Content::new))
        }
        (Err(failure), _) => (RawValue::NULL, Err(failure)),
    };
    if let Err(failure) = &outcome {
        assert_eq!(text::plain(failure.to_string()), failure.to_string());
    }
    let mut answer = Vec::new();
    message::respond(&mut answer, id, outcome).unwrap();
    let fields: HashMap<&str, &RawValue> = serde_json::from_slice(&answer).unwrap();
    assert!(fields.contains_key("result") != fields.contains_key("error"));
    assert!(!answer.contains(&b'\n') && fields["id"].get() == id.get());
}
