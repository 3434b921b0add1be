//! Questions during `sandbox run`, which the command can neither answer nor draw over.

use crate::common::terminal::Terminal;
use crate::common::{Fixture, Run, eventually};
use crate::json_lines;

const CONFIRM: &str = "extends = ['brokered']\n[rpc]\nconfirm = ['write', 'delete']\n";

fn start(fixture: &Fixture, script: &str) -> Terminal {
    let policy = fixture.policy(CONFIRM);
    let flags = ["-p", &policy, "--audit-log", "../log", "--write", "../../outside"];
    let words = [&["sandbox", "run"], &flags[..], &["--", "sh", "-c", script]].concat();
    Terminal::start(fixture, &words)
}

#[test]
fn the_user_answers_whatever_the_command_passes() {
    let fixture = Fixture::new();
    let script = "for name in no yes always more; do sandbox fs -y write $name x; done
        sandbox fs -y delete yes; echo status $?; read line; echo got $line";
    let mut terminal = start(&fixture, script);
    for (question, answer) in [
        ("create 'no'", "n"),
        ("create 'yes'", "y"),
        ("create 'always'", "a"),
        ("delete 'yes'", ""),
    ] {
        terminal.expect(question);
        terminal.expect("[N]o");
        terminal.send(&format!("{answer}\r"));
    }
    terminal.expect("status 3");
    terminal.send("keys\r");
    terminal.expect("got keys");
    assert_eq!(terminal.wait(), 0);
    assert_eq!(fixture.host("echo *").ok(), "always more yes\n");
    let approved =
        json_lines(&fixture.read("~/log")).into_iter().map(|it| it["approved"].to_string());
    assert_eq!(Vec::from_iter(approved).join(" "), "null false true true true false null");
}

#[test]
fn the_command_is_cut_off_while_the_question_is_open() {
    let fixture = Fixture::new();
    let script = r#"sandbox fs -y write "$(printf 'a\033[2Kb')" x &
        until [ -e ../../outside/go ]; do sleep 0.01; done
        echo y > /dev/tty; echo forged; touch ../../outside/drawn; wait $!"#;
    let mut terminal = start(&fixture, script);
    terminal.expect(r"create 'a\u{1b}[2Kb'");
    terminal.expect("[N]o");
    fixture.write(fixture.outside.join("go"), "");
    eventually("the command has drawn", || fixture.outside.join("drawn").exists());
    terminal.send("not now\r");
    terminal.expect("not now");
    terminal.expect("forged");
    assert_eq!(terminal.wait(), 3);
    assert!(!terminal.screen.contains("\x1b[2K"));
    assert_eq!(fixture.host("ls -A").ok(), "");
}

#[test]
fn an_open_question_ends_with_the_command() {
    let fixture = Fixture::new();
    let script = "sandbox fs -y write a x & until [ -e ../../outside/go ]; do sleep 0.01; done";
    let mut terminal = start(&fixture, script);
    terminal.expect("[N]o");
    fixture.write(fixture.outside.join("go"), "");
    assert_eq!(terminal.wait(), 0);
    let modes = rustix::termios::tcgetattr(&terminal.slave).unwrap();
    assert!(modes.local_modes.contains(rustix::termios::LocalModes::ISIG));
    assert_eq!(json_lines(&fixture.read("~/log"))[1]["approved"], false);

    let dialog =
        "confirm_command = ['sh', '-c', 'echo $$ > ~/pid; mv ~/pid ~/project; exec sleep 600']";
    let policy = fixture.policy(&format!("{CONFIRM}{dialog}"));
    fixture
        .run(&["-p", &policy], "sandbox fs -y write a x & until [ -e pid ]; do sleep 0.01; done")
        .ok();
    assert!(!std::path::Path::new("/proc").join(fixture.read("pid").trim()).exists());
    assert!(!fixture.path("a").exists());
}

#[test]
fn with_nobody_to_ask_the_answer_is_no() {
    let fixture = Fixture::new();
    let mut command = fixture.command("setsid");
    command.args(["--wait", "sandbox", "run", "-p", &fixture.policy(CONFIRM), "--"]);
    command.args(["sandbox", "fs", "-y", "write", "a", "x"]).outcome_with("y\n").fails(3, "nobody");
    assert!(!fixture.path("a").exists());
}

#[test]
fn confirm_command_runs_outside_with_ordinary_signals() {
    let fixture = Fixture::new();
    let dialog = r#"confirm_command = ['awk', 'BEGIN { while (getline < "/proc/self/status") if (/SigBlk/) exit $2 !~ /^0+$/; exit 1 }']"#;
    let policy = fixture.policy(&format!("{CONFIRM}{dialog}"));
    assert_eq!(fixture.run(&["-p", &policy], "sandbox fs -y write a x").stderr, "");
    assert_eq!(fixture.read("a"), "x");
}

#[test]
fn confirm_without_brokering_draws_a_warning() {
    let fixture = Fixture::new();
    let policy = fixture.policy("rpc.confirm = ['all']");
    fixture.run(&["-p", &policy], "true").fails(0, "directly");
    assert_eq!(fixture.run(&["-p", "brokered", "-p", &policy], "true").stderr, "");
}

#[test]
fn without_its_flag_the_client_asks_for_itself() {
    let fixture = Fixture::new();
    let mut terminal = start(&fixture, "sandbox fs mkdir no; sandbox fs mkdir yes");
    for (question, keys) in [("mkdir 'no'", "n\r"), ("mkdir 'yes'", "y\r")] {
        terminal.expect(question);
        terminal.expect("[N]o");
        terminal.send(keys);
    }
    assert_eq!(terminal.wait(), 0);
    assert_eq!(fixture.host("ls -A").ok(), "yes\n");
}
