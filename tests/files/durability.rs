//! A kill or a full disk leaves the old file or the new one.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::common::{Fixture, Run, lacks};
use crate::json_lines;

#[test]
fn a_kill_in_the_middle_of_a_write_leaves_a_whole_file() {
    let fixture = Fixture::new();
    let (old, new) = ("old\n".repeat(1 << 20), "new\n".repeat(1 << 20));
    let input = fixture.write("new", &new);
    let cases: [(&[&str], _); 3] = [
        (&["write", "file"], new.clone()),
        (&["append", "file"], old.clone() + &new),
        (&["copy", "new", "file"], new.clone()),
    ];
    for (verb, finished) in cases {
        let is_caught_midway = (0..200).any(|_| {
            fixture.write("file", &old);
            let watcher = inotify::init(CreateFlags::CLOEXEC).unwrap();
            inotify::add_watch(
                &watcher,
                &fixture.workspace,
                WatchFlags::CREATE | WatchFlags::MODIFY,
            )
            .unwrap();
            let mut command = fixture.sandbox(&["fs", "-y"]);
            command.args(verb).stdin(std::fs::File::open(&input).unwrap()).stdout(Stdio::null());
            let mut writer = command.spawn().unwrap();
            rustix::io::read(&watcher, &mut [0; 4096]).unwrap();
            writer.kill().unwrap();
            let was_killed = writer.wait().unwrap().signal().is_some();
            // An append goes into the file itself, so it is the next operation that makes it whole.
            if verb[0] != "append" {
                assert!([&old, &finished].contains(&&fixture.read("file")), "{verb:?}");
            }
            fixture.sandbox(&["fs", "info", "file"]).outcome().ok();
            assert_eq!(fixture.host("ls -A").ok(), "file\nnew\n", "{verb:?}");
            let now = fixture.read("file");
            assert!(now == old || now == finished, "{verb:?} left {} bytes", now.len());
            was_killed && now == old
        });
        assert!(is_caught_midway, "{verb:?}");
    }
}

#[test]
fn a_full_disk_leaves_the_old_files_and_a_whole_log() {
    if lacks(&["unshare", "mount"]) {
        return;
    }
    let fixture = Fixture::new();
    let script = r#"
        mount -t tmpfs -o size=256k tmpfs "$PWD" && cd "$PWD" || exit
        fs() { sandbox fs --audit-log log -y "$@" 2>&1 | grep -ci 'space\|storage'; }
        printf '%4000s\n' old > a; echo old > b; seq 20000 > big
        sandbox fs --audit-log log list > /dev/null
        head -c 1M /dev/zero > filler 2> /dev/null; truncate -s -4096 filler
        before=$(ls -A; cat a b)
        fs write a < big
        fs write new/dir/file < big
        fs append a < big
        fs copy big a
        { printf -- '--- a/b\n+++ b/b\n@@\n-old\n+new\n--- /dev/null\n+++ b/c\n@@\n'; sed 's/^/+/' big; } | fs patch
        head -c 1M /dev/zero >> filler 2> /dev/null
        head -c 200 big | fs append a
        [ "$before" = "$(ls -A; cat a b)" ] && echo unchanged
        for n in $(seq 60); do echo "exists $n"; done | sandbox fs --audit-log log shell > /dev/null
        cp log ~/log
    "#;
    let outcome = fixture.command("unshare").args(["-Urm", "sh", "-c", script]).outcome();
    assert!(outcome.stderr.contains("audit log is losing records"), "{outcome:?}");
    assert_eq!(outcome.ok(), "1\n".repeat(6) + "unchanged\n");
    assert!(json_lines(&fixture.read("~/log")).len() > 7);
}
