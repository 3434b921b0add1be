//! `exec.run`: the rights of the RPC, and no more.

use std::io::Write as _;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Fixture, Outcome, Run, SECRET, eventually, part_needs_full};
use crate::{call, exec, is_running, marker, request};

#[test]
fn input_goes_in_and_bad_calls_are_refused_by_kind() {
    let fixture = Fixture::new();
    fixture.write("src/a", "");
    let stdout = |words, more| call(&fixture, &[], words, more)["result"]["stdout"].take();
    assert_eq!(stdout(&["wc", "-c"], json!({ "stdin": "x".repeat(3 << 20) })), "3145728\n");
    assert_eq!(stdout(&["head", "-c1"], json!({ "stdin": "x".repeat(3 << 20) })), "x");
    assert_eq!(stdout(&["wc", "-c"], json!({ "stdin": "/w==", "encoding": "base64" })), "1\n");
    assert_eq!(stdout(&["cat", "/dev/stdin"], json!({ "stdin": "piped" })), "piped");
    assert_eq!(stdout(&["cat"], json!({})), "");
    assert_eq!(stdout(&["ls"], json!({ "directory": "src" })), "a\n");

    let kind = |words, more| call(&fixture, &[], words, more)["error"]["data"]["kind"].take();
    let long = ["cat", &"x".repeat(128 << 10)];
    assert_eq!(kind(&["sh"], json!({})), "command_not_allowed");
    assert_eq!(kind(&["cat", "a\0b"], json!({})), "invalid");
    assert_eq!(kind(&long, json!({})), "too_large");
    assert_eq!(kind(&["cat"], json!({ "args": vec![""; 50_001] })), "invalid");
    assert_eq!(kind(&["ls"], json!({ "directory": "/" })), "outside_root");
}

#[test]
fn a_command_gets_what_its_rpc_has() {
    let fixture = Fixture::new();
    fixture.write("src/a", "one\n");
    fixture.write(".env", SECRET);
    fixture.write(".git/config", "kept\n");
    let decoy = fixture.decoy();
    let edit = "cd src; echo s/one/two/ | sandbox exec -- sed -i -f - a";
    fixture.run(&["--read-only"], edit).denied();
    fixture.run(&["-p", "brokered"], "sed -i s/one/two/ src/a").denied();
    assert_eq!(fixture.read("src/a"), "one\n");
    fixture.run(&["-p", "brokered"], edit).ok();
    assert_eq!(fixture.read("src/a"), "two\n");

    fixture.run(&["-p", "brokered"], "sandbox exec -- sed -i d .git/config").denied();
    fixture.run(&["-p", "brokered"], "sandbox exec -- sed '' .env").denied();
    assert_eq!(fixture.read(".git/config"), "kept\n");
    let (grant, read) = (["--read", decoy.to_str().unwrap()], format!("cat {}", decoy.display()));
    assert_eq!(fixture.run(&grant, &read).ok(), SECRET);
    fixture.run(&grant, &format!("sandbox exec -- {read}")).denied();
    fixture.run(&[], "sandbox exec -- sh").fails(126, "Permitted: grep");
}

#[test]
fn under_review_a_tool_sees_and_changes_the_commands_view() {
    let fixture = Fixture::new();
    fixture.write("a", "host\n");
    let script =
        "echo child > a; sandbox exec -- sed -i s/child/tool/ a; sandbox exec -- cat a; cat a";
    let reviewed = fixture.run(&["--review"], script);
    if part_needs_full("all but the refusal: a review needs an overlay") {
        reviewed.fails(125, "needs `full`");
        return;
    }
    assert_eq!(reviewed.ok(), "tool\ntool\n");
    assert_eq!(fixture.read("a"), "host\n");
    fixture.sandbox(&["review", "apply"]).outcome().ok();
    assert_eq!(fixture.read("a"), "tool\n");
}

