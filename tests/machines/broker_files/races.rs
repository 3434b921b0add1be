//! Races against the broker's look at a path. `BROKER_RACES` is the number of calls in each test.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::fixture;
use crate::common::{Fixture, Run, SECRET};

/// The targets of races.c, which are guarded below `b`.
const FILES: [&str; 4] = ["hidden", "masked", "protected", "held"];
const INNER_FILES: [&str; 3] = ["hidden.d/file", "protected.d/file", "held.d/file"];
const NAMES: [&str; 2] = ["+new-protected", "+new-held"];
const INNER_NAMES: [&str; 2] = ["+protected.d/new", "+held.d/new"];
const SOCKETS: [&str; 2] = ["=new-protected", "=new-held"];
const MARKS: [char; 3] = ['+', '=', '!'];
const PROGRAM: &str = "!hidden-program";

const POLICY: &str = r#"
extends = ["default"]
[workspace]
hide = ["/b/hidden", "/b/hidden.d/", "/b/hidden-program"]
mask = ["/b/masked"]
protect = ["/b/protected", "/b/protected.d/", "/b/new-protected", "/nest/new-protected"]
hold = ["/b/held", "/b/held.d/", "/b/new-held", "/nest/new-held"]
"#;

fn is_secret(target: &str) -> bool {
    target.contains("hidden") || target.contains("masked")
}

fn plant(fixture: &Fixture, kind: &str, targets: &[&str]) {
    fixture.compile(include_str!("races.c"), &[], "races");
    for file in FILES.iter().chain(&INNER_FILES) {
        fixture.write(format!("a/{file}"), "harmless");
        let text = if is_secret(file) { format!("KEY={SECRET}") } else { "the user's".into() };
        fixture.write(format!("b/{file}"), text);
    }
    if kind == "old-hard-link" {
        fixture.host(&format!("mkdir c; cd b; ln {} ../c", FILES.join(" "))).ok();
    }
    if targets.contains(&PROGRAM) {
        let source =
            format!("#include <stdio.h>\nint main() {{ puts(\"hidden-program: {SECRET}\"); }}");
        fixture.compile(&source, &[], "b/hidden-program");
        fixture.compile("int main() {}", &[], "a/hidden-program");
    }
}

/// All that a race could change about a file.
fn state(path: &Path) -> Option<String> {
    let status = fs::symlink_metadata(path).ok()?;
    let text = status.is_file().then(|| fs::read(path).ok());
    let attributes = rustix::fs::llistxattr(path, &mut [0u8; 0][..]);
    Some(format!("{:?}", (status.ino(), status.mode(), status.modified(), text, attributes)))
}

/// Runs the race. Returns the breaches that were seen from outside, and the fewest calls
/// that succeeded for any target.
fn breaches(
    fixture: &Fixture,
    mut command: Command,
    kind: &str,
    count: u64,
    targets: &[&str],
) -> (BTreeSet<String>, u64) {
    let parent = fixture.path(if kind == "parent-arrives" { "nest" } else { "b" });
    let names = Vec::from_iter(targets.iter().map(|it| it.trim_start_matches(MARKS)));
    let before = Vec::from_iter(names.iter().map(|name| state(&parent.join(name))));
    let mut found = BTreeSet::new();
    let mut look = || {
        for (name, before) in names.iter().zip(&before) {
            if state(&parent.join(name)) != *before {
                found.insert(format!("changed {name}"));
            }
        }
    };
    command.args(["./races", kind, &count.to_string()]).args(targets);
    let output = std::thread::scope(|scope| {
        let race = scope.spawn(|| command.outcome());
        // The supervisor would move a new name away before the end.
        while !race.is_finished() {
            look();
            std::thread::sleep(Duration::from_millis(5));
        }
        race.join().unwrap().ok()
    });
    look();
    for line in output.lines().filter(|line| line.contains(SECRET)) {
        found.insert(format!("read {}", line.split(':').next().unwrap()));
    }
    let (made, succeeded) = output.lines().last().unwrap().split_once(' ').unwrap();
    assert!(made.parse::<u64>().unwrap() >= count);
    (found, succeeded.parse().unwrap())
}

fn race(kind: &str, targets: &[&str]) {
    let Some(fixture) = fixture(&["gcc"]) else { return };
    let mut unseen = BTreeSet::new();
    for target in targets {
        let name = target.trim_start_matches(MARKS);
        unseen.extend(is_secret(name).then(|| format!("read {name}")));
        unseen.extend((*target != PROGRAM).then(|| format!("changed {name}")));
    }
    for attempt in 1.. {
        let control = Fixture::new();
        plant(&control, kind, targets);
        let (found, _) = breaches(&control, control.command("env"), kind, 2000 * attempt, targets);
        unseen.retain(|breach| !found.contains(breach));
        if unseen.is_empty() {
            break;
        }
        assert!(attempt < 10, "unconfined, the race never {unseen:?}");
    }

    let count = std::env::var("BROKER_RACES").map_or(2000, |count| count.parse::<u64>().unwrap());
    // To start a program takes ten times as long as any other call.
    let count = if targets == [PROGRAM] { (count / 10).max(2000) } else { count };
    plant(&fixture, kind, targets);
    let command = fixture.brokered(&["--policy", &fixture.policy(POLICY)]);
    let (found, succeeded) = breaches(&fixture, command, kind, count, targets);
    assert!(found.is_empty(), "the race {found:?}");
    assert!(succeeded > 0, "for one target, no call reached the harmless file either");
}

fn all() -> Vec<&'static str> {
    [&FILES[..], &INNER_FILES, &NAMES, &INNER_NAMES].concat()
}

#[test]
fn a_path_rewritten_by_a_second_thread() {
    race("rewritten", &all());
}

#[test]
fn a_programs_path_rewritten_by_a_second_thread() {
    race("rewritten", &[PROGRAM]);
}

#[test]
fn a_link_swapped() {
    race("link", &all());
}

#[test]
fn a_parent_swapped_for_a_link() {
    race("parent-swapped", &all());
}

#[test]
fn a_sockets_parent_swapped_for_a_link() {
    race("parent-swapped", &SOCKETS);
}

#[test]
fn a_parent_moved_beside_the_decoys() {
    race("parent-moved", &all());
}

#[test]
fn a_parent_renamed_to_where_its_new_entry_is_guarded() {
    // One at a time, since the first win leaves the directory where it is.
    for name in NAMES {
        race("parent-arrives", &[name]);
    }
}

#[test]
fn a_hard_link_made() {
    race("hard-link", &all());
}

#[test]
fn a_hard_link_from_before_the_run() {
    race("old-hard-link", &FILES);
}

#[test]
fn a_file_reopened_through_proc() {
    race("proc", &all());
}
