//! The private terminal behaves like the real one, and gives no way into it.

use rustix::termios::{LocalModes, tcgetattr};

use crate::common::terminal::Terminal;
use crate::common::{Fixture, eventually, lacks};
use crate::python;

/// An interactive, unconfined bash at its prompt.
fn bash(fixture: &Fixture) -> Terminal {
    let mut terminal = Terminal::start(fixture, &["env", "PS1=host> ", "bash", "--norc", "-b"]);
    terminal.expect("host> ");
    terminal
}

#[test]
fn job_control_works_inside() {
    if lacks(&["bash"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut terminal = bash(&fixture);
    terminal.send("sandbox run --env 'PS1=in''side> ' -- bash --norc\n");
    terminal.expect("inside> ");
    // It starts no program: a shell whose child is stopped within vfork never stops itself.
    terminal
        .send("sh -c 'trap \"echo con\"\"tinued\" CONT; echo sta''rted; while :; do :; done'\n");
    terminal.expect("started");
    terminal.send("\x1a");
    terminal.expect("Stopped");
    terminal.expect("inside> ");
    terminal.send("fg\n");
    terminal.expect("continued");
    terminal.send("\x03");
    terminal.expect("inside> ");
    terminal.send("exit 5\n");
    terminal.expect("host> ");
    terminal.send("echo status $?\n");
    terminal.expect("status 5");
}

#[test]
fn the_whole_run_can_be_suspended_resumed_and_interrupted() {
    if lacks(&["bash"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut terminal = bash(&fixture);
    terminal
        .send("sandbox run -- sh -c 'echo sta''rted; while read line; do echo got $line; done'\n");
    terminal.expect("started");
    terminal.send("\x1a");
    terminal.expect("Stopped");
    terminal.expect("host> ");
    terminal.send("bg\n");
    terminal.expect("&");
    terminal.send("fg\n");
    terminal.expect("done'");
    terminal.send("this\n");
    terminal.expect("got this");
    terminal.send("\x03");
    terminal.expect("host> ");
    terminal.send("echo status $?\n");
    terminal.expect("status 130");
}

#[test]
fn the_size_follows_the_real_terminal() {
    let fixture = Fixture::new();
    let script = "trap 'stty size' WINCH; stty size; while :; do sleep 0.1; done";
    let mut terminal = Terminal::start(&fixture, &["sandbox", "run", "--", "sh", "-c", script]);
    terminal.expect("24 80");
    terminal.resize(50, 132);
    terminal.expect("50 132");
}

#[test]
fn modes_are_restored_and_output_is_not_lost() {
    let fixture = Fixture::new();
    let mut terminal = Terminal::start(
        &fixture,
        &["sandbox", "run", "--", "sh", "-c", "seq 20000; stty raw -echo; kill -KILL $$"],
    );
    assert_eq!(terminal.wait(), 137);
    assert!(terminal.screen.contains("19999\r\n20000\r\nsandbox: status 137;"));
    assert!(
        tcgetattr(&terminal.slave)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO)
    );
}

#[test]
fn keys_typed_ahead_arrive_with_their_end_of_file() {
    let fixture = Fixture::new();
    let mut terminal =
        Terminal::start(&fixture, &["sh", "-c", "read go; exec sandbox run -- wc -c"]);
    terminal.send("go\nabc\n\x04");
    terminal.expect("4\r\n");
    assert_eq!(terminal.wait(), 0);
}

#[test]
fn a_pipeline_keeps_the_keyboard_until_the_command_reads() {
    if lacks(&["bash"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut terminal = bash(&fixture);
    terminal.send("sandbox run -- yes | { read y; echo pag''er; read key < /dev/tty; echo pager got $key; }\n");
    terminal.expect("pager");
    terminal.send("q\n");
    terminal.expect("pager got q");
    terminal.expect("host> ");
    terminal.send("sandbox run -- sh -c 'echo ask''ing; read key; echo command got $key' | cat\n");
    terminal.expect("asking");
    terminal.send("k\n");
    terminal.expect("command got k");
}

#[test]
fn a_background_run_does_not_take_the_terminal() {
    if lacks(&["bash"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut terminal = bash(&fixture);
    terminal.send("sandbox run -- sh -c 'echo ru''nning; read key; echo got $key' &\n");
    terminal.expect("running");
    terminal.expect("Stopped");
    terminal.send("fg\n");
    terminal.expect("fg");
    terminal.expect("$key'");
    terminal.send("k\n");
    terminal.expect("got k");
}

#[test]
fn a_hang_up_ends_the_run() {
    let fixture = Fixture::new();
    let script = "trap 'touch hung-up; exit' HUP; echo started; while :; do sleep 0.1; done";
    let mut terminal = Terminal::start(&fixture, &["sandbox", "run", "--", "sh", "-c", script]);
    terminal.expect("started");
    terminal.master = std::fs::File::open("/dev/null").unwrap();
    eventually("the run ends", || terminal.child.try_wait().unwrap().is_some());
    assert!(fixture.path("hung-up").exists());
}

#[test]
fn nothing_can_be_typed_into_the_terminal() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let typed = |wrapper: &str, request: &str| {
        let probe = python(&format!("call('ioctl', 0, ctypes.c_ulong({request}), b'\\n')"));
        let mut terminal = Terminal::start(&fixture, &["sh", "-c", &format!("{wrapper} {probe}")]);
        terminal.wait();
        (rustix::io::ioctl_fionread(&terminal.slave).unwrap(), terminal.screen.clone())
    };
    let (queued, screen) = typed("", "0x5412");
    // A kernel without legacy TIOCSTI answers EIO, so EPERM below is still the filter's doing.
    assert!(queued == 1 || screen.contains("Errno 5"), "{screen}");
    for request in ["0x5412", "0x5412 | 1 << 32", "0x541c"] {
        let (queued, screen) = typed("sandbox run --", request);
        assert!(queued == 0 && screen.contains("[Errno 1]"), "{screen}");
    }
}

#[test]
fn the_clipboard_is_out_of_reach() {
    let fixture = Fixture::new();
    let screen = |wrapper: &[&str]| {
        let mut terminal = Terminal::start(
            &fixture,
            &[wrapper, &["printf", r"a\033]52;c;aGk=\007\033[1mb"]].concat(),
        );
        terminal.wait();
        terminal.screen.clone()
    };
    assert!(screen(&[]).contains("]52;"));
    assert!(screen(&["sandbox", "run", "--"]).ends_with("a\x1b[1mb"));
}

#[test]
fn the_terminal_cannot_be_made_to_kill_init() {
    if lacks(&["python3"]) {
        return;
    }
    let probe = python(
        "
import contextlib, fcntl, signal, time
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
os.tcsetpgrp(0, os.getppid())
with contextlib.suppress(PermissionError): fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGKILL)
fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
print('armed', flush=True)
while fcntl.ioctl(0, 0x541b, bytes(4)) == bytes(4): time.sleep(0.01)
time.sleep(0.1)",
    );
    let script = format!("exec {probe}");
    let words = [
        "env",
        "SANDBOX_LANDLOCK_ABI=4",
        "sandbox",
        "run",
        "--isolation=basic",
        "sh",
        "-c",
        &script,
    ];
    let fixture = Fixture::new();
    let mut terminal = Terminal::start(&fixture, &words);
    terminal.expect("armed");
    terminal.send("\n");
    assert_eq!(terminal.wait(), 0);
}
