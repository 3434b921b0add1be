//! Who may call over HTTP, and with how much.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::common::{Fixture, Run, SECRET, lacks};
use crate::{initialize, request};

const TOKEN: &str = "Authorization: Bearer decoy-secret-7f3a";

struct Site {
    server: Child,
    port: u16,
}

impl Site {
    fn new(fixture: &Fixture, flags: &[&str]) -> Self {
        Self::start(
            fixture
                .sandbox(&["mcp", "--http", "--port", "0"])
                .args(flags)
                .env("MCP_APP_SECRET", SECRET),
        )
    }

    fn start(command: &mut Command) -> Self {
        let mut server = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(server.stderr.take().unwrap()).read_line(&mut line).unwrap();
        let port = line.strip_prefix("sandbox: listening on http://127.0.0.1:");
        let port = port.and_then(|rest| rest.strip_suffix("/mcp\n")?.parse().ok());
        Self { server, port: port.unwrap_or_else(|| panic!("{line}")) }
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap()
    }

    /// The status for an `initialize` with these headers.
    fn status(&self, headers: &[&str]) -> u16 {
        let body = request("initialize", initialize(json!({}))).to_string();
        self.post(&[headers, &[&format!("Content-Length: {}", body.len())]].concat(), &body)
    }

    fn post(&self, headers: &[&str], body: &str) -> u16 {
        let mut lines = vec!["POST /mcp HTTP/1.1", "Content-Type: application/json"];
        lines.push("Accept: application/json, text/event-stream");
        lines.extend(
            (!headers.iter().any(|it| it.starts_with("Host"))).then_some("Host: localhost"),
        );
        let mut stream = self.connect();
        // The server may refuse before it has all of it.
        let _ = stream.write_all([&lines, headers, &["", body]].concat().join("\r\n").as_bytes());
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).unwrap();
        line.split(' ').nth(1).unwrap().parse().unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

#[test]
fn the_token_the_host_and_the_origin_must_all_be_right() {
    let fixture = Fixture::new();
    let site = Site::new(&fixture, &["--audit-log", "../log"]);
    assert_eq!(site.status(&[]), 401);
    let (short, long) = (&TOKEN[..TOKEN.len() - 1], format!("{TOKEN}x"));
    for wrong in [short, &long, "Authorization: Bearer ", &TOKEN.replace("Bearer", "Digest")] {
        assert_eq!(site.status(&[wrong]), 401, "{wrong}");
    }
    for foreign in
        ["Host: rebound.test", "Host: localhost.test", "Origin: http://page.test", "Origin: null"]
    {
        assert_eq!(site.status(&[TOKEN, foreign]), 403, "{foreign}");
    }
    assert_eq!(site.status(&[TOKEN]), 200);
    assert_eq!(site.status(&[TOKEN, "Host: 127.0.0.1:1", "Origin: http://localhost:6274"]), 200);
    let log = fixture.read("../log");
    assert!(log.contains("401 Unauthorized") && !log.contains("decoy"));
}

#[test]
fn a_reverse_proxy_may_send_its_own_host() {
    let fixture = Fixture::new();
    let site = Site::new(&fixture, &["--public-host", "mcp.test"]);
    assert_eq!(site.status(&[TOKEN, "Host: mcp.test", "Origin: https://mcp.test"]), 200);
    assert_eq!(site.status(&[TOKEN, "Host: other.test"]), 403);
    assert_eq!(site.status(&[TOKEN, "Host: [::1]:3000"]), 200);

    let chisel = ["mcp", "--root", ".", "--port", "0"];
    let site = Site::start(fixture.sandbox(&chisel).env("MCP_APP_SECRET", SECRET));
    assert_eq!(site.status(&[TOKEN, "Host: any.test"]), 200);
    assert_eq!(site.status(&["Host: any.test"]), 401);
    assert_eq!(site.status(&[TOKEN, "Host: any.test", "Origin: http://any.test"]), 403);
}

#[test]
fn a_tool_is_called_and_a_malformed_call_is_answered() {
    if lacks(&["curl"]) {
        return;
    }
    let fixture = Fixture::new();
    let site = Site::new(&fixture, &[]);
    let send = |session: &str, body: &str| {
        let mut curl = fixture.command("curl");
        curl.args(["-si", "-H", TOKEN, "-H", session, "-H", "Content-Type: application/json"]);
        curl.args(["-H", "Accept: application/json, text/event-stream", "-d", body]);
        curl.arg(format!("http://127.0.0.1:{}/mcp", site.port)).outcome().ok()
    };
    let greeting = send("", &request("initialize", initialize(json!({}))).to_string());
    let session = greeting.lines().find(|line| line.starts_with("mcp-session-id")).unwrap();
    send(session, r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
    let params = json!({ "name": "write_file", "arguments": { "path": "a", "content": "text" } });
    let call = request("tools/call", params).to_string();
    assert!(send(session, &call).contains("wrote 4 bytes to a"));
    assert!(send(session, &call.replace("text", "\\ud83d")).contains(r#""isError":true"#));
    assert!(send(session, &call[..30]).contains("-32700"));
    assert_eq!(fixture.read("a"), "text");
}

#[test]
fn a_body_over_the_limit_is_refused_however_it_is_sent() {
    let fixture = Fixture::new();
    let site = Site::new(&fixture, &["--body-limit", "1000"]);
    let padded =
        |size: usize| format!("{:size$}", request("initialize", initialize(json!({}))).to_string());
    for (size, status) in [(1000, 200), (1001, 413)] {
        assert_eq!(site.post(&[TOKEN, &format!("Content-Length: {size}")], &padded(size)), status);
        let chunked = format!("{size:x}\r\n{}\r\n0\r\n\r\n", padded(size));
        assert_eq!(site.post(&[TOKEN, "Transfer-Encoding: chunked"], &chunked), status);
    }
    // The refusal does not wait for the rest.
    assert_eq!(site.post(&[TOKEN, "Content-Length: 1000000000"], &padded(2000)), 413);
}

#[test]
fn strangers_use_up_neither_the_rate_nor_the_connections() {
    let fixture = Fixture::new();
    let site = Site::new(&fixture, &["--rate-limit", "1"]);
    let idle: Vec<_> = (0..300).map(|_| site.connect()).collect();
    assert!((0..50).all(|_| site.status(&[]) == 401));
    assert!(std::fs::read_dir(format!("/proc/{}/fd", site.server.id())).unwrap().count() < 200);
    assert_eq!(site.status(&[TOKEN]), 200);
    assert!((0..1000).any(|_| site.status(&[TOKEN]) == 429));
    drop(idle);
}

#[test]
fn chisels_command_line_works_and_its_secret_leaves_the_process_list() {
    let fixture = Fixture::new();
    let words = ["mcp", "--root", ".", "--secret", SECRET, "--port", "0", "--rate-limit", "0"];
    let site = Site::start(fixture.sandbox(&words).env("MCP_APP_SECRET", ""));
    assert_eq!(site.status(&[TOKEN]), 200);
    let line = fixture.read(format!("/proc/{}/cmdline", site.server.id()));
    assert!(line.contains("--root") && !line.contains(SECRET));
    let port = site.port.to_string();
    fixture.sandbox(&["mcp", "--port", &port, "--secret=x"]).outcome().fails(1, "--port");

    let site = Site::start(fixture.sandbox(&words).env("MCP_APP_SECRET", "wins"));
    assert_eq!([TOKEN, "Authorization: Bearer wins"].map(|it| site.status(&[it])), [401, 200]);
}
