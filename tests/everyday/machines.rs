//! Other people's machines: their users, authorities, layouts and limits.
//!
//! Each machine is laid out in a mount namespace of the test's own.

use std::process::Command;

use crate::common::{Fixture, Outcome, Run, SECRET, TEST_UID, is_root, lacks, skip};
use crate::pair::Pair;

/// A second group of the test user.
const TEAM: u32 = 61300;

/// Runs `setup` as root in new mounts, and then the shell `script` as the user, unconfined.
fn on_machine(fixture: &Fixture, setup: &str, launcher: &str, script: &str) -> Outcome {
    let user = format!("setpriv --reuid {TEST_UID} --regid {TEST_UID} --groups {TEAM}");
    let whole = format!("{setup}\nexec {user} {launcher} bash -ec \"$0\"");
    let users = fixture.command("sh");
    let mut command = Command::new("unshare");
    command.env_clear().envs(users.get_envs().filter_map(|(name, it)| Some((name, it?))));
    command.args(["-m", "sh", "-ec", &whole, script]).current_dir(&fixture.workspace).outcome()
}

/// Asserts that `script` prints the same unconfined and under `sandbox run FLAGS`, and returns that.
#[track_caller]
fn same_on_machine(fixture: &Fixture, setup: &str, flags: &str, script: &str) -> String {
    let plain = on_machine(fixture, setup, "", script).ok();
    assert_eq!(on_machine(fixture, setup, &format!("sandbox run {flags} --"), script).ok(), plain);
    plain
}

fn cannot_lay_out(programs: &[&str]) -> bool {
    if !is_root() {
        skip("only root can give a user groups, and files of root's");
    }
    !is_root() || lacks(&["setpriv", "unshare"]) || lacks(programs)
}

#[test]
fn a_user_from_a_directory_service_has_a_name() {
    if cannot_lay_out(&["getent", "node", "python3", "ssh"]) {
        return;
    }
    if !std::path::Path::new("/var/lib/extrausers").exists() {
        return skip("libnss-extrausers is not installed");
    }
    let fixture = Fixture::new();
    let setup = format!(
        "mount -t tmpfs none /var/lib/extrausers; cd /var/lib/extrausers
        echo 'ada:{SECRET}:{TEST_UID}:{TEST_UID}:Ada L:/home/ada:/bin/bash' > passwd
        printf '%s\n' 'domain users:x:{TEST_UID}:' 'team:x:{TEAM}:ada,grace' > group
        printf '%s: files extrausers\n' passwd group > switch
        mount --bind switch /etc/nsswitch.conf; cd - > /dev/null"
    );
    let script = r#"whoami; id -gn; id -u ada; ssh -G -F none host | grep '^user '; touch f; stat -c %U:%G f
        node -p 'const me = os.userInfo(); [me.username, me.homedir, me.shell].join()'
        python3 -c 'import grp, pwd; print(pwd.getpwnam("ada").pw_gecos, grp.getgrgid(0).gr_name)'
        getent passwd root; getent passwd 61999 || getent group 61999 || whoami"#;
    for flags in ["", "--allow-host localhost:1"] {
        let output = same_on_machine(&fixture, &setup, flags, script);
        assert!(output.starts_with("ada\ndomain users\n"), "{output}");
    }
    let script = "groups; id -Gn ada; getent passwd ada; getent group team || true";
    let plain = on_machine(&fixture, &setup, "", script).ok();
    assert!(plain.contains(SECRET) && plain.contains("grace"), "{plain}");
    let inside = on_machine(&fixture, &setup, "sandbox run --", script).ok();
    assert!(!inside.contains(SECRET) && !inside.contains("grace"), "{inside}");
    let groups = if crate::common::is_basic() { "domain users team\n" } else { "domain users\n" };
    assert!(inside.starts_with(&groups.repeat(2)), "{inside}");
}

#[test]
fn ssh_reads_settings_that_are_roots() {
    if cannot_lay_out(&["ssh"]) {
        return;
    }
    let fixture = Fixture::new();
    let home = fixture.home.display();
    fixture.symlink("/etc/ssh/managed", "~/.ssh/config");
    let setup = format!(
        "mount -t tmpfs -o mode=755 none /etc/ssh; cd /etc/ssh; mkdir ssh_config.d
        echo 'Include /etc/ssh/ssh_config.d/*.conf' > ssh_config
        printf 'Host far\n  Include policy\n' > ssh_config.d/50-vendor.conf
        echo 'Port 2222' > policy; echo 'User linked' > linked; echo 'Compression yes' > managed
        ln -s ../linked ssh_config.d/60-link.conf
        echo 'tester:x:{TEST_UID}:{TEST_UID}::{home}:/bin/sh' > passwd
        mount --bind passwd /etc/passwd; cd - > /dev/null"
    );
    let script = "ssh -G far | grep -E '^(user|port|compression) '";
    let output = same_on_machine(&fixture, &setup, "--read ~/.ssh/config", script);
    assert_eq!(output, "user linked\nport 2222\ncompression yes\n");

    let open = format!("{setup}; chmod 666 /etc/ssh/policy");
    for launcher in ["", "sandbox run --"] {
        on_machine(&fixture, &open, launcher, "ssh -G far").fails(255, "Bad owner");
    }
}

