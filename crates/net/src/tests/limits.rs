//! What the child can make the supervisor hold is bounded.

use super::*;

fn limited(limits: Limits) -> Rig {
    Rig::with(&allowing(&["*.wild.test"]), &[], limits)
}

#[test]
fn headers_are_bounded() {
    let rig = limited(Limits::default());
    let request =
        |size| format!("GET http://a.wild.test/ HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(size));
    rig.ask(request(70_000)).expect("HTTP/1.1 431");
    assert!(rig.dialled().is_empty());
    let _client = rig.ask(request(60_000));
    rig.accept().expect("GET / HTTP/1.1");
}

#[test]
fn connections_past_the_limit_are_refused_until_one_ends() {
    let rig = limited(Limits { connections: 2, ..Limits::default() });
    let (_first, second) = (rig.tunnel("a.wild.test:443"), rig.tunnel("a.wild.test:443"));
    let is_served = || {
        let real = rig.world.inside.lock().unwrap()[&rig.proxy];
        let asked = TcpStream::connect(real).and_then(|mut client| {
            client.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
            client.read_exact(&mut [0])
        });
        asked.is_ok()
    };
    assert!(!is_served());
    drop(second);
    assert!((0..10_000).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        is_served()
    }));
}

#[test]
fn silent_connections_are_closed() {
    let moment = Duration::from_millis(500);
    let rig = limited(Limits { header_time: moment, ..Limits::default() });
    assert_eq!(rig.ask("GET http://a.wild.test/ HTTP/1.1\r\nHo").rest(), "");

    let rig = limited(Limits { idle_time: moment, ..Limits::default() });
    let mut client = rig.connect((rig.look_up("a.wild.test").unwrap(), 443));
    assert_eq!(client.rest(), "");
}

#[test]
fn names_keep_their_address_and_are_bounded() {
    let rig = limited(Limits { names: 2, ..Limits::default() });
    let (first, second) =
        (rig.look_up("a.wild.test").unwrap(), rig.look_up("b.wild.test").unwrap());
    assert_ne!(first, second);
    assert_eq!(rig.look_up("c.wild.test"), Err(simple_dns::RCODE::ServerFailure));
    assert_eq!(rig.look_up("A.wild.test"), Ok(first));
    rig.tunnel("c.wild.test:443");
}

#[test]
fn the_summary_is_bounded_and_counts_the_rest() {
    let rig = limited(Limits::default());
    for number in 0..1100 {
        rig.look_up(&format!("host{number}.test")).unwrap_err();
    }
    let refusals = rig.service.finish();
    assert_eq!((refusals.counts.len(), refusals.forgotten), (1000, 100));
    let summary = refusals.summary().unwrap();
    assert!(summary.lines().count() == 22 && summary.contains("and 1080 more"), "{summary}");
}

#[test]
fn garbage_harms_neither_the_proxy_nor_the_resolver() {
    let rig = limited(Limits::default());
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let query = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x01a\x04wild\x04test\0\0\x01\0\x01";
    let request = b"CONNECT other.test:443 HTTP/1.1\r\nHost: other.test\r\n\r\n";
    let mut random = fastrand::Rng::with_seed(6);
    let mut spoil = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        for _ in 0..random.usize(1..4) {
            let index = random.usize(..bytes.len());
            bytes[index] = random.u8(..);
        }
        bytes
    };
    for _ in 0..300 {
        socket.send_to(&spoil(query), rig.world.stub.local_addr().unwrap()).unwrap();
        rig.look_up("a.wild.test").unwrap();
        let mut client = rig.ask(spoil(request));
        client.half_close();
        client.rest();
    }
    assert!(rig.dialled().is_empty());

    let mut client = rig.connect(STUB_RESOLVER);
    client.send([&[0, query.len() as u8], &query[..]].concat());
    client.half_close();
    assert!(client.rest().contains("wild"));
}
