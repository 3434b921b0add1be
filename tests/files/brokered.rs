//! The RPC inside `sandbox run`: it is the way to change files, and grants nothing extra.

use crate::common::{Fixture, SECRET, lacks};
use crate::json_lines;

const BROKERED: &[&str] = &["-p", "brokered"];

#[test]
fn only_the_rpc_changes_files() {
    let fixture = Fixture::new();
    fixture.run(&[], "echo x > direct").ok();
    fixture.run(BROKERED, "echo y > direct").denied();
    fixture.run(BROKERED, "echo y > new").denied();
    // The supervisor opened the workspace before init was forked.
    fixture.run(BROKERED, "for n in $(seq 30); do echo y > /proc/1/fd/$n/direct; done").denied();
    assert_eq!(fixture.read("direct"), "x\n");
    let script = "sandbox fs -y write sub/new text && cat sub/new && sandbox fs history";
    let output = fixture.run(BROKERED, script).ok();
    assert!(output.contains("\ntext") && output.ends_with("write sub/new: ok\n"), "{output}");
    assert_eq!(fixture.read("sub/new"), "text");
}

#[test]
fn with_no_direct_access_the_rpc_still_serves() {
    let fixture = Fixture::new();
    fixture.host("seq 3000000 > file").ok();
    let policy = fixture.policy("workspace.access = 'none'\nrpc.access = 'read-write'");
    fixture.run(&["-p", &policy], "cat file").denied();
    let script = "sandbox fs read file | cksum | sandbox fs -y write sum";
    fixture.run(&["-p", &policy], script).ok();
    assert_eq!(fixture.read("sum"), fixture.host("cksum < file").ok());
}

#[test]
fn the_example_clients_work() {
    if lacks(&["python3", "bash"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.decoy();
    fixture.write("client.py", include_str!("../../examples/rpc_client.py"));
    fixture.write("client.sh", include_str!("../../examples/rpc_client.sh"));
    let python = fixture.run(BROKERED, "python3 client.py").ok();
    assert_eq!(python, "hello from Python\nrefused: outside_root\n");
    assert!(fixture.run(BROKERED, "bash client.sh").ok().ends_with("}\nrefused\n"));
    assert_eq!(fixture.read("greeting.txt"), "hello from the shell\n");
}

#[test]
fn each_operation_ends_as_the_commands_own_attempt_does() {
    if lacks(&["git"]) {
        return;
    }
    let big = "head -c 2000 /dev/zero";
    for (direct, brokered, is_allowed) in [
        ("cat file", "read file", true),
        ("echo x > new", "write new x", true),
        ("mv free moved", "move free moved", true),
        ("cat .env", "read .env", false),
        ("cat link", "read link", false),
        ("cat real.txt", "read real.txt", false),
        ("cat ../.ssh/id_ed25519", "read ../.ssh/id_ed25519", false),
        ("cat out/id_ed25519", "read out/id_ed25519", false),
        ("cp -r keys shown", "copy keys shown", false),
        ("mv keys shown", "move keys shown", false),
        ("echo x > Makefile", "write Makefile x", false),
        ("rm Makefile", "delete Makefile", false),
        ("echo x >> .git/config", "append .git/config x", false),
        ("echo x > .git/hooks/pre-commit", "write .git/hooks/pre-commit x", false),
        ("mv .git old", "move .git old", false),
        (&format!("{big} > new"), &format!("write new $({big} | tr '\\0' x)"), false),
        ("cp large new", "copy large new", false),
        ("echo x >> large", "append large x", false),
    ] {
        let fixture = || {
            let fixture = Fixture::new();
            fixture.symlink(fixture.decoy().parent().unwrap(), "out");
            for path in [".env", "real.txt", "keys/a.pem"] {
                fixture.write(path, SECRET);
            }
            for path in ["file", "free/file", "Makefile"] {
                fixture.write(path, "x");
            }
            fixture.write("large", [b'x'; 2000]);
            fixture.host("git init -q; ln -s .env link; ln -s real.txt .env.local").ok();
            fixture
        };
        fixture().host(direct).ok();
        for script in [direct, &format!("sandbox fs -y {brokered}")] {
            let fixture = fixture();
            let rules = "workspace = { hide = ['*.pem', '/.env*'], protect = ['/Makefile', '/.git/config', '/.git/hooks'] }\nlimits.file_size = '1KiB'";
            let outcome = fixture.run(&["-p", &fixture.policy(rules)], script);
            assert_eq!(outcome.status == 0, is_allowed, "{script:.60}: {outcome:?}");
            assert!(outcome.status != 125 && !outcome.stdout.contains(SECRET));
        }
    }
}

#[test]
fn the_rpc_follows_the_workspaces_access() {
    let fixture = Fixture::new();
    fixture.write("file", "x");
    assert_eq!(fixture.run(&["--read-only"], "sandbox fs read file").ok(), "x");
    for flags in [&["--read-only"][..], &["-p", "brokered", "--read-only"]] {
        fixture.run(flags, "sandbox fs -y delete file").fails(2, "read-only");
    }
    fixture.run(BROKERED, "sandbox fs --read-only -y delete file").fails(2, "read-only");
    fixture.run(BROKERED, "setsid --wait sandbox fs delete file").fails(3, "nobody to ask");
    let strict = fixture.run(&["-p", "strict"], "echo $SANDBOX_RPC_FD$SANDBOX_RPC_SOCKET");
    assert_eq!((strict.status, &*strict.stdout), (0, "\n"));
    assert!(fixture.path("file").exists());
}

#[test]
fn the_audit_log_has_the_run_its_operations_and_its_refusals() {
    let fixture = Fixture::new();
    let script = "echo \"$(echo cont)ents\" | sandbox fs -y write a; sandbox fs read .env";
    fixture.run(&["-p", "brokered", "--audit-log", "../log"], script).fails(2, "hidden");
    let log = fixture.read("~/log");
    let records =
        json_lines(&log).into_iter().map(|it| format!("{} {}", it["action"], it["success"]));
    assert_eq!(
        Vec::from_iter(records).join(" "),
        r#""run" true "write" true "read" false "exit" false"#
    );
    assert!(!log.contains("contents"));
}