#[test]
fn files_of_root_and_of_another_group_can_be_copied_and_patched() {
    if cannot_lay_out(&["patch", "rsync"]) {
        return;
    }
    let fixture = Fixture::new();
    let setup = format!(
        "rm -rf ./*; install -d -o {TEST_UID} -g {TEAM} -m 2775 team
        echo old > team/f; chown {TEST_UID} team/f"
    );
    let script = r"for from in /etc/skel team; do
            rsync -a $from/ synced; cp -a $from copied; tar -C $from -c . | tar -xp -C copied
        done
        printf '%s\n' '--- f' '+++ f' '@@ -1 +1 @@' -old +new | patch -d team f
        sed -i s/new/newer/ team/f; cat team/f synced/f";
    assert!(same_on_machine(&fixture, &setup, "", script).ends_with("newer\nold\n"));
    assert_eq!(fixture.host("stat -c %g team/f").ok(), format!("{TEAM}\n"));
}

/// The start of a `bwrap` line for a machine with libraries, the fixture and nothing else.
fn bare_machine(fixture: &Fixture) -> String {
    let root = fixture.root.display();
    format!(
        "bwrap --dev /dev --proc /proc --tmpfs /tmp --bind {root} {root} --ro-bind /usr/lib /usr/lib \
         --symlink usr/lib /lib --ro-bind-try /lib64 /lib64"
    )
}

#[test]
fn programs_are_found_through_the_profiles_of_nixos() {
    if lacks(&["bwrap"]) {
        return;
    }
    let fixture = Fixture::new();
    let store = fixture.mkdir(fixture.outside.join("store"));
    let build = r#"mkdir -p system tools/bin sw/bin own/bin etc; ln -s /nix/store/sw system/sw
        for name in cat ls sh; do cp /bin/$name tools/bin; ln -s /nix/store/tools/bin/$name sw/bin; done
        printf '#!/bin/sh\necho hello\n' > own/bin/hello; chmod +x own/bin/hello
        echo locales > sw/locale-archive; echo roots > etc/ca-bundle.crt"#;
    fixture.command("sh").args(["-ec", build]).current_dir(&store).outcome().ok();
    fixture.symlink(".local/state/nix/profiles/profile", "~/.nix-profile");
    fixture.symlink("profile-1-link", "~/.local/state/nix/profiles/profile");
    fixture.symlink("/nix/store/own", "~/.local/state/nix/profiles/profile-1-link");
    let machine = format!(
        "{} --ro-bind {} /nix/store --symlink /nix/store/system /run/current-system \
         --symlink /nix/store/tools/bin/sh /bin/sh --symlink /nix/store/etc /etc/static \
         --symlink /etc/static/ca-bundle.crt /etc/ssl/certs/ca-bundle.crt \
         --setenv LOCALE_ARCHIVE /run/current-system/sw/locale-archive \
         --setenv PATH /run/wrappers/bin:$HOME/.nix-profile/bin:/run/current-system/sw/bin",
        bare_machine(&fixture),
        store.display()
    );
    let script = "sh -ec 'hello; ls /nix/store/own; cat $LOCALE_ARCHIVE /etc/ssl/certs/*'";
    for launcher in [String::new(), format!("{} run --", fixture.binary.display())] {
        let output = fixture.host(&format!("{machine} {launcher} {script}")).ok();
        assert_eq!(output, "hello\nbin\nlocales\nroots\n");
    }
}

