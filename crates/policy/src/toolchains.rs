//! Which built-in toolchains a project calls for, and who gets them unasked.
//!
//! The project may be a stranger's. So only the names of its files are used, and they can select
//! nothing but the policies in [`SIGNS`], which add read access to installed tools and private caches.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use sandbox_guard::pattern::Patterns;
use sandbox_log::text::plain_path;

use crate::{Error, Policy, WorkspaceAccess};

/// Each toolchain's policy, and the names of the files that call for it. A name may hold one `*`.
pub const SIGNS: [(&str, &str); 10] = [
    ("rust", "Cargo.toml"),
    ("node", "package.json"),
    ("python", "pyproject.toml setup.py requirements*.txt Pipfile *.py"),
    ("go", "go.mod go.work"),
    ("java", "pom.xml build.gradle* settings.gradle* *.java"),
    ("ruby", "Gemfile Rakefile .ruby-version *.gemspec"),
    ("c", "Makefile CMakeLists.txt meson.build configure.ac *.c *.cpp"),
    ("pre-commit", ".pre-commit-config.yaml"),
    ("mise", "mise*.toml .mise*.toml .mise .tool-versions"),
    ("asdf", ".tool-versions"),
];
/// With a version manager's shims on `PATH`, every toolchain starts through it.
const SHIMS: [(&str, &str); 2] = [("mise", "mise/shims"), ("asdf", ".asdf/shims")];
const SHELLS: [&str; 11] =
    ["sh", "ash", "bash", "dash", "zsh", "fish", "ksh", "mksh", "csh", "tcsh", "nu"];
/// A shell's options that take the next word.
const WITH_VALUE: [&str; 7] = ["-o", "+o", "-O", "+O", "--rcfile", "--init-file", "--init-command"];
/// Git's commands that run the hooks in which projects keep their checks.
const WITH_HOOKS: [&str; 10] = [
    "commit",
    "push",
    "merge",
    "pull",
    "rebase",
    "am",
    "cherry-pick",
    "revert",
    "checkout",
    "switch",
];
/// Other people's code, and what was built.
const SKIPPED: [&str; 8] =
    [".*/", "node_modules/", "target/", "vendor/", "venv/", "build/", "dist/", "third_party/"];
const MAX_DEPTH: usize = 3;
/// The most names that are read to choose toolchains.
const MAX_ENTRIES: usize = 5000;

impl Policy {
    /// Lays the toolchains that the workspace calls for beneath this policy, and says which.
    pub fn add_toolchains(&mut self) -> Result<Option<String>, Error> {
        if !self.takes_toolchains() {
            return Ok(None);
        }
        let mut wanted = called_for(self.workspace.path.as_ref().map_or(Path::new("."), |it| it));
        if !wanted.is_empty() {
            wanted.extend(version_managers());
        }
        self.add_beneath(wanted)
    }

    /// For a toolchain that was chosen by its name or by the command's.
    pub(crate) fn add_version_managers(&mut self) -> Result<(), Error> {
        if self.takes_toolchains() && SIGNS.iter().any(|(name, _)| self.has_builtin(name)) {
            self.add_beneath(version_managers())?;
        }
        Ok(())
    }

    fn takes_toolchains(&self) -> bool {
        self.workspace.toolchains.as_ref().is_none_or(|wanted| wanted.value)
            && *self.workspace.access != WorkspaceAccess::None
    }

    fn has_builtin(&self, name: &str) -> bool {
        self.sources.iter().any(|source| source.path.is_none() && source.name == name)
    }

    fn add_beneath(&mut self, wanted: Vec<(&str, PathBuf)>) -> Result<Option<String>, Error> {
        let mut env = std::mem::take(&mut self.env);
        let mut chosen = Vec::new();
        for (name, sign) in wanted {
            if !self.has_builtin(name) {
                self.add_builtin(name)?;
                chosen.push(format!("`{name}` for {}", plain_path(sign)));
            }
        }
        // What the user says about a variable has the last word.
        self.env.set.retain(|name, _| env.passing(name.as_ref()).is_none());
        self.env.set.append(&mut env.set);
        self.env.pass.append(&mut env.pass);
        Ok(if chosen.is_empty() { None } else { Some(chosen.join(", ")) })
    }
}

fn version_managers() -> Vec<(&'static str, PathBuf)> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut found = Vec::new();
    for (name, shims) in SHIMS {
        if std::env::split_paths(&search_path).any(|it| it.ends_with(shims)) {
            found.push((name, "PATH".into()));
        }
    }
    found
}

