//! Config files as people save them, and bad ones.

use crate::common::{Fixture, Run};
use crate::{scan, violations};

const CLEAN: &str =
    "custom_paths:\n  must_block:\n    - path: .\n      label: 007\n      check_ops: [open]\n";

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let fixture = Fixture::new();
    for yaml in [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("---\n# note\n\n{}  audit:\n...\n", CLEAN.replace('\n', "  \n\n")),
        format!("{CLEAN}---\ncustom_paths: {{}}\n"),
        "x-all: &all {label: 007, check_ops: [open]}\ncustom_paths: {must_block: [{<<: *all, path: .}]}".into(),
    ] {
        assert_eq!(violations(&scan(&fixture, &yaml)), ["007 open"], "{yaml}");
    }
}

#[test]
fn unknown_keys_and_empty_files_are_warned_about() {
    let fixture = Fixture::new();
    scan(&fixture, CLEAN.replace("must_block", "must_blok")).fails(
        0,
        "probe.yaml:2: the unknown key `must_blok` is ignored; did you mean `must_block`?",
    );
    scan(&fixture, CLEAN.replace("label", "lable"))
        .fails(1, "probe.yaml:4: the unknown key `lable`");
    scan(&fixture, "# nothing\n").fails(0, "checks nothing");
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    let fixture = Fixture::new();
    for (from, to, message) in [
        ("[open]", "[opne]", "line 5"),
        ("label: 007", "path: again", "line 4"),
        ("label: 007", "label: a: b", "line 4"),
        ("      label", "\tlabel", "found a tab"),
        ("label: 007", "severity: Critical", "probe.yaml:3: the severity is `Critical`"),
        ("path: .", "path:\u{a0}.", "Line 3 has a no-break space"),
        ("custom_paths", "```yaml\ncustom_paths", "code fence on line 1"),
        ("path: .", "path: ~", "probe.yaml:3: the entry needs a `path`"),
        ("path: .", "path: \"a\\0\"", "NUL"),
    ] {
        scan(&fixture, CLEAN.replace(from, to)).fails(2, message);
    }
    scan(&fixture, b"\xff\xfec\0").fails(2, "save the file as UTF-8");
}

#[test]
fn huge_files_and_alias_bombs_are_refused() {
    let fixture = Fixture::new();
    let padded = |size: usize| format!("{CLEAN}{}", "\n".repeat(size - CLEAN.len()));
    assert_eq!(scan(&fixture, padded(1 << 20)).status, 1);
    scan(&fixture, padded((1 << 20) + 1)).fails(2, "larger than 1 MiB");

    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let nested = format!("x-0: &a0 lol\n{}", (1..30).map(level).collect::<String>());
    let wide = format!(
        "x-0: &a {}\ncustom_paths: {{must_block: [{{path: ., check_files: [{}]}}]}}",
        "x".repeat(500_000),
        "*a,".repeat(40_000)
    );
    for bomb in [nested, wide, format!("x-0: {}", "[".repeat(100_000))] {
        let outcome = scan(&fixture, bomb).fails(2, "probe.yaml");
        assert!(outcome.stderr.contains("line") && outcome.stderr.len() < 4000, "{outcome:?}");
    }
}

#[test]
fn ten_thousand_entries_may_share_one_anchor() {
    let fixture = Fixture::new();
    let entries = "  - {<<: *all, path: .}\n".repeat(10_000);
    let yaml = format!("x-all: &all {{check_ops: [stat]}}\ncustom_paths:\n must_block:\n{entries}");
    assert_eq!(violations(&scan(&fixture, yaml)).len(), 10_000);
}

#[test]
fn sandbox_probes_other_command_lines_are_taken() {
    let fixture = Fixture::new();
    fixture.write("probe.yaml", CLEAN);
    let words = ["--config", "probe.yaml", "--log_level", "info", "scan", "--tasksets", "none"];
    assert_eq!(fixture.sandbox(&words).outcome().status, 1);
    assert!(fixture.read("report.json").contains("007"));
    let version = fixture.sandbox(&["version"]).outcome().ok();
    assert!(version.starts_with(&format!("version {}\ngit commit ", env!("CARGO_PKG_VERSION"))));
    assert!(fixture.sandbox(&["tasks", "list"]).outcome().ok().contains("baseline_path_task "));
    fixture.sandbox(&["--config", "probe.yaml", "doctor"]).outcome().fails(2, "--policy");
}
