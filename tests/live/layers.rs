//! What confines a further command, and keeps every command from init.

use crate::common::{
    Fixture, Run, SECRET, eventually, lacks, landlock_abi, needs_full, not_applicable,
};
use crate::{Live, Process};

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
