//! The host's processes are safe, nothing is gained, and nothing outlives the run.

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use rustix::process::Signal;

use crate::common::{Fixture, eventually, lacks, needs_full, part_needs_full};
use crate::{Shell, python};

#[test]
fn a_host_process_cannot_be_touched() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    // It lets anybody trace it, so that Yama is not what refuses.
    let decoy = python(
        "libc.prctl(0x59616d61, ctypes.c_long(-1)); print('=done=', flush=True); sys.stdin.read()",
    );
    let mut command = fixture.command("sh");
    command.args(["-c", &format!("exec {decoy}")]);
    let mut decoy = Shell::start(command);
    decoy.ask("");
    let pid = decoy.child.id();
    for code in [
        format!("os.kill({pid}, 28)"),
        format!("import signal; signal.pidfd_send_signal(os.pidfd_open({pid}), 28)"),
        format!("call('tgkill', {pid}, {pid}, 28)"),
        format!("call('sigqueue', {pid}, 28, 0)"),
        format!("call('ptrace', 0x4206, {pid}, 0, 0)"),
        format!("open('/proc/{pid}/environ').read()"),
        format!("import resource; resource.prlimit({pid}, resource.RLIMIT_NOFILE, (99, 99))"),
        format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)"),
        format!("os.sched_setaffinity({pid}, os.sched_getaffinity(0))"),
    ] {
        fixture.refuses(&[], &python(&code));
    }
    fixture.run(&[], "kill -KILL 0");
    assert!(decoy.child.try_wait().unwrap().is_none());
}

#[test]
fn the_hosts_shared_memory_cannot_be_found() {
    if lacks(&["python3"]) {
        return;
    }
    let (fixture, key) = (Fixture::new(), 0x5a00_0000 + std::process::id());
    fixture.host(&python(&format!("call('shmget', {key}, 4096, 0o3600)"))).ok();
    let find = python(&format!("call('shmget', {key}, 0, 0)"));
    let outcomes = (fixture.host(&find), fixture.run(&[], &find));
    fixture.host(&python(&format!("call('shmctl', call('shmget', {key}, 0, 0), 0, None)"))).ok();
    outcomes.0.ok();
    outcomes.1.denied();
}

#[test]
fn processes_inside_can_signal_each_other() {
    let script = "sleep 100 & kill $! && wait $!; echo $?; setsid sleep 100 & sleep 0.1; kill -KILL -$! || kill -KILL $!; wait $!; echo $?";
    assert_eq!(Fixture::new().run(&[], script).ok(), "143\n137\n");
}

#[test]
fn no_privilege_can_be_gained() {
    if lacks(&["unshare"]) {
        return;
    }
    let fixture = Fixture::new();
    let status = fixture.run(&[], "cat /proc/self/status").ok();
    let none = "\t0000000000000000";
    for line in [
        &format!("CapEff:{none}"),
        &format!("CapPrm:{none}"),
        &format!("CapAmb:{none}"),
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
    ] {
        assert!(status.contains(line), "{line}\n{status}");
    }
    // Executing a program empties the other sets by itself, unless the user is root.
    if !part_needs_full("the bounding set: emptying it needs a user namespace") {
        assert!(status.contains(&format!("CapBnd:{none}")), "{status}");
    }
    fixture.refuses(&[], "unshare --user true");
}

#[test]
fn each_namespace_is_new() {
    if needs_full("`basic` isolation makes no namespaces") {
        return;
    }
    let (fixture, script) =
        (Fixture::new(), "cd /proc/self/ns && readlink user mnt pid ipc uts net");
    let (outside, inside) = (fixture.host(script).ok(), fixture.run(&[], script).ok());
    assert_eq!(outside.lines().zip(inside.lines()).filter(|(a, b)| a != b).count(), 6);
}

#[test]
fn a_daemon_ends_with_the_command() {
    // The daemon holds the output open, so reading it to the end shows that it is gone.
    let fixture = Fixture::new();
    let mut shell = fixture.shell(&[]);
    shell.ask("(setsid sh -c 'trap \"\" TERM HUP; sleep 1000' &)");
    assert_eq!(shell.finish().status, 0);
}

#[test]
fn everything_ends_with_a_killed_supervisor() {
    let fixture = Fixture::new();
    let mut shell = fixture.shell(&[]);
    shell.ask("(setsid sleep 1000 &); trap 'sleep 1000' EXIT");
    shell.signal(Signal::KILL);
    assert_eq!(shell.finish().status, 137);
    crate::common::eventually("no files are left", || {
        std::fs::read_dir(fixture.root.join("tmp")).unwrap().count() == 0
    });
}

#[test]
fn signals_are_forwarded() {
    let fixture = Fixture::new();
    for (signal, name) in
        [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")]
    {
        // Whoever started the tests may be ignoring the signal, and a shell cannot undo that.
        let mut command = fixture.command("env");
        command.args(["--default-signal", "sandbox", "run", "--", "sh", "-c"]);
        command.arg(format!("trap 'exit 42' {name}; echo =done=; while :; do sleep 0.05; done"));
        let mut shell = Shell::start(command);
        shell.ask("");
        shell.signal(signal);
        assert_eq!(shell.finish().status, 42, "{name}");
    }
}

#[test]
fn the_policy_adjusts_the_filter() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let compare =
        python(&format!("call('syscall', {}, os.getpid(), os.getpid(), 1, 0, 0)", libc::SYS_kcmp));
    let compare = format!("{compare} 2>&1 | (! grep 'not permitted')");
    fixture.refuses(&[], &compare);
    fixture.run(&["-p", &fixture.policy("syscalls.allow = ['kcmp']")], &compare).ok();
    fixture.refuses(&["-p", &fixture.policy("syscalls.deny = ['uname']")], "uname");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_through_the_32_bit_gate_kills() {
    use std::process::Stdio;

    use crate::common::Run as _;

    if lacks(&["cc"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("gate.c", r#"int main(void) { long pid; __asm__ volatile("int $0x80" : "=a"(pid) : "a"(20)); return pid <= 0; }"#);
    fixture.host("cc gate.c -o gate && ./gate").ok();
    assert_eq!(fixture.sandbox(&["run", "./gate"]).stdin(Stdio::null()).outcome().status, 128 + 31);
}

#[test]
fn the_mounts_do_not_outlast_the_run() {
    if needs_full("only it has mounts") {
        return;
    }
    // The next run may need the directories of an overlay on the disk at once.
    for (flags, may_linger) in [(&[][..], true), (&["-p", "rust"], false), (&["--review"], false)] {
        let fixture = Fixture::new();
        let mut shell = fixture.shell(flags);
        shell.ask("true");
        // The supervisor's last child is init, and init's is the command.
        let child = |pid| {
            fixture.host(&format!("cat /proc/{pid}/task/*/children | awk '{{ printf $NF }}'")).ok()
        };
        let private = format!("/proc/{}/root/dev/shm", child(child(shell.child.id().to_string())));
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK).unwrap();
        inotify.add_watch(private.as_str(), AddWatchFlags::IN_DELETE_SELF).unwrap();
        let is_unmounted = || {
            let events = inotify.read_events().unwrap_or_default();
            events.iter().any(|event| event.mask.contains(AddWatchFlags::IN_UNMOUNT))
        };
        assert!(!is_unmounted());
        shell.finish().ok();
        if may_linger {
            eventually("the unmounting", is_unmounted);
        } else {
            assert!(is_unmounted(), "{flags:?}");
        }
    }
}
