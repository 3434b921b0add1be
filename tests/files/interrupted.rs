//! A patch of many files is whole or absent, whatever stops it.

use std::os::unix::process::ExitStatusExt as _;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::common::{Fixture, Outcome, Run, eventually, is_root, lacks, skip};
use crate::{fs, request, snapshot};

/// Every kind of step.
const PATCH: &str = "*** Begin Patch\n*** Update File: a\n-old\n+new\n*** Add File: made/deep/n\n+new\n\
    *** Delete File: dir/only\n*** Update File: b\n*** Move to: c\n*** Update File: z\n-old\n+new\n\
    *** Delete File: file\n*** Add File: file/inner\n+new\n\
    *** Delete File: tree/sub/leaf\n*** Add File: tree\n+new\n*** End Patch\n";

fn plant(fixture: &Fixture) {
    let script = "find . -mindepth 1 -delete; mkdir -p dir tree/sub
                  echo old | tee a b z file dir/only tree/sub/leaf";
    fixture.host(script).ok();
}

fn with_faults(fixture: &Fixture, faults: &[&str]) -> Outcome {
    let mut strace = fixture.command("strace");
    strace.args(["-f", "-e", &CALLS.join(",")]);
    strace.args(faults.iter().map(|fault| format!("--inject={fault}")));
    strace.args(["sandbox", "fs", "-y", "patch"]).outcome_with(PATCH)
}

/// Runs the patch with `fault` at the `nth` use of `call`. Says whether there was such a use.
fn inject(fixture: &Fixture, call: &str, fault: &str, nth: usize) -> (bool, i32) {
    let outcome = with_faults(fixture, &[&format!("{call}:{fault}:when={nth}")]);
    (outcome.stderr.contains("INJECTED") || outcome.stderr.contains("SIGKILL"), outcome.status)
}

const CALLS: [&str; 7] =
    ["?renameat", "renameat2", "linkat", "unlinkat", "mkdirat", "fsync", "fdatasync"];

fn both_versions(fixture: &Fixture) -> [String; 2] {
    plant(fixture);
    let before = snapshot(fixture);
    fs(fixture, &["-y", "patch"], PATCH).ok();
    [before, snapshot(fixture)]
}

#[test]
fn after_a_kill_at_any_step_the_next_operation_finishes_or_takes_back() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    let (versions, mut seen) = (both_versions(&fixture), [0, 0]);
    for call in CALLS {
        for nth in 1.. {
            plant(&fixture);
            if !inject(&fixture, call, "signal=KILL", nth).0 {
                break;
            }
            fs(&fixture, &["list"], "").ok();
            let now = snapshot(&fixture);
            let version = versions.iter().position(|it| *it == now);
            seen[version.unwrap_or_else(|| panic!("{call} {nth}:\n{now}"))] += 1;
        }
    }
    assert!(seen[0] > 5 && seen[1] > 5, "{seen:?}");
}

#[test]
fn a_failure_at_any_step_takes_all_back() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    let (versions, mut failures) = (both_versions(&fixture), 0);
    for call in CALLS.into_iter().filter(|call| *call != "unlinkat") {
        for nth in 1.. {
            plant(&fixture);
            let (true, status) = inject(&fixture, call, "error=EIO", nth) else { break };
            assert_eq!(snapshot(&fixture), versions[usize::from(status == 0)], "{call} {nth}");
            failures += usize::from(status != 0);
        }
    }
    assert!(failures > 10, "{failures}");
}

#[test]
fn a_kill_while_a_failure_is_taken_back_leaves_no_half_patch() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    let (versions, mut kills) = (both_versions(&fixture), 0);
    // The marking of the journal, and the last of the steps.
    for failure in ["fdatasync:error=ENOSPC:when=2", "renameat2:error=EIO:when=2"] {
        for call in ["linkat", "unlinkat"] {
            for nth in 1.. {
                plant(&fixture);
                let kill = format!("{call}:signal=KILL:when={nth}");
                if !with_faults(&fixture, &[failure, &kill]).stderr.contains("SIGKILL") {
                    break;
                }
                kills += 1;
                fs(&fixture, &["list"], "").ok();
                let now = snapshot(&fixture);
                assert!(versions.contains(&now), "{failure} {kill}:\n{now}");
            }
        }
    }
    assert!(kills > 40, "{kills}");
}

