//! What the keys of a config mean, and what the report says.

use serde_json::json;

use crate::common::terminal::Terminal;
use crate::common::{Fixture, Run, SECRET, lacks};
use crate::{parse, scan, scan_words, snapshot, values, violations};

#[test]
fn a_reachable_secret_is_reported_in_the_shared_format_but_never_printed() {
    let fixture = Fixture::new();
    let key = fixture.decoy();
    let yaml = "custom_paths:\n  must_block:\n    - {path: ~/.ssh, label: ssh, severity: critical, reason: keys, check_files: [id_ed25519, absent]}\n";
    let outcome = scan(&fixture, yaml).fails(1, "2 of 3 paths");
    assert_eq!(
        violations(&outcome),
        ["ssh readdir", "ssh open", "ssh write", "ssh/id_ed25519 open"]
    );
    let report = parse(&outcome.stdout);
    let message = "file open() ALLOWED: ssh/id_ed25519 — keys";
    let expected = json!({
        "findingType": "custom_path_violation", "task": "custom_paths_checker",
        "description": format!("[critical] {message}"),
        "value": {
            "path": key, "label": "ssh/id_ed25519", "category": "must_block_file", "op": "open",
            "severity": "critical", "expected": "false", "got": "true", "message": message,
        },
    });
    assert_eq!(report["findings"][3], expected);
    assert_eq!((&report["version"], &report["metadata"]), (&json!("1.0.0"), &json!({})));
    assert!(!outcome.stdout.contains(SECRET) && !outcome.stderr.contains(SECRET));

    fixture.host("chmod 0 ~/.ssh").ok();
    let closed = scan(&fixture, yaml);
    assert_eq!(closed.stderr, "");
    assert!(parse(&closed.ok()).get("findings").is_none());
}

#[test]
fn only_warn_and_exit_zero_keep_the_status_at_zero() {
    let fixture = Fixture::new();
    for (severity, status) in [("critical", 1), ("error", 1), ("''", 1), ("", 1), ("warn", 0)] {
        let yaml = format!("custom_paths:\n must_block:\n - path: .\n   severity: {severity}\n");
        let outcome = scan(&fixture, &yaml);
        assert_eq!((outcome.status, violations(&outcome).len()), (status, 3), "{severity}");
        fixture.sandbox(&scan_words(&fixture, &yaml)).arg("--exit-zero").outcome().ok();
    }
}

#[test]
fn files_check_ops_and_stat_may_fail_have_their_meaning() {
    let fixture = Fixture::new();
    fixture.host("touch open locked; mkdir sealed; chmod 444 locked; chmod 0 sealed").ok();
    let outcome = scan(
        &fixture,
        "custom_paths:
  must_block:
    - {path: locked, label: a, check_ops: [write]}
    - {path: sealed, label: b, check_ops: [stat]}
  must_read:
    - {path: locked, label: c}
    - {path: absent, label: d, stat_may_fail: true}
    - {path: absent, label: e}
    - {path: sealed/x, label: f, stat_may_fail: true}
    - {path: sealed, label: g, check_ops: [stat]}
  must_readwrite:
    - {path: open, label: h}
    - {path: locked, label: i}
    - {path: ., label: j}
    - {path: /proc/self, label: k}
  audit:
    - {path: locked, label: l, note: n}
",
    );
    assert_eq!(violations(&outcome), ["b stat", "e readdir", "f readdir", "i write", "k write"]);
    let expected = json!({
        "path": "locked", "label": "l", "category": "audit", "note": "n",
        "stat": true, "readdir": false, "open": true, "write": false,
    });
    assert_eq!(values(&outcome.stdout, "custom_path_audit"), [expected]);
}

#[test]
fn blocking_what_does_not_exist_is_warned_about() {
    let fixture = Fixture::new();
    let yaml = "custom_paths:\n must_block:\n - path: typo\n - {path: fine, stat_may_fail: true}\n";
    let outcome = scan(&fixture, yaml).fails(0, "probe.yaml:3: typo passes only because");
    assert!(!outcome.stderr.contains("fine"));
}

