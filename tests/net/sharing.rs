//! The host's UNIX sockets and its whole network, each only where the policy says so.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use crate::common::{Run, give_away, is_basic, part_not_applicable};
use crate::world::World;

fn listen(path: &Path) -> UnixListener {
    let listener = UnixListener::bind(path).unwrap();
    give_away(path);
    listener
}

fn connect(address: impl std::fmt::Display) -> String {
    format!("python3 -c 'import socket as s; s.socket(s.AF_UNIX).connect(\"{address}\")'")
}

fn was_reached(listener: &UnixListener) -> bool {
    listener.set_nonblocking(true).unwrap();
    listener.accept().is_ok()
}

#[test]
fn only_a_listed_socket_is_reached() {
    let Some(world) = World::needing(&[]) else { return };
    let fixture = &world.fixture;
    let (shown, absent) =
        (fixture.mkdir(world.servers.join("shown")), fixture.mkdir(world.servers.join("run")));
    let listed = [shown.join("listed"), absent.join("listed"), fixture.path("listed")];
    let abi = sandbox::session::landlock_abi().unwrap().0;
    let mut unlisted = vec![absent.join("unlisted")];
    if abi >= 9 {
        unlisted.extend([shown.join("unlisted"), fixture.path("unlisted")]);
    } else {
        part_not_applicable("unlisted sockets inside a grant: Landlock closes them from ABI 9");
    }
    let name = fixture.root.display().to_string();
    let nameless =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let by_path = |path: &Path| (listen(path), connect(path.display()));
    let open = listed.each_ref().map(|path| by_path(path));
    let mut closed = Vec::from_iter(unlisted.iter().map(|path| by_path(path)));
    closed.push((nameless, connect(format!("\\0{name}"))));

    let mut networks = vec!["", r#"allow = ["api.test"]"#];
    if is_basic() && abi < 9 {
        part_not_applicable("an unrestricted network: below ABI 9 it has no UNIX sockets");
    } else if abi < 6 {
        part_not_applicable("an unrestricted network: below ABI 6 it shares abstract sockets");
    } else {
        networks.push("unrestricted = true");
    }
    for network in networks {
        let policy = format!("{network}\n[filesystem]\nread = [{shown:?}]\nsockets = {listed:?}");
        for (listener, script) in &open {
            let outcome = world.run(&policy, script);
            assert!(outcome.stderr.is_empty() && was_reached(listener), "{outcome:?}");
        }
        for (listener, script) in &closed {
            fixture.host(script).ok();
            assert!(was_reached(listener));
            world.run(&policy, script).denied();
            assert!(!was_reached(listener), "{network}: {script}");
        }
    }
}

#[test]
fn a_socket_that_is_a_way_out_is_warned_of() {
    let Some(world) = World::needing(&[]) else { return };
    for name in
        ["docker.sock", "run/user/1/bus", "podman/podman.sock", ".X11-unix/X0", "tmux-1/default"]
    {
        let path = world.servers.join(name);
        world.fixture.mkdir(path.parent().unwrap());
        let _decoy = listen(&path);
        world
            .run(&format!("[filesystem]\nsockets = [{path:?}]"), "true")
            .fails(0, "outside the sandbox");
    }
}

#[test]
fn unrestricted_shares_the_network_and_still_confines_files() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let policy = world.fixture.policy("[network]\nunrestricted = true");
    let run = |script: &str| world.fixture.run(&["-p", &policy], script);
    let get = format!("curl -fsS http://localhost:{}/hello; echo \"[$http_proxy]\"", origin.port);
    assert_eq!(run(&get).ok(), "hello\n[]\n");
    let read = format!("cat {}", world.fixture.decoy().display());
    world.fixture.host(&read).ok();
    run(&read).denied();

    let credential = "unrestricted = true\n[[network.credentials]]\nenv = \"KEY\"\n\
        header = \"x-api-key\"\nupstream = \"https://api.test\"";
    world
        .sandbox(credential, "true")
        .env("KEY", "x")
        .outcome()
        .fails(125, "remove `unrestricted = true`");
}

#[test]
fn a_linked_or_missing_resolv_conf_works() {
    let Some(world) = World::needing(&["ip", "setpriv", "unshare"]) else { return };
    let unrestricted = world.fixture.policy("[network]\nunrestricted = true");
    let listed = world.policy(r#"allow = ["api.test"]"#);
    // As under systemd-resolved or WSL, the file is two links away, beside others.
    let script = format!(
        r#"serve 127.0.0.1 80; cd "$SERVERS"; mkdir etc run hop
        cp -a /etc/alternatives /etc/ld.so.cache /etc/passwd etc 2> /dev/null || true
        echo 'nameserver 127.0.0.53' > run/stub.conf; echo private > run/neighbour
        ln -s "$PWD/run/stub.conf" hop/resolv.conf; ln -s "$PWD/hop/resolv.conf" etc/resolv.conf
        mount --bind etc /etc; cd - > /dev/null
        $user sandbox run -p {unrestricted} -- sh -c "cat /etc/resolv.conf $SERVERS/run/neighbour || true"
        get() {{ $user sandbox run -p {listed} -- curl -fsS --noproxy '*' http://api.test/hello; }}
        get; rm "$SERVERS/run/stub.conf"; get; rm /etc/resolv.conf; get"#
    );
    assert_eq!(world.apart(&script).ok(), "nameserver 127.0.0.53\nhello\nhello\nhello\n");
}
