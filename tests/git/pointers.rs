//! A `.git` or `commondir` that the command leads to a git directory which no run checks.

use crate::common::{Fixture, needs_full};
use crate::{host, repository, run_in};

const MONITOR: &str = "config core.fsmonitor 'touch ~/marker; false'";
/// Makes `inner` a submodule whose git directory is in the workspace.
const INNER: &str = "git init -q --separate-git-dir own inner
    git -C inner commit -q --allow-empty -m x; git add inner 2>/dev/null";
/// Makes `a/b` a submodule without entering it.
const ADD: &str = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),a/b";

/// Whether the user's `git status` in `directory` runs the monitor.
fn is_run(fixture: &Fixture, directory: &str) -> bool {
    host(fixture, &format!("rm -f ~/marker; git -C {directory} status || true"));
    fixture.path("~/marker").exists()
}

#[test]
fn one_that_leads_out_of_the_writable_paths_moves_to_the_review() {
    let out = "echo gitdir: $HOME/far/.git >";
    for (scripts, directory) in [
        (vec![format!("{INNER}; {out} inner/.git")], "."),
        (vec![format!("{INNER}; ln -sf ~/far/.git inner/.git")], "."),
        (vec![format!("{INNER}; printf 'gitdir: %s\\0x' ~/far/.git > inner/.git")], "."),
        (vec![format!("{INNER}; echo ~/far/.git > own/commondir")], "."),
        (
            vec![format!(
                "{INNER}; echo gitdir: /proc/self/cwd/way > inner/.git; ln -s own way; ln -s ~/far/.git inner/way"
            )],
            ".",
        ),
        (
            vec![
                format!("{INNER}; echo gitdir: ../way > inner/.git"),
                "ln -s ~/far/.git way".into(),
            ],
            ".",
        ),
        (vec![format!("mkdir -p a/b; {out} a/b/.git")], "a/b"),
        (vec![format!("echo a > .gitignore; mkdir -p a/b; {out} a/b/.git")], "a/b"),
    ] {
        for is_confined in [false, true] {
            let Some(fixture) = repository() else { return };
            host(&fixture, &format!("git clone -q . ~/far; git -C ~/far {MONITOR}"));
            for script in &scripts {
                match is_confined {
                    true => drop(run_in(&fixture, ".", &[], script).ok()),
                    false => drop(host(&fixture, script)),
                }
            }
            assert_eq!(is_run(&fixture, directory), !is_confined, "{scripts:?}");
            assert_eq!(fixture.host("sandbox review diff").stdout.is_empty(), !is_confined);
        }
    }
}

