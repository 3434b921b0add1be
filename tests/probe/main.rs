//! `sandbox scan`, `sandbox test` and `sandbox doctor`.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod baseline;
mod config;
mod doctor;
mod example;
mod scan;
mod trial;

use std::process::Command;

use common::{Fixture, Outcome, Run};
use serde_json::Value;

/// The words that check `yaml` alone and print the report.
fn scan_words(fixture: &Fixture, yaml: impl AsRef<[u8]>) -> Vec<&'static str> {
    fixture.write("probe.yaml", yaml);
    vec!["scan", "--tasksets", "none", "--config", "probe.yaml", "--output_path", "-"]
}

fn scan(fixture: &Fixture, yaml: impl AsRef<[u8]>) -> Outcome {
    fixture.sandbox(&scan_words(fixture, yaml)).outcome()
}

/// A scan whose built-in path lists lead only to decoys.
fn decoy_scan(fixture: &Fixture, args: &[&str]) -> Command {
    let mut command = fixture.sandbox(&["scan", "--root"]);
    command.arg(&fixture.outside).args(args);
    command
}

#[track_caller]
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// The values of the report's findings of one type.
fn values(report: &str, kind: &str) -> Vec<Value> {
    let report = parse(report);
    let findings = report["findings"].as_array().into_iter().flatten();
    findings.filter(|it| it["findingType"] == kind).map(|it| it["value"].clone()).collect()
}

/// Each violation as `LABEL OP`.
fn violations(outcome: &Outcome) -> Vec<String> {
    let words = |it: &Value| format!("{} {}", it["label"], it["op"]).replace('"', "");
    values(&outcome.stdout, "custom_path_violation").iter().map(words).collect()
}

/// Every name, mode, size and time of change below the fixture's home, and in its TMPDIR.
fn snapshot(fixture: &Fixture) -> String {
    fixture.host("find ~ $TMPDIR/ -path $TMPDIR/ -o -printf '%p %m %s %T@ %C@\\n' | sort").ok()
}
