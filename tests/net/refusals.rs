//! What is not listed is not reached, and the refusal says how to allow it.

use std::net::{TcpListener, UdpSocket};

use serde_json::Value;

use crate::common::Run;
use crate::world::World;

#[test]
fn a_refusal_is_explained_to_the_client_the_log_and_the_user() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let host = format!("other.test:{}", origin.port);
    let get = format!("curl -s -w '%{{http_code}}' http://{host}/hello");
    let outcome =
        world.run(r#"allow = ["api.test"]"#, &format!("{get}; {get} > /dev/null; exit 3"));
    let line = format!(r#"allow = ["{host}"]"#);
    assert!(outcome.stdout.ends_with(&format!("[network]\n{line}\n403")), "{outcome:?}");
    let summary = format!(
        "sandbox: blocked on the network:\n  \
         {host} (2 times): it is not in network.allow; under [network], add {line}\n"
    );
    assert_eq!((outcome.status, outcome.stderr), (3, summary));
    assert_eq!(origin.seen(), "");

    let audit = world.audit();
    let records = audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(
        records.filter(|record| record["host"] == host && record["success"] == false).count(),
        2
    );

    // The advice works.
    assert_eq!(world.run(&line, &get).ok(), "hello\n200");
}

#[test]
fn the_flag_allows_a_host_and_an_empty_list_allows_nothing() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let host = format!("api.test:{}", origin.port);
    let get = format!("curl -fsS http://{host}/hello");
    let policy = world.policy("allow = []");
    assert_eq!(world.fixture.run(&["-p", &policy, "--allow-host", &host], &get).ok(), "hello\n");
    origin.seen();
    let pinned = format!("{get} --resolve {host}:127.0.0.1");
    world.fixture.run(&["-p", &policy], &pinned).denied();
    assert_eq!(origin.seen(), "");
}

#[test]
fn an_allowed_connection_cannot_be_used_for_another_name() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let port = origin.port;
    let allow = format!(r#"allow = ["api.test:{port}"]"#);
    for disguise in [
        "-H 'Host: other.test' http://HOST:PORT/hello",
        "-k --connect-to other.test:PORT:HOST:PORT https://other.test:PORT/hello",
    ] {
        let aimed_at = |host| disguise.replace("HOST", host).replace("PORT", &port.to_string());
        assert_eq!(
            world.fixture.host(&format!("curl -fsS {}", aimed_at("127.0.0.1"))).ok(),
            "hello\n"
        );
        assert!(origin.seen().contains("other.test"));
        for route in ["", "--proxytunnel", "--noproxy '*'"] {
            let outcome = world.run(&allow, &format!("curl -fsS {route} {}", aimed_at("api.test")));
            assert!(outcome.denied().stderr.contains("names another host, other.test"));
            assert!(!origin.seen().contains("GET"));
        }
    }
}

#[test]
fn nothing_but_our_listeners_can_be_reached() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let port = origin.port;
    // The allowed port on another address, and the allowed address by UDP.
    let tcp = TcpListener::bind(("127.0.0.2", port)).unwrap();
    let udp = UdpSocket::bind(("127.0.0.1", port)).unwrap();
    let script = format!(
        "python3 -c 'import socket as s
try: s.socket(type=s.SOCK_DGRAM).sendto(b\"x\", (\"127.0.0.1\", {port}))
finally: s.create_connection((\"127.0.0.2\", {port}))'"
    );
    world.fixture.host(&script).ok();
    tcp.accept().unwrap();
    udp.recv(&mut [0]).unwrap();

    let allow = format!(r#"allow = ["localhost:{port}"]"#);
    world.run(&allow, &script).fails(1, "ConnectionRefusedError");
    let through_proxy = format!("curl -fsS --noproxy none http://127.0.0.2:{port}/");
    world.run(&allow, &through_proxy).fails(22, "403");
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    assert!(tcp.accept().is_err() && udp.recv(&mut [0]).is_err());
}

#[test]
fn a_run_without_network_has_no_proxy_and_no_thread() {
    let Some(world) = World::needing(&[]) else { return };
    let inspect = |network| {
        // A thread takes its name when it first runs, which the proxy's has once it has answered.
        let script =
            "curl -so /dev/null http://other.test/ || true; echo \"[$https_proxy]\"; read line";
        let mut command = world.sandbox(network, script);
        let (process, proxy) =
            crate::world::Process::start(command.stdin(std::process::Stdio::piped()));
        let names = format!("cat /proc/{}/task/*/comm", process.0.id());
        (proxy, world.fixture.command("sh").args(["-c", &names]).outcome().ok().contains("network"))
    };
    assert_eq!(inspect(""), ("[]".into(), false));
    assert_eq!(inspect(r#"allow = ["api.test"]"#), ("[http://127.0.0.1:801]".into(), true));
}
