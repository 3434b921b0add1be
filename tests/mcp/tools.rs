//! The tools, their texts and their listing.

use serde_json::{Value, json};

use crate::common::{Fixture, Run, SECRET, eventually, lacks};
use crate::{Session, request};

const READ_ONLY: &str = "server is in read-only mode; write operations are disabled";

#[test]
fn chisels_six_tools_give_chisels_texts() {
    let fixture = Fixture::new();
    let root = fixture.workspace.to_str().unwrap();
    let mut session = Session::new(&fixture, &["--stdio", "--root", root]);
    let mut call = |name, arguments| session.call(name, arguments).unwrap();
    let absolute = format!("{root}/a/x");
    let written = call("write_file", json!({ "path": "./a/x", "content": "é\n" }));
    assert_eq!(written, "wrote 3 bytes to ./a/x");
    let appended = call("append", json!({ "path": absolute, "content": "two\n" }));
    assert_eq!(appended, format!("appended 4 bytes to {absolute}"));
    let patch = "```diff\n--- a/other\n+++ b/other\n@@ -40,2 +40,2 @@\n é\n-two\n+three\n```";
    assert_eq!(call("patch_apply", json!({ "path": "a/x", "patch": patch })), "patched: a/x");
    let patch = "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n";
    assert_eq!(call("patch_apply", json!({ "path": "n/new", "patch": patch })), "patched: n/new");
    assert_eq!(call("create_directory", json!({ "path": "b/c" })), "created directory: b/c");
    let moved = call("move_file", json!({ "source": "a/x", "destination": "b/y" }));
    assert_eq!(moved, "moved a/x → b/y");
    let mut run = |words: &[&str]| session.run("shell_exec", words).unwrap();
    assert_eq!(run(&["cat", "b/y", "n/new"]), "exit_code: 0\nstdout:\né\nthree\nnew\n\nstderr:\n");
    assert_eq!(run(&["grep", "four", "b/y"]), "exit_code: 1\nstdout:\n\nstderr:\n");
}

#[test]
fn failures_are_results_in_chisels_words() {
    let fixture = Fixture::new();
    let (decoy, root) = (fixture.decoy(), fixture.workspace.display());
    fixture.write(".env", SECRET);
    fixture.write("a", "one\n");
    fixture.symlink(&decoy, "link");
    let mut session = Session::new(&fixture, &[]);
    let mut append =
        |path: &str| session.call("append", json!({ "path": path, "content": "x" })).unwrap_err();
    let path = decoy.to_str().unwrap();
    let outside =
        format!("security error: resolved path '{path}' is outside configured root '{root}'");
    assert_eq!(append(path), outside);
    assert!(append("link").starts_with("security error: "));
    assert_eq!(append("gone/x"), "not found: 'gone/x'");
    assert!(append(".env").starts_with("permission denied: '.env'"));
    let patch = json!({ "path": "a", "patch": "@@ -1 +1 @@\n-two\n+three\n" });
    assert!(session.call("patch_apply", patch).unwrap_err().starts_with("patch failed: "));
    let refused = session.run("shell_exec", &["sh"]).unwrap_err();
    assert!(refused.starts_with("command not allowed: 'sh'. Permitted: grep, rg, sed"));
    for path in ["link", ".env"] {
        assert!(session.call("read_file", json!({ "path": path })).is_err());
        assert!(!session.run("shell_exec", &["sed", "", path]).unwrap().contains(SECRET));
    }
    assert_eq!(fixture.read(&decoy), SECRET);

    let gone = format!("{root}/gone");
    let append = session.call("append", json!({ "path": gone, "content": "x" }));
    assert_eq!(append.unwrap_err(), format!("not found: '{gone}'"));
    for path in [path, "../.ssh/id_ed25519", "./link"] {
        assert_eq!(fixture.command("cat").arg(path).outcome().ok(), SECRET);
        let refused = session.run("shell_exec", &["cat", path]).unwrap_err();
        assert!(refused.starts_with(&format!("security error: resolved path '{path}' is outside")));
        assert!(!refused.contains(SECRET));
    }
    // A script or a pattern may look like a path.
    assert!(
        session.run("shell_exec", &["grep", "/etc/", "a", "gone"]).unwrap().contains("code: 2")
    );
}

#[test]
fn a_directory_that_receives_a_move_or_a_copy_is_named() {
    let fixture = Fixture::new();
    fixture.write("d/a", "");
    fixture.mkdir("e");
    let mut session = Session::new(&fixture, &[]);
    let moved = session.call("move_file", json!({ "source": "d", "destination": "e" }));
    assert_eq!(moved.unwrap(), "moved d → e/d");
    let copied = session.call("copy_file", json!({ "source": "e/d/a", "destination": "." }));
    assert_eq!(copied.unwrap(), "copied e/d/a → a");
    assert!(fixture.path("a").exists() && fixture.path("e/d/a").exists());
}

