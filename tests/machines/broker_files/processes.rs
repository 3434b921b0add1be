//! Opens that wait or depend on who makes them, signals, and a process's own Landlock rules.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{MODES, fixture};
use crate::common::terminal::Terminal;
use crate::common::{Fixture, Run, SECRET, TEST_UID, is_root, skip};

const PRELUDE: &str = "
import ctypes, errno, os, signal, struct, subprocess, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def fails(action, *arguments):
    try: action(*arguments)
    except OSError: return True
def wait_until_asleep(task):
    while open(f'/proc/{task}/stat').read().split(') ')[1][0] != 'S': time.sleep(0.01)
";

/// The limit only keeps a broken test from hanging.
fn python(mut command: Command, code: &str) -> Command {
    command.args(["timeout", "-sKILL", "120", "python3", "-uc", &format!("{PRELUDE}{code}")]);
    command
}

/// Shows that `code` succeeds unconfined and with the broker.
#[track_caller]
fn works(code: &str) {
    let Some(fixture) = fixture(&["python3"]) else { return };
    python(fixture.command("env"), code).outcome().ok();
    let fixture = Fixture::new();
    python(fixture.brokered(&[]), code).outcome().ok();
}

#[test]
fn opens_that_wait_for_a_fifo_stall_no_other_call() {
    works(
        "
def talk(name, mode):
    with open(name, mode) as fifo:
        if mode == 'w': fifo.write(name)
        else: heard.append(fifo.read())
names, heard, threads = [f'fifo{number}' for number in range(40)], [], []
for name, mode in zip(names, 'rw' * 20):
    os.mkfifo(name); threads.append(threading.Thread(target=talk, args=(name, mode))); threads[-1].start()
for thread in threads: wait_until_asleep(thread.native_id)
# Renaming a directory to another level takes the broker's strongest lock.
subprocess.run('mkdir -p a/b; echo x > a/b/f; mv a/b .; mv b .idea; ls -R', shell=True, check=True)
assert all(thread.is_alive() for thread in threads)
for name, mode in zip(names, 'wr' * 20): talk(name, mode)
for thread in threads: thread.join()
assert sorted(heard) == sorted(names)",
    );
}

#[test]
fn a_signal_ends_an_open_that_waits() {
    works(
        "
os.mkfifo('fifo')
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
for flags in os.O_RDONLY, os.O_WRONLY:
    assert libc.open(b'fifo', flags) == -1 and ctypes.get_errno() == errno.EINTR
signal.setitimer(signal.ITIMER_REAL, 0)
for number in signal.SIGTERM, signal.SIGKILL:
    child = subprocess.Popen(['cat', 'fifo']); time.sleep(0.2)
    child.send_signal(number); assert child.wait() == -number
# The broker gives up its end too.
while not fails(lambda: os.close(os.open('fifo', os.O_WRONLY | os.O_NONBLOCK))): time.sleep(0.01)",
    );
}

#[test]
fn an_open_that_waits_goes_on_after_a_handler_that_restarts_calls() {
    works(
        "
os.mkfifo('fifo')
signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
writer = subprocess.Popen('sleep 0.5; echo text > fifo', shell=True)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
assert os.read(libc.open(b'fifo', os.O_RDONLY), 9) == b'text\\n'
signal.setitimer(signal.ITIMER_REAL, 0)",
    );
}

#[test]
fn a_child_that_exits_ends_a_wait() {
    works(
        "
def end_a_child_soon():
    asleep = f'until [ $(cut -d\" \" -f3 /proc/{os.getpid()}/stat) = S ]; do sleep 0.01; done'
    return os.spawnlp(os.P_NOWAIT, 'sh', 'sh', '-c', f'sleep 0.2; {asleep}')
ended = threading.Event()
signal.signal(signal.SIGCHLD, lambda *_: ended.set())
end_a_child_soon(); ended.wait()
end_a_child_soon()
assert libc.read(os.pipe()[0], ctypes.create_string_buffer(1), 1) == -1 and ctypes.get_errno() == errno.EINTR",
    );
}

