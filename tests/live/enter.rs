//! Further commands.

use rustix::process::{Pid, Signal, kill_process};

use crate::common::terminal::Terminal;
use crate::common::{
    Fixture, Run, SECRET, eventually, lacks, landlock_abi, needs_full, not_applicable,
};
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

#[test]
fn it_is_under_every_layer() {
    let fixture = Fixture::new();
    let decoy = fixture.write(fixture.outside.join("decoy"), SECRET).display().to_string();
    fixture.write(".env", format!("KEY={SECRET}\n"));
    assert_eq!(fixture.host(&format!("cat {decoy}")).ok(), SECRET);
    let mut start = fixture.sandbox(&["start", "-p", &fixture.policy("[limits]\nopen_files = 77")]);
    let live = Live::from(&fixture, start.env("TOKEN", SECRET));
    for denied in ["cat", "echo x >>", "chmod 600"] {
        live.enter(&format!("{denied} {decoy}")).denied();
    }
    assert_eq!(fixture.read(&decoy), SECRET);
    live.enter("unshare --user true").denied();
    let mut look =
        live.command("enter", &["--", "sh", "-c", "cat .env; env; cat /proc/[0-9]*/environ"]);
    assert!(!look.env("TOKEN", SECRET).outcome().stdout.contains(SECRET));
    let status = live.enter(
        "ulimit -n; ls /proc/self/fd; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status",
    );
    assert_eq!(
        status.ok(),
        "77\n0\n1\n2\n3\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n"
    );
}

#[test]
fn a_link_leads_it_into_none_of_inits_descriptors() {
    let fixture = Fixture::new();
    fixture.write(".env", format!("KEY={SECRET}\n"));
    fixture.host("mkdir .git sub; cp /bin/echo hidden").ok();
    let unconfined = "exec 8< .; ln -s /proc/self/fd/8 way; cat way/.env; way/hidden ran; rm way";
    assert_eq!(fixture.host(unconfined).ok(), format!("KEY={SECRET}\nran\n"));
    let mut start = fixture.sandbox(&["start", "--workspace", "..", "--hide", "/hidden"]);
    let live = Live::from(&fixture, start.current_dir(fixture.path("sub")));
    live.enter("rmdir sub").ok();
    for number in 3..48 {
        live.enter(&format!("ln -sfn /proc/self/fd/{number} sub")).ok();
        // From outside the workspace, it starts where the sandbox did.
        let mut look = live.command("enter", &["--", "sh", "-c", "echo ran; cat .env"]);
        assert_eq!(look.current_dir(&fixture.outside).outcome().stdout, "", "{number}");
        assert_eq!(live.tell("enter", &["--", "sub/hidden", "ran"]).stdout, "", "{number}");
    }
}

#[test]
fn it_cannot_be_made_our_own_program_on_the_hosts_mount() {
    if landlock_abi() == 1 {
        return not_applicable("at ABI 1 there are no rules on files");
    }
    let fixture = Fixture::new();
    let change =
        |name: &str| format!("chmod 777 $(grep -l {name} /proc/[0-9]*/comm | sed s/comm/exe/)");
    for place in ["~/tools", "bin"] {
        // A copy that the user owns, in a grant or in the workspace.
        fixture
            .host(&format!("mkdir -p ~/tools bin; cp {} {place}", fixture.binary.display()))
            .ok();
        let own = fixture.path(place).join("sandbox");
        let mode = || own.metadata().unwrap().permissions();
        let before = mode();
        let live = Live::from(&fixture, fixture.command(&own).args(["start", "--read", "~/tools"]));
        live.enter(&format!("{} --version; ln -sf /proc/self/exe planted", own.display())).ok();
        let mut tool = Process::start(&mut live.command("enter", &["--", "./planted", "rpc"]));
        eventually("it runs, or is refused", || {
            tool.0.try_wait().unwrap().is_some()
                || live.enter("grep -q planted /proc/[0-9]*/comm").status == 0
        });
        live.enter(&change("planted")).denied();
        assert_eq!(mode(), before);

        let name = format!("free{}", fastrand::u16(..));
        let link = fixture.symlink(&own, &name);
        let _free = Process::start(fixture.command(link).arg("rpc"));
        fixture.host(&change(&name)).ok();
        assert_ne!(mode(), before);
    }
}

