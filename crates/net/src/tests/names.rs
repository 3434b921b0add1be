//! The name inside a connection must be the one that it was opened for.

use super::*;

fn hello(name: &str) -> Vec<u8> {
    let config = crate::egress::tls_config(rustls::RootCertStore::empty()).unwrap();
    let name = name.to_owned().try_into().unwrap();
    let mut bytes = Vec::new();
    rustls::ClientConnection::new(config, name).unwrap().write_tls(&mut bytes).unwrap();
    bytes
}

/// The same hello in many small records.
fn fragmented(hello: &[u8]) -> Vec<u8> {
    let record = |part: &[u8]| [&[22, 3, 1, 0, part.len() as u8], part].concat();
    hello[5..].chunks(7).flat_map(record).collect()
}

#[test]
fn a_tls_hello_for_the_destination_passes_unchanged() {
    let rig = Rig::new(&["api.test"]);
    // One for an address carries no name.
    for hello in [hello("API.test"), fragmented(&hello("api.test")), hello(PUBLIC)] {
        let (mut client, mut server) = rig.tunnel("api.test:443");
        for part in hello.chunks(50) {
            client.send(part);
        }
        server.expect(&hello);
    }
}

#[test]
fn a_tls_hello_for_another_name_never_reaches_the_server() {
    let rig = Rig::new(&["api.test", "api.test:8443", "other.test"]);
    let inside = rig.look_up("api.test").unwrap();
    let other = hello("other.test");
    let after_alert = [&[21, 3, 1, 0, 2, 1, 90], &other[..]].concat();
    let odd_version = [&[22, 2], &other[2..]].concat();
    for bytes in [fragmented(&other), after_alert, odd_version, other] {
        for port in [443, 8443] {
            let tunnelled = rig.tunnel(&format!("api.test:{port}"));
            for (mut client, mut server) in [tunnelled, (rig.connect((inside, port)), rig.accept())]
            {
                client.send(&bytes);
                client.expect([21, 3, 3, 0, 2, 2, 49]);
                assert_eq!(server.rest(), "");
            }
        }
    }
    let summary = rig.service.finish().summary().unwrap();
    assert!(summary.contains("the request names another host, other.test"), "{summary}");
}

#[test]
fn a_server_name_that_is_an_address_is_checked_too() {
    let rig = Rig::new(&["api.test", PUBLIC]);
    // rustls sends no address as a name, so one of the same length is overwritten.
    let naming = |address: &str| {
        let mut bytes = hello("name.test");
        let at = bytes.windows(9).position(|window| window == b"name.test").unwrap();
        bytes[at..at + 9].copy_from_slice(address.as_bytes());
        bytes
    };
    for (destination, named) in [("api.test", "192.0.2.1"), (PUBLIC, "1::2:3:44"), (PUBLIC, OWN)] {
        let (mut client, mut server) = rig.tunnel(&format!("{destination}:443"));
        client.send(naming(named));
        client.half_close();
        assert_eq!(server.rest(), "", "{named}");
    }
    let (mut client, mut server) = rig.tunnel(&format!("{PUBLIC}:443"));
    let own = naming(PUBLIC);
    client.send(&own);
    server.expect(&own);
}

#[test]
fn every_request_on_a_connection_is_checked() {
    let rig = Rig::new(&["api.test", "other.test"]);
    let inside = rig.look_up("api.test").unwrap();
    for second in [
        "GET / HTTP/1.1\r\nHost: other.test",
        "GET / HTTP/1.1\r\nHost: api.test:8080",
        "GET / HTTP/1.1\r\nHost: api.test\r\nHost: other.test",
        "GET http://other.test/ HTTP/1.1\r\nHost: api.test",
        "CONNECT api.test:80 HTTP/1.1\r\nHost: api.test",
    ] {
        let tunnelled = rig.tunnel("api.test:80");
        for (mut client, mut server) in [tunnelled, (rig.connect((inside, 80)), rig.accept())] {
            let first = "GET /a HTTP/1.1\r\nHost: api.test\r\nx-oDD: 1\r\n\r\n";
            client.send(format!("{first}{second}\r\n\r\n"));
            assert_eq!(server.head(), first);
            server.send(NO_CONTENT);
            client.expect(NO_CONTENT);
            client.is_refused("api.test:80 is blocked");
            assert_eq!(server.rest(), "");
        }
    }
}