#[test]
fn children_that_exit_interrupt_no_call_if_the_handler_restarts_calls() {
    works(
        "
open('file', 'w')
signal.signal(signal.SIGCHLD, lambda *_: None); signal.siginterrupt(signal.SIGCHLD, False)
children = {os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', str(1 + n / 200)) for n in range(230)}
while children:
    os.chmod('file', 0o600); os.stat('file')
    children.discard(os.waitpid(-1, os.WNOHANG)[0])",
    );
}

#[test]
fn jobs_that_end_interrupt_no_call_of_a_shell() {
    let Some(fixture) = fixture(&["bash"]) else { return };
    let script = ": > file; n=0
        while [ $n -lt 1000 ]; do true & [ -f file ] || echo missed; n=$((n + 1)); done; wait";
    for shell in ["sh", "bash"] {
        assert_eq!(fixture.brokered(&[]).args([shell, "-c", script]).outcome().ok(), "");
    }
}

#[test]
fn a_file_that_was_written_is_free_once_it_is_closed() {
    works(
        "
import fcntl
program = open('/bin/true', 'rb').read()
for _ in range(500):
    with open(os.open('new', os.O_WRONLY | os.O_CREAT, 0o700), 'wb') as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB); file.write(program)
    subprocess.run('./new', check=True)
# A lock waits for the broker, and this does not. The event comes with the last close.
IN_CLOSE_WRITE, events = 8, libc.inotify_init1(os.O_NONBLOCK)
assert libc.inotify_add_watch(events, b'new', IN_CLOSE_WRITE) > 0
for mode in [os.O_WRONLY, os.O_RDWR] * 100:
    os.close(os.open('new', mode)); os.read(events, 99)",
    );
}

#[test]
fn the_lock_of_a_reader_ends_with_its_close() {
    // Any call to the broker would give it time, so the kernel's own list of locks is read.
    works(
        "
import fcntl
open('file', 'w').close()
table, shared = open('/proc/locks', 'rb', 0), struct.pack('hhqqi', fcntl.F_RDLCK, 0, 0, 0, 0)
def is_locked(inode):
    table.seek(0)
    return f':{inode} '.encode() in table.read()
for name, take, *how in [
    ('.', fcntl.flock, fcntl.LOCK_EX),
    ('file', fcntl.flock, fcntl.LOCK_EX),
    ('file', fcntl.fcntl, fcntl.F_OFD_SETLK, shared),
    ('file', fcntl.fcntl, fcntl.F_OFD_SETLKW, shared),
    ('file', fcntl.fcntl, fcntl.F_SETLEASE, fcntl.F_RDLCK),
]:
    inode, seen = os.stat(name).st_ino, False
    for _ in range(200):
        fd = os.open(name, os.O_RDONLY); take(fd, *how)
        seen = seen or is_locked(inode)
        os.close(fd)
        assert not is_locked(inode), (name, how)
    assert seen",
    );
}

#[test]
fn a_fifo_and_a_terminal_are_let_go_with_the_close() {
    // The broker hears of no call between a close and its check, which would give it time.
    works(
        "
import fcntl, select
TIOCSPTLCK, TIOCGPTPEER = 0x40045431, 0x5441
os.mkfifo('fifo')
reader, writer = os.open('fifo', os.O_RDONLY | os.O_NONBLOCK), os.open('fifo', os.O_WRONLY)
os.close(reader)
master = os.open('/dev/ptmx', os.O_RDWR | os.O_NOCTTY); fcntl.ioctl(master, TIOCSPTLCK, bytes(4))
for _ in range(200):
    os.close(os.open('fifo', os.O_RDONLY | os.O_NONBLOCK))
    assert fails(os.write, writer, b'x'), 'the FIFO has a reader'
    os.close(fcntl.ioctl(master, TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY))
    assert select.select([master], [], [], 0)[0], 'the terminal has not hung up'",
    );
}

