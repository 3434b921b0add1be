//! The text after `@@`.

use crate::{patched, refused};

const TWO: &str = "def first():\n    return 1\n\ndef second():\n    return 1\n";
const ONE: &str = "def first():\n    return 1\n\ndef second():\n    return 2\n";
const BODY: &str = "-    return 1\n+    return 9\n";

#[test]
fn an_anchor_chooses_between_matches() {
    let in_second = "def first():\n    return 1\n\ndef second():\n    return 9\n";
    for header in [
        "@@ def second():",
        "@@ def second(): @@",
        "@@ def second",
        "@@ ... @@ def second():",
        "@@ -40 +40 @@ def second():",
        "@@ -2 +2 @@ def second():",
    ] {
        assert_eq!(patched(TWO, &format!("{header}\n{BODY}")), in_second, "{header}");
    }
    assert_eq!(patched(TWO, &format!("@@ def first():\n{BODY}")), TWO.replacen('1', "9", 1));
    assert_eq!(patched(TWO, &format!("@@ def second():\n def second():\n{BODY}")), in_second);
    let tables = "[a]\non = 1\n[b]\nx = 0\non = 1\n[c]\non = 1\n";
    assert_eq!(patched(tables, "@@ [b]\n-on = 1\n"), "[a]\non = 1\n[b]\nx = 0\n[c]\non = 1\n");
    let braces = "int a()\n{\n\tgo();\n\tend();\n}\nint b()\n{\n\tend();\n}\n";
    assert_eq!(patched(braces, "@@ int a()\n-\tend();\n"), braces.replacen("\tend();\n", "", 1));
}

#[test]
fn anchors_nest() {
    let class = |name, value| format!("class {name}:\n    def get():\n        return {value}\n");
    let text = "@@ class B:\n@@     def get():\n-        return 1\n+        return 9\n";
    let file = class("A", 1) + &class("B", 1) + &class("C", 1);
    assert_eq!(patched(&file, text), class("A", 1) + &class("B", 9) + &class("C", 1));
    refused(&file, text.strip_prefix("@@ class B:\n").unwrap(), "ambiguous");
}

#[test]
fn blank_lines_do_not_cut_an_outer_anchor_off() {
    let class = |name, value| format!("class {name}:\n    def get():\n        return {value}\n");
    let hunk = "@@ class B:\n\n\n@@     def get():\n-        return 1\n+        return 9\n";
    let envelope = format!("*** Begin Patch\n*** Update File: f\n{hunk}*** End Patch\n");
    for text in [hunk, &envelope] {
        assert_eq!(
            patched(&(class("A", 1) + &class("B", 1)), text),
            class("A", 1) + &class("B", 9)
        );
        refused(&(class("A", 1) + &class("B", 5)), text, "does not match under its anchor");
    }
}

#[test]
fn a_hunk_that_changes_nothing_keeps_the_next_one_below_it() {
    let class = |name, value| format!("class {name}:\n\n    def get():\n        return {value}\n");
    for pointer in ["@@ class B:\n \n", "@@\n class B:\n"] {
        let text = format!("{pointer}@@     def get():\n-        return 1\n+        return 9\n");
        assert_eq!(
            patched(&(class("A", 1) + &class("B", 1)), &text),
            class("A", 1) + &class("B", 9)
        );
        refused(&(class("A", 1) + &class("B", 5)), &text, "does not match under its anchor");
    }
}

#[test]
fn an_anchor_forbids_a_match_elsewhere() {
    for header in ["@@ def second():", "@@ -2 +2 @@ def second():", "@@ -5 +5 @@ def second():"] {
        refused(
            ONE,
            &format!("{header}\n{BODY}"),
            "under its anchor `def second():`, but at line 2",
        );
    }
    for header in ["@@ def first():", "@@ -2 +2 @@ def first():"] {
        refused(ONE, &format!("{header}\n-    return 2\n+    return 9\n"), "but at line 5");
    }
    refused(ONE, &format!("@@ def third():\n{BODY}"), "which is not in the file");
}

#[test]
fn gits_function_context_refuses_nothing() {
    let after = ONE.replace('2', "9");
    let hunk = " \n def second():\n-    return 2\n+    return 9\n";
    // The function before the one that changes; one since renamed; one that git cut short.
    for context in ["def first():", "def gone():", "def fir"] {
        for start in [3, 30] {
            let text = format!("@@ -{start},3 +{start},3 @@ {context}\n{hunk}");
            assert_eq!(patched(ONE, &text), after, "{text}");
        }
    }
    // With a language's own patterns, the context may be far above a hunk that is outside it.
    let script = "def main():\n    pass\na = 1\nb = 2\nc = 3\n";
    let text = "diff --git a/f b/f\nindex 1111111..2222222\n--- a/f\n+++ b/f\n@@ -9 +9 @@ def main():\n-c = 3\n+c = 4\n";
    assert_eq!(patched(script, text), script.replace('3', "4"));
}

#[test]
fn a_fence_a_long_string_or_a_label_ends_no_block() {
    for (anchor, middle, after) in [
        ("## Install", "```sh\n# build\n```\n", "## Use\n"),
        ("def g():", "    s = \"\"\"\ntext\n\"\"\"\n", "def h():\n"),
        ("int g() {", "#ifdef X\n    a();\n#endif\nout:\n", "}\nint h() {\n"),
    ] {
        let hunk = format!("@@ {anchor}\n-    x\n+    y\n");
        let file = |line| format!("{anchor}\n    w\n{middle}    {line}\n{after}    x\n");
        assert_eq!(patched(&file("x"), &hunk), file("y"));
        refused(&file("x").replace("    w\n", "    w\n    x\n"), &hunk, "ambiguous");
        refused(&file("z"), &hunk, "does not match under its anchor");
    }
}