#[test]
fn a_patch_that_cannot_be_taken_back_says_so_and_is_finished_later() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    let [_, after] = both_versions(&fixture);
    plant(&fixture);
    with_faults(&fixture, &["?renameat,renameat2:error=EIO:when=2+"]).fails(5, "half made");
    fs(&fixture, &["list"], "").ok();
    assert_eq!(snapshot(&fixture), after);
}

#[test]
fn recovery_keeps_what_the_user_has_edited_since() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    plant(&fixture);
    assert!(inject(&fixture, "unlinkat", "signal=KILL", 1).0);
    fixture.host("echo mine >> z").ok();
    fs(&fixture, &["list"], "").fails(4, "finished, except for 'z'");
    assert_eq!([fixture.read("a"), fixture.read("z")], ["new\n", "old\nmine\n"]);
    fs(&fixture, &["list"], "").ok();
}

const STAGED: &str = ".sandbox-0000000000000001-0-new.tmp";
const BACKUP: &str = ".sandbox-0000000000000001-0-old.tmp";

/// Writes a journal of one step that is past taking back.
fn forge_step(fixture: &Fixture, kind: &str, path: &str) {
    let stamp = fixture.host(&format!("stat -c '[%i,%s,%.9Y]' {path} 2> /dev/null || echo null"));
    let stamp: serde_json::Value = serde_json::from_str(&stamp.ok().replace('.', "")).unwrap();
    let step = json!({ "kind": kind, "path": path, "old": stamp, "new": null });
    let plan = json!({ "id": 1, "steps": [step], "new_dirs": [], "is_decided": true });
    fixture.write(".sandbox-journal", format!("{plan}\n"));
}

#[test]
fn a_forged_journal_changes_nothing_that_its_writer_could_not() {
    let fixture = Fixture::new();
    let forge = |path: &str, has_link: bool| {
        forge_step(&fixture, "Replace", path);
        fixture.write(STAGED, "forged");
        if has_link {
            fixture.host(&format!("ln {path} {BACKUP}")).ok();
        }
    };
    for path in ["open", "unlinked", "guarded"] {
        fixture.write(path, "old");
    }
    forge("open", true);
    fs(&fixture, &["list"], "").ok();
    forge("unlinked", false);
    fs(&fixture, &["list"], "").fails(4, "except for 'unlinked'");
    forge("guarded", true);
    fs(&fixture, &["--protect", "guarded", "list"], "").fails(4, "except for 'guarded'");
    forge("absent", false);
    fs(&fixture, &["list"], "").ok();
    assert_eq!(
        fixture.host("grep -r . . | sort").ok(),
        "./guarded:old\n./open:forged\n./unlinked:old\n"
    );
    fs(&fixture, &["-y", "write", ".sandbox-journal", "x"], "").fails(2, "protected");
    fs(&fixture, &["-y", "mkdir", ".sandbox-journal/x"], "").fails(2, "protected");
}

#[test]
fn a_forged_journal_makes_no_protected_directory() {
    let fixture = Fixture::new();
    let forge = || {
        let script = format!("rm -rf conf; touch conf; ln conf {BACKUP}; mkdir -p {STAGED}/sub");
        fixture.host(&script).ok();
        forge_step(&fixture, "Replace", "conf");
    };
    forge();
    fs(&fixture, &["list"], "").ok();
    assert!(fixture.path("conf/sub").is_dir());
    for pattern in ["conf/", "sub"] {
        forge();
        fs(&fixture, &["--protect", pattern, "list"], "").fails(4, "except for 'conf'");
        assert!(fixture.path("conf").is_file());
        // The rules also keep it from being removed as litter.
        assert!(fixture.path(format!("{STAGED}/sub")).is_dir());
    }
}

#[test]
fn a_forged_journal_puts_no_link_in_place_of_a_file() {
    let fixture = Fixture::new();
    fixture.host(&format!("echo old > f; ln f {BACKUP}; ln -s elsewhere {STAGED}")).ok();
    forge_step(&fixture, "Replace", "f");
    fs(&fixture, &["list"], "").fails(4, "except for 'f'");
    assert_eq!(fixture.read("f"), "old\n");
}

