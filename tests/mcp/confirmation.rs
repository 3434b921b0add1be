//! A yes comes from `confirm_command`, or from the user through the client.

use serde_json::{Value, json};

use crate::common::Fixture;
use crate::{Session, text};

fn asking(fixture: &Fixture, more: &str, capabilities: Value) -> Session {
    let policy = fixture.policy(&format!("[rpc]\nconfirm = ['all']\n{more}"));
    Session::start(&mut fixture.sandbox(&["mcp", "-p", &policy]), capabilities)
}

fn write() -> Value {
    json!({ "name": "write_file", "arguments": { "path": "a", "content": "new\n" } })
}

#[test]
fn only_an_accepted_elicitation_is_a_yes() {
    let fixture = Fixture::new();
    let mut session = asking(&fixture, "", json!({ "elicitation": {} }));
    let edit = json!({ "command": "sed", "args": ["-i", "s/old/new/", "a"] });
    let edit = json!({ "name": "shell_exec", "arguments": edit });
    for (call, shown) in [(write(), "-old\n+new"), (edit, "run sed -i s/old/new/ a")] {
        fixture.write("a", "old\n");
        for (action, left) in [("decline", "old\n"), ("cancel", "old\n"), ("accept", "new\n")] {
            let question = session.ask("tools/call", call.clone());
            assert!(question["params"]["message"].as_str().unwrap().contains(shown), "{question}");
            session.send(
                json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": action } }),
            );
            assert_eq!(text(&session.receive()).is_ok(), action == "accept");
            assert_eq!(fixture.read("a"), left);
        }
    }
    assert!(session.run("shell_exec", &["grep", "new", "a"]).unwrap().contains("new"));
}

#[test]
fn a_repeated_call_is_made_only_if_its_change_is_the_one_that_was_shown() {
    let fixture = Fixture::new();
    fixture.write("a", "old\n");
    let mut session = asking(&fixture, "", json!({}));
    let mut call = write();
    call["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": { "elicitation": { "form": {} } },
    });
    let mut first = session.ask("tools/call", call.clone());
    call["requestState"] = first["result"]["requestState"].take();
    call["inputResponses"] = json!({ "confirm": { "action": "accept" } });
    fixture.write("a", "changed\n");
    let mut second = session.ask("tools/call", call.clone());
    assert!(second["result"]["inputRequests"].to_string().contains("-changed"), "{second}");
    assert_eq!(fixture.read("a"), "changed\n");
    call["requestState"] = second["result"]["requestState"].take();
    text(&session.ask("tools/call", call)).unwrap();
    assert_eq!(fixture.read("a"), "new\n");
}

#[test]
fn the_command_asks_in_place_of_the_client_and_with_neither_it_is_a_no() {
    let fixture = Fixture::new();
    let call = |more, client| text(&asking(&fixture, more, client).ask("tools/call", write()));
    assert!(call("", json!({})).unwrap_err().contains("nobody to ask"));
    let refused = call("confirm_command = ['false']", json!({ "elicitation": {} }));
    assert!(refused.unwrap_err().contains("the answer was no") && !fixture.path("a").exists());
    call("confirm_command = ['true']", json!({})).unwrap();
    assert_eq!(fixture.read("a"), "new\n");
}
