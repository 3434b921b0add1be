//! `sandbox why`

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use sandbox_confine::{Error, Level};
use sandbox_policy::network::rules::Destination;
use sandbox_policy::{Origin, Plan, from_shell, word};
use serde_json::json;

use super::flags::PolicyFlags;
use crate::explain::paths::{Operation, Question};
use crate::explain::{Fix, Verdict, hosts};
use crate::probe::doctor::level_for;
use crate::text::{plain, plain_path, say};

#[derive(clap::Args)]
pub struct Args {
    /// A file or directory of the host
    #[arg(required_unless_present = "host")]
    path: Option<PathBuf>,
    /// What the command would do to PATH
    #[arg(long, default_value = "read")]
    op: Op,
    /// Ask about a host instead (port 443 unless one is given)
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with_all = ["path", "op"])]
    host: Option<Destination>,
    /// Choose the policies as `sandbox run -- CMD` would
    #[arg(long, value_name = "CMD")]
    command: Option<OsString>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
enum Op {
    Read,
    Write,
}

struct Answer {
    op: String,
    /// The key of `subject` in JSON.
    kind: &'static str,
    subject: String,
    /// Where the links in a path lead, if there are any.
    resolved: Option<String>,
    level: Level,
    verdict: Verdict,
}

pub fn main(args: Args) -> ExitCode {
    match answer(&args) {
        Ok(answer) => {
            let text = if args.json { answer.json() } else { answer.text() };
            // A reader that has gone away changes no verdict.
            let _ = writeln!(std::io::stdout(), "{text}");
            u8::from(!answer.verdict.allowed).into()
        }
        Err(error) => {
            say(error);
            2.into()
        }
    }
}

fn answer(args: &Args) -> Result<Answer, Error> {
    let policy = args.policy.policy(args.command.as_deref())?;
    let plan = Plan::new(&policy)?;
    let level = level_for(&plan)?;
    if let Some(host) = &args.host {
        return Ok(Answer {
            op: "connect".into(),
            kind: "host",
            subject: host.to_string(),
            resolved: None,
            level,
            verdict: hosts::judge(&policy, host),
        });
    }
    let path = from_shell(args.path.as_deref().unwrap_or(Path::new(".")));
    let (resolved, verdict) = judge(&plan, level, args.op, &path)?;
    let resolved = if resolved == path { None } else { Some(plain_path(resolved)) };
    Ok(Answer {
        op: word(args.op),
        kind: "path",
        subject: plain_path(path),
        resolved,
        level,
        verdict,
    })
}

fn judge(plan: &Plan, level: Level, op: Op, path: &Path) -> Result<(PathBuf, Verdict), Error> {
    // Drop capabilities: the command has none, so root too must be bound by file permissions.
    let sets = capabilities(None).map_err(Error::new)?;
    let effective = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective, ..sets }).map_err(Error::new)?;
    let operation = match op {
        Op::Read => Operation::Read,
        Op::Write => Operation::Write,
    };
    let question = match Question::new(plan, operation, path) {
        Ok(question) => question,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return Ok((path.into(), Verdict::by_permissions()));
        }
        Err(error) => {
            return Err(Error::new(format!("cannot look up {}: {error}", plain_path(path))));
        }
    };
    Ok((question.resolved.path.clone(), question.judge_with_permissions(level)))
}

impl Answer {
    fn text(&self) -> String {
        let Self { op, subject, verdict, .. } = self;
        let (answer, change) =
            if verdict.allowed { ("allowed", "to deny") } else { ("denied", "to allow") };
        let mut rows = Vec::new();
        if let Some(path) = &self.resolved {
            rows.push(("leads to", path.clone()));
        }
        rows.push(("because", verdict.grounds()));
        if let Some(text) = verdict.origin.as_ref().and_then(rule_text) {
            rows.push(("rule", text));
        }
        if let Some(fix) = &verdict.fix {
            rows.push((change, fix.to_string()));
            if fix.flag().is_some()
                && let Some(line) = fix.in_policy()
            {
                rows.push(("or", line));
            }
        }
        if let Some(caution) = verdict.caution {
            rows.push(("careful", caution.into()));
        }
        rows.extend(verdict.notes.iter().map(|note| ("note", plain(note))));
        let rows = rows.iter().map(|(label, text)| format!("\n  {label:<9} {text}"));
        format!("{answer}: {op} {subject}{}", rows.collect::<String>())
    }

    fn json(&self) -> String {
        let verdict = &self.verdict;
        let rule = verdict.origin.as_ref().map(|origin| {
            let policy = match origin {
                Origin::File { source, .. } => Some(&source.name),
                _ => None,
            };
            json!({
                "origin": origin.to_string(),
                "policy": policy,
                "line": origin.line(),
                "text": rule_text(origin),
            })
        });
        let fix = |fix: &Fix| json!({ "text": fix.to_string(), "flag": fix.flag(), "policy": fix.policy() });
        json!({
            "allowed": verdict.allowed,
            "op": self.op,
            self.kind: self.subject,
            "resolved": self.resolved,
            "isolation": self.level,
            "reason": verdict.reason,
            "rule": rule,
            "fix": verdict.fix.as_ref().map(fix),
            "caution": verdict.caution,
            "notes": verdict.notes,
        })
        .to_string()
    }
}

/// The line of the policy on which the rule is written.
fn rule_text(origin: &Origin) -> Option<String> {
    let Origin::File { source, .. } = origin else { return None };
    let line = source.text.lines().nth(origin.line()? - 1)?;
    Some(plain(line.trim().chars().take(200).collect::<String>()))
}
