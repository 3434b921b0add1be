//! Inside another sandbox, and with another inside.

use serde_json::Value;

use crate::common::{Fixture, Run, SECRET, lacks};
use crate::gaps;

const BWRAP: &str = "bwrap --unshare-all --dev-bind / / --proc /proc";

fn nested(fixture: &Fixture) -> String {
    format!("sandbox run -p {}", fixture.policy("nested = true"))
}

#[test]
fn inside_itself_it_falls_back_and_still_confines() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("neighbour", SECRET);
    let connect = "import socket as s; l = s.create_server((\"127.0.0.1\", 0)); s.create_connection(l.getsockname())";
    fixture.write("inner/work", format!("touch file; chmod 700 file; python3 -c '{connect}'"));
    let inner = |command| fixture.auto(&format!("sandbox run sandbox run -w inner {command}"));
    inner("--status-file status sh -e work").ok();
    assert_eq!(fixture.json("status")["isolation"], "basic");
    assert_eq!(fixture.auto("sandbox run cat neighbour").ok(), SECRET);
    inner("cat ../neighbour").denied();
    inner("--isolation full true").fails(125, "already runs inside a sandbox");
}

#[test]
fn inside_basic_isolation_the_outer_sandbox_is_named() {
    let fixture = Fixture::new();
    let outcome = fixture.basic(4).args(["sandbox", "run", "touch", "marker"]).outcome();
    outcome.fails(125, "Give the outer sandbox `full` isolation");
    assert!(!fixture.path("marker").exists());
}

#[test]
fn inside_bubblewrap_it_is_full() {
    if lacks(&["bwrap"]) {
        return;
    }
    let fixture = Fixture::new();
    let read = format!("cat {}", fixture.decoy().display());
    assert_eq!(fixture.auto(&format!("{BWRAP} {read}")).ok(), SECRET);
    fixture.auto(&format!("{BWRAP} sandbox run --isolation full {read}")).denied();
}

#[test]
fn an_inner_sandbox_is_refused_and_the_opt_in_is_named() {
    if lacks(&["bwrap", "unshare"]) {
        return;
    }
    let fixture = Fixture::new();
    for inner in [&format!("{BWRAP} true"), "unshare -rm mount -t tmpfs none /tmp"] {
        fixture.auto(inner).ok();
        fixture.auto(&format!("sandbox run {inner}")).fails(1, "`nested = true`");
        let outcome = fixture.auto(&format!("{} {inner}", nested(&fixture)));
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    }
    assert_eq!(fixture.auto("sandbox run false").stderr, "");
}

#[test]
fn with_the_opt_in_it_is_full_inside_itself_and_says_what_that_costs() {
    let fixture = Fixture::new();
    let inner = "sandbox run --isolation full true";
    fixture.auto(&format!("{} --status-file ../status {inner}", nested(&fixture))).ok();
    let status = fixture.json("~/status");
    assert_eq!(gaps(&status), ["protect", "hide", "sockets-in-grants", "streams", "privilege"]);
    assert!(!status["layers"].as_array().unwrap().contains(&"landlock".into()));

    let test = nested(&fixture).replace(" run ", " test --json ");
    let report: Value = serde_json::from_str(&fixture.auto(&test).ok()).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().filter(|it| it["result"] == "gap");
    assert_eq!(Vec::from_iter(checks.map(|it| it["group"].as_str().unwrap())), gaps(&status));
    let guarded = fixture.auto(&format!("{} --protect status true", nested(&fixture)));
    guarded.fails(0, "can replace or rename a guarded file");
}

#[test]
fn an_inner_sandbox_cannot_undo_the_mounts() {
    if lacks(&["unshare"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write(".env", SECRET);
    let shown = fixture.write("~/shown/file", "").display().to_string();
    let above = fixture.home.join("shown").display().to_string();
    for attempt in [
        "umount -l .env; grep -a decoy .env".into(),
        "mount --bind . /var/tmp && cat /var/tmp/.env".into(),
        format!("umount -l {0}; cat {0}/.ssh/id_ed25519", fixture.home.display()),
        format!("mount -o remount,bind,rw {above}; echo x > {shown}"),
    ] {
        fixture.decoy();
        let inner = format!("unshare -rm sh -c '{attempt}'");
        fixture.auto(&inner).ok();
        fixture.write(&shown, "");
        fixture.auto(&format!("{} --read {above} {inner}", nested(&fixture))).denied();
        assert_eq!(fixture.read(&shown), "");
    }
}