#[test]
fn a_caller_with_a_long_list_of_groups_is_served() {
    if !is_root() {
        return skip("only root can join a thousand groups");
    }
    let Some(fixture) = fixture(&["python3", "setpriv"]) else { return };
    let groups = Vec::from_iter((70_000..71_000).map(|group| group.to_string())).join(",");
    let code = format!(
        "{LANDLOCK}
os.mkfifo('fifo')
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
assert libc.open(b'fifo', os.O_RDONLY) == -1 and ctypes.get_errno() == errno.EINTR
signal.setitimer(signal.ITIMER_REAL, 0)
restrict(ALL, SYSTEM); assert fails(os.unlink, 'fifo')"
    );
    let mut command = fixture.command("setpriv");
    command.uid(0).args([format!("--reuid={TEST_UID}"), format!("--groups={groups}")]);
    command.args(["sandbox", "run", "--isolation", "basic", "--"]);
    python(command, &code).outcome().ok();
}

#[test]
fn the_standard_streams_open_by_name() {
    let Some(fixture) = fixture(&["bash"]) else { return };
    // The pipes are made by the shell, since a user cannot reopen those of a suite that root runs.
    let inner = "cat /dev/stdin > /dev/stdout; echo two >> /dev/fd/1; echo three >> /dev/stderr
        cat <(echo four) >> /proc/self/fd/1; cat /dev/stdin <<< five >> /dev/stdout";
    fixture.write("inner", inner);
    let log = fixture.outside.join("log").display().to_string();
    for launcher in ["", "sandbox run --isolation basic --"] {
        for end in ["2>&1 | cat".into(), format!(">> {log} 2>&1; cat {log}; rm {log}")] {
            let script = format!("echo one | {launcher} bash inner {end}");
            let output = fixture.host(&script).ok();
            assert!(output.contains("one\ntwo\nthree\nfour\nfive\n"), "{script}: {output}");
        }
    }
}

#[test]
fn the_terminal_opens_by_name() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    let script = "echo asking > /dev/tty; read word < /dev/tty; echo got $word > /dev/stdout
        echo by name > $(tty); setsid -w sh -c 'echo > /dev/tty' || echo none left
        python3 -c \"import pty; pty.spawn(['sh', '-c', 'echo inner > /dev/tty'])\" | tr a-z A-Z";
    for launcher in [&[][..], &["sandbox", "run", "--isolation", "basic", "--"]] {
        let mut terminal = Terminal::start(&fixture, &[launcher, &["sh", "-ec", script]].concat());
        terminal.expect("asking");
        terminal.send("this\n");
        for text in ["got this", "by name", "none left", "INNER"] {
            terminal.expect(text);
        }
        assert_eq!(terminal.wait(), 0);
    }
}

#[test]
fn another_terminal_of_the_user_stays_closed() {
    let Some(fixture) = fixture(&[]) else { return };
    let mut decoy = Terminal::start(&fixture, &["sleep", "1000"]);
    let name = rustix::pty::ptsname(&decoy.master, Vec::new()).unwrap().into_string().unwrap();
    let number = name.rsplit('/').next().unwrap();
    fixture.symlink(&name, "link");
    for path in [
        name.clone(),
        "link".into(),
        format!("/dev/../dev/pts/./{number}"),
        format!("/proc/self/root{name}"),
        format!("/proc/{}/fd/0", decoy.child.id()),
    ] {
        for script in [format!("echo written > {path}"), format!("true < {path}")] {
            for mode in MODES {
                fixture.brokered_shell(mode, &script).denied();
            }
            assert!(decoy.master.read(&mut [0]).is_err(), "{script}");
            fixture.host(&script).ok();
            if script.starts_with("echo") {
                decoy.expect("written\r\n");
            }
        }
    }
}

