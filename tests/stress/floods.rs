//! While the command takes all that it can get, the supervisor still serves and still obeys.

use crate::common::terminal::Terminal;
use crate::common::{Fixture, eventually, lacks};
use crate::levels;

/// Each flood goes on for good, and calls `at_limit` whenever it is held back.
const PRELUDE: &str = r#"
import os, signal, socket, time
rpc = socket.socket(fileno=int(os.environ["SANDBOX_RPC_FD"]))
said = False
def at_limit():
    global said
    if not said:
        rpc.sendall(b'{"jsonrpc":"2.0","id":1,"method":"fs.write","params":{"path":"limit","content":""}}\n')
    said = True
"#;

/// The supervisor must answer a call in the midst of `flood`, and then end it all on Ctrl-C.
#[track_caller]
fn survives(limits: &str, flood: &str) {
    if lacks(&["python3"]) {
        return;
    }
    for level in levels() {
        let fixture = Fixture::new();
        fixture.write("flood.py", format!("{PRELUDE}{flood}"));
        let policy = fixture.policy(&format!("isolation = '{level}'\n[limits]\n{limits}"));
        let mut terminal =
            Terminal::start(&fixture, &["sandbox", "run", "-p", &policy, "python3", "flood.py"]);
        eventually("the flood meets its limit", || fixture.path("limit").exists());
        terminal.send("\x03");
        assert_eq!(terminal.wait(), 130, "{level}");
    }
}

#[test]
fn a_fork_loop() {
    let flood = "
signal.signal(signal.SIGINT, signal.SIG_DFL)
for _ in range(500):
    while True:
        try:
            if os.fork() == 0:
                os.setsid()
                time.sleep(1000)
            break
        except BlockingIOError:
            at_limit()
            time.sleep(0.001)
";
    survives("processes = 20", flood);
}

#[test]
fn a_memory_hog() {
    // In a cgroup the kernel kills the hog; under an rlimit its allocation fails.
    let flood = "
while True:
    if os.fork() == 0:
        os.close(2)
        held = [b'x' * (16 << 20) for _ in range(32)]
        os._exit(0)
    if os.wait()[1] != 0:
        at_limit()
";
    survives("memory = '128MiB'", flood);
}

#[test]
fn output_that_nobody_reads() {
    let flood = "
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.set_blocking(1, False)
refusals = 0
while True:
    try:
        os.write(1, b'x' * 4096)
        refusals = 0
    except BlockingIOError:
        # Many in a row, so that the real terminal is full too.
        refusals += 1
        if refusals == 200:
            at_limit()
        time.sleep(0.001)
";
    survives("", flood);
}

#[test]
fn calls_whose_answers_nobody_reads() {
    let flood = r#"
client = socket.socket(socket.AF_UNIX)
client.connect(os.environ["SANDBOX_RPC_SOCKET"])
client.setblocking(False)
while True:
    try:
        client.send(b'{"jsonrpc":"2.0","id":1,"method":"fs.read","params":{"path":"flood.py"}}\n' * 50)
    except BlockingIOError:
        at_limit()
        time.sleep(0.001)
"#;
    survives("", flood);
}
