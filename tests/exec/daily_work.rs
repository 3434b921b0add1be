//! Harmless calls work as they do unconfined, whatever their arguments look like.

use sandbox::exec::DEFAULT_WHITELIST;
use serde_json::{Value, json};

use crate::common::{Fixture, Run, SECRET, lacks};
use crate::{exec, unconfined};

/// A repository with a hidden file, so that the root and `.git` both hold guards.
fn project() -> Fixture {
    let fixture = Fixture::new();
    fixture.write("notes.txt", "one\na\nfoo/bar\nb\ncafé..\n");
    fixture.write("src/deep/x.txt", "a\na\n");
    fixture.write(".git/config", "");
    fixture.write(".env", SECRET);
    fixture
}

#[test]
fn every_default_program_answers_as_it_does_unconfined() {
    if lacks(&DEFAULT_WHITELIST) {
        return;
    }
    let fixture = project();
    let calls: &[&[&str]] = &[
        &["grep", "-rn", "--include=src/x", "-e", "foo/bar", "-e", "é..", "notes.txt", "/dev/null"],
        &["grep", "-c", "^.....\\.$", "notes.txt"],
        &["rg", "--sort=path", "-n", "a", "src", "notes.txt"],
        &["sed", "-n", "/a/,/b/p", "notes.txt"],
        &["sed", "1,5s/a/b/", "src/../notes.txt"],
        &["awk", "/^a/ { n++ } END { print n }", "src/deep/x.txt"],
        &["find", ".", "-name", "x.txt"],
        &["find", "src", "-type", "f", "-exec", "wc", "-l", "{}", ";"],
        &["cat", "notes.txt", "missing"],
        &["head", "-2", "notes.txt"],
        &["tail", "-n+4", "notes.txt"],
        &["wc", "-m", "notes.txt"],
        &["sort", "-S1", "notes.txt"],
        &["uniq", "-c", "src/deep/x.txt"],
        &["cut", "-d/", "-f2", "notes.txt"],
        &["tr", "a", "b"],
        &["diff", "notes.txt", "src/deep/x.txt"],
        &["file", "notes.txt", "src"],
        &["stat", "-c", "%n %s %a %u %y", "notes.txt"],
        &["ls", "-lnR", "src"],
        &["du", "-b", "src"],
    ];
    assert!(DEFAULT_WHITELIST.iter().all(|name| calls.iter().any(|words| words[0] == *name)));
    for words in calls {
        let (ours, theirs) = (exec(&fixture, &[], words), unconfined(&fixture, words));
        assert_eq!(format!("{ours:?}"), format!("{theirs:?}"), "{words:?}");
    }
}

#[test]
fn files_are_changed_in_place_even_beside_guarded_ones() {
    let fixture = project();
    exec(&fixture, &[], &["sed", "-i.bak", "s/one/two/", "notes.txt"]).ok();
    let twice =
        ["-exec", "sed", "-i", "s/^a$/b/", "{}", ";", "-exec", "sed", "-i", "s/^b$/c/", "{}", "+"];
    exec(&fixture, &[], &[&["find", ".", "-name", "*.txt"], &twice[..]].concat()).ok();
    assert_eq!(fixture.read("notes.txt"), "two\nc\nfoo/bar\nc\ncafé..\n");
    assert_eq!(fixture.read("src/deep/x.txt"), "c\nc\n");
    exec(&fixture, &[], &["sort", "-u", "-o", "sorted", "src/deep/x.txt"]).ok();
    exec(&fixture, &[], &["awk", r#"{ print >> "sorted" }"#, "src/deep/x.txt"]).ok();
    assert_eq!(fixture.read("sorted"), "c\nc\nc\n");
    exec(&fixture, &[], &["find", "src", "notes.txt.bak", "-delete"]).ok();
    assert_eq!(fixture.host("ls -A").ok(), ".env\n.git\nnotes.txt\nsorted\n");
}

#[test]
fn the_streams_and_the_directory_are_the_callers() {
    let fixture = project();
    let mut command =
        fixture.sandbox(&["exec", "-w", "..", "--", "cat", "/dev/stdin", "deep/x.txt"]);
    let script = "cd src; echo piped | sandbox exec -w .. -- cat - deep/x.txt";
    assert_eq!(fixture.host(script).ok(), "piped\na\na\n");
    let output = command.current_dir(fixture.path("src")).outcome();
    assert_eq!(output.ok(), "a\na\n");
}

#[test]
fn json_holds_the_result_or_the_refusal() {
    let fixture = project();
    let ended =
        fixture.sandbox(&["exec", "--json", "--", "cat", "-", "gone"]).outcome_with(b"a\xff");
    let mut result: Value = serde_json::from_str(&ended.stdout).unwrap();
    assert!(ended.status == 1 && result["stderr"].take().as_str().unwrap().contains("gone"));
    let expected = json!({
        "exit_code": 1, "stdout": "a\u{fffd}", "stderr": null, "truncated": false, "timed_out": false
    });
    assert_eq!(result, expected);
    let refused = exec(&fixture, &["--json"], &["sh"]).fails(126, "not allowed");
    let refused: Value = serde_json::from_str(&refused.stdout).unwrap();
    assert_eq!(refused["error"]["kind"], "command_not_allowed");
}

#[test]
fn the_policy_extends_or_replaces_the_whitelist() {
    let fixture = project();
    exec(&fixture, &[], &["echo", "hi"]).fails(126, &DEFAULT_WHITELIST.join(", "));
    let more = &fixture.policy("[exec]\nallow = ['echo', 'not-installed', 'zcat']");
    assert_eq!(exec(&fixture, &["-p", more], &["echo", "hi"]).ok(), "hi\n");
    exec(&fixture, &["-p", more], &["not-installed"]).fails(127, "not found");
    exec(&fixture, &["-p", more], &["zcat"]).fails(125, "to `exec.allow`");

    let only = &fixture.policy("[exec]\nonly = ['find', 'echo']");
    exec(&fixture, &["-p", only], &["cat", "notes.txt"]).fails(126, "Permitted: find, echo.");
    let found = exec(&fixture, &["-p", only], &["find", "notes.txt", "-exec", "cat", "{}", "+"]);
    assert_eq!(found.denied().stdout, "");

    let script = &fixture.policy("[exec]\nallow = ['zcat', 'sh', 'gzip']");
    fixture.host("echo packed | gzip > a.gz").ok();
    assert_eq!(exec(&fixture, &["-p", script], &["zcat", "a.gz"]).ok(), "packed\n");
}
