//! A run in a subdirectory gets the whole repository only by `--repo`, or after a yes.

use crate::common::terminal::Terminal;
use crate::common::{Fixture, Outcome, Run, SECRET, lacks, unprivileged};

const QUESTION: &str = "whole repository? [y/N] ";
const READ_SIBLING: &str = "sandbox run cat ../api/key";

fn repository() -> Option<Fixture> {
    if lacks(&["git"]) {
        return None;
    }
    let fixture = Fixture::new();
    fixture.write("api/key", SECRET);
    fixture.mkdir("web");
    fixture.host("git init -q && cd web && cat ../api/key").ok();
    Some(fixture)
}

fn in_web(fixture: &Fixture, script: &str) -> Outcome {
    fixture.host(&format!("cd web && {script}"))
}

fn on_terminal(fixture: &Fixture, script: &str) -> Terminal {
    Terminal::start(fixture, &["sh", "-c", &format!("cd web && {script}")])
}

#[test]
fn the_flag_gives_the_work_tree_with_its_policy_and_keeps_the_directory() {
    let Some(fixture) = repository() else { return };
    assert!(in_web(&fixture, READ_SIBLING).denied().stderr.contains("`--repo`"));
    assert!(!in_web(&fixture, "sandbox run true").stderr.contains("--repo"));
    assert!(!in_web(&fixture, "sandbox run -w . false").stderr.contains("--repo"));

    fixture.write("sandbox.toml", "env.set.FROM = 'top'");
    let run = "sandbox run --repo sh -c 'echo $FROM; pwd; cat ../api/key; git status > /dev/null'";
    in_web(&fixture, run).fails(125, "not trusted");
    in_web(&fixture, "sandbox policy trust --repo").ok();
    let web = fixture.path("web");
    assert_eq!(in_web(&fixture, run).ok(), format!("top\n{}\n{SECRET}", web.display()));

    // A planted `.git` narrows the run, and does not take the policy away in silence.
    in_web(&fixture, "sandbox run --repo true && mkdir .git").ok();
    let outcome = in_web(&fixture, "sandbox run --repo cat ../api/key").denied();
    assert!(outcome.stderr.contains("sandbox.toml does not apply"), "{outcome:?}");
}

#[test]
fn the_flag_needs_a_repository_that_is_a_project() {
    let fixture = Fixture::new();
    fixture.run(&["--repo"], "true").fails(125, "not in a git repository");
    fixture.mkdir("~/.git");
    fixture.run(&["--repo"], "true").fails(125, "not in a git repository");

    fixture.mkdir("~/other/.git");
    fixture.symlink(fixture.mkdir("~/other/web"), "planted");
    fixture.run(&["--repo", "-w", "planted"], "true").fails(125, "symbolic link");
}

#[test]
fn a_yes_is_asked_for_once_and_holds_for_all_that_speaks_of_a_run() {
    let Some(fixture) = repository() else { return };
    assert_eq!(in_web(&fixture, "sandbox why ../api/key").status, 1);
    let mut terminal = on_terminal(&fixture, READ_SIBLING);
    terminal.expect(QUESTION);
    terminal.send("y\n");
    terminal.expect("sandbox policy repo no");
    terminal.expect(SECRET);
    assert_eq!(terminal.wait(), 0);
    assert_eq!(on_terminal(&fixture, READ_SIBLING).wait(), 0);

    assert_eq!(in_web(&fixture, READ_SIBLING).ok(), SECRET);
    in_web(&fixture, "sandbox why ../api/key").ok();
    let first_line = format!("# The workspace is {}\n", fixture.workspace.display());
    assert!(in_web(&fixture, "sandbox policy show").ok().starts_with(&first_line));
    let review = "unset SANDBOX_ISOLATION; sandbox run --review touch ../api/new";
    let listed = in_web(&fixture, &format!("{review} && sandbox review diff --stat")).ok();
    assert!(listed.contains("api/new"), "{listed}");

    for flags in ["-w .", "--no-repo"] {
        in_web(&fixture, &format!("sandbox run {flags} cat ../api/key")).denied();
    }
    in_web(&fixture, "sandbox fs read api/key").denied();
    in_web(&fixture, "sandbox policy repo no").ok();
    in_web(&fixture, READ_SIBLING).denied();
}

#[test]
fn a_no_is_remembered_too_but_an_end_of_input_is_not() {
    let Some(fixture) = repository() else { return };
    for keys in ["\x04", "\n"] {
        let mut terminal = on_terminal(&fixture, READ_SIBLING);
        terminal.expect(QUESTION);
        terminal.send(keys);
        assert_eq!(terminal.wait(), 1);
    }
    assert_eq!(on_terminal(&fixture, READ_SIBLING).wait(), 1);
    in_web(&fixture, "sandbox policy repo ask").ok();
    on_terminal(&fixture, READ_SIBLING).expect(QUESTION);
}

#[test]
fn a_policy_that_chooses_the_subdirectory_wins_over_a_yes() {
    let Some(fixture) = repository() else { return };
    in_web(&fixture, &format!("sandbox policy repo yes && {READ_SIBLING}")).ok();
    let policy = fixture.policy("workspace.path = '.'");
    in_web(&fixture, &format!("sandbox run -p {policy} cat ../api/key")).denied();
    in_web(&fixture, "touch sandbox.toml && sandbox policy trust").ok();
    in_web(&fixture, READ_SIBLING).denied();
    in_web(&fixture, "rm sandbox.toml").ok();
    in_web(&fixture, READ_SIBLING).denied();
}

#[test]
fn a_library_caller_is_widened_only_by_its_own_option() {
    unprivileged(|| {
        let Some(fixture) = repository() else { return };
        in_web(&fixture, "sandbox policy repo yes").ok();
        let script = format!(
            "#!/bin/sh\nHOME={} exec {} \"$@\"",
            fixture.home.display(),
            fixture.binary.display()
        );
        let launcher = fixture.outside.join("launcher");
        fixture
            .command("install")
            .args(["/dev/stdin".as_ref(), launcher.as_path()])
            .outcome_with(script)
            .ok();
        let mut command = sandbox::Command::new("cat");
        command.arg("../api/key").current_dir(fixture.path("web")).launcher(launcher);
        Outcome::from(command.output().unwrap()).denied();
        assert_eq!(Outcome::from(command.repo().output().unwrap()).ok(), SECRET);
    });
}

#[test]
fn mask_and_hold_are_flags() {
    let fixture = Fixture::new();
    let mut show = fixture.sandbox(&["policy", "show", "--mask", "*.key", "--hold", "/.idea"]);
    let shown = show.outcome().ok();
    for (pattern, flag) in [("*.key", "--mask"), ("/.idea", "--hold")] {
        assert!(shown.lines().any(|line| line.contains(pattern) && line.contains(flag)), "{shown}");
    }
}
