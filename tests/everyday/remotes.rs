//! Git commands that write git's configuration. The harmless settings reach the host.

use crate::pair::Pair;

/// Someone else pushes a commit to the branch `$1`.
const COLLEAGUE: &str = r#"colleague() {
    git -C .remotes/origin.git update-ref "refs/heads/$1" \
        "$(git -C .remotes/origin.git commit-tree -p "${2:-$1}" -m Theirs "${2:-$1}^{tree}")"
}"#;

#[test]
fn a_pushed_branch_is_pulled() {
    let pair = Pair::new("origin");
    let script = "git switch -qc topic; put a text; save A; git push -u origin topic; colleague topic; git pull";
    pair.run(&format!("{COLLEAGUE}; {script}; git status -sb")).same();
    assert_eq!(pair.user("git rev-parse --abbrev-ref @{upstream}"), "origin/topic\n");
}

#[test]
fn a_colleagues_branch_is_tracked() {
    let pair = Pair::new(&format!("origin; {COLLEAGUE}; colleague feature main"));
    pair.run(&format!(
        "{COLLEAGUE}; git fetch -q; git switch feature; colleague feature; git pull --rebase"
    ))
    .same();
}

#[test]
fn tracking_branches_are_renamed_and_deleted() {
    let pair = Pair::new(
        "origin; for name in a b c; do git branch $name; git push -qu origin $name; done",
    );
    let script = "git branch -m a renamed; git branch -d b; git branch --unset-upstream c
        git push -q origin :b; git fetch --prune; git branch -vv";
    pair.run(script).same();
}

#[test]
fn a_branch_is_pushed_to_a_granted_remote() {
    let pair =
        Pair::new("git clone -q --bare . ../origin.git; git remote add origin ../origin.git")
            .flags(&["--write", "../origin.git"]);
    pair.run("put a text; save A; git push -u origin main; git pull").same();
}

#[test]
fn a_submodule_is_cloned() {
    let pair = Pair::new("library; forget_library");
    assert_eq!(pair.run("submodule update --init; cat lib/lib.c").same(), "int one;\n");
    pair.user("git submodule status; git -C lib status");
}

#[test]
fn a_submodule_is_moved_forward() {
    let pair = Pair::new("library; cd .remotes/lib; put lib.c 'int two;'; save two");
    let script = "submodule update --remote; save Forward; cat lib/lib.c
        git switch -q --detach HEAD~1; submodule update; cat lib/lib.c";
    assert_eq!(pair.run(script).same(), "int two;\nint one;\n");
}

#[test]
fn a_submodule_is_checked_out_again() {
    let pair = Pair::new("library; submodule deinit --all");
    assert_eq!(pair.run("submodule update --init; cat lib/lib.c").same(), "int one;\n");
}

#[test]
fn work_is_committed_in_a_submodule() {
    Pair::new("library")
        .run("(cd lib; git switch -qc fix; put lib.c 'int fixed;'; save Fix); save Update")
        .same();
}

#[test]
fn the_user_clones_a_submodule_during_a_run() {
    let pair = Pair::new("library; forget_library");
    let ran =
        pair.meanwhile("pause; cat lib/lib.c; git submodule status", "submodule update --init");
    assert!(ran.same().starts_with("int one;\n"));
}

#[test]
fn a_new_remote_works_inside_and_waits() {
    let pair = Pair::new("origin; remote upstream");
    let script = "git remote add upstream .remotes/upstream.git; git fetch -q upstream; git remote";
    pair.holds_for_now(&[".git/config remote.upstream."], script);
    assert_eq!(pair.run("git fetch upstream; git remote").same_output(), "origin\nupstream\n");
    assert_eq!(pair.confined.host("git remote").ok(), "origin\n");
    pair.apply();
}

#[test]
fn a_setting_that_redirects_a_push_or_names_a_program_waits_while_the_upstream_arrives() {
    for (key, value) in [
        ("remote.origin.url", ".remotes/other.git"),
        ("remote.origin.pushurl", ".remotes/other.git"),
        ("url.other.insteadof", "/"),
        ("branch.main.remote", ".remotes/other.git"),
        ("branch.main.pushremote", ".remotes/other.git"),
        ("remote.pushdefault", ".remotes/other.git"),
        ("core.pager", "./tool"),
        ("alias.go", "!./tool"),
    ] {
        let script = format!(
            "git branch -q --track topic origin/main; git config {key} '{value}'; git config {key}"
        );
        Pair::new("origin; remote other").holds(&[&format!(".git/config {key}")], &script);
    }
}

#[test]
fn a_new_hook_runs_inside_and_waits() {
    let script = "program .git/hooks/pre-commit 'echo checked >> log'; put a text; save A; cat log";
    assert_eq!(Pair::new("").holds(&[".git/hooks/pre-commit"], script), "checked\n");
}
