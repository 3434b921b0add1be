//! A patch that is not whole gives the intended file, or a refusal.

use crate::{apply, patched, refused, tree};

const TEN: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n";

#[test]
fn a_line_without_its_sign_is_never_taken_for_prose() {
    for header in ["@@", "@@ -0,0 +1,3 @@", "@@ -0,0 +1,2 @@", "@@ -0,0 +1,9 @@"] {
        for end in ["}\n", "}", "}\n\nDone.\n", "return x\n"] {
            refused("", &format!("{header}\n+function f() {{\n+  return 1\n{end}"), "line 4 of");
        }
    }
    refused("", "@@\n+def main():\n+    pass\n\nmain()\n", "line 5 of");
    refused("", "@@\n+One sentence.\n\nAnother sentence.\n", "line 4 of");
    refused("", "@@\n+Run:\n```sh\nmake\n```\n", "line 3 of");
    refused("a\n", "@@\n-a\n+b\nThat is a line too.\n", "line 4 of");
    let readme = "--- /dev/null\n+++ b/README.md\n@@\n+# Title\n\nWhat it is.\n";
    assert!(apply(&tree(&[]), readme, None).unwrap_err().contains("line 6 of"));
    refused("a\n\nb\n", "@@ -1,3 +1,2 @@\n-a\n+A\n\n b\n", "lost its `+` or `-`");
}

#[test]
fn remarks_after_a_whole_hunk_are_skipped() {
    for text in [
        "@@\n a\n-b\n+B\n\nThat fixes it.\n",
        "@@\n-b\n+B\n c\nLet me know if it works!\n",
        "@@ -2 +2 @@\n-b\n+B\nHope this helps\n",
        "@@ -2,9 +2,7 @@\n-b\n+B\n\nDone.",
        "<patch>\n@@\n-b\n+B\n</patch>\n",
        "```diff\n@@ -2,1 +2,40 @@\n-b\n+B\n```\nok\n",
    ] {
        assert_eq!(patched("a\nb\nc\n", text), "a\nB\nc\n", "{text}");
    }
}

#[test]
fn a_reply_that_was_cut_off_is_refused_as_such() {
    for (before, text) in [
        ("a\nb\nc\n", "@@ -1,3 +1,9 @@\n a\n-b\n-c\n+x(1,"),
        ("a\nb\nc\n", "@@ -1,3 +1,9 @@\n a\n-b\n-c\n+x(1,\n"),
        ("", "--- /dev/null\n+++ b/f\n@@ -0,0 +1,120 @@\n+one\n+two\n"),
        ("", "--- /dev/null\n+++ b/f\n@@ -0,0 +1,3 @@\n+one\n+tw"),
        (TEN, "@@ -1,7 +1,7 @@\n 1\n 2\n 3\n-4\n"),
        (TEN, "@@ -8,3 +8,3 @@\n 8\n 9\n-1"),
        (TEN, "```diff\n@@\n-1\n+one\n"),
        (TEN, "@@ -1 +1 @@\n-1\n+one\n@@ -9"),
        (TEN, "@@ -1 +1 @@\n-1\n+one\ndiff --g"),
        (TEN, "@@ -1 +1 @@\n-1\n+one\n--"),
        ("", "diff --git a/f b/f\nnew file mode 100644\nindex 0000000..5626abf\n"),
    ] {
        let before = if before.is_empty() { tree(&[]) } else { tree(&[("f", before)]) };
        let message = apply(&before, text, Some("f")).unwrap_err();
        assert!(message.contains("cut off"), "{text}\n=> {message}");
    }
}

#[test]
fn wrong_counts_alone_and_a_missing_last_newline_alone_apply() {
    for text in [
        "@@ -3,3 +3,3 @@\n 3\n-4\n+four\n 5",
        "@@ -4 +4 @@\n-4\n+four",
        "@@\n-4\n+four",
        "@@ -3,5 +3,8 @@\n 3\n-4\n+four\n 5\n",
        "@@ -3,1 +3,1 @@\n 3\n-4\n+four\n",
        "@@ -3,4 +3,4 @@\n 3\n-4\n+four\n",
        "@@ -3,99 +3,99 @@\n 3\n-4\n+four\n",
    ] {
        assert_eq!(patched(TEN, text), TEN.replace('4', "four"), "{text}");
    }
    assert_eq!(patched("", "@@ -0,0 +1,3 @@\n+a\n+b\n"), "a\nb\n");
    assert_eq!(patched("a\nb\n\n", "@@ -1,3 +1,3 @@\n-a\n+A\n b"), "A\nb\n\n");
}
