//! Seeded file calls end as they do without the broker. `BROKER_EPISODES` is the number of lists.

use std::process::Command;

use super::fixture;
use crate::common::{Fixture, Run};

/// Runs `steps` of calls.py in `directory`, and returns the lines of each episode.
fn episodes(fixture: &Fixture, mut command: Command, steps: &str, directory: &str) -> Vec<String> {
    fixture.write("calls.py", include_str!("calls.py"));
    let count = std::env::var("BROKER_EPISODES").unwrap_or("200".into());
    let script =
        format!("for step in {steps}; do python3 calls.py $step {directory} {count} || exit; done");
    let output = command.args(["sh", "-c", &script]).outcome().ok();
    let episodes = Vec::from_iter(output.split_terminator("\n\n").map(String::from));
    assert!(steps == "plant" || episodes.len().to_string() == count);
    episodes
}

fn unconfined() -> Vec<String> {
    let fixture = Fixture::new();
    episodes(&fixture, fixture.command("env"), "plant call", "tree")
}

/// Where a call has two things wrong with it, the broker may name the other one.
fn is_alike(ours: &str, theirs: &str) -> bool {
    let both_fail = ours.contains(") = E") && theirs.contains(") = E");
    let has_two_paths = ["rename(", "link(", "tmpfile("].iter().any(|call| ours.starts_with(call));
    ours == theirs || (both_fail && (has_two_paths || theirs.ends_with("EACCES")))
}

/// Each episode must be as it is in one of `references`. Shows where those that are not begin to differ.
#[track_caller]
fn assert_alike(ours: &[String], references: &[Vec<String>]) {
    let differences = differences(ours, references);
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

/// Twice a second the supervisor opens each closed directory in a held one, to look into it. That
/// hits an episode by chance, while a fault of the broker comes back with the seed.
#[track_caller]
fn assert_none_lasts(differences: impl Fn() -> Vec<String>) {
    let mut lasting = differences();
    if !lasting.is_empty() {
        let again = differences();
        lasting.retain(|difference| again.contains(difference));
    }
    assert!(lasting.is_empty(), "\n{}", lasting.join("\n"));
}

fn differences(ours: &[String], references: &[Vec<String>]) -> Vec<String> {
    let mut differences = Vec::new();
    for (number, episode) in ours.iter().enumerate() {
        let first_difference = |reference: &Vec<String>| {
            let pairs = episode.lines().zip(reference[number].lines());
            let (index, (got, wanted)) = pairs.enumerate().find(|(_, (a, b))| !is_alike(a, b))?;
            let wanted =
                wanted.strip_prefix(got.split_inclusive("= ").next().unwrap()).unwrap_or(wanted);
            Some((index, format!("episode {number}, call {index}: {got}, not {wanted}")))
        };
        let all: Option<Vec<_>> = references.iter().map(first_difference).collect();
        differences.extend(all.and_then(|all| all.into_iter().max()).map(|(_, text)| text));
    }
    differences
}

#[test]
fn in_the_workspace() {
    let Some(fixture) = fixture(&["git", "python3"]) else { return };
    // Elsewhere the watch opens each closed directory, to look into it.
    fixture.host("git init -q; echo tree > .gitignore").ok();
    let ours = episodes(&fixture, fixture.brokered(&[]), "plant call", "tree");
    assert_alike(&ours, &[unconfined()]);
}

#[test]
fn in_the_private_tmp() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    let directory = format!("{}-calls", fixture.root.display());
    let ours = episodes(&fixture, fixture.brokered(&[]), "plant call", &directory);
    assert_alike(&ours, &[unconfined()]);
    assert!(!std::path::Path::new(&directory).exists());
}

#[test]
fn among_the_commands_own_files_in_a_held_directory() {
    if fixture(&["python3"]).is_none() {
        return;
    }
    let references = [unconfined()];
    assert_none_lasts(|| {
        // A second run in one workspace would start with the first one's held files.
        let fixture = Fixture::new();
        fixture.mkdir(".vscode");
        let ours = episodes(&fixture, fixture.brokered(&[]), "plant call", ".vscode/tree");
        assert_eq!(fixture.host("ls -A .vscode").ok(), "");
        differences(&ours, &references)
    });
}

/// An overlay differs from a plain directory, as in renaming one of the host's. Either way will do.
#[test]
fn among_the_hosts_files_in_a_held_directory() {
    if fixture(&["python3"]).is_none() {
        return;
    }
    let run = |level| {
        let fixture = Fixture::new();
        episodes(&fixture, fixture.command("env"), "plant", ".vscode/tree");
        let listing = || fixture.host("find .vscode -printf '%p %M %s %T@ %l\n' | sort").ok();
        let before = listing();
        let command = fixture.sandbox(&["run", "--isolation", level, "--"]);
        let lines = episodes(&fixture, command, "call", ".vscode/tree");
        assert!(listing() == before, "{level} isolation changed the host's files");
        lines
    };
    assert_none_lasts(|| differences(&run("basic"), &[run("full"), unconfined()]));
}
