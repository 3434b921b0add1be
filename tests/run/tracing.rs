//! The command's processes can trace each other, and gain nothing by it.

use crate::common::{Fixture, Run, lacks, landlock_abi, part_needs_full};
use crate::{Shell, python};

/// `ways(pid)` names the ways into a process that work. `child()` starts one that anybody may trace.
const WAYS: &str = "
import time
word = ctypes.create_string_buffer(8)
def child():
    pid = os.fork()
    if pid == 0: time.sleep(600); os._exit(0)
    return pid
def copy(name, pid):
    local = (ctypes.c_size_t * 2)(ctypes.addressof(word), 8)
    # A bad address is told only to those who may look.
    getattr(libc, name)(pid, local, 1, (ctypes.c_size_t * 2)(8, 8), 1, 0)
    if ctypes.get_errno() != 14: raise OSError()
def ways(pid):
    found = []
    for name, way in [('read', lambda: copy('process_vm_readv', pid)),
                      ('write', lambda: copy('process_vm_writev', pid)),
                      ('mem', lambda: open(f'/proc/{pid}/mem', 'rb')),
                      ('seize', lambda: call('ptrace', 0x4206, pid, 0, 0))]:
        try: way(); found.append(name)
        except OSError: pass
    return ' '.join(found)
";
const OWN_CHILD: &str = "pid = child(); print(ways(pid)); os.kill(pid, 9)";
const ALL: &str = "read write mem seize\n";

fn probe(code: &str) -> String {
    python(&format!("{WAYS}{code}"))
}

#[test]
fn a_child_is_in_reach_unless_the_policy_denies_ptrace() {
    if lacks(&["python3"]) {
        return;
    }
    let (fixture, script) = (Fixture::new(), probe(OWN_CHILD));
    assert_eq!(fixture.host(&script).ok(), ALL);
    assert_eq!(fixture.run(&[], &script).ok(), if landlock_abi() < 2 { "mem\n" } else { ALL });
    let denying = fixture.policy("syscalls.deny = ['ptrace']");
    assert_eq!(fixture.run(&["-p", &denying], &script).ok(), "mem\n");
    assert_eq!(fixture.run(&["-p", "strict"], &script).ok(), "mem\n");
    if !part_needs_full("`nested` needs mounts") {
        let nested = fixture.run(&["-p", &fixture.policy("nested = true")], &script).ok();
        assert_eq!(nested, if landlock_abi() < 6 { "mem\n" } else { ALL });
    }
}

#[test]
fn init_the_supervisor_and_a_host_process_are_out_of_reach() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    // It lets anybody trace it, so that Yama is not what refuses.
    let waiting = "libc.prctl(0x59616d61, ctypes.c_long(-1)); print('=done=', flush=True); input()";
    let mut command = fixture.command("sh");
    command.args(["-c", &format!("exec {}", python(waiting))]);
    let mut decoy = Shell::start(command);
    assert!(std::io::BufRead::read_line(&mut decoy.output, &mut String::new()).is_ok());
    let into = |pid: &str| format!("{} {pid}", probe("print(ways(int(sys.argv[1])))"));
    let decoy_id = decoy.child.id().to_string();
    assert_eq!(fixture.host(&into(&decoy_id)).ok(), ALL);

    let mut policies = vec!["", "syscalls.allow = ['ptrace']"];
    if !part_needs_full("`nested` needs mounts") {
        policies.push("nested = true\nsyscalls.allow = ['ptrace']");
    }
    for policy in policies {
        let mut shell = fixture.shell(&["-p", &fixture.policy(policy)]);
        for pid in [&decoy_id, &shell.child.id().to_string(), "$PPID"] {
            assert_eq!(shell.ask(&into(pid)), "\n", "{pid} under {policy}");
        }
    }
    assert!(decoy.child.try_wait().unwrap().is_none());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_that_a_tracer_puts_in_meets_the_filter_and_the_broker() {
    use std::os::unix::fs::PermissionsExt as _;

    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let decoy = fixture.write(fixture.outside.join("decoy"), "");
    // The child's harmless `getppid` becomes another call, once the kernel has begun on it.
    let swapping = |number: libc::c_long, arguments: &str| {
        python(&format!(
            "path = ctypes.create_string_buffer(b'{}')
pid = os.fork()
if pid == 0:
    call('ptrace', 0, 0, 0, 0); os.kill(os.getpid(), 19)
    os._exit(libc.syscall(110, {arguments}) != 0)
registers = (ctypes.c_ulong * 27)()
while os.WIFSTOPPED(status := os.waitpid(pid, 0)[1]):
    call('ptrace', 12, pid, 0, registers)
    if registers[15] == 110: registers[15] = {number}; call('ptrace', 13, pid, 0, registers)
    call('ptrace', 24, pid, 0, 0)
print(os.WEXITSTATUS(status))",
            decoy.display()
        ))
    };
    assert_eq!(fixture.run(&[], &swapping(libc::SYS_sched_yield, "0")).ok(), "0\n");
    let flags = ["--read", decoy.to_str().unwrap()];
    let mode = || decoy.metadata().unwrap().permissions().mode() & 0o777;
    let (unshare, chmod) =
        (swapping(libc::SYS_unshare, "0x10000000"), swapping(libc::SYS_chmod, "path, 0o701"));
    for script in [unshare, chmod] {
        assert_eq!(fixture.run(&flags, &script).ok(), "1\n");
        assert_ne!(mode(), 0o701);
        assert_eq!(fixture.host(&script).ok(), "0\n");
    }
    assert_eq!(mode(), 0o701);
}

