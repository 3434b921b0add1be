//! An allowed host is reached by every client, whether or not it honours the proxy variables.

use crate::common::{Run, part_needs_full};
use crate::world::{SHOUTED, World, shouter};

const PYTHON: &str = "SSL_CERT_FILE=ca.pem python3 -c \
    'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode(), end=\"\")'";
const NODE: &str = "NODE_EXTRA_CA_CERTS=ca.pem node -e \
    'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))'";

#[test]
fn curl_python_and_node_reach_an_allowed_host_and_no_other() {
    let Some(world) = World::needing(&["node"]) else { return };
    let origin = world.origin();
    let port = origin.port;
    let allow = format!(r#"allow = ["api.test:{port}", "*.wild.test:{port}"]"#);
    let curl = "curl -fsS --cacert ca.pem";
    let clients = [
        curl,
        &format!("{curl} --proxytunnel"),
        &format!("{curl} --noproxy '*'"),
        PYTHON,
        &format!("no_proxy='*' {PYTHON}"),
        NODE,
    ];
    for client in clients {
        let script = format!(
            "{client} http://api.test:{port}/hello; {client} https://a.wild.test:{port}/hello"
        );
        let outcome = world.run(&allow, &script);
        assert_eq!(outcome.stderr, "", "{client}");
        assert_eq!(outcome.ok(), "hello\nhello\n");
        assert!(origin.seen().contains(&format!(": api.test:{port}")));

        let blocked = world.run(&allow, &format!("{client} http://other.test:{port}/hello"));
        assert!(blocked.denied().stderr.contains("blocked on the network:\n  other.test"));
        assert_eq!(origin.seen(), "", "{client}");
    }
}

#[test]
fn websockets_streams_and_raw_tcp_work() {
    let Some(world) = World::needing(&[]) else { return };
    let (origin, four, six) = (world.origin(), shouter("127.0.0.1"), shouter("::1"));
    let port = origin.port;
    let allow = format!(r#"allow = ["api.test:{port}", "api.test:{four}", "six.test:{six}"]"#);
    let client = |words: String| world.run(&allow, &format!("python3 client.py {words}")).ok();
    for scheme in ["http", "https"] {
        assert_eq!(client(format!("websocket {scheme}://api.test:{port}/socket")), "101\nPING\n");
        assert_eq!(client(format!("chunks {scheme}://api.test:{port}/echo")), "200\none\ntwo\n");
    }
    assert_eq!(client(format!("raw tcp://api.test:{four}")), SHOUTED);
    assert_eq!(client(format!("raw tcp://six.test:{six}")), SHOUTED);
}

#[test]
fn a_client_that_leaves_tls_to_its_proxy_is_served() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let host = format!("api.test:{}", origin.port);
    // As axios does.
    let script =
        format!("curl -fsS --request-target https://{host}/hello -H 'Host: {host}' $https_proxy");
    let mut command = world.sandbox(&format!(r#"allow = ["{host}"]"#), &script);
    assert_eq!(command.env("SSL_CERT_FILE", "ca.pem").outcome().ok(), "hello\n");
    command.env("SSL_CERT_FILE", "/dev/null").outcome().fails(22, "502");
}

#[test]
fn look_ups_work_for_clients_that_ask_which_families_are_configured() {
    let Some(world) = World::needing(&[]) else { return };
    let local =
        if part_needs_full("local names: they depend on the host's addresses and /etc/hosts") {
            ""
        } else {
            r#"("::1", 0), ("localhost", s.AF_INET6), (s.gethostname(), 0)"#
        };
    let script = format!(
        r#"python3 -c 'import socket as s
for name, family in ("api.test", s.AF_INET), ("api.test", 0), {local}:
    s.getaddrinfo(name, 443, family, flags=s.AI_ADDRCONFIG)'"#
    );
    let outcome = world.run(r#"allow = ["api.test"]"#, &script);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
}

#[test]
fn a_rule_without_a_port_allows_80_and_443_and_an_address_needs_no_proxy() {
    let Some(world) = World::needing(&["ip", "setpriv", "unshare"]) else { return };
    let policy = world.policy(r#"allow = ["api.test", "10.1.2.3:8080", "[fd00::3]:8080"]"#);
    let script = format!(
        r#"ip address add 10.1.2.3/32 dev lo; ip address add 10.1.2.4/32 dev lo
        ip address add fd00::3/128 dev lo nodad
        serve 127.0.0.1 80; serve 127.0.0.1 443; serve :: 8080
        curl -fsS http://10.1.2.4:8080/hello http://127.0.0.1:8080/hello
        $user sandbox run -p {policy} -- sh -ec 'for direct in none "*"; do
            get() {{ curl -fsS --cacert ca.pem --noproxy "$direct" "$1/hello"; }}
            get http://api.test; get https://api.test; get http://10.1.2.3:8080
            get "http://[fd00::3]:8080" || echo no
            get http://api.test:8080 || echo no; get http://10.1.2.4:8080 || echo no
        done'"#
    );
    let inside = "hello\nhello\nhello\nhello\nno\nno\n";
    assert_eq!(world.apart(&script).ok(), format!("hello\nhello\n{inside}{inside}"));
}

#[test]
fn the_systems_resolver_is_used_and_this_machines_own_addresses_are_private() {
    let Some(world) = World::needing(&["ip", "setpriv", "unshare"]) else { return };
    world.fixture.write("hosts", "100.0.0.1 far.test\n");
    let closed = world.policy(r#"allow = ["far.test"]"#);
    let open = world.policy("allow = [\"far.test\"]\nprivate = [\"100.0.0.1\"]");
    let route =
        if part_needs_full("the direct route: a name in the host's /etc/hosts needs the proxy") {
            ""
        } else {
            "--noproxy '*'"
        };
    let script = format!(
        r#"ip address add 100.0.0.1/32 dev lo; mount --bind hosts /etc/hosts; serve 100.0.0.1 80
        $user sandbox run -p {open} -- curl -sS {route} http://far.test/hello
        $user sandbox run -p {closed} -- curl -sS {route} http://far.test/hello"#
    );
    let output = world.apart(&script).ok();
    assert!(output.starts_with("hello\nsandbox: far.test:80 is blocked"), "{output}");
    assert!(output.ends_with("private = [\"100.0.0.1\"]\n"), "{output}");
}