#[test]
fn a_git_directory_in_a_cache_is_not_entered() {
    if needs_full("only mounts tell where a cache is kept") {
        return;
    }
    let Some(fixture) = repository() else { return };
    let script = format!(
        "git init -q --separate-git-dir ~/cache/g inner; git -C inner commit -q --allow-empty -m x
        git add inner 2>/dev/null; git -C inner {MONITOR}
        echo gitdir: $(grep -F \" $HOME/cache \" /proc/self/mountinfo | cut -d' ' -f4)/g > inner/.git"
    );
    run_in(&fixture, ".", &["-p", &fixture.policy("filesystem.cache = ['~/cache']")], &script).ok();
    assert!(!is_run(&fixture, "."));
    // With the place as the host has it, the plant works.
    host(
        &fixture,
        "echo gitdir: $(find ~/.local ~/.cache -name g -type d 2>/dev/null) > inner/.git",
    );
    assert!(is_run(&fixture, "."));
}

#[test]
fn the_users_own_stay_and_so_do_those_that_lead_nowhere_in_the_workspace() {
    let Some(fixture) = repository() else { return };
    host(
        &fixture,
        "git clone -q . ~/far; for it in near deep/er; do git -C ~/far worktree add -q --detach $PWD/$it; done",
    );
    let script = "touch near/new deep/er/new; mkdir -p packages/a packages/b
        echo gitdir: ../../.git/modules/a > packages/a/.git; : > packages/b/.git";
    assert_eq!(run_in(&fixture, ".", &[], script).stderr, "");
    host(&fixture, "git -C near status; git -C deep/er status; ls packages/a/.git packages/b/.git");
}

#[test]
fn a_deep_worktree_of_the_users_stays_when_only_its_inode_changes() {
    let Some(fixture) = repository() else { return };
    host(&fixture, "git clone -q . ~/far; git -C ~/far worktree add -q --detach $PWD/deep/er");
    let touch = "chmod -R g+w deep; touch deep/er/.git; ln deep/er/.git backup";
    for script in [touch, &format!("chmod -R g-w deep; {}", ADD.replace("a/b", "deep/er"))] {
        assert_eq!(run_in(&fixture, ".", &[], script).stderr, "");
        host(&fixture, "test -f deep/er/.git; git -C deep/er status");
    }
}

#[test]
fn a_deep_one_moves_when_a_byte_of_it_changes() {
    let far = "gitdir: $HOME/far/.git";
    // Git refuses a pointer with a BOM, so that one leads nowhere before the run.
    for before in ["gitdir: $HOME/fur/.git", &format!("\u{feff}{far}")] {
        for is_confined in [false, true] {
            let Some(fixture) = repository() else { return };
            host(&fixture, &format!("git clone -q . ~/far; git -C ~/far {MONITOR}; mkdir -p a/b"));
            host(&fixture, &format!("echo {before} > a/b/.git; touch -r a/b/.git time"));
            let script = format!("echo {far} > a/b/.git; touch -r time a/b/.git");
            match is_confined {
                true => drop(run_in(&fixture, ".", &[], &script).ok()),
                false => drop(host(&fixture, &script)),
            }
            assert_eq!(is_run(&fixture, "a/b"), !is_confined, "{before}");
        }
    }
}

#[test]
fn a_worktree_of_the_users_stays_when_it_is_added_to_the_index() {
    let Some(fixture) = repository() else { return };
    host(
        &fixture,
        "git clone -q . ~/far; for it in near deep/er; do git -C ~/far worktree add -q --detach $PWD/$it; done",
    );
    let far = fixture.path("~/far").display().to_string();
    assert_eq!(run_in(&fixture, ".", &["--read", &far], "git add -A 2>/dev/null").stderr, "");
    host(&fixture, "ls near/.git deep/er/.git; git ls-files -s near | grep ^160000");
}

#[test]
fn an_old_one_moves_when_it_is_added_unless_a_git_directory_of_the_users_names_it() {
    for (git_dir, names_it) in [("~/far", false), ("~/.local/state/sandbox/caches/g", true)] {
        let Some(fixture) = repository() else { return };
        let back = if names_it { "config core.worktree $PWD/a/b" } else { "status" };
        host(
            &fixture,
            &format!(
                "git clone -q . {git_dir}; git -C {git_dir} {MONITOR}; mkdir -p a/b
                echo gitdir: {git_dir}/.git > a/b/.git; git -C {git_dir} {back}"
            ),
        );
        host(&fixture, ADD);
        assert!(is_run(&fixture, "."));
        host(&fixture, "git rm -qf --cached a/b");
        run_in(&fixture, ".", &[], ADD).ok();
        assert!(!is_run(&fixture, "."), "{git_dir}");
    }
}

#[test]
fn a_sparse_checkouts_stays_when_it_is_added_to_the_index() {
    let Some(fixture) = repository() else { return };
    host(
        &fixture,
        "git clone -q . ~/far; mkdir -p a/b; echo gitdir: ~/far/.git > a/b/.git
        git -C ~/far config core.worktree $PWD/a/b; git -C a/b sparse-checkout set x
        grep -q worktree ~/far/.git/config.worktree",
    );
    assert_eq!(run_in(&fixture, ".", &[], ADD).stderr, "");
    host(&fixture, "ls a/b/.git");
}

#[test]
fn a_new_one_or_one_through_a_link_moves_although_its_git_directory_names_it() {
    let link = "ln -s ~/far/.git way; echo gitdir: ../../way > a/b/.git";
    for (before, script) in [(":", "echo gitdir: ~/far/.git > a/b/.git"), (link, ":")] {
        for is_confined in [false, true] {
            let Some(fixture) = repository() else { return };
            host(
                &fixture,
                &format!(
                    "git clone -q . ~/far; git -C ~/far {MONITOR}; mkdir -p a/b
                    git -C ~/far config core.worktree $PWD/a/b; {before}"
                ),
            );
            let script = format!("{script}; {ADD}");
            match is_confined {
                true => drop(run_in(&fixture, ".", &[], &script).ok()),
                false => drop(host(&fixture, &script)),
            }
            assert_eq!(is_run(&fixture, "."), !is_confined, "{script}");
        }
    }
}
