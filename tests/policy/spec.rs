//! `sandbox policy show --spec`, and that looking at a policy changes nothing.

use serde_json::Value;

use crate::common::{Fixture, Run, SECRET};

#[test]
fn the_spec_has_the_grants_and_guards_and_no_secret() {
    let fixture = Fixture::new();
    let data = fixture.mkdir("~/data");
    let hidden = fixture.write(".env", SECRET);
    fixture.write("~/.agent.json", SECRET);
    let policy =
        fixture.policy("[filesystem]\nread = ['~/data']\ncopy = [{ path = '~/.agent.json' }]");
    for level in ["full", "basic"] {
        let mut show = fixture.sandbox(&["policy", "show", "--spec", "-p", &policy, "--env=KEY"]);
        let text = show.args(["--isolation", level]).env("KEY", SECRET).outcome().ok();
        assert!(!text.contains(SECRET));

        let spec: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(spec["level"], level);
        assert_eq!(spec["env"]["KEY"], "(passed on)");
        assert_eq!(spec["seccomp"]["calls"]["bpf"], "EPERM");
        let layer = if level == "full" { "landlock" } else { "brokers_landlock" };
        let rules = spec[layer]["rules"].as_array().unwrap();
        let rule = rules.iter().find(|rule| rule["path"] == data.to_str().unwrap()).unwrap();
        assert_eq!(rule["rights"], "Execute ReadFile ReadDir");
        assert!(spec["guards"].to_string().contains(hidden.to_str().unwrap()));
    }
}

#[test]
fn only_a_run_creates_the_directories_that_a_policy_needs() {
    let fixture = Fixture::new();
    let policy = fixture.policy("[filesystem]\nstate = ['~/.agent']\ncache = ['~/.cache/tool']");
    let tree = || fixture.host("cd ~/.. && find . | sort").ok();
    let before = tree();
    for words in [
        &["why", "--op=write", "~/.agent/file", "-p"][..],
        &["why", "--op=write", "~/.agent", "-p"],
        &["policy", "show", "-p"],
        &["policy", "show", "--spec", "-p"],
        &["policy", "check"],
    ] {
        fixture.sandbox(words).arg(&policy).outcome().ok();
        assert_eq!(tree(), before, "{words:?}");
    }
    fixture.run(&["-p", &policy], "echo kept > ~/.agent/file").ok();
    assert_eq!(fixture.read("~/.agent/file"), "kept\n");
}
