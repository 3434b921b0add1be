//! Sockets, signals and terminals in `basic` isolation, at each ABI that handles them differently.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use crate::basic_abis;
use crate::common::{Fixture, Run, give_away, lacks, needs_full};

const PRELUDE: &str = "
import asyncio, ctypes, os, signal, socket, subprocess, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
def fails(action):
    try: action()
    except OSError: return True
";

fn python(code: &str) -> [String; 3] {
    ["python3".into(), "-uc".into(), format!("{PRELUDE}{code}")]
}

/// Shows that `code` succeeds unconfined and at each ABI.
#[track_caller]
fn works(code: &str) {
    if lacks(&["python3"]) {
        return;
    }
    Fixture::new().command("env").args(python(code)).outcome().ok();
    for abi in basic_abis() {
        let outcome = Fixture::new().basic(abi).args(python(code)).outcome();
        assert_eq!(outcome.status, 0, "ABI {abi}: {}", outcome.stderr);
    }
}

#[test]
fn non_blocking_clients_reach_servers_inside() {
    works(
        "
async def echo(reader, writer): writer.write(await reader.readline()); writer.close()
async def talk(opening):
    reader, writer = await opening
    writer.write(b'hello\\n'); assert await reader.read() == b'hello\\n'
async def main():
    tcp, unix = await asyncio.start_server(echo, '127.0.0.1', 0), await asyncio.start_unix_server(echo, 's')
    port = tcp.sockets[0].getsockname()[1]
    await asyncio.gather(*[talk(asyncio.open_connection('127.0.0.1', port)) for _ in range(20)])
    await asyncio.gather(*[talk(asyncio.open_unix_connection('s')) for _ in range(5)])
asyncio.run(main())",
    );
}

#[test]
fn a_connected_socket_keeps_its_flags() {
    works(
        "
for family, address in (socket.AF_INET, ('127.0.0.1', 0)), (socket.AF_UNIX, 's'):
    server = socket.socket(family); server.bind(address); server.listen()
    for blocking in True, False:
        client = socket.socket(family); client.setblocking(blocking); client.set_inheritable(blocking)
        client.connect_ex(server.getsockname()); server.accept()
        assert (os.get_blocking(client.fileno()), client.get_inheritable()) == (blocking, blocking)",
    );
}

#[test]
fn a_process_that_closes_its_memory_is_still_served() {
    works(
        "
PR_SET_DUMPABLE = 4
assert libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0
server = socket.socket(socket.AF_UNIX); server.bind('s'); server.listen(); os.chmod('s', 0o600)
socket.socket(socket.AF_UNIX).connect('s')
server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname())",
    );
}

#[test]
fn a_process_whose_memory_cannot_be_read_is_explained() {
    let fixture = Fixture::new();
    fixture
        .host("cp $(command -v chmod) chmod; chmod 111 chmod; touch file; ./chmod 600 file")
        .ok();
    let outcome = fixture.basic(4).args(["./chmod", "700", "file"]).outcome();
    outcome.fails(127, "its program is not readable");
}

#[test]
fn processes_inside_manage_each_other() {
    works(
        "
child = subprocess.Popen(['sleep', '1000'], start_new_session=True)
os.setpriority(os.PRIO_PROCESS, child.pid, 19); os.sched_setaffinity(child.pid, os.sched_getaffinity(0))
import resource; resource.prlimit(child.pid, resource.RLIMIT_NOFILE, (9, 9))
os.killpg(child.pid, signal.SIGTERM); assert child.wait() == -signal.SIGTERM
assert fails(lambda: os.killpg(child.pid, 0))
signal.pthread_kill(threading.get_ident(), signal.SIGURG)",
    );
}

#[test]
fn a_signal_for_a_group_reaches_all_of_it() {
    // The shell is still making children.
    works(
        "
import select
brood = 'for n in $(seq 200); do sleep 100 & [ $n = 3 ] && echo; done; wait'
for _ in range(10):
    child = subprocess.Popen(['sh', '-c', brood], start_new_session=True, stdout=subprocess.PIPE)
    child.stdout.readline()
    os.killpg(child.pid, signal.SIGKILL); child.wait()
    assert select.select([child.stdout], [], [], 60)[0], 'a process is left'",
    );
}

