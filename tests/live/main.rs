//! Live sandboxes: the control socket, and all that is done through it.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod control;
mod enter;
mod hosts;
mod layers;
mod library;
mod paths;
mod questions;
mod terminal;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use common::{Fixture, Outcome, Run, eventually};
use serde_json::Value;

/// Every name in the tests leads to loopback, so a broken guard reaches only a decoy.
const HOSTS: &str = r#"hosts = { "api.test" = "127.0.0.1", "other.test" = "127.0.0.1", "db.internal" = "127.0.0.1" }"#;

/// A sandbox that is stopped when the test ends.
struct Live<'a> {
    fixture: &'a Fixture,
    name: String,
    /// Its `sandbox run`, if it has a first command.
    _run: Option<Process>,
}

impl<'a> Live<'a> {
    fn start(fixture: &'a Fixture, flags: &[&str]) -> Self {
        Self::from(fixture, fixture.sandbox(&["start"]).args(flags))
    }

    fn from(fixture: &'a Fixture, start: &mut Command) -> Self {
        Self { fixture, name: start.outcome().ok().trim().into(), _run: None }
    }

    /// A `sandbox run` whose command waits.
    fn run(fixture: &'a Fixture, flags: &[&str]) -> Self {
        let mut run = fixture.sandbox(&["run", "--name", "first"]);
        let mut process =
            Process::start(run.args(flags).args(["--", "sh", "-c", "echo ready; read word"]));
        assert_eq!(process.line(), "ready");
        Self { fixture, name: "first".into(), _run: Some(process) }
    }

    /// `sandbox VERB NAME ARGS`, not yet started.
    fn command(&self, verb: &str, args: &[&str]) -> Command {
        let mut command = self.fixture.sandbox(&[verb, &self.name]);
        command.args(args);
        command
    }

    fn tell(&self, verb: &str, args: &[&str]) -> Outcome {
        self.command(verb, args).outcome()
    }

    fn enter(&self, script: &str) -> Outcome {
        self.tell("enter", &["--", "sh", "-c", script])
    }

    fn spawn(&self, script: &str) -> Process {
        Process::start(&mut self.command("enter", &["--", "sh", "-c", script]))
    }

    fn entry(&self) -> Value {
        listed(self.fixture).into_iter().find(|entry| entry["name"] == self.name).unwrap()
    }

    fn log(&self) -> String {
        self.tell("log", &[]).ok()
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        self.tell("stop", &[]);
    }
}

fn listed(fixture: &Fixture) -> Vec<Value> {
    serde_json::from_str(&fixture.sandbox(&["ps", "--json"]).outcome().ok()).unwrap()
}

/// A background process that ends with the test.
struct Process(Child, BufReader<std::process::ChildStdout>);

impl Process {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    fn status(&mut self) -> Option<i32> {
        eventually("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Whether a process on this machine has `marker` for an argument.
fn is_running(marker: &str) -> bool {
    std::fs::read_dir("/proc").unwrap().flatten().any(|process| {
        let words = std::fs::read(process.path().join("cmdline")).unwrap_or_default();
        words.split(|&byte| byte == 0).any(|word| word == marker.as_bytes())
    })
}

/// A number of seconds to sleep that no other test uses.
fn marker() -> String {
    format!("1000.{}", fastrand::u64(..))
}

/// The port of a web server. `/endless` sends one line, and then keeps the connection open.
fn origin() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|line| !line.is_empty()));
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhello\n");
            open.extend(head.contains("/endless").then_some(stream));
        }
    });
    port
}

fn network(fixture: &Fixture, lines: &str) -> String {
    fixture.policy(&format!("[network]\n{HOSTS}\n{lines}\n"))
}
