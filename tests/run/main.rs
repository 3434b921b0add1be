//! `sandbox run` against the real kernel. Each denial is first shown to succeed unconfined.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod daily_work;
mod failures;
mod files;
mod guards;
mod holds;
mod inheritance;
mod kept;
mod library;
mod limits;
mod listings;
mod processes;
mod sockets;
mod terminal;
mod tracing;
mod watch;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use common::{Fixture, Outcome, Run};

/// Starts every Python probe: `call(name, ...)` is a C function whose failure raises.
const PRELUDE: &str = "
import ctypes, os, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *args):
    result = getattr(libc, name)(*args)
    if result == -1: raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
";

/// A shell command that runs Python `code`.
fn python(code: &str) -> String {
    format!("python3 -c '{}'", format!("{PRELUDE}{code}").replace('\'', r"'\''"))
}

impl Fixture {
    /// Shows that `script` succeeds unconfined, and is denied under `flags`.
    #[track_caller]
    fn refuses(&self, flags: &[&str], script: &str) -> Outcome {
        self.host(script).ok();
        self.run(flags, script).denied()
    }

    /// For a `script` that changes things: it must succeed in a tree made by `setup`, and in a
    /// second such tree be denied under `flags` and leave all as it was.
    #[track_caller]
    fn refuses_change(setup: impl Fn(&Fixture), flags: &[&str], script: &str) {
        let state = |fixture: &Fixture| {
            fixture.host("cd ~/.. && find home outside -type d -printf '%p %m\n' -o -printf '%p %m %s %T@ %n %l\n' | sort").ok()
        };
        let [control, fixture] = [Fixture::new(), Fixture::new()].map(|fixture| {
            setup(&fixture);
            fixture
        });
        control.host(script).ok();
        let before = state(&fixture);
        let outcome = fixture.run(flags, script);
        assert!(outcome.ran_and_failed(), "{script}: {outcome:#?}");
        assert_eq!(state(&fixture), before, "{script}");
    }

    /// A confined shell that stays alive between commands.
    fn shell(&self, flags: &[&str]) -> Shell {
        let mut command = self.sandbox(&["run"]);
        command.args(flags).args(["--", "sh"]);
        let mut shell = Shell::start(command);
        assert_eq!(shell.ask("echo ready"), "ready\n");
        shell
    }
}

struct Shell {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    fn start(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// What `script` prints, errors included.
    fn ask(&mut self, script: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{{ {script}\n}} 2>&1; echo =done=").unwrap();
        let mut text = String::new();
        while !text.ends_with("=done=\n") {
            assert_ne!(
                self.output.read_line(&mut text).unwrap(),
                0,
                "the shell ended after {text:?}"
            );
        }
        text.trim_end_matches("=done=\n").into()
    }

    fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    /// Ends the input, and waits until every process that holds the output is gone.
    fn finish(&mut self) -> Outcome {
        drop(self.child.stdin.take());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        self.output.read_to_end(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_end(&mut stderr).unwrap();
        std::process::Output { status: self.child.wait().unwrap(), stdout, stderr }.into()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs `script` under `flags`, and returns the status file.
fn status_of(fixture: &Fixture, flags: &[&str], script: &str) -> serde_json::Value {
    let outcome = fixture
        .sandbox(&["run", "--status-file", "status.json"])
        .args(flags)
        .args(["--", "sh", "-c", script])
        .outcome();
    let status: serde_json::Value = serde_json::from_str(&fixture.read("status.json")).unwrap();
    assert_eq!(status["status"], outcome.status);
    status
}
