//! Further commands.

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Fixture, Run, eventually, lacks};
use crate::{Live, Process, is_running, marker};

#[test]
fn it_shares_the_first_commands_files_and_has_its_own_status() {
    let fixture = Fixture::new();
    for live in [Live::run(&fixture, &[]), Live::start(&fixture, &[])] {
        assert_eq!(
            live.enter("echo a > /tmp/note; echo b > ~/.note; echo c > made; exit 3").status,
            3
        );
        assert_eq!(live.enter("cat /tmp/note ~/.note made").ok(), "a\nb\nc\n");
        assert_eq!(live.enter("kill -USR1 $$").status, 138);
        live.tell("enter", &["--", "nonesuch"]).fails(127, "nonesuch: command not found");
        live.tell("enter", &["--", "./made"]).fails(126, "cannot run ./made");
        assert_eq!(live.tell("enter", &["--env", "A=b c", "--", "printenv", "A"]).ok(), "b c\n");
        assert_eq!(
            live.command("enter", &[]).outcome_with("echo from a shell").ok(),
            "from a shell\n"
        );
    }
}

const SERVERS: &str = r#"
import socket
servers = [socket.create_server(("127.0.0.1", 3000))]
for path in ["/tmp/a.sock", "a.sock"]:
    servers.append(socket.create_server(path, family=socket.AF_UNIX))
print("up", flush=True)
input()
"#;

#[test]
fn commands_reach_see_and_signal_each_other() {
    if lacks(&["python3", "pkill"]) {
        return;
    }
    let (fixture, marker) = (Fixture::new(), marker());
    let live = Live::start(&fixture, &[]);
    let mut server = Process::start(&mut live.command("enter", &["--", "python3", "-c", SERVERS]));
    assert_eq!(server.line(), "up");
    let clients = "import socket\nsocket.create_connection(('localhost', 3000))\nfor it in ['/tmp/a.sock', 'a.sock']: socket.socket(socket.AF_UNIX).connect(it)";
    live.tell("enter", &["--", "python3", "-c", clients]).ok();

    for (signal, status) in [
        ("kill -0 PID && kill PID", 143),
        ("kill -HUP -PID", 129),
        (&format!("pkill -9 -fx 'sleep {marker}'"), 137),
    ] {
        let mut sleeper = live.spawn(&format!("echo $$; exec sleep {marker}"));
        let pid = sleeper.line();
        eventually("it sleeps", || is_running(&marker));
        live.enter(&signal.replace("PID", &pid)).ok();
        assert_eq!(sleeper.status(), Some(status));
    }
    // None of that reaches init or the host.
    let mut decoy = Process::start(&mut fixture.command("cat"));
    live.enter(&format!("kill -9 $PPID; kill -9 {}", decoy.0.id())).denied();
    live.enter("true").ok();
    assert!(decoy.0.try_wait().unwrap().is_none());
}

#[test]
fn a_timeout_or_a_lost_caller_ends_the_command_and_nothing_else() {
    let (fixture, [kept, doomed]) = (Fixture::new(), [marker(), marker()]);
    let live = Live::start(&fixture, &[]);
    live.enter(&format!("sleep {kept} >/dev/null 2>&1 &")).ok();
    let script = format!("(trap '' TERM; exec sleep {doomed}) >/dev/null 2>&1 & echo up; wait");
    assert_eq!(live.tell("enter", &["--timeout", "300ms", "--", "sh", "-c", &script]).status, 124);
    eventually("it has ended", || !is_running(&doomed));

    let mut caller = live.spawn(&script);
    eventually("it runs", || is_running(&doomed));
    caller.0.kill().unwrap();
    eventually("it has ended", || !is_running(&doomed));

    let mut caller = live.spawn("trap 'exit 9' TERM; echo up; while :; do sleep 0.05; done");
    assert_eq!(caller.line(), "up");
    kill_process(Pid::from_child(&caller.0), Signal::TERM).unwrap();
    assert_eq!(caller.status(), Some(9));
    assert!(is_running(&kept));
}

#[test]
fn files_as_streams_work_and_give_no_way_to_the_file() {
    let fixture = Fixture::new();
    let _live = Live::start(&fixture, &[]);
    let (input, log) = (
        fixture.write(fixture.outside.join("in"), "x".repeat(1 << 20)),
        fixture.outside.join("log"),
    );
    let with = |script: &str| {
        fixture
            .host(&format!(
                "sandbox enter -- sh -c '{script}' < {} > {} 2>&1",
                input.display(),
                log.display()
            ))
            .status
    };
    assert_eq!(with("wc -c; echo a >&2; echo b > /dev/stdout; chmod 600 /dev/stdin; exit 4"), 4);
    assert!(
        fixture.read(&log).ends_with("1048576\na\nb\n")
            || fixture.read(&log).contains("1048576\na\nb\nchmod")
    );
    assert_eq!(fixture.host(&format!("stat -c %a {}", input.display())).ok(), "644\n");
    assert_eq!(with("(until test -e go; do sleep 0.02; done; echo late) &"), 0);
    fixture.write("go", "");
    eventually("the background writes", || fixture.read(&log).ends_with("late\n"));
    fixture.write("list", "a\nb\nc\n");
    let each = "while read x; do sandbox enter -- sh -c \"echo $x; read y\"; done < list";
    assert_eq!(fixture.host(each).stdout, "a\nc\n");
    fixture
        .host("sandbox enter -- echo lost > /dev/full")
        .fails(125, "cannot write the command's output");
}

#[test]
fn long_and_odd_arguments_arrive_whole() {
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    let long = "é".repeat(60_000);
    assert!(live.tell("enter", &["--", "echo", &long, &long]).ok() == format!("{long} {long}\n"));
    assert_eq!(
        fixture.host(r#"sandbox enter -- printf %s "$(printf 'a\377')" | od -An -tx1"#).ok(),
        " 61 ff\n"
    );
}

#[test]
fn it_has_the_umask_of_its_caller() {
    let fixture = Fixture::new();
    let _live = Live::start(&fixture, &[]);
    let script = "for mask in 077 002; do umask $mask; sandbox enter -- touch $mask; done";
    assert_eq!(fixture.host(&format!("{script}; stat -c %a 077 002")).ok(), "600\n664\n");
}

#[test]
fn the_end_of_the_first_command_is_the_end_of_the_others() {
    let fixture = Fixture::new();
    let mut live = Live::run(&fixture, &[]);
    let mut other = live.spawn("echo up; exec sleep 1000");
    assert_eq!(other.line(), "up");
    live._run.as_mut().unwrap().0.stdin = None;
    assert_eq!(other.status(), Some(137));
}
