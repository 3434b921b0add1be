//! The user's hooks run inside as they do outside.

use crate::common::lacks;
use crate::pair::Pair;

const PRE_COMMIT: &str = r#"
    program tidy 'sed -i "s/ *$//" "$@"'
    put .pre-commit-config.yaml 'repos:' '- repo: local' '  hooks:' \
        '  - { id: tidy, name: tidy, entry: ./tidy, language: script, files: txt$ }'
    save Checks"#;

#[test]
fn hooks_refuse_and_amend_commits_and_check_pushes() {
    let pair = Pair::new(
        r#"origin; program .git/hooks/pre-commit '! git diff --cached | grep -q TODO'
        program .git/hooks/commit-msg 'echo "Checked: yes" >> "$1"'
        program .git/hooks/pre-push 'cat > .remotes/pushed'"#,
    );
    let script = "put a TODO; git add a; fails git commit -qm No; put a done; save Yes; git push -q
        git log -1 --format=%B; cat .remotes/pushed";
    assert!(pair.run(script).same().contains("Checked: yes"));
}

#[test]
fn tracked_hooks_run_from_their_own_directory() {
    let pair = Pair::new(
        "program .githooks/pre-commit 'echo checked >> log'; save Hooks; git config core.hooksPath .githooks",
    );
    assert_eq!(pair.run("put a text; save A; cat log").same(), "checked\n");
}

#[test]
fn pre_commit_mends_a_file_and_keeps_unstaged_work() {
    if lacks(&["pre-commit"]) {
        return;
    }
    let pair = Pair::new(&format!("{PRE_COMMIT}; pre-commit install"));
    let script =
        "put a.txt 'loose  '; echo unstaged >> README.md; git add a.txt; fails git commit -qm No
        git add a.txt; git commit -qm Yes; git show HEAD:a.txt; git status --short";
    assert_eq!(pair.run(script).same(), "loose\n M README.md\n");
}

#[test]
#[ignore = "needs .ci/everyday"]
fn husky_runs_the_projects_hook() {
    let pair =
        Pair::new("put .husky/pre-commit 'echo checked >> log'; save Hooks").with_node_modules();
    pair.user("node_modules/.bin/husky");
    assert_eq!(pair.run("put a text; save A; cat log").same(), "checked\n");
}
