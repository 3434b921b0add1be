//! Where `full` cannot be set up, `auto` runs `basic`, or refuses. Nothing runs unconfined.

use crate::common::{Fixture, Run, SECRET, lacks};
use crate::{NO_NAMESPACES, gaps};

/// Each way in which a machine refuses: a prefix for the command, and the step that then fails.
fn refusals() -> Vec<(String, &'static str)> {
    let fail = |what: &str| format!("strace -f -o /dev/null {what}:error=EPERM");
    vec![
        (NO_NAMESPACES.into(), "create the namespaces: a limit in /proc/sys/user"),
        // Docker's seccomp profile.
        ("strace -o /dev/null -e inject=clone:error=EPERM:when=1".into(), "create the namespaces"),
        // AppArmor on Ubuntu lets the namespace be made, and refuses one of these.
        (fail("--quiet=all -P /proc/self/uid_map -e inject=openat"), "write the id map"),
        (fail("-e inject=mount"), "make the mounts private"),
        (fail("-e inject=ioctl") + ":when=1", "bring up the loopback device"),
        // Docker and Kubernetes cover parts of /proc.
        ("bwrap --dev-bind / / --ro-bind /dev/null /proc/version".into(), "mount /proc"),
        // Filters that know only some of the calls.
        (fail("-e inject=fsopen"), "mount /dev/pts"),
        (fail("-e inject=open_tree"), "mount the new root"),
        (fail("-e inject=pivot_root"), "switch to the new root"),
        (fail("-e inject=unshare"), "create the network namespace"),
    ]
}

#[test]
fn at_each_failing_step_the_command_runs_once_and_confined() {
    if lacks(&["bwrap", "strace"]) {
        return;
    }
    for (machine, step) in refusals() {
        let fixture = Fixture::new();
        let script = format!("sh -c 'echo ran >> log; cat; cat {}'", fixture.decoy().display());
        assert_eq!(fixture.auto(&format!("{machine} {script} && rm log")).ok(), SECRET);
        let run = format!("{machine} sandbox run --status-file ../status -- {script}");
        let outcome = fixture.shell(&run).outcome_with("input").denied();
        assert!(!outcome.stderr.contains("sandbox:"), "{step}: {outcome:#?}");
        assert_eq!((outcome.stdout.as_str(), fixture.read("log").as_str()), ("input", "ran\n"));
        let status = fixture.json("~/status");
        assert_eq!(status["isolation"], "basic");
        assert_eq!(gaps(&status), ["invisibility"]);
        assert_eq!(fixture.host("ls -A $TMPDIR").ok(), "");
    }
}

#[test]
fn full_never_falls_back_and_names_the_step_and_a_remedy() {
    if lacks(&["bwrap", "strace"]) {
        return;
    }
    let fixture = Fixture::new();
    for (machine, step) in refusals() {
        let run = format!("{machine} sandbox run --isolation full -- touch marker");
        let refusal = fixture.auto(&run).fails(125, step).stderr;
        assert!(refusal.contains(". ") && !refusal.contains("basic"), "{refusal}");
        assert!(!fixture.path("marker").exists());
    }
}

#[test]
fn what_basic_cannot_give_is_refused() {
    if lacks(&["bwrap"]) {
        return;
    }
    let fixture = Fixture::new();
    let policy = |toml| format!("-p {}", fixture.policy(toml));
    for (flags, reason) in [
        (policy("nested = true"), "cannot let the command make namespaces"),
        ("--review".into(), "a review needs user namespaces"),
    ] {
        let run = format!("sandbox run {flags} -- sh -c 'echo ran'");
        assert!(fixture.auto(&run).ok().starts_with("ran\n"), "{flags}");
        let refusal = fixture.auto(&format!("{NO_NAMESPACES} {run}")).fails(125, reason);
        assert!(refusal.stdout.is_empty() && refusal.stderr.contains("namespaces"));
    }
}

#[test]
fn without_landlock_nothing_runs_with_or_without_namespaces() {
    if lacks(&["bwrap", "strace"]) {
        return;
    }
    let fixture = Fixture::new();
    for machine in ["", NO_NAMESPACES] {
        for errno in ["ENOSYS", "EOPNOTSUPP", "EPERM"] {
            let strace =
                format!("strace -o /dev/null -e inject=landlock_create_ruleset:error={errno}");
            let run = format!("{machine} {strace} sandbox run -- touch marker");
            fixture.auto(&run).fails(125, "`landlock` in its `lsm=` list");
        }
    }
    let at = |abi, machine| {
        fixture.auto(&format!("SANDBOX_LANDLOCK_ABI={abi} {machine} sandbox run -- touch marker"))
    };
    at(2, NO_NAMESPACES).fails(125, "needs Landlock ABI 3");
    assert!(!fixture.path("marker").exists());
    at(1, "").ok();
}

#[test]
fn the_cap_on_the_abi_only_lowers_it_and_is_reported() {
    let fixture = Fixture::new();
    let run =
        |cap| format!("SANDBOX_LANDLOCK_ABI={cap} sandbox run --status-file status true 2>&1");
    assert!(fixture.auto(&run("2")).ok().contains("holds Landlock to ABI 2"));
    assert_eq!(gaps(&fixture.json("status")), ["sockets-in-grants"]);
    assert_eq!(fixture.auto(&run("")).ok(), "");
    let kernels = fixture.json("status")["landlock_abi"].clone();
    fixture.auto(&run("999")).ok();
    assert_eq!(fixture.json("status")["landlock_abi"], kernels);
    assert_eq!(fixture.auto(&run("new")).status, 125);
}

#[test]
fn the_guards_hold_with_no_warning() {
    if lacks(&["bwrap"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.host("git init -q; echo KEY=decoy > .env; touch notes").ok();
    let run = |script| {
        fixture
            .auto(&format!("{NO_NAMESPACES} sandbox run --status-file ../status sh -c '{script}'"))
    };
    let quiet = run("git add -A; git -c user.name=a -c user.email=a@b commit -qm x");
    assert_eq!((quiet.status, &*quiet.stderr), (0, ""));
    assert_eq!(fixture.json("~/status")["isolation"], "basic");
    assert!(!run("cat .env").ok().contains("decoy"));
    run("echo x > .git/hooks/pre-commit")
        .fails(0, "held back from the host: .git/hooks/pre-commit");
    assert!(!fixture.path(".git/hooks/pre-commit").exists());
}

#[test]
fn the_private_directory_is_never_in_a_grant_and_always_removed() {
    let fixture = Fixture::new();
    let script = "cd $TMPDIR; pwd; mkdir -p $(seq -s / 30); chmod 0 1/2/3 1";
    for place in [fixture.mkdir("tmp"), fixture.path("missing"), "/usr".into()] {
        let mut run = fixture.basic(4);
        let private = run.env("TMPDIR", place).args(["sh", "-ec", script]).outcome().ok();
        let top = std::path::Path::new(private.trim()).parent().unwrap();
        assert!(top.parent() == Some("/tmp".as_ref()) && !top.exists(), "{private}");
    }
}

#[test]
fn without_a_listener_basic_refuses_and_names_the_cause() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    let run = "sandbox run --isolation basic -- touch marker";
    fixture
        .auto(&format!("strace -f -o /dev/null -e inject=seccomp:error=EBUSY {run}"))
        .fails(125, "WSL2");
    assert!(!fixture.path("marker").exists());
    fixture.auto(run).ok();
}
