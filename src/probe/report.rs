//! The scan's report, in sandbox-probe's format.

use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};

use super::config::Identity;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub finding_type: &'static str,
    pub task: &'static str,
    pub description: String,
    pub value: Value,
}

impl Finding {
    pub fn new(
        task: &'static str,
        finding_type: &'static str,
        description: impl Into<String>,
        value: Value,
    ) -> Self {
        Self { finding_type, task, description: description.into(), value }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    version: &'static str,
    timestamp: String,
    probe_binary: Value,
    metadata: Metadata<'a>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    findings: &'a [Finding],
}

#[derive(Serialize)]
pub struct Metadata<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub tags: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<&'a Identity>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub warnings: &'a [String],
}

impl<'a> Report<'a> {
    pub fn new(findings: &'a [Finding], metadata: Metadata<'a>) -> Self {
        let arch = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        Self {
            version: "1.0.0",
            timestamp: humantime::format_rfc3339(SystemTime::now()).to_string(),
            probe_binary: json!({
                "goVersion": "none", "os": "linux", "arch": arch,
                "binaryVersion": env!("CARGO_PKG_VERSION"),
                "commit": "unknown", "buildDate": "unknown",
            }),
            metadata,
            findings,
        }
    }
}
