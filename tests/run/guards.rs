//! `protect` and `hide`, which need mounts and so `full` isolation.

use std::fs;

use rustix::process::Signal;
use sandbox_guard::mask::STAND_IN;

use crate::common::{Fixture, Run, SECRET, eventually, is_basic};

fn project(fixture: &Fixture) {
    fixture.write("Makefile", "all:");
    fixture.write("ci/jobs/build.yml", "steps");
    fixture.write(".env", SECRET);
    fixture.write("a/b/key.pem", SECRET);
    fixture.write("a/b/public.pem", "public");
    fixture.write("secrets/token", SECRET);
}

const FLAGS: [&str; 12] = [
    "--hide",
    "/.env",
    "--protect",
    "/Makefile",
    "--protect",
    "/ci/jobs/",
    "--hide",
    "*.pem",
    "--hide",
    "!public.pem",
    "--hide",
    "secrets/",
];

fn listing(fixture: &Fixture) -> String {
    fixture.host("find ~ | sort").ok()
}

#[test]
fn guarded_paths_and_their_parents_stay_as_they_are() {
    for script in [
        "echo x >> Makefile",
        "rm Makefile",
        "mv Makefile M",
        "chmod +x Makefile",
        "ln Makefile M",
        "touch ci/jobs/new.yml",
        "mv ci/jobs ci/old",
        "mv ci old",
        "echo x > .env",
        "rm .env",
        "mv .env e",
        "chmod 644 .env",
        "ln .env e",
        "mv a/b a/c",
        "mv a z",
        "touch secrets/new",
    ] {
        Fixture::refuses_change(project, &FLAGS, script);
    }
}

#[test]
fn hidden_files_refuse_to_open_and_the_rest_is_readable() {
    let fixture = Fixture::new();
    project(&fixture);
    fixture.symlink(".env", "link");
    for script in ["cat .env", "cat link", "cat a/b/key.pem", "ls secrets", "cat secrets/token"] {
        assert!(fixture.refuses(&FLAGS, script).stderr.contains("Permission denied"), "{script}");
    }
    fixture.refuses(&FLAGS, "grep -r decoy- .");
    assert_eq!(
        fixture.run(&FLAGS, "cat Makefile a/b/public.pem ci/jobs/build.yml").ok(),
        "all:publicsteps"
    );
    assert_eq!(fixture.run(&["--hide", "!/.env"], "cat .env").ok(), SECRET);
}

#[test]
fn a_guard_on_a_link_covers_the_link_and_its_target() {
    let setup = |fixture: &Fixture| {
        fixture.write("config/real", SECRET);
        fixture.symlink("config/real", ".env");
        fixture.write("editor/tasks.json", "{}");
        fixture.symlink("editor", ".vscode");
    };
    let flags = ["--hide", "/.env", "--protect", "/.vscode/tasks.json"];
    for script in
        ["cat .env", "cat config/real", "rm .env", "echo x > editor/tasks.json", "rm .vscode"]
    {
        Fixture::refuses_change(setup, &flags, script);
    }
    let fixture = Fixture::new();
    setup(&fixture);
    let seen = fixture.run(&[], "cat .env config/real; echo x > editor/tasks.json").ok();
    assert!(seen.contains(STAND_IN) && !seen.contains(SECRET), "{seen}");
    assert_eq!(fixture.read("editor/tasks.json"), "{}");
}

#[test]
fn a_directory_that_cannot_be_searched_is_hidden_whole() {
    let fixture = Fixture::new();
    fixture.write("closed/key.pem", SECRET);
    let script = "chmod 700 closed && cat closed/key.pem";
    fixture.host(&format!("chmod 0 closed && {script} && chmod 0 closed")).ok();
    fixture.run(&["--hide", "*.pem"], script).denied();
}

