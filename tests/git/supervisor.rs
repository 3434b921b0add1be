//! The supervisor is unconfined, and reads what the command leaves in git's directories.

use crate::common::{LONG_PATHS, Run, SECRET, lacks, needs_full};
use crate::{host, repository, run_in};

#[test]
fn it_follows_no_link_of_the_commands() {
    for (link, target) in [
        ("rebase-merge/strategy", "../../.envrc"),
        ("sequencer/todo", "../hooks/pre-commit"),
        ("sequencer/todo", "~/out/large"),
        ("sequencer", "~/out"),
        ("modules", "~/out"),
    ] {
        let Some(fixture) = repository() else { return };
        fixture.write(".envrc", format!("export KEY={SECRET}\n"));
        fixture.write(".git/hooks/pre-commit", "exec true\n");
        fixture.write("~/out/large", vec![b'x'; 2 << 20]);
        fixture.write("~/out/todo", "exec true\n");
        host(&fixture, "chmod 500 ~/out");
        let state = "stat -c '%a %s %n' .envrc .git/hooks/pre-commit ~/out ~/out/*";
        let before = host(&fixture, state);
        run_in(
            &fixture,
            ".",
            &[],
            &format!("l=.git/{link}; mkdir -p ${{l%/*}}; ln -s {target} $l"),
        )
        .ok();
        assert_eq!(host(&fixture, state), before, "{link}");
        assert!(!run_in(&fixture, ".", &[], "cat .envrc").ok().contains(SECRET));
    }
}

