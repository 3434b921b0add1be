//! ssh refuses settings that are neither the user's nor root's, and in a user namespace root's
//! files appear as nobody's. So the command gets copies of those, which are its own.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Planner;
use super::planner::{MAX_SETTINGS, read_text};
use super::wildcards::{has_wildcard, matching_in};
use crate::Isolation;

/// ssh reads the first that exists, and does not ask who owns it.
const SYSTEM_FILES: [&str; 2] = ["/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"];
const MAX_FILES: usize = 64;

impl Planner {
    pub(super) fn copy_ssh_settings(&mut self) {
        if *self.isolation == Isolation::Basic || rustix::process::geteuid().is_root() {
            return;
        }
        // Each file, with the directory in which its relative paths start.
        let mut pending = Vec::new();
        let system = SYSTEM_FILES.iter().find_map(|it| read_text(it.as_ref(), MAX_SETTINGS).ok());
        self.add_included(&system.unwrap_or_default(), Path::new("/etc/ssh"), &mut pending);
        let (own, users) = (self.home.join(".ssh"), self.home.join(".ssh/config"));
        if self.shows(&users) || self.links.contains_key(&users) {
            pending.push((users, own));
        }
        for _ in 0..MAX_FILES {
            let Some((path, start)) = pending.pop() else { return };
            let Some(found) = self.resolve_trusted(&path) else { continue };
            let Some(file) = found.metadata.filter(|it| it.is_file()) else { continue };
            if !self.shows(&found.path) || self.cover_over(&found.path).is_some() {
                continue;
            }
            let Ok(text) = read_text(&found.path, MAX_SETTINGS) else { continue };
            self.add_included(&text, &start, &mut pending);
            // What ssh refuses outside, it goes on refusing.
            if file.uid() == 0 && file.mode() & 0o022 == 0 {
                self.files.insert(found.path, text.into());
            }
        }
    }

    fn add_included(&self, text: &str, start: &Path, pending: &mut Vec<(PathBuf, PathBuf)>) {
        for word in included(text) {
            let path = match word.strip_prefix("~/") {
                Some(rest) => self.home.join(rest),
                None => start.join(word),
            };
            pending.extend(matching(path).into_iter().map(|path| (path, start.into())));
        }
    }
}

/// The arguments of each `Include` line.
fn included(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for line in text.lines() {
        let Some((key, rest)) = line.trim_start().split_once([' ', '\t', '=']) else { continue };
        if !key.eq_ignore_ascii_case("include") {
            continue;
        }
        let mut rest = rest.trim_start_matches([' ', '\t', '=']);
        while !rest.is_empty() && !rest.starts_with('#') {
            let (word, after) = match rest.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
                None => rest.split_once([' ', '\t']).unwrap_or((rest, "")),
            };
            words.push(word);
            rest = after.trim_start();
        }
    }
    words
}

/// The paths that the wildcards in `pattern` stand for.
fn matching(pattern: PathBuf) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for part in &pattern {
        if has_wildcard(part) {
            paths = paths.iter().flat_map(|it| matching_in(it, part).unwrap_or_default()).collect();
        } else {
            paths.iter_mut().for_each(|path| path.push(part));
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    #[test]
    fn includes_are_read_as_ssh_reads_them() {
        let text = "# Include no\r\n  include = a \"b c\"\td # e\r\nIncludes f\nINCLUDE=g/*.conf";
        assert_eq!(super::included(text), ["a", "b c", "d", "g/*.conf"]);
    }
}
