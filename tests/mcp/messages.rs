//! Every request gets a reply, and a bad one does nothing.

use std::io::Write as _;

use serde_json::{Value, json};

use crate::common::{Fixture, Run};
use crate::{Session, initialize, request, text};

fn call(tool: &str, arguments: &str) -> String {
    let params = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
    format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{params},"id":7}}"#)
}

fn answer(session: &mut Session, line: impl AsRef<[u8]>) -> Value {
    session.server.stdin.as_ref().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    session.receive()
}

#[test]
fn a_bad_parameter_is_a_tool_error_that_names_it() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &[]);
    for (tool, arguments, cause) in [
        ("write_file", r#"{"path":"a","content":"","dryRun":true}"#, "unknown field `dryRun`"),
        ("write_file", r#"{"path":"a"}"#, "missing field `content`"),
        ("write_file", r#"{"path":"a","content":5}"#, "content: invalid type"),
        ("write_file", r#"{"path":"a","content":"\ud83d"}"#, "half a character"),
        ("write_file", r#"{"path":"a","path":"b","content":""}"#, "duplicate field"),
        ("write_file", r#"["a",""]"#, "must be an object"),
        ("write_file", "null", "missing field `path`"),
        ("edit_file", r#"{"path":"a","edits":[{"old":"","newText":""}]}"#, "edits[0]"),
        ("git", r#"{"command":"push"}"#, "expected one of `status`"),
    ] {
        let response = answer(&mut session, call(tool, arguments));
        assert!(response["id"] == 7 && text(&response).unwrap_err().contains(cause), "{response}");
    }
    assert_eq!(fixture.host("ls -A").ok(), "");
    let listed = session.ask("tools/list", json!({}));
    for tool in listed["result"]["tools"].as_array().unwrap() {
        assert_eq!(tool["inputSchema"]["additionalProperties"], false, "{tool}");
    }
}

#[test]
fn a_malformed_request_gets_an_error_with_its_id() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &[]);
    let ping =
        |fields: &str| format!(r#"{{"jsonrpc":"2.0","method":"ping",{fields}}}"#).into_bytes();
    let deep = format!(r#""id":7,"params":{{"a":{}{}}}"#, "[".repeat(999), "]".repeat(999));
    for (line, id, code) in [
        (call("chmod", "{}").into_bytes(), json!(7), -32602),
        (call("\\ud83d", "{}").into_bytes(), json!(7), -32600),
        (b"{\"id\":7,\"method\":\"\xff\"}".into(), json!(7), -32600),
        (br#"{"id":"a","method":"ping"}"#.into(), json!("a"), -32600),
        (ping(r#""id":1.5"#), json!(1.5), -32600),
        (ping(r#""id":null"#), Value::Null, -32600),
        (ping(&deep), json!(7), -32600),
        (ping(r#""params":{},"params":{},"id":7"#), json!(7), -32600),
        (b"[1]".into(), Value::Null, -32600),
        (b"{\"id\":7,".into(), Value::Null, -32700),
    ] {
        let response = answer(&mut session, &line);
        assert_eq!(
            (&response["id"], &response["error"]["code"]),
            (&id, &json!(code)),
            "{response}"
        );
    }
    assert_eq!(session.ask("ping", json!({}))["result"], json!({}));
}

#[test]
fn a_request_with_a_null_result_is_still_a_request() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &[]);
    for key in ["result", "error"] {
        let line = format!(r#"{{"jsonrpc":"2.0","id":7,"method":"ping","{key}":null}}"#);
        assert_eq!(answer(&mut session, line)["id"], 7);
    }
}

#[test]
fn a_second_use_of_an_id_and_a_call_that_outlasts_the_input_are_answered() {
    let fixture = Fixture::new();
    fixture.write("log", "");
    let mut session = Session::new(&fixture, &[]);
    let endless = call("shell_exec", r#"{"command":"tail","args":["-f","log"]}"#);
    let second = answer(&mut session, format!("{endless}\n{endless}"));
    assert!(second["id"] == 7 && second["error"].to_string().contains("use a new id"), "{second}");
    drop(session.server.stdin.take());
    let first = session.receive();
    assert!(first["id"] == 7 && first["error"].to_string().contains("input has ended"), "{first}");
}

#[test]
fn a_request_before_initialize_is_answered_and_ends_nothing() {
    let fixture = Fixture::new();
    let lines = [
        request("tools/list", json!({})),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        request("initialize", initialize(json!({}))),
        request("tools/call", json!({ "name": "glob", "arguments": { "pattern": "*" } })),
    ];
    let input: String = lines.iter().map(|line| format!("{line}\r\n\r\n")).collect();
    let output = fixture.sandbox(&["mcp"]).outcome_with(input).ok();
    let replies =
        Vec::from_iter(output.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
    assert!(replies.len() == 3 && replies[0]["error"].is_object(), "{output}");
    assert_eq!(text(&replies[2]).unwrap(), "no files match\n");
}

#[test]
fn a_huge_request_is_answered_within_a_cap_on_memory() {
    let fixture = Fixture::new();
    let mut server = fixture.command("sh");
    let mut session =
        Session::start(server.args(["-c", "ulimit -d 400000; exec sandbox mcp"]), json!({}));
    let items = format!("[{}\"\"]", "\"\",".repeat(10 << 20));
    let response =
        answer(&mut session, call("shell_exec", &format!(r#"{{"command":"ls","args":{items}}}"#)));
    assert!(text(&response).unwrap_err().contains("at most 50000"));
    let ping = format!(r#"{{"jsonrpc":"2.0","id":7,"method":"ping","params":{{"a":{items}}}}}"#);
    assert_eq!(answer(&mut session, ping)["id"], 7);
    let write =
        |size| call("write_file", &json!({ "path": "a", "content": "x".repeat(size) }).to_string());
    assert_eq!(text(&answer(&mut session, write(30 << 20))).unwrap(), "wrote 31457280 bytes to a");
    let response = answer(&mut session, write(65 << 20));
    assert!(response["id"] == 7 && response["error"]["message"].to_string().contains("64 MiB"));
    assert_eq!(session.ask("ping", json!({}))["result"], json!({}));
}
