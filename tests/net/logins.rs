//! A listed page opens in a browser on the host, which is a script here, and its callback comes back.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{Fixture, Run, eventually, is_basic, lacks, part_needs_full};
use crate::world::World;

const LOGINS: &str = "[network]\nlogins = ['https://login.test/oauth/']\n";
const PAGE: &str = "https://login.test/oauth/authorize";

fn program(fixture: &Fixture, path: impl AsRef<Path>, script: &str) -> PathBuf {
    // Written by another process, or a fork in another thread could hold it open for writing.
    let path = fixture.path(path);
    fixture.mkdir(path.parent().unwrap());
    fixture.command("tee").arg(&path).outcome_with(format!("#!/bin/sh\n{script}\n")).ok();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// A fixture whose host has an `xdg-open` that notes its arguments in `~/opened`.
fn with_browser() -> Fixture {
    let fixture = Fixture::new();
    program(&fixture, fixture.root.join("bin/xdg-open"), "printf '<%s>\\n' \"$@\" >> ~/opened");
    fixture.write("~/opened", "");
    fixture
}

fn run(fixture: &Fixture, flags: &[&str], script: &str) -> Command {
    let mut command = fixture.sandbox(&["run", "-p", &fixture.policy(LOGINS)]);
    command.args(flags).args(["--", "sh", "-c", script]);
    command
}

#[test]
fn a_listed_page_opens_under_either_name_and_any_other_is_shown() {
    let fixture = with_browser();
    let log = fixture.outside.join("audit").display().to_string();
    let script = format!(
        "xdg-open '{PAGE}?a=$(id) b' && env -i \"$BROWSER\" {PAGE} &&
        xdg-open 'https://login.test/logout?x=\x1b[2J' 2>&1"
    );
    let outcome = run(&fixture, &["--audit-log", &log], &script).outcome();
    assert_eq!(fixture.read("~/opened"), format!("<{PAGE}?a=%24%28id%29%20b>\n<{PAGE}>\n"));
    assert_eq!(outcome.status, 4);
    // Programs often throw the opener's output away, so the run's end says it again.
    for said in [&outcome.stdout, &outcome.stderr] {
        assert!(said.contains("not opened in the browser") && !said.contains('\x1b'), "{said}");
        assert!(said.contains("https://login.test/logout?x="), "{said}");
    }
    let log = fixture.read(log);
    let pages = Vec::from_iter(log.lines().filter(|line| line.contains("\"browse\"")));
    assert!(pages.len() == 3 && !pages.concat().contains('?'), "{log}");
}

#[test]
fn without_logins_there_is_no_browser() {
    let script = "echo $BROWSER; ls -A $(dirname $(command -v sandbox)) | grep -e browser -e xdg";
    let fixture = with_browser();
    assert!(run(&fixture, &[], script).outcome().ok().contains("xdg-open"));
    assert_eq!(fixture.run(&[], script).stdout, "\n");
}

#[test]
fn a_program_that_looks_for_a_desktop_finds_one_if_the_user_has() {
    let fixture = Fixture::new();
    let mut command = run(&fixture, &[], "echo \"[$DISPLAY] [$MIR_SOCKET]\"");
    assert_eq!(command.outcome().ok(), "[] []\n");
    assert_eq!(command.env("DISPLAY", ":99").outcome().ok(), "[] [/dev/null]\n");
}

#[test]
fn a_flood_of_pages_is_cut_short() {
    let fixture = with_browser();
    let script = format!("for n in 1 2 3 4 5 6 7 8; do xdg-open {PAGE} & done; wait");
    run(&fixture, &[], &script).outcome().fails(0, "at most 3 pages open in a minute");
    assert_eq!(fixture.read("~/opened").lines().count(), 3);
}

#[test]
fn nothing_that_the_command_could_plant_is_run() {
    let fixture = with_browser();
    let planted = program(&fixture, "bin/xdg-open", "touch ~/marker");
    let link = fixture.symlink(&planted, fixture.outside.join("link"));
    fixture.host("bin/xdg-open && rm ~/marker").ok();
    let (planted, bin) = (planted.display(), fixture.path("bin"));
    let path =
        format!("{}:bin:{}:/usr/bin:/bin", bin.display(), fixture.root.join("bin").display());
    let browsers = format!("{planted}:{}:bin/xdg-open:sh {planted}:sh -c %s;", link.display());
    let mut command = run(&fixture, &[], &format!("\"$BROWSER\" {PAGE}"));
    command.env("PATH", path).env("BROWSER", browsers).outcome().ok();
    assert_eq!(fixture.read("~/opened"), format!("<{PAGE}>\n"));
    assert!(!fixture.path("~/marker").exists());
}

#[test]
fn the_browser_is_the_users_own_process_and_outlives_the_run() {
    let fixture = Fixture::new();
    let surroundings = "readlink /proc/self/ns/user /proc/self/ns/mnt; ulimit -n
        grep -E '^(Seccomp|NoNewPrivs|SigBlk):' /proc/self/status";
    let script = format!(
        "seen=$(readlink /proc/$$/fd/0 /proc/$$/fd/2; echo $PWD $XDG_DATA_DIRS $NODE_OPTIONS $*; {surroundings})
        timeout 100 cat ~/go && echo \"$seen\" > ~/part && mv ~/part ~/seen"
    );
    let browser = program(&fixture, fixture.outside.join("browser"), &script);
    let users = fixture.host(&format!("mkfifo ~/go; {surroundings}")).ok();
    let mut flags = vec![&[][..]];
    if !part_needs_full("a review needs mounts") {
        flags.push(&["--review"]);
    }
    for flags in flags {
        let mut command = run(&fixture, flags, &format!("xdg-open {PAGE}"));
        command.env("BROWSER", format!("{} %s --new-tab", browser.display()));
        command.env("XDG_DATA_DIRS", format!("{}:/usr/share", fixture.path("share").display()));
        command.env("NODE_OPTIONS", format!("--require {}", fixture.path("hook.js").display()));
        command.outcome().ok();
        fixture.host("timeout 100 sh -c ': > ~/go'").ok();
        eventually("the browser's note", || fixture.path("~/seen").exists());
        let expected = format!("/dev/null\n/dev/null\n/ /usr/share {PAGE} --new-tab\n{users}");
        assert_eq!(fixture.read("~/seen"), expected);
        fs::remove_file(fixture.path("~/seen")).unwrap();
    }
}

#[test]
fn a_callback_comes_back_once_and_the_browser_gets_nothing_of_the_commands() {
    let Some(world) = World::needing(&["ip", "setpriv", "unshare"]) else { return };
    let fixture = &world.fixture;
    fixture.write("login.py", include_str!("login.py"));
    program(fixture, fixture.root.join("bin/xdg-open"), "echo opened > ~/opened");
    fixture.host("mkfifo ~/opened ~/in").ok();
    let inside = if is_basic() { "127.0.0.1" } else { "::1" };
    for (inside, outside) in [("127.0.0.1", "[::1]"), (inside, "127.0.0.1")] {
        let script = format!(
            "get() {{ curl -gs -b session=users \"$@\" || echo closed; }}
            $user sandbox run -p {} -- sh -c 'read go; python3 login.py {inside} 1455; read end' \
                < ~/in > ~/program &
            exec 3> ~/in
            get http://{outside}:1455/back; echo >&3; cat ~/opened
            get http://{outside}:1455/admin
            get -i http://{outside}:1455/back?code=7 | grep -iv -e ^date -e ^co | tr -d '\\r'
            until [ \"$(get http://127.0.0.1:1455/ http://[::1]:1455/)\" = closed ]; do :; done
            echo >&3; wait; cat ~/program",
            fixture.policy(LOGINS)
        );
        assert_eq!(
            world.apart(&script).ok(),
            "closed\nopened\nsandbox: no login is expected at this address\nHTTP/1.1 200 OK\n\n\
             sandbox: the program has your login's result. You can close this tab.\n\
             /back?code=7 localhost:1455 None\n/done localhost:1455 None\n"
        );
    }
}

#[test]
fn no_page_opens_that_would_return_to_a_program_of_the_host() {
    let fixture = with_browser();
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let decoy = TcpListener::bind(address).unwrap();
        let port = decoy.local_addr().unwrap().port();
        let script = format!("xdg-open {PAGE}?redirect_uri=http://localhost:{port}/");
        run(&fixture, &[], &script).outcome().fails(4, &format!(":{port} on the host"));
        let allowed = ["--allow-host", &format!("localhost:{port}")];
        run(&fixture, &allowed, &script).outcome().fails(4, "leaves to the host");
    }
    for (back, why) in [("http://localhost:631/", "below 1024"), ("https://other.test/", "neither")]
    {
        let script = format!("xdg-open {PAGE}?redirect_uri={back}");
        run(&fixture, &[], &script).outcome().fails(4, why);
    }
    assert_eq!(fixture.read("~/opened"), "");
}

#[test]
fn on_the_hosts_network_only_the_command_can_ask() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = with_browser();
    let ask = "import socket, sys
host, port = sys.argv[1].split(\":\")
client = socket.create_connection((host, port))
client.sendall(sys.argv[2].encode() + b\"\\n\" + sys.argv[3].encode())
client.shutdown(1)
print(client.recv(99))";
    let script = format!(
        "read at token < $(dirname $BROWSER)/.browser
        for word in guess $token; do python3 -c '{ask}' $at $word {PAGE}; done; xdg-open {PAGE}"
    );
    let flags = ["-p", &fixture.policy("network.unrestricted = true")];
    assert_eq!(run(&fixture, &flags, &script).outcome().ok(), "b''\nb'opened'\n");
    assert_eq!(fixture.read("~/opened").lines().count(), 2);
}
