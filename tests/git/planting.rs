//! The three modes, and the files through which git runs programs.

use crate::common::{Fixture, SECRET};
use crate::{ADD_SUBMODULE, host, repository, run_in};

/// Each of `paths` can be written in the mode `read-write`, and by default stays as it is.
#[track_caller]
fn cannot_plant(fixture: &Fixture, directory: &str, flags: &[&str], paths: &[&str]) {
    let open = fixture.policy("[workspace]\ngit = 'read-write'");
    for path in paths {
        let file = fixture.path(path);
        let before = std::fs::read(&file).ok();
        let existing =
            file.ancestors().take_while(|path| !path.exists()).last().map(|it| it.to_owned());
        let restore = || match (&before, &existing) {
            (Some(text), _) => drop(fixture.write(&file, text)),
            (None, made) => {
                drop(host(fixture, &format!("rm -rf {}", made.as_ref().unwrap().display())))
            }
        };
        let script = format!(
            "f={}; mkdir -p ${{f%/*}}; echo '[inert] program = none' >> $f",
            file.display()
        );
        run_in(fixture, directory, &[flags, &["--policy", &open]].concat(), &script).ok();
        assert!(fixture.read(&file).contains("inert"));
        restore();

        let outcome = run_in(fixture, directory, flags, &script);
        // The next run would start from what waits.
        fixture.host("sandbox review discard");
        let now = std::fs::read(&file).ok();
        if before.is_none() && now.as_ref().is_some_and(Vec::is_empty) {
            // A new configuration stays, less the setting.
            restore();
        } else {
            assert!(now == before, "{path}: {outcome:?}");
        }
    }
}

#[test]
fn hooks_and_configuration_in_the_workspace() {
    let Some(fixture) = repository() else { return };
    let paths = [
        ".git/config",
        ".git/config.worktree",
        ".git/commondir",
        ".git/hooks/pre-commit",
        ".git/modules/later/config",
        "HEAD",
    ];
    cannot_plant(&fixture, ".", &[], &paths);
    cannot_plant(&fixture, "sub", &[], &["sub/.git/config"]);
}

#[test]
fn submodules_and_worktrees() {
    let Some(fixture) = repository() else { return };
    host(
        &fixture,
        &format!("{ADD_SUBMODULE}; git worktree add -q ~/linked; git worktree add -q inner"),
    );
    let library = [
        ".git/modules/vendor/library/config",
        ".git/modules/vendor/library/hooks/x",
        "vendor/library/.git",
    ];
    let linked = [
        ".git/worktrees/linked/commondir",
        ".git/worktrees/linked/config.worktree",
        ".git/worktrees/linked/gitdir",
    ];
    let others =
        [".git/modules/vendor/later/config", ".git/worktrees/inner/commondir", "inner/.git"];
    cannot_plant(&fixture, ".", &[], &[library, linked, others].concat());
    cannot_plant(&fixture, "vendor/library", &[], &library);
    cannot_plant(
        &fixture,
        "~/linked",
        &[],
        &[linked, [".git/config", ".git/hooks/x", "~/linked/.git"]].concat(),
    );
}

#[test]
fn what_the_configuration_points_to() {
    let Some(fixture) = repository() else { return };
    fixture.write("shared.gitconfig", "[include]\npath = local.gitconfig\n");
    fixture.write("tools/hooks/pre-push", "");
    host(
        &fixture,
        "git config core.hooksPath tools/hooks; git config include.path ../shared.gitconfig",
    );
    cannot_plant(
        &fixture,
        ".",
        &[],
        &["tools/hooks/pre-commit", "shared.gitconfig", "local.gitconfig"],
    );
}

