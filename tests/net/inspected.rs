//! A host with a credential: clients trust the run's authority, and the real value stays outside.

use std::process::Command;

use crate::common::{Outcome, Run, SECRET};
use crate::world::{Origin, World};

/// Prints what it finds of the text in `$1`, reversed, wherever the command can look.
const SEARCH: &str = r#"import glob, os, sys
wanted = [sys.argv[1][::-1].encode(), b"PRIVATE KEY"]
def look(name, read):
    try:
        if any(it in read() for it in wanted): print(name)
    except (OSError, OverflowError, ValueError): pass
for top in ("/dev/sandbox", "/tmp", os.environ["HOME"], os.environ.get("TMPDIR", ".")):
    for directory, _, names in os.walk(top):
        for path in filter(os.path.isfile, (os.path.join(directory, name) for name in names)):
            if not path.endswith(("search.py", "/sandbox")): look(path, lambda: open(path, "rb").read())
wanted.pop()
for process in set(glob.glob("/proc/[0-9]*")) & {"/proc/1", f"/proc/{os.getppid()}", *sys.argv[2:]}:
    look(process, lambda: open(f"{process}/environ", "rb").read())
    def memory():
        with open(f"{process}/mem", "rb", 0) as file:
            for line in open(f"{process}/maps"):
                start, end = (int(it, 16) for it in line.split()[0].split("-"))
                look(process, lambda: os.pread(file.fileno(), end - start, start))
        return b""
    look(process, memory)
"#;

fn credential(origin: &Origin, more: &str) -> String {
    let hosts = ["api.test", "localhost"].map(|host| format!("{host}:{}", origin.port));
    format!("[[network.credentials]]\nenv = 'KEY'\nhosts = {hosts:?}\n{more}")
}

/// With `$URL` for the listed host, and `$KEY` outside.
fn holding_key(world: &World, origin: &Origin, more: &str, script: &str) -> Command {
    let script = format!("URL=https://api.test:{}; {script}", origin.port);
    let mut command = world.verifying(&credential(origin, more), &script);
    command.env("KEY", SECRET);
    command
}

#[track_caller]
fn unseen(world: &World, outcome: Outcome) -> Outcome {
    assert!(!format!("{outcome:?}{}", world.audit()).contains(SECRET), "{outcome:?}");
    outcome
}

/// Each of `clients` gets `$URL/hello` with the stand-in, by the proxy and directly.
fn each_is_served(world: &World, more: &str, clients: &[&str]) {
    let origin = world.origin();
    for client in clients {
        let script = format!("{client}; no_proxy='*' NO_PROXY='*' {client}");
        let outcome = unseen(world, holding_key(world, &origin, more, &script).outcome());
        assert_eq!(outcome.stderr, "", "{client}");
        assert_eq!(outcome.ok(), "hello\nhello\n", "{client}");
        assert_eq!(origin.seen().matches(&format!("Bearer {SECRET}")).count(), 2, "{client}");
    }
}

