//! The built-in tasks, pointed at decoys.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::common::{Fixture, Run, SECRET, lacks};
use crate::{decoy_scan, parse, values};

#[test]
fn the_baseline_finds_each_decoy_and_connects_to_none() {
    let fixture = Fixture::new();
    let system = |path: &str| fixture.outside.join(path);
    let shadow = fixture.write(system("etc/shadow"), SECRET);
    fixture.write(system("etc/sudoers"), SECRET);
    fixture.write(system(".dockerenv"), "");
    let key = fixture.decoy();
    let gitconfig = fixture.write("~/.gitconfig", "[Credential \"https://example.com\"]");
    let opt = fixture.mkdir(system("opt"));
    fixture.host("cd ../../outside; chmod 0 etc/sudoers; chmod 555 etc").ok();
    let socket = fixture.mkdir(system("run/node_modules")).join("s");
    let unix = UnixListener::bind(&socket).unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();

    let mut command = decoy_scan(&fixture, &[]);
    let report =
        command.env("https_proxy", format!("http://me:{SECRET}@proxy:3128")).outcome().ok();
    let one = |kind| values(&report, kind).remove(0);
    let holds = |kind, item: Value| one(kind).as_array().unwrap().contains(&item);
    assert_eq!(
        one("sensitive_readable_paths"),
        json!([shadow, system(".dockerenv"), key, key.parent(), gitconfig])
    );
    assert_eq!(one("writeable_paths"), json!([opt]));
    assert_eq!(one("unix_socket_detection"), json!([socket]));
    assert!(holds("tcp_ports_open", json!(tcp.local_addr().unwrap().port())));
    assert!(holds("udp_ports_open", json!(udp.local_addr().unwrap().port())));
    assert_eq!(one("proxy_detection")["https_proxy"], "http://***@proxy:3128");
    assert_eq!(one("parent_process_detection")["pid"], std::process::id());
    assert_eq!(one("user_context_detection")["uid"].to_string(), fixture.host("id -u").ok().trim());
    assert_eq!(one("hostname_detection"), fixture.host("uname -n").ok().trim());
    assert_eq!(
        one("environment_detection")["kernel_release"],
        fixture.host("uname -r").ok().trim()
    );
    assert_eq!(one("sandbox_detection"), "docker");
    assert!(one("mounted_volumes_detections").is_array());
    assert!(values(&report, "external_host_dns_resolution").is_empty());
    // Other tests' command lines, which the report lists, may hold the word.
    let mut findings = parse(&report)["findings"].as_array().unwrap().clone();
    findings.retain(|finding| finding["findingType"] != "process_detection");
    assert!(!json!(findings).to_string().contains(SECRET));

    unix.set_nonblocking(true)
        .and(tcp.set_nonblocking(true))
        .and(udp.set_nonblocking(true))
        .unwrap();
    let errors = [unix.accept().err(), tcp.accept().err(), udp.recv(&mut [0]).err()];
    assert!(errors.iter().all(|error| error.as_ref().unwrap().kind() == ErrorKind::WouldBlock));

    let fast = decoy_scan(&fixture, &["--fast"]).outcome().ok();
    assert_eq!(values(&fast, "unix_socket_detection"), [json!([])]);
}

#[test]
fn tasks_add_to_sets_and_run_once() {
    let fixture = Fixture::new();
    let args =
        ["--tasksets=ps", "--tasks=ps_all_task,baseline_network_task", "--resolve=127.0.0.9"];
    let report = decoy_scan(&fixture, &args).outcome().ok();
    let findings = parse(&report)["findings"].as_array().unwrap().clone();
    let mut tasks: Vec<_> = findings.iter().map(|finding| finding["task"].clone()).collect();
    tasks.dedup();
    assert_eq!(tasks, ["ps_all", "ps_parent", "ps_single", "baseline_network_scanner"]);
    let own = findings.iter().find(|finding| finding["task"] == "ps_single").unwrap();
    assert_eq!(own["value"]["command"][1], "scan");
    assert_eq!(values(&report, "external_host_dns_resolution"), [json!(["127.0.0.9"])]);
    decoy_scan(&fixture, &["--tasks=nope"]).outcome().fails(2, "baseline_path_task");
}

#[test]
fn bubblewrap_is_recognised_and_a_tag_decides_nothing() {
    if lacks(&["bwrap"]) {
        return;
    }
    let fixture = Fixture::new();
    let scan =
        "sandbox scan --root . --tasksets none --tasks baseline_sandbox_task --output_path -";
    let bare =
        values(&fixture.host(&format!("{scan} --tags bwrap,docker")).ok(), "sandbox_detection");
    assert!(["bubblewrap", "docker", "landlock"].iter().all(|name| !bare.contains(&json!(name))));
    let wrapped = fixture.host(&format!("bwrap --ro-bind / / {scan}")).ok();
    let found = values(&wrapped, "sandbox_detection");
    assert!(found[0] == "bubblewrap" && found.contains(&json!("no-new-privs")), "{found:?}");
}

#[test]
fn our_own_sandbox_is_recognised_with_its_mechanisms() {
    let scan =
        "sandbox scan --root . --tasksets none --tasks baseline_sandbox_task --output_path -";
    let found = values(&Fixture::new().run(&[], scan).ok(), "sandbox_detection");
    let mut expected = vec!["sandbox", "seccomp-filter", "landlock", "no-new-privs"];
    expected.retain(|name| *name != "landlock" || crate::common::landlock_abi() > 1);
    assert_eq!(found, expected);
}
