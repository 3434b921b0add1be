//! Keeps git in the sandbox from committing a cover in place of the file beneath it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use sandbox_guard::pattern::Patterns;

use super::config::{Config, Setting};
use crate::lower::{HELD, OWN_DIRECTORY};
use crate::plan::{Guard, GuardKind, Planner};

/// Git tries each line on each file that it stages.
const MAX_PATHS: usize = 1000;
/// It exists only where there are mounts. Git passes over a missing file that it is to include.
pub const FILTERS: &str = "/dev/sandbox/gitconfig";
/// The name of git's trace, beside the copies of its configuration.
pub const GIT_LOG: &str = "trace";

impl Planner {
    /// Attributes that send the guarded files below `top` through the filter.
    pub(super) fn filter_guarded_files(&mut self, top: &Path, config: Option<&Config>) -> String {
        let mut lines: Vec<_> = self.holds.patterns.iter().map(|it| (it.clone(), "hold")).collect();
        let (mut paths, mut masked) = (Vec::new(), Vec::new());
        for (path, guard) in self.covers() {
            let Ok(name) = path.strip_prefix(top) else { continue };
            if guard.kind == GuardKind::Mask {
                masked.push(name.to_owned());
            } else if guard.kind != GuardKind::Hide && !name.starts_with(".git") {
                paths.push((Patterns::literal(name), "hold"));
            }
        }
        lines.extend(paths.into_iter().take(MAX_PATHS));
        for rules in self.guards.rules().iter().filter(|rules| rules.kind == GuardKind::Mask) {
            lines.extend(rules.patterns().map(|(text, _)| (text.to_owned(), "mask")));
        }
        lines.extend(masked.iter().map(|name| (Patterns::literal(name), "mask")));

        let script = Path::new(OWN_DIRECTORY).join("clean");
        let clean = format!("/bin/sh {} %f", script.display());
        let mut filters = format!(
            "[filter \"sandbox-hold\"]\n\tclean = {clean} hold\n\
             [filter \"sandbox-mask\"]\n\tclean = {clean} mask\n\tsmudge = cat\n\trequired = true\n"
        );
        let is_tracked =
            |path: &PathBuf| !path.starts_with(top.join(".git")) && self.staged(path).is_some();
        if self.covers().keys().take(MAX_PATHS).any(is_tracked) {
            // It tells us which files git could not replace.
            filters +=
                &format!("[trace2]\n\tnormalTarget = {HELD}/git/{GIT_LOG}\n\tnormalBrief = true\n");
        }
        // A project's own attributes beat ours, as for an encrypted `.env`. Its filter would stage the mask.
        let has_own_filter = |it: &Setting| {
            it.section == "filter" && it.key == "clean" && it.subsection.as_deref() != Some("lfs")
        };
        if config.is_some_and(|config| config.0.iter().any(has_own_filter)) {
            let tracked = masked.iter().map(|name| top.join(name));
            for path in Vec::from_iter(tracked.filter(|path| self.staged(path).is_some())) {
                if let Some(guard) = self.covers().get(&path).cloned() {
                    self.guard_existing(path, Guard { kind: GuardKind::Hide, ..guard });
                }
            }
        }
        self.mounted_files.insert(FILTERS.into(), filters.into());
        self.mounted_files.insert(script, include_bytes!("clean.sh").into());

        let mut attributes = String::new();
        for (pattern, kind) in lines {
            // The filter lets through what has no cover, so nothing need be taken back.
            if !pattern.starts_with('!') && !pattern.ends_with('/') {
                let mut quoted = pattern;
                if quoted.contains(['\\', '"', '\n']) {
                    quoted = quoted.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "?");
                }
                let _ = writeln!(attributes, "\"{quoted}\" filter=sandbox-{kind}");
            }
        }
        attributes
    }
}
