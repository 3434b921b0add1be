//! Any generated diff, clean or sloppy, gives the intended file.

use std::process::Command;

use fastrand::Rng;
use sandbox::workspace::patch::diff;

use crate::{apply, tree};

/// Lines that repeat, and that look like the syntax of a patch.
const AWKWARD: [&str; 12] =
    ["", "", "}", " ", "-- x", "++ y", "@@", "```", "-", "\\ x", "diff --git a b", "é\rz"];

/// A file and an edited version of it. With `unique`, every other line occurs once.
fn versions(rng: &mut Rng, unique: bool) -> (String, String) {
    let (mut old, mut new) = (String::new(), String::new());
    for n in 0..rng.usize(..40) {
        let line = if unique && n % 2 == 0 {
            format!("line {n}")
        } else {
            rng.choice(AWKWARD).unwrap().into()
        };
        old += &format!("{line}\n");
        match rng.u8(..16) {
            0 => {}
            1 => new += &format!("changed {n}\n"),
            2 => new += &format!("{}\n{line}\n", rng.choice(AWKWARD).unwrap()),
            _ => new += &format!("{line}\n"),
        }
    }
    (old, new + if rng.bool() { "end\n" } else { "" })
}

#[test]
fn clean_diffs_agree_with_git_apply() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut all, mut intended) = (String::new(), Vec::new());
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let [old, new] = <[String; 2]>::from(versions(rng, false)).map(|mut text| {
            if rng.u8(..4) == 0 {
                text.pop();
            }
            if seed % 5 == 0 { text.replace('\n', "\r\n") } else { text }
        });
        if old == new {
            continue;
        }
        let name = format!("f{seed}");
        let text = diff(&format!("a/{name}"), &format!("b/{name}"), old.as_bytes(), new.as_bytes());
        assert_eq!(
            apply(&tree(&[(&name, &old)]), &text, None),
            Ok(tree(&[(&name, &new)])),
            "{old:?}\n{text}"
        );
        std::fs::write(scratch.path().join(&name), old).unwrap();
        all += &text;
        intended.push((name, new));
    }
    std::fs::write(scratch.path().join("all.diff"), all).unwrap();
    let mut git = Command::new("git");
    git.args(["apply", "--whitespace=nowarn", "all.diff"])
        .current_dir(&scratch)
        .env("HOME", scratch.path());
    let Ok(status) = git.status() else { return crate::common::skip("git is not installed") };
    assert!(status.success());
    for (name, new) in intended {
        assert_eq!(std::fs::read_to_string(scratch.path().join(&name)).unwrap(), new, "{name}");
    }
}

/// Also says whether it has made the counts wrong.
fn make_sloppy(rng: &mut Rng, clean: &str) -> (String, bool) {
    let (headers, strip_blanks) = (rng.u8(..4), rng.bool());
    let mut text = String::new();
    for line in clean.split_terminator('\n') {
        let mut number = || rng.u8(1..50);
        text += &match (line.starts_with("@@"), headers) {
            (true, 0) => "@@".into(),
            (true, 1) => format!("@@ -{},{} +{},{} @@", number(), number(), number(), number()),
            (true, 2) => format!("\n{line}"),
            _ if line == " " && strip_blanks => String::new(),
            _ => line.into(),
        };
        text.push('\n');
    }
    match rng.u8(..4) {
        0 => text = format!("Here it is:\n\n```diff\n{text}```\n\n- one\n- two\n"),
        1 => text = format!("\u{feff}\n{text}\n\nDone.\n"),
        2 => drop(text.pop()),
        _ => {}
    }
    (if rng.bool() { text.replace('\n', "\r\n") } else { text }, headers == 1)
}

#[test]
fn sloppy_diffs_give_the_intended_file() {
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let (old, new) = versions(rng, true);
        if old == new {
            continue;
        }
        let (text, is_miscounted) =
            make_sloppy(rng, &diff("a/f", "b/f", old.as_bytes(), new.as_bytes()));
        let is_dos = !old.is_empty() && rng.bool();
        let saved = |text: &str| {
            if is_dos { format!("\u{feff}{}", text.replace('\n', "\r\n")) } else { text.into() }
        };
        let result = apply(&tree(&[("f", &saved(&old))]), &text, None);
        // Counts that are too high in a text that just stops are what a cut-off reply has.
        let stops = !text.contains("\n- two") && !text.contains("Done.");
        if is_miscounted && stops && result.as_ref().is_err_and(|it| it.contains("cut off")) {
            continue;
        }
        assert_eq!(result, Ok(tree(&[("f", &saved(&new))])), "seed {seed}\n{text}");
    }
}

#[test]
fn mangled_diffs_never_panic_or_succeed_without_a_change() {
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let (old, new) = versions(rng, false);
        let mut text: Vec<char> =
            diff("a/f", "b/f", old.as_bytes(), new.as_bytes()).chars().collect();
        for _ in 0..text.len().min(4) {
            let at = rng.usize(..text.len());
            text[at] = rng.choice("\n\r+-@\\ \"09é".chars().collect::<Vec<_>>()).unwrap();
        }
        let before = tree(&[("f", &old)]);
        assert_ne!(apply(&before, &String::from_iter(text), None), Ok(before));
    }
}
