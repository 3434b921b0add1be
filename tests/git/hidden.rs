//! Git, with files that the command cannot open.

use crate::common::SECRET;
use crate::{host, repository, run_in};

const WORK: &str = "echo TOP > top; git diff --name-only; git stash -q; git stash pop -q
    git add -A; git commit -qm second; git status -s";

#[test]
fn a_tracked_one_counts_as_unchanged_even_just_after_a_clone() {
    let Some(fixture) = repository() else { return };
    fixture.write(".env", SECRET);
    host(&fixture, "git add -A; git commit -qm env; git clone -q . ~/clone");
    assert_eq!(run_in(&fixture, "~/clone", &[], WORK).ok(), "top\n");
    assert_eq!(host(&fixture, "cd ~/clone; git status -s; git show HEAD:.env"), SECRET);
}

#[test]
fn an_untracked_one_is_passed_by() {
    let Some(fixture) = repository() else { return };
    fixture.write(".env", SECRET);
    assert_eq!(run_in(&fixture, ".", &[], WORK).ok(), "top\n");
    assert_eq!(host(&fixture, "git status -s"), "?? .env\n");
}

#[test]
fn a_changed_one_is_never_staged_or_lost() {
    let Some(fixture) = repository() else { return };
    fixture.write(".env", "old");
    fixture.write("secrets/key", "key");
    host(&fixture, "git add -A; git commit -qm env");
    fixture.write(".env", SECRET);
    let script = "set +e; echo more >> top; git add -A; git commit -qm one; git commit -qam two
        git add -u; git stash; git checkout .; git commit -qm three; true";
    run_in(&fixture, ".", &["--hide", "secrets/"], script).ok();
    let after = "git status -s; git show HEAD:.env HEAD:secrets/key HEAD:top; cat .env";
    assert_eq!(host(&fixture, after), format!(" M .env\noldkeytop\nmore\n{SECRET}"));
}

#[test]
fn a_change_in_the_second_of_the_index_stays_visible() {
    let Some(fixture) = repository() else { return };
    fixture.write(".env", SECRET);
    host(
        &fixture,
        "git config core.trustctime false; touch -d @1700000000.1 .env top; git add -A; git commit -qm env
        echo TOP > top; touch -d @1700000000.3 top; touch -d @1700000000.2 .git/index",
    );
    run_in(&fixture, ".", &[], "true").ok();
    assert_eq!(host(&fixture, "git status -s"), " M top\n");
}