#[test]
fn the_certificates_of_opensuse_are_found() {
    if lacks(&["bwrap"]) {
        return;
    }
    let fixture = Fixture::new();
    for name in ["ca-certificates/pem/a.pem", "ca-certificates/ca-bundle.pem"] {
        fixture.write(fixture.outside.join(name), "root\n");
    }
    fixture.write(fixture.outside.join("other/data"), SECRET);
    let machine = format!(
        "{} --ro-bind /usr/bin /usr/bin --symlink usr/bin /bin --ro-bind {} /var/lib \
         --symlink /var/lib/ca-certificates/pem /etc/ssl/certs \
         --symlink /var/lib/ca-certificates/ca-bundle.pem /etc/ssl/ca-bundle.pem",
        bare_machine(&fixture),
        fixture.outside.display()
    );
    let cat = |rest: &str| fixture.host(&format!("{machine} {rest}"));
    let both = "cat /etc/ssl/certs/a.pem /etc/ssl/ca-bundle.pem";
    assert_eq!(cat(&format!("sandbox run {both}")).ok(), cat(both).ok());
    assert_eq!(cat("cat /var/lib/other/data").ok(), SECRET);
    cat("sandbox run cat /var/lib/other/data").denied();
}

/// An authority in ~/corp: alone, with its key in one file, and in a directory of hashed names.
const AUTHORITY: &str = r#"
    mkdir -p ~/corp/hashed; cd ~/corp
    new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    $new -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign 2> /dev/null
    $new -subj /CN=server -keyout ~/project/.remotes/key -out ~/project/.remotes/crt -CA ca.pem \
        -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 2> /dev/null
    cat ca.key ca.pem > both.pem; cp ca.key hashed
    ln -s ../both.pem "hashed/$(openssl x509 -hash -noout -in ca.pem).0""#;

