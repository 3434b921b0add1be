//! Git beyond the plain commit.

use crate::common::lacks;
use crate::pair::Pair;

const HISTORY: &str =
    "for n in 1 2 3 4 5 6; do echo $n >> count; put part$((n % 2))/$n $n; save \"Step $n\"; done";

fn with_history(more: &str) -> Pair {
    Pair::new(&format!("{HISTORY}\n{more}"))
}

#[test]
fn bisect_finds_the_commit() {
    let script = "git bisect start HEAD HEAD~5; git bisect run sh -c '! grep -q 4 count'
        git log -1 --format='found %s' refs/bisect/bad; git bisect reset";
    assert!(with_history("").run(script).same().contains("found Step 4"));
}

const READING: &str =
    "git status --short --branch; git blame -s count; git log --stat -S4; git diff
    git grep -n 3; git shortlog -s HEAD; git describe --always --dirty; git branch -vv";

#[test]
fn history_is_read() {
    with_history("origin; echo 7 >> count").run(READING).same();
}

#[test]
fn history_is_read_when_git_is_read_only() {
    let pair = with_history("origin; put ~/.policy.toml \"workspace.git = 'read-only'\"")
        .flags(&["-p", "../.policy.toml"]);
    pair.run(&format!("echo 7 >> count; {READING}")).same();

    let before = pair.state(&pair.confined);
    pair.run("git commit -qam More").confined.denied();
    assert_eq!(before.differences(&pair.state(&pair.confined)), "");
}

#[test]
fn a_read_only_workspace_is_searched() {
    with_history("origin; echo 7 >> count").flags(&["--read-only"]).run(READING).same();
}

#[test]
fn gc_packs_and_prunes() {
    let script =
        "git branch old HEAD~2; git reset -q --hard HEAD~1; git reflog expire --expire=now --all
        git gc -q --prune=now; git count-objects -v | grep -E '^(count|in-pack|packs)'";
    assert!(with_history("").run(script).same().starts_with("count: 0\n"));
}

#[test]
fn an_interactive_rebase_squashes_rewords_and_runs_a_check() {
    let script = r#"echo fix >> part0/4; git commit -qa --fixup HEAD~2
        GIT_SEQUENCE_EDITOR="sed -i '1s/pick/reword/'" GIT_EDITOR="sed -i '1s/Step/Stage/'" \
            git rebase -qi --autosquash --exec 'test -s count' HEAD~5
        git log --format=%s"#;
    assert!(with_history("").run(script).same().contains("Stage 3"));
}

#[test]
fn a_rebase_that_stops_inside_is_finished_outside() {
    let pair = with_history("git switch -qc topic HEAD~1; echo other >> count; save Other");
    pair.run("fails git rebase main; git status --short").same();
    pair.user("put count settled; git add count; git rebase --continue");
    pair.assert_equal("");
}

#[test]
fn a_resolved_conflict_is_remembered() {
    let pair = with_history(
        "git config rerere.enabled true; git switch -qc topic HEAD~1; echo other >> count; save Other",
    );
    let script = "fails git merge main; put count settled; save Merge; git reset -q --hard HEAD~1
        fails git merge main; cat count";
    assert!(pair.run(script).same().ends_with("settled\n"));
}

#[test]
fn stashes_pass_between_the_user_and_the_run() {
    let pair = with_history("echo mine >> count; git stash -q");
    pair.run("git stash pop; put untracked text; git stash -u; git clean -fd; git stash list")
        .same();
    assert_eq!(pair.user("git stash pop -q; cat untracked"), "text\n");
}

#[test]
fn patches_are_mailed_picked_and_reverted() {
    let script = "git format-patch -2 -o .remotes/mail; git switch -qc release HEAD~3
        git cherry-pick -x main~2; git am .remotes/mail/*; git revert --no-edit HEAD; git notes add -m Checked";
    with_history("").run(script).same();
}

#[test]
fn a_worktree_is_added_used_and_left_for_the_user() {
    let pair = with_history("echo .worktrees/ >> .git/info/exclude");
    let script = "git worktree add -q .worktrees/fix; (cd .worktrees/fix; put fix done; save Fix)
        git merge -q fix; git worktree list";
    pair.run(script).same();
    pair.user("cd .worktrees/fix; put more text; save More");
}

#[test]
fn a_worktree_of_the_users_is_removed() {
    let pair =
        with_history("echo .worktrees/ >> .git/info/exclude; git worktree add -q .worktrees/old");
    pair.run("git worktree remove .worktrees/old; git branch -d old; git worktree list").same();
}

#[test]
fn a_run_in_a_linked_worktree_commits_and_rebases() {
    let pair = with_history("git worktree add -q -b fix ../fix HEAD~1").within("../fix");
    pair.run("put fix done; save Fix; git rebase -q main; git log --oneline").same();
}

#[test]
fn a_sparse_checkout_reaches_the_host() {
    let pair = with_history("");
    assert_eq!(pair.run("git sparse-checkout set part0; ls").same(), "README.md\ncount\npart0\n");
    pair.run("git sparse-checkout disable; ls").same();
}

#[test]
fn a_shallow_clone_is_made_and_deepened() {
    let script = r#"git clone -q --depth 1 "file://$PWD/.remotes/origin.git" vendor/copy
        cd vendor/copy; git fetch -q --unshallow; git log --oneline"#;
    with_history("origin").run(script).same();
}

#[test]
fn a_new_project_becomes_a_repository() {
    let pair = Pair::new("rm -rf .git");
    pair.run("git init -q; save First; git branch -m trunk; git log --oneline").same();
}

#[test]
fn large_files_are_committed_pushed_and_checked_out() {
    if lacks(&["git-lfs"]) {
        return;
    }
    let pair =
        Pair::new("origin; git lfs install; git lfs track '*.bin'; seq 1000 > a.bin; save Model");
    let script = "seq 50000 > a.bin; save Larger; git push -q >&2; git lfs ls-files
        git switch -q --detach HEAD~1; wc -l a.bin; git switch -q main; git cat-file -p HEAD:a.bin";
    assert!(pair.run(script).same().contains("1000 a.bin\nversion "));
    assert_eq!(pair.user("find .remotes/origin.git/lfs/objects -type f | wc -l"), "2\n");
}

#[test]
fn a_commit_that_starts_a_collection_leaves_no_lock() {
    if lacks(&["python3"]) {
        return;
    }
    // Two packs start it, and the noise keeps it busy until after the script's end.
    let pair = Pair::new(
        "python3 -c 'import random; random.seed(1); open(\"noise\", \"wb\").write(random.randbytes(4 << 20))'
        save Noise; git repack -qd; put a text; save A; git repack -qd; git config gc.autoPackLimit 1",
    );
    let script = r#"packs=(.git/objects/pack/*.pack); put b text; save B
        started() { test -e .git/gc.pid || test ! -e "${packs[0]}"; }; await started"#;
    let ran = pair.run(script);
    ran.same_output();
    assert_eq!(
        pair.confined
            .host("find .git -name gc.pid -o -name '*.lock' -o -name 'tmp_*' -o -name '.tmp-*'")
            .ok(),
        ""
    );
    pair.user("idle() { test -z \"$(find .git -name gc.pid -o -name '*.lock')\"; }; await idle; git gc -q");
    ran.same();
}
