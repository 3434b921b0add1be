//! Every way to a host gets its answer from `AllowList::decide`.

use sandbox_policy::network::rules::{Destination, Host};
use simple_dns::RCODE;

use super::*;
use crate::allow_list::Decision;

impl Rig {
    fn decide(&self, host: &Host, port: Option<u16>) -> Decision {
        self.gateway.allow_list.decide(host, port)
    }

    /// Sends `request` on `client`, and asserts that it is served or refused as `decision` says.
    #[track_caller]
    fn follows(&self, decision: &Decision, mut client: Peer, request: &str) {
        client.send(request);
        match decision {
            Decision::Allow { .. } => {
                let mut server = self.accept();
                if request.starts_with("CONNECT") {
                    client.expect("HTTP/1.1 200 OK\r\n\r\n");
                } else {
                    server.head();
                    server.send(NO_CONTENT);
                    client.expect(NO_CONTENT);
                }
                assert_eq!(self.dialled().len(), 1, "{request}");
                self.resolved();
            }
            Decision::Deny(blocked) => {
                client.is_refused(&blocked.to_string());
                assert!(self.resolved().is_empty() && self.dialled().is_empty(), "{request}");
            }
        }
    }
}

#[test]
fn dns_http_connect_and_direct_connections_agree_with_decide() {
    let rules = ["api.test", "db.test:5432", "*.wild.test:8080", "100.0.0.1:22", "localhost:5432"];
    let mut setup = Setup::new(&allowing(&rules), &|_| None).unwrap().unwrap();
    // Denied destinations get listeners too, so only the decision can stop a direct connection.
    let listening = allowing(&["100.0.0.1:22", "100.0.0.1:80", "localhost:5432", "localhost:80"]);
    setup.layout = Setup::new(&listening, &|_| None).unwrap().unwrap().layout;
    let rig = Rig::serving(setup, Limits::default());
    // Listeners that the test opens for names are served by this runtime.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    let (_running, ended) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || runtime.block_on(ended));

    for (asked, is_allowed, is_resolved) in [
        ("api.test:80", true, true),
        ("api.test:443", true, true),
        ("api.test:5432", false, true),
        ("db.test:5432", true, true),
        ("db.test:80", false, true),
        ("a.wild.test:8080", true, true),
        ("a.wild.test:443", false, true),
        ("wild.test:8080", false, false),
        ("other.test:80", false, false),
        ("100.0.0.1:22", true, false),
        ("100.0.0.1:80", false, false),
        ("localhost:5432", true, true),
        ("localhost:80", false, true),
    ] {
        let Destination { host, port } = asked.parse().unwrap();
        let decision = rig.decide(&host, Some(port));
        assert_eq!(decision == Decision::Allow { ports: [port].into() }, is_allowed, "{asked}");

        let inside: IpAddr = match &host {
            Host::Address(address) => *address,
            Host::Name(name) => {
                let answer = rig.look_up(name.as_str());
                assert_eq!(answer.is_ok(), is_resolved, "{asked}");
                match rig.decide(&host, None) {
                    Decision::Allow { .. } => assert!(answer.is_ok(), "{asked}"),
                    Decision::Deny(_) => assert_eq!(answer, Err(RCODE::NameError), "{asked}"),
                }
                if host.is_localhost() {
                    answer.unwrap().into()
                } else {
                    let _context = handle.enter();
                    rig.gateway.address_of(name, &[port].into()).unwrap().into()
                }
            }
        };
        for (address, line) in [
            (rig.proxy, format!("GET http://{asked}/")),
            (rig.proxy, format!("CONNECT {asked}")),
            ((inside, port).into(), "GET /".to_owned()),
        ] {
            let request = format!("{line} HTTP/1.1\r\nHost: {asked}\r\n\r\n");
            rig.follows(&decision, rig.connect(address), &request);
        }
    }
}

#[test]
fn a_name_is_allowed_on_the_ports_of_every_rule_that_covers_it() {
    let rig = Rig::new(&["api.test", "api.test:22", "*.test:8080", "other.test:25"]);
    let decision = rig.decide(&"api.test".parse().unwrap(), None);
    assert_eq!(decision, Decision::Allow { ports: [22, 80, 443, 8080].into() });
}
