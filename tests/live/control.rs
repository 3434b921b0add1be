//! `ps`, `log` and `stop`, and who can reach the socket.

use std::io::Write;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Fixture, Outcome, Run, eventually, lacks, needs_full};
use crate::{Live, Process, is_running, listed, marker, network};

fn supervisor(live: &Live) -> Pid {
    Pid::from_raw(live.entry()["pid"].as_i64().unwrap() as i32).unwrap()
}

fn socket(live: &Live) -> String {
    format!("/proc/{}/fd/{}", live.entry()["pid"], live.entry()["control"])
}

#[test]
fn a_run_is_listed_until_it_ends() {
    let fixture = Fixture::new();
    assert!(listed(&fixture).is_empty());
    let live = Live::run(&fixture, &[]);
    let entry = live.entry();
    assert_eq!(entry["workspace"], fixture.workspace.to_str().unwrap());
    assert_eq!(entry["command"][2], "echo ready; read word");
    assert!(entry["started"].is_string() && entry["isolation"].is_string());
    assert!(fixture.sandbox(&["ps"]).outcome().ok().contains("first"));
    fixture.run(&["--name", "first"], "touch ran").fails(125, "is named first already");
    fixture.run(&["--name", "../x"], "touch ran").fails(125, "a name is");
    assert!(!fixture.path("ran").exists());
    live.tell("stop", &[]).ok();
    assert!(listed(&fixture).is_empty());
    live.tell("stop", &[]).fails(1, "no live sandbox is named first");
}

#[test]
fn the_name_defaults_to_the_only_sandbox_of_the_workspace() {
    let fixture = Fixture::new();
    let enter = |from| fixture.sandbox(&["enter", "--", "pwd"]).current_dir(from).outcome();
    enter(&fixture.workspace).fails(125, "no live sandbox has this directory");
    let (_live, below) = (Live::start(&fixture, &[]), fixture.mkdir("src"));
    assert_eq!(enter(&below).ok().trim(), below.to_str().unwrap());
    enter(&fixture.outside).fails(125, "no live sandbox has this directory");
    let _second = Live::start(&fixture, &["--name", "second"]);
    enter(&below).fails(125, "several sandboxes; name one of project-");
}

#[test]
fn a_killed_supervisor_leaves_no_entry_and_no_process() {
    let (fixture, marker) = (Fixture::new(), marker());
    let live = Live::start(&fixture, &["--name", "web"]);
    live.enter(&format!("sleep {marker} >/dev/null 2>&1 &")).ok();
    eventually("it runs", || is_running(&marker));
    kill_process(supervisor(&live), Signal::KILL).unwrap();
    eventually("all is gone", || listed(&fixture).is_empty() && !is_running(&marker));
    let files = format!("cat /tmp/sandbox-$(id -u)/* | grep -c {}", fixture.root.display());
    assert_eq!(fixture.host(&files).stdout, "0\n");
    Live::start(&fixture, &["--name", "web"]).enter("true").ok();
}

#[test]
fn stop_lets_processes_finish_ends_the_rest_and_tells_what_was_held() {
    let (fixture, marker) = (Fixture::new(), marker());
    fixture.write(".vscode/tasks.json", "{}");
    let live = Live::start(&fixture, &[]);
    live.enter("echo '{\"tasks\": [1]}' > .vscode/tasks.json").ok();
    let mut polite =
        live.spawn("trap 'echo saved > state; exit 7' TERM; echo up; while :; do sleep 0.05; done");
    let mut deaf = live.spawn(&format!("trap '' TERM; echo up; setsid sleep {marker}"));
    assert_eq!([polite.line(), deaf.line()], ["up", "up"]);
    live.tell("stop", &[]).fails(0, "held back from the host: .vscode/tasks.json");
    assert!(!is_running(&marker));
    assert_eq!([polite.status(), deaf.status()], [Some(7), Some(137)]);
    assert_eq!([fixture.read("state"), fixture.read(".vscode/tasks.json")], ["saved\n", "{}"]);
}

