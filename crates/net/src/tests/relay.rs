//! Bytes arrive whole, in order and without waiting.

use super::*;

#[test]
fn other_protocols_pass_whoever_speaks_first() {
    let rig = Rig::new(&["db.test:5432", "localhost:4317"]);
    let words = "some words ".repeat(10_000);
    let letters = "x".repeat(100_000);
    for first in
        ["ping", "SSH-2.0-x\r\n", "\0\0\0\x08\x04", "\x16\x01\0\0\x09\0", "{", &words, &letters]
    {
        let (mut client, mut server) = rig.tunnel("db.test:5432");
        server.send("greeting");
        client.expect("greeting");
        for _ in 0..2 {
            client.send(first);
            server.expect(first);
        }
    }
    // The host's loopback has no other names to tell apart.
    let (mut client, mut server) = rig.tunnel("localhost:4317");
    client.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    server.expect("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
}

#[test]
fn bytes_sent_with_the_connect_request_are_kept() {
    let rig = Rig::new(&["db.test:5432"]);
    let _client = rig.ask("CONNECT db.test:5432 HTTP/1.0\r\n\r\nearly");
    rig.accept().expect("early");
}

#[test]
fn either_side_can_half_close() {
    let rig = Rig::new(&["api.test"]);
    for is_client_first in [true, false] {
        let (client, server) = rig.tunnel("api.test:80");
        let (mut first, mut second) =
            if is_client_first { (client, server) } else { (server, client) };
        first.send("question");
        first.half_close();
        assert_eq!(second.rest(), "question");
        second.send("answer");
        drop(second);
        assert_eq!(first.rest(), "answer");
    }
    let mut client = rig.ask("GET http://api.test/ HTTP/1.1\r\n\r\n");
    client.half_close();
    let mut server = rig.accept();
    server.head();
    server.send(NO_CONTENT);
    assert_eq!(client.rest(), NO_CONTENT);
}

#[test]
fn a_reset_is_not_passed_on_as_a_clean_end() {
    let rig = Rig::new(&["api.test"]);
    let (mut client, server) = rig.tunnel("api.test:443");
    rustix::net::sockopt::set_socket_linger(&server.0, Some(Duration::ZERO)).unwrap();
    drop(server);
    assert_eq!(client.0.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

#[test]
fn both_bodies_stream() {
    let rig = Rig::new(&["api.test"]);
    let mut client =
        rig.ask("POST http://api.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
    let mut server = rig.accept();
    server.head();
    server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    client.head();
    for chunk in ["3\r\none\r\n", "3\r\ntwo\r\n", "0\r\n\r\n"] {
        client.send(chunk);
        server.expect(chunk);
        server.send(chunk);
        client.expect(chunk);
    }
}

#[test]
fn a_server_that_closes_between_requests_is_dialled_again() {
    let rig = Rig::new(&["api.test"]);
    let mut client = rig.connect(rig.proxy);
    for _ in 0..3 {
        client.send("GET http://api.test/ HTTP/1.1\r\n\r\n");
        let mut server = rig.accept();
        server.head();
        server.send("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi");
        client.expect("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi");
    }
}

#[test]
fn a_kept_connection_that_closes_unanswered_closes_the_clients_too() {
    let rig = Rig::new(&["api.test"]);
    let request = "GET http://api.test/ HTTP/1.1\r\n\r\n";
    let mut client = rig.ask(request.repeat(2));
    let mut server = rig.accept();
    server.head();
    server.send(NO_CONTENT);
    server.head();
    drop(server);
    assert_eq!(client.rest(), NO_CONTENT);

    let mut client = rig.ask(request);
    rig.accept().head();
    client.expect("HTTP/1.1 502");
}

#[test]
fn more_slow_readers_than_pipes_each_get_their_own_bytes() {
    let rig = Rig::new(&["api.test"]);
    let data = |seed: u8| (0..=250).map(|byte: u8| byte ^ seed).collect::<Vec<_>>().repeat(40_000);
    let tunnels: Vec<_> = (0..16).map(|_| rig.tunnel("api.test:443")).collect();
    std::thread::scope(|scope| {
        let mut clients = Vec::new();
        for (seed, (client, mut server)) in (0..).zip(tunnels) {
            scope.spawn(move || server.0.write_all(&data(seed)).is_ok());
            clients.push((seed, client));
        }
        for (_, client) in &clients {
            assert_eq!(client.0.peek(&mut [0]).unwrap(), 1);
        }
        // Every other one leaves in the middle, with its bytes still on their way.
        for (seed, mut client) in clients.into_iter().filter(|(seed, _)| seed % 2 == 1) {
            client.expect(data(seed));
        }
    });
}

#[test]
fn what_the_child_sent_last_gets_out() {
    let rig = Rig::new(&["localhost:5432"]);
    rig.connect(([127, 0, 0, 1], 5432)).send("last words");
    let world = rig.world.clone();
    rig.service.finish();
    assert_eq!(Peer::new(world.server.accept().unwrap().0).rest(), "last words");
}
