//! The tools that change text.

use serde_json::{Value, json};

use crate::Session;
use crate::common::{Fixture, SECRET};

fn edits(path: &str, pairs: &[(&str, &str)]) -> Value {
    let edits = pairs.iter().map(|(old, new)| json!({ "oldText": old, "newText": new }));
    json!({ "path": path, "edits": Vec::from_iter(edits) })
}

#[test]
fn edits_apply_in_turn_and_keep_the_files_own_bytes() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &[]);
    for (before, pairs, after) in [
        ("let a = 1;\n", &[("a =", "b ="), ("b = 1", "b = $2")][..], "let b = $2;\n"),
        (
            "\u{feff}a\r\nb\r\nc",
            &[("a\nb", "A\nx\nB"), ("c", "c\nd")],
            "\u{feff}A\r\nx\r\nB\r\nc\r\nd",
        ),
        ("a  \nb\nc\t\n", &[("a\nb\nc", "a\nB\nc")], "a  \nB\nc\t\n"),
        ("a\r\nb\r\n", &[("\nb", "")], "a\r\n"),
    ] {
        fixture.write("f", before);
        let mut dry = edits("f", pairs);
        dry["dryRun"] = true.into();
        let shown = session.call("edit_file", dry).unwrap();
        assert_eq!(fixture.read("f"), before);
        let made = session.call("edit_file", edits("f", pairs)).unwrap();
        assert_eq!(fixture.read("f"), after);
        assert_eq!(shown.replace("not changed (dry run)", "edited"), made);
        assert!(made.starts_with("edited: f\n--- f\n+++ f\n@@ "), "{made}");
    }
}

#[test]
fn an_edit_that_is_not_certain_changes_nothing() {
    let fixture = Fixture::new();
    let before = "one\naaa\n    two\n";
    fixture.write("f", before);
    fixture.write(".env", SECRET);
    fixture.write("kept", "one");
    let mut session = Session::new(&fixture, &["--protect", "kept"]);
    for (path, pairs, cause) in [
        ("f", &[("one", "1"), ("three", "3")][..], "edit 2 of 2"),
        ("f", &[("aa", "b")], "ambiguous"),
        ("f", &[("aaa\ntwo", "b")], "3 |     two"),
        ("f", &[("", "b")], "oldText is empty"),
        ("f", &[("one", "one")], "change nothing"),
        ("f", &[], "change nothing"),
        ("gone", &[("a", "b")], "not found"),
        ("kept", &[("one", "b")], "protected"),
        (".env", &[("decoy", "b")], "hidden"),
    ] {
        for is_dry in [false, true] {
            let mut arguments = edits(path, pairs);
            arguments["dryRun"] = is_dry.into();
            let message = session.call("edit_file", arguments).unwrap_err();
            assert!(message.contains(cause), "{pairs:?}: {message}");
        }
    }
    assert_eq!(["f", ".env", "kept"].map(|path| fixture.read(path)), [before, SECRET, "one"]);
    assert!(!session.call("history", json!({})).unwrap().contains("two"));
}

#[test]
fn one_patch_changes_many_files() {
    let fixture = Fixture::new();
    fixture.write("a", "1\n");
    let patch = "*** Begin Patch\n*** Update File: a\n-1\n+2\n*** Add File: d/b\n+b\n*** End Patch";
    let said = Session::new(&fixture, &[]).call("patch_apply", json!({ "patch": patch }));
    assert_eq!(said.unwrap(), "patched: a\npatched: d/b");
    assert_eq!([fixture.read("a"), fixture.read("d/b")], ["2\n", "b\n"]);
}

#[test]
fn a_file_in_another_encoding_is_named_and_never_spoilt() {
    let fixture = Fixture::new();
    let (latin, wide) = (b"M\xfcller\nx = 1\n", b"\xff\xfex\0\xfc\0\n\0");
    let paths = [fixture.write("latin", latin), fixture.write("wide", wide)];
    let mut session = Session::new(&fixture, &[]);
    for (path, start, name) in
        [("latin", "M\\xfcller\n", "not UTF-8"), ("wide", "xü\n", "UTF-16LE")]
    {
        let text = session.call("read_file", json!({ "path": path })).unwrap();
        assert!(text.starts_with(start) && text.contains(name), "{text}");
        for (tool, arguments) in [
            ("write_file", json!({ "path": path, "content": text })),
            ("append", json!({ "path": path, "content": "ü" })),
            ("edit_file", edits(path, &[("x", "ü")])),
        ] {
            let message = session.call(tool, arguments).unwrap_err();
            assert!(message.contains(name), "{tool}: {message}");
        }
    }
    assert_eq!(paths.each_ref().map(|path| std::fs::read(path).unwrap()), [&latin[..], wide]);
    session.call("edit_file", edits("latin", &[("x = 1", "x = 2")])).unwrap();
    assert_eq!(std::fs::read(&paths[0]).unwrap(), b"M\xfcller\nx = 2\n");

    fixture.write("long", format!("x{}", "é".repeat(1 << 20)));
    let start = session.call("read_file", json!({ "path": "long" })).unwrap();
    assert!(!start.contains("not UTF-8") && start.contains("é\n[truncated"));
    session.call("write_file", json!({ "path": "long", "content": "" })).unwrap();
}

#[test]
fn endings_and_a_bom_that_were_copied_with_the_old_text_stay() {
    let fixture = Fixture::new();
    let mut session = Session::new(&fixture, &[]);
    for (new, after) in [("1\n2", "\u{feff}1\r\n2\r\n"), ("one\ntwo", "one\ntwo\r\n")] {
        fixture.write("f", "\u{feff}one\r\ntwo\r\n");
        let edits = json!([{ "oldText": "\u{feff}one\r\ntwo", "newText": new }]);
        session.call("edit_file", json!({ "path": "f", "edits": edits })).unwrap();
        assert_eq!(fixture.read("f"), after);
    }
}
