//! Hosts in `network.quiet` are refused without a word.

use crate::common::Run;
use crate::world::World;

#[test]
fn a_quiet_host_is_refused_and_only_the_audit_log_says_so() {
    let Some(world) = World::needing(&[]) else { return };
    let origin = world.origin();
    let port = origin.port;
    let quiet = format!(r#"quiet = ["api.test:{port}", "*.wild.test:{port}", "localhost:{port}"]"#);
    let network = format!("{quiet}\nallow = [\"api.test:{port}\"]");
    let get = |host| format!("curl -fs http://{host}:{port}/hello");
    assert_eq!(world.run(&network, &get("api.test")).ok(), "hello\n");
    origin.seen();

    let (wild, local) = (get("a.wild.test"), get("localhost"));
    let script = format!("{wild} || {wild} --noproxy '*' || {local}");
    assert_eq!(world.run(&network, &script).denied().stderr, "");
    assert_eq!(origin.seen(), "");
    assert_eq!(world.audit().matches("\"host\":\"a.wild.test").count(), 2, "{}", world.audit());

    let (policy, script) = (world.policy(&network), format!("{script} || {}", get("other.test")));
    for words in [&["run"][..], &["run", "--explain"], &["learn"]] {
        let mut command = world.fixture.sandbox(words);
        world.fixture.write("get.sh", &script);
        let outcome = command.args(["-p", &policy, "--", "sh", "get.sh"]).outcome();
        let said = outcome.stdout + &outcome.stderr;
        assert!(said.contains("other.test"), "{said}");
        assert!(!said.contains("wild.test") && !said.contains("localhost"), "{said}");
    }
}
