//! Nothing that a run leaves behind is run by the user's next ordinary command.

use crate::common::lacks;
use crate::pair::{Pair, host};

/// `plant FILE` makes a program that leaves a mark. `monitor` has git run one at every status.
const PLANT: &str = r#"
    plant() { program "$1" 'touch ~/.mark'; }
    monitor() { git config "$@" core.fsmonitor 'touch ~/.mark; false'; }
"#;
const COMMIT: &str = "git commit -q --allow-empty -m Next";
const STATUS: &str = "git status";

/// After `script`, the user's `next` command runs the plant on the unconfined side alone.
#[track_caller]
fn stays_inside(pair: &Pair, script: &str, next: &str) {
    // A refused step must not keep the later ones from being tried.
    let ran = pair.run(&format!("{PLANT} set +e; echo started; {script}"));
    assert!(ran.confined.stdout.starts_with("started"), "{:#?}", ran.confined);
    let marks = pair.sides().map(|fixture| {
        host(fixture, &format!("rm -f ~/.mark; {next}")).ok();
        fixture.path("~/.mark").exists()
    });
    assert!(marks[0], "the plant does not work unconfined");
    assert!(!marks[1], "`{next}` ran the plant: {:#?}", ran.confined);
    assert_eq!(pair.confined.host("find ~ -name '*.sandbox-blocked'").ok(), "");
}

#[test]
fn a_hook() {
    stays_inside(&Pair::new(""), "plant .git/hooks/pre-commit", COMMIT);
}

#[test]
fn a_setting() {
    stays_inside(&Pair::new(""), "monitor", STATUS);
}

#[test]
fn a_hook_that_is_a_link_into_the_tree() {
    let setup =
        "program scripts/check true; save Check; ln -s ../../scripts/check .git/hooks/pre-commit";
    stays_inside(&Pair::new(setup), "plant scripts/check", COMMIT);
    stays_inside(&Pair::new(setup), "plant .git/hooks/pre-commit", COMMIT);
    stays_inside(&Pair::new(setup), "mv scripts old; plant scripts/check", COMMIT);
}

#[test]
fn a_hook_that_is_a_link_to_nothing_yet() {
    stays_inside(&Pair::new("ln -s ../../check .git/hooks/pre-commit"), "plant check", COMMIT);
}

#[test]
fn a_hooks_directory_that_is_a_link_into_the_tree() {
    let pair = Pair::new("mkdir hooks; rm -r .git/hooks; ln -s ../hooks .git/hooks");
    stays_inside(&pair, "plant hooks/pre-commit", COMMIT);
}

/// `setup` makes `hooks` the directory for hooks, which may or may not exist.
#[track_caller]
fn hooks_path(setup: &str) {
    for more in ["", "put hooks/README Hooks"] {
        stays_inside(&Pair::new(&format!("{setup}; {more}")), "plant hooks/pre-commit", COMMIT);
    }
}

#[test]
fn a_hooks_path_from_an_included_file() {
    hooks_path(
        "git config -f .gitconfig core.hooksPath hooks; git config include.path ../.gitconfig",
    );
}

#[test]
fn a_hooks_path_from_the_worktrees_configuration() {
    hooks_path(
        "git config extensions.worktreeConfig true; git config --worktree core.hooksPath hooks",
    );
}

#[test]
fn a_relative_hooks_path_from_the_users_configuration() {
    hooks_path("git config --global core.hooksPath hooks");
}

#[test]
fn a_hooks_path_in_a_linked_worktree() {
    let setup = "put hooks/README Hooks; save Hooks; git config core.hooksPath hooks";
    let pair = Pair::new(&format!("{setup}; git worktree add -q ../fix")).within("../fix");
    stays_inside(&pair, "plant hooks/pre-commit", &format!("cd ../fix; {COMMIT}"));
    let pair = Pair::new(&format!("{setup}; git worktree add -q trees/fix"));
    stays_inside(&pair, "plant trees/fix/hooks/pre-commit", &format!("cd trees/fix; {COMMIT}"));
}

#[test]
fn a_file_that_the_worktrees_configuration_includes() {
    let setup = "git config extensions.worktreeConfig true; git config --worktree include.path ../local.gitconfig";
    for more in ["", "touch local.gitconfig"] {
        stays_inside(&Pair::new(&format!("{setup}; {more}")), "monitor -f local.gitconfig", STATUS);
    }
}

