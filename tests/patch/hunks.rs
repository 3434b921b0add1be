//! Placing hunks in one file.

use crate::{patched, refused};

const ABC: &str = "a\nb\nc\n";

#[test]
fn the_body_counts_and_not_the_header() {
    for header in [
        "@@ -1,3 +1,3 @@",
        "@@ -1,9 +1,9 @@",
        "@@ -1 +1 @@",
        "@@ -70,2 +4,1 @@ fn x()",
        "@@",
        "@@ ... @@",
    ] {
        assert_eq!(patched(ABC, &format!("{header}\n a\n-b\n+B\n c")), "a\nB\nc\n", "{header}");
    }
    assert_eq!(patched(ABC, "--- a/x\n+++ b/x\n a\n-b\n+B\n"), "a\nB\nc\n");
}

#[test]
fn prose_fences_and_mail_are_skipped() {
    for (before, after) in [
        ("Plan:\n- fix b\n\n```diff\n", "```\n\nDone:\n- fixed b\n"),
        ("```\n", ""),
        ("Subject: x\n\n---\n f | 2 +-\n\n", "-- \n2.43.0\n\n"),
        ("\u{feff}", "\n\nThat is all.\n"),
    ] {
        let text = format!("{before}--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+B\n{after}");
        assert_eq!(patched(ABC, &text), "a\nB\nc\n", "{text}");
        assert_eq!(patched(ABC, &text.replace('\n', "\r\n")), "a\nB\nc\n", "{text}");
    }
    assert_eq!(patched("```\nx\n```\n", "```diff\n@@\n ```\n-x\n+y\n ```\n```"), "```\ny\n```\n");
}

#[test]
fn empty_lines_are_context_gaps_or_additions_as_the_evidence_says() {
    assert_eq!(patched("a\n\nb\n", "@@\n a\n\n-b\n+B\n\n\n"), "a\n\nB\n");
    assert_eq!(patched(ABC, "@@ -1,3 +1,3 @@\n\n a\n\n-b\n\n+B\n\n c\n\n"), "a\nB\nc\n");
    assert_eq!(patched(ABC, "@@ -1,2 +1,5 @@\n a\n+x\n\n+y\n b\n"), "a\nx\n\ny\nb\nc\n");
    assert_eq!(patched("", "@@\n+x\n\n+y\n\n"), "x\n\ny\n");
    refused(ABC, "@@\n a\n+x\n\n+y\n b\n", "does not match");
}

#[test]
fn untouched_bytes_stay_and_new_lines_match_the_file() {
    let text = "@@\n a\n-b\n+B\n+C\n";
    assert_eq!(patched("a\r\nb\r\n", text), "a\r\nB\r\nC\r\n");
    assert_eq!(patched("x\na\nb\r\ny\n", text), "x\na\nB\r\nC\r\ny\n");
    assert_eq!(patched("\u{feff}a\r\nb", text), "\u{feff}a\r\nB\r\nC");
    assert_eq!(patched("\u{feff}a\n", "@@\n+top\n a\n"), "\u{feff}top\na\n");
    assert_eq!(patched("a\r\nb", "@@\n b\n+c\n"), "a\r\nb\r\nc");
}

#[test]
fn a_patch_that_spells_out_endings_changes_them() {
    assert_eq!(patched("a\r\n", "@@ -1 +1 @@\n-a\r\n+a\n"), "a\n");
    assert_eq!(patched("a\n", "@@ -1 +1 @@\n-a\n+a\r\n"), "a\r\n");
    assert_eq!(patched("\u{feff}a\n", "@@ -1 +1 @@\n-\u{feff}a\n+a\n"), "a\n");
    assert_eq!(patched("a", "@@\n-a\n\\ No newline at end of file\n+a\n"), "a\n");
    assert_eq!(patched("a\na\n", "@@\n-a\n+a\n\\ No newline at end of file\n"), "a\na");
}

