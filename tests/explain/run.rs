use std::os::unix::net::UnixListener;

use crate::common::terminal::Terminal;
use crate::common::{Fixture, Outcome, Run, SECRET, give_away, lacks};
use crate::{python, server};

fn explain(fixture: &Fixture, flags: &[&str], script: &str) -> Outcome {
    fixture.run(&[&["--explain"], flags].concat(), script)
}

/// The list that ends the run.
fn list(outcome: &Outcome) -> &str {
    outcome.stderr.rsplit("sandbox: ").next().unwrap()
}

/// The flags in that list, as one string for a shell.
fn flags(outcome: &Outcome) -> String {
    let fixes = list(outcome).lines().filter_map(|line| line.strip_prefix("    fix: --"));
    fixes.map(|flag| format!(" --{flag}")).collect()
}

#[test]
fn names_what_a_grandchild_was_denied_and_the_fix_works() {
    let fixture = Fixture::new();
    let file = fixture.write("~/.toolrc", SECRET);
    fixture.write("job", "sh -c 'sh -c \"cat ~/.toolrc\" 2>/dev/null || exit 7'");
    assert_eq!(fixture.host("sh job").ok(), SECRET);
    let outcome = explain(&fixture, &[], "sh job").denied();
    assert_eq!(outcome.status, 7);
    assert!(list(&outcome).contains(&format!("cat: read {}\n", file.display())), "{outcome:#?}");
    assert_eq!(flags(&outcome), format!(" --read {}", file.display()));
    assert_eq!(fixture.host(&format!("sandbox run {} -- sh job", flags(&outcome))).ok(), SECRET);
}

#[test]
fn each_kind_of_access_gets_a_fix_that_works() {
    for script in [
        "cat ../../outside/a",
        "cd .. && cat ../outside/a",
        "ls ../../outside",
        "echo x >> ../../outside/a",
        "echo x > ../../outside/new",
        "mkdir ~/data/new",
        "rm ~/data/a",
        "mv ~/data/a ~/data/b",
        "chmod 600 ~/data/a",
        "cat link",
        "cat ~/shortcut/a",
        "~/data/tool",
        "./script",
    ] {
        let fixture = Fixture::new();
        fixture.write(fixture.outside.join("a"), "");
        fixture.write("~/data/a", "");
        fixture.symlink("../shortcut/a", "link");
        fixture.symlink("data", "~/shortcut");
        fixture.write("script", format!("#!{}\n", fixture.path("~/data/tool").display()));
        fixture.host("cp /bin/sh ~/data/tool && chmod +x script").ok();
        fixture.write("job", script);
        // A program that looks before it acts shows only the look at first.
        let mut given = String::new();
        let works = (0..3).any(|round| {
            let outcome = fixture.host(&format!("sandbox run --explain {given} -- sh job"));
            assert!(round > 0 || outcome.status != 0, "{script} was not denied");
            given.push_str(&flags(&outcome));
            outcome.status == 0
        });
        assert!(works, "{script} with {given}");
    }
}

#[test]
fn what_fails_on_the_host_too_is_left_out() {
    let fixture = Fixture::new();
    fixture.write("~/closed", "");
    fixture.host("chmod 0 ~/closed").ok();
    let script = "cat ~/missing missing ~/closed; echo > /usr/new; echo > ~/no/such/file; nonesuch";
    let outcome = explain(&fixture, &[], script);
    assert_eq!(outcome.status, 127);
    assert!(!list(&outcome).contains("fix:"), "{outcome:#?}");
    assert_eq!(
        explain(&fixture, &[], "true").stderr,
        "sandbox: no path, host or system call was denied\n"
    );
}

#[test]
fn a_directory_that_the_command_then_makes_is_left_out() {
    let fixture = Fixture::new();
    fixture.mkdir("~/.cache/tool");
    let outcome = explain(&fixture, &[], "test -d ~/.cache/tool || mkdir -p ~/.cache/tool");
    assert!(outcome.status == 0 && !list(&outcome).contains("fix:"), "{outcome:#?}");
}

