//! The input is a file, a NUL, and a text that is tried as a patch and as the file's next version.
#![no_main]

use std::collections::HashSet;
use std::convert::Infallible;

use sandbox::text::plain_lines;
use sandbox::workspace::patch::{self, Change, Failure};

const BOM: &str = "\u{feff}";

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((old, text)) = input.split_once('\0') else { return };
    for only_path in [None, Some("f")] {
        match plan(old, text, only_path) {
            Ok(changes) => check_changes(old, text, &changes),
            Err(failure) => assert_eq!(plain_lines(failure.to_string()), failure.to_string()),
        }
    }
    the_way_it_is_saved_changes_nothing(old, text);
    a_clean_diff_gives_the_new_version(old, text);
});

/// Two files exist, `f` and `g`, and both hold `old`.
fn exists(path: &str) -> bool {
    matches!(path, "f" | "g")
}

fn plan(old: &str, text: &str, path: Option<&str>) -> Result<Vec<Change>, Failure<Infallible>> {
    patch::plan(text, path, |path| Ok(exists(path).then(|| old.into())))
}

/// Lines without their endings, trailing spaces and byte order marks.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').map(bare).filter(|line| !line.is_empty())
}

fn bare(line: &str) -> &str {
    line.trim_start_matches(BOM).trim_ascii_end()
}

/// Something changes, and no line comes or goes unless the patch says so.
fn check_changes(old: &str, text: &str, changes: &[Change]) {
    // The lines of a SEARCH/REPLACE block have no signs.
    let has_block = text.contains("SEARCH");
    let signed = |sign| {
        let unsigned = lines(text).filter(move |_| has_block);
        lines(text).filter_map(move |line| line.strip_prefix(sign)).map(bare).chain(unsigned)
    };
    let paths: HashSet<_> = changes.iter().map(Change::path).collect();
    assert!(!changes.is_empty() && paths.len() == changes.len());
    let mut kept: HashSet<_> = signed('-').collect();
    let known: HashSet<_> = lines(old).chain(signed('+')).collect();
    for change in changes {
        let Change::Write { path, contents, creates, is_remade, executable, .. } = change else {
            assert!(exists(change.path()));
            continue;
        };
        let new = str::from_utf8(contents).unwrap();
        assert_eq!(*creates, !exists(path));
        assert!(*creates || *is_remade || new != old || executable.is_some());
        assert!(lines(new).all(|line| known.contains(line)), "a line from nowhere in {new:?}");
        kept.extend(lines(new));
    }
    // Of two equal files, one may be renamed onto the other's emptied place. An envelope deletes
    // a file without showing it.
    let is_unseen = ["rename", "Move to:", "Delete File:"].iter().any(|word| text.contains(word));
    if changes.iter().any(|change| exists(change.path())) && !is_unseen {
        assert!(lines(old).all(|line| kept.contains(line)), "a line is lost");
    }
}

fn the_way_it_is_saved_changes_nothing(old: &str, text: &str) {
    if text.contains('\r') || text.starts_with(BOM) || !text.ends_with('\n') {
        return;
    }
    let clean = plan(old, text, None).ok();
    for saved in [format!("{BOM}{text}"), text.replace('\n', "\r\n"), format!("\n\n{text}")] {
        assert_eq!(plan(old, &saved, None).ok(), clean, "{saved:?}");
    }
    // Where its counts ask for them, empty lines at a hunk's end are context and can place it.
    if clean.is_some() && !text.contains("@@ -") {
        assert_eq!(plan(old, &format!("{text}\n\n"), None).ok(), clean, "with blank lines");
    }
}

fn a_clean_diff_gives_the_new_version(old: &str, new: &str) {
    if old == new || new.contains('\0') {
        return;
    }
    let diff = patch::diff("a/f", "b/f", old.as_bytes(), new.as_bytes());
    match plan(old, &diff, None).as_deref() {
        Ok([Change::Write { contents, .. }]) => {
            assert_eq!(str::from_utf8(contents), Ok(new), "{old:?} and {diff:?}");
        }
        other => panic!("{old:?} and {diff:?} give {other:?}"),
    }
}
