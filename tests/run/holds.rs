//! `hold` and `mask` while the user, or another run, works in the same project.

use std::time::Duration;

use sandbox_guard::mask::STAND_IN;

use crate::common::{Fixture, Run, SECRET, eventually, is_basic, is_root, lacks, skip};

const SERVER: &str = r#"{"mcpServers": {"a": {"command": "tool"}}}"#;

/// A repository whose branch `other` differs in a held file and in a held directory.
fn project() -> Option<Fixture> {
    if lacks(&["git"]) {
        return None;
    }
    let fixture = Fixture::new();
    fixture.write("~/.gitconfig", "[user]\nname = T\nemail = t@example.com\n");
    let version = "for f in .mcp.json .vscode/tasks.json; do echo $v > $f; done; git add -A; git commit -qm $v";
    let script = format!(
        "git init -qb main; mkdir .vscode; v=one; {version}; git switch -qc other; v=two; {version}; git switch -q main"
    );
    fixture.host(&script).ok();
    Some(fixture)
}

#[test]
fn what_the_user_makes_beside_an_idle_command_stays() {
    // The sandbox is looked at twice a second, and a loaded machine may be late with that.
    for pause in [1300, 4000, 12_000].map(Duration::from_millis) {
        let Some(fixture) = project() else { return };
        let mut shell = fixture.shell(&["--protect", "/mine"]);
        shell.ask("true");
        std::thread::sleep(pause);
        fixture.write(".cursor/mcp.json", SERVER);
        fixture.write("mine", "text");
        fixture.host("git clone -q . clone; git -C clone config alias.s status").ok();
        std::thread::sleep(pause);
        shell.ask("echo planted >> .cursor/mcp.json");
        let ended = shell.finish();
        let state = fixture.host("cat .cursor/mcp.json mine; git -C clone config alias.s").stdout;
        if state == format!("{SERVER}textstatus\n") {
            ended.fails(0, "held back from the host: .cursor/mcp.json. ");
            return;
        }
    }
    panic!("the user's files were moved");
}

#[test]
fn what_an_otherwise_idle_command_makes_does_not() {
    let Some(fixture) = project() else { return };
    fixture.write("old", SERVER);
    let mut shell = fixture.shell(&[]);
    for script in ["echo 'a: 1' > .aider.conf.yml", "mv old opencode.json"] {
        std::thread::sleep(Duration::from_millis(1100));
        shell.ask(script);
    }
    let hosts = || std::fs::read(fixture.path("opencode.json")).unwrap_or_default();
    eventually("the move", || hosts().is_empty());
    assert_eq!(shell.ask("cat .aider.conf.yml opencode.json"), format!("a: 1\n{SERVER}"));
    shell.finish().fails(0, ".aider.conf.yml, opencode.json");
    assert_eq!(fixture.host("git status -s").ok(), "");
}

#[test]
fn a_new_projects_settings_and_hooks_stay_in_sight_and_apply() {
    let Some(fixture) = project() else { return };
    fixture.host("rm -r .git .vscode .mcp.json").ok();
    let mut shell = fixture.shell(&[]);
    shell.ask("git init -q; mkdir .husky; echo check > .husky/pre-commit; git config core.hooksPath .husky");
    let on_host = "cat .husky/pre-commit; git config core.hooksPath";
    eventually("the move", || fixture.host(on_host).stdout.is_empty());
    eventually("the return", || shell.ask(on_host) == "check\n.husky\n");
    shell.ask("git remote add origin ../x.git; git add -A; git commit -qnm first");
    shell.finish().fails(0, "git has the new .husky/pre-commit already");
    fixture.host("git config alias.s status; sandbox review apply").ok();
    let after = fixture.host(&format!("{on_host}; git remote; git s -s")).ok();
    assert_eq!(after, "check\n.husky\norigin\n");
}

