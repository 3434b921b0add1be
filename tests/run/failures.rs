//! When something is missing the command does not run, and the message says what to do.

use crate::common::{Fixture, Run, lacks, landlock_abi, part_not_applicable};

#[test]
fn without_a_layer_nothing_runs() {
    if lacks(&["strace"]) {
        return;
    }
    for (call, step) in [
        ("landlock_create_ruleset", "Landlock"),
        ("landlock_add_rule", "Landlock rule"),
        ("landlock_restrict_self", "enforce Landlock"),
        ("seccomp", "seccomp filter"),
        ("capset", "capabilities"),
        ("close_range", "descriptors"),
    ] {
        if landlock_abi() == 1 && ["landlock_add_rule", "landlock_restrict_self"].contains(&call) {
            part_not_applicable("Landlock's rules, of which ABI 1 gets none");
            continue;
        }
        let fixture = Fixture::new();
        let script = format!(
            "strace -f -o /dev/null -e inject={call}:error=ENOSYS sandbox run -- touch marker"
        );
        fixture.host(&script).fails(125, step);
        assert!(!fixture.path("marker").exists(), "{call}");
    }
}

#[test]
fn a_program_outside_the_grants_is_explained() {
    let fixture = Fixture::new();
    let tool = fixture.write("~/tools/v1/tool", "#!/bin/sh\necho ran");
    fixture.symlink(&tool, "~/.local/bin/tool");
    fixture.write("script", format!("#!{}\n", tool.display()));
    fixture.host("chmod +x script ~/tools/v1/tool").ok();
    for command in ["~/tools/v1/tool", "tool", "./script"] {
        let run = |flags: &str| {
            fixture.host(&format!("PATH=$PATH:~/.local/bin sandbox run {flags} -- {command}"))
        };
        let refusal = run("").fails(127, "outside what the sandbox may read").stderr;
        assert_eq!(run(refusal.rsplit('`').nth(1).unwrap()).ok(), "ran\n", "{refusal}");
    }
}

#[test]
fn the_statuses_for_what_cannot_run() {
    let fixture = Fixture::new();
    fixture.write("data", "");
    let run = |words: &[&str]| fixture.sandbox(&["run"]).args(words).outcome();
    run(&["no-such-program"]).fails(127, "sandbox: no-such-program: command not found");
    run(&["./data"]).fails(126, "Permission denied");
    run(&["--no-such-flag", "--", "true"]).fails(125, "sandbox: unexpected argument");
    run(&["--timeout", "soon", "true"]).fails(125, "not a duration");
    run(&["-w", "missing", "true"]).fails(125, "does not exist");
    run(&[]).fails(125, "<CMD>");
    assert!(!run(&["\x1b[2J"]).stderr.contains('\x1b'));
}
