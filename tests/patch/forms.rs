//! `*** Begin Patch` and SEARCH/REPLACE blocks.

use crate::{apply, patched, refused, tree};

fn envelope(body: &str) -> String {
    format!("*** Begin Patch\n{body}*** End Patch\n")
}

fn block(old: &str, new: &str) -> String {
    format!("<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n")
}

/// As it is, and in the ways that people save it and models send it.
fn saved(text: &str) -> [String; 5] {
    let fenced = format!("Here it is:\n\n```\n{text}```\n\n- It adds\n- It moves\n");
    [
        text.into(),
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.trim_end().into(),
        fenced,
    ]
}

#[test]
fn an_envelope_adds_updates_moves_and_deletes() {
    let before = tree(&[("a", "1\n2\n"), ("gone", "x\n"), ("old name", "o\n"), ("still", "s\n")]);
    let text = envelope(
        "*** Add File: dir/new\n+one\n+\n+two\n*** Add File: empty\n\
         *** Update File: a\n 1\n-2\n+3\n\n*** Delete File: gone\n\
         *** Update File: old name\n*** Move to: new name\n@@\n-o\n+n\n\
         *** Update File: still\n*** Move to: moved\n",
    );
    let after = [
        ("dir/new", "one\n\ntwo\n"),
        ("empty", ""),
        ("a", "1\n3\n"),
        ("new name", "n\n"),
        ("moved", "s\n"),
    ];
    for text in saved(&text).into_iter().chain([format!("apply_patch <<'EOF'\n{text}EOF\n")]) {
        assert_eq!(apply(&before, &text, None), Ok(tree(&after)), "{text}");
    }
    assert!(
        apply(&before, &envelope("*** Add File: a\n+x\n"), None).unwrap_err().contains("exists")
    );
    let missing = apply(&before, &envelope("*** Delete File: b\n"), None);
    assert!(missing.unwrap_err().contains("does not exist"));
}

#[test]
fn an_envelopes_hunks_go_by_their_order_and_the_end_of_the_file() {
    let update = |hunks: &str| envelope(&format!("*** Update File: f\n{hunks}"));
    assert_eq!(patched("x\na\nx\n", &update("@@\n-a\n+A\n@@\n-x\n+y\n")), "x\nA\ny\n");
    assert_eq!(patched("x\na\nx\n", &update("@@\n-x\n+y\n*** End of File\n")), "x\na\ny\n");
    assert_eq!(patched("a\n", &update("@@\n+b\n*** End of File\n")), "a\nb\n");
    refused("x\na\nx\n", &update("@@\n-x\n+y\n"), "ambiguous");
    refused("x\na\n", &update("@@\n a\n@@\n-x\n+y\n"), "hunk 2 of 2");
    assert_eq!(patched("a\n", &envelope("--- a/f\n+++ b/f\n@@\n-a\n+b\n")), "b\n");
}

#[test]
fn blocks_change_and_create_the_files_that_they_name() {
    let before = tree(&[("src/a.py", "1\n2\n3\n"), ("Makefile", "all:\n")]);
    let text = format!(
        "src/a.py\n{}\n{}**`Makefile`**\n{}new/b.txt\n------- SEARCH\n=======\nb\n+++++++ REPLACE\n",
        block("1\n2\n", "1\ntwo\n"),
        block("two\n3\n", "two\n"),
        block("all:\n", "all: b\n"),
    );
    let after = tree(&[("src/a.py", "1\ntwo\n"), ("Makefile", "all: b\n"), ("new/b.txt", "b\n")]);
    for text in saved(&text) {
        assert_eq!(apply(&before, &text, None), Ok(after.clone()), "{text}");
    }
    let outside = format!("Change it so:\n\nsrc/a.py\n```python\n{}```\n", block("2\n", ""));
    assert_eq!(apply(&before, &outside, None).unwrap()["src/a.py"], "1\n3\n");
    assert_eq!(patched("a\r\nb  \r\n", &block("a\nb\n", "A\nb\n")), "A\r\nb  \r\n");
    assert_eq!(
        patched("Title\n=====\n", &block("Title\n=====\n", "Other\n=====\n")),
        "Other\n=====\n"
    );
}