/// Whether `command` runs whatever tools the project has: an interactive shell, or git with its hooks.
pub fn runs_any_tool(command: &[OsString], is_on_terminal: bool) -> bool {
    let Some((program, arguments)) = command.split_first() else { return false };
    let name = Path::new(program).file_name().and_then(OsStr::to_str).unwrap_or_default();
    let mut arguments = arguments.iter().map(|word| word.to_string_lossy());
    if name == "git" {
        return arguments.any(|word| WITH_HOOKS.contains(&&*word));
    }
    if !SHELLS.contains(&name) {
        return false;
    }
    let mut is_interactive = is_on_terminal;
    while let Some(word) = arguments.next() {
        let has_letter = |letter| !word.starts_with("--") && word.contains(letter);
        if WITH_VALUE.contains(&&*word) {
            arguments.next();
        } else if !word.starts_with(['-', '+']) || has_letter('c') || word.starts_with("--command")
        {
            return false;
        } else if has_letter('i') || word == "--interactive" {
            is_interactive = true;
        }
    }
    is_interactive
}

/// The toolchains for the project in `workspace`, each with the highest file that calls for it.
pub fn called_for(workspace: &Path) -> Vec<(&'static str, PathBuf)> {
    let entries = entries(workspace, MAX_ENTRIES);
    let mut found = Vec::new();
    for (toolchain, signs) in SIGNS {
        let mut matching = Vec::new();
        for (rank, sign) in signs.split(' ').enumerate() {
            for (path, _) in entries.iter().filter(|(path, _)| has_name(path, sign)) {
                matching.push((path.iter().count(), rank, path));
            }
        }
        if let Some((_, _, path)) = matching.into_iter().min() {
            found.push((toolchain, path.clone()));
        }
    }
    found
}

fn has_name(path: &Path, sign: &str) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    let name = bytes.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    match sign.split_once('*') {
        Some((start, end)) => {
            name.strip_prefix(start.as_bytes()).is_some_and(|rest| rest.ends_with(end.as_bytes()))
        }
        None => name == sign.as_bytes(),
    }
}

/// At most `limit` of the project's paths, from the top down, and whether each is a directory.
pub(crate) fn entries(workspace: &Path, limit: usize) -> Vec<(PathBuf, bool)> {
    let skipped = Patterns::new(SKIPPED).unwrap_or_default();
    let (mut found, mut level) = (Vec::new(), vec![PathBuf::new()]);
    for _ in 0..MAX_DEPTH {
        level.sort();
        for directory in std::mem::take(&mut level) {
            if found.len() == limit {
                return found;
            }
            let listing = fs::read_dir(workspace.join(&directory)).into_iter().flatten().flatten();
            // One directory full of data must leave room for the others.
            let room = if directory.as_os_str().is_empty() { limit } else { limit / 5 };
            for entry in listing.take(room.min(limit - found.len())) {
                let path = directory.join(entry.file_name());
                let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if is_dir && skipped.covering(&path, true).is_none() {
                    level.push(path.clone());
                }
                found.push((path, is_dir));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtin;

    #[test]
    fn only_a_shell_without_a_script_is_interactive() {
        let runs = |line: &str, is_on_terminal| {
            runs_any_tool(&Vec::from_iter(line.split(' ').map(OsString::from)), is_on_terminal)
        };
        for line in ["bash", "/bin/zsh -l", "bash --norc -o vi", "bash --rcfile rc", "sh -"] {
            assert!(runs(line, true) && !runs(line, false), "{line}");
        }
        for line in ["bash -li", "fish --interactive", "git -C web commit -m x"] {
            assert!(runs(line, false), "{line}");
        }
        for line in ["bash -ic true", "sh -i script", "fish --command=x", "make", "git status"] {
            assert!(!runs(line, true), "{line}");
        }
    }

    /// Fails for any key that is not known to be harmless, so also for one that is added later.
    #[test]
    fn what_a_file_name_selects_only_reads_tools_and_keeps_private_caches() {
        let harmless = ["programs", "cache", "redact", "pass", "set"];
        for (name, _) in SIGNS {
            let mut file: toml::Table = builtin::find(name).unwrap().parse().unwrap();
            let parents = file.remove("extends");
            for parent in parents.iter().flat_map(|list| list.as_array().unwrap()) {
                assert!(SIGNS.iter().any(|(known, _)| parent.as_str() == Some(known)), "{name}");
            }
            for (table, keys) in &file {
                assert!(["filesystem", "env"].contains(&table.as_str()), "{name}: {table}");
                for key in keys.as_table().unwrap().keys() {
                    assert!(harmless.contains(&key.as_str()), "{name}: {key}");
                }
            }
            let mut policy = Policy::default();
            policy.add_builtin(name).unwrap();
            // No `*` may stand for the part of a name that makes it a secret's.
            for pattern in &policy.env.pass {
                let upper = pattern.to_uppercase();
                let words = ["TOKEN", "SECRET", "PASS", "KEY", "AUTH", "CREDENTIAL"];
                assert!(!words.iter().any(|word| upper.contains(word)), "{name}: {upper}");
                let known = ["CARGO_NET_*", "CARGO_PROFILE_*", "CARGO_TERM_*", "CGO_*"];
                assert!(!upper.ends_with('*') || known.contains(&&*upper), "{name}: {upper}");
            }
        }
    }
}