#[test]
fn the_proxy_checks_each_request_and_keeps_its_connection() {
    let rig = Rig::new(&["api.test"]);
    let request =
        "GET http://api.test/a?b HTTP/1.1\r\nProxy-Connection: x\r\nHost: api.test\r\n\r\n";
    let mut client = rig.ask(request.repeat(2));
    let mut server = rig.accept();
    for _ in 0..2 {
        assert_eq!(server.head(), "GET /a?b HTTP/1.1\r\nHost: api.test\r\n\r\n");
        server.send(NO_CONTENT);
        client.expect(NO_CONTENT);
    }
    client.send("GET http://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n");
    client.is_refused("[network]\nallow = [\"other.test\"]");
    rig.ask("GET http://api.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n").is_refused("another host");
    assert_eq!(rig.dialled().len(), 1);
}

#[test]
fn a_request_in_disguise_is_still_checked() {
    let rig = Rig::new(&["api.test"]);
    let long = format!("GET /{} HTTP/1.1", "a".repeat(70_000));
    let padded = format!("{}GET / HTTP/1.1", "\r\n".repeat(40_000));
    for line in [
        "\r\n\r\nGET / HTTP/1.1",
        " GET / HTTP/1.1",
        "get / http/1.1",
        "GET\t/\tHTTP/1.1",
        "GET\x1c/\x1cHTTP/1.1",
        "GET /a b HTTP/1.1",
        "SSH-2.0-x / HTTP/1.1",
        "PRI * HTTP/2.0",
        "GET http://other.test/",
        &long,
        &padded,
    ] {
        let (mut client, mut server) = rig.tunnel("api.test:80");
        client.send(format!("{line}\r\nHost: other.test\r\n\r\n"));
        client.rest();
        assert!(!server.rest().contains("other.test"), "{line:.40?}");
    }
    // Sent so slowly that its start has gone to the server before it can be recognised.
    for host in ["other.test", "api.test"] {
        let (mut client, mut server) = rig.tunnel("api.test:80");
        client.send("GET / HT");
        server.expect("GET / HT");
        client.send(format!("TP/1.1\r\nHost: {host}\r\n\r\n"));
        assert_eq!(server.rest(), "");
        match host {
            "api.test" => rig.accept().expect("GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"),
            _ => client.is_refused("other.test"),
        }
    }
}

#[test]
fn a_body_cannot_hide_a_second_request() {
    let rig = Rig::new(&["api.test"]);
    let (mut client, mut server) = rig.tunnel("api.test:80");
    client.send(
        "POST / HTTP/1.1\r\nHost: api.test\r\nConnection: host\r\nContent-Length: 3\r\n\
         Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
    );
    server.expect("POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n");
    server.expect("2\r\nhi\r\n0\r\n\r\n");
}

#[test]
fn only_the_server_can_agree_to_an_upgrade_and_never_to_more_http() {
    let rig = Rig::new(&["api.test"]);
    let upgrade = |protocol: &str| {
        let (mut client, mut server) = rig.tunnel("api.test:80");
        client
            .send(format!("GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n"));
        let is_asked = server.head().contains(protocol);
        (client, server, is_asked)
    };
    let switched =
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

    let (mut client, mut server, is_asked) = upgrade("websocket");
    assert!(is_asked);
    server.send(format!("{switched}early"));
    client.expect(format!("{switched}early"));
    client.send("frame");
    server.expect("frame");

    let (mut client, mut server, _) = upgrade("websocket");
    server.send(NO_CONTENT);
    client.expect(NO_CONTENT);
    client.send("GET / HTTP/1.1\r\nHost: other.test\r\n\r\n");
    client.is_refused("other.test");

    let (mut client, mut server, is_asked) = upgrade("h2c");
    assert!(!is_asked);
    server.send(switched);
    client.expect("HTTP/1.1 502");
}