#[test]
fn no_limit_can_be_set_on_init() {
    if needs_full("in `basic` isolation init is judged as any process of the host") {
        return;
    }
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    live.enter("prlimit --pid $$ --cpu=99:99").ok();
    for pid in [1, 2] {
        live.enter(&format!("prlimit --pid {pid} --cpu=99:99")).fails(1, "not permitted");
    }
    assert_eq!(Live::run(&fixture, &[]).enter("test -e /proc/3 && test ! -e /proc/2").status, 0);
}

/// Leaves behind a process whose connections wait in the broker, once those take all its descriptors.
const HOARD: &str = r#"
import os, socket, sys, threading, time
for _ in range(int(sys.argv[1])):
    os.close(os.open(".env", os.O_CREAT | os.O_WRONLY))
ready, tell = os.pipe()
if os.fork():
    sys.exit(len(os.read(ready, 1)) - 1)
os.setsid()
server = socket.socket(socket.AF_UNIX)
server.bind("/tmp/full")
server.listen(0)
for _ in range(60):
    client = socket.socket(socket.AF_UNIX)
    threading.Thread(target=client.connect_ex, args=["/tmp/full"]).start()
    time.sleep(0.005)
os.write(tell, b"x")
time.sleep(20)
print("outlived", flush=True)
os._exit(0)
"#;

#[test]
fn a_process_that_uses_up_inits_descriptors_ends_with_the_run() {
    if lacks(&["python3"]) {
        return;
    }
    // Each connection takes two, and a `.env` one more.
    for extra in [0, 1] {
        let fixture = Fixture::new();
        fixture.write("hoard", HOARD);
        let script = format!("ulimit -n 100; sandbox run -- python3 hoard {extra} | cat");
        assert_eq!(fixture.host(&script).ok(), "");
    }
}

/// Tries for the variables of each new child of its parent, until there is a file `stop`.
const SNOOP: &str = r#"
import os, sys
print("up", flush=True)
while not os.path.exists("stop"):
    newest = int(open("/proc/loadavg").read().split()[-1])
    for pid in range(newest - 3, newest + 1):
        try:
            is_sibling = f"PPid:\t{os.getppid()}\n" in open(f"/proc/{pid}/status").read()
            if is_sibling and b"TOKEN=" in open(f"/proc/{pid}/environ", "rb").read():
                sys.exit("read it")
        except OSError:
            pass
"#;

#[test]
fn a_command_that_is_starting_gives_away_nothing_of_the_supervisor() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("snoop.py", SNOOP);
    let unconfined =
        "python3 snoop.py & while kill -0 $! 2>/dev/null; do TOKEN=x sleep 0.02; done; wait $!";
    fixture.host(unconfined).fails(1, "read it");

    let live = Live::from(&fixture, fixture.sandbox(&["start"]).env("TOKEN", SECRET));
    let mut snoop = live.spawn("exec python3 snoop.py");
    assert_eq!(snoop.line(), "up");
    // Each place on the PATH that lacks the program makes the start longer.
    let path = format!("PATH={}/usr/bin:/bin", "/nonesuch:".repeat(100));
    for _ in 0..20 {
        live.tell("enter", &["--env", &path, "--", "true"]).ok();
    }
    fixture.write("stop", "");
    assert_eq!(snoop.status(), Some(0));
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
    terminal.send("printf '\\033]52;c;eA==\\007'; kill -9 %1; wait; echo do''ne\n");
    terminal.expect("done");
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
fn the_end_of_the_first_command_is_the_end_of_the_others() {
    let fixture = Fixture::new();
    let mut live = Live::run(&fixture, &[]);
    let mut other = live.spawn("echo up; exec sleep 1000");
    assert_eq!(other.line(), "up");
    live._run.as_mut().unwrap().0.stdin = None;
    assert_eq!(other.status(), Some(137));
}
