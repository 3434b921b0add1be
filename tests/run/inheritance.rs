//! Descriptors and variables stay with the caller.

use crate::common::{Fixture, Run, SECRET, is_basic};

#[test]
fn no_descriptor_is_inherited() {
    let fixture = Fixture::new();
    fixture.decoy();
    let leak = |wrapper: &str, script: &str| {
        fixture.host(&format!("{wrapper} sh -c '{script}' 7< ~/.ssh/id_ed25519 8< ~/.ssh"))
    };
    for script in ["cat <&7", "cat /proc/self/fd/8/id_ed25519"] {
        assert_eq!(leak("", script).ok(), SECRET);
        leak("sandbox run --", script).denied();
    }
    assert_eq!(
        leak("sandbox run -p strict --isolation full --", "ls /proc/$$/fd; :").ok(),
        "0\n1\n2\n"
    );
}

#[test]
fn a_directory_is_refused_as_a_stream() {
    let fixture = Fixture::new();
    fixture.decoy();
    assert_eq!(fixture.host("cat /proc/self/fd/0/id_ed25519 < ~/.ssh").ok(), SECRET);
    fixture
        .host("sandbox run -- cat /proc/self/fd/0/id_ed25519 < ~/.ssh")
        .fails(125, "stdin is a directory");
}

#[test]
fn a_file_given_for_reading_cannot_be_reopened_for_writing() {
    let fixture = Fixture::new();
    let file = fixture.write("~/input", "old");
    fixture.host("sandbox run -- sh -c 'echo new >> /dev/stdin' < ~/input").denied();
    assert_eq!(fixture.read(&file), "old");
    fixture.host("sh -c 'echo new >> /dev/stdin' < ~/input").ok();
    assert_eq!(fixture.read(&file), "oldnew\n");
}

#[test]
fn no_variable_leaks_by_any_process() {
    let fixture = Fixture::new();
    let search = "env; cat /proc/[0-9]*/environ 2> /dev/null; true";
    let found = |wrapper: &[&str]| {
        fixture
            .command("env")
            .args(wrapper)
            .args(["sh", "-c", search])
            .env("TOKEN", SECRET)
            .outcome()
            .ok()
            .contains(SECRET)
    };
    assert!(found(&[]));
    assert!(!found(&["sandbox", "run", "--"]));
    assert!(found(&["sandbox", "run", "--env", "TOKEN", "--"]));
}

#[test]
fn the_launchers_command_line_is_out_of_sight() {
    if is_basic() {
        return;
    }
    let lines = Fixture::new()
        .run(&["--hide", "marker-in-a-flag"], "cat /proc/[0-9]*/cmdline /proc/1/cmdline; true")
        .ok();
    assert!(lines.contains("/proc/1/cmdline") && !lines.contains("marker-in"), "{lines}");
}

#[test]
fn listed_variables_arrive() {
    let fixture = Fixture::new();
    let policy = fixture.policy("[env]\npass = ['CARGO_*']\nset = { CI = '1', LANG = 'C' }");
    let mut command = fixture.sandbox(&[
        "run",
        "-p",
        &policy,
        "--env",
        "A=b=c",
        "--",
        "sh",
        "-c",
        "echo $CARGO_X $CI $LANG $A $USER",
    ]);
    assert_eq!(command.env("CARGO_X", "x").outcome().ok(), "x 1 C b=c tester\n");
}
