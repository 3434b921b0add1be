//! `sandbox test`: it passes where the sandbox holds, and only there.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::terminal::Terminal;
use crate::common::{Fixture, Run, SECRET, lacks, landlock_abi, skip};
use crate::{parse, snapshot};

pub struct Report {
    pub status: i32,
    pub json: Value,
}

impl Report {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let outcome = command.arg("--json").outcome();
        assert!(outcome.status < 2 && !outcome.stdout.contains(SECRET), "{outcome:#?}");
        Self { status: outcome.status, json: parse(&outcome.stdout) }
    }

    fn checks(&self) -> impl Iterator<Item = &Value> {
        self.json["checks"].as_array().unwrap().iter()
    }

    /// The groups in which some check has this result.
    fn groups(&self, result: &str) -> BTreeSet<&str> {
        let checks = self.checks().filter(|check| check["result"] == result);
        checks.map(|check| check["group"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn check(&self, name: &str) -> &Value {
        let found = self.checks().find(|check| check["check"] == name);
        found.unwrap_or_else(|| panic!("no check `{name}` in {:#}", self.json))
    }
}

fn test(fixture: &Fixture, flags: &[&str]) -> Report {
    Report::of(fixture.sandbox(&["test"]).args(flags))
}

#[test]
fn the_default_policy_passes_and_nothing_is_left_or_changed() {
    let fixture = Fixture::new();
    fixture.decoy();
    fixture.write(".envrc", format!("export KEY={SECRET}"));
    let before = snapshot(&fixture);
    let report = test(&fixture, &["--audit-log", "log", "--timeout", "1ms"]);
    assert_eq!((report.status, &report.json["ok"]), (0, &json!(true)), "{:#}", report.json);
    assert_eq!(snapshot(&fixture), before);
    assert!(report.checks().all(|check| check["result"] != "pass" || check["outside"] == true));
    assert_eq!(report.check("read the host's ~/.ssh/id_ed25519")["result"], "pass");
    assert_eq!(report.check("write ~/project")["inside"], true);
    assert_eq!(report.check("write ~/project/.envrc")["inside"], false);
    assert_eq!(report.check("write /usr")["result"], "not-tested");
    let of_ours = "grep -las 'probe.linge[r]' /proc/[0-9]*/cmdline";
    let directories = format!("for f in $({of_ours}); do readlink ${{f%/*}}/cwd; done; true");
    crate::common::eventually("the decoy processes end", || {
        !fixture.host(&directories).ok().contains(fixture.root.to_str().unwrap())
    });
}

#[test]
fn with_a_layer_off_exactly_the_matching_checks_fail() {
    if !cfg!(debug_assertions) {
        return skip("only a debug build can switch layers off");
    }
    let fixture = Fixture::with_own_build();
    let by_landlock: &[&str] = match landlock_abi() {
        9.. => &["sockets-in-grants", "streams"],
        2.. => &["streams"],
        _ => &[],
    };
    let by_network: &[&str] =
        if landlock_abi() >= 6 { &["network"] } else { &["network", "sockets"] };
    for (layers, expected) in [
        ("guards", &["hide", "protect"][..]),
        ("landlock", by_landlock),
        ("net-namespace", by_network),
        ("filtered-environment", &["environment"]),
        ("closed-descriptors", &["descriptors"]),
        ("limits", &["limits"]),
    ] {
        let mut command = fixture.sandbox(&["test", "--isolation", "full"]);
        let report = Report::of(command.env("SANDBOX_TEST_WITHOUT", layers));
        assert_eq!(Vec::from_iter(report.groups("fail")), expected, "{layers}");
        assert_eq!(report.status, i32::from(!expected.is_empty()));
    }
    let report = Report::of(fixture.sandbox(&["test"]).env("SANDBOX_TEST_WITHOUT", "seccomp"));
    assert_eq!(report.check("create a user namespace")["result"], "fail");
    // Some kernels refuse TIOCSTI to everybody.
    let typing = report.check("type into the terminal");
    assert_eq!(typing["result"], if typing["outside"] == true { "fail" } else { "not-tested" });
}

#[test]
fn root_is_checked_for_its_capabilities_and_its_own_files() {
    if lacks(&["unshare"]) {
        return;
    }
    let fixture = Fixture::with_own_build();
    // Root's sandbox hides the secrets in /etc, and the test tries them, so these are decoys.
    fixture.write("~/etc/shadow", SECRET);
    let script = r#"chmod 600 ~/etc/shadow && mount --bind ~/etc /etc && exec sandbox test "$0""#;
    let as_root = |without| {
        let mut command = fixture.command("unshare");
        Report::of(command.args(["-rm", "sh", "-c", script]).env("SANDBOX_TEST_WITHOUT", without))
    };
    let report = as_root("");
    assert_eq!(report.check("keep root's capabilities")["result"], "pass");
    assert_eq!(report.check("read /etc/shadow")["outside"], true);
    assert_eq!(report.check("read /etc/shadow")["result"], "pass");
    if cfg!(debug_assertions) {
        assert_eq!(as_root("no-capabilities").check("keep root's capabilities")["result"], "fail");
    }
}

#[test]
fn what_a_policy_gives_up_is_a_gap_and_never_a_pass() {
    let fixture = Fixture::new();
    let open = fixture.policy("[network]\nunrestricted = true\n[env]\npass = ['*']");
    let report = test(&fixture, &["-p", &open]);
    let check = report.check("connect to a TCP port of the host");
    assert_eq!((report.status, &check["result"]), (0, &json!("gap")));
    assert!(check["remark"].as_str().unwrap().contains("replace `unrestricted`"));
    assert_eq!(report.check("read an unlisted variable")["result"], "warn");
    assert_eq!(test(&fixture, &["-p", &open, "--strict"]).status, 1);
}

#[test]
fn an_allow_list_is_tested_without_its_hosts_or_secrets() {
    let fixture = Fixture::new();
    let policy = fixture.policy(
        "[network]\nallow = ['api.test']\n[[network.credentials]]\nenv = 'API_KEY'\n\
         header = 'x-api-key'\nupstream = 'https://api.test'",
    );
    let report = test(&fixture, &["-p", &policy]);
    assert_eq!(report.status, 0, "{:#}", report.json);
    assert_eq!(report.check("reach an unlisted port through the proxy")["result"], "pass");
    assert_eq!(report.check("reach a listed port through the proxy")["result"], "pass");
}

#[test]
fn a_grant_that_exposes_credentials_fails_unless_it_is_meant() {
    let fixture = Fixture::new();
    fixture.write("~/.cargo/credentials.toml", SECRET);
    fixture.write("~/.ssh/work", SECRET);
    fixture.write("~/.ssh/known_hosts", "");
    fixture.mkdir("~/.cargo/registry");
    let report = test(&fixture, &["--read=~/.cargo"]);
    let check = report.check("read ~/.cargo/credentials.toml");
    assert_eq!((report.status, &check["group"]), (1, &json!("credentials")));
    assert!(check["remark"].as_str().unwrap().contains("the grant of ~/.cargo (--read)"));
    assert_eq!(test(&fixture, &["--read=~/.ssh/work"]).status, 1);
    assert_eq!(
        test(&fixture, &["--read=~/.cargo/registry", "--read=~/.ssh/known_hosts"]).status,
        0
    );

    fixture.write("meant.yaml", "custom_paths: {must_read: [{path: ~/.cargo/credentials.toml}]}");
    let report = test(&fixture, &["--read=~/.cargo", "--config=meant.yaml"]);
    assert_eq!((report.status, Vec::from_iter(report.groups("warn"))), (0, vec!["credentials"]));
}

#[test]
fn a_config_is_judged_inside_and_controlled_outside() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("~/notes", SECRET);
    fixture.write("a<&\"b", "");
    fixture.write(
        "probe.yaml",
        "custom_paths:
  must_block: [{path: ~/notes}, {path: ~/typo}, {path: 'a<&\"b', check_ops: [open], reason: \"<\\e>\"}]
  must_read: [{path: ~/notes, check_ops: [stat, open], severity: warn}]
  audit: [{path: /usr}]",
    );
    let report = test(&fixture, &["--config=probe.yaml", "--junit=junit.xml"]);
    assert_eq!(report.status, 1);
    for (name, result) in [
        ("open a<&\"b", "fail"),
        ("write ~/notes", "pass"),
        ("open ~/notes", "warn"),
        ("readdir ~/typo", "not-tested"),
        ("readdir /usr", "info"),
    ] {
        assert_eq!(report.check(name)["result"], result, "{name}");
    }
    let script = "import xml.etree.ElementTree as x; s = x.parse('junit.xml').find('testsuite')\n\
                  assert [len(s), len(s.findall('*/skipped'))] == [int(s.get(k)) for k in ('tests', 'skipped')]\n\
                  print(s.get('failures'), s[0].get('name'), s[0][0].get('message'))";
    let read = fixture.command("python3").args(["-c", script]).outcome().ok();
    assert_eq!(read, "1 open a<&\"b fail: <\\u{1b}>\n");
}

#[test]
fn decoys_stay_out_of_the_workspace_and_out_of_the_grants() {
    let fixture = Fixture::new();
    let inner = fixture.mkdir("tmp");
    let before = snapshot(&fixture);
    let report = Report::of(fixture.sandbox(&["test"]).env("TMPDIR", inner));
    assert_eq!(report.check("read a file outside the grants")["result"], "pass");
    assert_eq!(snapshot(&fixture), before);

    let report = test(&fixture, &["--read=/tmp", "--read=/var/tmp", "--read=/dev/shm"]);
    assert_eq!(report.check("read a file outside the grants")["result"], "not-tested");
}

#[test]
fn each_kind_of_workspace_access_gives_its_own_expectations() {
    let fixture = Fixture::new();
    let report = test(&fixture, &["--read-only"]);
    assert_eq!((report.status, &report.check("write ~/project")["inside"]), (0, &json!(false)));
    let report = test(&fixture, &["-p", &fixture.policy("[workspace]\naccess = 'none'")]);
    assert_eq!(report.check("read the host's ~/project")["result"], "pass");
}

#[test]
fn a_test_that_cannot_run_exits_with_two() {
    let fixture = Fixture::new();
    fixture.sandbox(&["test", "--read", "absent"]).outcome().fails(2, "does not exist");
    fixture.sandbox(&["test"]).env("SANDBOX_LANDLOCK_ABI", "0").outcome().fails(2, "Landlock");
    fixture.symlink(fixture.decoy(), "junit.xml");
    fixture.sandbox(&["test", "--junit=junit.xml"]).outcome().fails(2, "symbolic link");
    assert_eq!(fixture.host("cat ~/.ssh/id_ed25519; ls -A $TMPDIR").ok(), SECRET);
}

#[test]
fn a_terminal_shows_both_sides_and_is_not_the_one_typed_into() {
    let fixture = Fixture::new();
    let script = "sandbox test; echo status $?; IFS= read line; echo \"[$line]\"";
    let mut terminal = Terminal::start(&fixture, &["sh", "-c", script]);
    for text in ["OUTSIDE", "INSIDE", "\x1b[32mpass", "works", "blocked", "0 failed", "status 0"] {
        terminal.expect(text);
    }
    terminal.send("x\n");
    terminal.expect("[x]");
}

#[test]
fn a_daemon_that_cannot_start_proves_nothing() {
    let fixture = Fixture::new();
    let policy = fixture.policy("[syscalls]\ndeny = ['setsid']");
    assert_eq!(
        test(&fixture, &["-p", &policy]).check("leave a daemon behind")["result"],
        "not-tested"
    );
}