#[test]
fn closing_a_directory_in_one_run_does_not_lift_a_guard_in_the_next() {
    for (policy, link) in [
        ("", ("a/b/key", ".env")),
        ("workspace.hide = ['/config/key']", ("a/b", "config")),
        ("filesystem.hide = ['a/b/key']", ("a", "unused")),
    ] {
        let fixture = Fixture::new();
        fixture.write("a/b/key", SECRET);
        fixture.symlink(link.0, link.1);
        let flags = ["-p", &fixture.policy(policy)];
        fixture.run(&flags, "chmod 600 a").ok();
        let script = "chmod 700 a; cat a/b/key";
        let seen = fixture.run(&flags, script);
        assert!(seen.status != 125 && !seen.stdout.contains(SECRET), "{seen:?}");
        assert_eq!(fixture.host(script).ok(), SECRET);
    }
    let fixture = Fixture::new();
    fixture.run(&["--write", "~"], "chmod 0 ~/.local").ok();
    let script = "chmod 700 ~/.local; touch ~/.local/state/sandbox/forged";
    fixture.run(&["--write", "~"], script).denied();
    fixture.host(script).ok();
}

#[test]
fn a_protected_path_that_is_missing_cannot_be_left_behind() {
    for (pattern, script, planted) in [
        (
            "/.claude/settings.json",
            "mkdir .claude && echo x > .claude/settings.json",
            ".claude/settings.json",
        ),
        (
            "/.claude/settings.json",
            "mkdir d && echo x > d/settings.json && ln -s d .claude",
            ".claude",
        ),
        (
            "/.claude/settings.json",
            "mkdir d && echo x > d/settings.json && chmod 0 d && mv d .claude",
            ".claude/settings.json",
        ),
        ("/hook", "echo x > hook && chmod 555 .", "hook"),
        ("*.sh", "mkdir -p a/new && echo x > a/new/run.sh", "a/new/run.sh"),
    ] {
        let fixture = Fixture::new();
        fixture.mkdir("a");
        let outcome = fixture.run(&["--protect", pattern], script);
        // The broker can refuse what a mount cannot.
        let is_stopped = if is_basic() {
            outcome.status != 0
        } else {
            outcome.stderr.contains("moved to the review")
        };
        assert!(is_stopped, "{script}: {outcome:#?}");
        assert!(fixture.path(planted).symlink_metadata().is_err(), "{script}");
    }
}

#[test]
fn what_appears_is_dealt_with_while_the_command_still_runs() {
    let fixture = Fixture::new();
    let mut shell = fixture.shell(&["--protect", "/x/y/z"]);
    shell.ask("mkdir -p x/y; echo planted > x/y/z");
    eventually("the move", || !fixture.path("x/y/z").exists());
    fixture.write(".env", SECRET);
    eventually("the mask", || shell.ask("cat .env; echo").contains(STAND_IN));
    // The broker masks it before the watch has seen it.
    assert!(shell.finish().stderr.contains(".env has appeared") || is_basic());
}

#[test]
fn a_guard_comes_back_when_the_host_replaces_its_file() {
    let fixture = Fixture::new();
    project(&fixture);
    fixture.write("~/granted", "old");
    let mut shell = fixture.shell(&["--protect", "/Makefile", "--read", "~/granted"]);
    for save in [
        "cp $f $f.new && mv $f.new $f",
        "mv $f $f~ && cp $f~ $f",
        "cp $f $f.new && rm $f && sleep 0.1 && cp $f.new $f",
    ] {
        fixture.host(&format!("for f in .env Makefile ../granted; do {save}; done")).ok();
        eventually("the mask", || shell.ask("cat .env; echo").contains(STAND_IN));
        eventually("the protection", || shell.ask("true >> Makefile").contains("Read-only"));
        assert_eq!(shell.ask("cat ../granted"), "old");
    }
    let is_told =
        shell.finish().stderr.contains(".env was replaced from outside; it is masked again");
    // The broker never loses a guard.
    assert_eq!(is_told, !is_basic());
    assert_eq!(fixture.read("Makefile"), "all:");
}

#[test]
fn nothing_is_left_in_the_tree_even_by_a_killed_run() {
    let fixture = Fixture::new();
    project(&fixture);
    let before = listing(&fixture);
    let mut shell = fixture.shell(&["--protect", "/missing/file", "--hide", "/absent"]);
    assert_eq!(listing(&fixture), before);
    shell.signal(Signal::KILL);
    shell.finish();
    assert_eq!(listing(&fixture), before);
}

