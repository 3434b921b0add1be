//! Programs that draw on a terminal, or make their own.

use crate::common::lacks;
use crate::pair::Pair;

#[test]
fn script_gives_a_program_a_terminal() {
    if lacks(&["script"]) {
        return;
    }
    let script = "script -qec 'test -t 1 && stty rows 30 cols 100 && stty size && git -P log --oneline' /dev/null";
    assert!(Pair::new("").run(script).same().contains("30 100"));
}

#[test]
fn tmux_runs_a_shell_that_is_typed_into() {
    if lacks(&["tmux"]) {
        return;
    }
    let script = r#"socket=$(mktemp -d)/tmux; tmux() { command tmux -S "$socket" "$@"; }
        trap 'tmux kill-server' EXIT
        tmux new-session -d -x 90 -y 20 sh; tmux send-keys 'stty size | tee size' Enter
        shown() { tmux capture-pane -p | grep -o '[0-9]* 90$'; }; await shown; await test -s size"#;
    assert!(Pair::new("").run(script).same().ends_with(" 90\n"));
}

#[test]
fn vim_edits_a_file_and_a_commit_message() {
    if lacks(&["vim"]) {
        return;
    }
    let pair = Pair::new("");
    let script = "vim -u NONE README.md; GIT_EDITOR='vim -u NONE' git commit -a";
    let ran = pair.on_terminal(script, |_, terminal| {
        terminal.expect("# Project");
        terminal.send("oMore.\x1b:wq\r");
        terminal.expect("Please enter the commit message");
        terminal.send("iSay more\x1b:wq\r");
    });
    ran.same();
    assert_eq!(pair.user("git log -1 --format=%s; tail -1 README.md"), "Say more\nMore.\n");
}

#[test]
fn node_takes_the_terminal_and_gives_it_back() {
    if lacks(&["node"]) {
        return;
    }
    let script =
        "node -e 'process.stdin.setRawMode(true); console.log(process.stdin.isRaw + \"!\")'";
    Pair::new("").on_terminal(script, |_, terminal| terminal.expect("true!")).same();
}

#[test]
fn git_pages_through_less() {
    if lacks(&["less"]) {
        return;
    }
    let pair = Pair::new("seq -f 'line %g.' 200 > long; save Long");
    let ran = pair.on_terminal("git show", |_, terminal| {
        terminal.expect("line 5.");
        terminal.send("G");
        terminal.expect("line 200.");
        terminal.expect("(END)");
        terminal.send("q");
    });
    ran.same();
}

#[test]
fn git_stages_the_hunks_that_the_user_picks() {
    let pair = Pair::new("seq 30 > list; save List; sed -i 's/^2$/two/; s/^29$/late/' list");
    let ran = pair.on_terminal("git add -p; git commit -qm Part", |_, terminal| {
        for answer in ["y\r", "n\r"] {
            terminal.expect("Stage this hunk");
            terminal.send(answer);
        }
    });
    ran.same();
    assert_eq!(pair.user("git show HEAD:list | grep '[a-z]'"), "two\n");
}
