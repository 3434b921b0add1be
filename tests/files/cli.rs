//! `sandbox fs` outside a sandbox.

use serde_json::{Value, json};

use crate::common::terminal::Terminal;
use crate::common::{Fixture, SECRET};
use crate::{fs, json_lines};

#[test]
fn verbs_answer_in_the_words_of_tinyfs() {
    let fixture = Fixture::new();
    let run = |line: &str, input: &str| {
        fs(&fixture, &[&["-y"], &*Vec::from_iter(line.split(' '))].concat(), input).ok()
    };
    assert_eq!(run("write a one", ""), "Successfully wrote to a\n");
    assert_eq!(run("write b --content -two", ""), "Successfully wrote to b\n");
    assert_eq!(run("append a", "\nmore\n"), "Successfully appended to a\n");
    assert_eq!(run("patch a", "@@\n-more\n+less\n"), "Successfully patched a\n");
    assert_eq!(run("read a", ""), "one\nless\n");
    assert_eq!(run("read a --offset 4 --length 2", ""), "le");
    assert_eq!(run("mkdir z", ""), "Successfully created directory z\n");
    assert_eq!(run("list", ""), "Contents of .:\n📁 z/\n📄 a (9 bytes)\n📄 b (4 bytes)\n");
    assert!(run("diff a b", "").starts_with("--- a\n+++ b\n@@ -1,2 +1 @@\n-one\n-less\n+-two\n"));
    assert_eq!(run("copy a z", ""), "Successfully copied a to z\n");
    assert_eq!(run("move b z/c", ""), "Successfully moved b to z/c\n");
    assert_eq!(run("exists z -t directory", ""), "The directory z exists.\n");
    let info = "Information for z/c:\n  Name: c\n  Type: File\n  Size: 4 bytes\n  Modified: 2";
    assert!(run("info z/c", "").starts_with(info));
    let listed: Value = serde_json::from_str(&run("list z -j", "")).unwrap();
    assert_eq!([&listed[1]["path"], &listed[1]["size"]], [&json!("z/c"), &json!(4)]);
    assert_eq!(run("delete -r z", ""), "Successfully deleted z\n");
    assert_eq!(fixture.host("ls -A").ok(), "a\n");
    let verbose = fs(&fixture, &["-v", "read", "a"], "");
    assert_eq!(verbose.stderr, "sandbox: read 'a': done\n");
}

#[test]
fn any_bytes_pass_through_unchanged() {
    let fixture = Fixture::new();
    fs(&fixture, &["-y", "write", "bytes"], Vec::from_iter(0..=255)).ok();
    assert_eq!(std::fs::read(fixture.path("bytes")).unwrap(), Vec::from_iter(0..=255));
    fixture.host("sandbox fs read bytes | cmp - bytes").ok();
}

#[test]
fn the_exit_status_tells_failures_apart() {
    let fixture = Fixture::new();
    fixture.write("file", "a\n");
    fixture.write(".env", SECRET);
    let missing = fs(&fixture, &["exists", "none"], "").fails(1, "");
    assert_eq!(missing.stdout, "The path none does not exist.\n");
    fs(&fixture, &["read", "none"], "").fails(1, "sandbox: not found: 'none'");
    fs(&fixture, &["read", "../x"], "").fails(2, "outside the workspace");
    fs(&fixture, &["read", ".env"], "").fails(2, "hidden").denied();
    fs(&fixture, &["--protect", "file", "-y", "delete", "file"], "").fails(2, "protected");
    fs(&fixture, &["--read-only", "-y", "delete", "file"], "").fails(2, "read-only");
    fs(&fixture, &["delete", "file"], "y\n").fails(3, "-y");
    fs(&fixture, &["-y", "patch", "file"], "@@\n-b\n+c\n").fails(4, "patch failed");
    fixture.host("sandbox fs read file > /dev/full").fails(5, "No space left");
    let failed = fs(&fixture, &["--json", "read", "none"], "").fails(1, "not found");
    assert_eq!(
        serde_json::from_str::<Value>(&failed.stdout).unwrap()["error"]["kind"],
        "not_found"
    );
    assert_eq!(fixture.read("file"), "a\n");
}