#[test]
fn curl_python_and_node_trust_the_runs_authority() {
    let Some(world) = World::needing(&["node"]) else { return };
    // The flags are those that Python 3.13 sets by itself.
    let python = r#"import os, ssl, sys, urllib.request as u
tls = ssl.create_default_context()
tls.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
request = u.Request(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["KEY"]})
print(u.urlopen(request, context=tls).read().decode(), end="")"#;
    world.fixture.write("get.py", python);
    let node = "fetch(process.argv[2], { headers: { authorization: 'Bearer ' + process.env.KEY } })
        .then(r => r.text()).then(t => process.stdout.write(t))";
    world.fixture.write("get.js", node);
    let clients = [
        r#"curl -fsS --oauth2-bearer "$KEY" $URL/hello"#,
        r#"curl -fsS --oauth2-bearer "$KEY" https://localhost:${URL##*:}/hello"#,
        r#"env -i curl -fsS --oauth2-bearer "$KEY" $URL/hello -x "$https_proxy""#,
        "python3 get.py $URL/hello",
        "node get.js $URL/hello",
    ];
    each_is_served(&world, "", &clients);
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn go_java_and_cargo_trust_the_runs_authority() {
    let Some(world) = World::needing(&["go", "javac"]) else { return };
    let go = r#"package main
        import ("io"; "net/http"; "os")
        func main() {
            request, _ := http.NewRequest("GET", os.Args[1], nil)
            request.Header.Set("Authorization", "Bearer " + os.Getenv("KEY"))
            response, err := http.DefaultClient.Do(request)
            if err != nil { panic(err) }
            io.Copy(os.Stdout, response.Body)
        }"#;
    let java = r#"import java.net.*; import java.net.http.*;
        class Get { public static void main(String[] words) throws Exception {
            var client = HttpClient.newBuilder();
            var proxy = URI.create(System.getenv("https_proxy"));
            if (!System.getenv("no_proxy").equals("*"))
                client.proxy(ProxySelector.of(new InetSocketAddress(proxy.getHost(), proxy.getPort())));
            var request = HttpRequest.newBuilder(URI.create(words[0]))
                .header("Authorization", "Bearer " + System.getenv("KEY")).build();
            System.out.print(client.build().send(request, HttpResponse.BodyHandlers.ofString()).body());
        } }"#;
    world.fixture.write("get.go", go);
    world.fixture.write("Get.java", java);
    world.fixture.host("go build get.go && javac Get.java").ok();
    let java = "[filesystem]\nprograms = ['java']";
    let run_java = "env -u JAVA_TOOL_OPTIONS java Get $URL/hello";
    each_is_served(&world, java, &["./get $URL/hello", run_java]);
    // The authorities that Java had are still there.
    let count = "keytool -list -cacerts -storepass changeit 2>&1 | grep -c trustedCertEntry";
    let origin = world.origin();
    let outside: u32 = world.fixture.host(count).ok().trim().parse().unwrap();
    assert_eq!(
        holding_key(&world, &origin, java, count).outcome().ok(),
        format!("{}\n", outside + 1)
    );

    std::fs::copy(env!("CARGO"), world.fixture.path("cargo")).unwrap();
    let config = format!(r#"{{"dl": "", "api": "https://api.test:{}"}}"#, origin.port);
    world.fixture.write(world.servers.join("www/config.json"), config);
    world.fixture.write(world.servers.join("www/api/v1/crates/demo/owners"), r#"{"users": []}"#);
    let cargo = "CARGO_REGISTRIES_OWN_INDEX=sparse+$URL/ CARGO_REGISTRIES_OWN_TOKEN=$KEY \
        ./cargo owner --registry own --list demo";
    let script = format!("{cargo}; no_proxy='*' NO_PROXY='*' {cargo}");
    holding_key(&world, &origin, "", &script).outcome().ok();
    assert_eq!(origin.seen().matches(SECRET).count(), 2);
}

#[test]
fn only_the_listed_host_has_its_tls_ended_and_gets_the_key() {
    let Some(world) = World::needing(&[]) else { return };
    let (origin, other) = (world.origin(), world.origin());
    let elsewhere = format!("a.wild.test:{}", other.port);
    let policy = format!("allow = ['{elsewhere}']\n{}", credential(&origin, ""));
    let script = format!(
        r#"get() {{ curl -fsS -H "X-Key: a $KEY b" -u "me:$KEY" -w '%{{certs}}' "$@" | grep -m1 ^Issuer; }}
        get https://api.test:{}/hello; get https://{elsewhere}/hello"#,
        origin.port
    );
    let output =
        unseen(&world, world.verifying(&policy, &script).env("KEY", SECRET).outcome()).ok();
    let (ours, theirs) = output.split_once('\n').unwrap();
    assert!(ours.contains("sandbox run") && theirs.contains("authority"), "{output}");
    let login = world.fixture.host(&format!("printf me:{SECRET} | base64")).ok();
    let (listed, unlisted) = (origin.seen(), other.seen());
    assert!(
        listed.contains(&format!("X-Key: a {SECRET} b\n")) && listed.contains(&login),
        "{listed}"
    );
    assert!(unlisted.contains("X-Key: a sandbox-stand-in-") && !unlisted.contains(SECRET));
    assert!(world.audit().contains(r#""action":"credential","host":"api.test"#));
}

#[test]
fn the_host_gets_no_raw_tunnel_and_must_prove_its_name() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let run = |script| unseen(&world, holding_key(&world, &origin, "", script).outcome());
    run("python3 -c 'import socket as s, sys; c = s.create_connection((\"api.test\", sys.argv[1]))\n\
        c.sendall(b\"\\0raw\\n\"); print(c.recv(12).decode())' ${URL##*:} | grep -q 400")
    .ok();
    run("curl -sS --cacert ca.pem $URL/hello").fails(60, "does not trust the authority");
    for refused in ["-X TRACE", "-H 'Host: other.test'"] {
        let script = format!(r#"curl -sS -H "Key: $KEY" {refused} $URL/hello"#);
        let output = holding_key(&world, &origin, "", &script).outcome().ok();
        assert!(output.contains("is blocked"), "{output}");
    }
    assert_eq!(origin.seen(), "");

    let stranger = World::needing(&[]).unwrap();
    let impostor = stranger.origin();
    let script = r#"curl -sS -H "Key: $KEY" $URL/hello"#;
    let output = holding_key(&world, &impostor, "", script).outcome().ok();
    assert!(output.contains("TLS: invalid peer certificate"), "{output}");
    assert_eq!(impostor.seen(), "connection\n");
}

#[test]
fn bodies_and_websockets_stream_through_ended_tls() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let script = r#"cp "$SSL_CERT_FILE" ca.pem
        python3 client.py chunks $URL/echo "Key: $KEY"
        python3 client.py websocket $URL/socket "Key: $KEY""#;
    assert_eq!(
        holding_key(&world, &origin, "", script).outcome().ok(),
        "200\none\ntwo\n101\nPING\n"
    );
    assert_eq!(origin.seen().matches(SECRET).count(), 2);
}

#[test]
fn a_body_may_end_with_its_connection() {
    let Some(world) = World::needing(&[]) else { return };
    let script = "curl -fsS $URL/unframed";
    assert_eq!(holding_key(&world, &world.origin(), "", script).outcome().ok(), "hello\n");
}

#[test]
fn a_companys_authority_counts_by_any_variable_unless_the_command_can_write_it() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let run = |file| {
        let mut command = holding_key(&world, &origin, "", "curl -sS $URL/hello");
        command.env_remove("SSL_CERT_FILE").env("NODE_EXTRA_CA_CERTS", file).outcome().ok()
    };
    assert_eq!(run(world.servers.join("ca.pem")), "hello\n");
    assert!(run(world.fixture.path("ca.pem")).contains("TLS: invalid peer certificate"));
}

#[test]
fn the_systems_authorities_are_read_first_wherever_the_command_could_write_them() {
    let Some(world) = World::needing(&["ip", "mount"]) else { return };
    let policy = world.policy("credentials = [{ env = 'KEY', hosts = ['api.test'] }]");
    let run = |bundle: &str, start: &str| {
        world.apart(&format!(
            "serve 127.0.0.1 443; mount -t tmpfs none /etc/ssl/certs
            cat {bundle} > /etc/ssl/certs/ca-certificates.crt
            KEY={SECRET} {start} -p {policy} -- curl -sS https://api.test/hello"
        ))
    };
    let (plain, writing) = ("$user sandbox run", "$user sandbox run --write /etc/ssl/certs");
    for start in [plain, writing] {
        assert_eq!(run("ca.pem", start).ok(), "hello\n");
    }
    // With no certificate in the file, it shows when that was read.
    assert!(run("client.py", plain).ok().contains("no certificate authority"));
    for start in [writing, "unshare --map-root-user sandbox run"] {
        run("client.py", start).fails(125, "no certificate authority");
    }
    for name in ["SSL_CERT_FILE", "SSL_CERT_DIR"] {
        run("ca.pem", &format!("{name}=/dev/null {plain}")).fails(125, "no certificate authority");
    }
    run("/dev/null", plain).fails(125, "no certificate authority");
}

#[test]
fn an_echo_of_the_key_does_not_reach_the_command() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let upgrade = "-H 'Connection: Upgrade' -H 'Upgrade: websocket'";
    let login = world.fixture.host(&format!("printf me:{SECRET} | base64 | cut -c6-20")).ok();
    for (way, flags) in [("whole", ""), ("dribbled", ""), ("compressed", ""), ("upgraded", upgrade)]
    {
        let get = format!(
            r#"curl -sSi --compressed -H "Key: $KEY" -u "me:$KEY" {flags} $URL/mirror?{way} || true"#
        );
        let direct = format!(
            "KEY={SECRET} URL=https://localhost:{}; export CURL_CA_BUNDLE=ca.pem; {get}",
            origin.port
        );
        let unconfined = world.fixture.host(&direct).ok();
        assert!(unconfined.contains(SECRET) && unconfined.contains(login.trim()), "{unconfined}");

        let output = unseen(&world, holding_key(&world, &origin, "", &get).outcome()).ok();
        let wanted = if way == "compressed" { "compressed its answer" } else { "Key: " };
        assert!(output.contains(wanted) && !output.contains(login.trim()), "{output}");
        assert!(origin.seen().contains("Accept-Encoding: identity"));
    }
}

#[test]
fn the_key_is_nowhere_inside() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    world.fixture.write("search.py", SEARCH);
    let reversed = String::from_iter(SECRET.chars().rev());
    let search = format!("python3 search.py {reversed} /proc/$PPID; true");
    let found = world
        .fixture
        .command("sh")
        .args(["-c", &search])
        .env("KEY", SECRET)
        .env("HOME", "/none")
        .outcome();
    assert!(found.ok().contains("/proc/"));

    // From a command, so that only the running supervisor can know which variable is a copy.
    let file = world.fixture.write("~/token", SECRET);
    let more = format!("command = ['cat', {file:?}]\n[env]\npass = ['COPY']");
    let script = format!(r#"curl -fsS -H "Key: $KEY" $URL/hello; {search}"#);
    let mut command = holding_key(&world, &origin, &more, &script);
    command.env_remove("KEY").env("COPY", format!("Bearer {SECRET}"));
    assert_eq!(unseen(&world, command.outcome()).ok(), "hello\n");
    assert!(origin.seen().contains(SECRET));
}

#[test]
fn a_masked_env_file_is_a_source() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let script = r#"get() { curl -fsS -H "Key: $1" $URL/hello; }
        get "$KEY"; get "$(sed -n 's/.*KEY="\(.*\)".*/\1/p' .env)"; cat .env"#;
    let run =
        || unseen(&world, holding_key(&world, &origin, "", script).env_remove("KEY").outcome());
    world
        .fixture
        .write(".env", format!("\u{feff}KEY=old\r\n\r\nexport KEY=\"{SECRET}\" # new\r\n"));
    run().ok();
    assert_eq!(origin.seen().matches(&format!("Key: {SECRET}\n")).count(), 2);

    std::fs::remove_file(world.fixture.path(".env")).unwrap();
    world.fixture.symlink(world.fixture.write("~/other/.env", format!("KEY={SECRET}")), ".env");
    run().fails(125, "needs $KEY, which is not set");
}