#[test]
fn only_line_numbers_that_are_all_right_decide_between_matches() {
    let file = "x\na\nx\nb\n";
    assert_eq!(patched(file, "@@ -3 +3 @@\n-x\n+y\n"), "x\na\ny\nb\n");
    refused(file, "@@\n-x\n+y\n", "matches at line 1 and at line 3");
    refused(file, "@@ -4 +4 @@\n-x\n+y\n", "ambiguous");
    refused(file, "@@ -1 +1 @@\n-x\n+y\n@@ -2 +2 @@\n-b\n+c\n", "ambiguous");
}

#[test]
fn an_insertion_without_context_needs_an_exact_header() {
    assert_eq!(patched(ABC, "@@ -2,0 +3 @@\n+x\n"), "a\nb\nx\nc\n");
    for header in ["@@", "@@ -2 +2,2 @@", "@@ -9,0 +10 @@"] {
        refused(ABC, &format!("{header}\n+x\n"), "no context");
    }
    refused(ABC, "@@ -0,0 +1 @@\n+x\n", "this one has contents");
}

#[test]
fn hunks_may_come_in_any_order_and_share_context_but_not_changes() {
    assert_eq!(patched(ABC, "@@\n b\n-c\n+C\n@@\n-a\n+A\n b\n"), "A\nb\nC\n");
    refused(ABC, "@@\n-b\n+B\n@@\n-b\n+X\n", "hunks 1 and 2");
    refused(ABC, "@@\n a\n+x\n@@\n a\n+x\n", "hunks 1 and 2");
}

#[test]
fn nothing_is_never_a_success() {
    for text in ["", "I fixed it.", "--- a/f\n+++ b/f\n", "```diff\n```"] {
        refused(ABC, text, "no hunks");
    }
    refused(ABC, "@@\n a\n b\n", "changes nothing");
    refused(ABC, "@@\n-a\n+a\n", "changes nothing");
}

#[test]
fn half_a_hunk_is_never_applied() {
    refused(ABC, "@@\n-a\n+A\nb\n-c\n+C\n", "line 4 of the patch");
    refused(ABC, "@@ -1 +1 @@\n-a\n+A\nb\n-c\n+C\n", "line 4 of the patch");
    refused(ABC, "```\n@@\n-a\n+A\nlost its sign\n```\n", "line 5 of the patch");
    refused(ABC, "@@ -1 +1,2 @@\n-a\n+A\nlost its sign\n", "line 4 of the patch");
    refused(ABC, "-a\n+A\n@@\n-c\n+C\n", "line 1 of the patch");
    refused(ABC, "```\n@@\n-a\n+A\n```\nand\n```\n-c\n+C\n```\n", "line 8 of the patch");
}

#[test]
fn lines_that_look_like_headers_can_be_changed() {
    let text = "@@ -1 +1 @@\n--- old\n+++ new\n@@ -3 +3 @@\n-c\n+C\n";
    assert_eq!(patched("-- old\nb\nc\n", text), "++ new\nb\nC\n");
}

#[test]
fn a_mismatch_shows_the_nearest_text_inertly() {
    let file = format!("{}fn main() {{\n    run(\x1b1);\n}}\n", "filler\n".repeat(50));
    let text = "@@ -1,3 +1,3 @@\n fn main() {\n-    run(2);\n+    run(3);\n }\n";
    refused(
        &file,
        text,
        "hunk 1 of 1 (@@ -1,3 +1,3 @@) does not match. At line 52 it expects:\n    run(2);",
    );
    refused(&file, text, "52 |     run(\\u{1b}1);");
    refused(&file, "@@\n-fn main(x) {\n", "51 | fn main() {");
}

#[test]
fn searching_is_bounded() {
    let line = format!("{}\n", "x".repeat(1000));
    let file = format!("{}y\n", line.repeat(999)).repeat(4);
    refused(&file, &format!("@@\n{}+z\n", format!(" {line}").repeat(1000)), "too much searching");

    let file: String = (0..20_000).map(|n| format!("{n}\n")).collect();
    let text: String = (0..20_000).rev().map(|n| format!("@@\n-{n}\n+{n}!\n")).collect();
    assert_eq!(patched(&file, &text), file.replace('\n', "!\n"));
}