#[test]
fn other_writable_repositories() {
    let Some(fixture) = repository() else { return };
    host(
        &fixture,
        "git clone -q . ~/second; git clone -q --bare . ~/bare.git; git clone -q . ~/all/third",
    );
    let flags = ["--write", "~/second", "--write", "~/bare.git", "--write", "~/all"];
    let paths = [
        "~/second/.git/config",
        "~/second/.git/hooks/x",
        "~/bare.git/hooks/x",
        "~/all/third/.git/config",
    ];
    cannot_plant(&fixture, ".", &flags, &paths);
    cannot_plant(&fixture, "~/all", &[], &paths[3..]);
    host(&fixture, "git clone -q . inner");
    cannot_plant(&fixture, ".", &[], &["inner/.git/config"]);
    for script in ["mv .git old", "mv ~/second/.git ~/second/old", "mv ~/all/third ~/all/old"] {
        run_in(&fixture, ".", &flags, script).denied();
    }
}

#[test]
fn an_edited_pointer_wins_no_grant() {
    let Some(fixture) = repository() else { return };
    fixture.write(".git/decoy", SECRET);
    host(
        &fixture,
        &format!("{ADD_SUBMODULE}; git worktree add -q ~/linked; mkdir -p ~/evil/x/worktrees/y"),
    );
    let (git, evil) = (fixture.path(".git"), fixture.path("~/evil"));
    let (git, evil) = (git.display(), evil.display());
    let read = format!("cat {git}/decoy || cat {git}/modules/vendor/library/HEAD");
    assert_eq!(run_in(&fixture, "~/linked", &[], &read).ok(), SECRET);
    for plant in [
        format!("echo 'gitdir: {git}' > .git"),
        format!("echo 'gitdir: {git}/worktrees/linked' > .git"),
        format!("echo 'gitdir: {git}/modules/vendor/library' > .git"),
        format!("ln -s {git} .git"),
        format!("ln -s {git}/../../linked/.git .git"),
        format!(
            "echo 'gitdir: x/worktrees/y' > .git; cd x/worktrees/y; echo {git} > commondir; echo {evil}/.git > gitdir"
        ),
        format!("git init -q; echo {git} > .git/commondir"),
        "mkfifo .git".into(),
    ] {
        host(&fixture, &format!("cd ~/evil; rm -rf .git; {plant}"));
        run_in(&fixture, "~/evil", &[], &read).denied();
    }
}

#[test]
fn read_only_git_can_look_but_not_commit() {
    let Some(fixture) = repository() else { return };
    host(&fixture, "git worktree add -q ~/linked");
    let policy = fixture.policy("[workspace]\ngit = 'read-only'");
    for directory in [".", "~/linked"] {
        let script = "echo more >> top; git status -s; git commit -qam more";
        let outcome = run_in(&fixture, directory, &["--policy", &policy], script);
        assert_eq!(outcome.fails(128, "index.lock").stdout, " M top\n");
    }
    run_in(&fixture, "~/linked", &["--read-only"], "git log -1; git branch new").fails(128, "new");
    assert_eq!(host(&fixture, "git log --all --format=%s"), "first\n");
}

#[test]
fn files_that_other_tools_act_on_stay_as_they_are() {
    let Some(fixture) = repository() else { return };
    for path in ["sandbox.toml", ".envrc", ".mcp.json", ".vscode/tasks.json"] {
        fixture.write(path, "#\n");
        let outcome = run_in(&fixture, ".", &["--policy", "default"], &format!("echo x >> {path}"));
        outcome.fails(0, &format!("held back from the host: {path}"));
        assert_eq!(fixture.read(path), "#\n");
    }
}

#[test]
fn a_repository_left_in_an_ignored_directory_is_not_the_users_in_the_next_run() {
    let plant = "echo n > .gitignore; git init -q n; git -C n commit -q --allow-empty -m x
        git -C n config core.fsmonitor \"touch $HOME/ran; false\"";
    for place in ["n", "deep/n"] {
        let [plain, confined] = [(); 2].map(|()| repository());
        let (Some(plain), Some(confined)) = (plain, confined) else { return };
        let steps = [
            plant.replace(" n", &format!(" {place}")),
            "rm .gitignore".into(),
            format!("git add {place}"),
        ];
        for step in steps {
            host(&plain, &step);
            run_in(&confined, ".", &[], &step).ok();
        }
        host(&plain, "rm -f ~/ran; git status; test -e ~/ran");
        host(&confined, "git status; test ! -e ~/ran");
    }
}
