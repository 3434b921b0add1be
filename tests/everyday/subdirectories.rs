//! Runs that start below the top of a repository. Git sees the whole tree, or none of it.

use crate::common::SECRET;
use crate::pair::{Pair, host};

const MONOREPO: &str = "put web/index.html one; put api/server one; save Parts
    git switch -qc other; put api/new text; save New; git switch -q main";
const USER_COMMITS: &str = "put api/new text; git add api; git commit -qm New";
const COMMIT_ALL: &str = "pause; put index.html two; save Work";
const SWITCH: &str = "git switch -q other; put index.html two; git commit -qam Work";

fn from_web(flags: &[&'static str]) -> Pair {
    Pair::new(MONOREPO).within("web").flags(flags)
}

#[track_caller]
fn assert_nothing_deleted(pair: &Pair) {
    let deleted =
        "git log --all --format= --name-only --diff-filter=D; git status --short | sed -n /D/p";
    assert_eq!(host(&pair.confined, deleted).ok(), "");
}

#[test]
fn a_commit_never_deletes_what_the_user_committed_meanwhile() {
    let pair = from_web(&[]);
    let _ = pair.meanwhile(COMMIT_ALL, USER_COMMITS);
    assert_nothing_deleted(&pair);
}

#[test]
fn a_commit_never_deletes_what_another_run_committed_meanwhile() {
    let pair = from_web(&["--repo"]);
    let other = "cd api; put new text; git add new
        sandbox run --repo --env GIT_AUTHOR_DATE --env GIT_COMMITTER_DATE -- git commit -qm New";
    pair.meanwhile(COMMIT_ALL, other).same();
    assert_nothing_deleted(&pair);
}

#[test]
fn a_commit_never_deletes_what_a_switch_brought() {
    let pair = from_web(&[]);
    let _ = pair.run(SWITCH);
    assert_nothing_deleted(&pair);
}

#[test]
fn with_the_whole_repository_git_works_as_outside() {
    from_web(&["--repo"]).meanwhile(COMMIT_ALL, USER_COMMITS).same();
    assert!(from_web(&["--repo"]).run(&format!("{SWITCH}; pwd")).same().ends_with("/web\n"));
}

#[test]
fn work_that_needs_no_git_is_unchanged() {
    from_web(&[]).run("sed -i s/one/two/ index.html; put dist/app.js text; ls").same();
}

#[test]
fn nothing_above_is_given_and_a_failure_names_the_flag() {
    let pair = from_web(&[]);
    for script in ["cat ../api/server", "git show HEAD:api/server"] {
        let refused = pair.run(script).confined.denied();
        assert!(refused.stderr.contains("--repo"), "{refused:#?}");
    }
}

#[test]
fn the_guards_of_the_top_apply() {
    let setup = format!("{MONOREPO}; put .env KEY={SECRET}; cp .env web");
    Pair::new(&setup).within("web").run("cat .env").masked();
    Pair::new(&setup).within("web").flags(&["--repo"]).run("cat .env ../.env").masked();
}
