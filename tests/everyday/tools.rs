//! The project's tools, installed in the home directory, work with no policy of the user's.

use std::process::Command;

use crate::common::{Fixture, Outcome, Run, SECRET, lacks};
use crate::pair::{Pair, host};

/// Runs `command` unconfined in one project and confined in the other, and compares.
#[track_caller]
fn same(pair: &Pair, before: &str, command: &str) -> Outcome {
    let plain = host(&pair.plain, &format!("{before}\n{command}")).ok();
    let confined = host(&pair.confined, &format!("{before}\nsandbox run -- {command}"));
    assert_eq!((confined.status, &confined.stdout), (0, &plain), "{}", confined.stderr);
    confined
}

fn install_rust(fixture: &Fixture) {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).outcome().ok();
    let script = r#"cp -al bin lib "$0" 2> /dev/null || cp -a --remove-destination bin lib "$0""#;
    let mut copy = Command::new("sh");
    copy.args(["-c", script]).arg(fixture.mkdir("~/rust")).current_dir(sysroot.trim());
    copy.outcome().ok();
}

#[test]
fn an_agent_and_a_shell_build_a_cargo_project() {
    if lacks(&["cc"]) {
        return;
    }
    let pair = Pair::new(
        r#"put Cargo.toml '[package]' 'name = "app"' 'edition = "2021"'
        put src/main.rs 'fn main() { println!("built") }'
        put ~/.cargo/config.toml '# Mine' 'term.quiet = true' 'http.proxy = "127.0.0.1:9"'
        program ~/.local/bin/claude 'cargo run'"#,
    );
    pair.sides().into_iter().for_each(install_rust);
    for command in ["claude", "bash --norc -i <<< 'cargo run'"] {
        let ran = same(&pair, "PATH=~/.local/bin:~/rust/bin:$PATH", command);
        assert_eq!(ran.stdout, "built\n");
        assert!(ran.stderr.contains("toolchains: `rust` for Cargo.toml\n"), "{}", ran.stderr);
    }
}

#[test]
fn a_commit_runs_the_hooks_that_pre_commit_installed_outside() {
    if lacks(&["pre-commit"]) {
        return;
    }
    // The check tells which pre-commit runs it, since the hook would fall back on the system's.
    let pair = Pair::new(
        r#"git init -q ~/checks; cd ~/checks
        program check 'grep -aq pipx/venvs /proc/$PPID/cmdline && echo checked >> log'
        put .pre-commit-hooks.yaml '- { id: check, name: check, entry: check, language: script }'
        save Check; rev=$(git rev-parse HEAD); cd ~/project
        put .pre-commit-config.yaml "repos: [{ repo: $HOME/checks, rev: $rev, hooks: [id: check] }]"
        save Checks
        venv=~/.local/share/pipx/venvs/pre-commit
        /usr/bin/python3 -m venv --without-pip --system-site-packages $venv
        put $venv/bin/pre-commit \#!$venv/bin/python 'from pre_commit.main import main; main()'
        chmod +x $venv/bin/pre-commit; $venv/bin/pre-commit install --install-hooks
        rm -rf ~/checks; put ~/.cache/pre-commit/patch1 $SECRET"#,
    );
    same(&pair, "put a text; git add a; echo unstaged >> README.md", "git commit -qm A");
    assert_eq!(pair.user("cat log; git log -1 --format=%s"), "checked\nA\n");
    assert!(pair.confined.read("README.md").ends_with("unstaged\n"));

    let stash = format!("cat {}", pair.confined.path("~/.cache/pre-commit/patch1").display());
    assert!(pair.confined.host(&stash).ok().contains(SECRET));
    pair.confined.run(&["-p", "pre-commit"], &stash).denied();
}

#[test]
fn npm_has_its_scopes_and_authorities_but_no_token_and_our_proxy() {
    if lacks(&["node", "npm"]) {
        return;
    }
    let pair = Pair::new(
        r#"put ~/company/ca.pem authority
        put ~/.npmrc @auth0:registry=https://npm.test/ "cafile=$HOME/company/ca.pem" \
            https-proxy=http://company.test:3128 //npm.test/:_authToken=$SECRET
        put ~/.yarnrc.yml 'npmAuthToken: >-' "  $SECRET" 'nodeLinker: pnp'"#,
    )
    .flags(&["-p", "node", "--allow-host", "npm.test"]);
    let script = r#"npm config get @auth0:registry; cat "$(npm config get cafile)""#;
    assert_eq!(pair.run(script).same(), "https://npm.test/\nauthority\n");

    let ran = pair.run("cat ~/.npmrc ~/.yarnrc.yml; npm config get https-proxy");
    assert_eq!(ran.plain.stdout.matches(SECRET).count(), 2);
    assert!(ran.plain.stdout.ends_with("company.test:3128\n"));
    let seen = ran.confined.ok();
    assert!(!seen.contains(SECRET) && seen.ends_with("nodeLinker: pnp\nnull\n"), "{seen}");
}
