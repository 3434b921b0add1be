//! What is shown.

use serde_json::{Value, json};

use crate::common::terminal::Terminal;
use crate::common::{Run, lacks};
use crate::{project, review, reviewed, snapshot};

#[test]
fn git_can_apply_the_diff() {
    if lacks(&["git"]) {
        return;
    }
    let script = r#"echo more >>one; chmod +x two; rm -r dir/sub; ln -s one link; rm dir/three; ln -s ../one dir/three
        printf 'a\r\nb' >'dos file'; : >empty; echo q >"$(printf 'é"\t\377')""#;
    let (fixture, direct) = (project(), project());
    direct.host(script).ok();
    reviewed(&fixture, script);
    let diff = review(&fixture, &["diff"]).ok();
    assert_eq!(diff, review(&fixture, &["diff", "--raw"]).ok());
    fixture.command("git").arg("apply").outcome_with(diff).ok();
    assert_eq!(snapshot(&fixture), snapshot(&direct));
}

#[test]
fn what_git_cannot_say_is_noted() {
    let fixture = project();
    reviewed(
        &fixture,
        r"mkdir void; chmod 666 one; printf '\0' >blob; mkdir -p .github/workflows .vscode; touch .github/workflows/ci.yml .vscode/tasks.json dir/.git",
    );
    let diff = review(&fixture, &["diff"]).ok();
    for expected in [
        "# void/: new directory",
        "# one: mode 0666",
        "Binary files /dev/null and b/blob differ",
        "ci.yml: CI may run this later",
        "tasks.json: an editor may run this later",
        "dir/.git: git may run this later",
    ] {
        assert!(diff.contains(expected), "{expected}\n{diff}");
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let fixture = project();
    let mut shown = reviewed(
        &fixture,
        r#"x=$(printf '\033[2J\r\302\233\342\200\256'); echo "$x" >"name$x"; ln -s "$x" link"#,
    );
    for args in [&["diff"][..], &["diff", "--stat"], &["diff", "--json"], &["list"], &["apply"]] {
        let outcome = review(&fixture, args);
        shown += &outcome.stderr;
        shown += &outcome.ok();
    }
    assert!(shown.contains(r"+\u{1b}[2J\r\u{9b}\u{202e}"), "{shown}");
    assert!(!shown.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']), "{shown:?}");
}

#[test]
fn stat_and_json() {
    let fixture = project();
    reviewed(&fixture, "printf 'a\\nb\\n' >one; rm two");
    assert_eq!(
        review(&fixture, &["diff", "--stat"]).ok(),
        "M one | +2 -1\nD two | +0 -1\n0 added, 1 changed, 1 deleted\n"
    );
    let report: Value = serde_json::from_str(&review(&fixture, &["diff", "--json"]).ok()).unwrap();
    let one = &report["changes"][0];
    assert_eq!(
        [&one["path"], &one["status"], &one["lines_added"]],
        [&json!("one"), &json!("changed"), &json!(2)]
    );
    assert_eq!(report["changes"][1]["new"], Value::Null);
    let list: Value = serde_json::from_str(&review(&fixture, &["list", "--json"]).ok()).unwrap();
    assert_eq!(list[0]["id"], report["id"]);
}

#[test]
fn a_link_that_stands_for_a_directory_of_commands_is_called_out() {
    let fixture = project();
    let said = reviewed(&fixture, "for name in .github .cargo plain; do ln -s dir $name; done");
    assert!(said.contains("! .github: CI may") && said.contains("! .cargo: a shell"), "{said}");
    assert!(!said.contains("! plain"), "{said}");
}

#[test]
fn the_pager_is_not_looked_for_in_the_workspace() {
    let fixture = project();
    reviewed(&fixture, "echo shown >one");
    fixture.host("printf '#!/bin/sh\ntouch ~/ran\n' >dir/cat; chmod +x dir/cat").ok();
    let script =
        "PATH=dir:$PWD/dir:$PATH; cat </dev/null; rm ~/ran && PAGER=cat sandbox review diff";
    let mut terminal = Terminal::start(&fixture, &["sh", "-c", script]);
    terminal.expect("+shown");
    assert_eq!(terminal.wait(), 0);
    assert!(!fixture.path("~/ran").exists());
}

#[test]
fn a_file_of_very_many_lines_is_only_named() {
    let fixture = project();
    reviewed(&fixture, "yes '' | head -n 4000001 >one");
    assert!(review(&fixture, &["diff", "--stat"]).ok().starts_with("M one | binary"));
}