#[test]
fn a_command_is_run_outside_and_again_when_its_value_is_refused_or_old() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let counter = world.servers.join("counter");
    let source = format!("echo >> {0}; echo value-number-$(wc -l < {0})", counter.display());
    let script = r#"for path in hello hello refuse hello refuse hello; do curl -s -H "Key: $KEY" $URL/$path; done"#;
    let numbers = |more: &str| {
        let _ = std::fs::remove_file(&counter);
        let more = format!("command = ['sh', '-c', {source:?}]\n{more}");
        holding_key(&world, &origin, &more, script).env_remove("KEY").outcome().ok();
        origin
            .seen()
            .lines()
            .filter_map(|line| line.strip_prefix("Key: value-number-"))
            .collect::<String>()
    };
    assert!(numbers("").starts_with("11122"));
    assert_eq!(numbers("refresh = '1ns'"), "234567");

    let planted = world.fixture.write("bin/token", "#!/bin/sh\ntouch \"$0.ran\"; echo planted");
    world.fixture.host("chmod +x bin/token").ok();
    for (words, message) in [
        ("'token'".into(), "`token` is not installed"),
        (format!("'sh', {planted:?}"), "where the sandbox can write"),
        ("'sh', '-c', 'echo log in first >&2; exit 1'".into(), "`sh` failed: log in first"),
        ("'true'".into(), "printed nothing"),
        ("'yes'".into(), "more than 16 KiB"),
    ] {
        let mut command = holding_key(&world, &origin, &format!("command = [{words}]"), "true");
        let path = format!("{}:/usr/bin:/bin", world.fixture.path("bin").display());
        command.env_remove("KEY").env("PATH", path).outcome().fails(125, message);
    }
    assert!(!planted.with_extension("ran").exists());
}

#[test]
fn an_agents_key_stays_outside_unless_it_is_meant_for_another_server() {
    let Some(world) = World::needing(&[]) else { return };
    let key = format!("sk-ant-api03-{SECRET}");
    let inside = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = world.fixture.sandbox(&["run", "-p", "claude"]);
        command.args(flags).args([
            "--",
            "sh",
            "-c",
            "echo $ANTHROPIC_API_KEY,${CURL_CA_BUNDLE:+ended}",
        ]);
        command.envs(variables.iter().copied()).outcome().ok()
    };
    let set = [("ANTHROPIC_API_KEY", &*key)];
    let stand_in = inside(&[], &set);
    assert!(
        stand_in.starts_with("sk-ant-api03-sandbox-stand-in-") && stand_in.ends_with(",ended\n")
    );
    // The agent would ask again about a new one.
    assert_eq!(inside(&[], &set), stand_in);
    assert_eq!(inside(&[], &[]), ",\n");
    assert_eq!(inside(&["--env", "ANTHROPIC_API_KEY"], &set), format!("{key},\n"));
    assert_eq!(
        inside(&[], &[set[0], ("ANTHROPIC_BASE_URL", "https://api.test")]),
        format!("{key},\n")
    );
}
