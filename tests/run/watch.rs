//! Guarded paths that appear during a run, and what a command may do to slip past the watch.

use std::time::Duration;

use rustix::process::Signal;

use crate::Shell;
use crate::common::{Fixture, SECRET, eventually, is_basic, needs_full};

const REFUSED: &str = "the broker lets no protected path be made, so the watch moves none";

/// Has the host write `path`, and waits until the shell cannot read it as `name`.
#[track_caller]
fn becomes_hidden(fixture: &Fixture, shell: &mut Shell, path: &str, name: &str) {
    fixture.write(path, SECRET);
    eventually(path, || shell.ask(&format!("cat {name}")).contains("Permission denied"));
}

#[test]
fn late_guards_hold_for_a_process_that_stands_in_their_directory() {
    let fixture = Fixture::new();
    fixture.write("certs/notes", "");
    let mut shell = fixture.shell(&["--hide", "*.pem"]);
    shell.ask("cd certs");
    becomes_hidden(&fixture, &mut shell, "certs/a.pem", "a.pem");
    becomes_hidden(&fixture, &mut shell, "certs/b.pem", "b.pem");
    assert_eq!(shell.ask("cd .. && ln certs/notes linked"), "");
    eventually("the pin", || shell.ask("mv certs old && mv old certs").contains("busy"));
}

#[test]
fn a_hidden_link_that_appears_takes_its_target_along() {
    let fixture = Fixture::new();
    fixture.write("config/real", SECRET);
    let mut shell = fixture.shell(&["--hide", "/.env*"]);
    fixture.symlink(".", ".env.local");
    fixture.symlink("config/real", ".env");
    eventually("the mask", || shell.ask("cat $PWD/config/real").contains("Permission denied"));
    assert_eq!(shell.ask("ls $PWD"), "config\n");
}

#[test]
fn a_flood_of_hidden_files_does_not_hang_the_run() {
    let fixture = Fixture::new();
    (0..1500).for_each(|index| drop(fixture.write(format!("~/keys/{index}.pem"), SECRET)));
    let mut shell = fixture.shell(&["--hide", "*.pem"]);
    fixture.host("mv ~/keys .").ok();
    eventually("the masks", || shell.ask("cat keys/* 2>&1 | grep -c denied") == "1500\n");
    assert_eq!(shell.finish().status, 0);
}

#[test]
fn the_timeout_holds_while_the_supervisor_is_stopped() {
    let fixture = Fixture::new();
    let script = "(while kill -CONT $$; do :; done) & while :; do kill -STOP $$; done";
    let mut shell = Shell::start(fixture.sandbox(&[
        "run",
        "--timeout",
        "3s",
        "flock",
        "-F",
        "lock",
        "sh",
        "-c",
        script,
    ]));
    eventually("the start", || fixture.path("lock").exists());
    shell.signal(Signal::STOP);
    eventually("the command's end", || fixture.host("flock -n lock true").status == 0);
    shell.signal(Signal::CONT);
    assert_eq!(shell.finish().status, 124);
}

#[test]
fn links_do_not_lead_round_the_watch() {
    let flags = ["--protect", "/.tool/hooks/start", "--protect", "*.sh"];
    let cases = [
        (
            "mkdir a && ln -s a/b .tool",
            "mkdir -p a/b/hooks && touch a/b/hooks/start",
            ".tool/hooks/start",
        ),
        ("mkdir -p a/hooks && ln -s a .tool", "touch a/hooks/start", ".tool/hooks/start"),
        ("mkdir -p a/hooks && ln -s a .tool", "touch a/hooks/run.sh", "a/hooks/run.sh"),
    ]
    .map(|(before, script, planted)| {
        let fixture = Fixture::new();
        fixture.host(before).ok();
        (fixture, script, planted)
    });
    // The last look passes over only those directories that have not changed for a while.
    std::thread::sleep(std::time::Duration::from_secs(3));
    for (fixture, script, planted) in cases {
        let (status, word) = if is_basic() { (1, "Read-only") } else { (0, "moved to the review") };
        fixture.run(&flags, script).fails(status, word);
        assert!(!fixture.path(planted).exists(), "{script}");
    }
}

#[test]
fn the_watch_opens_only_directories_that_the_command_could_have_closed() {
    if needs_full(REFUSED) {
        return;
    }
    let fixture = Fixture::new();
    fixture.host("mkdir -m 0 closed ../../outside/closed").ok();
    fixture
        .run(
            &["--protect", "/.tool/start", "--protect", "*.sh"],
            "ln -s ../../outside/closed .tool",
        )
        .ok();
    assert_eq!(fixture.host("stat -c %a closed ../../outside/closed").ok(), "0\n0\n");
}

#[test]
fn a_tree_too_deep_to_search_does_not_spare_what_is_planted_beside_it() {
    if needs_full(REFUSED) {
        return;
    }
    let fixture = Fixture::new();
    fixture.host(&format!("mkdir -p ~/deep/{} && touch ~/deep/run.sh", "d/".repeat(600))).ok();
    let mut shell = fixture.shell(&["--protect", "*.sh"]);
    fixture.host("mv ~/deep .").ok();
    shell.finish().fails(125, "cannot search");
    assert!(!fixture.path("deep/run.sh").exists());
}

#[test]
fn a_protected_path_is_moved_once_even_if_it_is_hidden_too() {
    if needs_full(REFUSED) {
        return;
    }
    let fixture = Fixture::new();
    let mut shell = fixture.shell(&["--protect", "/.envrc*", "--hide", ".env*"]);
    shell.ask("touch .envrc");
    eventually("the rename", || !fixture.path(".envrc").exists());
    assert_eq!(shell.finish().stderr.matches("moved to the review").count(), 1);
    assert_eq!(fixture.host("ls -A").ok(), "");
}

