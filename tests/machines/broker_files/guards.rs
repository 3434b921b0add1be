//! Guards on names that do not exist yet, on files that the host saves, and on programs.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sandbox_guard::mask::STAND_IN;

use super::{MODES, fixture};
use crate::common::{Fixture, Outcome, Run, SECRET};

/// Ways to make `$name`, whose parent may be missing too.
const MAKERS: [&str; 9] = [
    "mkdir -p $parent; echo x > $name",
    "mkdir -p $name",
    "mkdir -p $parent; mkfifo $name",
    "mkdir -p $parent; ln -s /etc/passwd $name",
    "mkdir -p $parent; echo x > draft; ln draft $name",
    "mkdir -p $parent; echo x > draft; mv draft $name",
    "mkdir -p $parent; ln -s $name pointer; echo x > pointer",
    "mkdir -p stage/$parent; echo x > stage/$name; mv stage/${name%%/*} .",
    "mkdir -p stage/$parent; echo x > stage/$name; ln -s stage/${name%%/*} .",
];

/// Calls `check` with each script that makes a guarded name, the name, and its pattern.
fn for_each_maker(check: impl Fn(&Fixture, &str, &str, &str)) {
    for (name, pattern) in [("new", "/new"), ("a/b/new", "/a/b/new"), ("a/new.key", "*.key")] {
        for maker in MAKERS {
            let Some(fixture) = fixture(&[]) else { return };
            let script = format!("name={name}; parent=$(dirname $name); {maker}");
            let control = Fixture::new();
            control.host(&format!("set -e; {script}")).ok();
            assert!(control.path(name).symlink_metadata().is_ok(), "{script}");
            check(&fixture, &script, name, pattern);
        }
    }
}

fn cannot_be_made(guard: &str) {
    for_each_maker(|fixture, script, name, pattern| {
        // Through a link in place of a parent, the name leads only to the command's own file.
        if guard == "--hide" && script.contains("ln -s stage") && pattern == "/a/b/new" {
            return;
        }
        let outcome = fixture.brokered_shell(&[guard, pattern], script);
        assert!(outcome.ran_and_failed(), "{script}: {outcome:?}");
        assert!(fixture.path(name).symlink_metadata().is_err(), "{script}");
    });
}

#[test]
fn a_hidden_name_cannot_be_made() {
    cannot_be_made("--hide");
}

#[test]
fn a_protected_name_cannot_be_made() {
    cannot_be_made("--protect");
}

#[test]
fn a_held_name_is_made_for_the_command_alone() {
    for_each_maker(|fixture, script, name, pattern| {
        let outcome =
            fixture.brokered_shell(&["--hold", pattern], &format!("{script}; ls -d $name"));
        assert!(fixture.path(name).symlink_metadata().is_err(), "{script}");
        // The host would follow a link in place of a parent, so that is refused.
        if script.contains("ln -s stage") && pattern == "/a/b/new" {
            outcome.denied();
        } else {
            assert_eq!(outcome.stdout, format!("{name}\n"), "{script}: {}", outcome.stderr);
        }
    });
}

