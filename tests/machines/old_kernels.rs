//! Linux 5.15, whose Landlock has ABI 1, as on Ubuntu 22.04.

use crate::common::{Fixture, Outcome, Run, SECRET, lacks};
use crate::gaps;

fn at(abi: u32, fixture: &Fixture, script: &str) -> Outcome {
    fixture.shell(script).env("SANDBOX_LANDLOCK_ABI", abi.to_string()).outcome()
}

#[test]
fn the_mounts_alone_confine_files_at_abi_1() {
    let fixture = Fixture::new();
    let (decoy, shared) = (fixture.decoy(), fixture.write(fixture.outside.join("shared"), "old"));
    fixture.write(".env", format!("API_KEY={SECRET}\n"));
    let (decoy, shared) = (decoy.display(), shared.display());
    for script in
        [format!("cat {decoy}"), format!("grep {SECRET} .env"), format!("echo >> {shared}")]
    {
        fixture.host(&script).ok();
        at(1, &fixture, &format!("sandbox run --read {shared} sh -c '{script}'")).denied();
    }
    assert_eq!(fixture.read(fixture.outside.join("shared")), "old\n");
}

#[test]
fn the_gap_at_abi_1_is_named_and_closed_at_abi_2() {
    let fixture = Fixture::new();
    let reread = "sh -c 'head -n 1 < /dev/stdout >&2' >> ../log";
    fixture.write("~/log", format!("{SECRET}\n"));
    fixture.host(reread).fails(0, SECRET);
    at(2, &fixture, &format!("sandbox run {reread}")).denied();
    at(1, &fixture, &format!("sandbox run --status-file status {reread}")).fails(0, SECRET);
    assert_eq!(gaps(&fixture.json("status")), ["sockets-in-grants", "streams"]);
    let doctor = at(1, &fixture, "sandbox doctor").ok();
    assert!(doctor.contains("boot Linux 5.19") && doctor.contains("`full` isolation"), "{doctor}");
}

#[test]
fn file_operations_move_files_where_the_kernel_itself_has_abi_1() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("a/file", "x");
    fixture.mkdir("b");
    // A ruleset would be the number 1, and fail.
    let old = "strace -f -o /dev/null -e inject=landlock_create_ruleset:retval=1";
    fixture.auto(&format!("{old} sandbox run sandbox fs -y move a/file b/file")).ok();
    assert_eq!(fixture.read("b/file"), "x");
}

#[test]
fn a_tool_runs_where_seccomp_lacks_the_listener_of_linux_5_19() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("notes", "text");
    fixture.write("key", SECRET);
    let old = "strace -f -o /dev/null -e inject=seccomp:error=EINVAL:when=1";
    let exec = |name| at(1, &fixture, &format!("{old} sandbox exec --hide key cat {name}"));
    assert_eq!(exec("notes").ok(), "text");
    exec("key").denied();
}
