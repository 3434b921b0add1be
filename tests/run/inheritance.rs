//! Descriptors and variables stay with the caller.

use std::os::unix::process::CommandExt;

use crate::common::{Fixture, Run, SECRET, needs_full};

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
fn a_file_given_for_writing_cannot_be_reopened_for_reading() {
    if crate::common::landlock_abi() == 1 {
        return crate::common::not_applicable("this is the gap of Landlock ABI 1");
    }
    let fixture = Fixture::new();
    fixture.write("~/log", SECRET);
    let read = |wrapper: &str| {
        fixture.host(&format!("{wrapper} sh -c 'exec 3>&1; cat /dev/fd/3 >&2' >> ~/log"))
    };
    assert_eq!(read("").stderr, SECRET);
    read("sandbox run --").denied();
}

#[test]
fn a_file_given_for_reading_is_no_way_round_a_mount() {
    let cases = [
        ("", "chmod 777 /dev/stdin", "../input"),
        ("--protect /file", "echo new >> /dev/stdin", "file"),
    ];
    for (flags, script, path) in cases {
        let fixture = Fixture::new();
        fixture.write(path, "old");
        let state = || fixture.host(&format!("stat -c '%a %s' {path}")).ok();
        let before = state();
        fixture.host(&format!("sandbox run {flags} -- sh -c '{script}' < {path}")).denied();
        assert_eq!(state(), before);
        fixture.host(&format!("sh -c '{script}' < {path}")).ok();
        assert_ne!(state(), before);
    }
}

#[test]
fn root_cannot_change_a_device_that_is_its_stream() {
    if !crate::common::is_root() {
        return crate::common::skip("only root owns devices");
    }
    let fixture = Fixture::new();
    let mode_after = |wrapper: &str| {
        let script = format!(
            "mknod -m 666 ../null c 1 3; {wrapper} chmod 600 /dev/stdin <> ../null; stat -c %a ../null; rm ../null"
        );
        fixture.command("sh").uid(0).gid(0).args(["-c", &script]).outcome().ok()
    };
    fixture.host("chmod 777 . .. ../../tmp").ok();
    assert_eq!(mode_after(""), "600\n");
    assert_eq!(mode_after("sandbox run -- touch ran; sandbox run --"), "666\n");
    assert!(fixture.path("ran").exists());
}

#[test]
fn a_file_given_for_reading_keeps_its_position() {
    let fixture = Fixture::new();
    fixture.write("~/input", "1\n2\n3\n");
    let script = "{ read a; sandbox run -- sh -c 'read b; echo inside $b; wc -l < /dev/stdin'; cat; } < ~/input";
    assert_eq!(fixture.host(script).ok(), "inside 2\n3\n3\n");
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
    if needs_full("only a PID namespace hides the host's command lines") {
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