/// The broker is a part of init, and the kernel lets a process open all of its own entries.
#[test]
fn inits_entries_in_proc_stay_closed() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    let code = "
parent = int(sys.argv[1])
tasks = [parent] + [task for task in range(parent, os.getpid() + 20) if os.path.exists(f'/proc/{parent}/task/{task}')]
names = ['environ', 'mem', 'maps', 'auxv', 'cwd', 'exe', 'root/etc/passwd'] + [f'fd/{fd}' for fd in range(20)]
opened = set()
for name in names:
    for top in [f'/proc/{task}' for task in tasks] + [f'/proc/{parent}/task/{task}' for task in tasks]:
        os.symlink(f'{top}/{name}', 'link')
        for path in f'{top}/{name}', 'link', f'/proc/self/../..{top}/{name}':
            for flags in os.O_RDONLY, os.O_WRONLY:
                if not fails(lambda: os.close(os.open(path, flags | os.O_NONBLOCK))): opened.add(name)
            try: handle = os.open(path, os.O_PATH)
            except OSError: continue
            if not fails(lambda: os.close(os.open(f'/proc/self/fd/{handle}', os.O_NONBLOCK))): opened.add(name)
            os.close(handle)
        os.unlink('link')
print(*sorted(opened))";
    fixture.write("open.py", format!("{PRELUDE}{code}"));
    let unconfined = fixture.host("python3 open.py $$; true").ok();
    assert!(unconfined.contains("environ") && unconfined.contains("fd/0"), "{unconfined}");
    assert_eq!(fixture.brokered_shell(&[], "python3 open.py $PPID").ok(), "\n");
}

#[test]
fn proc_self_is_the_caller() {
    works(
        "
def check():
    os.symlink('/proc/self', 'me')
    for top in '/proc/self', 'me', '/dev/fd/..', '/proc/thread-self/../..':
        assert int(open(top + '/stat').read().split()[0]) == os.getpid(), top
    assert int(open('/proc/thread-self/stat').read().split()[0]) == threading.get_native_id()
    assert int(os.read(os.open('self/stat', 0, dir_fd=os.open('/proc', os.O_PATH)), 99).split()[0]) == os.getpid()
    os.unlink('me'); passed.append(True)
passed = []
check(); thread = threading.Thread(target=check); thread.start(); thread.join()
assert len(passed) == 2",
    );
}

/// Defines `restrict`, which handles the rights in `handled` and gives them back below some paths.
const LANDLOCK: &str = "
EXECUTE, WRITE, READ, LIST, REMOVE_DIR, REMOVE, _, MAKE_DIR, MAKE, SOCKET, FIFO, _, SYMLINK, REFER, TRUNCATE = (1 << n for n in range(15))
ALL = (1 << 15) - 1
def restrict(handled, rules):
    ruleset = libc.syscall(444, struct.pack('Q', handled), 8, 0)
    for path, rights in rules.items():
        assert libc.syscall(445, ruleset, 1, struct.pack('=Qi', rights & handled, os.open(path, os.O_PATH)), 0) == 0
    assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.syscall(446, ruleset, 0) == 0
SYSTEM = {path: EXECUTE | READ | LIST for path in ('/usr', '/etc')}
def runs(script): return subprocess.run(['sh', '-c', script]).returncode == 0
";

/// Shows that after `restrict`, the kernel and the broker refuse each of `refused` and let `allowed` through.
#[track_caller]
fn own_rules_hold(restrict: &str, refused: &[&str], allowed: &str) {
    let Some(fixture) = fixture(&["python3"]) else { return };
    let plant = |fixture: &Fixture| {
        fixture.mkdir("open");
        fixture.mkdir("closed/empty");
        fixture.write("closed/decoy", SECRET);
    };
    let listing = "ls -lR --full-time closed; cat closed/decoy";
    for script in refused {
        let control = Fixture::new();
        plant(&control);
        control.host(script).ok();
    }
    let code = format!(
        "{LANDLOCK}
if os.fork() == 0:
    {restrict}
    passed = [script for script in {refused:?} if runs(script)]
    assert not passed, passed
    assert runs({allowed:?}); os._exit(0)
assert os.wait()[1] == 0
assert runs('cat closed/decoy > copy')"
    );
    let control = Fixture::new();
    for (fixture, command) in
        [(&control, control.command("env")), (&fixture, fixture.brokered(&[]))]
    {
        plant(fixture);
        let before = fixture.host(listing).ok();
        assert!(!python(command, &code).outcome().ok().contains(SECRET));
        assert_eq!(fixture.host(listing).ok(), before);
    }
}

