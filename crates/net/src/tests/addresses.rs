//! What is resolved, and what is dialled.

use simple_dns::RCODE;

use super::*;
use crate::upstream_proxy::{ProxyMode, UpstreamProxies};

const CONNECT: &str = "CONNECT api.test:443 HTTP/1.1\r\n\r\n";

#[test]
fn an_allowed_name_is_resolved_once_and_that_answer_is_dialled() {
    let rig = Rig::new(&["api.test"]);
    let (mut client, mut server) = rig.tunnel("API.test.:443");
    client.send("ping");
    server.expect("ping");
    assert_eq!(rig.resolved(), ["api.test"]);
    assert_eq!(rig.dialled(), ["100.0.0.1:443"]);
    // The name now leads elsewhere, and the next connection notices.
    rig.answer_with(&["127.0.0.1"]);
    rig.ask(CONNECT).is_refused("private = [\"127.0.0.1\"]");
    assert!(rig.dialled().is_empty());
}

#[test]
fn a_name_that_is_not_allowed_is_never_resolved() {
    let rig = Rig::new(&["api.test", "*.wild.test", "100.0.0.1:22"]);
    for host in [
        "other.test:443",
        "api.test:22",
        "wild.test:443",
        "api.test.other.test:443",
        "api.test@other.test:443",
        "other.test@api.test:443",
        "other.test\0.wild.test:443",
        "other.test%00.wild.test:443",
        "other.test\\.wild.test:443",
        "other.test#.wild.test:443",
        "api.test:65979",
        "api.test..:443",
        "100.0.0.1:443",
        "1677721601:22",
        "0x64.1:22",
        "0144.0.0.1:22",
    ] {
        for request in [format!("CONNECT {host}"), format!("GET http://{host}/")] {
            let answer = rig.ask(format!("{request} HTTP/1.1\r\n\r\n")).head();
            assert!(answer.starts_with("HTTP/1.1 40"), "{request:?}: {answer}");
        }
    }
    for name in ["other.test", "wild.test", "other.test\0.wild.test", "1.0.0.100.in-addr.arpa"] {
        assert_eq!(rig.look_up(name), Err(RCODE::NameError), "{name:?}");
    }
    // Even an allowed name is not resolved before a connection is made.
    rig.look_up("a.wild.test").unwrap();
    assert!(rig.resolved().is_empty() && rig.dialled().is_empty());
    rig.tunnel("a.wild.test:443");
    assert_eq!(rig.resolved(), ["a.wild.test"]);
}

#[test]
fn private_answers_are_never_dialled() {
    let rig = Rig::new(&["api.test"]);
    let inside = rig.look_up("api.test").unwrap();
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.9.9.9 169.254.0.1 172.31.0.1 \
        192.168.0.1 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:10.0.0.1 \
        ::ffff:0:10.0.0.1 64:ff9b::169.254.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1 fe80::1 fec0::1 \
        fd00::1 ff02::1 ::ffff:100.0.0.2";
    for answer in private.split(' ').chain([OWN]) {
        rig.answer_with(&[answer]);
        rig.ask(CONNECT).is_refused("private = [");
        rig.ask("GET http://api.test/ HTTP/1.1\r\n\r\n").is_refused("private = [");
        let mut direct = rig.connect((inside, 80));
        direct.send("GET / HTTP/1.1\r\nHost: api.test\r\n\r\n");
        direct.is_refused("private = [");
        assert!(rig.dialled().is_empty(), "{answer}");
    }
    for answer in ["172.32.0.1", "2a00::1", "64:ff9b::100.0.0.1"] {
        rig.answer_with(&["10.0.0.1", answer]);
        rig.tunnel("api.test:443");
        assert_eq!(rig.dialled(), [SocketAddr::new(answer.parse().unwrap(), 443).to_string()]);
    }
}

#[test]
fn the_policy_can_vouch_for_private_addresses() {
    let mut network = allowing(&["api.test", "fixed.test", "10.9.9.9:5432"]);
    network.private.push("10.1.0.0/16".parse().unwrap());
    for name in ["fixed.test", "unlisted.test"] {
        network.hosts.insert(name.parse().unwrap(), "192.168.0.7".parse().unwrap());
    }
    let rig = Rig::with(&network, &[], Limits::default());
    rig.tunnel("fixed.test:443");
    rig.tunnel("10.9.9.9:5432");
    rig.ask("CONNECT unlisted.test:443 HTTP/1.1\r\n\r\n").is_refused("allow = [\"unlisted.test\"]");
    assert!(rig.resolved().is_empty());
    rig.answer_with(&["10.1.2.3"]);
    rig.tunnel("api.test:443");
    rig.answer_with(&["10.2.0.1"]);
    rig.ask(CONNECT).is_refused("10.2.0.1");
    assert_eq!(rig.dialled(), ["192.168.0.7:443", "10.9.9.9:5432", "10.1.2.3:443"]);
}