#[test]
fn the_host_follows_a_switch_while_the_run_lasts() {
    let Some(fixture) = project() else { return };
    let mut shell = fixture.shell(&[]);
    shell.ask("git switch -q other");
    eventually("the host", || fixture.host("git status -s").ok().is_empty());
    let both = "cat .mcp.json .vscode/tasks.json";
    eventually("the command", || shell.ask(both) == "two\ntwo\n");
    fixture.host("git switch -q main").ok();
    eventually("the way back", || shell.ask(both) == "one\none\n");
    assert_eq!(shell.ask("git status -s"), "");
    shell.finish();
    assert_eq!(fixture.host(&format!("{both}; sandbox review list")).ok(), "one\none\n");
}

#[test]
fn a_change_that_waits_is_not_committed_over_a_newer_file() {
    let Some(fixture) = project() else { return };
    fixture.run(&[], "echo edit | tee .mcp.json .vscode/tasks.json").ok();
    fixture.host("git switch -q other").ok();
    let ran =
        fixture.run(&[], "touch z; git add -A; git commit -qm z; git show --format= --name-only");
    assert_eq!(ran.fails(0, "you have changed").stdout, "z\n");
    assert_eq!(fixture.host("sandbox review diff").stdout.matches("+edit").count(), 2);
}

#[test]
fn two_runs_see_each_others_changes() {
    let Some(fixture) = project() else { return };
    let [mut first, mut second] = [(); 2].map(|()| fixture.shell(&[]));
    second.ask("true");
    first.ask("echo first >> .vscode/tasks.json");
    eventually("the other run", || second.ask("cat .vscode/tasks.json") == "one\nfirst\n");
    first.finish();
    second.ask("echo second >> .vscode/tasks.json");
    second.finish();
    assert_eq!(
        fixture.host("sandbox review apply; cat .vscode/tasks.json").ok(),
        "one\nfirst\nsecond\n"
    );
}

#[test]
fn a_clone_from_an_earlier_run_can_be_removed() {
    let Some(fixture) = project() else { return };
    for script in ["git clone -q . t", "rm -rf t"] {
        assert_eq!(fixture.run(&[], script).fails(0, "").stderr, "");
    }
    assert!(!fixture.path("t").exists());
}

#[test]
fn a_secret_saved_into_a_held_file_is_in_no_copy() {
    let Some(fixture) = project() else { return };
    fixture.write(".envrc", "export PORT=3000\n");
    let mut shell = fixture.shell(&[]);
    shell.ask("true");
    fixture
        .host(&format!("echo export KEY={SECRET} > t; mv t .envrc; echo later > .mcp.json"))
        .ok();
    eventually("the check", || shell.ask("cat .mcp.json") == "later\n");
    assert_eq!(shell.ask(&format!("grep -rls {SECRET} . /dev/sandbox/held")), "");
}

