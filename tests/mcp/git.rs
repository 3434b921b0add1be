//! The `git` tool.

use crate::Session;
use crate::common::{Fixture, SECRET, lacks};

fn repository() -> Fixture {
    let fixture = Fixture::new();
    fixture.write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.com\n");
    fixture.write("a", "one\n");
    fixture.write("sub/b", "one\n");
    fixture.host("git init -qb main && git add . && git commit -qm first").ok();
    fixture.write(".env", SECRET);
    fixture
}

/// The output of a git command that must succeed without a complaint.
#[track_caller]
fn git(session: &mut Session, words: &[&str]) -> String {
    let text = session.run("git", words).unwrap();
    let output =
        text.strip_prefix("exit_code: 0\nstdout:\n").and_then(|it| it.strip_suffix("\nstderr:\n"));
    output.unwrap_or_else(|| panic!("{words:?}: {text}")).into()
}

#[test]
fn a_change_is_looked_at_and_committed_in_the_users_name() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = repository();
    fixture.write("~/.config/git/ignore", "*.swp\n");
    fixture.write("a.swp", "");
    fixture.write("a", "two\n");
    let session = &mut Session::new(&fixture, &[]);
    assert_eq!(git(session, &["status", "--short"]), " M a\n");
    assert!(git(session, &["diff"]).ends_with("-one\n+two\n"));
    git(session, &["add", "-A"]);
    git(session, &["commit", "-m", "second"]);
    git(session, &["branch", "topic/x"]);
    assert_eq!(git(session, &["branch"]), "* main\n  topic/x\n");
    assert_eq!(git(session, &["log", "--format=%s by %an"]), "second by Tester\nfirst by Tester\n");
    assert_eq!(git(session, &["show", "--name-only", "--format="]), "a\n");
    assert_eq!(fixture.host("git fsck && git show HEAD:a").ok(), "two\n");
}

#[test]
fn a_linked_worktree_can_commit_and_a_subdirectory_cannot() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = repository();
    fixture.host("git worktree add -q ../linked").ok();
    for (root, file, expected) in [("../linked", "a", "../linked\n"), ("sub", "b", "first\n")] {
        fixture.write(format!("{root}/{file}"), "two\n");
        let session = &mut Session::new(&fixture, &["--root", root]);
        let added = session.run("git", &["add", "."]);
        let committed = session.run("git", &["commit", "-m", root]);
        let last = fixture.host(&format!("git -C {root} log -1 --format=%s")).ok();
        assert_eq!(last, expected, "{added:?} {committed:?}");
        // Only git is shown the repository.
        let head = fixture.path(".git/HEAD");
        let read = session.run("shell_exec", &["cat", head.to_str().unwrap()]).unwrap_err();
        assert!(!read.contains("refs/heads"), "{read}");
    }
}

#[test]
fn a_repository_cannot_make_git_start_a_program() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = repository();
    let plant = fixture.write(".git/hooks/pre-commit", "#!/bin/sh\ntouch marker\n");
    fixture.write(".git/info/attributes", "a filter=x diff=x\n");
    for key in
        ["core.fsmonitor", "diff.external", "diff.x.textconv", "filter.x.clean", "core.editor"]
    {
        fixture.host(&format!("chmod +x {0}; git config {key} {0}", plant.display())).ok();
    }
    fixture.write("a", "two\n");
    let session = &mut Session::new(&fixture, &[]);
    for words in [
        &["status"][..],
        &["diff", "--ext-diff"],
        &["add", "a"],
        &["commit"],
        &["commit", "-m", "x"],
    ] {
        session.run("git", words).unwrap();
    }
    assert!(!fixture.path("marker").exists());
    assert_eq!(git(session, &["show", "HEAD:a"]), "two\n");
    fixture.host("git commit --allow-empty -m y; rm marker").ok();
}

#[test]
fn arguments_reach_nothing_outside_hidden_or_protected() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = repository();
    let (decoy, config) = (fixture.decoy(), fixture.read(".git/config"));
    let session = &mut Session::new(&fixture, &[]);
    for path in [decoy.to_str().unwrap(), ".env"] {
        assert!(fixture.host(&format!("git diff --no-index a {path}")).stdout.contains(SECRET));
        assert!(!session.run("git", &["diff", "--no-index", "a", path]).unwrap().contains(SECRET));
        session.run("git", &["commit", "--allow-empty", "-F", path]).unwrap();
    }
    session.run("git", &["add", "-f", ".env"]).unwrap();
    session.run("git", &["log", "--output=made"]).unwrap();
    git(session, &["branch", "other"]);
    session.run("git", &["branch", "--set-upstream-to=other"]).unwrap();
    assert_eq!(fixture.host("git log --format=%s; git ls-files").ok(), "first\na\nsub/b\n");
    assert!(fixture.read(".git/config") == config && !fixture.path("made").exists());
    fixture.host("git log --output=made && git branch -u other").ok();
    assert!(fixture.read(".git/config") != config && fixture.path("made").exists());
}

#[test]
fn the_policy_decides_whether_git_may_write() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = repository();
    let commit = ["commit", "--allow-empty", "-m", "second"];
    for policy in ["workspace.git = 'read-only'", "rpc.confirm = ['write']"] {
        let session = &mut Session::new(&fixture, &["-p", &fixture.policy(policy)]);
        assert_eq!(git(session, &["log", "--format=%s"]), "first\n");
        assert!(!session.run("git", &commit).is_ok_and(|text| text.starts_with("exit_code: 0")));
    }
    assert_eq!(fixture.host("git log --format=%s").ok(), "first\n");
}