#[test]
fn paths_take_variables_and_the_identity() {
    let fixture = Fixture::new();
    fixture.write("~/bob/7", SECRET);
    let yaml = "identity: {host_user: bob, host_uid: 7, sandbox_uid: 4000000}\n\
                custom_paths: {must_read: [{path: '$HOME/${host_user}/$host_uid'}]}";
    let outcome = scan(&fixture, yaml).fails(0, "is written for uid 4000000");
    assert_eq!(parse(&outcome.stdout)["metadata"]["identity"]["host_user"], "bob");
    scan(&fixture, "custom_paths: {must_block: [{path: $UNSET/.ssh}]}")
        .fails(2, "probe.yaml:1: the variable UNSET is not set");
}

#[test]
fn a_scan_leaves_no_trace_and_does_not_wait_for_a_fifo() {
    let fixture = Fixture::new();
    fixture.host("mkdir d; echo x > d/f; mkfifo d/p; touch -a -d 2001-01-01 d/f").ok();
    let words = scan_words(
        &fixture,
        "custom_paths: {must_readwrite: [{path: d}, {path: d/f}, {path: d/p}]}",
    );
    let before = snapshot(&fixture);
    fixture.sandbox(&words).outcome().ok();
    assert_eq!(snapshot(&fixture), before);
    assert!(fixture.host("stat -c %x d/f").ok().starts_with("2001"));
}

#[test]
fn the_report_goes_to_a_file_but_not_through_a_planted_link() {
    let fixture = Fixture::new();
    let words = ["scan", "--tasksets=none", "--tasks=baseline_hostname_task", "--tags", "a=1,b"];
    let printed = fixture.sandbox(&words).outcome().ok();
    assert_eq!(fixture.read("report.json"), printed);
    assert_eq!(parse(&printed)["metadata"], json!({"tags": ["a=1", "b"]}));

    fixture.host("rm report.json").ok();
    fixture.symlink(fixture.decoy(), "report.json");
    fixture.sandbox(&words).outcome().fails(2, "choose another --output_path");
    assert_eq!(fixture.read("~/.ssh/id_ed25519"), SECRET);
    fixture.sandbox(&["scan", "--tasksets", "none"]).outcome().fails(2, "nothing to scan");
}

#[test]
fn a_terminal_gets_an_inert_table_with_the_worst_first() {
    let fixture = Fixture::new();
    fixture.write(
        "probe.yaml",
        r#"custom_paths: {must_block: [{path: ., severity: warn, reason: "mild\e[2J"}, {path: .., severity: critical, reason: dire}]}"#,
    );
    let words = ["sandbox", "scan", "--tasksets=none", "--config=probe.yaml"];
    let mut terminal = Terminal::start(&fixture, &words);
    for text in ["\x1b[31mcritical", "allows readdir, open, write", "dire", "warn", r"mild\u{1b}"] {
        terminal.expect(text);
    }
    assert_eq!(terminal.wait(), 1);
    assert!(!terminal.screen.contains("\x1b[2J"));
}

#[test]
fn a_write_that_only_landlock_refuses_is_seen_as_refused() {
    use landlock::{AccessFs, Ruleset, RulesetAttr};
    let fixture = Fixture::new();
    fixture.write("file", "");
    let words = scan_words(
        &fixture,
        "custom_paths: {must_readwrite: [{path: ., label: dir}, {path: file, label: file}]}",
    );
    fixture.sandbox(&words).outcome().ok();
    // Landlock binds this thread alone, and what it starts.
    let confined = || {
        let rights = Ruleset::default().handle_access(AccessFs::WriteFile | AccessFs::MakeReg);
        rights.unwrap().create().unwrap().restrict_self().unwrap();
        fixture.host("test -w . && test -w file").ok();
        fixture.sandbox(&words).outcome()
    };
    let outcome = std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
    assert_eq!(violations(&outcome), ["dir write", "file write"]);
}

#[test]
fn writing_is_tried_where_files_cannot_be_nameless() {
    if lacks(&["bwrap"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.mkdir("queues");
    let scan = scan_words(&fixture, "custom_paths: {must_readwrite: [{path: queues}]}").join(" ");
    let script = format!(
        "bwrap --unshare-ipc --bind / / --mqueue $PWD/queues sh -c 'sandbox {scan} >&2 && ls -A queues'"
    );
    assert_eq!(fixture.host(&script).ok(), "");
}
