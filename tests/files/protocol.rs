//! The RPC's messages, over `sandbox rpc`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Fixture, Run, SECRET};
use crate::{json_lines, request};

fn exchange(fixture: &Fixture, input: impl AsRef<[u8]>) -> Vec<Value> {
    json_lines(&fixture.sandbox(&["rpc"]).outcome_with(input).ok())
}

#[test]
fn every_method_has_its_result() {
    let fixture = Fixture::new();
    let calls = [
        ("fs.write", json!({ "path": "d/a", "content": "é\n" }), json!({ "bytes": 3 })),
        (
            "fs.patch",
            json!({ "patch": "@@\n-é\n+e\n", "path": "d/a" }),
            json!({ "files": ["d/a"] }),
        ),
        ("fs.copy", json!({ "source": "d/a", "destination": "b" }), json!({})),
        ("fs.diff", json!({ "old": "d/a", "new": "b" }), json!({ "diff": "" })),
        ("fs.read", json!({ "path": "b" }), json!({ "content": "e\n", "encoding": "utf-8" })),
        (
            "fs.append",
            json!({ "path": "b", "content": "/w\nA=\n", "encoding": "base64" }),
            json!({ "bytes": 2 }),
        ),
        (
            "fs.read",
            json!({ "path": "b", "offset": 2, "length": 1 }),
            json!({ "content": "/w==", "encoding": "base64" }),
        ),
        ("fs.mkdir", json!({ "path": "e" }), json!({})),
        ("fs.move", json!({ "source": "b", "destination": "e" }), json!({})),
        ("fs.exists", json!({ "path": "e/b", "type": "file" }), json!({ "exists": true })),
        ("fs.delete", json!({ "path": "d", "recursive": true }), json!({})),
    ];
    let mut input =
        String::from_iter(calls.iter().map(|(name, params, _)| request(name, params.clone())));
    input += &request("fs.info", json!({ "path": "e" }));
    input += &(request("fs.list", Value::Null) + &request("fs.history", json!({})));
    let responses = exchange(&fixture, input);
    for ((method, _, result), response) in calls.iter().zip(&responses) {
        assert_eq!(response, &json!({ "jsonrpc": "2.0", "id": 1, "result": result }), "{method}");
    }
    let [.., info, list, history] = &responses[..] else { panic!() };
    assert_eq!(list["result"]["entries"], json!([info["result"]]));
    assert_eq!(info["result"]["type"], "directory");
    assert_eq!(history["result"]["records"].as_array().unwrap().len(), calls.len() + 2);
}

#[test]
fn every_failure_has_a_code_and_a_kind_and_the_server_goes_on() {
    let fixture = Fixture::new();
    fixture.write(".env", SECRET);
    fixture.host("truncate -s 65M big; echo a > file").ok();
    let write =
        |content, encoding| json!({ "path": "x", "content": content, "encoding": encoding });
    let cases = [
        ("{\n".into(), -32700, "invalid"),
        (format!("{{\"x\":{}\n", "[".repeat(100_000)), -32700, "invalid"),
        ("[{\"jsonrpc\":\"2.0\",\"method\":\"fs.list\"},{\"method\"]\n".into(), -32700, "invalid"),
        ("[1,\n".into(), -32700, "invalid"),
        ("[]\n".into(), -32600, "invalid"),
        ("{\"id\":1,\"jsonrpc\":\"1.0\",\"method\":\"fs.list\"}\n".into(), -32600, "invalid"),
        ("{\"id\":[],\"jsonrpc\":\"2.0\",\"method\":\"fs.list\"}\n".into(), -32600, "invalid"),
        (request("fs.chmod", json!({})), -32601, "invalid"),
        (request("fs.read", json!({})), -32602, "invalid"),
        (request("fs.read", json!({ "path": "file", "offset": -1 })), -32602, "invalid"),
        (request("fs.delete", json!({ "path": "file", "dry_run": true })), -32602, "invalid"),
        (request("fs.write", write("!", "base64")), -32602, "invalid"),
        (request("fs.write", write("", "latin-1")), -32602, "invalid"),
        (request("fs.read", json!({ "path": "/" })), -32000, "outside_root"),
        (request("fs.read", json!({ "path": "x" })), -32000, "not_found"),
        (request("fs.read", json!({ "path": ".env" })), -32000, "permission_denied"),
        (request("fs.read", json!({ "path": "big" })), -32000, "too_large"),
        (request("fs.mkdir", json!({ "path": "file" })), -32000, "already_exists"),
        (request("fs.patch", json!({ "patch": "prose", "path": "file" })), -32000, "patch_failed"),
    ];
    let responses = exchange(&fixture, String::from_iter(cases.iter().map(|case| &*case.0)));
    assert_eq!(responses.len(), cases.len());
    for ((line, code, kind), response) in cases.iter().zip(&responses) {
        assert_eq!(response["error"]["code"], *code, "{line:.80}");
        assert_eq!(response["error"]["data"]["kind"], *kind, "{line:.80}");
    }
}

