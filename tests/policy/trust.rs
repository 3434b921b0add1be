//! A cloned repository cannot grant itself anything.

use crate::common::{Fixture, Run, SECRET};

const READ_KEY: &str = "cat ../.ssh/id_ed25519";

#[test]
fn a_workspace_policy_counts_only_as_it_was_trusted() {
    let fixture = Fixture::new();
    fixture.decoy();
    fixture.write("sandbox.toml", "extends = ['./more.toml']");
    fixture.write("more.toml", "filesystem.read = ['~/.ssh']");
    fixture.run(&[], READ_KEY).fails(125, "sandbox policy trust");
    fixture.run(&["-p", "default"], READ_KEY).denied();

    assert!(fixture.sandbox(&["policy", "trust"]).outcome().ok().contains(".ssh\","));
    assert_eq!(fixture.run(&[], READ_KEY).ok(), SECRET);

    for file in ["more.toml", "sandbox.toml"] {
        let trusted = fixture.read(file);
        fixture.write(file, format!("{trusted}\n# edited"));
        fixture.run(&[], READ_KEY).fails(125, &format!("{file} has changed"));
        fixture.write(file, trusted);
    }
    fixture.host("cp -r . ../clone && cd ../clone && sandbox run true").fails(125, "not trusted");
}

#[test]
fn a_policy_planted_below_stops_the_next_run_there() {
    let fixture = Fixture::new();
    fixture.run(&[], "mkdir a b && echo 'filesystem.read = [\"~\"]' > a/sandbox.toml && mkfifo b/sandbox.toml").ok();
    fixture.run(&["-w", "a"], "true").fails(125, "not trusted");
    fixture.run(&["-w", "b"], "true").fails(125, "not a regular file");
}

#[test]
fn init_writes_a_policy_that_runs_and_never_overwrites_one() {
    let fixture = Fixture::new();
    fixture.sandbox(&["policy", "init"]).outcome().ok();
    fixture.run(&[], "true").ok();
    fixture.write("sandbox.toml", "# mine");
    fixture.sandbox(&["policy", "init"]).outcome().fails(1, "already exists");
    assert_eq!(fixture.read("sandbox.toml"), "# mine");
}

#[test]
fn removing_a_trusted_policy_does_not_widen_the_next_run() {
    let fixture = Fixture::new();
    fixture.write("sandbox.toml", "syscalls.deny = ['uname']");
    fixture.sandbox(&["policy", "trust"]).outcome().ok();
    fixture.run(&["--isolation", "basic"], "rm sandbox.toml").ok();
    fixture.run(&[], "uname").fails(125, "has been removed");
    fixture.sandbox(&["policy", "trust"]).outcome().ok();
    fixture.run(&[], "uname").ok();
}
