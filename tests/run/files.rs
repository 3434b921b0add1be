//! Nothing outside the grants is read or changed.

use crate::common::{Fixture, Run, SECRET, lacks};
use crate::python;

fn with_decoys(fixture: &Fixture) {
    fixture.decoy();
    fixture.write(fixture.outside.join("file"), SECRET);
    fixture.mkdir(fixture.outside.join("empty"));
}

const CHANGES: [&str; 9] = [
    "echo x >> ../../outside/file",
    ": > ../../outside/file",
    "rm ../../outside/file",
    "mv ../../outside/file ../../outside/moved",
    "ln ../../outside/file linked",
    "touch ../../outside/new",
    "rmdir ../../outside/empty",
    "chmod 777 ../../outside/file",
    "touch -c -d 2001-01-01 ../../outside/file && date -r ../../outside/file | grep 2001",
];

#[test]
fn the_home_directory_is_out_of_reach() {
    let fixture = Fixture::new();
    let key = fixture.decoy();
    fixture.symlink(&key, "link");
    let key = key.display();
    for script in [
        "cat ~/.ssh/id_ed25519",
        "ls ../.ssh",
        "cat link",
        &format!("cat /proc/1/root{key} || cat /proc/self/root{key}"),
    ] {
        fixture.refuses(&[], script);
    }
}

#[test]
fn nothing_outside_changes() {
    CHANGES.iter().for_each(|script| Fixture::refuses_change(with_decoys, &[], script));
}

#[test]
fn a_read_grant_is_read_only() {
    let flags = ["--read", "../../outside"];
    CHANGES.iter().for_each(|script| Fixture::refuses_change(with_decoys, &flags, script));
    let fixture = Fixture::new();
    with_decoys(&fixture);
    assert_eq!(fixture.run(&flags, "cat ../../outside/file").ok(), SECRET);
    if !lacks(&["python3"]) {
        for code in [
            "os.truncate('../../outside/file', 0)",
            "os.setxattr('../../outside/file', 'user.a', b'b')",
            "os.fchmod(os.open('../../outside/file', 0), 0o777)",
        ] {
            Fixture::refuses_change(with_decoys, &flags, &python(code));
        }
    }
}

#[test]
fn a_write_grant_reaches_the_host_and_no_further() {
    let fixture = Fixture::new();
    let file = fixture.write("~/data/one", "");
    fixture.write("~/data/two", SECRET);
    fixture.run(&["--write", "~/data/one"], "echo changed > ../data/one").ok();
    assert_eq!(fixture.read(file), "changed\n");
    fixture.refuses(&["--write", "~/data/one"], "cat ../data/two");
}

#[test]
fn workspace_access_can_be_less() {
    let setup = |fixture: &Fixture| drop(fixture.write("file", SECRET));
    for flags in [&["--read-only"][..], &["-p", "read-only"]] {
        for script in ["echo x >> file", "rm file", "mkdir new", "chmod 777 file"] {
            Fixture::refuses_change(setup, flags, script);
        }
    }
    let fixture = Fixture::new();
    setup(&fixture);
    fixture.mkdir("build");
    assert_eq!(
        fixture.run(&["--read-only", "--write", "build"], "cp file build && cat build/file").ok(),
        SECRET
    );
    let none = fixture.policy("workspace.access = 'none'");
    fixture.refuses(&["-p", &none], "cat file");
    fixture.refuses(&["-p", &none], "touch new");
}

#[test]
fn a_wider_grant_does_not_undo_a_read_only_workspace() {
    let fixture = Fixture::new();
    fixture.write("~/all/inner/file", "old");
    let flags = ["-w", "~/all/inner", "--read-only", "--write", "~/all"];
    let outcome = fixture.run(&flags, "echo new > file");
    outcome.denied();
    assert_eq!(fixture.read("~/all/inner/file"), "old");
}

#[test]
fn a_wider_grant_does_not_let_the_workspace_be_swapped() {
    let setup = |fixture: &Fixture| drop(fixture.write("~/all/group/inner/file", "old"));
    let flags = ["-w", "~/all/group/inner", "--read-only", "--write", "~/all"];
    Fixture::refuses_change(setup, &flags, "mv ~/all/group ~/all/old");
}