#[test]
fn ids_notifications_batches_and_untidy_lines_follow_the_standard() {
    let fixture = Fixture::new();
    let mkdir = |id: &str, path: &str| {
        format!(r#"{{"jsonrpc":"2.0",{id}"method":"fs.mkdir","params":{{"path":"{path}"}}}}"#)
    };
    let input = format!(
        "\u{feff}{}\r\n\r\n{}\n[{}]\n[ {} , 7, {}]\n{}",
        mkdir(r#""id":"text","#, "a"),
        mkdir("", "b"),
        mkdir("", "c"),
        mkdir("", "d"),
        mkdir(r#""id":-2,"#, "e"),
        mkdir(r#""id":null,"#, "f"),
    );
    let [first, batch, last] = &exchange(&fixture, input)[..] else { panic!() };
    assert_eq!(first["id"], "text");
    assert_eq!([&batch[0]["error"]["code"], &batch[1]["id"]], [-32600, -2]);
    assert_eq!(last, &json!({ "jsonrpc": "2.0", "id": null, "result": {} }));
    assert_eq!(fixture.host("echo *").ok(), "a b c d e f\n");
}

#[test]
fn an_id_is_echoed_as_it_was_written() {
    let fixture = Fixture::new();
    for id in ["123456789012345678901234567890", "1.10", "1e400", "\"\\ud83d\""] {
        let line = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"fs.list"}}"#);
        let answer = fixture.sandbox(&["rpc"]).outcome_with(line).ok();
        assert!(answer.contains(&format!(r#""id":{id},"result""#)), "{answer}");
    }
}

#[test]
fn a_long_message_is_refused_before_it_ends_and_one_at_the_limit_is_served() {
    let fixture = Fixture::new();
    let mut command = fixture.sandbox(&["rpc"]);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut response = || json_lines(&lines.next().unwrap().unwrap()).remove(0);
    let mut longest = request("fs.mkdir", json!({ "path": "a" })).trim_end().to_owned();
    longest += &"x".repeat((64 << 20) - longest.len());

    input.write_all(longest.as_bytes()).and_then(|()| input.write_all(b"x")).unwrap();
    assert_eq!(response()["error"]["data"]["kind"], "too_large");
    writeln!(input, "{}{longest}", request("fs.mkdir", json!({ "path": "smuggled" }))).unwrap();
    assert_eq!(response()["error"]["code"], -32700);
    input.write_all(request("fs.list", json!({})).as_bytes()).unwrap();
    assert_eq!(response()["result"]["entries"], json!([]));
    drop(input);
    assert!(server.wait().unwrap().success());
}

#[test]
fn the_policy_decides_what_is_served() {
    let fixture = Fixture::new();
    let mkdir = request("fs.mkdir", json!({ "path": "a" }));
    let refused = fixture.sandbox(&["rpc", "--read-only"]).outcome_with(&mkdir).ok();
    assert_eq!(json_lines(&refused)[0]["error"]["data"]["kind"], "read_only");
    fixture.sandbox(&["rpc", "-p", "strict"]).outcome_with(&mkdir).fails(125, "RPC off");
    assert!(!fixture.path("a").exists());
}
