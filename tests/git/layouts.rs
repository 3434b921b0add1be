//! Daily work, wherever the workspace lies in its repository.

use crate::common::{Fixture, Run, SECRET, part_needs_full};
use crate::{ADD_SUBMODULE, host, repository, run_in};

const DAILY_WORK: &str = r#"
    test -z "$(git status --porcelain)"
    git switch -qc base; git switch -qc topic; echo a > a; git add -A; git commit -qm a
    git switch -q base; echo b > b; git add .; git commit -qm b
    git switch -q topic; git rebase -q base
    echo more >> a; git stash -q; git stash pop -q; git commit -qam more
    git switch -q base; git merge -q --no-ff -m merged topic; git gc -q
"#;

#[track_caller]
fn works(fixture: &Fixture, directory: &str) {
    let outcome = run_in(fixture, directory, &[], DAILY_WORK);
    assert!(outcome.stderr.is_empty(), "{outcome:?}");
    outcome.ok();
    let check = "git fsck; git status --porcelain; git log -1 --format='%an: %s'
        git diff --name-status --relative @~2; git diff --name-status --diff-filter=D @~2";
    let seen = host(fixture, &format!("cd {directory}; {{ {check}; }} | grep -v ^dangling"));
    assert_eq!(seen, "Tester: merged\nA\ta\nA\tb\n");
}

#[test]
fn a_repository() {
    let Some(fixture) = repository() else { return };
    works(&fixture, ".");
}

#[test]
fn a_subdirectory_gets_nothing_above_it() {
    let Some(fixture) = repository() else { return };
    fixture.write("untracked", SECRET);
    for script in ["cat ../untracked", "git show HEAD:top", "git commit -q --allow-empty -m x"] {
        host(&fixture, &format!("cd sub; {script}"));
        run_in(&fixture, "sub", &[], script).denied();
    }
    assert_eq!(host(&fixture, "git log --format=%s"), "x\nfirst\n");
}

#[test]
fn a_linked_worktree() {
    let Some(fixture) = repository() else { return };
    host(&fixture, "git worktree add -q ~/linked; git worktree add -q ~/unseen");
    works(&fixture, "~/linked");
    run_in(&fixture, "~/linked", &[], "git worktree prune; cat ../project/top").denied();
    assert_eq!(host(&fixture, "cd ~/unseen; git status -sb"), "## unseen\n");
}

#[test]
fn a_bare_repositorys_worktree() {
    let Some(fixture) = repository() else { return };
    host(&fixture, "git clone -q --bare . ~/bare.git; git -C ~/bare.git worktree add -q ~/linked");
    works(&fixture, "~/linked");
}

#[test]
fn a_submodule_by_itself_and_from_above() {
    let Some(fixture) = repository() else { return };
    host(&fixture, ADD_SUBMODULE);
    works(&fixture, "vendor/library");
    let script = "git -C vendor/library commit -q --allow-empty -m inner; git commit -qam outer";
    run_in(&fixture, ".", &[], script).ok();
    assert_eq!(host(&fixture, "git status -s; git log -1 --format=%s"), "outer\n");
}

#[test]
fn new_repositories_and_worktrees() {
    let Some(fixture) = repository() else { return };
    run_in(
        &fixture,
        ".",
        &[],
        "git worktree add -q tree; git -C tree commit -q --allow-empty -m x",
    )
    .ok();
    assert_eq!(host(&fixture, "git -C tree log -1 --format=%s"), "x\n");
    fixture.mkdir("~/new");
    run_in(&fixture, "~/new", &[], "git init -q; git commit -q --allow-empty -m y").ok();
    assert_eq!(host(&fixture, "git -C ~/new log --format='%an %s'"), "Tester y\n");
}

#[test]
fn a_repository_of_the_whole_home_is_not_granted() {
    let Some(fixture) = repository() else { return };
    fixture.decoy();
    host(&fixture, "cd; git init -q; git add .ssh; git commit -qm keys; mkdir notes");
    let script = "git show HEAD:.ssh/id_ed25519";
    assert_eq!(host(&fixture, &format!("cd ~/notes; {script}")), SECRET);
    run_in(&fixture, "~/notes", &[], script).denied();
}

#[test]
fn pushing_and_switching_leave_no_lock() {
    let Some(fixture) = repository() else { return };
    host(
        &fixture,
        "git clone -q --bare . ~/remote.git; git remote add origin ~/remote.git; git fetch -q",
    );
    let script = "git switch -qc topic origin/main; git commit -q --allow-empty -m x; git push -q origin HEAD
        git switch -qc other; git push -qu origin other";
    run_in(&fixture, ".", &["--write", "~/remote.git"], script).ok();
    let after = "git config a.b c; find .git -name '*.lock'; git -C ~/remote.git branch";
    assert_eq!(host(&fixture, after), "* main\n  other\n  topic\n");
}

#[test]
fn a_commit_under_review_waits_for_the_apply() {
    let is_refused = part_needs_full("all but the refusal: a review needs an overlay");
    for directory in ["~/linked", "."] {
        let Some(fixture) = repository() else { return };
        host(&fixture, "git worktree add -q ~/linked");
        let script = "echo new > new; git add -A; git commit -qm reviewed";
        let outcome = run_in(&fixture, directory, &["--review"], script);
        if is_refused {
            outcome.fails(125, "needs `full` isolation");
            continue;
        }
        outcome.ok();
        let state = format!("cd {directory}; git status -s; git log -1 --format=%s");
        assert_eq!(host(&fixture, &state), "first\n");
        fixture.sandbox(&["review", "apply"]).current_dir(fixture.path(directory)).outcome().ok();
        assert_eq!(host(&fixture, &state), "reviewed\n");
    }
}
