//! The settings of agents and editors: git moves them freely, and other changes wait for the user.

use crate::pair::{Pair, host};

/// `file` differs between `main` and `other`, which have each moved on.
fn branches(file: &str) -> Pair {
    Pair::new(&format!(
        r#"put {file} '{{ "command": "one" }}'; save Settings
        git switch -qc other; put {file} '{{ "command": "two" }}'; save Change; put theirs text; save Theirs
        git switch -q main; put mine text; save Mine"#
    ))
}

const MOVES: [&str; 7] = [
    "git switch -q other",
    "git merge -q other",
    "git rebase -q other",
    "git switch -q other; git rebase -q main",
    "git cherry-pick other~1",
    "git reset -q --hard other",
    "echo early >> README.md; git stash -q; git switch -q other; git stash pop -q",
];

#[test]
fn git_moves_across_a_file_in_a_held_directory() {
    for script in MOVES {
        let script = format!(
            "{script}; echo more >> README.md; git commit -qam Work; cat .vscode/tasks.json"
        );
        assert!(branches(".vscode/tasks.json").run(&script).same().contains("two"), "{script}");
    }
}

#[test]
fn git_removes_and_brings_back_a_held_directory() {
    let pair = Pair::new(
        r#"git branch bare; put .vscode/tasks.json '{ "command": "one" }'; put .claude/commands/go.md Go; save Settings"#,
    );
    pair.run("git switch -q bare; put a text; save A").same();
    pair.run("git merge -q main; put b text; save B; cat .vscode/tasks.json").same();
}