#[test]
fn a_tool_that_can_write_needs_the_yes_of_any_operation() {
    let fixture = Fixture::new();
    fixture.write("a", "one\n");
    let question = fixture.outside.join("question");
    let policy = |confirm: &str, status: u8| {
        let ask = format!(r#"['sh', '-c', 'echo "$0" > {}; exit {status}']"#, question.display());
        fixture.policy(&format!("[rpc]\nconfirm = ['{confirm}']\nconfirm_command = {ask}"))
    };
    let (no, yes, delete) = (policy("delete", 1), policy("delete", 0), ["find", "a", "-delete"]);
    assert_eq!(call(&fixture, &["-p", &no], &["cat", "a"], json!({}))["result"]["stdout"], "one\n");
    exec(&fixture, &["-p", &no, "--read-only"], &["sed", "", "a"]).ok();
    assert!(!question.exists());
    // What is not asked about cannot write, even through another program.
    fixture.write("wmade", "");
    exec(&fixture, &["-p", &no], &["rg", "--pre", "sed", "x", "wmade"]);
    assert!(!fixture.path("made").exists());
    fixture.host("rg --pre sed x wmade; rm made").ok();

    let refused = call(&fixture, &["-p", &no], &delete, json!({ "stdin": "a script" }));
    assert_eq!(refused["error"]["data"]["kind"], "cancelled");
    let asked = fixture.read(&question);
    assert!(asked.contains("run find a -delete") && asked.contains("< a script"), "{asked}");
    exec(&fixture, &["-p", &no], &delete).fails(125, "the answer was no");
    exec(&fixture, &["-p", &policy("exec", 1)], &["cat", "a"]).fails(125, "the answer was no");
    exec(&fixture, &["-p", &fixture.policy("rpc.confirm = ['all']")], &delete).fails(125, "nobody");
    assert!(fixture.path("a").exists());
    exec(&fixture, &["-p", &yes], &delete).ok();
    assert!(!fixture.path("a").exists());
}

#[test]
fn calls_and_refusals_are_logged_and_the_log_is_out_of_reach() {
    let fixture = Fixture::new();
    fixture.write("a", SECRET);
    let flags = ["--audit-log", "log"];
    call(&fixture, &flags, &["grep", "d y", "a", "-"], json!({ "stdin": SECRET }));
    exec(&fixture, &flags, &["sh", "-c", ":"]).fails(126, "not allowed");
    exec(&fixture, &flags, &["sed", "-i", "d", "log"]).denied();
    let log = fixture.read("log");
    let records: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let commands: Vec<_> = records.iter().map(|record| &record["command"]).collect();
    assert_eq!(commands, ["grep 'd y' a -", "sh -c :", "sed -i d log"]);
    assert!(records[0]["action"] == "exec" && records[0]["exit_code"] == 1);
    assert!(records[1]["error"].as_str().unwrap().contains("not allowed") && !log.contains(SECRET));
}

#[test]
fn the_rules_are_those_that_the_server_started_with() {
    let fixture = Fixture::new();
    let policy = fixture.policy("[exec]\nonly = ['cat']\n[workspace]\nhide = ['key']");
    let mut command = fixture.sandbox(&["rpc", "-p", &policy, "--audit-log", "../log"]);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut ask = |count: usize| {
        let line = request(&["cat", "key"], json!({}));
        server.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
        let log = || std::fs::read_to_string(fixture.path("../log")).unwrap_or_default();
        eventually("the call is made", || log().lines().count() == count);
    };
    ask(1);
    fixture.write(&policy, "");
    fixture.write("key", SECRET);
    ask(2);
    fixture.host("cd ..; mv project old; mkdir project").ok();
    ask(3);
    let answers = Outcome::from(server.wait_with_output().unwrap()).ok();
    let answers: Vec<_> = answers.lines().collect();
    assert!(answers[1].contains("Permission denied") && answers[2].contains("has been replaced"));
}

#[test]
fn a_tool_does_not_outlive_the_run() {
    let fixture = Fixture::new();
    let marker = marker(&fixture);
    fixture.write("script", r#"BEGIN { printf "" > "started"; while (1) {} }"#);
    let script = "sandbox exec -- awk -f script $M & until [ -e started ]; do sleep 0.01; done";
    fixture.run(&["--env", &format!("M={marker}"), "--timeout", "1h"], script).ok();
    assert!(!is_running(&marker));
}
