//! `run_command`.

use serde_json::{Value, json};

use crate::common::{Fixture, Run, SECRET, eventually, lacks};
use crate::{Session, request, text};

fn run(session: &mut Session, command: &str) -> String {
    session.call("run_command", json!({ "command": command })).unwrap()
}

fn is_listed(session: &mut Session) -> bool {
    let tools = session.ask("tools/list", json!({}))["result"]["tools"].take();
    tools.as_array().unwrap().iter().any(|tool| tool["name"] == "run_command")
}

#[test]
fn it_is_there_only_with_the_flag() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &[]);
    assert!(!is_listed(&mut session));
    let refusal = session.call("run_command", json!({ "command": "touch ran" })).unwrap_err();
    assert!(refusal.contains("--allow-run") && !fixture.path("ran").exists());
    assert!(is_listed(&mut Session::new(&fixture, &["--allow-run"])));
}

#[test]
fn it_builds_under_the_servers_policy_and_flags() {
    if lacks(&["make", "cc"]) {
        return;
    }
    let fixture = Fixture::new();
    let (decoy, granted) = (fixture.decoy(), fixture.write("~/granted", "granted\n"));
    assert_eq!(fixture.host(&format!("cat {}", decoy.display())).ok(), SECRET);
    fixture.write("main.c", "int main() { return 7; }");
    let flags = [
        "--allow-run",
        "--env",
        "A=a",
        "--read",
        granted.to_str().unwrap(),
        "--protect",
        "/main.c",
    ];
    let mut session = Session::new(&fixture, &flags);
    assert_eq!(run(&mut session, "make -s main && cp main /tmp"), "exit_code: 0\noutput:\n");
    let output = run(&mut session, "echo $A; cat ~/granted >&2; /tmp/main");
    assert_eq!(output, "exit_code: 7\noutput:\na\ngranted\n");
    let output = run(&mut session, &format!("cat {} || echo x > main.c", decoy.display()));
    assert!(output.starts_with("exit_code: 2") && !output.contains(SECRET), "{output}");
    assert!(session.call("history", json!({})).unwrap().contains("run_command"));

    // After `sandbox stop` the next call gets a new sandbox.
    fixture.sandbox(&["stop"]).outcome().ok();
    eventually("it runs again", || {
        let reply = session.call("run_command", json!({ "command": "true" }));
        reply.is_ok_and(|text| text.contains("this is a new one"))
    });
    assert_eq!(run(&mut session, "test -e /tmp/main"), "exit_code: 1\noutput:\n");
    drop(session);
    assert_eq!(fixture.sandbox(&["ps", "--json"]).outcome().ok(), "[]\n");
}

#[test]
fn a_command_reads_as_it_would_to_sh() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &["--allow-run"]);
    for script in ["# nothing", "echo 'open", "echo $0 $# >&2; echo a\nno-such-program", ")"] {
        let direct = fixture.command("sh").args(["-c", "exec sh -c \"$0\" 2>&1", script]).outcome();
        let expected = format!("exit_code: {}\noutput:\n{}", direct.status, direct.stdout);
        assert_eq!(run(&mut session, script), expected);
    }
}

#[test]
fn output_keeps_its_start_and_end_and_time_is_limited() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &["--allow-run"]);
    let output = run(&mut session, "seq 1000000");
    assert!(output.starts_with("exit_code: 0\noutput:\n1\n2\n") && output.ends_with("\n1000000\n"));
    assert!(output.len() < 66_000 && output.contains("bytes are left out here"));
    let timed = session.call("run_command", json!({ "command": "sleep 1000", "timeout": 0.1 }));
    assert!(timed.as_ref().unwrap().starts_with("exit_code: 124"), "{timed:?}");
}

#[test]
fn a_background_server_lasts_between_calls_and_ends_as_the_reply_says() {
    if lacks(&["python3", "curl"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("index.html", "served");
    let mut session = Session::new(&fixture, &["--allow-run"]);
    let mut start = |command| {
        session.call("run_command", json!({ "command": command, "background": true })).unwrap()
    };
    // On a slow machine it is not over yet.
    let failed = start("echo no; exit 3");
    assert!(failed == "exit_code: 3\noutput:\nno\n" || failed.starts_with("It runs"), "{failed}");
    let reply = start("python3 -m http.server -b 127.0.0.1 8000");
    let [_, show, _, end, ..] = reply.split('`').collect::<Vec<_>>()[..] else { panic!("{reply}") };
    eventually("it serves", || run(&mut session, "curl -s localhost:8000").ends_with("served"));
    assert!(run(&mut session, show).contains("GET / HTTP"));
    assert!(run(&mut session, end).starts_with("exit_code: 0"));
    eventually("it has ended", || {
        run(&mut session, "curl -s localhost:8000").starts_with("exit_code: 7")
    });
}

#[test]
fn it_reports_progress_and_a_cancellation_ends_it() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &["--allow-run"]);
    let arguments = json!({ "command": "echo $$ > pid; echo compiling; sleep 1000" });
    let params =
        json!({ "name": "run_command", "arguments": arguments, "_meta": { "progressToken": "p" } });
    session.send(request("tools/call", params));
    eventually("progress comes", || {
        let progress = session.receive()["params"].take();
        progress["progressToken"] == "p" && progress["message"] == "compiling"
    });
    session.send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } }));
    let probe = json!({ "name": "run_command", "arguments": { "command": "while kill -0 $(cat pid); do sleep 0.02; done" } });
    session.send(json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": probe }));
    let reply: Value =
        std::iter::repeat_with(|| session.receive()).find(|it| it["id"] == 2).unwrap();
    assert!(text(&reply).unwrap().starts_with("exit_code: 0"));
}

#[test]
fn it_needs_the_yes_that_the_policy_asks_for() {
    let fixture = Fixture::new();
    for (answer, is_run) in [("false", false), ("true", true)] {
        let policy =
            fixture.policy(&format!("[rpc]\nconfirm = ['exec']\nconfirm_command = ['{answer}']"));
        let mut session = Session::new(&fixture, &["--allow-run", "-p", &policy]);
        assert_eq!(session.call("run_command", json!({ "command": "touch ran" })).is_ok(), is_run);
        assert_eq!(fixture.path("ran").exists(), is_run);
    }
}