#[test]
fn programs_search_a_tree_with_hidden_files_as_any_other() {
    if lacks(&["rg"]) {
        return;
    }
    let fixture = Fixture::new();
    for hidden in [".env", "src/key.pem", "private/note"] {
        fixture.write(hidden, format!("needle {SECRET}\n"));
    }
    fixture.write("src/a.txt", "needle\n");
    // More names than one call of the kernel lists.
    for number in 0..1500 {
        fixture.write(format!("src/a-rather-long-name-{number}"), "");
    }
    assert_eq!(fixture.host("grep -rl needle . | wc -l").ok(), "4\n");
    let mut session = Session::new(&fixture, &["--hide", "*.pem", "--hide", "/private"]);
    let found = |path| format!("exit_code: 0\nstdout:\n{path}\n\nstderr:\n");
    let mut run =
        |words: &str| session.run("shell_exec", &Vec::from_iter(words.split(' '))).unwrap();
    assert_eq!(run("rg -l --hidden needle"), found("src/a.txt"));
    for words in
        ["grep -rl needle .", "grep -Rl needle .", "find . -type f -exec grep -l needle {} +"]
    {
        assert_eq!(run(words), found("./src/a.txt"), "{words}");
    }
    assert_eq!(run("grep -r absent ."), "exit_code: 1\nstdout:\n\nstderr:\n");
    assert_eq!(run("ls -A src").lines().filter(|line| line.starts_with('a')).count(), 1501);
    assert!(run("cat .env").contains("Permission denied"));
}

#[test]
fn files_are_listed_described_copied_and_deleted() {
    let fixture = Fixture::new();
    fixture.write("d/a", "one\n");
    fixture.write(".env", SECRET);
    let mut session = Session::new(&fixture, &[]);
    let copied = session.call("copy_file", json!({ "source": "d/a", "destination": "b" }));
    assert_eq!(copied.unwrap(), "copied d/a → b");
    assert_eq!(session.call("list_directory", json!({})).unwrap(), "b (4 bytes)\nd/\n");
    let info = session.call("file_info", json!({ "path": "b" })).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&info).unwrap()["size"], 4);
    assert!(session.call("delete_file", json!({ "path": "d" })).is_err());
    session.call("delete_file", json!({ "path": "d", "recursive": true })).unwrap();
    assert!(!fixture.path("d").exists());
    session.run("shell_exec", &["wc", "b"]).unwrap();
    let history = session.call("history", json!({})).unwrap();
    let records = history.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let actions: Vec<_> = records.map(|mut record| record["action"].take()).collect();
    assert_eq!(actions, ["copy", "list", "info", "delete", "delete", "exec"]);
}

#[test]
fn lines_are_read_as_they_are_and_results_are_marked_where_cut() {
    let fixture = Fixture::new();
    fixture.write("a", "one\r\ntwo\nthree\nfour\nfive");
    fixture.write("long", "x".repeat(100));
    fixture.write("binary", "a\0b");
    let mut session = Session::new(&fixture, &["-p", &fixture.policy("limits.output = 16")]);
    let mut read = |path, start: Option<u64>, end: Option<u64>| {
        session.call("read_file", json!({ "path": path, "start_line": start, "end_line": end }))
    };
    assert_eq!(read("a", None, Some(2)).unwrap(), "one\r\ntwo\n");
    assert_eq!(read("a", Some(3), Some(3)).unwrap(), "three\n");
    assert_eq!(read("a", Some(4), Some(99)).unwrap(), "four\nfive");
    assert_eq!(
        read("a", None, None).unwrap(),
        "one\r\ntwo\nthree\n[truncated: go on with start_line 4]"
    );
    assert_eq!(read("a", Some(6), None).unwrap_err(), "'a' ends at line 5");
    assert!(read("a", Some(3), Some(2)).is_err() && read("binary", None, None).is_err());
    assert!(
        read("long", None, None).unwrap().starts_with(&format!("{}\n[truncated", "x".repeat(16)))
    );
    assert_eq!(
        session.call("list_directory", json!({})).unwrap(),
        "a (24 bytes)\n[truncated: 2 more]"
    );
    assert!(session.run("shell_exec", &["cat", "long"]).unwrap().contains("\n[truncated: "));
}

/// The name of each tool, then `r` if it only reads and `d` if it is destructive.
fn listing(session: &mut Session) -> String {
    let listed = session.ask("tools/list", json!({}));
    let describe = |tool: &Value| {
        let mark = |hint, mark| if tool["annotations"][hint] == true { mark } else { "" };
        let name = tool["name"].as_str().unwrap();
        format!("{name}{}{}", mark("readOnlyHint", ":r"), mark("destructiveHint", ":d"))
    };
    Vec::from_iter(listed["result"]["tools"].as_array().unwrap().iter().map(describe)).join(" ")
}