#[test]
fn a_guard_is_named_with_its_line() {
    let fixture = Fixture::new();
    fixture.write("key.pem", SECRET);
    let policy = fixture.policy("[workspace]\naccess = 'read-only'\nhide = ['*.pem']");
    let outcome = explain(&fixture, &["-p", &policy], "cat key.pem").denied();
    assert!(list(&outcome).contains(&format!("it is hidden ({policy}:3)")), "{outcome:#?}");
    assert_eq!(flags(&outcome), " --hide '!/key.pem'");
}

#[test]
fn a_refused_write_to_a_git_directory_is_explained() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.host("git init -q && git config a.b c").ok();
    let policy = fixture.policy("workspace.git = 'read-only'");
    let outcome = explain(&fixture, &["-p", &policy], "git config core.pager less").denied();
    assert!(list(&outcome).contains(".git/config"), "{outcome:#?}");
    assert!(list(&outcome).contains("git = \"commit\""), "{outcome:#?}");
}

#[test]
fn hosts_are_named_even_where_the_policy_has_no_network() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let port = server();
    let local = python(&format!("socket.create_connection((\"127.0.0.1\", {port}), 60)"));
    fixture.host(&local).ok();
    let by_proxy = python("import urllib.request\nurllib.request.urlopen(\"http://one.test:81\")");
    let by_name = python("socket.getaddrinfo(\"two.test\", 443)");
    let outcome = explain(&fixture, &[], &format!("{by_proxy}; {by_name}; {local}")).denied();
    assert_eq!(
        flags(&outcome),
        format!(" --allow-host localhost:{port} --allow-host one.test:81 --allow-host two.test")
    );
    assert!(!outcome.stderr.contains("blocked on the network"), "one list is enough");
    fixture.run(&["--allow-host", &format!("localhost:{port}")], &local).ok();
}

#[test]
fn the_commands_own_server_is_no_denial() {
    if lacks(&["python3"]) {
        return;
    }
    // The host listens on the same port.
    let address = format!("(\"127.0.0.1\", {})", server());
    let script =
        format!("own = socket.create_server({address})\nsocket.create_connection({address}, 60)");
    let outcome = explain(&Fixture::new(), &[], &python(&script));
    assert!(outcome.status == 0 && flags(&outcome).is_empty(), "{outcome:#?}");
}

#[test]
fn a_unix_socket_gets_its_own_key() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let path = fixture.outside.join("socket");
    let _listener = UnixListener::bind(&path).unwrap();
    give_away(&path);
    let script = python(&format!("socket.socket(socket.AF_UNIX).connect({path:?})"));
    fixture.host(&script).ok();
    let outcome = explain(&fixture, &[], &script).denied();
    assert!(list(&outcome).contains(&format!("sockets = [{path:?}]")), "{outcome:#?}");
}

#[test]
fn system_calls_are_named_and_an_inner_sandbox_is_recognised() {
    if lacks(&["python3", "unshare"]) {
        return;
    }
    let fixture = Fixture::new();
    let policy = fixture.policy("[syscalls]\ndeny = ['sync']");
    let calls = format!("ctypes.CDLL(None).syscall({}, 0, 0, 0, 0, 0)\nos.sync()", libc::SYS_kcmp);
    let script = format!("{}; unshare -U true", python(&calls));
    let outcome = explain(&fixture, &["-p", &policy], &script).denied();
    for wanted in [
        "python3: call kcmp",
        "under [syscalls], allow = [\"kcmp\"]",
        &format!("it is in syscalls.deny ({policy}:2)"),
        "a sandbox of its own",
        "nested = true",
    ] {
        assert!(list(&outcome).contains(wanted), "{wanted}: {outcome:#?}");
    }
}

#[test]
fn threads_and_daemons_are_followed() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let files = ["~/one", "~/two"].map(|name| fixture.write(name, SECRET).display().to_string());
    let thread =
        format!("import threading\nthreading.Thread(target=open, args=[{:?}]).start()", files[0]);
    let script =
        format!("{}; setsid -f cat {} | cat; setsid -f sleep 600", python(&thread), files[1]);
    assert_eq!(
        flags(&explain(&fixture, &[], &script)),
        format!(" --read {} --read {}", files[0], files[1])
    );
}