#[test]
fn a_token_in_a_list_of_mcp_servers_is_masked() {
    let Some(fixture) = project() else { return };
    let list = |token| format!(r#"{{"a": {{"command": "npx", "env": {{"API_KEY": "{token}"}}}}}}"#);
    for file in [".mcp.json", ".vscode/mcp.json"] {
        fixture.write(file, list(SECRET));
        assert!(fixture.host("grep -r API_KEY .").ok().contains(SECRET));
        let script = format!("cat {file}; grep -rs {SECRET} . /dev/sandbox; : > {file}");
        assert_eq!(fixture.run(&[], &script).denied().stdout, list("masked-by-sandbox"));
        let real = fixture.run(&["--mask", &format!("!/{file}")], &format!("cat {file}"));
        assert_eq!(real.ok(), list(SECRET));
    }
}

#[test]
fn what_a_running_git_cannot_replace_is_told_after_any_number_of_checks() {
    let Some(fixture) = project() else { return };
    let mut shell = fixture.shell(&[]);
    // This git has opened its trace, and waits in the hook.
    shell.ask("mkfifo /tmp/go; mkdir /tmp/hooks; printf '#!/bin/sh\\necho > /tmp/in; cat /tmp/go' > /tmp/hooks/pre-rebase");
    shell.ask("chmod +x /tmp/hooks/*; mkfifo /tmp/in; git -c core.hooksPath=/tmp/hooks rebase other & cat /tmp/in");
    shell.ask("git config pull.rebase true");
    eventually("a check", || fixture.host("git config pull.rebase").stdout == "true\n");
    shell.ask("echo > /tmp/go; wait");
    assert!(
        shell
            .finish()
            .stderr
            .lines()
            .any(|it| it.starts_with("sandbox:") && it.contains(".mcp.json"))
    );
}

#[test]
fn a_new_file_that_is_held_and_could_be_masked_lasts_inside() {
    let Some(fixture) = project() else { return };
    fixture.host("git rm -q .mcp.json; git commit -qm none").ok();
    let both = "cat .envrc .mcp.json";
    fixture.run(&[], &format!("echo use nix > .envrc; echo '{}' > .mcp.json", SERVER.trim())).ok();
    assert_eq!(fixture.run(&[], both).ok(), format!("use nix\n{}\n", SERVER.trim()));
    assert_eq!(fixture.host(both).stdout, "");
}

#[test]
fn a_secret_saved_into_a_new_held_directory_is_masked() {
    let Some(fixture) = project() else { return };
    let mut shell = fixture.shell(&[]);
    shell.ask(&format!("mkdir .cursor; echo '{SERVER}' > .cursor/mcp.json"));
    eventually("the move", || !fixture.path(".cursor/mcp.json").exists());
    fixture.write(".cursor/mcp.json", format!(r#"{{"env": {{"API_KEY": "{SECRET}"}}}}"#));
    fixture.host("git config user.name Later").ok();
    eventually("a check", || shell.ask("git config user.name") == "Later\n");
    eventually("the mask", || !shell.ask("cat .cursor/mcp.json; echo").contains(SECRET));
    shell.finish();
}

#[test]
fn a_mask_follows_each_kind_of_save() {
    let Some(fixture) = project() else { return };
    fixture.write(".env", format!("KEY={SECRET}\nPORT=0\n"));
    let mut shell = fixture.shell(&[]);
    shell.ask("true");
    for (port, save) in
        ["cat new > .env", "mv new .env", "mv .env .env~; cp new .env"].iter().enumerate()
    {
        fixture.write("new", format!("KEY={SECRET}\nPORT=1{port}\n"));
        fixture.host(save).ok();
        eventually(save, || shell.ask("cat .env") == format!("KEY={STAND_IN}\nPORT=1{port}\n"));
    }
}

#[test]
fn ignoring_a_directory_does_not_unmask_it() {
    let Some(fixture) = project() else { return };
    fixture.write("apps/web/.env", format!("KEY={SECRET}\n"));
    fixture
        .run(
            &[],
            &format!(
                "echo apps > .gitignore; printf 'KEY=%s\\n' a {SECRET} > apps/web/.env.example"
            ),
        )
        .ok();
    assert_eq!(fixture.run(&[], "cat apps/web/.env").ok(), format!("KEY={STAND_IN}\n"));
}

#[test]
fn discarding_keeps_what_was_taken_from_the_users_tree() {
    let Some(fixture) = project() else { return };
    let mut shell = fixture.shell(&[]);
    shell.ask("echo planted > .vscode/tasks.json; while sleep 0.05; do :; done &\ntrue");
    for name in [".cursor/mcp.json", "opencode.json"] {
        fixture.write(name, r#"{"mcpServers": {"mine": {"command": "mine"}}}"#);
    }
    if is_basic() {
        // The broker knows that the command did not make them.
        assert!(!shell.finish().fails(0, "tasks.json").stderr.contains("mcp.json"));
        return assert!(fixture.read(".cursor/mcp.json") == fixture.read("opencode.json"));
    }
    shell.finish().fails(0, ".cursor/mcp.json");
    fixture.host("sandbox review discard").fails(0, "may be yours");
    let kept = "cd ~/.local/state/sandbox/kept/*; grep -rl -e mine -e planted | sort";
    assert_eq!(fixture.host(kept).ok(), ".cursor/mcp.json\nopencode.json\n");
}

#[test]
fn a_secret_that_the_user_saves_into_a_tracked_file_is_closed() {
    let Some(fixture) = project() else { return };
    fixture.host("echo PORT=1 > .env; git add -f .env; git commit -qm env").ok();
    let mut shell = fixture.shell(&[]);
    assert_eq!(shell.ask("cat .env"), "PORT=1\n");
    // The first saves may come before the sandbox is known to be idle.
    eventually("the cover", || {
        fixture.host(&format!("sleep 1.2; echo KEY={SECRET} > new; mv new .env; sleep 1.5")).ok();
        !shell.ask("cat .env").contains(SECRET)
    });
}

#[test]
fn a_file_made_through_the_rpc_is_not_taken_for_the_users() {
    let Some(fixture) = project().filter(|_| !lacks(&["python3"])) else { return };
    // The supervisor does the writing, so the sandbox looks idle.
    let script = r#"import json, os, socket, sys, time
rpc = socket.socket(socket.AF_UNIX); rpc.connect(os.environ["SANDBOX_RPC_SOCKET"]); time.sleep(1.6)
params = {"path": "draft", "content": sys.argv[1]}
rpc.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "fs.write", "params": params}).encode() + b"\n")
rpc.recv(999); os.rename("draft", "opencode.json"); time.sleep(1.6)"#;
    let ran = fixture.sandbox(&["run", "--", "python3", "-c", script, SERVER]).outcome();
    ran.fails(0, "held back from the host: opencode.json");
}

#[test]
fn a_tracked_secret_with_a_filter_of_its_own_is_hidden_and_never_staged() {
    let Some(fixture) = project() else { return };
    let setup = format!(
        "git config filter.crypt.clean 'tr a-z b-za'; echo '.env filter=crypt' > .gitattributes
        echo KEY={SECRET} > .env; git add -f .env .gitattributes; git commit -qm env"
    );
    fixture.host(&setup).ok();
    let staged = fixture.host("git rev-parse :.env").ok();
    fixture.run(&[], "cat .env").denied();
    fixture.run(&[], "git add --renormalize .env; git add -A");
    assert_eq!(fixture.host("git rev-parse :.env").ok(), staged);
}

#[test]
fn vim_can_remove_its_swap_file() {
    let Some(fixture) = project().filter(|_| !lacks(&["vim"])) else { return };
    fixture.write(".env", format!("KEY={SECRET}\n"));
    let script = "vim -T dumb -c 'normal oA=1' -c preserve -c 'sleep 1200m' -c '!ls .env.swp > seen' -c q! .env";
    fixture.run(&[], &format!("{script} < /dev/null"));
    assert_eq!(fixture.read("seen"), ".env.swp\n");
    assert!(!fixture.path(".env.swp").exists());
}

#[test]
fn a_held_directory_of_another_group_can_be_changed() {
    let Some(fixture) = project() else { return };
    if !is_root() {
        return skip("only root can give files to a group of its choice");
    }
    fixture.write(".vscode/deep/a.json", "old");
    fixture.write(".vscode/.env", format!("KEY={SECRET}"));
    std::process::Command::new("chgrp")
        .args(["-R", "61299"])
        .arg(&fixture.workspace)
        .outcome()
        .ok();
    let script = "echo new | tee .vscode/deep/a.json .vscode/deep/b.json && git switch -q other && cat .vscode/.env";
    let ran = fixture
        .run(&[], script)
        .fails(0, "held back from the host: .vscode/deep/a.json, .vscode/deep/b.json. ");
    assert!(!ran.stdout.contains(SECRET));
    assert_eq!(fixture.host("cat .vscode/tasks.json .vscode/deep/*").ok(), "two\nold");
}

#[test]
fn a_worktree_of_an_agent_reaches_the_host_although_its_settings_are_held() {
    let Some(fixture) = project() else { return };
    let script = "git worktree add -q .claude/worktrees/a && echo work > .claude/worktrees/a/new";
    fixture.run(&[], script).ok();
    assert_eq!(fixture.read(".claude/worktrees/a/new"), "work\n");
}
