//! A write beside the workspace is refused, or is kept and named.

use std::path::PathBuf;

use rustix::process::Signal;

use crate::common::{
    Fixture, LONG_PATHS, Outcome, Run, eventually, lacks, needs_full, part_needs_full,
};
use crate::status_of;

const KEPT: &str = "~/.local/state/sandbox/kept";

/// The directory that the run has named.
#[track_caller]
fn shelf(outcome: &Outcome) -> PathBuf {
    let rest = outcome.stderr.split_once("and kept in ").expect(&outcome.stderr).1;
    rest.split_once(": ").unwrap().0.into()
}

#[test]
fn a_file_moved_beside_the_workspace_is_never_lost() {
    for place in ["home/project", "home/src/org/p", "home/.config/p", "outside/p"] {
        let fixture = Fixture::new();
        let workspace = fixture.mkdir(fixture.root.join(place));
        let file = fixture.write(workspace.join("data.csv"), "rows");
        fixture.host(&format!("cd ~/../{place} && mv data.csv .. && mv ../data.csv .")).ok();

        let mut run = fixture.sandbox(&["run", "mv", "data.csv", ".."]);
        let outcome = run.current_dir(&workspace).outcome();
        if place == "home/src/org/p" {
            outcome.denied();
            assert_eq!(fixture.read(file), "rows");
        } else {
            assert!(outcome.status == 0 && outcome.stderr.contains("data.csv"), "{outcome:?}");
            let found = format!("find {} -name data.csv | xargs cat", shelf(&outcome).display());
            assert_eq!(fixture.host(&found).ok(), "rows");
        }
        assert!(!workspace.with_file_name("data.csv").exists());
    }
}

#[test]
fn only_temporary_files_and_dot_files_go_in_silence() {
    let fixture = Fixture::new();
    let script = "mkdir -p ~/.cache/x ~/empty/too && echo | tee ~/.cache/x/y ~/.rc $(mktemp)";
    assert_eq!(fixture.run(&[], script).stderr, "");
    assert_eq!(fixture.host(&format!("ls {KEPT} 2> /dev/null; true")).ok(), "");

    let status = status_of(&fixture, &[], "echo report > ~/out.txt");
    assert_eq!(status["kept"][0]["path"], fixture.path("~/out.txt").to_str().unwrap());
    let at = status["kept"][0]["at"].as_str().unwrap();
    assert!(PathBuf::from(at).starts_with(fixture.path(KEPT)));
    assert_eq!(fixture.read(at), "report\n");
    assert!(!fixture.path("~/out.txt").exists());
}

#[test]
fn a_tool_can_write_around_its_cache() {
    let fixture = Fixture::new();
    fixture.mkdir("~/go/pkg/mod");
    let policy = fixture.policy("filesystem.cache = ['~/go/pkg/mod']");
    let workspace = fixture.mkdir("~/go/src/p");
    let flags = ["-p", &policy, "-w", workspace.to_str().unwrap()];
    let outcome = fixture.run(&flags, "mkdir ~/go/bin && touch ~/go/bin/tool ~/go/pkg/mod/m");
    assert!(outcome.stderr.ends_with(": ~/go/bin\n"), "{outcome:?}");
    assert!(shelf(&outcome).join("go/bin/tool").exists());
}

#[test]
fn an_awkward_tree_is_kept_as_it_was() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let key = fixture.decoy();
    let depth = if part_needs_full(LONG_PATHS) { 1500 } else { 3000 };
    let script = format!(
        "mkdir -p ~/t/closed ~/t/empty && cd ~/t && ln -s {} link && mkfifo pipe
         echo x > closed/file && chmod 0 closed/file closed
         echo x > tool && chmod 6750 tool; chmod u+x,go= tool && touch -d @1000000000 tool
         ln tool twin && truncate -s 10G sparse && touch ~/\"$(printf 'a\\033b')\"
         python3 -c 'import os\nfor _ in range({depth}): os.mkdir(\"d\"); os.chdir(\"d\")\nopen(\"end\", \"w\")'
         chmod 0 ~",
        key.display()
    );
    let outcome = fixture.run(&[], &script);
    assert!(outcome.stderr.ends_with(": ~/a\\u{1b}b, ~/t\n"), "{outcome:?}");
    let look = "stat -c '%a %h %Y' tool; stat -c '%s %b' sparse; stat -c %a closed; readlink link
                chmod 700 closed; stat -c '%a %s' closed/file; find d -name end -printf '%d\n'
                rm -r d; ls -A .";
    assert_eq!(
        fixture.host(&format!("cd {}/t; {look}", shelf(&outcome).display())).ok(),
        format!(
            "700 2 1000000000\n10737418240 0\n0\n{}\n0 2\n{depth}\n{}",
            key.display(),
            "closed\nempty\nlink\nsparse\ntool\ntwin\n"
        )
    );
}

#[test]
fn a_grant_that_is_carried_along_is_not_copied() {
    if needs_full("only a mount can be carried along") {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("~/sets/data/big", "");
    let outcome = fixture.run(&["--read", "~/sets/data"], "mv ~/sets ~/new && touch ~/new/mine");
    assert_eq!(fixture.host(&format!("ls {}/new", shelf(&outcome).display())).ok(), "mine\n");
}

#[test]
fn files_are_kept_however_the_run_ends() {
    for signal in [Signal::TERM, Signal::HUP, Signal::KILL] {
        let fixture = Fixture::new();
        let mut shell = fixture.shell(&[]);
        shell.ask("echo rows > ~/out");
        shell.signal(signal);
        eventually("the run ends", || matches!(shell.child.try_wait(), Ok(Some(_))));
        assert_eq!(fixture.read(shelf(&shell.finish()).join("out")), "rows\n");
    }
    let fixture = Fixture::new();
    let outcome = fixture.run(&["--timeout", "2s"], "echo rows > ~/out; sleep 60");
    assert_eq!(fixture.read(shelf(&outcome.fails(124, "~/out")).join("out")), "rows\n");
}

#[test]
fn a_state_directory_that_takes_nothing_loses_nothing() {
    let fixture = Fixture::new();
    fixture.write(KEPT, "not a directory");
    let shelf = shelf(&fixture.run(&[], "echo rows > ~/out"));
    assert!(shelf.to_str().unwrap().contains("/sandbox-kept-"), "{shelf:?}");
    assert_eq!(fixture.read(shelf.join("out")), "rows\n");
    std::fs::remove_dir_all(shelf).unwrap();
}
