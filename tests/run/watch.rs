//! Guarded paths that appear during a run, and what a command may do to slip past the watch.

use crate::Shell;
use crate::common::{Fixture, SECRET, eventually, is_basic};

/// Has the host write `path`, and waits until the shell cannot read it as `name`.
#[track_caller]
fn becomes_hidden(fixture: &Fixture, shell: &mut Shell, path: &str, name: &str) {
    fixture.write(path, SECRET);
    eventually(path, || shell.ask(&format!("cat {name}")).contains("Permission denied"));
}

#[test]
fn late_guards_hold_for_a_process_that_stands_in_their_directory() {
    if is_basic() {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("certs/notes", "");
    let mut shell = fixture.shell(&["--hide", "*.pem"]);
    shell.ask("cd certs");
    becomes_hidden(&fixture, &mut shell, "certs/a.pem", "a.pem");
    becomes_hidden(&fixture, &mut shell, "certs/b.pem", "b.pem");
    assert_eq!(shell.ask("cd .. && ln certs/notes linked"), "");
    assert!(shell.ask("mv certs old").contains("busy"));
}