#[test]
fn stop_names_no_review_for_a_held_change_that_was_taken_back() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = Fixture::new();
    let commit = "git add -A; git -c user.name=a -c user.email=a@localhost commit -qm a";
    let history = format!(
        "git init -qb main; mkdir .vscode; echo 1 > .vscode/a; {commit}; \
         git switch -qc other; echo 2 > .vscode/a; {commit}"
    );
    fixture.host(&history).ok();
    fixture.run(&[], "echo 3 > .vscode/a").fails(0, "held back from the host");
    let live = Live::start(&fixture, &[]);
    live.enter("git checkout -q .vscode").ok();
    let waits = || fixture.sandbox(&["review", "diff"]).outcome().stdout.contains("+3");
    eventually("the change is withdrawn", || !waits());
    for (branch, contents) in [("main", "1\n"), ("other", "2\n")] {
        fixture.host(&format!("git switch -q {branch}")).ok();
        eventually("it follows", || live.enter("cat .vscode/a").stdout == contents);
    }
    assert_eq!(live.tell("stop", &[]).fails(0, "").stderr, "");
}

#[test]
fn stop_gives_the_others_their_time_when_the_first_command_ends_at_once() {
    let fixture = Fixture::new();
    let live = Live::run(&fixture, &[]);
    let mut slow =
        live.spawn("trap 'sleep 0.2; exit 7' TERM; echo up; while :; do sleep 0.05; done");
    assert_eq!(slow.line(), "up");
    live.tell("stop", &[]).ok();
    assert_eq!(slow.status(), Some(7));
}

#[test]
fn a_suspended_sandbox_is_named_and_can_be_stopped() {
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    kill_process(supervisor(&live), Signal::STOP).unwrap();
    let stat = format!("/proc/{}/stat", live.entry()["pid"]);
    eventually("it is stopped", || fixture.read(&stat).contains(") T"));
    live.enter("true").fails(125, "is suspended");
    live.tell("stop", &[]).ok();
    assert!(listed(&fixture).is_empty());
}

#[test]
fn start_keeps_no_stream_open_and_reports_a_failure() {
    let fixture = Fixture::new();
    // The substitution ends only when every copy of its pipe is closed.
    let name = fixture.host("echo $(sandbox start --name web 3>&1 2>&1 | tail -n 1)").ok();
    let live = Live { fixture: &fixture, name: name.trim().into(), _run: None };
    live.enter("true").ok();
    fixture.sandbox(&["start", "--name", "web"]).outcome().fails(125, "is named web already");
    fixture.sandbox(&["start", "--read", "/nonesuch"]).outcome().fails(125, "does not exist");
}

#[test]
fn a_sandbox_ends_with_its_owner() {
    let (fixture, marker) = (Fixture::new(), marker());
    let owner = Process::start(&mut fixture.command("cat"));
    let flag = format!("--owner={}", owner.0.id());
    let mut run = Process::start(&mut fixture.sandbox(&["run", &flag, "--", "sleep", &marker]));
    let mut start = Process::start(&mut fixture.sandbox(&["start", &flag]));
    assert!(start.line().contains("\"control\":"));
    eventually("both are up", || listed(&fixture).len() == 2);
    drop(owner);
    assert_eq!([run.status(), start.status()], [Some(143), Some(0)]);
}

#[test]
fn without_the_usual_directory_it_uses_the_state_or_goes_on_unlisted() {
    let fixture = Fixture::new();
    // On a machine of its own, where the name is taken by a directory that is open to all.
    let script = r#"
        mount --bind -o ro "$0" /tmp/sandbox-$(id -u)
        exec setpriv --ambient-caps=-all --inh-caps=-all sh -ec '
            sandbox start --name web; ls ~/.local/state/sandbox/live | cut -d. -f2; sandbox stop
            export XDG_STATE_HOME=/usr/nonesuch; sandbox run -- echo ran; sandbox start'
    "#;
    fixture.run(&[], "true").ok();
    let mut apart = fixture.command("unshare");
    apart.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-ec", script]);
    let outcome = apart.arg(&fixture.outside).outcome().fails(125, "XDG_STATE_HOME");
    assert_eq!(outcome.stdout, "web\nweb\nran\n");
}

