//! `filesystem.programs`: finds a program as a shell would, and grants what it was installed with.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use sandbox_sys::search_path::{self, Program, first_bytes};

use super::{Access, Grant, Plan, Planner};
use crate::{Error, Origin, Policy, Sourced};

/// What a prefix holds for running programs. Its `etc` and its dot files may hold tokens.
const IN_PREFIX: [&str; 8] =
    ["bin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg"];
/// Marks of Go, a JDK and Maven, which fill a directory of their own and need all of it.
const WHOLE: [&str; 3] = ["go.env", "lib/jvm.cfg", "bin/m2.conf"];
/// A script, its interpreter, and that one's base installation.
const MAX_STEPS: usize = 4;

impl Plan {
    /// The policies that it was made from.
    pub fn sources(&self) -> &[std::sync::Arc<crate::Source>] {
        &self.sources
    }

    /// This plan with what the built-in toolchain `name` adds itself, for questions and not for a run.
    pub fn with_toolchain(&self, name: &str) -> Result<Self, Error> {
        let mut policy = Policy::default();
        policy.add_builtin(name)?;
        let is_own = |it: &Origin| matches!(it, Origin::File { source, .. } if source.name == name);
        let mut lists = policy.filesystem;
        lists.programs.retain(|entry| is_own(&entry.origin));
        lists.cache.retain(|entry| is_own(&entry.origin));
        lists.redact.retain(|entry| is_own(&entry.origin));
        let mut planner = Planner(self.clone());
        planner.grant_programs(&lists.programs);
        planner.add_copies(&lists)?;
        planner.add_runtimes(&lists);
        Ok(planner.0)
    }
}

impl Planner {
    pub(super) fn grant_programs(&mut self, programs: &[Sourced<PathBuf>]) {
        let mut done = BTreeSet::new();
        for program in programs {
            self.grant_program(program, &program.origin, 0, &mut done);
        }
    }

    /// `done` has the directories whose installation is granted already.
    fn grant_program(
        &mut self,
        program: &Path,
        origin: &Origin,
        step: usize,
        done: &mut BTreeSet<PathBuf>,
    ) {
        let is_bare = program.parent() == Some(Path::new(""));
        let name = if is_bare { program.into() } else { self.workspace.root.join(program) };
        if !is_bare && name.is_dir() {
            return self.grant_reading(&name, origin);
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut trusted = None;
        for found in search_path::programs(name.as_ref(), &path, &|_| false) {
            // What a command could have put there chooses no grant.
            if search_path::is_trusted(&found.resolved, &|it| self.distrusts(it)) {
                trusted = Some(found);
                break;
            }
            // But if it comes first and is in sight anyway, the links on the way to it must be too.
            if self.shows(&found.resolved.path) {
                self.links.extend(found.resolved.links);
            }
        }
        if let Some(Program { path: candidate, resolved: found }) = &trusted {
            let mut parts = self.environment(candidate);
            if done.insert(found.path.with_file_name("")) {
                parts.extend(self.installation(&found.path));
            }
            self.links.extend(found.links.clone());
            for part in parts.iter().chain([&found.path]) {
                self.grant_reading(part, origin);
            }
            if step < MAX_STEPS
                && let Some(interpreter) = interpreter(&found.path)
            {
                self.grant_program(&interpreter, origin, step + 1, done);
            }
        }
    }

    /// Makes `path` readable, if it exists and no command has chosen where it leads.
    pub(super) fn grant_reading(&mut self, path: &Path, origin: &Origin) {
        let Some(found) = self.resolve_trusted(path) else { return };
        let Some(metadata) = found.metadata else { return };
        if !self.is_narrow(&found.path) {
            return;
        }
        let grant = Grant::of_host(Access::Read, metadata.is_dir(), origin);
        self.links.extend(found.links);
        if !self.shows(&found.path) {
            self.grants.entry(found.path).or_insert(grant);
        }
    }

    /// What decides which program `entry` starts: a Python environment, or a version manager.
    fn environment(&self, entry: &Path) -> Vec<PathBuf> {
        let Some((directory, top)) = entry.parent().and_then(|it| Some((it, it.parent()?))) else {
            return Vec::new();
        };
        let is_manager = directory.ends_with("shims") || top.ends_with(".volta");
        if is_manager && self.is_narrow(top) {
            let names =
                ["shims", "versions", "version", "installs", "plugins", "tools", "completions"];
            let own = names.iter().chain(&IN_PREFIX).map(|name| top.join(name));
            own.chain([".tool-versions", ".local/bin/mise"].map(|name| self.home.join(name)))
                .collect()
        } else if top.join("pyvenv.cfg").is_file() {
            self.installation(entry)
        } else {
            Vec::new()
        }
    }

    /// The directories that `program` needs, judging by where it lies.
    fn installation(&self, program: &Path) -> Vec<PathBuf> {
        if let Some(packages) = program.ancestors().filter(|it| it.ends_with("node_modules")).last()
        {
            return vec![packages.into()];
        }
        let directory = program.parent().filter(|directory| directory.ends_with("bin"));
        match directory.and_then(Path::parent).filter(|prefix| self.is_narrow(prefix)) {
            Some(whole) if WHOLE.iter().any(|name| whole.join(name).is_file()) => {
                vec![whole.into()]
            }
            Some(prefix) if prefix.join("lib").is_dir() => {
                let parts = IN_PREFIX.iter().map(|name| prefix.join(name));
                parts.chain(target_directory(prefix)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether `path` is not one of the directories in which the user keeps all kinds of things.
    pub(super) fn is_narrow(&self, path: &Path) -> bool {
        let mut shared = [".local/share", ".local/state", ".config"].iter();
        !(shared.any(|name| self.home.join(name).starts_with(path))
            || self.workspace.root.starts_with(path)
            || self.is_private(path))
    }
}

/// Where a compiler in `prefix` keeps its linker and system headers, as in `x86_64-linux-gnu`.
fn target_directory(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(prefix).into_iter().flatten().flatten();
    entries.filter(|it| it.file_name().to_string_lossy().contains("-linux-")).map(|it| it.path())
}

/// The program on a script's `#!` line, or the one that `env` is asked for there.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let start = first_bytes(script);
    let start = String::from_utf8_lossy(&start);
    let mut words = start.strip_prefix("#!")?.lines().next()?.split_whitespace().map(Path::new);
    match words.next()? {
        env if env.file_name() == Some(OsStr::new("env")) => {
            words.find(|word| !word.to_string_lossy().contains(['-', '=']))
        }
        program => Some(program),
    }
    .map(PathBuf::from)
}