#[test]
fn a_signal_for_the_group_of_init_leaves_init_out() {
    if lacks(&["python3"]) {
        return;
    }
    let code = "
child = subprocess.Popen(['sleep', '1000'], preexec_fn=lambda init=os.getppid(): os.setpgid(0, init))
fails(lambda: os.killpg(os.getppid(), signal.SIGKILL))
child.terminate(); child.wait(); open('file', 'w')";
    for abi in basic_abis() {
        Fixture::new().basic(abi).args(python(code)).outcome().ok();
    }
}

#[test]
fn a_terminal_can_be_made() {
    works(
        "master, peer = os.openpty(); os.write(master, b'x\\n'); assert os.read(peer, 9) == b'x\\n'",
    );
}

#[test]
fn a_host_process_is_out_of_reach_by_every_call() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut decoy = fixture.command("setsid").arg("cat").stdin(Stdio::piped()).spawn().unwrap();
    crate::common::eventually("the decoy has a group", || {
        let pid = nix::unistd::Pid::from_raw(decoy.id() as i32);
        nix::unistd::getpgid(Some(pid)) == Ok(pid)
    });
    let code = format!(
        "
import resource
pid = {}
for action in [
    lambda: os.kill(pid, signal.SIGURG), lambda: os.killpg(pid, signal.SIGURG),
    lambda: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGURG),
    lambda: os.setpriority(os.PRIO_PROCESS, pid, 19), lambda: os.setpriority(os.PRIO_PGRP, pid, 19),
    lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
    lambda: os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0)),
    lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
    lambda: open(f'/proc/{{pid}}/environ').read(), lambda: open(f'/proc/{{pid}}/oom_score_adj', 'w'),
]: print('no' if fails(action) else 'yes', end=' ')",
        decoy.id()
    );
    assert_eq!(fixture.command("env").args(python(&code)).outcome().ok(), "yes ".repeat(10));
    for abi in basic_abis() {
        assert_eq!(
            fixture.basic(abi).args(python(&code)).outcome().ok(),
            "no ".repeat(10),
            "{abi}"
        );
    }
    drop(decoy.stdin.take());
    assert!(decoy.wait().unwrap().success());
}

#[test]
fn a_signal_for_every_process_stays_inside() {
    if needs_full("the test makes namespaces") || lacks(&["unshare"]) {
        return;
    }
    // In a pid namespace of the test's own, "every process" is only the decoy. Its status names
    // the first signal that it got.
    let decoys_status = |launcher: &str| {
        let script = format!(
            "sleep 1000 & {launcher} sh -c 'sleep 1000 & kill -KILL -1; wait'
            kill -TERM $!; wait $!; echo $?"
        );
        let own = ["-c", "--pid", "--fork", "--mount-proc", "sh", "-c", &script];
        Fixture::new().command("unshare").args(own).outcome().ok()
    };
    assert_eq!(decoys_status(""), "137\n");
    for abi in basic_abis() {
        let launcher = format!("SANDBOX_LANDLOCK_ABI={abi} sandbox run --isolation basic");
        assert_eq!(decoys_status(&launcher), "143\n", "{abi}");
    }
}

#[test]
fn a_pipe_cannot_signal_a_host_process() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let survives = |mut launcher: Command| {
        let mut decoy = fixture.command("cat").stdin(Stdio::piped()).spawn().unwrap();
        let code = format!(
            "
import fcntl
reader, writer = os.pipe()
fails(lambda: fcntl.fcntl(reader, fcntl.F_SETOWN, {}))
fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC); os.write(writer, b'x')",
            decoy.id()
        );
        launcher.args(python(&code)).outcome().ok();
        decoy.wait().unwrap().success()
    };
    assert!(!survives(fixture.command("env")));
    for abi in basic_abis() {
        assert!(survives(fixture.basic(abi)), "{abi}");
    }
}