/// Runs `script` on a machine of its own, whose /tmp has only the fixture. `$LIST` names the list.
fn with_own_tmp(fixture: &Fixture, script: &str) -> Outcome {
    let own_tmp = r#"
        cd "$0"; mount -t tmpfs none /tmp; mkdir "$0"; mount --no-canonicalize --bind . "$0"
        cd "$HOME/project"; export LIST=/tmp/sandbox-$(id -u)
        exec setpriv --ambient-caps=-all --inh-caps=-all timeout 60 sh -ec "$1"
    "#;
    let mut apart = fixture.command("unshare");
    apart.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-ec", own_tmp]);
    apart.arg(&fixture.root).arg(script).outcome()
}

#[test]
fn a_sandbox_stays_listed_when_tmp_is_cleared() {
    let script = r#"
        sandbox start --name web; trap "sandbox stop" EXIT
        flock --nonblock $LIST true || echo cleaners stay out
        rm -r $LIST
        until sandbox enter -- echo back 2> /dev/null; do sleep 0.1; done
    "#;
    assert_eq!(with_own_tmp(&Fixture::new(), script).ok(), "web\ncleaners stay out\nback\n");
}

#[test]
fn a_link_in_the_place_of_the_list_is_not_followed() {
    let fixture = Fixture::new();
    let script = "mkdir /tmp/a; ln -s /tmp/a/made $LIST; sandbox run --write /tmp -- ls /tmp/a";
    assert_eq!(with_own_tmp(&fixture, script).ok(), "");
}

