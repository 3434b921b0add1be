//! Further commands on a terminal.

use crate::Live;
use crate::common::terminal::Terminal;
use crate::common::{Fixture, Run, eventually, lacks};

#[test]
fn a_shell_gets_a_terminal_of_its_own_with_job_control() {
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    let mut terminal =
        Terminal::start(&fixture, &["sandbox", "enter", &live.name, "--", "bash", "--norc"]);
    terminal.expect("$ ");
    terminal.resize(30, 100);
    terminal.send(
        "until [ \"$(stty size)\" = '30 100' ]; do sleep 0.02; done; echo si''zed > /dev/tty\n",
    );
    terminal.expect("sized");
    terminal.send("sh -c 'echo be\"\"gun; exec sleep 1000'\n");
    terminal.expect("begun");
    terminal.send("\x1a");
    terminal.expect("Stopped");
    terminal.send("printf '\\033]52;c;eA==\\007'; kill -9 %1\n");
    // `wait` skips a job that bash still takes for stopped, and `exit` is then refused.
    terminal.send("while [ \"$(jobs -s)\" ]; do sleep 0.02; done; echo rea''ped\n");
    terminal.expect("reaped");
    terminal.send("exit 5\n");
    assert_eq!(terminal.wait(), 5);
    assert!(!terminal.screen.contains("\x1b]52"));
}

#[test]
fn in_a_pipeline_on_a_terminal_it_reads_lines_and_takes_ctrl_c() {
    let fixture = Fixture::new();
    let _live = Live::start(&fixture, &[]);
    let script = "trap : INT; sandbox enter -- sh -c 'read a; echo got $a; exec sleep 1000' | cat; echo over";
    let mut terminal = Terminal::start(&fixture, &["sh", "-c", script]);
    terminal.send("line\n");
    terminal.expect("got line");
    terminal.send("\x03");
    terminal.expect("over");
}

#[test]
fn on_a_terminal_what_it_leaves_in_the_background_goes_on() {
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    let server = "(until test -e go; do sleep 0.02; done; rm go) > /dev/null 2>&1 & exit 3";
    live.enter(&format!("echo '#!/bin/sh\n{server}' > /tmp/start; chmod +x /tmp/start")).ok();
    for words in [&["sh", "-c", server][..], &["/tmp/start"]] {
        let words = [&["sandbox", "enter", "--"], words].concat();
        assert_eq!(Terminal::start(&fixture, &words).wait(), 3);
        let go = fixture.write("go", "");
        eventually("the server answers", || !go.exists());
    }
}

#[test]
fn on_a_terminal_it_has_its_signals_statuses_and_explanations() {
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    let tool = fixture.host("mkdir ~/tools; cp /bin/true ~/tools; echo ~/tools/true").ok();
    let polite = "trap 'echo polite; exit' TERM; while :; do sleep 0.02; done";
    for (words, status, said) in [
        (&["--", "sh", "-c", "echo up; kill -USR1 $$"][..], 138, "up"),
        (&["--timeout", "2s", "--", "sh", "-c", polite], 124, "polite"),
        (&["--env", "PATH=/usr/bin", "--", "echo", "--help-me"], 0, "--help-me"),
        (&["--", "nonesuch"], 127, "command not found"),
        (&["--", "./nonesuch"], 127, "cannot run ./nonesuch"),
        (&["--", tool.trim()], 127, "Allow it with `--read"),
    ] {
        let mut terminal = Terminal::start(&fixture, &[&["sandbox", "enter"], words].concat());
        terminal.expect(said);
        assert_eq!(terminal.wait(), status, "{words:?}");
    }
    // A shell with job control leaves the group in which it starts.
    for shell in ["sh -c", "sh -mc"] {
        let script = "trap \"exit 7\" TERM; echo > up; while :; do read line; done";
        let script = format!(
            "rm -f up; (until test -e up; do sleep 0.02; done; kill $$) & \
             exec sandbox enter -- {shell} '{script}'"
        );
        assert_eq!(Terminal::start(&fixture, &["sh", "-c", &script]).wait(), 7, "{shell}");
    }
    assert!(!live.log().contains("lead"));
}

#[test]
fn on_a_terminal_one_that_asks_to_be_traced_goes_on() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let _live = Live::start(&fixture, &[]);
    let code = "import ctypes, os; assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0; \
                os.execlp('sh', 'sh', '-c', 'exit 7')";
    let words = ["sandbox", "enter", "--timeout", "20s", "--", "python3", "-c", code];
    assert_eq!(Terminal::start(&fixture, &words).wait(), 7);
}

#[test]
fn a_pipeline_with_it_can_be_suspended_and_resumed() {
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    let mut terminal = Terminal::start(&fixture, &["env", "PS1=host> ", "bash", "--norc"]);
    terminal.expect("host> ");
    let script =
        "echo $$ > pid; echo be\"\"gun; until test -e go; do sleep 0.02; done; echo ov\"\"er";
    terminal.send(&format!("sandbox enter -- sh -c '{script}' | cat\n"));
    terminal.expect("begun");
    terminal.send("\x1a");
    terminal.expect("Stopped");
    // A shell that is starting a program waits for that in the kernel.
    eventually("it is stopped", || {
        live.enter("grep -q ') [TD]' /proc/$(cat pid)/stat").status == 0
    });
    terminal.send("touch go; fg\n");
    terminal.expect("over");
}

#[test]
fn ctrl_c_stops_the_script_that_started_it() {
    let fixture = Fixture::new();
    let _live = Live::start(&fixture, &[]);
    for launcher in ["env", "sandbox run --", "sandbox enter --"] {
        for output in ["", "> /dev/null"] {
            let script = |handler| {
                let command = format!("{handler}; echo up >&2; while :; do sleep 0.02; done");
                format!("{launcher} sh -c '{command}' {output}; exit 9")
            };
            // One that deals with the key itself does not, if bash hears of the key before the end.
            for (handler, status) in [(":", 130), ("trap \"sleep 0.3; exit 0\" INT", 9)] {
                let mut terminal = Terminal::start(&fixture, &["bash", "-c", &script(handler)]);
                terminal.expect("up");
                terminal.send("\x03");
                assert_eq!(terminal.wait(), status, "{}", script(handler));
            }
        }
        let script = format!("{launcher} sh -c 'exit 130'; exit 9");
        assert_eq!(Terminal::start(&fixture, &["bash", "-c", &script]).wait(), 9);
    }
}

/// Types Ctrl-C on a terminal that is the command's, and not its own.
const HOST_OF_A_TERMINAL: &str = r#"
import os, subprocess, sys
master, slave = os.openpty()
child = subprocess.Popen(sys.argv[1:], stdin=slave, stdout=slave)
os.read(master, 1)
os.write(master, b"\x03")
print(child.wait())
"#;

#[test]
fn ctrl_c_on_another_terminal_spares_the_caller() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut host = fixture.command("setsid");
    host.args(["--wait", "python3", "-c", HOST_OF_A_TERMINAL, "sandbox", "run", "--"]);
    assert_eq!(host.args(["sh", "-c", "echo up; read line"]).outcome().ok(), "130\n");
}