#[test]
fn a_tracer_that_never_lets_go_does_not_prolong_the_run() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let policy = fixture.policy("syscalls.allow = ['ptrace']");
    // The child holds its parent at the stop before the end, from a session of its own.
    let held = python(
        "import time
libc.prctl(0x59616d61, ctypes.c_long(-1))
if os.fork() == 0:
    os.setsid(); call('ptrace', 0x4206, os.getppid(), 0, 0x40); print('held', flush=True)
time.sleep(600)",
    );
    let leftover = fixture.run(&["-p", &policy], &format!("({held} &) | head -n 1"));
    assert_eq!(leftover.ok(), "held\n");
    let mut first = fixture.sandbox(&["run", "-p", &policy, "--timeout=2s", "--", "sh", "-c"]);
    assert_eq!(first.arg(format!("exec {held}")).outcome().status, 124);
}

/// Two processes that hold each other so would outlast the test. A tracer outside the run holds
/// one in the same stop, and can let go.
#[test]
fn a_process_that_is_held_at_its_exit_does_not_prolong_the_run() {
    if lacks(&["python3"]) {
        return;
    }
    let holder = python(
        "import subprocess
words = ['sandbox', 'run', '--timeout', sys.argv[1], '--', 'sh', '-c', sys.argv[2]]
run = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
run.stdout.readline()
def youngest(pid):
    threads = f'/proc/{pid}/task'
    children = ''.join(open(f'{threads}/{it}/children').read() for it in os.listdir(threads))
    return youngest(int(children.split()[-1])) if children else pid
held = youngest(run.pid)
call('ptrace', 0x4206, held, 0, 0x40)
run.stdin.close()
print(run.wait(60), open(f'/proc/{held}/stat').read().split()[2])",
    );
    let fixture = Fixture::new();
    let leftover = fixture.host(&format!("{holder} 10m 'sleep 600 & echo; read line; exit 7'"));
    assert_eq!(leftover.ok(), "7 t\n");
    assert_eq!(fixture.host(&format!("{holder} 3s 'echo; exec sleep 600'")).ok(), "124 t\n");
}

#[test]
fn root_under_another_id_cannot_open_the_kernels_settings() {
    if !crate::common::is_root() {
        return crate::common::skip("only root can test a caller who is root");
    }
    if lacks(&["unshare"]) {
        return;
    }
    let fixture = Fixture::new();
    let top = tempfile::tempdir_in(&fixture.root).unwrap();
    std::fs::set_permissions(&top, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::create_dir(top.path().join("project")).unwrap();
    // The host name is opened and not written, in a namespace of the test's own.
    let open = |launcher: &str| {
        let script = format!(
            "unshare -u unshare --map-user=1000 --map-group=1000 {launcher} \
             sh -c ': >> /proc/sys/kernel/hostname'"
        );
        let users = fixture.command("sh");
        let mut command = std::process::Command::new("sh");
        command.env_clear().envs(users.get_envs().filter_map(|(name, it)| Some((name, it?))));
        command.env("HOME", top.path()).env_remove("TMPDIR");
        command.current_dir(top.path().join("project")).args(["-c", &script]).outcome()
    };
    open("").ok();
    open("sandbox run --").denied();
}

#[test]
fn a_command_that_asks_to_be_traced_goes_on() {
    if lacks(&["python3"]) {
        return;
    }
    let code =
        "import ctypes, os; assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0; os.system('echo on')";
    let fixture = Fixture::new();
    let mut command = fixture.sandbox(&["run", "--timeout", "60s", "--", "python3", "-c", code]);
    assert_eq!(command.outcome().ok(), "on\n");
}
