//! A trusted `sandbox.toml` goes on counting through daily work, and never for more than was trusted.

use crate::common::SECRET;
use crate::pair::{Pair, host};

/// The branch `old` is from before the policy, and `wide` has another.
fn trusted() -> Pair {
    Pair::new(
        r#"put ~/data/table rows; put ~/private/key "$SECRET"; git branch old
        put sandbox.toml 'filesystem.read = ["~/data"]'; save Policy
        git switch -qc wide; put sandbox.toml 'filesystem.read = ["~/data", "~/private"]'; save Wider
        git switch -q main; sandbox policy trust"#,
    )
}

#[track_caller]
fn assert_runs_as_trusted(pair: &Pair) {
    assert_eq!(pair.run("cat ~/data/table").same_output(), "rows\n");
    let ran = pair.run("cat ~/private/key");
    assert!(ran.plain.stdout.contains(SECRET));
    ran.confined.denied();
}

#[test]
fn a_run_that_changes_the_policy_does_not_stop_or_widen_the_next() {
    for script in [
        "echo > sandbox.toml",
        "rm sandbox.toml",
        "echo 'not toml' >> sandbox.toml",
        r#"put sandbox.toml 'filesystem.read = ["~"]'; save Widest"#,
        "git switch -q old",
        "git switch -q wide",
    ] {
        let pair = trusted();
        let _ = pair.run(script);
        eprintln!("after `{script}`");
        assert_runs_as_trusted(&pair);
    }
}

#[test]
fn a_run_that_makes_a_policy_does_not_stop_or_widen_the_next() {
    let pair = Pair::new(r#"put ~/private/key "$SECRET""#);
    let _ = pair.run(r#"put sandbox.toml 'filesystem.read = ["~/private"]'"#);
    pair.run("cat ~/private/key").confined.denied();
}

#[test]
fn a_branch_older_than_the_policy_runs_under_it() {
    let pair = trusted();
    for branch in ["old", "main"] {
        pair.user(&format!("git switch -q {branch}"));
        assert_runs_as_trusted(&pair);
    }
}

#[test]
fn a_new_worktree_needs_no_approval() {
    let pair = trusted().within("../fix");
    pair.user("git worktree add -q ../fix");
    assert_runs_as_trusted(&pair);
}

#[test]
fn the_policy_at_the_top_counts_for_the_whole_repository() {
    let pair = trusted().within("web").flags(&["--repo"]);
    pair.user("mkdir web");
    assert_runs_as_trusted(&pair);
}

#[test]
fn a_clone_grants_itself_nothing() {
    let pair = trusted();
    assert_runs_as_trusted(&pair);
    let cloned = host(
        &pair.confined,
        "git clone -q . ../clone; cd ../clone; sandbox run -- cat ~/data/table",
    );
    assert!(cloned.stdout.is_empty());
    cloned.fails(125, "sandbox policy trust");
}