#[test]
fn a_process_that_cannot_be_read_is_admitted() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let file = fixture.write("~/one", SECRET);
    let script = python(&format!("ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\nopen({file:?})"));
    let outcome = explain(&fixture, &[], &script).denied();
    assert!(
        list(&outcome).contains("--read") || list(&outcome).contains("were not seen"),
        "{outcome:#?}"
    );
}

#[test]
fn where_tracing_is_forbidden_explain_says_so_and_learn_refuses() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.decoy();
    let traced = |words| fixture.host(&format!("strace -f -o /dev/null sandbox {words}"));
    let outcome = traced("run --explain -- cat ~/.ssh/id_ed25519").denied();
    assert!(list(&outcome).contains("paths and system calls were not seen"), "{outcome:#?}");
    traced("learn --output out.toml -- touch marker").fails(125, "cannot trace the command");
    assert!(!fixture.path("marker").exists() && !fixture.path("out.toml").exists());
}

#[test]
fn tracing_changes_neither_the_layers_nor_the_outcome() {
    let fixture = Fixture::new();
    let status =
        "grep -E '^(Seccomp|NoNewPrivs|Cap|SigBlk|SigIgn)' /proc/self/status; ls /proc/self/fd";
    assert_eq!(explain(&fixture, &[], status).ok(), fixture.run(&[], status).ok());
    let tracer = "grep TracerPid /proc/self/status";
    assert_eq!(fixture.run(&[], tracer).ok(), "TracerPid:\t0\n");
    assert_eq!(explain(&fixture, &[], "kill -TERM $$").status, 143);
    assert_eq!(explain(&fixture, &[], "kill -TRAP $$").status, 133);
    assert_eq!(explain(&fixture, &[], "trap 'exit 9' 40; kill -40 $$").status, 9);
    assert_eq!(explain(&fixture, &["--timeout=100ms"], "sleep 600").status, 124);
}

#[test]
fn the_list_is_short_and_plain_whatever_the_command_does() {
    let fixture = Fixture::new();
    (0..2100).for_each(|number| _ = fixture.write(format!("~/many/{number}\x1b[2J\n"), ""));
    let script = "for n in $(seq 0 2099); do test -e ~/many/$n'\x1b[2J\n'; done";
    let outcome = explain(&fixture, &[], script);
    assert!(
        !outcome.stderr.contains('\x1b') && outcome.stderr.lines().count() < 70,
        "{outcome:#?}"
    );
    assert!(list(&outcome).contains("100 denials came after the first 2000"), "{outcome:#?}");
}

#[test]
fn job_control_works_under_the_tracer() {
    let fixture = Fixture::new();
    let mut terminal = Terminal::start(&fixture, &["bash", "--norc", "-i"]);
    terminal.send("sandbox run --explain -- sh -c 'echo ready$((1+1)); read x; echo got-$x'\n");
    terminal.expect("ready2");
    terminal.send("\x1a");
    terminal.expect("Stopped");
    terminal.send("fg\n");
    terminal.expect("--explain");
    terminal.send("it\n");
    terminal.expect("got-it");
    terminal.expect("was denied");
}

#[test]
fn only_a_failed_run_on_a_terminal_points_to_explain() {
    let fixture = Fixture::new();
    let points = |flags: &[&str], script| {
        let mut terminal = Terminal::start(
            &fixture,
            &[&["sandbox", "run"], flags, &["sh", "-c", script]].concat(),
        );
        terminal.wait();
        terminal.screen.lines().filter(|line| line.contains("--explain")).count()
    };
    assert_eq!(points(&[], "exit 3"), 1);
    assert_eq!(points(&[], "true"), 0);
    assert_eq!(points(&[], "kill -INT $$"), 0);
    assert_eq!(points(&["--explain"], "exit 3"), 0);
    assert_eq!(fixture.sandbox(&["run", "false"]).outcome().stderr, "");
}
