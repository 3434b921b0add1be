//! Denials that name no file or host, and commands that trace.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Stdio;

use crate::common::{Fixture, Outcome, SECRET, lacks};

fn explain(fixture: &Fixture, policy: &str, script: &str) -> Outcome {
    fixture.run(&["--explain", "-p", &fixture.policy(policy)], script)
}

#[track_caller]
fn says(outcome: &Outcome, wanted: &[&str]) {
    for text in wanted {
        assert!(outcome.stderr.contains(text), "{text}: {outcome:#?}");
    }
}

#[test]
fn a_leak_check_works_under_the_tracer_and_its_denial_is_seen() {
    if lacks(&["cc", "setarch"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("app.c", "int main(void) { return 0; }");
    fixture.host("cc -fsanitize=address app.c -o app && setarch -R ./app").ok();
    let allowed = explain(&fixture, "syscalls.allow = ['ptrace']", "setarch -R ./app");
    says(&allowed, &["the command traced processes itself (app)"]);
    allowed.ok();
    let denied = explain(&fixture, "syscalls.deny = ['ptrace']", "setarch -R ./app").denied();
    says(&denied, &["app: call ptrace", "it is in syscalls.deny"]);
}

#[test]
fn a_debugger_works_under_the_tracer_and_what_is_not_seen_is_admitted() {
    if lacks(&["strace"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("~/notes", SECRET);
    let outcome = explain(&fixture, "", "strace -f -e trace=write echo traced; cat ~/notes");
    says(&outcome, &["write(1, \"traced", "only one tracer", "cat: read "]);
}

#[test]
fn a_host_process_and_an_abstract_socket_are_named() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut decoy = fixture.command("cat").stdin(Stdio::piped()).spawn().unwrap();
    let name = fixture.root.display().to_string();
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap());
    let connect = format!("import socket; socket.socket(socket.AF_UNIX).connect(\"\\0{name}\")");
    let script = format!("kill -0 {} || python3 -c '{connect}'", decoy.id());
    fixture.host(&script.replace("||", "&&")).ok();
    let outcome = explain(&fixture, "", &script).denied();
    says(&outcome, &[&format!("call kill on process {}", decoy.id()), &format!("@{name}")]);
    drop(decoy.stdin.take());
    decoy.wait().unwrap();
    says(&explain(&fixture, "", "true & wait $!; kill -0 $!"), &["no path, host or system call"]);
}

#[test]
fn a_change_through_a_descriptor_a_new_socket_and_a_write_in_proc_are_seen() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let file = fixture.write(fixture.outside.join("file"), "").display().to_string();
    let policy = format!("filesystem.read = [{:?}]\nsyscalls.deny = ['ptrace']", fixture.outside);
    let socket = format!("{file}.socket");
    for (code, wanted) in [
        (format!("os.fchmod(os.open({file:?}, 0), 0o600)"), format!("write {file}")),
        (format!("socket.socket(socket.AF_UNIX).bind({socket:?})"), format!("create {socket}")),
        ("open(\"/proc/self/comm\", \"w\")".into(), "/proc is read-only".into()),
    ] {
        let script = format!("python3 -c 'import os, socket; {code}'");
        says(&explain(&fixture, &policy, &script).denied(), &[&wanted]);
        fixture.host(&script).ok();
    }
}

#[test]
fn a_datagram_is_seen() {
    if lacks(&["ip", "python3", "setpriv", "unshare"]) {
        return;
    }
    let fixture = Fixture::new();
    let send = "import socket\nsocket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('10.1.2.3', 9))";
    fixture.write("send.py", send);
    // The address is the test's own, in a network of its own.
    let script = "unshare -cn --keep-caps sh -ec 'ip link set lo up; ip address add 10.1.2.3 dev lo
        python3 send.py
        setpriv --ambient-caps=-all --inh-caps=-all sandbox run --explain -- python3 send.py'";
    says(&fixture.host(script).denied(), &["send UDP to 10.1.2.3:9"]);
}

#[test]
fn a_limit_that_is_reached_is_named() {
    if lacks(&["python3"]) {
        return;
    }
    let fixture = Fixture::new();
    for (limit, code) in [
        ("open_files = 40", "[open(\"/dev/null\") for _ in range(50)]"),
        ("file_size = '1KiB'", "open(\"large\", \"wb\", 0).truncate(9999)"),
    ] {
        let script = format!("python3 -c '{code}'");
        let outcome = explain(&fixture, &format!("[limits]\n{limit}"), &script).denied();
        says(&outcome, &[&format!("past limits.{}", limit.split(' ').next().unwrap())]);
        fixture.host(&script).ok();
    }
}
