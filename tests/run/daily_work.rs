//! What must keep working.

use std::fs::File;

use crate::common::{Fixture, Run, is_basic, lacks};
use crate::{python, status_of};

#[test]
fn edits_compiles_and_runs_in_silence() {
    if lacks(&["cc", "python3", "bash"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("main.c", "#include <stdio.h>\nint main(void) { puts(\"old\"); }\n");
    let script =
        "sed -i s/old/new/ main.c && cc main.c -o main && ./main && python3 -c 'print(6 * 7)'";
    let outcome = fixture.sandbox(&["run", "--", "bash", "-c", script]).outcome();
    assert_eq!(outcome.stderr, "");
    assert_eq!(outcome.ok(), "new\n42\n");
    assert!(fixture.read("main.c").contains("new"));
}

#[test]
fn paths_and_ids_are_the_hosts() {
    let fixture = Fixture::new();
    fixture.mkdir("src/deep");
    let script = "pwd; id -u; id -g; uname -n; umask";
    assert_eq!(fixture.run(&[], script).ok(), fixture.host(script).ok());
    let from_below = fixture.host("cd src/deep && sandbox run -w ../.. -- pwd").ok();
    assert_eq!(from_below.trim(), fixture.path("src/deep").to_str().unwrap());
}

#[test]
fn temporary_files_and_home_work_and_vanish() {
    let fixture = Fixture::new();
    fixture.run(&[], "echo a > ~/note && echo b > $(mktemp) && cat ~/note").ok();
    fixture.run(&[], "test ! -e ~/note").ok();
    assert!(!fixture.path("~/note").exists());
    assert_eq!(std::fs::read_dir(fixture.root.join("tmp")).unwrap().count(), 0);
}

#[test]
fn files_move_and_link_between_directories() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("certs/key.pem", "");
    let flags = &["--hide", "*.pem"];
    // `certs` is pinned, which must not make it another file system.
    let code = "open('a', 'w'); os.makedirs('x/y'); os.rename('a', 'x/y/a'); os.link('x/y/a', 'certs/b'); os.rename('x', 'certs/x')";
    fixture.run(flags, &python(code)).ok();
    assert!(fixture.path("certs/x/y/a").exists());
}

#[test]
fn a_grandchild_has_its_own_proc_and_streams() {
    if lacks(&["bash"]) {
        return;
    }
    let fixture = Fixture::new();
    let script = "sh -c 'cat /proc/self/maps /proc/self/cgroup > /dev/null; echo err > /dev/stderr'; cat <(echo out) > /dev/stdout";
    let words = ["run", "--", "bash", "-ec", script];
    let piped = fixture.host(&format!("sandbox run -- bash -ec \"{script}\" 2>&1 | cat")).ok();
    assert!(piped.ends_with("err\nout\n"), "{piped}");

    let [out, err] = ["out", "err"].map(|name| fixture.write(fixture.outside.join(name), ""));
    fixture
        .sandbox(&words)
        .stdout(File::create(&out).unwrap())
        .stderr(File::create(&err).unwrap())
        .outcome()
        .ok();
    assert_eq!((fixture.read(out), fixture.read(err)), ("out\n".into(), "err\n".into()));

    let mut terminal =
        crate::common::terminal::Terminal::start(&fixture, &[&["sandbox"], &words[..]].concat());
    terminal.expect("err\r\nout\r\n");
    assert_eq!(terminal.wait(), 0);
}

#[test]
fn pipes_pass_every_byte() {
    let fixture = Fixture::new();
    let script = "head -c 3000000 /dev/urandom > in; printf '\\033]52;c;x\\007' >> in; cat in | sandbox run -- cat | cmp - in";
    fixture.host(script).ok();
    assert_eq!(fixture.host("sandbox run -- yes | head -1").ok(), "y\n");
}

#[test]
fn the_status_is_the_commands() {
    let fixture = Fixture::new();
    assert_eq!(fixture.run(&[], "exit 7").status, 7);
    assert_eq!(fixture.run(&[], "kill -SEGV $$").status, 128 + 11);
    assert_eq!(fixture.run(&[], "kill -PIPE $$").status, 128 + 13);
    fixture.write("plain", "echo no first line");
    assert_eq!(fixture.host("chmod +x plain && sandbox run ./plain").ok(), "no first line\n");
}

#[test]
fn the_status_file_tells_how_it_ended() {
    let fixture = Fixture::new();
    let status = status_of(&fixture, &[], "kill -TERM $$");
    assert_eq!((&status["signal"], &status["timed_out"]), (&15.into(), &false.into()));
    assert!(
        status["peak_memory_bytes"].as_u64() > Some(100_000)
            && status["wall_seconds"].as_f64() > Some(0.0)
    );
    let has = |layer: &str| status["layers"].as_array().unwrap().contains(&layer.into());
    assert!(has("seccomp"));
    assert_eq!(has("landlock"), crate::common::landlock_abi() > 1);
    assert_eq!(has("net-namespace"), !is_basic());
    assert!(
        status_of(&fixture, &["--read", "/no/such/path"], "true")["error"]
            .as_str()
            .unwrap()
            .contains("does not exist")
    );
}

#[test]
fn the_whole_root_can_be_granted_for_reading() {
    let fixture = Fixture::new();
    fixture.run(&["--read", "/"], "ls /var > /dev/null && mktemp && echo a > file").ok();
}