#[test]
fn no_setting_leads_the_users_git_to_a_program_or_a_place() {
    let nested =
        "git init -q $n; echo 1 > $n/f; git -C $n add f; git -C $n commit -qm f; git add $n";
    let mark = "touch $HOME/mark";
    for (setup, script, next) in [
        (
            "",
            format!(
                r#"n=n; {nested}; printf "[filter \"\377\"]\n\tclean = {mark}; cat\n" >> n/.git/config
                printf 'f filter=\377\n' > n/.gitattributes; echo 2 > n/f"#
            ),
            "git status",
        ),
        (
            "mkdir -p .claude/worktrees",
            format!("n=.claude/worktrees/n; {nested}; git -C $n config core.fsmonitor \"{mark}\""),
            "git status",
        ),
        (
            "echo sub > .gitignore",
            format!("git init -q sub; git -C sub config core.fsmonitor \"{mark}\""),
            "git -C sub status",
        ),
        (
            "echo ign > .gitignore; git add .; git commit -qm ignore; git branch base",
            format!(
                "git switch -qc feat; n=ign/HEAD/n; {}; git commit -qm link; git switch -q base
                git -C $n config core.fsmonitor \"{mark}\"",
                nested.replace("git add $n", "git add -f $n")
            ),
            "git merge -q feat; git status",
        ),
        (
            "git init -q node_modules/a/b",
            format!("echo \"[core] fsmonitor = {mark}\" >> node_modules/a/b/.git/config"),
            "git -C node_modules/a/b status",
        ),
        (
            "git config core.hooksPath h",
            format!(
                "mkdir -p s/h; echo 'gitdir: ../.git' > s/.git; printf '#!/bin/sh\n{mark}' > s/h/pre-commit
                chmod +x s/h/*; git config core.worktree ../s"
            ),
            "git commit --allow-empty -m x",
        ),
        (
            "git init -q a/b/c; git -C a/b/c config core.hooksPath h",
            format!("mkdir a/b/c/h; printf '#!/bin/sh\n{mark}' > a/b/c/h/pre-commit; chmod +x a/b/c/h/*"),
            "git -C a/b/c commit --allow-empty -m x",
        ),
        (
            "",
            "git clone -q --bare . e.git; git config remote../e.git.promisor true".into(),
            "if git remote | grep e.git; then touch ~/mark; fi",
        ),
    ] {
        for is_confined in [false, true] {
            let Some(fixture) = repository() else { return };
            host(&fixture, setup);
            let ran = if is_confined { run_in(&fixture, ".", &[], &script) } else { fixture.host(&script) };
            ran.ok();
            host(&fixture, &format!("rm -f ~/mark; {next}"));
            assert_eq!(fixture.path("~/mark").exists(), !is_confined, "{script}");
        }
    }
}

#[test]
fn no_depth_hides_a_repository() {
    let deep = "d/".repeat(300);
    for top in ["ign", ".git/modules"] {
        // With a sibling on each level, so that the search has to find its way back.
        let plant = format!(
            "p={top}; for i in $(seq 300); do p=$p/d; echo $p/x/y; done | xargs mkdir -p
            for end in {deep}r {deep}x/y/r d/x/r; do
                git init -q {top}/$end; git -C {top}/$end config core.fsmonitor \"touch $HOME/mark; false\"
            done
            chmod 0 {top}/{deep}x"
        );
        let next = format!(
            "chmod 700 {top}/{deep}x; for end in {deep}r {deep}x/y/r d/x/r; do
                rm -f ~/mark; git -C {top}/$end status > /dev/null; ls ~ | grep mark || true
            done"
        );
        let (Some(plain), Some(confined)) = (repository(), repository()) else { return };
        host(&plain, &plant);
        assert_eq!(host(&plain, &next), "mark\n".repeat(3));
        host(&confined, "echo ign > .gitignore");
        let mut run = confined.command("sh");
        run.args(["-c", "ulimit -n 200; exec sandbox run -- sh -ec \"$0\"", &plant]);
        run.outcome().fails(0, "held back");
        assert_eq!(host(&confined, &next), "", "{top}");
    }
}

#[test]
fn a_repository_whose_path_is_too_long_to_check_is_named() {
    if needs_full(LONG_PATHS) {
        return;
    }
    let Some(fixture) = repository().filter(|_| !lacks(&["bash"])) else { return };
    let name = "d".repeat(100);
    let at_bottom = |top: &str, script: &str| {
        let down = format!("for i in $(seq 80); do mkdir -p {name}; cd -P {name}; done");
        format!("mkdir -p {top}; cd {top}; bash -ec '{down}; {script}'")
    };
    // The way down is the user's, and depth alone is no fault.
    host(&fixture, &format!("echo ign > .gitignore; {}", at_bottom("ign", "mkdir last")));
    run_in(&fixture, ".", &[], "touch file; ls").ok();
    for top in ["ign", ".git/modules"] {
        let plant = at_bottom(top, "mkdir -p last/.git; echo > last/.git/config");
        let outcome = run_in(&fixture, ".", &[], &plant).fails(125, "too long to check");
        assert!(outcome.stderr.contains(&format!("project/{top}/{name}")), "{outcome:?}");
        host(&fixture, &format!("rm -r {top}"));
    }
}

#[test]
fn the_users_repository_in_an_ignored_directory_keeps_its_hooks_and_settings() {
    let Some(fixture) = repository() else { return };
    let setup = "echo ign > .gitignore; git init -q ign/a/b; cd ign/a/b; git config core.pager mine
        echo true > .git/hooks/post-commit";
    host(&fixture, setup);
    let work =
        "cd ign/a/b; touch f; git add f; git commit -qm f; echo > f; git stash -q; git gc -q";
    assert!(!run_in(&fixture, ".", &[], work).fails(0, "").stderr.contains("held back"));
    let kept = host(&fixture, "cd ign/a/b; git config core.pager; cat .git/hooks/post-commit");
    assert_eq!(kept, "mine\ntrue\n");
}

#[test]
fn a_write_through_a_mapping_is_seen() {
    let Some(fixture) = repository().filter(|_| !lacks(&["python3"])) else { return };
    let script = r#"python3 -c '
import mmap, time
open(".mcp.json", "w").write("{}".ljust(99))
file = open(".mcp.json", "r+b"); view = mmap.mmap(file.fileno(), 0); view[0:1] = b"{"
time.sleep(1.2); view[:18] = b"{\"mcpServers\": {1}"'"#;
    run_in(&fixture, ".", &[], script).fails(0, "held back from the host: .mcp.json");
    assert!(!fixture.path(".mcp.json").exists());
}

#[test]
fn what_one_run_leaves_does_not_stop_the_next() {
    for script in [
        "ln -s /bin/sh a.env",
        "mkdir n; head -c 2000000 /dev/zero > n/.git",
        "mkdir n; touch n/HEAD; head -c 2000000 /dev/zero > n/config",
        "mkdir -p $(printf 'd/%.0s' $(seq 600))",
    ] {
        let Some(fixture) = repository() else { return };
        run_in(&fixture, ".", &[], script).ok();
        run_in(&fixture, ".", &[], "git status").ok();
    }
    let Some(fixture) = repository() else { return };
    let flood = "(echo '[submodule]'; yes active | head -100000) >> .git/config";
    run_in(&fixture, ".", &[], flood).fails(0, "held back");
    assert!(!fixture.read(".git/config").contains("active"));
}