#[test]
fn hostile_names_and_contents_never_reach_a_terminal() {
    let fixture = Fixture::new();
    fixture.write("a\x1b]0;x\x07\u{9b}\u{202e}", "\x1b]0;x\x07\u{9b}\u{202e}\n");
    fixture.write("b", "");
    let script = "for verb in read info 'diff b' '-j read' '-y mkdir'; do sandbox fs $verb a*; done
        sandbox fs list; sandbox fs -j list";
    let mut terminal = Terminal::start(&fixture, &["sh", "-c", script]);
    assert_eq!(terminal.wait(), 0);
    assert_eq!(terminal.screen.matches("202e").count(), 10, "{}", terminal.screen);
    assert!(!terminal.screen.contains(['\x07', '\u{9b}', '\u{202e}']));
}

#[test]
fn many_processes_share_one_file_and_one_audit_log() {
    let fixture = Fixture::new();
    fixture.write("file", "");
    // Too long to be appended in place, so each append rewrites the file.
    let script = "for n in $(seq 20); do
        (printf '%5000s\\n' private-$n | sandbox fs --audit-log ~/log -y append file) & done; wait
        sandbox fs --audit-log ~/log read ../x; sandbox fs --audit-log ~/log history";
    let history = fixture.host(script).ok();
    assert_eq!(fixture.read("file").lines().count(), 20);
    assert_eq!(history.matches("Z append file: ok\n").count(), 20);
    let log = fixture.read("~/log");
    let records = json_lines(&log);
    assert!(records.len() == 21 && !log.contains("private"));
    assert!(humantime::parse_rfc3339(records[0]["time"].as_str().unwrap()).is_ok());
    assert_eq!([&records[20]["action"], &records[20]["success"]], [&json!("read"), &json!(false)]);
}

#[test]
fn an_audit_log_in_the_workspace_cannot_be_rewritten() {
    let fixture = Fixture::new();
    fs(&fixture, &["--audit-log", "log", "-y", "write", "log", "x"], "").fails(2, "protected");
    assert_eq!(json_lines(&fixture.read("log")).len(), 1);
}

#[test]
fn the_shell_takes_quotes_and_carries_on_after_failures() {
    let fixture = Fixture::new();
    let script = r#"fs WRITE 'a b' "two  spaces\n" and\ more

        # a comment
        read none
        read 'open
        frobnicate
        write text
first
.
        patch text
@@
-first
+second
.
        history
        exit
        write never x
"#;
    for script in [script.to_owned(), format!("\u{feff}{}", script.replace('\n', "\r\n"))] {
        let outcome = fs(&fixture, &["-y", "shell"], script);
        for complaint in ["not found", "not closed", "frobnicate"] {
            assert!(outcome.stderr.contains(complaint), "{outcome:?}");
        }
        assert!(outcome.ok().contains("patch text: ok"));
        assert_eq!(fixture.read("a b"), "two  spaces\n and more");
        assert_eq!(fixture.read("text"), "second\n");
        assert!(!fixture.path("never").exists());
    }
}

#[test]
fn the_shell_completes_and_remembers() {
    let fixture = Fixture::new();
    fixture.write("some dir/notes", "the contents\n");
    for keys in ["rea\t so\tn\t\r", "\x1b[A\r"] {
        let mut terminal = Terminal::start(&fixture, &["sandbox", "fs", "shell"]);
        terminal.expect("fs> ");
        terminal.send(keys);
        terminal.expect("the contents");
        terminal.expect("fs> ");
        terminal.send("\x04");
        assert_eq!(terminal.wait(), 0);
    }
}