#[test]
fn the_broker_itself_cannot_be_stopped() {
    for abi in basic_abis() {
        let script = "! kill -KILL $PPID && ! kill -STOP $PPID && touch file && chmod 600 file";
        Fixture::new().basic(abi).args(["sh", "-c", script]).outcome().ok();
    }
}

#[test]
fn an_address_that_changes_during_the_call_does_not_redirect_it() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let unix = UnixListener::bind(fixture.path("host")).unwrap();
    give_away(&fixture.path("host"));
    let code = format!(
        "
def race(family, ours, theirs, server):
    address, results, over = ctypes.create_string_buffer(ours, 16), [], threading.Event()
    def flip():
        while not over.is_set(): ctypes.memmove(address, theirs, len(theirs)); ctypes.memmove(address, ours, len(ours))
    threading.Thread(target=flip).start()
    while len(results) < 60 or len(set(results)) < 2:
        with socket.socket(family) as client: results.append(libc.connect(client.fileno(), address, 16))
        if results[-1] == 0: server.accept()
    over.set()
sys.setswitchinterval(1e-5); socket.setdefaulttimeout(None)
inet = lambda port: b'\\2\\0' + port.to_bytes(2, 'big') + bytes([127, 0, 0, 1])
server = socket.create_server(('127.0.0.1', 0)); server.settimeout(60)
race(socket.AF_INET, inet(server.getsockname()[1]), inet({}), server)
server = socket.socket(socket.AF_UNIX); server.bind('ours'); server.listen(); server.settimeout(60)
race(socket.AF_UNIX, b'\\1\\0ours', b'\\1\\0host', server); os.unlink('ours')",
        tcp.local_addr().unwrap().port()
    );
    TcpStream::connect(("127.0.0.1", tcp.local_addr().unwrap().port())).unwrap();
    tcp.accept().unwrap();
    tcp.set_nonblocking(true).unwrap();
    unix.set_nonblocking(true).unwrap();
    for abi in basic_abis() {
        fixture.basic(abi).args(python(&code)).outcome().ok();
        assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(unix.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn a_server_inside_takes_no_port_of_the_host_or_of_another_run() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let hosts = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = hosts.local_addr().unwrap().port();
    let code = format!(
        "
assert fails(lambda: socket.create_connection(('127.0.0.1', {port})))
server, unbound = socket.create_server(('0.0.0.0', {port})), socket.socket(); unbound.listen()
client = socket.create_connection(('127.0.0.1', {port})); server.accept()
print(server.getsockname()[0], unbound.getsockname()[0]); input()"
    );
    // Each run stays alive while the next one starts.
    let mut runs = Vec::new();
    for abi in basic_abis() {
        let mut run = fixture.basic(abi);
        run.args(python(&code)).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut run, mut line) = (run.spawn().unwrap(), String::new());
        BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "0.0.0.0 0.0.0.0\n");
        runs.push(run);
    }
    for mut run in runs {
        writeln!(run.stdin.take().unwrap()).unwrap();
        assert!(run.wait().unwrap().success());
    }
}

#[test]
fn an_allowed_host_is_reached_without_blocking_and_without_a_proxy() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.write_all(b"hello").and_then(|()| client.read(&mut [0]));
        }
    });
    let policy = fixture.policy(&format!(
        "network = {{ allow = ['api.test:{port}'], hosts = {{ 'api.test' = '127.0.0.1' }} }}"
    ));
    let code = format!(
        "
async def get(host):
    reader, keeps_it_open = await asyncio.open_connection(host, {port})
    return await reader.readexactly(5)
assert asyncio.run(get('api.test')) == b'hello'
assert fails(lambda: asyncio.run(get('127.0.0.1'))) and fails(lambda: asyncio.run(get('other.test')))"
    );
    for abi in basic_abis() {
        fixture.basic(abi).args(["-p", &policy]).args(python(&code)).outcome().ok();
    }
}