#[test]
fn no_grant_shows_an_entry() {
    let script = r#"
        sandbox start --name web > /dev/null; trap "sandbox stop web" EXIT
        entry=$(echo $LIST/*web); grep -c workspace $entry
        for flag in --read --write; do sandbox run $flag $entry -- cat $entry || echo refused; done
    "#;
    assert_eq!(with_own_tmp(&Fixture::new(), script).ok(), "1\nrefused\nrefused\n");
}

/// Copies the entry `argv[1]`, and holds it as its own once it is told its process id.
const POSE: &str = r#"
import fcntl, json, sys
entry, file = json.load(open(sys.argv[1])), open("posed", "w")
fcntl.lockf(file, fcntl.LOCK_EX)
print("up", flush=True)
print(json.dumps(entry | {"name": "posed", "pid": int(input())}), file=file, flush=True)
print("done", flush=True)
input()
"#;

#[test]
fn a_command_cannot_pass_for_a_supervisor() {
    if needs_full("in `basic` isolation the list is hidden by name") || lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    let real = fixture.host(&format!("ls /tmp/sandbox-$(id -u)/*.{}", live.name)).ok();
    let posed = real.trim().replace(&live.name, "posed");
    for is_confined in [false, true] {
        let marker = marker();
        fixture.write(&marker, live.entry().to_string());
        let mut poser = match is_confined {
            true => live.command("enter", &["--", "python3"]),
            false => fixture.command("python3"),
        };
        let mut poser = Process::start(poser.args(["-c", POSE, &marker]));
        assert_eq!(poser.line(), "up");
        let pid = fixture.host(&format!("pgrep -nf '^python3 .*{marker}'")).ok();
        poser.0.stdin.as_ref().unwrap().write_all(pid.as_bytes()).unwrap();
        assert_eq!(poser.line(), "done");
        fixture.host(&format!("mv posed {posed}")).ok();
        assert_eq!(listed(&fixture).len(), if is_confined { 1 } else { 2 });
    }
}

#[test]
fn the_log_follows_refusals_in_a_run_with_no_network_and_no_audit_log() {
    if lacks(&["curl"]) {
        return;
    }
    let fixture = Fixture::new();
    let live = Live::run(&fixture, &["-p", &network(&fixture, "")]);
    let mut log = Process::start(&mut live.command("log", &["--follow", "--json"]));
    assert!(log.line().contains(r#""action":"run""#));
    live.enter("curl -sS http://api.test/ # \x1b[2J").denied();
    assert!(log.line().contains(r#""action":"enter""#));
    assert!(log.line().contains(r#""host":"api.test","success":false"#));
    assert!(live.log().contains("resolve  api.test: failed, it is not in network.allow"));
    assert!(!live.log().contains('\x1b'));
    live.tell("stop", &[]).ok();
    assert_eq!(log.status(), Some(0));
}

/// Connects to `argv[1]`, and sends the rest as lines without ever reading.
const STALL: &str = r#"
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
clients = []
for text in sys.argv[2:]:
    clients.append(socket.socket(socket.AF_UNIX))
    clients[-1].connect(sys.argv[1])
    clients[-1].sendall(text.encode())
print("stalled", flush=True)
input()
"#;

#[test]
fn a_stalled_client_blocks_nothing_and_the_log_is_bounded() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let live = Live::start(&fixture, &[]);
    let requests = [
        "",
        "{\"op\":",
        "nonsense\n",
        "{\"op\":\"log\",\"follow\":true}\n",
        "{\"op\":\"questions\"}\n",
    ];
    let mut stalled = Process::start(
        fixture.command("python3").args(["-c", STALL, &socket(&live)]).args(requests),
    );
    assert_eq!(stalled.line(), "stalled");
    let flood = "import socket\nfor n in range(3000):\n  try: socket.gethostbyname(f'{n}.{\"x\" * 60}.test')\n  except OSError: pass";
    live.tell("enter", &["--", "python3", "-c", flood]).ok();
    let log = live.tell("log", &[]).fails(0, "records are no longer kept");
    assert_eq!(log.stdout.lines().count(), 1000);

    let crowd = [&[""; 1100][..], &[requests[4]; 600]].concat();
    let mut more =
        Process::start(fixture.command("python3").args(["-c", STALL, &socket(&live)]).args(crowd));
    assert_eq!(more.line(), "stalled");
    live.enter("true").fails(125, "512 commands and readers");
    live.tell("allow", &["--host", "api.test"]).ok();
    live.tell("stop", &[]).ok();
    stalled.0.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
}

/// Asks the socket at `argv[1]` for a host.
const WIDEN: &str = r#"
import socket, sys
client = socket.socket(socket.AF_UNIX)
client.connect(sys.argv[1])
client.sendall(b'{"op":"allow","hosts":["%s"]}\n' % sys.argv[2].encode())
assert b"granted" in client.recv(100)
"#;

#[test]
fn no_command_can_list_enter_or_widen_a_sandbox_whatever_is_granted() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("widen.py", WIDEN);
    let other = Live::start(&fixture, &["--name", "other"]);
    fixture.host(&format!("python3 widen.py {} control.test", socket(&other))).ok();
    assert!(other.log().contains("control.test"));

    let wide = "[filesystem]\nread = ['/']\nwrite = ['/tmp']\n";
    let elsewhere = fixture.mkdir(fixture.outside.join("state"));
    for (network, state) in
        [("", None), ("[network]\nunrestricted = true", None), ("", Some(&elsewhere))]
    {
        let mut start =
            fixture.sandbox(&["start", "-p", &fixture.policy(&format!("{wide}{network}"))]);
        let mut own = Process::start(
            start
                .arg(format!("--owner={}", std::process::id()))
                .envs(state.map(|it| ("XDG_STATE_HOME", it))),
        );
        let mut enter = fixture.sandbox(&["enter"]);
        let entry: serde_json::Value = serde_json::from_str(&own.line()).unwrap();
        let (name, own_socket) = (
            entry["name"].as_str().unwrap(),
            format!("/proc/{}/fd/{}", entry["pid"], entry["control"]),
        );
        let script = format!(
            "echo tried; for socket in {} {own_socket}; do python3 widen.py $socket planted.test && echo widened; done
             for name in other {name}; do
                 sandbox enter $name -- echo entered; sandbox allow $name --host planted.test && echo widened
                 sandbox stop $name && echo stopped
             done",
            socket(&other)
        );
        enter.envs(state.map(|it| ("XDG_STATE_HOME", it))).args([name, "--", "sh", "-c"]);
        let listing = "; { sandbox ps --json; cat /tmp/sandbox-$(id -u)/*; } | grep -c name";
        assert_eq!(enter.arg(script + listing).outcome().stdout, "tried\n0\n");
        assert!(!other.log().contains("planted.test"));
    }
}