#[test]
fn a_processs_own_landlock_rules_hold_for_its_children() {
    own_rules_hold(
        "restrict(ALL, SYSTEM | {'open': ALL}); assert fails(open, 'closed/decoy')",
        &[
            "cat closed/decoy",
            "ls closed",
            "ln -s ../closed/decoy open/link; cat open/link",
            "ln closed/decoy open/second",
            "setsid -w cat closed/decoy",
            "prlimit --locks=5:5 cat closed/decoy",
            "echo x >> closed/decoy",
            "touch closed/new",
            "mkdir closed/directory",
            "mkfifo closed/fifo",
            "mv closed/decoy open",
            "rm closed/decoy",
            "rmdir closed/empty",
        ],
        "cd open; mkdir d; echo x > d/f; mv d/f g; cat g; rm -r d g",
    );
}

#[test]
fn a_processs_own_rules_for_ports_hold() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    if crate::common::landlock_abi() < 4 {
        return crate::common::not_applicable("Landlock has rules for ports since ABI 4");
    }
    let code = "
import socket
servers = [socket.create_server(('127.0.0.1', 0)) for _ in range(2)]
allowed, other = (server.getsockname() for server in servers)
socket.create_connection(other)
ruleset = libc.syscall(444, struct.pack('QQ', 0, 3), 16, 0)
for port in {*range(1, 3000), allowed[1]} - {other[1]}:
    assert libc.syscall(445, ruleset, 2, struct.pack('QQ', 2, port), 0) == 0
assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.syscall(446, ruleset, 0) == 0
socket.create_connection(allowed)
assert fails(socket.create_connection, other)
assert fails(socket.create_server, ('127.0.0.1', 0))";
    for command in [fixture.command("env"), fixture.brokered(&[])] {
        python(command, code).outcome().ok();
    }
}

#[test]
fn an_open_with_no_free_descriptor_changes_nothing() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    let code = "
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
while not fails(os.dup, 0): pass
assert fails(os.open, 'data', os.O_WRONLY | os.O_TRUNC)
assert fails(os.open, 'lock', os.O_WRONLY | os.O_CREAT | os.O_EXCL)
os.close(20)
assert os.open('lock', os.O_WRONLY | os.O_CREAT | os.O_EXCL) == 20
os.unlink('lock')";
    fixture.write("data", "kept");
    for command in [fixture.command("env"), fixture.brokered(&[])] {
        python(command, code).outcome().ok();
        assert_eq!(fixture.read("data"), "kept");
    }
}

#[test]
fn a_second_layer_of_its_own_gives_nothing_back() {
    own_rules_hold(
        "restrict(ALL, SYSTEM | {'open': ALL}); restrict(ALL, {'/': ALL})",
        &["cat closed/decoy", "touch closed/new"],
        "echo x > open/f; cat open/f",
    );
}

#[test]
fn its_own_rules_tell_one_right_from_another() {
    own_rules_hold(
        "restrict(ALL, SYSTEM | {'open': ALL, 'closed': WRITE})",
        &[
            "cat closed/decoy",
            "cat <> closed/decoy",
            "true > closed/decoy",
            "touch closed/new",
            "mkdir closed/directory",
            "rm closed/decoy",
            "mv closed/decoy open",
        ],
        "true >> closed/decoy",
    );
}

#[test]
fn its_own_rules_leave_alone_what_they_do_not_handle() {
    own_rules_hold(
        "restrict(REMOVE | LIST, {'open': ALL})",
        &["rm closed/decoy", "ls closed"],
        "true < closed/decoy && echo x > new && mkdir directory && chmod 600 new",
    );
}

#[test]
fn its_own_rules_keep_it_from_the_processes_outside_them() {
    own_rules_hold(
        "os.environ['OUTER'] = str(os.getppid()); restrict(ALL, SYSTEM | {'open': ALL, '/proc': READ})",
        &["cat /proc/${OUTER:-$$}/environ > open/seen"],
        "cat /proc/$$/environ /proc/$OUTER/status > open/seen",
    );
}