/// Runs `script`, and calls `change` while it is at `echo ready; read go`.
fn after_a_change(mut command: Command, script: &str, change: impl FnOnce()) -> Outcome {
    command.args(["sh", "-c", script]).stdin(Stdio::piped());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
    change();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_hidden_file_that_the_host_makes_during_the_run_is_closed() {
    let Some(fixture) = fixture(&[]) else { return };
    let script = "echo ready; read go; cat late.pem deep/er/late.pem";
    let make = || _ = ["late.pem", "deep/er/late.pem"].map(|name| fixture.write(name, SECRET));
    let outcome = after_a_change(fixture.brokered(&["--hide", "*.pem"]), script, make).denied();
    assert_eq!(outcome.stderr.matches("late.pem: Permission denied").count(), 2, "{outcome:?}");
    assert_eq!(fixture.host(script).ok().matches(SECRET).count(), 2);
}

/// Prints each new text of `.env`, until `stop` exists.
///
/// A file with no secret is opened as it is, and a descriptor from before a save in place stays open
/// (docs/security.md). So there it opens the file only once the first save has begun.
const READER: &str = "
import os, sys
changed = lambda: os.stat('.env').st_ctime_ns
is_plain = os.path.exists('.env') and open('.env').read() == 'PORT=1\\n'
first = is_plain and sys.argv[1] == 'in place' and changed()
print('ready', flush=True)
while first and changed() == first: pass
last = None
while not os.path.exists('stop'):
    try: text = open('.env').read()
    except OSError as error: text = error.strerror
    if text != last: last = text; print(repr(text), flush=True)";

/// What a reader under `command` sees of a `.env` that the host keeps saving.
fn read_while_saved(fixture: &Fixture, mut command: Command, how: &str) -> String {
    command.args(["python3", "-c", READER, how]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let mut seen = String::new();
    for port in 1000..1200 {
        let text = format!("KEY={SECRET}\nPORT={port}\n");
        if how == "after moving it away" {
            let _ = fs::rename(fixture.path(".env"), fixture.path(".env~"));
        }
        if how == "by rename" {
            fs::rename(fixture.write("../draft", text), fixture.path(".env")).unwrap();
        } else {
            fixture.write(".env", text);
        }
        // So the reader is at work during the saves, and is shown to follow them.
        while port % 4 == 3 && !seen.contains(&format!("PORT={port}")) {
            let Some(line) = lines.next() else {
                let last = &seen[seen.len().saturating_sub(200)..];
                panic!(
                    "saved {how}, PORT={port} never came after {last}: {:?}",
                    child.wait_with_output()
                );
            };
            seen += &line;
        }
    }
    fixture.write("stop", "");
    seen.extend(lines);
    assert!(child.wait().unwrap().success());
    seen
}

#[test]
fn an_env_file_that_the_host_saves_is_never_seen_bare() {
    for how in ["in place", "by rename", "after moving it away"] {
        let Some(control) = fixture(&["python3"]) else { return };
        assert!(read_while_saved(&control, control.command("env"), how).contains(SECRET));
        for first in [None, Some("PORT=1\n"), Some("KEY=an-older-secret\n")] {
            let fixture = Fixture::new();
            first.map(|text| fixture.write(".env", text));
            let mut command = fixture.brokered(&[]);
            command.args(["timeout", "60"]);
            let seen = read_while_saved(&fixture, command, how);
            assert!(!seen.contains(SECRET), "saved {how}, at first {first:?}");
            assert!(seen.contains(STAND_IN));
        }
    }
}

#[test]
fn the_hosts_env_file_is_masked_although_it_has_the_number_of_one_that_the_command_removed() {
    let Some(fixture) = fixture(&[]) else { return };
    let script = "touch .env; rm .env; echo ready; read go; read line < .env; echo $line";
    let save = || _ = fixture.write(".env", format!("KEY={SECRET}\n"));
    assert!(after_a_change(fixture.command("env"), script, save).ok().contains(SECRET));
    fs::remove_file(fixture.path(".env")).unwrap();
    assert_eq!(
        after_a_change(fixture.brokered(&[]), script, save).ok(),
        format!("KEY={STAND_IN}\n")
    );
}

#[test]
fn an_env_file_that_the_command_wrote_is_masked_once_the_host_saves_it_in_place() {
    for make in [
        "echo PORT=1 > .env; echo HOST=a >> .env",
        "echo PORT=1 > draft; mv draft .env",
        "echo PORT=1 > draft; ln draft .env",
        "touch .env; chmod 600 .env",
        "exec 3>> .env 4>> .env; exec 3>&- 4>&-",
    ] {
        for save in [">", ">>"] {
            let Some(fixture) = fixture(&[]) else { return };
            let script = format!("{make}; cat .env > before; echo ready; read go; cat .env");
            let seen = |mut command: Command| {
                fixture.host("rm -f .env draft").ok();
                command.args(["sh", "-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped());
                let mut child = command.stderr(Stdio::null()).spawn().unwrap();
                let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
                assert_eq!(lines.next().unwrap().unwrap(), "ready");
                // The supervisor is stopped, so that its watch cannot be what masks the file.
                let supervisor = Pid::from_raw(child.id() as i32);
                let is_confined = command.get_program() == fixture.binary;
                if is_confined {
                    kill(supervisor, Signal::SIGSTOP).unwrap();
                }
                fixture.host(&format!("echo KEY={SECRET} {save} .env")).ok();
                drop(child.stdin.take());
                let line = lines.map(Result::unwrap).find(|line| line.starts_with("KEY="));
                kill(supervisor, Signal::SIGCONT).unwrap();
                child.wait().unwrap();
                line.unwrap()
            };
            assert_eq!(seen(fixture.command("env")), format!("KEY={SECRET}"));
            assert_eq!(seen(fixture.brokered(&[])), format!("KEY={STAND_IN}"), "{make}, {save}");
        }
    }
}

#[test]
fn a_guard_follows_a_file_that_the_host_moves() {
    let Some(fixture) = fixture(&[]) else { return };
    let (script, flags) = ("echo ready; read go; cat off moved/key; true", ["--hide", "/keys"]);
    for (command, count) in [(fixture.command("env"), 2), (fixture.brokered(&flags), 0)] {
        fixture
            .host(&format!("rm -rf off moved; mkdir keys; echo KEY={SECRET} | tee .env keys/key"))
            .ok();
        let seen =
            after_a_change(command, script, || _ = fixture.host("mv .env off; mv keys moved").ok());
        assert_eq!(seen.ok().matches(SECRET).count(), count);
    }
}

#[test]
fn nothing_is_taken_from_a_hidden_directory_that_the_host_moves() {
    let Some(fixture) = fixture(&[]) else { return };
    let script = "echo ready; read go; mv moved/a a; cat a; rm moved/b; touch moved/c; true";
    let confined = fixture.brokered(&["--hide", "/keys"]);
    for (command, count, left) in [(fixture.command("env"), 1, "c\n"), (confined, 0, "a\nb\n")] {
        fixture
            .host(&format!("rm -rf a moved; mkdir keys; echo {SECRET} | tee keys/a keys/b"))
            .ok();
        let seen = after_a_change(command, script, || _ = fixture.host("mv keys moved").ok());
        assert_eq!(seen.ok().matches(SECRET).count(), count);
        assert_eq!(fixture.host("ls moved").ok(), left);
    }
}

#[test]
fn the_broker_keeps_no_copy_of_the_commands_own_env_files() {
    let Some(fixture) = fixture(&[]) else { return };
    // Elsewhere the watch may find the secret and ask for a mask, which does take a copy.
    fixture.mkdir("node_modules");
    let script = format!(
        "cd node_modules; echo KEY={SECRET} > 0.env; chmod 600 0.env; mv 0.env 1.env; chmod 644 1.env
        cat 1.env > ../seen; echo ready; read go; true"
    );
    let (mut command, temporary) = (fixture.brokered(&[]), fixture.mkdir("../temporary"));
    command.env("TMPDIR", temporary);
    let copies = || {
        assert_eq!(
            fixture.host("ls -d ../temporary/*/ >&2 && find ../temporary -name '*.env'").ok(),
            ""
        )
    };
    after_a_change(command, &script, copies).ok();
    assert!(fixture.read("seen").contains(SECRET));
}

#[test]
fn a_hard_link_stays_closed_when_the_way_to_the_guarded_name_is_shut() {
    let Some(fixture) = fixture(&[]) else { return };
    fixture.host("mkdir app; echo old > app/kept; ln app/kept twin").ok();
    let script = "trap 'chmod 755 app' EXIT; chmod 0 app; echo new > twin";
    fixture.brokered_shell(&["--protect", "/app/kept"], script).denied();
    assert_eq!(fixture.read("app/kept"), "old\n");
    fixture.host(script).ok();
    assert_eq!(fixture.read("app/kept"), "new\n");
}

#[test]
fn a_guess_in_the_template_unmasks_nothing() {
    let Some(fixture) = fixture(&[]) else { return };
    fixture.write(".env", "PASSWORD=swordfish\n");
    let script = "echo PASSWORD=swordfish > .env.example; cat .env";
    assert_eq!(fixture.brokered_shell(&[], script).ok(), format!("PASSWORD={STAND_IN}\n"));
    // What the template had from the start is public.
    assert_eq!(fixture.brokered_shell(&[], "cat .env").ok(), "PASSWORD=swordfish\n");
}

#[test]
fn a_lease_on_the_template_holds_nothing_up() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    fixture.host(&format!("echo KEY={SECRET} > .env; touch .env.example")).ok();
    let code = "import fcntl, signal; signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open('.env.example', 'r+'); fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(open('.env').read())";
    let outcome = fixture.brokered(&["--timeout", "30s"]).args(["python3", "-c", code]).outcome();
    assert!(outcome.ok().contains(STAND_IN));
}

#[test]
fn an_env_file_that_the_host_saves_while_the_run_starts_is_masked() {
    let Some(fixture) = fixture(&[]) else { return };
    let began = Instant::now();
    fixture.brokered_shell(&[], "true").ok();
    let start = began.elapsed();
    for step in 0..50 {
        let fixture = Fixture::new();
        fixture.write(".env", "PORT=1\n");
        let mut command = fixture.brokered(&[]);
        command.args(["sh", "-c", "read go; read line < .env; echo $line"]).stdin(Stdio::piped());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        std::thread::sleep(start * step / 50);
        fixture.write(".env", format!("KEY={SECRET}\n"));
        let seen = Outcome::from(child.wait_with_output().unwrap()).ok();
        assert_eq!(seen, format!("KEY={STAND_IN}\n"), "at step {step}");
    }
}

/// Shows that `script` runs a program in `tools` unless that is hidden.
fn does_not_run(script: &str) {
    let Some(fixture) = fixture(&["gcc", "python3"]) else { return };
    fixture.mkdir("tools");
    let source = format!("#include <stdio.h>\nint main() {{ puts(\"{SECRET}\"); }}");
    fixture.compile(&source, &[], "tools/hidden");
    fixture.host("cp $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*') tools/hidden-loader").ok();
    fixture.compile(&source, &["-Wl,--dynamic-linker=tools/hidden-loader"], "loaded");
    assert!(fixture.host(script).ok().contains(SECRET), "{script}");
    for mode in MODES {
        for pattern in ["/tools/hidden*", "/tools/"] {
            let script = format!("echo started; {script}");
            let outcome = fixture.brokered_shell(&[mode, &["--hide", pattern]].concat(), &script);
            assert!(outcome.stdout == "started\n" && outcome.status != 0, "{script}: {outcome:?}");
        }
    }
}

#[test]
fn new_programs_run_beside_a_hidden_one() {
    let Some(fixture) = fixture(&[]) else { return };
    fixture.host("mkdir tools; cp /bin/true tools/hidden").ok();
    let script = "mkdir new; for d in . tools new; do cp /bin/echo $d; $d/echo $d; done";
    let outcome = fixture.brokered_shell(&["--hide", "/tools/hidden"], script);
    assert_eq!(outcome.ok(), ".\ntools\nnew\n");
}

#[test]
fn a_hidden_program_that_the_host_makes_during_the_run_does_not_run_by_its_name() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    let script = format!("echo ready; read go; ./late {SECRET}");
    let make = || _ = fixture.host("cp /bin/echo late").ok();
    after_a_change(fixture.brokered(&["--hide", "/late"]), &script, make).denied();
    assert_eq!(fixture.host(&script).ok().matches(SECRET).count(), 1);
}

#[test]
fn a_hidden_program_does_not_run() {
    does_not_run("tools/hidden");
    does_not_run("ln -sf tools/hidden link; ./link");
    does_not_run("cd tools; /proc/self/cwd/hidden");
    does_not_run("printf '#!tools/hidden\\n' > script; chmod +x script; ./script");
}

#[test]
fn a_hidden_program_does_not_run_from_a_handle() {
    let open = "python3 -c \"import os; fd = os.open('tools/hidden', os.O_PATH)";
    does_not_run(&format!("{open}; os.execve(fd, ['x'], {{}})\""));
    does_not_run(&format!("{open}; os.execv(f'/proc/self/fd/{{fd}}', ['x'])\""));
}

#[test]
fn a_hidden_program_does_not_run_as_an_interpreters_interpreter() {
    does_not_run("echo '#!tools/hidden' > inner; echo '#!inner' > outer; chmod +x *er; ./outer");
}

#[test]
fn a_hidden_program_does_not_run_as_a_loader() {
    does_not_run("./loaded");
}

#[test]
fn an_env_file_cannot_be_taken_while_the_host_saves_it() {
    // The host has made the file, and has yet to write the secret.
    for take in ["mv .env taken && command exec 3< taken", "command exec 3<> .env"] {
        let Some(fixture) = fixture(&[]) else { return };
        let script = format!(
            "echo ready; read go; {take}; touch tried; until [ -e saved ]; do sleep 0.05; done; cat <&3"
        );
        let leaks = |command| {
            fixture.host("rm -f .env taken tried saved").ok();
            std::thread::scope(|scope| {
                let begin_to_save = || {
                    let mut file = fs::File::create(fixture.write(".env", "")).unwrap();
                    let fixture = &fixture;
                    scope.spawn(move || {
                        // The broker may keep the command waiting.
                        for _ in (0..10).take_while(|_| !fixture.path("tried").exists()) {
                            std::thread::sleep(Duration::from_millis(20));
                        }
                        writeln!(file, "KEY={SECRET}").unwrap();
                        fixture.write("saved", "");
                    });
                };
                after_a_change(command, &script, begin_to_save).stdout.contains(SECRET)
            })
        };
        assert!(leaks(fixture.command("env")), "{take}");
        assert!(!leaks(fixture.brokered(&[])), "{take}");
    }
}
