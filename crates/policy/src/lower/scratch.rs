//! The directory that stands in for the private /tmp, home and /dev/sandbox of `full` isolation.
//!
//! The command may read its top, which holds our program and the RPC's socket.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sandbox_confine::spec::Node;

use super::{Host, cache_part};
use crate::Plan;
use crate::plan::state::OWN;
use crate::plan::{Backing, authorities};

/// The name of the home directory, and of the link to it among the caches.
pub const HOME: &str = ".sandbox-home";

pub struct Scratch<'a> {
    plan: &'a Plan,
    pub nodes: Vec<Node>,
    /// The command may write it. It is `$TMPDIR`.
    pub temporary: PathBuf,
    /// Variables that lead the command here.
    pub env: BTreeMap<OsString, OsString>,
    /// The command may write these too. They outlast the run.
    pub caches: Vec<PathBuf>,
    /// The host's directories that have a substitute here: the home, and those that hold a cache.
    moved: Vec<PathBuf>,
    /// Those that exist once the nodes so far are made.
    directories: BTreeSet<PathBuf>,
    links: BTreeSet<PathBuf>,
}

impl<'a> Scratch<'a> {
    pub fn lay_out(plan: &'a Plan, host: &Host) -> Self {
        let temporary = host.scratch.join("tmp");
        let mut scratch = Self {
            plan,
            nodes: Vec::new(),
            env: BTreeMap::from([("TMPDIR".into(), temporary.clone().into())]),
            temporary: temporary.clone(),
            caches: Vec::new(),
            moved: Vec::new(),
            directories: host.caches.iter().chain([&host.scratch]).cloned().collect(),
            links: BTreeSet::new(),
        };
        scratch.make_directory(&temporary);
        if let Some(launcher) = &plan.launcher {
            scratch.make_link(host.scratch.join("sandbox"), launcher);
        }
        let is_rebuilt = plan.beside_state.iter().any(|it| it.parent() == Some(&plan.home));
        if !plan.shows(&plan.home) || is_rebuilt {
            scratch.make_home(host.caches.as_deref());
        }
        scratch.add_files(&host.scratch);
        scratch.add_held_state(host);
        scratch.env.extend(authorities::moved_variables(&plan.env, &host.scratch));
        // What is granted in the real home is found under the same name in this one.
        for (path, grant) in &plan.grants {
            scratch.add_way_to(path, &grant.backing, host.caches.as_deref());
        }
        for link in plan.links.keys() {
            scratch.add_way_to(link, &Backing::Host, None);
        }
        scratch
    }

    /// Where the command finds, through its variables, what the plan has at `path`.
    pub fn place(&self, path: &Path) -> Option<PathBuf> {
        if !self.moved.iter().any(|moved| path.starts_with(moved)) {
            return None;
        }
        Some(self.temporary.join(HOME).join(self.below_home(path)))
    }

    fn make_home(&mut self, caches: Option<&Path>) {
        let (plan, home) = (self.plan, self.temporary.join(HOME));
        self.make_directory(&home);
        self.moved.push(plan.home.clone());
        let Some(caches) = caches else {
            self.env.insert("HOME".into(), home.into());
            return;
        };
        // $HOME is a link at a fixed path, since build tools start afresh when a cached file moves.
        let steady = caches.join(HOME);
        self.make_link(steady.clone(), &home);
        // A variable such as CARGO_HOME must lead to the cache too.
        for (name, value) in &plan.env {
            let value = Path::new(value);
            let mut inside = plan.grants.below(value);
            let has_cache = !plan.shows(value)
                && inside.any(|(_, grant)| matches!(grant.backing, Backing::Cache { .. }));
            let has_state = !plan.workspace.root.starts_with(value)
                && !plan.lets_write(value.parent().unwrap_or(value))
                && !plan.lets_write(value)
                && plan.states.iter().any(|state| state.named.starts_with(value));
            if value.is_absolute() && !plan.home.starts_with(value) && (has_cache || has_state) {
                self.moved.push(value.into());
                self.env.insert(name.clone(), steady.join(self.below_home(value)).into());
            }
        }
        self.env.insert("HOME".into(), steady.into());
    }

