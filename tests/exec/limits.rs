//! Time and output are bounded, and nothing is left running.

use std::io::Write as _;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Fixture, eventually};
use crate::{call, exec, is_running, marker, request};

#[test]
fn a_timeout_returns_the_output_so_far_and_ends_the_whole_tree() {
    let fixture = Fixture::new();
    let marker = marker(&fixture);
    fixture.write(&marker, "");
    let follow = format!("tail -f {marker}");
    let script = format!("trap '' TERM; {follow} & setsid {follow} & echo partial; wait");
    // A loaded machine may need more than the first limit to get as far as the output.
    let result = [1, 5, 30].into_iter().find_map(|seconds| {
        let policy = format!("[exec]\nallow = ['sh', 'setsid']\n[limits]\ntimeout = '{seconds}s'");
        let flags = ["-p", &fixture.policy(&policy)];
        let result = call(&fixture, &flags, &["sh", "-c", &script], json!({}))["result"].take();
        assert!(!is_running(&marker));
        Some(result).filter(|result| result["stdout"] == "partial\n")
    });
    let result = result.unwrap();
    assert_eq!([&result["timed_out"], &result["truncated"]], [true, false]);
    assert_eq!(result["exit_code"], 124);
}

#[test]
fn a_fifo_holds_a_call_only_until_the_timeout() {
    let fixture = Fixture::new();
    fixture.write(".env", "");
    fixture.host("mkfifo fifo").ok();
    for flags in [&["--timeout", "0.2s"][..], &["--timeout", "0.2s", "--json"]] {
        assert_eq!(exec(&fixture, flags, &["sed", "", "fifo"]).status, 124);
    }
}

#[test]
fn output_is_cut_at_the_limit_and_the_program_is_ended() {
    let fixture = Fixture::new();
    let flood = call(&fixture, &[], &["cat", "/dev/zero"], json!({}))["result"].take();
    assert_eq!(flood["stdout"].as_str().unwrap().len(), 1 << 20);
    assert_eq!([&flood["truncated"], &flood["timed_out"]], [true, false]);

    let flags = ["-p", &fixture.policy("[limits]\noutput = 5"), "--json"];
    let print = |text: &str| {
        let program = format!(r#"BEGIN {{ printf "{text}" > "/dev/stderr"; printf "out" }}"#);
        serde_json::from_str::<Value>(&exec(&fixture, &flags, &["awk", &program]).stdout).unwrap()
    };
    let (exact, split) = (print("12345"), print("ééé"));
    assert!(exact["truncated"] == false && exact["stderr"] == "12345" && exact["stdout"] == "out");
    assert!(split["truncated"] == true && split["stderr"] == "éé", "{split}");

    fixture.write("long", "123456789");
    assert_eq!(exec(&fixture, &flags[..2], &["cat", "long"]).ok(), "123456789");
}

#[test]
fn the_policys_limit_on_files_holds() {
    let fixture = Fixture::new();
    fixture.write("long", "line\n".repeat(1000));
    let policy = fixture.policy("[limits]\nfile_size = '1KiB'");
    exec(&fixture, &["-p", &policy], &["sort", "-o", "copy", "long"]).denied();
    assert_eq!(fixture.read("copy").len(), 1024);
}

#[test]
fn a_tool_ends_with_the_server_that_started_it() {
    let fixture = Fixture::new();
    let marker = marker(&fixture);
    fixture.write(&marker, "");
    let mut command = fixture.sandbox(&["rpc", "--timeout", "1h"]);
    let mut server = command.stdin(Stdio::piped()).spawn().unwrap();
    let line = request(&["tail", "-f", &marker], json!({}));
    server.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
    eventually("the tool starts", || is_running(&marker));
    server.kill().and_then(|()| server.wait()).unwrap();
    eventually("the tool ends", || !is_running(&marker));
}
