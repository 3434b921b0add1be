//! A trial as JUnit XML.

use std::fmt::Write;

use sandbox_policy::word;

use super::{Trial, Verdict};
use crate::text::plain;

/// Whatever neither passed nor failed is skipped, so that no gap looks like a pass.
pub fn render(trial: &Trial) -> String {
    let rows: Vec<_> = trial.rows.iter().filter(|row| row.result != Verdict::Info).collect();
    let tests = rows.len();
    let failures = trial.count(Verdict::Fail);
    let skipped = tests - failures - trial.count(Verdict::Pass);
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"sandbox test\" tests=\"{tests}\" failures=\"{failures}\" errors=\"0\" skipped=\"{skipped}\">\n"
    );
    for row in rows {
        let message =
            escape(format!("{}: {}", word(row.result), row.remark).trim_end_matches(": "));
        let body = match row.result {
            Verdict::Pass => String::new(),
            Verdict::Fail => format!("<failure message=\"{message}\"/>"),
            _ => format!("<skipped message=\"{message}\"/>"),
        };
        let (group, name) = (&row.group, escape(&row.check));
        let _ =
            writeln!(xml, "  <testcase classname=\"{group}\" name=\"{name}\">{body}</testcase>");
    }
    xml + "</testsuite>\n</testsuites>\n"
}

fn escape(text: &str) -> String {
    let text = plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
