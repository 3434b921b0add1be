//! The root of `full` isolation: the grants at their host paths, and a minimal /dev.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_confine::spec::{Mount, MountFlags, Node, Step};

use super::system::{CGROUPS, System};
use super::{DEVICES, Host, OWN_DIRECTORY, cache_part};
use crate::Plan;
use crate::plan::{Access, Backing, Grant};

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub fn steps(plan: &Plan, host: &Host) -> Vec<Step> {
    let mut root = Root { plan, steps: Vec::new(), directories: BTreeSet::new() };
    for (path, grant) in &plan.grants {
        root.add_grant(path, grant, host.caches.as_deref());
        if *path == plan.home {
            root.close_way_to_workspace();
        }
    }
    root.add_devices();
    for (path, contents) in host.held_files.clone() {
        root.steps.push(Step::Make(Node::Copy { path, mode: 0o600, contents }));
    }
    root.add_system(&host.system);
    for (path, contents) in plan.files.iter().chain(&host.network.files) {
        let (path, contents) = (path.clone(), contents.clone());
        if !root.is_in_own_directory(&path) || plan.shows(&path) {
            root.steps.push(Step::Mount { path, mount: Mount::File { contents } });
        } else {
            root.make_parents(&path);
            root.steps.push(Step::Make(Node::File { path, contents }));
        }
    }
    let mut links = plan.links.clone();
    links.extend(host.network.links.clone());
    for (link, target) in DEVICE_LINKS {
        links.entry(link.into()).or_insert(target.into());
    }
    links.retain(|link, _| !plan.shows(link) && !plan.is_in_held_state(link));
    // All directories first, so that none is made by way of a link.
    for link in links.keys() {
        root.make_parents(link);
    }
    for (path, target) in links {
        root.steps.push(Step::Make(Node::Link { path, target }));
    }
    root.steps
}

struct Root<'a> {
    plan: &'a Plan,
    steps: Vec<Step>,
    directories: BTreeSet<PathBuf>,
}

impl Root<'_> {
    fn add_grant(&mut self, path: &Path, grant: &Grant, caches: Option<&Path>) {
        let (writable, executable) = (grant.access == Access::Write, grant.executable);
        let mount = match (&grant.backing, caches) {
            (Backing::Host, _) => {
                let devices = grant.access == Access::Device;
                let flags = MountFlags { writable, executable, devices };
                Mount::Bind { source: path.into(), flags, optional: false }
            }
            (Backing::Private, _) => {
                let mode = if path == self.plan.home { 0o700 } else { 0o1777 };
                Mount::Private { mode, writable, executable }
            }
            (Backing::Cache { over_host }, Some(caches)) => Mount::Cache {
                upper: cache_part(caches, "upper", path),
                work: if *over_host { Some(cache_part(caches, "work", path)) } else { None },
            },
            // What the command downloads then ends with the run.
            (Backing::Cache { .. }, None) => return,
            (Backing::Held { own }, _) if grant.is_dir => {
                let flags = MountFlags { writable, executable, devices: false };
                Mount::Bind { source: own.clone(), flags, optional: false }
            }
            // Its contents are among the files.
            (Backing::Copy { .. } | Backing::Held { .. }, _) => return self.make_parents(path),
        };
        self.mount(path, grant.is_dir, mount);
    }

    /// Makes `~/src` read-only for the workspace `~/src/p`, so that a write beside it fails at once.
    ///
    /// Programs expect to write in dot directories and around their caches, so those stay open.
    fn close_way_to_workspace(&mut self) {
        let (plan, workspace) = (self.plan, &self.plan.workspace.root);
        let Ok(way) = workspace.strip_prefix(&plan.home) else { return };
        if plan.has_temporary_home() || way.as_os_str().as_encoded_bytes().starts_with(b".") {
            return;
        }
        let mut directory = plan.home.clone();
        for name in way {
            directory.push(name);
            if plan.shows(&directory) || plan.grants.contains_key(&directory) {
                return;
            }
            let mut inside = plan.grants.below(&directory);
            if inside.all(|(_, grant)| matches!(grant.backing, Backing::Host | Backing::Private)) {
                let mount = Mount::Private { mode: 0o755, writable: false, executable: true };
                return self.mount(&directory, true, mount);
            }
        }
    }

    fn add_system(&mut self, system: &System) {
        // Runtimes find their cgroup through the table of mounts, so it must be the whole hierarchy.
        let cgroups = Path::new(CGROUPS);
        if !system.cgroups.is_empty() && !self.plan.shows(cgroups) {
            let flags = MountFlags { writable: false, executable: false, devices: false };
            self.mount(
                cgroups,
                true,
                Mount::Bind { source: cgroups.into(), flags, optional: true },
            );
        }
        for (path, contents) in system.files.clone() {
            self.steps.push(Step::Mount { path, mount: Mount::File { contents } });
        }
    }

    fn add_devices(&mut self) {
        for path in DEVICES.map(Path::new) {
            if !self.plan.grants.contains_key(path) {
                let flags = MountFlags { writable: false, executable: false, devices: true };
                self.mount(
                    path,
                    false,
                    Mount::Bind { source: path.into(), flags, optional: false },
                );
            }
        }
        self.mount(Path::new("/dev/pts"), true, Mount::Terminals);
        self.make_directory(Path::new(OWN_DIRECTORY));
        if let Some(launcher) = &self.plan.launcher {
            let flags = MountFlags { writable: false, executable: true, devices: false };
            // Our program may have been replaced since it started; the command can do without it.
            let mount = Mount::Bind { source: launcher.clone(), flags, optional: true };
            self.mount(&Path::new(OWN_DIRECTORY).join("bin/sandbox"), false, mount);
        }
    }

    fn mount(&mut self, path: &Path, is_dir: bool, mount: Mount) {
        if is_dir {
            self.make_directory(path);
        } else if self.is_in_own_directory(path) {
            self.make_parents(path);
            self.steps.push(Step::Make(Node::File { path: path.into(), contents: Vec::new() }));
        }
        self.steps.push(Step::Mount { path: path.into(), mount });
    }

    fn make_directory(&mut self, path: &Path) {
        if self.is_in_own_directory(path) && self.directories.insert(path.into()) {
            self.make_parents(path);
            self.steps.push(Step::Make(Node::Directory { path: path.into() }));
        }
    }

    fn make_parents(&mut self, path: &Path) {
        if let Some(parent) = path.parent() {
            self.make_directory(parent);
        }
    }

    /// Nothing is ever created in a directory of the host, nor in one that commands have filled.
    fn is_in_own_directory(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| !self.plan.shows(parent))
            && !self.plan.is_in_held_state(path)
    }
}