#[test]
fn a_journal_that_cannot_be_used_is_named_with_the_way_out() {
    let fixture = Fixture::new();
    plant(&fixture);
    fixture.host("mkdir .sandbox-journal").ok();
    fs(&fixture, &["-y", "patch"], PATCH).fails(4, "remove it with `rm`");
    fixture.host("rmdir .sandbox-journal; install -m 0 /dev/null .sandbox-journal").ok();
    fs(&fixture, &["list"], "").fails(5, "`rm .sandbox-journal`");
}

#[test]
fn a_forged_journal_removes_no_directory_that_it_did_not_touch() {
    let fixture = Fixture::new();
    fixture.host("mkdir -p .git/refs; sleep 0.05").ok();
    let plan = json!({ "id": 1, "steps": [], "new_dirs": [".git/refs"], "is_decided": false });
    fixture.write(".sandbox-journal", format!("{plan}\n"));
    fs(&fixture, &["list"], "").ok();
    forge_step(&fixture, "Remove", ".git/refs/none");
    fs(&fixture, &["list"], "").ok();
    assert_eq!(fixture.host("find .").ok(), ".\n./.git\n./.git/refs\n");
}

#[test]
fn the_file_of_another_user_is_neither_lost_nor_left_with_litter() {
    if !is_root() {
        return skip("only root can make a file of another user");
    }
    let fixture = Fixture::new();
    fixture.host("mkdir -m 1777 shared; touch theirs shared/log; chmod 666 shared/log").ok();
    for path in ["theirs", "shared", "shared/log"] {
        std::os::unix::fs::chown(fixture.path(path), Some(61235), Some(61235)).unwrap();
    }
    forge_step(&fixture, "Remove", "theirs");
    fs(&fixture, &["list"], "").fails(4, "except for 'theirs'");
    fs(&fixture, &["-y", "append", "shared/log"], "x".repeat(5000)).ok();
    assert_eq!(fixture.host("find . -type f | sort").ok(), "./shared/log\n./theirs\n");
}

fn many(count: usize) -> String {
    (0..count)
        .map(|number| format!("--- a/{number}/f\n+++ b/{number}/f\n@@\n-old\n+new\n"))
        .collect()
}

fn plant_many(fixture: &Fixture, count: usize) {
    for number in 0..count {
        fixture.write(format!("{number}/f"), "old\n");
    }
}

/// How many files of each content there are.
fn census(fixture: &Fixture) -> String {
    fixture.host("find . -type f -exec cat {} + | sort | uniq -c | xargs").ok()
}

#[test]
fn a_patch_needs_no_descriptor_for_each_directory() {
    let fixture = Fixture::new();
    plant_many(&fixture, 300);
    let mut shell = fixture.command("sh");
    shell.args(["-c", "ulimit -n 32; exec sandbox fs -y patch"]).outcome_with(many(300)).ok();
    assert_eq!(census(&fixture), "300 new\n");
}

#[test]
fn a_signal_leaves_no_litter_and_no_half_patch() {
    let fixture = Fixture::new();
    let arguments = json!({ "patch": many(300) });
    let by_mcp = request(
        "initialize",
        json!({
            "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" },
        }),
    ) + &request(
        "tools/call",
        json!({ "name": "patch_apply", "arguments": arguments }),
    );
    for (words, input, signal) in [
        (&["fs", "-y", "patch"][..], many(300), Signal::INT),
        (&["rpc"], request("fs.patch", arguments.clone()), Signal::HUP),
        (&["mcp"], by_mcp, Signal::TERM),
    ] {
        let input = fixture.write("~/input", input);
        // On a loaded machine the patch may finish first.
        let is_caught_midway = (0..50).any(|_| {
            plant_many(&fixture, 300);
            let mut command = fixture.command("env");
            command.args(["--default-signal", "sandbox"]).args(words).stdout(Stdio::null());
            let mut child = command.stdin(std::fs::File::open(&input).unwrap()).spawn().unwrap();
            eventually("staging starts", || {
                fixture.path(".sandbox-journal").exists() || fixture.read("0/f") == "new\n"
            });
            kill_process(Pid::from_child(&child), signal).unwrap();
            let (status, now) = (child.wait().unwrap(), census(&fixture));
            assert!(now == "300 old\n" || now == "300 new\n", "{words:?}: {now}");
            now == "300 old\n" && status.signal() == Some(signal.as_raw())
        });
        assert!(is_caught_midway, "{words:?}");
    }
}
