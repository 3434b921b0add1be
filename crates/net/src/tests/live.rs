//! Questions, answers and revocations.

use sandbox_policy::network::rules::HostRule;

use super::*;

fn asking() -> Rig {
    Rig::with(&Network { ask: Some(true), ..allowing(&["listed.test"]) }, &[], Limits::default())
}

fn rule(text: &str) -> HostRule {
    text.parse().unwrap()
}

#[test]
fn nothing_is_asked_about_this_machine_or_port_zero() {
    let rig = asking();
    for address in [format!("{OWN}:80"), format!("{PUBLIC}:0"), format!("{PUBLIC}:80")] {
        rig.gateway.note_refusal(address.parse().unwrap());
    }
    let asked = rig.service.questions().waiting().into_iter().map(|it| it.rule.to_string());
    assert_eq!(Vec::from_iter(asked), [PUBLIC]);
}

#[test]
fn a_yes_for_once_serves_a_later_look_up_and_a_no_takes_it_back() {
    let (rig, rule) = (asking(), rule("api.test:8080"));
    rig.service.allow_once(&rule).unwrap();
    let mut client = rig.connect((rig.look_up("api.test").unwrap(), 8080));
    rig.accept().send("hello");
    client.expect("hello");

    rig.service.allow_once(&rule).unwrap();
    rig.service.questions().decline(&rule);
    rig.ask("CONNECT api.test:8080 HTTP/1.1\r\n\r\n").is_refused("the user has refused it");
}

#[test]
fn a_revocation_resets_the_server_too() {
    let upload =
        "POST http://listed.test/ HTTP/1.1\r\nHost: listed.test\r\nContent-Length: 9\r\n\r\n";
    for is_tunnel in [true, false] {
        let rig = asking();
        let (mut client, mut server) = match is_tunnel {
            true => rig.tunnel("listed.test:443"),
            false => (rig.ask(upload), rig.accept()),
        };
        if !is_tunnel {
            server.head();
        }
        client.send("part");
        server.expect("part");
        assert!(rig.service.revoke(&rule("listed.test")));
        // A cut upload must not pass for a whole one.
        assert_eq!(server.0.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    }
}