/// Serves https, and has each program that its arguments name fetch from it.
const FETCH: &str = r#"
import http.server, ssl, subprocess, sys, threading
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.send_header("Content-Length", 0); self.end_headers()
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(".remotes/crt", ".remotes/key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"https://127.0.0.1:{server.server_port}/"
clients = {
    "curl": ["curl", "-fsS", url],
    "git": ["git", "ls-remote", url],
    "node": ["node", "-e", f"https.get('{url}', () => process.exit())"],
    "python": ["python3", "-c", f"import urllib.request as it; it.urlopen('{url}')"],
}
for name in sys.argv[1:]:
    print(name, subprocess.run(clients[name]).returncode == 0)"#;

fn with_authority() -> Fixture {
    let fixture = Fixture::new();
    fixture.mkdir(".remotes");
    fixture.command("sh").args(["-ec", AUTHORITY]).outcome().ok();
    fixture
}

#[test]
fn a_companys_authority_is_trusted_as_outside() {
    if lacks(&["curl", "git", "node", "openssl", "python3"]) {
        return;
    }
    let fixture = with_authority();
    fixture.write("fetch.py", FETCH);
    let files = |name| {
        let names = ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"];
        names.map(|variable| format!("{variable}=~/corp/{name}")).join(" ")
    };
    for (variables, clients, trusts) in [
        (String::new(), "curl python", false),
        (files("ca.pem"), "curl git node python", true),
        (files("both.pem"), "curl git node python", true),
        ("SSL_CERT_DIR=/etc/ssl/certs:~/corp/hashed".into(), "python", true),
    ] {
        let [plain, confined] = ["", "sandbox run"]
            .map(|run| fixture.host(&format!("{variables} {run} python3 fetch.py {clients}")).ok());
        assert_eq!(plain.contains("False"), !trusts, "{variables}: {plain}");
        assert_eq!(confined, plain, "{variables}");
    }
    let same = "PIP_CERT=~/corp/ca.pem sandbox run sh -c 'echo $PIP_CERT'";
    assert_eq!(fixture.host(same).ok().trim(), fixture.path("~/corp/ca.pem").to_str().unwrap());
}

#[test]
fn a_variable_for_authorities_opens_no_key_and_nothing_guarded() {
    if lacks(&["openssl"]) {
        return;
    }
    let fixture = with_authority();
    fixture.decoy();
    fixture.symlink(fixture.path("~/corp/ca.pem"), "planted.pem");
    let show = |path: &str, launcher: &str| {
        let script = r#"sh -c 'grep -Rh "" "$SSL_CERT_DIR" "$0" || true'"#;
        let outcome = fixture.host(&format!("SSL_CERT_DIR={path} {launcher} {script} {path}"));
        assert_eq!(outcome.status, 0, "{outcome:#?}");
        outcome
    };
    for (path, secret) in [
        ("~/corp/both.pem", "PRIVATE KEY"),
        ("~/corp/hashed", "PRIVATE KEY"),
        ("~/corp/ca.key", "PRIVATE KEY"),
        ("~/.ssh", SECRET),
        ("$PWD/planted.pem", "CERTIFICATE"),
    ] {
        assert!(show(path, "").stdout.contains(secret), "{path}");
        assert!(!show(path, "sandbox run").stdout.contains(secret), "{path}");
    }
    let hiding = fixture.policy("filesystem.hide = ['~/corp/ca.pem', '~/corp/both.pem']");
    for path in ["~/corp/ca.pem", "~/corp/hashed"] {
        assert!(show(path, "sandbox run").stdout.contains("CERTIFICATE"));
        let hidden = show(path, &format!("sandbox run -p {hiding}")).fails(0, "it stays closed");
        assert_eq!(hidden.stdout, "");
    }
}

/// Prints the largest heap of the JVM and of Node, in MiB.
const HEAPS: &str = r#"
    java -XX:+PrintFlagsFinal -version 2> /dev/null | awk '$2 == "MaxHeapSize" { print $4 / 2^20 }'
    node -p 'v8.getHeapStatistics().heap_size_limit >> 20'"#;

#[test]
fn runtimes_size_their_heaps_by_the_policys_limit() {
    if lacks(&["java", "node"]) {
        return;
    }
    let fixture = Fixture::new();
    let output = fixture.run(&["-p", &fixture.policy("limits.memory = '1GiB'")], HEAPS).ok();
    let heaps: Vec<u32> = output.lines().map(|line| line.parse().unwrap()).collect();
    assert!(matches!(heaps[..], [256, 256..=768]), "{heaps:?}");
}

#[test]
fn runtimes_see_the_limits_of_the_callers_cgroup() {
    if cannot_lay_out(&["java", "node"]) {
        return;
    }
    let fixture = Fixture::new();
    // The machine's cgroups stay as they are: only this namespace reads these numbers.
    let setup = r#"
        show() { [ ! -e "$1" ] || { echo "$2" > "../${1##*/}"; mount --bind "../${1##*/}" "$1"; }; }
        while IFS=: read -r _ controllers path; do
            own=/sys/fs/cgroup/$controllers$path
            [ -d "$own" ] || own=/sys/fs/cgroup/$controllers
            show "$own/memory.max" 1073741824; show "$own/memory.limit_in_bytes" 1073741824
            show "$own/cpu.max" '100000 100000'; show "$own/cpu.cfs_quota_us" 100000
        done < /proc/self/cgroup"#;
    let script = format!("{HEAPS}; java -XshowSettings:system -version 2>&1 | grep 'CPU Count'");
    let output = same_on_machine(&fixture, setup, "", &script);
    if !output.starts_with("256\n") {
        skip("this process is in no cgroup with the memory controller");
    }
}

#[test]
fn git_and_builds_move_files_between_directories_at_landlock_abi_1() {
    if lacks(&["gcc", "make", "python3"]) {
        return;
    }
    let pair = Pair::new("put src/a.c 'int main() {}'; put .vscode/settings.json {}; save C");
    let script = "set -e; mkdir lib out; git mv src/a.c lib; git -c user.name=a commit -qm Move
        git gc -q; make -s -C lib a; ln lib/a out/a; ./out/a; rm lib/a out/a
        python3 -c 'import os; os.rename(\"README.md\", \"out/README.md\")'; git status --short";
    let dates = ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "1700000000 +0000"));
    let plain = pair.plain.command("sh").args(["-c", script]).envs(dates).outcome().ok();
    let mut run = pair.confined.sandbox(&["run", "--isolation", "full", "--env", "GIT_*_DATE"]);
    run.args(["sh", "-c", script]).envs(dates).env("SANDBOX_LANDLOCK_ABI", "1");
    assert_eq!(run.outcome().ok(), plain);
    pair.assert_equal("at ABI 1");
}

#[test]
fn a_local_server_gets_the_requests_that_a_direct_connection_brings() {
    if lacks(&["curl"]) {
        return;
    }
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("localhost:{}", listener.local_addr().unwrap().port());
    // It answers with the lines of the request.
    std::thread::spawn(move || {
        use std::io::{BufRead, BufReader, Write};
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            head.sort();
            let _ = writeln!(client, "HTTP/1.0 200 OK\r\n\r\n{}", head.join("\n"));
        }
    });
    let fixture = Fixture::new();
    for request in ["'http://HOST?x=1'", r#"'http://HOST/?q={"a":1}'"#, "-H 'Host: app.test' HOST"]
    {
        let curl = format!("curl -gfsS {}", request.replace("HOST", &host));
        let direct = fixture.host(&curl).ok();
        for route in ["", "--noproxy ''", "--noproxy '' --proxytunnel"] {
            let inside = fixture.run(&["--allow-host", &host], &format!("{curl} {route}"));
            assert_eq!(inside.ok(), direct, "{route}");
        }
    }
}