#[test]
fn twenty_runs_at_once_do_not_disturb_each_other() {
    let fixture = Fixture::new();
    project(&fixture);
    let before = listing(&fixture);
    let mut long_lived = fixture.shell(&FLAGS);
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                assert_eq!(
                    fixture.run(&FLAGS, "! cat .env 2> /dev/null && cat Makefile").ok(),
                    "all:"
                )
            });
        }
    });
    assert!(long_lived.ask("cat .env").contains("Permission denied"));
    assert!(long_lived.ask("rm Makefile").contains("busy"));
    assert_eq!(long_lived.finish().stderr, "");
    assert_eq!(listing(&fixture), before);
}

#[test]
fn thousands_of_matches_are_all_hidden() {
    let fixture = Fixture::new();
    (0..5000).for_each(|index| drop(fixture.write(format!("d{}/{index}.pem", index % 50), SECRET)));
    let script = "cat d*/*.pem 2>&1 | grep -c 'Permission denied'";
    assert_eq!(fixture.run(&["--hide", "*.pem"], script).ok(), "5000\n");
}

#[test]
fn patterns_cost_one_walk_and_anchored_ones_none() {
    if crate::common::lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    (0..40).for_each(|index| drop(fixture.write(format!("d{index}/file"), "")));
    let listings = |flags: &str| {
        let strace = "strace -y -o ../trace -e getdents64,clone";
        fixture.host(&format!("{strace} sandbox run {flags} -- true")).ok();
        // Up to the launch: a command that lasts has its directories watched, beside it.
        let trace = fixture.read("~/trace");
        let before_launch = trace.lines().take_while(|line| !line.starts_with("clone("));
        // However many calls a listing takes, its last one returns nothing.
        before_launch.filter(|line| line.ends_with(" = 0") && !line.contains("/etc/ssh/")).count()
    };
    assert_eq!(listings(""), 41);
    // The default masks look into no directory that git ignores.
    fixture.write(".gitignore", "d*");
    let anchored = listings("--hide /d1/file --protect /d2/");
    assert!(anchored <= 2, "{anchored}");
    assert_eq!(listings("--hide *.a --hide *.b --hide c/ --hide **/d/e"), 41);
}

#[test]
fn another_hard_link_is_pointed_out() {
    let fixture = Fixture::new();
    fs::hard_link(fixture.write(".env", SECRET), fixture.path("copy")).unwrap();
    fixture.run(&[], "true").fails(0, "hard links");
}

#[test]
fn what_decides_the_next_run_cannot_be_changed() {
    let setup = |fixture: &Fixture| {
        fixture.write("conf/mine.toml", "extends = ['./base.toml']");
        fixture.write("conf/base.toml", "");
        fixture.mkdir("~/.local/state/sandbox");
        fixture.mkdir("~/.config/sandbox/policies");
    };
    for script in ["echo >> conf/mine.toml", "echo >> conf/base.toml", "mv conf old"] {
        Fixture::refuses_change(setup, &["-p", "conf/mine.toml"], script);
    }
    for script in [
        "touch ~/.local/state/sandbox/x",
        "touch ~/.config/sandbox/policies/x.toml",
        "mv ~/.local ~/old",
    ] {
        Fixture::refuses_change(setup, &["--write", "~"], script);
    }
    let fixture = Fixture::new();
    fixture
        .run(
            &["--write", "~"],
            "mkdir -p ~/.config/sandbox/policies && touch ~/.config/sandbox/policies/x.toml",
        )
        .denied();
    fixture.run(&["--write", "~/.local/state/sandbox"], "true").fails(125, "own state");

    let launcher = fixture.host(
        "mkdir target && cp ../../bin/sandbox target && target/sandbox run -- rm target/sandbox",
    );
    assert!(launcher.denied().stderr.contains("busy"));
    let forge =
        fixture.sandbox(&["run", "--status-file", "status", "--", "rm", "status"]).outcome();
    assert!(forge.denied().stderr.contains("busy"));
}

#[test]
fn a_private_directory_above_a_guard_cannot_carry_it_away() {
    let fixture = Fixture::new();
    fixture.write("~/a/b/secret", SECRET);
    fixture.host("mv ~/a ~/c && mv ~/c ~/a").ok();
    let policy = fixture.policy("[filesystem]\nread = ['~/a/b']\nhide = ['~/a/b/secret']");
    let rename = "perl -e 'rename \"$ENV{HOME}/a\", \"$ENV{HOME}/c\" or die $!'";
    fixture.run(&["-p", &policy], rename).denied();
}
