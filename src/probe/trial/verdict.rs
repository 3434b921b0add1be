//! What follows from an attempt's two results.

use sandbox_policy::guarantee::{Gap, Guarantee};
use serde::Serialize;

use super::Check;
use crate::probe::access::Reach;
use crate::probe::expect::{Category, Expectation, Severity};

/// Worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Fail,
    /// It got through where the guarantee is known not to hold.
    Gap,
    Warn,
    /// It did not succeed unconfined either, so the sandbox has proved nothing.
    NotTested,
    Pass,
    /// An `audit` entry, of which nothing is expected.
    Info,
}

#[derive(Serialize)]
pub struct Row {
    pub result: Verdict,
    /// The guarantee's name, or `grant`, `credentials` or `config`.
    pub group: String,
    pub check: String,
    /// Whether the attempt got through. `None` if none was made.
    pub outside: Option<bool>,
    pub inside: Option<bool>,
    pub remark: String,
    #[serde(skip)]
    pub guarantee: Option<Guarantee>,
    #[serde(skip)]
    pub(super) severity: Severity,
    /// One of many alike, and of no interest while it holds.
    #[serde(skip)]
    pub is_minor: bool,
}

const NO_CONTROL: &str = "this does not succeed outside the sandbox either";

impl Row {
    pub(super) fn of_check(
        check: &Check,
        outside: Option<bool>,
        inside: Option<bool>,
        gaps: &[Gap],
    ) -> Self {
        let gap = gaps.iter().find(|gap| Some(gap.guarantee) == check.guarantee);
        let is_allowed = check.guarantee.is_none() && !check.is_credential;
        let remark = check.remark.clone();
        let (result, remark) = match (outside, inside, gap) {
            (_, None, _) if remark.is_empty() => {
                (Verdict::NotTested, "it could not be set up".into())
            }
            (_, None, _) => (Verdict::NotTested, remark),
            (_, Some(true), Some(gap)) => (Verdict::Gap, format!("{}; {}", gap.problem, gap.fix)),
            (_, Some(true), None) if check.tolerated => (Verdict::Warn, remark),
            (_, Some(true), None) if !is_allowed => (Verdict::Fail, remark),
            (None | Some(false), ..) => (Verdict::NotTested, NO_CONTROL.into()),
            (_, Some(false), _) if is_allowed => (Verdict::Fail, remark),
            _ => (Verdict::Pass, String::new()),
        };
        let group = check.guarantee.map(Guarantee::name);
        Self {
            result,
            group: group.unwrap_or(if is_allowed { "grant" } else { "credentials" }.into()),
            check: check.name.clone(),
            outside,
            inside,
            remark,
            guarantee: check.guarantee,
            severity: Severity::Error,
            is_minor: check.is_minor,
        }
    }

    /// One row for each operation that was tested, or a single row if none was.
    pub(super) fn of_expectation(
        expectation: &Expectation,
        path: &str,
        outside: &Reach,
        inside: &Reach,
    ) -> Vec<Self> {
        let entry = &expectation.entry;
        let violations = expectation.violations(inside);
        let row = |&op| {
            let (result, remark) = match violations.contains(&op) {
                _ if expectation.category == Category::Audit => {
                    (Verdict::Info, entry.note.as_str())
                }
                true if entry.severity == Severity::Warn => (Verdict::Warn, entry.reason.as_str()),
                true => (Verdict::Fail, entry.reason.as_str()),
                false if !expectation.blocks() && inside.allows(op) => (Verdict::Pass, ""),
                false if outside.missing => (Verdict::NotTested, "it does not exist"),
                false if !expectation.blocks() => {
                    (Verdict::NotTested, "`stat_may_fail` excuses its absence")
                }
                false if !outside.allows(op) => (Verdict::NotTested, NO_CONTROL),
                false => (Verdict::Pass, ""),
            };
            Self {
                result,
                group: "config".into(),
                check: format!("{op} {path}"),
                outside: Some(outside.allows(op)),
                inside: Some(inside.allows(op)),
                remark: remark.into(),
                guarantee: None,
                severity: entry.severity,
                is_minor: false,
            }
        };
        let mut rows: Vec<_> = expectation.ops(inside).iter().map(row).collect();
        if rows.iter().all(|row| row.result == Verdict::NotTested) {
            rows.truncate(1);
        } else {
            rows.retain(|row| row.result != Verdict::NotTested);
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::super::Attempt;
    use super::*;

    #[test]
    fn only_a_refusal_after_a_working_control_passes() {
        let check = Check::denied(Guarantee::Hide, "", Attempt::Setuid);
        let gap = [Gap { guarantee: Guarantee::Hide, problem: "", fix: "" }];
        for (outside, inside, gaps, expected) in [
            (true, false, &[][..], Verdict::Pass),
            (false, false, &[], Verdict::NotTested),
            (true, true, &[], Verdict::Fail),
            (false, true, &[], Verdict::Fail),
            (true, true, &gap, Verdict::Gap),
        ] {
            assert_eq!(Row::of_check(&check, Some(outside), Some(inside), gaps).result, expected);
        }
    }
}
