//! Creating, deleting and renaming, and patches for several files.

use sandbox::workspace::patch::{Change, Failure};

use crate::{apply, plan, refused, tree};

#[test]
fn a_git_diff_with_every_kind_of_change() {
    let before = tree(&[("gone", "x\n"), ("old name", "1\n"), ("run", "r\n"), ("é", "e\n")]);
    let text = "diff --git a/gone b/gone\ndeleted file mode 100644\n--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n\
        diff --git a/old name b/new name\nsimilarity index 100%\nrename from old name\nrename to new name\n\
        diff --git a/run b/run\nold mode 100644\nnew mode 100755\n\
        diff --git a/no text b/no text\nnew file mode 100644\nindex 0000000..e69de29\n\
        --- \"a/\\303\\251\"\n+++ \"b/\\303\\251\"\n@@ -1 +1 @@\n-e\n+E\n\
        diff --git a/run b/twin\ncopy from run\ncopy to twin\n\
        --- /dev/null\n+++ b/dir/new\t2024-01-01\n@@ -0,0 +1 @@\n+n\n";
    let after = [
        ("new name", "1\n"),
        ("run", "r\n"),
        ("no text", ""),
        ("é", "E\n"),
        ("twin", "r\n"),
        ("dir/new", "n\n"),
    ];
    assert_eq!(apply(&before, text, None), Ok(tree(&after)));
    assert_eq!(apply(&before, &text.replace('\n', "\r\n"), None), Ok(tree(&after)));

    let changes = plan(&before, text, None).unwrap();
    let find = |path| changes.iter().find(|change| change.path() == path).unwrap();
    assert!(matches!(find("run"), Change::Write { executable: Some(true), .. }));
    assert!(
        matches!(find("new name"), Change::Write { renamed_from: Some(from), .. } if from == "old name")
    );
}

#[test]
fn nothing_is_created_over_a_file() {
    let before = tree(&[("a", "1\n"), ("b", "2\n")]);
    for text in [
        "--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+x\n",
        "diff --git a/a b/b\nrename from a\nrename to b\n",
        "--- a/a\n+++ b/b\n@@\n-1\n+x\n",
    ] {
        assert_eq!(plan(&before, text, None), Err(Failure::AlreadyExists("b".into())), "{text}");
    }
    assert_eq!(
        plan(&before, "--- a/c\n+++ b/c\n@@\n-1\n+x\n", None),
        Err(Failure::NotFound("c".into()))
    );
}

#[test]
fn one_bad_file_fails_the_whole_patch() {
    let before = tree(&[("a", "1\n"), ("b", "two\n"), ("c", "3\n")]);
    let text = "--- a\n+++ a\n@@\n-1\n+x\n--- b\n+++ b\n@@\n-twa\n+x\n--- c\n+++ c\n@@\n-3\n+x\n";
    let message = apply(&before, text, None).unwrap_err();
    assert!(message.starts_with("b: hunk 1 of 1") && message.contains("1 | two"), "{message}");
}

#[test]
fn sections_for_one_file_add_up() {
    let text = "--- a/f\n+++ b/f\n@@\n-1\n+x\n--- ./f\n+++ ./f\n@@\n-2\n+y\n";
    assert_eq!(apply(&tree(&[("f", "1\n2\n")]), text, None), Ok(tree(&[("f", "x\ny\n")])));
    refused("1\n", "--- f\n+++ f\n@@\n-1\n+x\n--- f\n+++ f\n@@\n-x\n+1\n", "changes nothing");
}

#[test]
fn a_deletion_must_show_the_whole_file() {
    refused("1\n2\n", "--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-1\n", "every line");
    refused("1\n", "diff --git a/f b/f\ndeleted file mode 100644\n", "every line");
}

#[test]
fn a_given_path_overrides_names_but_not_dev_null() {
    let before = tree(&[("f", "1\n")]);
    assert_eq!(
        apply(&before, "--- a/x\n+++ b/y\n@@\n-1\n+2\n", Some("f")),
        Ok(tree(&[("f", "2\n")]))
    );
    assert_eq!(
        apply(&tree(&[]), "--- /dev/null\n+++ b/y\n@@\n+1\n", Some("f")),
        Ok(before.clone())
    );
    assert_eq!(apply(&before, "--- a/x\n+++ /dev/null\n@@\n-1\n", Some("f")), Ok(tree(&[])));
    refused("1\n2\n", "--- x\n+++ x\n@@\n-1\n--- y\n+++ y\n@@\n-2\n", "several files");
    assert!(apply(&before, "@@\n-1\n+2\n", None).unwrap_err().contains("names no file"));
}

#[test]
fn links_and_binary_files_are_refused_not_skipped() {
    refused(
        "",
        "diff --git a/f b/f\nnew file mode 120000\n--- /dev/null\n+++ b/f\n@@\n+/etc\n",
        "only regular files",
    );
    refused("1\n", "@@\n-1\n+2\nBinary files a/x and b/x differ\n", "binary");
}

#[test]
fn only_the_epoch_marks_a_file_as_absent() {
    let emptied =
        |time| format!("--- a/f\t2026-01-01 09:00:00 +0000\n+++ b/f\t{time}\n@@ -1 +0,0 @@\n-1\n");
    let before = tree(&[("f", "1\n")]);
    for time in ["1970-01-01 00:00:00.000000000 +0000", "1969-12-31 16:00:00 -0800"] {
        assert_eq!(apply(&before, &emptied(time), None), Ok(tree(&[])), "{time}");
    }
    for time in ["1970-01-01 00:00:01 +0000", "1970-01-01 00:00:00 +0100"] {
        assert_eq!(apply(&before, &emptied(time), None), Ok(tree(&[("f", "")])), "{time}");
    }
    let skipped = "File a/x is a directory while file b/x is a regular file\n";
    refused("1\n", &(emptied("2026-01-02 09:00:00 +0000") + skipped), "changed its type");
}