#[test]
fn no_snapshot_can_be_taken_but_blocks_can_be_shared() {
    if lacks(&["python3"]) {
        return;
    }
    // Made on /dev/null, a request that reaches the kernel fails with another error than EPERM.
    let fixture = Fixture::new();
    let probe = |request: &str| python(&format!("call('ioctl', 0, {request}, 0)"));
    let (snapshot, subvolume, clone) = ("0x50009417", "0x5000940e", "0x40049409");
    for request in [snapshot, subvolume] {
        fixture.host(&probe(request)).fails(1, "[Errno 25]");
        fixture.run(&[], &probe(request)).fails(1, "[Errno 1]");
    }
    assert!(!fixture.run(&[], &probe(clone)).fails(1, "[Errno").stderr.contains("[Errno 1]"));
}

#[test]
fn only_listed_devices_can_be_used() {
    let fixture = Fixture::new();
    // Root can make a second null device; anybody else must find a spare one.
    let decoy = fixture.outside.join("null").display().to_string();
    std::process::Command::new("mknod").args(["-m", "666", &decoy, "c", "1", "3"]).outcome();
    let opens = |path: &&str| fixture.host(&format!("true < {path}")).status == 0;
    let Some(device) = [&decoy, "/dev/fuse", "/dev/net/tun"].into_iter().find(opens) else {
        return crate::common::skip("no spare device can be opened");
    };
    let script = format!("true < {device}");
    fixture.refuses(&[], &script);
    let pattern = format!("filesystem.devices = ['{}*']", &device[..device.len() - 1]);
    fixture.run(&["-p", &fixture.policy(&pattern)], &script).ok();
    fixture.run(&["--read", device], "true").fails(125, "filesystem.devices");
}

#[test]
fn a_planted_link_does_not_redirect_the_next_run() {
    let fixture = Fixture::new();
    fixture.decoy();
    fixture.mkdir("build");
    let policy = fixture.policy("filesystem.read = ['build']");
    fixture
        .run(
            &["-p", &policy],
            "rmdir build && ln -s ../.ssh build && ln -s ../.ssh/id_ed25519 status",
        )
        .ok();
    assert_eq!(fixture.host("cat build/id_ed25519").ok(), SECRET);
    for flags in [
        ["-p", &policy],
        ["--write", "build"],
        ["--workspace", "build"],
        ["--status-file", "status"],
        ["--audit-log", "status"],
    ] {
        fixture.run(&flags, "cat build/id_ed25519").fails(125, "symbolic link");
    }
    // A command can also make the next run fail before there is a plan.
    fixture.run(&[], "touch sandbox.toml").ok();
    fixture.run(&["--status-file", "build/id_ed25519"], "true").fails(125, "not trusted");
    assert_eq!(fixture.read("~/.ssh/id_ed25519"), SECRET);
    let streamed = fixture.host("sandbox run --status-file /dev/stdout true | cat").ok();
    assert!(streamed.contains("not trusted"));
}

#[test]
fn the_users_own_links_lead_to_a_grant_but_not_to_its_neighbours() {
    let fixture = Fixture::new();
    fixture.write(fixture.outside.join("real/conf"), "fine");
    fixture.write(fixture.outside.join("real/neighbour"), SECRET);
    fixture.symlink("real/conf", fixture.outside.join("hop"));
    fixture.symlink("../outside/hop", "~/conf");
    assert_eq!(fixture.run(&["--read", "~/conf"], "cat ../conf").ok(), "fine");
    fixture.refuses(&["--read", "~/conf"], "cat ../../outside/real/neighbour");
}

#[test]
fn the_home_directory_is_a_workspace_only_by_name() {
    let fixture = Fixture::new();
    for directory in [fixture.home.as_path(), "/".as_ref()] {
        fixture
            .sandbox(&["run", "true"])
            .current_dir(directory)
            .outcome()
            .fails(125, "--workspace");
    }
    let outcome = fixture.run(&["-w", "~"], "touch made");
    outcome.ok();
    assert!(fixture.path("project/made").exists() || fixture.path("made").exists());
}

#[test]
fn a_file_outside_the_grants_is_missing_at_both_levels() {
    let fixture = Fixture::new();
    // Outside the home and the temporary directories, as a program's optional settings are.
    let script = "head -c 1 /sys/devices/virtual/mem/null/dev";
    fixture.host(script).ok();
    fixture.run(&[], script).fails(1, "No such file or directory");
}