    /// The files that we make up can be reached only in the home, or through a variable.
    fn add_files(&mut self, top: &Path) {
        let plan = self.plan;
        for (index, (path, contents)) in plan.files.iter().enumerate() {
            let names: Vec<_> = plan.env.iter().filter(|(_, value)| *value == path).collect();
            let file = match self.place(path) {
                Some(place) if !plan.shows(path) && !plan.is_in_held_state(path) => place,
                _ if path.starts_with(authorities::COPIES) => authorities::moved(path, top),
                _ if names.is_empty() => continue,
                _ => top.join(format!("file{index}")),
            };
            for (name, _) in names {
                self.env.insert(name.clone(), file.clone().into());
            }
            self.make_parents(&file);
            self.nodes.push(Node::File { path: file, contents: contents.clone() });
        }
    }

    fn add_held_state(&mut self, host: &Host) {
        let plan = self.plan;
        for state in plan.states.iter().filter(|state| !state.is_file) {
            let own = state.store.join(OWN);
            // In a directory that the command may write, it finds the host's, like every guarded path.
            let is_open = |path: &Path| {
                let parent = path.parent().unwrap_or(path);
                parent.starts_with(&plan.home) && plan.lets_write(parent)
            };
            for path in [&state.named, &state.path].into_iter().filter(|path| !is_open(path)) {
                if let Some(place) = self.place(path).filter(|place| self.is_free(place)) {
                    self.make_link(place, &own);
                }
            }
            self.caches.push(own);
        }
        for path in &plan.beside_state {
            if let Some(place) = self.place(path).filter(|place| self.is_free(place)) {
                self.make_link(place, path);
            }
        }
        for (path, contents) in host.held_files.clone() {
            if let Some(path) = self.place(&path) {
                self.make_parents(&path);
                self.nodes.push(Node::Copy { path, mode: 0o600, contents });
            }
        }
    }

    /// Nothing is made by way of a link, which would be in the host's tree.
    fn is_free(&self, place: &Path) -> bool {
        !place.ancestors().any(|above| self.links.contains(above))
            && !self.directories.contains(place)
    }

    fn add_way_to(&mut self, path: &Path, backing: &Backing, caches: Option<&Path>) {
        let Some(place) = self.place(path) else { return };
        if path.parent().is_some_and(|parent| self.plan.shows(parent)) || !self.is_free(&place) {
            return;
        }
        match (backing, caches) {
            (Backing::Host, _) => self.make_link(place, path),
            (Backing::Cache { .. }, Some(caches)) => {
                let cache = cache_part(caches, "plain", path);
                self.make_directory(&cache);
                self.make_link(place, &cache);
                self.caches.push(cache);
            }
            (Backing::Copy { .. } | Backing::Held { .. }, _) => self.make_parents(&place),
            _ => {}
        }
    }

    fn make_link(&mut self, path: PathBuf, target: &Path) {
        self.make_parents(&path);
        self.links.insert(path.clone());
        self.nodes.push(Node::Link { path, target: target.into() });
    }

    fn make_directory(&mut self, path: &Path) {
        if self.directories.insert(path.into()) {
            self.make_parents(path);
            self.nodes.push(Node::Directory { path: path.into() });
        }
    }

    fn make_parents(&mut self, path: &Path) {
        if let Some(parent) = path.parent() {
            self.make_directory(parent);
        }
    }

    fn below_home(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.plan.home) {
            Ok(rest) => rest.into(),
            Err(_) => Path::new(".elsewhere").join(path.strip_prefix("/").unwrap_or(path)),
        }
    }
}

/// The rest of `path`, if it lies in the home directory of a scratch directory.
pub fn below_scratch_home(path: &Path) -> Option<&Path> {
    let home = path.ancestors().filter(|above| above.ends_with(HOME)).last()?;
    path.strip_prefix(home).ok()
}
