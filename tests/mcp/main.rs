//! `sandbox mcp`, spoken to by hand. `test_official_client.py` does the same with the official client.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod confirmation;
mod editing;
mod finding;
mod git;
mod http;
mod messages;
mod running;
mod tools;

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{Child, ChildStdout, Command, Stdio};

use common::Fixture;
use serde_json::{Value, json};

/// A client on the standard streams of a server.
struct Session {
    server: Child,
    output: BufReader<ChildStdout>,
    greeting: Value,
}

fn initialize(capabilities: Value) -> Value {
    let client = json!({ "name": "test", "version": "1" });
    json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": client })
}

fn request(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
}

impl Session {
    fn new(fixture: &Fixture, flags: &[&str]) -> Self {
        Self::start(fixture.sandbox(&["mcp"]).args(flags), json!({}))
    }

    fn start(command: &mut Command, capabilities: Value) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(server.stdout.take().unwrap());
        let mut session = Self { server, output, greeting: Value::Null };
        session.greeting = session.ask("initialize", initialize(capabilities))["result"].take();
        session.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        session
    }

    fn send(&mut self, message: Value) {
        self.server.stdin.as_ref().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(request(method, params));
        self.receive()
    }

    /// The text of a tool's result: `Err` if it is marked as an error.
    fn call(&mut self, name: &str, arguments: Value) -> Result<String, String> {
        text(&self.ask("tools/call", json!({ "name": name, "arguments": arguments })))
    }

    /// The text of `shell_exec` or `git`.
    fn run(&mut self, tool: &str, words: &[&str]) -> Result<String, String> {
        self.call(tool, json!({ "command": words[0], "args": words[1..] }))
    }
}

#[track_caller]
fn text(response: &Value) -> Result<String, String> {
    let text = response["result"]["content"][0]["text"].as_str();
    let text = text.unwrap_or_else(|| panic!("{response}")).to_owned();
    if response["result"]["isError"] == true { Err(text) } else { Ok(text) }
}

impl Drop for Session {
    fn drop(&mut self) {
        // This closes its input.
        let status = self.server.wait().unwrap();
        assert!(status.success() || std::thread::panicking());
    }
}