#[test]
fn a_block_that_could_mean_two_things_is_refused() {
    refused("x\nx\n", &block("x\n", "y\n"), "ambiguous");
    refused("x\n", &block("", "y\n"), "no context");
    refused("x\n", &block("x\n", "x\n"), "changes nothing");
    refused("x\n", &block("x\n", "Heading\n=======\n"), "exactly one `=======`");
    let indented = block("y\n", "z\n").replace('<', " <").replacen("< ", "<", 6);
    refused("x\ny\n", &(block("x\n", "w\n") + &indented), "belongs to no block");
    // The second is not for the file of the first.
    let text =
        format!("a.py\n{}And now the other one:\n{}", block("1\n", "2\n"), block("2\n", "3\n"));
    assert!(apply(&tree(&[("a.py", "1\n")]), &text, None).unwrap_err().contains("names no file"));
}

#[test]
fn neither_form_applies_without_its_end() {
    for text in [envelope("*** Update File: f\n@@\n-a\n+b\n+c\n"), block("a\n", "b\nc\n")] {
        for length in 0..text.len() - 1 {
            refused("a\n", &text[..length], if length > 40 { "cut off" } else { "" });
        }
    }
    refused("", &envelope("*** Add File: f\n+f() {\n}\n"), "line 4 of the patch");
}

const FIRST_BLOCK: &str = "a.py\n<<<<<<< SEARCH\nx\n=======\ny\n>>>>>>> REPLACE\n\n";
const BLOCK: &str = "<<<<<<< SEARCH\nos\n=======\nsys\n>>>>>>> REPLACE\n";

/// Applies a patch to two files that share a line.
fn twins(text: &str) -> Result<String, String> {
    let after = apply(&tree(&[("a.py", "os\nx\n"), ("b.py", "os\n")]), text, None)?;
    Ok(after.iter().map(|(path, text)| format!("{path}:{text}")).collect())
}

#[test]
fn a_second_file_is_found_however_it_is_named() {
    let mut patches = Vec::new();
    for info in ["python:b.py", "b.py", "python b.py", "python title=\"b.py\""] {
        patches.push(format!("{FIRST_BLOCK}```{info}\n{BLOCK}```\n"));
    }
    for line in ["2. **b.py**", "- b.py", "// b.py", "## `b.py`"] {
        patches.push(format!("{FIRST_BLOCK}{line}\n```python\n{BLOCK}```\n"));
    }
    for (first, second) in [("@@ -2 +2 @@", "@@ -1 +1 @@"), ("@@", "@@")] {
        patches.push(format!("+++ b/a.py\n{first}\n-x\n+y\n+++ b/b.py\n{second}\n-os\n+sys\n"));
    }
    for patch in patches {
        assert_eq!(twins(&patch).as_deref(), Ok("a.py:os\ny\nb.py:sys\n"), "{patch}");
    }
}

#[test]
fn a_change_that_may_be_for_another_file_is_refused() {
    let first = "```diff\n--- a/a.py\n+++ b/a.py\n@@\n-x\n+y\n```\n";
    for between in ["And in the other:\n```diff", "**b.py**\n```", "```diff b.py"] {
        let problem = twins(&format!("{first}{between}\n@@\n-os\n+sys\n```\n")).unwrap_err();
        assert!(problem.contains("may be for another file"), "{problem}");
    }
    assert!(twins(&format!("{first}\n```diff\n@@\n-os\n+sys\n```\n")).is_ok());
    let problem = twins(&format!("{FIRST_BLOCK}a.py\n```python:b.py\n{BLOCK}```\n")).unwrap_err();
    assert!(problem.contains("names no file"), "{problem}");
}

#[test]
fn blocks_that_stop_before_the_next_one_are_cut_off() {
    for (start, end) in [("```\n", ""), ("", "b.py\n"), ("", "Now the other:\n```python\n")] {
        let problem = twins(&format!("{start}{FIRST_BLOCK}{end}")).unwrap_err();
        assert!(problem.contains("cut off"), "{problem}");
    }
}

#[test]
fn a_new_file_gets_no_remark_in_its_name() {
    let block = |name| format!("{name}\n<<<<<<< SEARCH\n=======\nx\n>>>>>>> REPLACE\n");
    let diff = |name| format!("--- /dev/null\n+++ b/{name}\n@@\n+x\n");
    for patch in [
        block("Create n.py"),
        diff("n.py (new file)"),
        diff("n.py  2024-01-01 10:00:00"),
        "*** Begin Patch\n*** Add File: `n.py`\n+x\n*** End Patch\n".into(),
    ] {
        assert!(twins(&patch).is_err(), "{patch}");
    }
    for name in ["my notes.md", "01 intro.md", "v1.2 plan.txt", "Node.js tips/a.b c.md"] {
        for patch in [block(name), diff(name)] {
            assert!(twins(&patch).unwrap().contains(&format!("{name}:x\n")), "{patch}");
        }
    }
}