#[test]
fn a_directory_that_is_made_anew_is_watched_anew() {
    let fixture = Fixture::new();
    fixture.mkdir("a/b");
    let mut shell = fixture.shell(&["--hide", "*.pem"]);
    for (index, replace) in ["true", "rm -r a", "mv a old"].iter().enumerate() {
        fixture.host(&format!("{replace} && mkdir -p a/b")).ok();
        // Once this is hidden, the watch has seen the new directories, and will not look again.
        let (mark, key) = (format!("{index}.pem"), format!("a/b/{index}.pem"));
        becomes_hidden(&fixture, &mut shell, &mark, &mark);
        becomes_hidden(&fixture, &mut shell, &key, &key);
    }
    fixture.host("rm -r a && ln -s old a").ok();
    becomes_hidden(&fixture, &mut shell, "last.pem", "last.pem");
    assert_eq!(shell.finish().status, 0);
}

#[test]
fn the_watch_goes_on_without_inotify() {
    if crate::common::lacks(&["strace"]) {
        return;
    }
    for call in ["inotify_init1", "inotify_add_watch"] {
        let fixture = Fixture::new();
        let mut command = fixture.command("strace");
        let fault = format!("inject={call}:error=ENOSPC");
        command.args(["-o", "/dev/null", "-e", &fault, "sandbox", "run", "--hide=/.env*", "sh"]);
        let mut shell = Shell::start(command);
        shell.ask("true");
        for name in [".env", ".env.local"] {
            becomes_hidden(&fixture, &mut shell, name, name);
        }
        shell.finish();
    }
}

/// A workspace with more shallow directories than get a watch, and an empty `deep/er/est`.
fn crowded() -> Fixture {
    let fixture = Fixture::new();
    fixture.host("seq -f d%g 2500 | xargs mkdir && mkdir -p deep/er/est").ok();
    fixture
}

/// Waits until the shell reads `path` masked.
#[track_caller]
fn becomes_masked(fixture: &Fixture, shell: &mut Shell, path: &str) {
    assert!(fixture.read(path).contains(SECRET));
    eventually(path, || shell.ask(&format!("cat {path}")).contains("masked-by-sandbox"));
}

#[test]
fn secrets_are_masked_in_the_directories_that_get_no_watch() {
    let fixture = crowded();
    fixture.write("~/service/.env", format!("KEY={SECRET}\n"));
    let mut shell = fixture.shell(&[]);
    // Once this is masked, the watches are in place.
    for path in [".env", "deep/er/est/.env"] {
        fixture.write(path, format!("KEY={SECRET}\n"));
        becomes_masked(&fixture, &mut shell, path);
    }
    fixture.host("mv ~/service deep/er").ok();
    becomes_masked(&fixture, &mut shell, "deep/er/service/.env");
    assert_eq!(shell.finish().status, 0);
}

#[test]
fn a_deep_masked_file_follows_saves_among_many_directories() {
    let (fixture, path) = (crowded(), "deep/er/est/.env");
    fixture.write(path, format!("KEY={SECRET}\n"));
    let mut shell = fixture.shell(&[]);
    fixture.write(".env", format!("KEY={SECRET}\n"));
    becomes_masked(&fixture, &mut shell, ".env");
    // Only a watch sees a write in place.
    fixture.host(&format!("echo PORT=3000 >> {path}")).ok();
    eventually("the new line", || shell.ask(&format!("cat {path}")).contains("PORT"));
    // As vim saves.
    fixture.host(&format!("mv {path} ~/old && cp ~/old {path}")).ok();
    becomes_masked(&fixture, &mut shell, path);
    assert_eq!(shell.finish().status, 0);
}

/// Waits until the sweep no longer takes any earlier change for a new one.
fn let_settle(fixture: &Fixture, shell: &mut Shell) {
    for round in 0..3 {
        let path = format!("deep/er/est/.env.{round}");
        fixture.write(&path, format!("KEY={SECRET}\n"));
        becomes_masked(fixture, shell, &path);
        // A change counts as new for two seconds.
        std::thread::sleep(Duration::from_secs(2));
    }
}

#[test]
fn a_secret_saved_while_its_directory_was_away_or_closed_is_masked_and_modes_stay() {
    if needs_full("the broker masks without a watch") {
        return;
    }
    let fixture = crowded();
    fixture.host("mkdir -p deep/er/away/inner deep/er/closed/inner").ok();
    let mut shell = fixture.shell(&[]);
    fixture.write(".env", format!("KEY={SECRET}\n"));
    becomes_masked(&fixture, &mut shell, ".env");
    let script = format!(
        "mv deep/er/away ~; mkdir -p ~/new/inner
        echo KEY={SECRET} | tee ~/away/inner/.env > ~/new/inner/.env
        chmod 0 deep/er/closed; chmod 200 ~/new; mv ~/new deep/er"
    );
    fixture.host(&script).ok();
    let_settle(&fixture, &mut shell);
    assert_eq!(fixture.host("stat -c %a deep/er/closed deep/er/new").ok(), "0\n200\n");
    fixture.host("chmod 700 deep/er/closed deep/er/new").ok();
    becomes_masked(&fixture, &mut shell, "deep/er/new/inner/.env");
    fixture.host("mv ~/away deep/er").ok();
    becomes_masked(&fixture, &mut shell, "deep/er/away/inner/.env");
    assert_eq!(shell.finish().status, 0);
}
