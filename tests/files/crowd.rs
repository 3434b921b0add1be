//! Many clients of one run, some of them rude.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::common::{Fixture, is_basic, lacks, landlock_abi};

const PRELUDE: &str = r#"
import fcntl, json, os, socket, sys, threading
def connect():
    client = socket.socket(socket.AF_UNIX)
    client.connect(os.environ["SANDBOX_RPC_SOCKET"])
    return client
def line(method, **params):
    return json.dumps(dict(jsonrpc="2.0", id=1, method=method, params=params)).encode() + b"\n"
def call(method, **params):
    client = connect()
    client.sendall(line(method, **params))
    return json.loads(client.makefile().readline())
"#;

fn python(fixture: &Fixture, script: &str) -> String {
    fixture.write("client.py", format!("{PRELUDE}{script}"));
    fixture.run(&["-p", "brokered", "--timeout", "50s"], "python3 client.py").ok()
}

#[test]
fn many_clients_work_at_once() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("file", "");
    let script = r#"
clients = [connect() for _ in range(100)]
for client in clients:
    client.sendall(line("fs.append", path="file", content="x"))
print(sum("result" in json.loads(client.recv(999)) for client in reversed(clients)))
"#;
    assert_eq!(python(&fixture, script), "100\n");
    assert_eq!(fixture.read("file").len(), 100);
}

#[test]
fn clients_that_stall_or_flood_hold_up_neither_others_nor_the_end() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("large", "x".repeat(4 << 20));
    let script = r#"
halfway, deaf = connect(), socket.socket(fileno=int(os.environ["SANDBOX_RPC_FD"]))
halfway.sendall(b'{"jsonrpc":')
deaf.sendall(line("fs.read", path="large") * 100)
def flood(message):
    client = connect()
    while True:
        client.sendall(message * 100)
threading.Thread(target=flood, args=[b"x" * 999], daemon=True).start()
notification = line("fs.write", path="flood", content="x").replace(b'"id": 1, ', b"")
threading.Thread(target=flood, args=[notification], daemon=True).start()
while not call("fs.exists", path="flood")["result"]["exists"]:
    pass
print(call("fs.write", path="polite", content="x")["result"], flush=True)
os._exit(0)
"#;
    assert_eq!(python(&fixture, script), "{'bytes': 1}\n");
    assert_eq!(fixture.host("ls -A").ok(), "client.py\nflood\nlarge\npolite\n");
}

#[test]
fn a_change_that_waits_for_the_lock_does_not_hold_up_the_end() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let root = std::fs::File::open(&fixture.workspace).unwrap();
    root.lock().unwrap();
    let script = r#"
waiting = connect()
waiting.sendall(line("fs.exists", path=".") + line("fs.mkdir", path="late"))
waiting.recv(999)
print(call("fs.exists", path="late")["result"])
"#;
    assert_eq!(python(&fixture, script), "{'exists': False}\n");
    assert!(!fixture.path("late").exists());
}

#[test]
fn memory_and_connections_are_bounded_and_small_requests_still_work() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.host("truncate -s 64M large").ok();
    let script = r#"
hoarders = [connect() for _ in range(4)]
for client in hoarders:
    client.sendall(line("fs.read", path="large"))
    client.recv(1)
print(call("fs.read", path="large")["error"]["data"]["kind"])
print(call("fs.read", path="large", length=1)["result"]["encoding"])
hoarders += [connect() for _ in range(130)]
print(json.loads(hoarders[-1].recv(999))["error"]["data"]["kind"], flush=True)
os.system("sandbox fs exists large")
"#;
    // Where the broker makes the connections, they all count as those of one process.
    let others = if is_basic() && landlock_abi() < 9 { "" } else { "The path large exists.\n" };
    assert_eq!(python(&fixture, script), format!("too_large\nutf-8\ntoo_large\n{others}"));
}

#[test]
fn threads_start_with_the_first_call_and_are_confined() {
    let fixture = Fixture::new();
    let script = r#"echo; read; echo '{}' >&$SANDBOX_RPC_FD; head -n1 <&$SANDBOX_RPC_FD; read"#;
    let mut command = fixture.sandbox(&["run", "--", "bash", "-c", script]);
    let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
    let mut threads_at_next_line = || {
        lines.next().unwrap().unwrap();
        let tasks = std::fs::read_dir(format!("/proc/{}/task", run.id())).unwrap();
        let status = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("status"));
        let statuses = Vec::from_iter(tasks.flatten().flat_map(status));
        writeln!(run.stdin.as_ref().unwrap()).unwrap();
        statuses
    };
    assert_eq!(threads_at_next_line().len(), 1);
    let serving = threads_at_next_line().into_iter().find(|it| it.starts_with("Name:\trpc\n"));
    // Landlock leaves no mark but the flag that it needs.
    assert!(serving.unwrap().contains("NoNewPrivs:\t1"));
    assert!(run.wait().unwrap().success());
}
