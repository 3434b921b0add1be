//! docs/security.md, `sandbox doctor`, `sandbox test` and the status file say the same.

use std::collections::BTreeSet;

use sandbox_policy::guarantee::Guarantee;
use serde_json::Value;

use crate::common::{Fixture, Run};
use crate::{available, gaps};

/// The columns of the manual's table, each with its level and the ABIs at which behaviour changes.
const COLUMNS: [(&str, &str, &[u32]); 4] = [
    ("`full`, ABI 1", "full", &[1]),
    ("`full`, ABI 2–8", "full", &[2, 3, 4, 6, 8]),
    ("`full`, ABI 9+", "full", &[9, 10]),
    ("`basic`, ABI 3+", "basic", &[3, 4, 6, 8, 9, 10]),
];

/// The guarantees for which the manual has `word` under `heading`.
fn manual(heading: &str, word: &str) -> BTreeSet<String> {
    let text = include_str!("../../docs/security.md").split("## What holds where").nth(1).unwrap();
    let lines = text.lines().skip_while(|it| !it.starts_with('|')).take_while(|it| !it.is_empty());
    let rows: Vec<Vec<_>> = lines.map(|line| line.split('|').map(str::trim).collect()).collect();
    assert_eq!(rows[0].len(), COLUMNS.len() + 3);
    let column = rows[0].iter().position(|it| *it == heading).unwrap();
    rows.iter().filter(|row| row[column] == word).map(|row| row[1].replace('`', "")).collect()
}

/// The `name` of each of `items` whose `key` is `value`.
fn those(items: &Value, name: &str, key: &str, value: impl Into<Value>) -> BTreeSet<String> {
    let value = value.into();
    let chosen = items.as_array().unwrap().iter().filter(|it| it[key] == value);
    chosen.map(|it| it[name].as_str().unwrap().into()).collect()
}

#[test]
fn the_manual_doctor_test_and_run_agree_at_every_level_and_abi() {
    let fixture = Fixture::new();
    // On a small machine the default is no tighter than the kernel's own, and cannot be tested.
    let policy = fixture.policy("limits.processes = 500");
    let tight = ["--json", "-p", &policy];
    for (heading, level, abis) in COLUMNS {
        let (holding, open) = (manual(heading, "yes"), manual(heading, "no"));
        assert_eq!(&holding | &open, Guarantee::ALL.map(Guarantee::name).into(), "{heading}");
        for abi in available(abis) {
            let output = |verb, rest: &[&str]| {
                let mut command = fixture.sandbox(&[verb, "--isolation", level]);
                command.args(rest).env("SANDBOX_LANDLOCK_ABI", abi.to_string());
                command.outcome().ok()
            };
            let report = |verb, rest| serde_json::from_str::<Value>(&output(verb, rest)).unwrap();
            let context = format!("{level} at ABI {abi}");
            let doctor = &report("doctor", &["--json"])["guarantees"];
            assert_eq!(those(doctor, "name", "holds", true), holding, "{context}");
            assert_eq!(those(doctor, "name", "fix", Value::Null), holding, "{context}");
            let checks = &report("test", &tight)["checks"];
            assert_eq!(those(checks, "group", "result", "gap"), open, "{context}");
            assert!(those(checks, "group", "result", "pass").is_superset(&holding), "{context}");
            output("run", &["--status-file", "status", "true"]);
            let status = fixture.json("status");
            assert_eq!(BTreeSet::from_iter(gaps(&status).into_iter().map(String::from)), open);
        }
    }
}