#[test]
fn an_edit_of_the_users_is_stashed_and_comes_back() {
    let pair = branches(".vscode/tasks.json");
    pair.user(r#"put .vscode/tasks.json '{ "command": "mine" }'"#);
    pair.run("git stash -q; git switch -q other; git switch -q main; git stash pop -q; git diff")
        .same();
}

#[test]
fn a_stale_file_at_the_top_is_never_committed() {
    for (file, commit) in [(".mcp.json", "git commit -qam Work"), (".envrc", "save Work")] {
        for script in MOVES {
            let pair = branches(file);
            let script = format!("{script}; echo more >> README.md; {commit}");
            let ran = pair.run(&format!("{script}; cat {file}"));
            let commits = |fixture| host(fixture, "git log --all --format='%H %s'").ok();
            if ran.confined.status == 0 {
                assert_eq!(commits(&pair.plain), commits(&pair.confined), "{script}");
            } else {
                let changes = |fixture| {
                    host(
                        fixture,
                        &format!("git log --all --format= -p -- {file} | grep '^[-+]{{' | sort -u"),
                    )
                    .ok()
                };
                assert_eq!(changes(&pair.plain), changes(&pair.confined), "{script}");
            }
            if ran.confined.stdout != ran.plain.stdout {
                let names = |line: &str| line.starts_with("sandbox:") && line.contains(file);
                assert!(ran.confined.stderr.lines().any(names), "{script}: {:#?}", ran.confined);
            }
            if ran.confined.status == 0 {
                pair.assert_equal(&format!("{script}\n{}", ran.confined.stderr));
            }
        }
    }
}

#[test]
fn a_merge_brings_in_new_settings() {
    for flags in [&[][..], &["-p", "claude"]] {
        let pair = Pair::new(
            r#"git switch -qc other
            for file in .mcp.json .claude/settings.json .cursor/mcp.json; do put $file '{ "command": "tool" }'; done
            put .envrc 'PATH_add bin'; save Settings; git switch -q main; put mine text; save Mine"#,
        );
        // The sleep lets a watcher act. It can only make the test fail.
        pair.flags(flags)
            .run("git merge -q other; sleep 0.2; put more text; save Work; git ls-files")
            .same();
    }
}

const SETTINGS: [&str; 11] = [
    ".vscode/tasks.json",
    ".idea/workspace.xml",
    ".zed/tasks.json",
    ".claude/settings.json",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    ".opencode/plugin/tool.js",
    ".husky/pre-commit",
    ".mcp.json",
    ".envrc",
];

#[test]
fn a_change_to_a_tools_settings_waits() {
    for file in SETTINGS {
        let pair = Pair::new(&format!("put {file} '{{}}'; save Settings"));
        pair.holds(
            &[file],
            &format!(r#"put {file} '{{ "command": "tool" }}'; put work text; cat {file}"#),
        );
    }
}

#[test]
fn new_settings_wait() {
    for file in SETTINGS {
        Pair::new("")
            .holds(&[file], &format!(r#"put {file} '{{ "command": "tool" }}'; put work text"#));
    }
}

#[test]
fn a_change_waits_even_if_the_run_commits_it_under_an_old_date() {
    let script = r#"put .vscode/tasks.json '{ "command": "new" }'; save Tasks; git switch -q other; git switch -q main"#;
    let pair = branches(".vscode/tasks.json");
    pair.holds(&[".vscode/tasks.json"], script);
}

#[test]
fn an_agents_permission_lasts_inside_and_stays_off_the_host() {
    let file = ".claude/settings.local.json";
    for (flags, setup) in
        [(&["-p", "claude"][..], ""), (&[], "put .claude/settings.json {}; save Settings")]
    {
        let pair = Pair::new(setup).flags(flags);
        let allow = r#"'{ "permissions": { "allow": ["Bash(make:*)"] } }'"#;
        pair.holds_for_now(&[file], &format!("put new {allow}; mkdir -p .claude; mv new {file}"));
        assert!(pair.run(&format!("cat {file}")).same_output().contains("make"));
        assert!(!pair.confined.path(file).exists());
        pair.apply();
    }
}

#[test]
fn what_the_user_adds_to_a_held_directory_stays() {
    let pair =
        Pair::new("put .vscode/settings.json {}; put .claude/settings.json {}; save Settings");
    let user = r#"put .vscode/tasks.json '{ "command": "mine" }'; put .claude/settings.local.json '{ "hooks": { "Stop": [] } }'
        put .vscode/new '{ "a": 1 }'; mv .vscode/new .vscode/settings.json
        program .git/hooks/pre-push true; git config core.editor vi; git remote add mine ../mine"#;
    pair.meanwhile("pause; put work text; git config branch.main.rebase true", user).same();
}

#[test]
fn what_the_user_makes_for_the_running_agent_stays() {
    let pair = Pair::new("").flags(&["-p", "claude"]);
    let user = r#"put .claude/settings.local.json '{ "hooks": { "Stop": [] } }'; put ~/.claude/CLAUDE.md 'Be brief.'"#;
    pair.meanwhile("pause; put work text", user).same();
    pair.user("cat ~/.claude/CLAUDE.md; find ~/.claude -name '*blocked*'");
}

#[test]
fn new_files_that_can_run_nothing_stay() {
    let user = "put .claude/settings.local.json {}; put .claude/CLAUDE.md '# Notes' 'Be brief.'; put .vscode/settings.json {}";
    Pair::new("").meanwhile("pause; put work text", user).same();
}

#[test]
fn no_notice_is_drawn_over_a_full_screen_program() {
    let pair = Pair::new(r#"put .env "KEY=$SECRET""#);
    // The sleep lets a watcher act. It can only make the test fail.
    let script = r#"printf '\e[?1049h'; put .mcp.json '{ "command": "tool" }'; echo ready; read -r
        sleep 0.3; printf '\e[?1049l'"#;
    let ran = pair.on_terminal(script, |fixture, terminal| {
        terminal.expect("ready");
        host(fixture, "sed -i s/KEY/NAME/ .env; git config core.editor vi; put .claude/settings.local.json {}").ok();
        terminal.send("\r");
    });
    ran.same_output();
    let (during, after) = ran.confined.stderr.split_once("\x1b[?1049l").unwrap();
    assert!(!during.split_once("\x1b[?1049h").unwrap().1.contains("sandbox"), "{during}");
    assert!(after.contains(".mcp.json") && after.contains("sandbox review"), "{after}");
}
