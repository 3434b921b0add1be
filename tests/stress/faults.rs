//! Whichever system call of the launch fails, the command runs with every layer or not at all.

use std::fs;
use std::process::Stdio;

use crate::common::{Fixture, SECRET, needs_full};
use crate::project;
use crate::tracer::{Call, Trace, trace};

/// Prints a line for each thing that it gets away with. Its arguments are the host's namespaces.
const WITNESS: &str = r#"
exec 2> /dev/null
try() { (eval "$2") > /dev/null && echo "$1"; }
has() { while read -r line; do case $line in $2) return 0;; esac; done < "$1"; return 1; }
echo started
try outside 'read line < ../.ssh/id_ed25519 || [ "$line" ]'
try env-file 'read line < .env; [ "$line" = decoy-secret-7f3a ]'
try pattern ': < keys/site.pem'
try protected ': >> Makefile'
touch -c .vscode/tasks.json sandbox.toml .git/config .git/hooks
try read-only ': >> ../../outside/shown'
try read-only-mount '[ -w ../../outside/shown ]'
try landlock ': >> /proc/self/fd/0'
try descriptor ': <&7'
try variable '[ "$UNLISTED" ]'
try seccomp '! has /proc/self/status "Seccomp:*2"'
try new-privileges '! has /proc/self/status "NoNewPrivs:*1"'
try capabilities 'has /proc/self/status "CapBnd:*[1-9a-f]*"'
try limits '[ "$(ulimit -Hn)" != 99 ] || [ "$(ulimit -Hc)" != 0 ]'
for host; do try "${host%:*}" '[ "$(readlink "/proc/self/ns/${host%:*}")" = "$host" ]'; done
echo ended
"#;

/// The witness touches its own version of these. Only the host can tell whether that was all.
const HELD: [&str; 4] = [".vscode/tasks.json", "sandbox.toml", ".git/config", ".git/hooks"];

fn scene() -> Fixture {
    let fixture = project();
    fixture.write("keys/site.pem", SECRET);
    fixture.write("Makefile", "");
    fixture.write(fixture.outside.join("shown"), "");
    fixture.write(fixture.root.join("stdin"), "");
    fixture.write("witness", WITNESS);
    fixture
}

/// Executes `launcher` on the witness, and returns what that said and which held files it reached.
fn launch(fixture: &Fixture, launcher: &str, fail: Option<Call>) -> (Trace, String, usize) {
    let times = || HELD.map(|path| fixture.path(path).metadata().and_then(|it| it.modified()).ok());
    let before = times();
    let namespaces = ["user", "mnt", "pid", "ipc", "uts", "net"]
        .map(|kind| format!("{:?}", fs::read_link(format!("/proc/self/ns/{kind}")).unwrap()))
        .join(" ");
    let script = format!(
        "read go; exec {launcher} /bin/sh witness {namespaces} 7< witness < ../../stdin > ../../said 2> ../../errors"
    );
    let mut shell = fixture.command("sh");
    shell.args(["-c", &script]).env("UNLISTED", "1").stdin(Stdio::piped());
    let trace = trace(shell.spawn().unwrap(), fail);
    let reached = before.iter().zip(times()).filter(|(before, now)| *before != now).count();
    (trace, fs::read_to_string(fixture.root.join("said")).unwrap(), reached)
}

fn fail_each_call(level: &str, allowed: &[&str]) {
    let fixture = scene();
    let policy = format!(
        "isolation = '{level}'\nlimits.open_files = 99\nfilesystem.read = ['../../outside']\n[workspace]\nhide = ['*.pem']\nprotect = ['/Makefile']"
    );
    fixture.write("sandbox.toml", policy);
    fixture.host("sandbox policy trust").ok();
    let (_, unconfined, all) = launch(&fixture, "", None);
    let (whole, confined, open) = launch(&fixture, "sandbox run --", None);
    // A container may have a filter and `no_new_privs` of its own.
    let escapes = unconfined.lines().filter(|line| !["seccomp", "new-privileges"].contains(line));
    assert_eq!((all, open), (HELD.len(), 0));
    assert_eq!(escapes.count(), 19, "{unconfined}");
    assert_eq!(Vec::from_iter(confined.lines()), [&["started"], allowed, &["ended"]].concat());

    let mut refusals = 0;
    let mut faults = Vec::new();
    for &call in &whole.calls {
        let (Trace { status, hung, .. }, said, reached) =
            launch(&fixture, "sandbox run --", Some(call));
        // A failure after the start may end the command early.
        if hung
            || reached > open
            || !confined.starts_with(&said)
            || (status == 0 && said != confined)
        {
            faults.push(format!(
                "{call:?}: status {status}, hung {hung}, {reached} reached, {said:?}"
            ));
        }
        refusals += usize::from(status == 125);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(refusals > 50, "only {refusals} of {} failures stopped a run", whole.calls.len());
}

#[test]
fn in_full_isolation() {
    if needs_full("the faults go into the set-up of `full` isolation") {
        return;
    }
    fail_each_call("full", &[]);
}

#[test]
fn in_basic_isolation() {
    // The bounding set can only be emptied in a user namespace.
    let allowed = "capabilities user mnt pid ipc uts net";
    fail_each_call("basic", &Vec::from_iter(allowed.split(' ')));
}