#[test]
fn localhost_is_dialled_in_the_family_that_the_child_chose() {
    let rig = Rig::new(&["localhost:5432"]);
    for address in ["[::1]:5432", "127.0.0.1:5432"] {
        let _ends = (rig.connect(address.parse::<SocketAddr>().unwrap()), rig.accept());
        assert_eq!(rig.dialled(), [address]);
    }
    assert!(rig.resolved().is_empty());
}

#[test]
fn a_silent_address_does_not_hold_up_the_next() {
    let rig = Rig::new(&["api.test"]);
    rig.answer_with(&["100.0.0.99", PUBLIC]);
    rig.tunnel("api.test:443");
    assert_eq!(rig.dialled(), ["100.0.0.99:443", "100.0.0.1:443"]);
}

#[test]
fn no_proxy_is_read_as_other_programs_read_it() {
    let exceptions =
        "Corp.test, .dot.test,*.star.test,port.test:8443 10.0.0.0/8,fd00::1,,bad/entry";
    let caller = |name: &str| match name {
        "https_proxy" => Some("proxy.test:3128".into()),
        "NO_PROXY" => Some(exceptions.into()),
        _ => None,
    };
    let proxies = UpstreamProxies::new(&caller);
    let is_proxied =
        |host: &str| proxies.select(&host.parse().unwrap(), ProxyMode::Tunnel).is_some();
    let direct = "corp.test a.corp.test a.dot.test a.star.test port.test:8443 10.1.1.1 [fd00::1] \
        localhost 127.0.0.1";
    for host in direct.split(' ') {
        assert!(!is_proxied(host), "{host}");
    }
    for host in ["notcorp.test", "corp.test.other.test", "port.test:443", "11.0.0.1"] {
        assert!(is_proxied(host), "{host}");
    }
    assert!(proxies.select(&"api.test".parse().unwrap(), ProxyMode::Forward).is_none());
}

#[test]
fn port_80_reaches_an_upstream_proxy_as_requests_and_others_as_tunnels() {
    let variables = [("HTTP_PROXY", "http://me:p%40ss@10.0.0.8:1/"), ("HTTPS_PROXY", "10.0.0.8:2")];
    let rig = Rig::with(&allowing(&["api.test", "api.test:22"]), &variables, Limits::default());
    let inside = rig.look_up("api.test").unwrap();

    let mut client = rig.connect((inside, 80));
    client.send("GET /x HTTP/1.1\r\nHost: api.test\r\nProxy-Authorization: mine\r\n\r\n");
    let mut proxy = rig.accept();
    let expected = "GET http://api.test:80/x HTTP/1.1\r\nHost: api.test\r\n\
        Proxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n";
    assert_eq!(proxy.head(), expected);
    proxy.send("HTTP/1.1 407 No\r\nContent-Length: 12\r\n\r\nbWU6cEBzcw==");
    let answer = client.rest();
    assert!(answer.starts_with("HTTP/1.1 502") && !answer.contains("bWU6"), "{answer}");

    let mut client = rig.connect((inside, 22));
    let mut proxy = rig.accept();
    assert_eq!(proxy.head(), "CONNECT api.test:22 HTTP/1.1\r\nHost: api.test:22\r\n\r\n");
    proxy.send("HTTP/1.0 200 Connection established\r\n\r\nSSH-2.0-first\r\n");
    client.expect("SSH-2.0-first\r\n");
    assert_eq!(rig.dialled(), ["10.0.0.8:1", "10.0.0.8:2"]);
    assert!(rig.resolved().is_empty());
}

#[test]
fn the_hosts_file_keeps_only_loopback_names_that_are_not_allowed() {
    let setup = Setup::new(&allowing(&["api.test"]), &|_| None).unwrap().unwrap();
    let read = |path: &str| match path {
        "/etc/hosts" => "127.0.0.1 localhost api.test app.test # db.test\r\n10.0.0.1 nas\n".into(),
        _ => "passwd: files sss\nhosts: mdns4 [NOTFOUND=return] resolve\n".to_owned(),
    };
    let [_, (_, switch), (_, hosts)] = setup.files(read);
    assert_eq!(switch, "passwd: files sss\nhosts: files dns\n");
    assert!(
        hosts.starts_with("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 app.test\n"),
        "{hosts}"
    );
    assert!(!["api.test", "db.test", "10.0.0.1"].iter().any(|word| hosts.contains(word)));
}
