//! A request reaches the server as a direct connection would have carried it.

use super::*;

const ODD: &[u8] = b"/`a`/<b>?q={\"a\":1}&r=<\xe9>|^\\";

fn request(start: &[u8], target: &[u8], rest: &str) -> Vec<u8> {
    [start, target, b" HTTP/1.1\r\nHost: api.test\r\n", rest.as_bytes()].concat()
}

#[test]
fn a_query_without_a_path_gets_one() {
    let rig = Rig::new(&["api.test"]);
    for query in [&b"?x=1"[..], b"?x=\"1\""] {
        let _client = rig.ask(request(b"GET http://api.test", query, "\r\n"));
        rig.accept().expect(request(b"GET /", query, "\r\n"));
    }
}

#[test]
fn raw_bytes_in_a_target_arrive_as_they_were_sent() {
    let rig = Rig::new(&["api.test"]);
    let _client = rig.ask(request(b"GET http://api.test", ODD, "\r\n"));
    rig.accept().expect(request(b"GET ", ODD, "\r\n"));

    let (mut client, mut server) = rig.tunnel("api.test:80");
    client.send(request(b"GET ", ODD, "\r\n"));
    server.expect(request(b"GET ", ODD, "\r\n"));

    let variables = [("ALL_PROXY", "http://100.0.0.7:3128")];
    let rig = Rig::with(&allowing(&["api.test"]), &variables, Limits::default());
    let mut client = rig.connect(rig.proxy);
    for byte in request(b"GET http://api.test", ODD, "\r\n") {
        client.send([byte]);
    }
    rig.accept().expect(request(b"GET http://api.test:80", ODD, "\r\n"));
}

#[test]
fn bodies_stay_as_they_are_and_requests_after_them_are_found() {
    let rig = Rig::new(&["api.test"]);
    let body = "GET /?\"x\" HTTP/1.1\r\n\r\n";
    let endings = [
        format!("Content-Length: {}\r\n\r\n{body}", body.len()),
        format!("Transfer-Encoding: chunked\r\n\r\n{:X}\r\n{body}\r\n0\r\n\r\n", body.len()),
        "\r\n".into(),
    ];
    let all = endings.iter().flat_map(|rest| request(b"POST http://api.test", ODD, rest));
    let mut client = rig.ask(Vec::from_iter(all));
    for rest in &endings {
        let mut server = rig.accept();
        server.expect(request(b"POST ", ODD, rest));
        server.send(NO_CONTENT);
        client.expect(NO_CONTENT);
    }
}

#[test]
fn raw_bytes_do_not_change_which_host_is_meant() {
    let rig = Rig::new(&["api.test", "api_.test"]);
    rig.ask(request(b"GET http://other.test", ODD, "\r\n")).is_refused("other.test");
    for start in ["GET http://api\".test", "GET http://api.test\"@other.test", "GET \"api.test"] {
        rig.ask(request(start.as_bytes(), ODD, "\r\n")).expect("HTTP/1.1 400");
    }
    assert!(rig.dialled().is_empty());
}

#[test]
fn a_port_of_the_host_may_be_called_by_any_name_but_is_no_proxy() {
    let rig = Rig::new(&["localhost:3000"]);
    let (mut client, mut server) = rig.tunnel("localhost:3000");
    client.send(request(b"GET ", b"/", "\r\n"));
    server.expect(request(b"GET ", b"/", "\r\n"));
    for line in ["GET http://other.test/", "CONNECT other.test:443"] {
        let (mut client, mut server) = rig.tunnel("localhost:3000");
        client.send(request(line.as_bytes(), b"", "\r\n"));
        client.is_refused("localhost:3000 is blocked");
        assert_eq!(server.rest(), "");
    }
}

#[test]
fn socks5_is_given_only_a_permitted_address_and_socks5h_the_name() {
    for (url, address) in [
        ("socks5://me:p%40ss@100.0.0.7", &b"\x01\x64\0\0\x01"[..]),
        ("socks5h://me:p%40ss@100.0.0.7", b"\x03\x08api.test"),
    ] {
        let rig = Rig::with(&allowing(&["api.test"]), &[("all_proxy", url)], Limits::default());
        rig.answer_with(&["10.0.0.1", PUBLIC]);
        let _client = rig.ask(request(b"GET http://api.test", b"/", "\r\n"));
        let mut proxy = rig.accept();
        proxy.expect(b"\x05\x02\0\x02");
        proxy.send(b"\x05\x02");
        proxy.expect(b"\x01\x02me\x04p@ss");
        proxy.send(b"\x01\0");
        proxy.expect([b"\x05\x01\0", address, b"\0\x50"].concat());
        proxy.send(b"\x05\0\0\x03\x01x\0\0");
        proxy.expect(request(b"GET ", b"/", "\r\n"));
        assert_eq!(rig.dialled(), ["100.0.0.7:1080"]);
        if url.starts_with("socks5:") {
            rig.answer_with(&["10.0.0.1"]);
            rig.ask("CONNECT api.test:443 HTTP/1.1\r\n\r\n").is_refused("a private address");
            assert!(rig.dialled().is_empty());
        } else {
            assert!(rig.resolved().is_empty());
        }
    }
}
