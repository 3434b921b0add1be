//! The caller's own proxy is chained to, and its password stays outside.

use crate::common::{Run, SECRET};
use crate::world::{Process, World};

/// `me:` and [`SECRET`], as a proxy is sent them.
const TOKEN: &str = "bWU6ZGVjb3ktc2VjcmV0LTdmM2E=";

#[test]
fn allowed_requests_pass_through_it_and_denied_ones_never_arrive() {
    let Some(world) = World::needing(&[]) else { return };
    let proxy = world.origin();
    let url = format!("http://me:{SECRET}@127.0.0.1:{}", proxy.port);
    let run = |script: &str| {
        let network = "allow = [\"far.test\", \"far.test:8443\"]\n[env]\npass = [\"*\"]";
        let variables = ["HTTPS_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, &url));
        world.sandbox(network, script).envs(variables).outcome()
    };
    for (url, request) in [
        ("https://far.test:8443/hello", "CONNECT far.test:8443 HTTP/1.1"),
        ("https://far.test/hello", "CONNECT far.test:443 HTTP/1.1"),
        ("http://far.test/hello", "GET http://far.test:80/hello HTTP/1.1"),
    ] {
        for route in ["", "--noproxy '*'"] {
            assert_eq!(run(&format!("curl -fsS --cacert ca.pem {route} {url}")).ok(), "hello\n");
            let seen = proxy.seen();
            assert!(seen.contains(request) && seen.matches(TOKEN).count() == 1, "{seen}");
        }
    }
    for url in ["https://denied.test/hello", "http://denied.test/hello", "https://far.test:444/"] {
        run(&format!("curl -fsS {url}")).denied();
    }
    assert_eq!(proxy.seen(), "");

    let visible = run("cat /proc/*/environ /proc/*/cmdline || true").ok() + &world.audit();
    assert!(visible.contains("HTTPS_PROXY=http://127.0.0.1:801") && !visible.contains(SECRET));
}

#[test]
fn loopback_and_fixed_addresses_go_around_it() {
    let Some(world) = World::needing(&[]) else { return };
    let (proxy, origin) = (world.origin(), world.origin());
    let port = origin.port;
    let allow = format!(r#"allow = ["api.test:{port}", "localhost:{port}"]"#);
    let script = format!("curl -fsS http://api.test:{port}/hello http://localhost:{port}/hello");
    let url = format!("http://127.0.0.1:{}", proxy.port);
    let variables = [("HTTP_PROXY", &url), ("HTTPS_PROXY", &url)];
    assert_eq!(world.sandbox(&allow, &script).envs(variables).outcome().ok(), "hello\nhello\n");
    assert_eq!(proxy.seen(), "");
}

#[test]
fn no_proxy_sends_a_host_directly() {
    let Some(world) = World::needing(&["ip", "setpriv", "unshare"]) else { return };
    world.fixture.write("hosts", "127.0.0.1 far.test\n");
    let policy = world.policy("allow = [\"far.test\"]\nprivate = [\"127.0.0.1\"]");
    let script = format!(
        r#"mount --bind hosts /etc/hosts; serve 127.0.0.1 80; serve 127.0.0.1 3128
        for list in other.test .test; do
            HTTP_PROXY=localhost:3128 NO_PROXY=$list \
                $user sandbox run -p {policy} -- curl -fsS http://far.test/hello?$list
        done
        cd "$SERVERS"; grep GET log.3128 log.80"#
    );
    let expected = "hello\nhello\nlog.3128:GET http://far.test:80/hello?other.test HTTP/1.1\n\
        log.80:GET /hello?.test HTTP/1.1\n";
    assert_eq!(world.apart(&script).ok(), expected);
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_without_its_password() {
    let Some(world) = World::needing(&[]) else { return };
    let closer = crate::world::shouter("127.0.0.1");
    for (scheme, words) in [
        ("socks4", "$HTTP_PROXY must look like"),
        ("http", "cannot reach far.test"),
        ("socks5h", "does not speak SOCKS5"),
    ] {
        let mut command = world.sandbox(r#"allow = ["far.test"]"#, "curl -s http://far.test/");
        let outcome = command
            .env("HTTP_PROXY", format!("{scheme}://me:{SECRET}@127.0.0.1:{closer}"))
            .outcome();
        assert!(outcome.stdout.contains(words), "{outcome:?}");
        assert!(!format!("{outcome:?}{}", world.audit()).contains(SECRET));
    }
}

/// Starts proxy.py in front of the origin on `port`, and returns its own port too.
fn start_proxy(world: &World, protocol: &str, port: u16) -> (Process, String) {
    let script = world.fixture.write(world.servers.join("proxy.py"), include_str!("proxy.py"));
    let mut command = world.fixture.command("python3");
    Process::start(command.arg(script).arg(&world.servers).args([protocol, &port.to_string()]))
}

#[test]
fn https_and_socks_proxies_carry_what_an_http_proxy_does() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let large: Vec<u8> = (0..3u32 << 20).map(|index| (index % 251) as u8).collect();
    world.fixture.write(world.servers.join("www/large"), &large);
    world.fixture.write("large", &large);
    for (protocol, scheme, login) in [("https", "https", TOKEN), ("socks", "socks5h", SECRET)] {
        let (_proxy, port) = start_proxy(&world, protocol, origin.port);
        for url in ["https://far.test/large", "http://far.test/large"] {
            for route in ["", "--noproxy '*'"] {
                let script = format!("curl -fsS {route} {url} | cmp - large; env");
                let mut run = world.sandbox(r#"allow = ["far.test"]"#, &script);
                run.env("ALL_PROXY", format!("{scheme}://me:{SECRET}@localhost:{port}"));
                let shown = run.env("SSL_CERT_FILE", world.servers.join("ca.pem")).outcome().ok();
                let asked = world.fixture.read(world.servers.join("log.proxy"));
                assert!(asked.contains("far.test") && asked.contains(login), "{asked}");
                assert!(!shown.contains(SECRET) && !origin.seen().contains(SECRET));
            }
        }
    }
}

#[test]
fn an_https_proxy_that_is_not_trusted_never_gets_the_password() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let (_proxy, port) = start_proxy(&world, "https", origin.port);
    let mut run = world.sandbox(r#"allow = ["far.test"]"#, "curl -s http://far.test/hello");
    run.env("HTTP_PROXY", format!("https://me:{SECRET}@localhost:{port}"));
    assert!(run.outcome().ok().contains("certificate"));
    assert!(!world.servers.join("log.proxy").exists());
    assert_eq!(run.env("SSL_CERT_FILE", world.servers.join("ca.pem")).outcome().ok(), "hello\n");
}