#[test]
fn invisible_differences_are_forgiven_or_named() {
    assert_eq!(patched(ABC, "@@ -1 +1 @@\n-a\n+A\n   \n"), "A\nb\nc\n");
    assert_eq!(patched("", "@@\n+a\n  \n"), "a\n");
    refused(ABC, "@@\n-a \n+A\n", "differs only in the white space");
    refused(ABC, "--- f\r+++ f\r@@\r-a\r+A\r", "lone CR");
    refused(ABC, "diff --git a/f b/f\r--- a/f\r+++ b/f\r@@\r-a\r+A\r", "lone CR");
    refused(ABC, "\x1b[36m@@ -1 +1 @@\x1b[m\n\x1b[31m-a\x1b[m\n", "colour codes");
    assert_eq!(patched("", "--- f\r\n+++ f\r\n+a\r\n"), "a\n");
}

#[test]
fn a_short_patch_cannot_ask_for_much_memory() {
    let refusal = |text: &str, byte: u8, size: usize| {
        let read = |path: &str| Ok::<_, String>((path == "f").then(|| vec![byte; size]));
        sandbox::workspace::patch::plan(text, None, read).unwrap_err().to_string()
    };
    let copy = "diff --git a/f b/g\ncopy from f\ncopy to g\n";
    assert!(refusal(copy, 0, 257 << 20).contains("at most 256 MiB"));
    assert!(refusal("--- f\n+++ f\n@@\n-\n", b'\n', 32_000_001).contains("32000000 lines"));
}

#[test]
fn trailing_spaces_may_differ_where_the_match_is_unique() {
    assert_eq!(patched("a  \n\t\nb \nc\n", "@@\n a\n\n-b\n+B\n c\t\n"), "a  \n\t\nB\nc\n");
    assert_eq!(patched("a \nb\na\nb\n", "@@\n a\n-b\n"), "a \nb\na\n");
    refused("a \nb\na  \nb\n", "@@\n a\n-b\n", "ambiguous");
    refused("a \nb\na\nb\n", "@@ -1,2 +1 @@\n a\n-b\n", "ambiguous");
    refused(" a\nb\n", "@@\n a\n-b\n", "does not match");
    refused("a\nb\n", "@@\n a \n-b \n", "At line 2 it expects");
}

#[test]
fn endings_and_a_bom_that_were_copied_with_the_old_lines_stay() {
    let before = "\u{feff}one\r\ntwo\r\nthree";
    let after = "\u{feff}1\r\n2\r\nthree";
    assert_eq!(patched(before, "@@\n-\u{feff}one\r\n-two\r\n+1\n+2\n"), after);
    let block = "<<<<<<< SEARCH\n\u{feff}one\ntwo\n=======\n1\n2\n>>>>>>> REPLACE\n";
    assert_eq!(patched(before, block), after);
    assert_eq!(patched(before, "@@\n-\u{feff}one\r\n+one\n"), "one\ntwo\r\nthree");
    refused("a\nb\n", "@@\n a\n+c\n\n+d\n b\n", "if it is new, it needs a `+`");
}

#[test]
fn a_hunk_without_counts_that_stops_inside_a_bracket_is_cut_off() {
    refused("a\n", "@@\n-a\n+def f():\n+    return g(1,", "cut off");
    assert_eq!(patched("a\n", "@@\n-a\n+g(1,\n"), "g(1,\n");
    assert_eq!(patched("f(\n)\n", "@@\n-f(\n+g(1,"), "g(1,\n)\n");
    assert_eq!(patched("} else {\n}\n", "@@\n-} else {\n+} else if (a) {"), "} else if (a) {\n}\n");
}

#[test]
fn blank_lines_may_follow_the_line_that_closes_a_hunk() {
    for end in ["", "\n", "\n\n"] {
        let text = format!("@@\n-a\n+x\n@@\n{end}");
        assert_eq!(patched(ABC, &text), "x\nb\nc\n");
    }
}

#[test]
fn a_line_that_ends_a_hunk_and_starts_nothing_is_refused() {
    refused(ABC, "+++ b/f\n+++ \"/f\n@@\n-a\n", "neither a line of a hunk nor a header");
}
