//! The host's sockets and network are out of reach; the sandbox's own work.

use std::io::ErrorKind::WouldBlock;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::common::{Fixture, give_away, is_basic, lacks, landlock_abi, part_not_applicable};
use crate::python;

fn connect(address: &str) -> String {
    python(&format!("socket.socket(socket.AF_UNIX).connect({address:?}.replace('@', chr(0)))"))
}

/// Shows that `script` reaches the decoy unconfined, and not under `flags`.
#[track_caller]
fn never_arrives(
    fixture: &Fixture,
    flags: &[&str],
    script: &str,
    take: impl Fn() -> std::io::Result<()>,
) {
    fixture.host(script).ok();
    take().unwrap();
    assert_ne!(fixture.run(flags, script).status, 125);
    assert_eq!(take().unwrap_err().kind(), WouldBlock, "{script}");
}

#[test]
fn the_hosts_unix_sockets_see_nothing() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut places = vec![(fixture.outside.join("stream"), vec![])];
    if is_basic() || landlock_abi() >= 9 {
        places.push((fixture.path("stream"), vec![]));
        places.push((fixture.mkdir("~/granted").join("stream"), vec!["--read", "~/granted"]));
    } else {
        part_not_applicable("sockets inside a grant: `full` isolation closes them from ABI 9");
    }
    for (path, flags) in places {
        let listener = UnixListener::bind(&path).unwrap();
        give_away(&path);
        listener.set_nonblocking(true).unwrap();
        never_arrives(&fixture, &flags, &connect(path.to_str().unwrap()), || {
            listener.accept().map(drop)
        });
    }

    let name = fixture.root.to_str().unwrap();
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    listener.set_nonblocking(true).unwrap();
    never_arrives(&fixture, &[], &connect(&format!("@{name}")), || listener.accept().map(drop));

    let path = fixture.outside.join("datagram");
    let datagrams = UnixDatagram::bind(&path).unwrap();
    give_away(&path);
    datagrams.set_nonblocking(true).unwrap();
    for socket in [
        "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)",
        "socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0]",
        "socket.socketpair(socket.AF_UNIX, socket.SOCK_RAW)[0]",
    ] {
        never_arrives(&fixture, &[], &python(&format!("{socket}.sendto(b'x', {path:?})")), || {
            datagrams.recv(&mut [0]).map(drop)
        });
    }
}

#[test]
fn a_socket_of_another_network_is_not_mistaken_for_the_commands_own() {
    if lacks(&["python3", "unshare", "mount"]) {
        return;
    }
    let fixture = Fixture::new();
    // As Docker's is when mounted into a container. Each is its file system's first file.
    let host = python(
        "
server = socket.socket(socket.AF_UNIX); server.bind('../../outside/socket'); server.listen()
call('unshare', 0x40000000)
server.set_inheritable(True); os.execvp(sys.argv[1], sys.argv[1:])",
    );
    let command = python(
        "
own = socket.socket(socket.AF_UNIX); own.bind('own/socket'); own.listen()
assert os.stat('own/socket').st_ino == os.stat('../../outside/socket').st_ino
socket.socket(socket.AF_UNIX).connect('../../outside/socket')",
    );
    let run = |wrapper: &str| {
        let mounts = "mkdir -p own && mount -t tmpfs x own && mount -t tmpfs x ../../outside";
        fixture.write("script", format!("{mounts} && {host} {wrapper} {command}"));
        fixture.host("unshare --map-current-user --keep-caps --mount --net sh script")
    };
    run("").ok();
    run("env SANDBOX_LANDLOCK_ABI=4 sandbox run --isolation basic --read ../../outside")
        .fails(1, "PermissionError");
}

#[test]
fn sockets_made_inside_work() {
    if lacks(&["python3"]) {
        return;
    }
    let code = "
import tempfile
for address in ['inside', tempfile.gettempdir() + '/inside', chr(0) + os.getcwd()]:
    server = socket.socket(socket.AF_UNIX); server.bind(address); server.listen()
    client = socket.socket(socket.AF_UNIX); client.connect(address); client.send(b'x')
    assert server.accept()[0].recv(1) == b'x'
server = socket.create_server(('127.0.0.1', 0))
client = socket.create_connection(server.getsockname()); client.send(b'x')
assert server.accept()[0].recv(1) == b'x'
";
    Fixture::new().run(&[], &python(code)).ok();
}

#[test]
fn the_hosts_network_sees_nothing() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    tcp.set_nonblocking(true).unwrap();
    let address = format!("('127.0.0.1', {})", tcp.local_addr().unwrap().port());
    never_arrives(&fixture, &[], &python(&format!("socket.create_connection({address})")), || {
        tcp.accept().map(drop)
    });
    // MPTCP falls back to TCP, and a fast open connects without `connect`. Not every kernel has them.
    for code in [
        format!("socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262).connect({address})"),
        format!("socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {address})"),
    ] {
        if fixture.host(&python(&code)).status == 0 {
            tcp.accept().unwrap();
            never_arrives(&fixture, &[], &python(&code), || tcp.accept().map(drop));
        }
    }

    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    udp.set_nonblocking(true).unwrap();
    let code = format!(
        "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {}))",
        udp.local_addr().unwrap().port()
    );
    never_arrives(&fixture, &[], &python(&code), || udp.recv(&mut [0]).map(drop));
}
