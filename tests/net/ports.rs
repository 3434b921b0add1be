//! Listed ports cross between the two loopbacks, and no others.

use std::io::ErrorKind::ConnectionReset;
use std::net::TcpListener;

use crate::common::Run;
use crate::common::terminal::Terminal;
use crate::world::{Process, SHOUTED, World, shouter};

#[test]
fn localhost_reaches_that_one_port_of_the_host() {
    let Some(world) = World::needing(&[]) else { return };
    for address in ["127.0.0.1", "::1"] {
        let (listed, unlisted) = (shouter(address), world.origin_at(address, 0));
        let allow = format!(r#"allow = ["localhost:{listed}"]"#);
        for host in ["localhost", "127.0.0.1", "[::1]"] {
            let talk = format!("python3 client.py raw tcp://{host}:{listed}");
            assert_eq!(world.run(&allow, &talk).ok(), SHOUTED, "{host} to {address}");
        }
        let get = format!("curl -fsS http://localhost:{}/hello", unlisted.port);
        world.run(&allow, &get).denied();
        world.run(&allow, &format!("{get} --noproxy none")).denied();
        assert_eq!(unlisted.seen(), "");
        assert_eq!(world.fixture.host(&get).ok(), "hello\n");
        let allow = format!(r#"allow = ["localhost:{}"]"#, unlisted.port);
        assert_eq!(
            world.run(&allow, &format!("{get}; {get} --noproxy none")).ok(),
            "hello\nhello\n"
        );
    }
}

#[test]
fn the_proxy_outlives_ctrl_c() {
    let Some(world) = World::needing(&["bash"]) else { return };
    let origin = world.origin();
    let port = origin.port;
    let policy = world.policy(&format!(r#"allow = ["api.test:{port}"]"#));
    let get = format!("curl -fsS http://api.test:{port}/hello | tr a-z A-Z");
    world.fixture.write("get.sh", format!("trap '{get}' INT; echo ready; while :; do :; done"));
    let bash = ["env", "PS1=host> ", "bash", "--norc", "-b"];
    let mut terminal = Terminal::start(&world.fixture, &bash);
    terminal.send(&format!("sandbox run --policy {policy} -- sh get.sh\n"));
    terminal.expect("ready");
    terminal.send("\x03");
    terminal.expect("HELLO");
    terminal.send("\x03");
    terminal.expect("HELLO");
}

/// Python that serves the workspace at `address` on each of `ports`, and then runs `then`.
fn serving(address: &str, ports: &[u16], then: &str) -> String {
    format!(
        "python3 -u -c 'import http.server as h, socket, socketserver, threading, os
socketserver.TCPServer.address_family = socket.getaddrinfo(\"{address}\", 0)[0][0]
for port in {ports:?}:
    server = socketserver.TCPServer((\"{address}\", port), h.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
{then}' 2> /dev/null"
    )
}

#[test]
fn published_ports_reach_the_child_in_either_family_and_others_stay_private() {
    let Some(world) = World::needing(&["ip", "setpriv", "unshare"]) else { return };
    world.fixture.write("page", "inside\n");
    for address in ["127.0.0.1", "::1", "0.0.0.0", "::"] {
        let then = "print(\"ready\"); threading.Event().wait()";
        world.fixture.write("server.sh", serving(address, &[3000, 3001], then));
        let script = r#"ip address add 10.1.2.3/32 dev lo
            { $user sandbox run --publish 3000 -- sh server.sh & } | head -n 1
            for host in 127.0.0.1:3000 [::1]:3000 localhost:3001 10.1.2.3:3000; do
                curl -fs "http://$host/page" || echo "closed $?"
            done"#;
        assert_eq!(
            world.apart(script).ok(),
            "ready\ninside\ninside\nclosed 7\nclosed 7\n",
            "{address}"
        );
    }
}

#[test]
fn the_childs_own_servers_stay_its_own() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let port = origin.port;
    world.fixture.write("hello", "inside\n");
    let get = format!("curl -fsS http://localhost:{port}/hello http://api.test:{port}/hello");
    let direct = format!("{get}; {get} --noproxy api.test,localhost");
    let script = serving("127.0.0.1", &[port], &format!("os.system(\"{direct}\")"));
    let allow = format!(r#"allow = ["api.test:{port}"]"#);
    assert_eq!(world.run(&allow, &script).ok(), "inside\nhello\ninside\nhello\n");
}

#[test]
fn a_published_port_that_nothing_serves_yet_is_reset() {
    let Some(world) = World::needing(&[]) else { return };
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = world.sandbox(&format!("publish = [{port}]"), "echo ready; read line");
    let (_running, _) = Process::start(command.stdin(std::process::Stdio::piped()));
    let talk = std::net::TcpStream::connect(("127.0.0.1", port))
        .and_then(|mut client| std::io::Read::read(&mut client, &mut [0]));
    assert_eq!(talk.unwrap_err().kind(), ConnectionReset);
}

#[test]
fn a_port_that_cannot_be_published_stops_the_run() {
    let Some(world) = World::needing(&[]) else { return };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let publish = format!("publish = [{port}]");
    world.run(&publish, "touch ran").fails(125, &format!("cannot publish 127.0.0.1:{port}"));
    let both = format!("{publish}\nallow = [\"localhost:{port}\"]");
    world.sandbox(&both, "touch ran").outcome().fails(125, "remove one of the two");
    assert!(!world.fixture.path("ran").exists());
}
