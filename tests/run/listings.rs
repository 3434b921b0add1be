//! A start takes unchanged directories from the listings of an earlier one.

use std::fs;
use std::time::Duration;

use crate::common::{Fixture, Run, SECRET, lacks, not_applicable};

const LISTINGS: &str = "~/.local/state/sandbox/listings";

/// Has a run with `flags` save the listings, if this file system gets any.
fn list(fixture: &Fixture, flags: &[&str]) -> Option<()> {
    if !sandbox_sys::status::is_local_disk(&fixture.path("")) {
        not_applicable("listings are kept only on ext4, XFS and Btrfs");
        return None;
    }
    // A directory that has only just changed is not kept.
    std::thread::sleep(Duration::from_millis(3100));
    fixture.run(flags, "true").ok();
    fixture.host(&format!("test -s {LISTINGS}/*")).ok();
    Some(())
}

/// A workspace with two secrets, whose listings have been saved.
fn listed() -> Option<Fixture> {
    let fixture = Fixture::new();
    fixture.host("seq -f d%g/inner 100 | xargs mkdir -p").ok();
    fixture.write("d1/.env", format!("KEY={SECRET}\n"));
    fixture.write("d2/key.pem", SECRET);
    list(&fixture, &[]).map(|()| fixture)
}

/// How often the secret can be read outside, and inside.
fn secrets(fixture: &Fixture, flags: &[&str]) -> (usize, usize) {
    let script = "grep -rs '' . || true";
    let count = |text: String| text.matches(SECRET).count();
    (count(fixture.host(script).ok()), count(fixture.run(flags, script).ok()))
}

#[test]
fn only_the_directories_that_changed_are_read_again() {
    if lacks(&["strace"]) {
        return;
    }
    let Some(fixture) = listed() else { return };
    fixture.write("d7/new", "");
    let mut traced = fixture.command("strace");
    traced.args(["-y", "-e", "getdents64"]).arg(fixture.sandbox(&[]).get_program());
    let calls = traced.args(["run", "--", "true"]).outcome().stderr;
    assert!(calls.contains("/d7>") && !calls.contains("/d8>"), "{calls}");
}

#[test]
fn no_change_to_the_files_or_the_rules_is_missed() {
    let Some(fixture) = listed() else { return };
    let hide = ["--hide", "*.pem"];
    assert_eq!(secrets(&fixture, &[]), (2, 1));
    assert_eq!(secrets(&fixture, &hide), (2, 0));

    // Whoever makes a file can set the time of modification back.
    let plant = format!("touch -r d3/inner time; echo KEY={SECRET} > d3/inner/.env");
    fixture.host(&format!("{plant}; touch -r time d3/inner")).ok();
    assert_eq!(secrets(&fixture, &hide), (3, 0));
    fixture.host("mv d4/inner spare; mv d1 d4/inner; mv d5 d1; mv d2 d5").ok();
    assert_eq!(secrets(&fixture, &hide), (3, 0));
}

#[test]
fn a_damaged_file_of_listings_hides_nothing_and_prune_removes_it() {
    let Some(fixture) = listed() else { return };
    let file = fixture.host(&format!("printf %s {LISTINGS}/*")).ok();
    let whole = fs::read(&file).unwrap();
    let at = whole.windows(4).position(|it| it == b".env").unwrap();
    let mut flipped = whole.clone();
    flipped[whole.windows(7).position(|it| it == b"key.pem").unwrap() + 6] ^= 1;
    for damaged in [&flipped[..], &whole[..at], &whole[..at - 2], &whole[..7], &[], &[0xff; 999]] {
        fs::write(&file, damaged).unwrap();
        assert_eq!(secrets(&fixture, &["--hide", "*.pem"]), (2, 0));
    }
    assert!(fixture.sandbox(&["prune"]).outcome().ok().contains("listings"));
    fixture.host(&format!("test ! -e {LISTINGS}")).ok();
}

#[test]
fn a_directory_that_links_lead_to_is_kept_once() {
    let fixture = Fixture::new();
    let links = "for n in $(seq 120); do mkdir a$n; ln -s ../large a$n/secrets; done";
    fixture.host(&format!("mkdir large; touch large/unlike-any-other; {links}")).ok();
    let Some(()) = list(&fixture, &["--hide", "**/secrets/*.pem"]) else { return };
    assert_eq!(
        fixture.host(&format!("grep -ao unlike-any-other {LISTINGS}/*")).ok().lines().count(),
        1
    );
}
