//! `sandbox doctor` finds what is so, and `sandbox test` bears it out.

use serde_json::Value;

use crate::common::{Fixture, Run, lacks, landlock_abi};
use crate::parse;
use crate::trial::Report;

fn feature<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["features"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

#[test]
fn this_machine_has_what_the_other_tests_rely_on() {
    let fixture = Fixture::new();
    let report = parse(&fixture.sandbox(&["doctor", "--json"]).outcome().ok());
    assert_eq!(report["landlock_abi"], landlock_abi());
    assert_eq!(feature(&report, "landlock")["available"], landlock_abi() > 1);
    for name in ["user-namespaces", "seccomp", "overlayfs", "full-isolation"] {
        assert_eq!(feature(&report, name)["available"], true, "{name}");
    }
    let table = fixture.sandbox(&["doctor"]).outcome().ok();
    assert!(table.contains(&format!("ABI {}", landlock_abi())) && !table.contains('\x1b'));
}

#[test]
fn a_missing_feature_comes_with_its_fix() {
    if lacks(&["bwrap"]) {
        return;
    }
    let fixture = Fixture::new();
    let report = Report::of(fixture.sandbox(&["doctor"]).env("SANDBOX_LANDLOCK_ABI", "0"));
    assert!(report.status == 1 && report.json["isolation"].is_null());
    assert!(feature(&report.json, "landlock")["fix"].as_str().unwrap().contains("lsm="));

    let mut confined = fixture.command("bwrap");
    confined.args(["--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]);
    let report = Report::of(confined.args(["sandbox", "doctor", "--isolation=full"]));
    assert_eq!(report.status, 1);
    for name in ["user-namespaces", "overlayfs", "full-isolation"] {
        let feature = feature(&report.json, name);
        assert!(feature["available"] == false && feature["fix"].is_string(), "{feature}");
    }
}

#[test]
fn the_apparmor_profile_names_this_program_alone() {
    let fixture = Fixture::new();
    let profile = fixture.sandbox(&["doctor", "--apparmor"]).outcome().ok();
    assert!(profile.contains(&format!("{:?} flags=(unconfined)", fixture.binary)));
    let starred = fixture.install(&fixture.binary, "s*");
    fixture.command(starred).args(["doctor", "--apparmor"]).outcome().fails(2, "pattern");
}

#[test]
fn the_manual_has_a_row_for_every_guarantee() {
    let manual = include_str!("../../docs/test.md");
    for name in sandbox_policy::guarantee::Guarantee::ALL.map(|guarantee| guarantee.name()) {
        assert!(manual.contains(&format!("\n| `{name}` | ")), "{name}");
    }
}