#[test]
fn tools_say_what_they_may_do_and_read_only_lists_no_writer() {
    let fixture = Fixture::new();
    fixture.write("a", "one\n");
    let all = "patch_apply:d append write_file:d create_directory move_file:d shell_exec:d edit_file:d \
               search:r glob:r read_file:r read_multiple_files:r read_media_file:r list_directory:r \
               directory_tree:r file_info:r copy_file:d delete_file:d history:r git:d";
    assert_eq!(listing(&mut Session::new(&fixture, &[])), all);
    let by_variable =
        Session::start(fixture.sandbox(&["mcp"]).env("CHISEL_READ_ONLY", "TRUE"), json!({}));
    for mut session in [Session::new(&fixture, &["--read-only"]), by_variable] {
        let readers = "shell_exec:r search:r glob:r read_file:r read_multiple_files:r \
                       read_media_file:r list_directory:r directory_tree:r file_info:r history:r git:r";
        assert_eq!(listing(&mut session), readers);
        assert!(!session.greeting["instructions"].as_str().unwrap().contains("patch_apply"));
        let write = session.call("write_file", json!({ "path": "/x", "content": "" }));
        assert_eq!(write.unwrap_err(), READ_ONLY);
        assert_eq!(session.run("git", &["add", "a"]).unwrap_err(), READ_ONLY);
        assert!(
            !session
                .run("shell_exec", &["sed", "-i", "d", "a"])
                .unwrap()
                .starts_with("exit_code: 0")
        );
    }
    assert_eq!(fixture.read("a"), "one\n");
}

#[test]
fn the_prompts_own_example_works() {
    let fixture = Fixture::new();
    fixture.write("src/config.py", "retries = 3\ntimeout = 10\nverbose = False\n");
    let mut session = Session::new(&fixture, &[]);
    let name = session.ask("prompts/list", json!({}))["result"]["prompts"][0]["name"].take();
    let prompt =
        session.ask("prompts/get", json!({ "name": name, "arguments": { "task": "tidy up" } }));
    let prompt = prompt["result"]["messages"][0]["content"]["text"].as_str().unwrap();
    assert!(
        prompt.starts_with(session.greeting["instructions"].as_str().unwrap())
            && prompt.ends_with("tidy up")
    );
    for step in prompt.lines().filter(|line| line.starts_with(char::is_numeric)) {
        let (tool, arguments) = step[3..].split_once(' ').unwrap();
        session.call(tool, serde_json::from_str(arguments).unwrap()).unwrap();
    }
    assert!(fixture.read("src/config.py").contains("timeout = 30"));
}

#[test]
fn a_stalled_program_holds_up_nobody_and_ends_when_the_call_is_cancelled() {
    let fixture = Fixture::new();
    fixture.write("a", "");
    let mut session = Session::new(&fixture, &["--timeout", "1h", "--audit-log", "../log"]);
    let spin =
        json!({ "command": "awk", "args": [r#"BEGIN { printf "" > "started"; while (1) {} }"#] });
    let mut stalled = request("tools/call", json!({ "name": "shell_exec", "arguments": spin }));
    stalled["id"] = "stalled".into();
    session.send(stalled);
    eventually("the program starts", || fixture.path("started").exists());
    session.run("shell_exec", &["cat", "a"]).unwrap();
    let params = json!({ "requestId": "stalled" });
    session
        .send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params }));
    eventually("the program ends", || fixture.read("../log").contains("the call was ended"));
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let fixture = Fixture::new();
    let start = |flags: &[&str]| fixture.sandbox(&["mcp"]).args(flags).outcome();
    assert_eq!(start(&[]).ok(), "");
    start(&["--root", "gone"]).fails(1, "does not exist");
    start(&["--root", "."]).fails(1, "MCP_APP_SECRET");
    for flag in ["--read=/usr", "--write=.", "--env=A", "--allow-host=a.test", "--publish=1"] {
        start(&[flag]).fails(1, "has no effect here");
    }
    for flag in ["--port=1", "--secret=x", "--rate-limit=1", "--body-limit=1", "--public-host=a"] {
        start(&["--stdio", flag]).fails(1, "has no effect on stdio");
    }
    start(&["--http"]).fails(1, "MCP_APP_SECRET");
    start(&["--port", "0", "--secret", ""]).fails(1, "MCP_APP_SECRET");
    start(&["--port", "0", "--secret", "pasted\r"]).fails(1, "line break");
}