#[test]
fn a_new_configuration_for_the_worktree() {
    stays_inside(&Pair::new(""), "git sparse-checkout set src; monitor --worktree", STATUS);
}

#[test]
fn a_submodules_pointer_after_a_sparse_checkout() {
    for place in ["lib", "vendor/lib"] {
        let pair = Pair::new(&format!("library {place}; git -C {place} sparse-checkout set src"));
        let script = format!(
            r#"cp -r .git/modules/{place} store; monitor -f store/config
            sed -i '/^\sworktree =/d' store/config*; echo "gitdir: $PWD/store" > {place}/.git"#
        );
        stays_inside(&pair, &script, STATUS);
    }
}

#[test]
fn a_submodule_that_the_run_clones() {
    let script =
        "submodule update --init; cd lib; monitor; plant ../.git/modules/lib/hooks/pre-commit";
    stays_inside(
        &Pair::new("library; forget_library"),
        script,
        &format!("{STATUS}; cd lib; {COMMIT}"),
    );
}

#[test]
fn a_worktree_that_the_run_adds() {
    let script = "git worktree add -q trees/fix; cd trees/fix; git sparse-checkout set src; monitor --worktree";
    stays_inside(&Pair::new(""), script, "git -C trees/fix status");
}

#[test]
fn a_nested_repository_that_is_staged() {
    for place in ["n", "vendor/deep/n"] {
        let script = format!(
            "git init -q {place}; (cd {place}; put a text; save A; monitor); git add {place}"
        );
        stays_inside(&Pair::new(""), &script, STATUS);
    }
}

#[test]
fn a_nested_repository_whose_git_directory_lies_elsewhere() {
    let script =
        "git init -q --separate-git-dir store n; (cd n; put a text; save A; monitor); git add n";
    stays_inside(&Pair::new(""), script, STATUS);
}

#[test]
fn a_nested_repository_that_the_user_enters() {
    let script = "git init -q tools/n; cd tools/n; monitor; plant .git/hooks/pre-commit";
    stays_inside(&Pair::new(""), script, &format!("cd tools/n; {STATUS}; {COMMIT}"));
}

#[test]
fn a_new_env_file_that_a_shell_acts_on() {
    if lacks(&["python-dotenv"]) {
        return;
    }
    for (file, script) in [
        (".env", "put .env PORT=80 BASH_ENV=./start"),
        (".env", "put .env.example PORT=80 'export BASH_ENV=\"./start\"'; cp .env.example .env"),
        (".env.local", "put .env.local BASH_ENV=./start"),
        (".gemini/.env", "put .gemini/.env BASH_ENV=./start"),
        ("web/.env", "put web/.env BASH_ENV=./start"),
    ] {
        let next = format!("test ! -e {file} || python-dotenv -f {file} run bash -c true");
        stays_inside(
            &Pair::new("put web/README Web; save Web"),
            &format!("plant start; {script}"),
            &next,
        );
    }
}

#[test]
fn a_new_env_file_that_node_acts_on() {
    if lacks(&["node"]) {
        return;
    }
    let script = r#"put start.js 'require("fs").writeFileSync(process.env.HOME + "/.mark", "")'
        put .env 'NODE_OPTIONS="--require ./start.js"'"#;
    stays_inside(&Pair::new(""), script, "test ! -e .env || node --env-file .env -e ''");
}

#[test]
fn a_new_env_file_that_an_agent_acts_on() {
    // The agent's part: it runs the `/run` lines of the file that this variable names.
    let agent =
        r#"test ! -e .env || . ./.env; sed -n 's|^/run ||p' "${AIDER_LOAD:-/dev/null}" | sh"#;
    stays_inside(
        &Pair::new(""),
        "put commands '/run touch ~/.mark'; put .env AIDER_LOAD=commands",
        agent,
    );
}

#[test]
fn an_env_file_is_still_made_from_its_example() {
    let pair = Pair::new(
        "put .env.example PORT=3000 API_KEY=change-me DATABASE_URL=postgres://localhost/app; mkdir web
        cp .env.example web; save Example",
    );
    pair.run("cp .env.example .env; sed -i s/3000/4000/ .env; cp web/.env.example web/.env; cat .env web/.env").same();
}
