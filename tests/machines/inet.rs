//! TCP and UDP in `basic` isolation. The checks are in `inet.py`.

use std::io::{BufRead, BufReader, ErrorKind::WouldBlock, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::{Command, Stdio};

use crate::basic_abis;
use crate::common::{Fixture, Run, lacks};

fn fixture() -> Option<Fixture> {
    let fixture = Fixture::new();
    fixture.write("inet.py", include_str!("inet.py"));
    (!lacks(&["python3"])).then_some(fixture)
}

/// `check` at each ABI, and once where the broker cannot copy a descriptor, as in Docker.
fn confined(fixture: &Fixture, check: &str) -> Vec<Command> {
    let run = format!("sandbox run --isolation basic python3 inet.py {check}");
    let mut scripts = Vec::new();
    for abi in basic_abis() {
        if scripts.is_empty() {
            scripts.push(format!("SANDBOX_LANDLOCK_ABI={abi} python3 inet.py as_docker {run}"));
        }
        scripts.push(format!("SANDBOX_LANDLOCK_ABI={abi} {run}"));
    }
    scripts.iter().map(|script| fixture.shell(script)).collect()
}

#[track_caller]
fn passes(fixture: &Fixture, check: &str) {
    for mut command in confined(fixture, check) {
        let outcome = command.outcome();
        assert_eq!(outcome.status, 0, "{:?}: {}", command.get_args(), outcome.stderr);
    }
}

#[track_caller]
fn works(check: &str) {
    let Some(fixture) = fixture() else { return };
    fixture.host(&format!("python3 inet.py {check}")).ok();
    passes(&fixture, check);
}

#[test]
fn options_and_epoll_entries_survive_bind_and_connect() {
    works("options_and_epoll");
}

#[test]
fn sockets_have_the_names_that_were_asked_for() {
    works("names");
}

#[test]
fn the_two_families_share_a_port_as_they_do_outside() {
    works("families");
}

#[test]
fn a_crowd_of_connections_is_served() {
    works("crowd");
}

#[test]
fn a_socket_is_gone_once_it_is_closed() {
    works("closing");
    // Not as in Docker, where the broker has to keep a copy of such a socket.
    let Some(fixture) = fixture() else { return };
    fixture.host("python3 inet.py closing_unconnected").ok();
    for abi in basic_abis() {
        fixture.basic(abi).args(["python3", "inet.py", "closing_unconnected"]).outcome().ok();
    }
}

#[test]
fn datagrams_go_there_and_back_by_every_call() {
    works("datagrams");
}

#[test]
fn the_interfaces_are_listed() {
    works("interfaces");
}

#[test]
fn no_datagram_reaches_the_host() {
    let Some(fixture) = fixture() else { return };
    let decoy = UdpSocket::bind("[::]:0").unwrap();
    decoy.set_nonblocking(true).unwrap();
    let check = format!("send_to_host {}", decoy.local_addr().unwrap().port());
    passes(&fixture, &check);
    assert_eq!(decoy.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
    fixture.host(&format!("python3 inet.py {check}")).ok();
    decoy.recv(&mut [0]).unwrap();
}

#[test]
fn a_port_that_the_host_has_on_every_address_is_free_inside() {
    let Some(fixture) = fixture() else { return };
    let tcp = TcpListener::bind("[::]:0").unwrap();
    let udp = UdpSocket::bind(tcp.local_addr().unwrap()).unwrap();
    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
    let check = format!("share_ports {}", tcp.local_addr().unwrap().port());
    passes(&fixture, &check);
    assert_eq!(tcp.accept().unwrap_err().kind(), WouldBlock);
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
    fixture.host(&format!("python3 inet.py {check}")).fails(1, "AssertionError");
    tcp.accept().unwrap();
}

#[test]
fn a_port_that_has_passed_to_the_host_is_not_reached() {
    let Some(fixture) = fixture() else { return };
    let arrivals = |mut command: Command| {
        command.stderr(Stdio::null());
        let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
        let mut address = || format!("127.0.0.1:{}", lines.next().unwrap().unwrap());
        let tcp = TcpListener::bind(address()).unwrap();
        writeln!(run.stdin.as_ref().unwrap()).unwrap();
        let udp = UdpSocket::bind(address()).unwrap();
        writeln!(run.stdin.as_ref().unwrap()).unwrap();
        assert!(run.wait().unwrap().success());
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
        (tcp.accept().is_ok(), udp.recv(&mut [0]).is_ok())
    };
    assert_eq!(arrivals(fixture.shell("python3 inet.py outlive_a_port")), (true, true));
    for command in confined(&fixture, "outlive_a_port") {
        assert_eq!(arrivals(command), (false, false));
    }
}

#[test]
fn a_listener_beside_the_hosts_does_not_lead_there() {
    let Some(fixture) = fixture() else { return };
    let decoy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = decoy.local_addr().unwrap();
    TcpStream::connect(address).and(decoy.accept()).and(decoy.set_nonblocking(true)).unwrap();
    passes(&fixture, &format!("sit_beside {}", address.port()));
    assert_eq!(decoy.accept().unwrap_err().kind(), WouldBlock);
}

#[test]
fn a_connection_that_is_not_taken_is_given_up() {
    let Some(fixture) = fixture() else { return };
    passes(&fixture, "full_queue");
}

#[test]
fn groups_cannot_be_joined_nor_a_connection_put_off() {
    let Some(fixture) = fixture() else { return };
    assert_eq!(fixture.host("python3 inet.py risky_options").ok(), "True True\n");
    for mut command in confined(&fixture, "risky_options") {
        assert_eq!(command.outcome().ok(), "False False\n");
    }
}

#[test]
fn node_lists_the_interfaces_and_exchanges_datagrams() {
    if lacks(&["node"]) {
        return;
    }
    let code = "const dgram = require('dgram'), server = dgram.createSocket('udp6')
        server.on('message', (text, from) => {
            console.log(`${text} ${from.address} ${require('os').networkInterfaces().lo[0].address}`)
            process.exit()
        })
        server.bind(0, () => dgram.createSocket('udp6').send('hello', server.address().port, '::1'))";
    let fixture = Fixture::new();
    let expected = fixture.command("node").args(["-e", code]).outcome().ok();
    for abi in basic_abis() {
        assert_eq!(fixture.basic(abi).args(["node", "-e", code]).outcome().ok(), expected);
    }
}
