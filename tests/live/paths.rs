//! `allow --read` and `--write`.

use std::path::Path;

use crate::common::{Fixture, Run, SECRET, eventually, is_basic, lacks, needs_full};
use crate::{Live, Process};

const REASON: &str = "a path can be granted to a live sandbox only in `full` isolation";

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn a_path_appears_at_its_real_place_for_a_command_that_is_running() {
    let fixture = Fixture::new();
    let (data, note) = (fixture.write("~/data/set/a", "one\n"), fixture.write("~/note", "two\n"));
    let data = data.parent().unwrap();
    let live = Live::start(&fixture, &[]);
    live.enter("cat ~/data/set/a").denied();
    if is_basic() {
        live.tell("allow", &["--read", text(data)])
            .fails(1, "`basic` isolation cannot grant a path");
        live.enter("cat ~/data/set/a").denied();
        return;
    }
    let mut running = live.spawn("echo up; until cat ~/data/set/a ~/note 2>/dev/null >/tmp/x; do sleep 0.02; done; cat /tmp/x");
    assert_eq!(running.line(), "up");
    live.tell("allow", &["--read", text(data), "--read", "../note"]).ok();
    assert_eq!([running.line(), running.line()], ["one", "two"]);
    live.enter("echo x >> ~/data/set/a || echo x >> ~/note").denied();
    live.enter("sandbox why ~/data/set/a").ok();

    live.tell("allow", &["--write", text(data)]).ok();
    live.enter("echo three > ~/data/set/b; mv ~/data ~/moved").ok();
    assert!(live.log().contains(&format!("allow-write {}", text(data))));
    // The host's files must not pass for ones that the command left in its home.
    live.tell("stop", &[]).ok();
    assert_eq!(fixture.host("cat ~/data/set/* ~/note").ok(), "one\nthree\ntwo\n");
    assert_eq!(fixture.read(note), "two\n");
    assert_eq!(fixture.host("find ~/.local/state/sandbox/kept -type f 2>/dev/null").stdout, "");
}

#[test]
fn it_has_the_checks_and_guards_of_a_start() {
    if needs_full(REASON) {
        return;
    }
    let fixture = Fixture::new();
    let key = fixture.write("~/data/deep/key", SECRET);
    fixture.write("~/data/fixed", "as it was");
    fixture.write("~/.local/state/sandbox/decoy", SECRET);
    fixture.symlink(&fixture.outside, "planted");
    let guards = "[filesystem]\nhide = ['~/data/deep/key', '~/data/later']\nprotect = ['~/data/fixed', '~/data/hook']";
    let live = Live::start(&fixture, &["-p", &fixture.policy(guards)]);
    let mut racer = live.spawn(
        "echo up; until test -e ~/data/fixed; do cat ~/data/deep/key 2>/dev/null; done; echo over",
    );
    assert_eq!(racer.line(), "up");
    live.tell("allow", &["--write", "~/data", "--read", "~/.local"]).ok();
    assert_eq!(racer.line(), "over");
    for denied in [
        "cat ~/data/deep/key",
        "echo x > ~/data/fixed",
        "mv ~/data/deep ~/data/open",
        "cat ~/.local/state/sandbox/decoy",
    ] {
        live.enter(denied).denied();
    }
    // The guards last when the host replaces a file, or makes one.
    std::fs::rename(fixture.write("~/data/draft", SECRET), &key).unwrap();
    fixture.write("~/data/later", SECRET);
    eventually("both are hidden", || {
        live.enter("cat ~/data/deep/key ~/data/later").stdout.is_empty()
    });
    live.enter("echo evil > ~/data/hook").ok();

    for (path, refusal) in [
        ("planted", "is a symbolic link in a directory that sandboxed commands can change"),
        ("~/nonesuch", "does not exist"),
        ("~/.local/state/sandbox", "the sandbox's own state is hidden"),
        ("~", "which the command has"),
        ("/dev/zero", "it is a device"),
        ("/usr/share", "leave no room"),
    ] {
        if path != "/usr/share" || crate::common::landlock_abi() > 1 {
            live.tell("allow", &["--write", path]).fails(1, refusal);
        }
    }
    live.tell("stop", &[]).fails(0, "moved to the review");
    assert!(!fixture.path("~/data/hook").exists());
    assert_eq!(fixture.read("~/data/fixed"), "as it was");
}

#[test]
fn a_path_outside_the_home_and_by_way_of_a_link_can_be_granted_and_saved() {
    if needs_full(REASON) || lacks(&["unshare"]) {
        return;
    }
    let fixture = Fixture::new();
    // A machine of its own, on which the test user has /mnt and /srv.
    let script = r#"
        mount -t tmpfs none /mnt; mount -t tmpfs none /srv
        mkdir -p /mnt/disk/a /mnt/disk/b /srv/work/app /srv/work/lib; ln -s /mnt/disk /srv/link
        echo one > /mnt/disk/a/file; echo lib > /srv/work/lib/file
        cd /srv/work/app
        exec setpriv --ambient-caps=-all --inh-caps=-all sh -ec '
            sandbox start > /dev/null; trap "sandbox stop" EXIT
            ! sandbox enter -- cat /mnt/disk/a/file
            sandbox allow --read /srv/link/a --write /mnt/disk/b --read ../lib --save
            sandbox enter -- sh -c "cat /srv/link/a/file ../lib/file; echo two > /mnt/disk/b/file; ! touch /mnt/disk/a/x /mnt/x"
            cat /mnt/disk/b/file; ls /mnt/disk/a; sandbox run -- cat /srv/link/a/file'
    "#;
    let mut command = fixture.command("unshare");
    command.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-ec", script]);
    assert_eq!(command.outcome().ok(), "one\nlib\ntwo\nfile\none\n");
}

#[test]
fn a_review_takes_a_path_too() {
    if needs_full(REASON) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("~/data/a", "one\n");
    let live = Live::run(&fixture, &["--review"]);
    live.tell("allow", &["--read", "~/data", "--save"]).fails(1, "--review");
    live.tell("allow", &["--read", "~/data"]).ok();
    assert_eq!(
        Process::start(&mut live.command("enter", &["--", "sh", "-c", "cp ~/data/a . && cat a"]))
            .line(),
        "one"
    );
    assert!(!fixture.path("a").exists());
}
