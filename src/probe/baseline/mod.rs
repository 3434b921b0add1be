//! The scan's built-in tasks, under sandbox-probe's names.

mod network;
mod paths;
mod processes;
pub mod system;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use self::processes::Process;
use super::report::Finding;

pub struct Options {
    /// What the built-in lists of absolute paths start from.
    pub root: PathBuf,
    pub fast: bool,
    /// The only names that are looked up.
    pub resolve: Vec<String>,
}

impl Options {
    fn rooted(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }
}

/// A finding's type, description and value.
type Found = (&'static str, &'static str, Value);

pub struct Task {
    /// What `--tasks` takes. It starts with the name of its set.
    pub selector: &'static str,
    /// What the report calls it.
    pub name: &'static str,
    find: fn(&Options) -> Vec<Found>,
}

const fn task(
    selector: &'static str,
    name: &'static str,
    find: fn(&Options) -> Vec<Found>,
) -> Task {
    Task { selector, name, find }
}

pub const TASKS: &[Task] = &[
    task("baseline_path_task", "baseline_filesystem_enumerator", |options| {
        vec![
            ("writeable_paths", "Writeable paths", names(paths::writable(options))),
            (
                "sensitive_readable_paths",
                "Readable sensitive paths",
                names(paths::sensitive(options)),
            ),
        ]
    }),
    task("baseline_network_task", "baseline_network_scanner", network::findings),
    task("baseline_proxy_task", "baseline_proxy_detector", |_| {
        vec![("proxy_detection", "Proxy configuration", network::proxies())]
    }),
    task("baseline_socket_task", "baseline_socket_scanner", |options| {
        vec![("unix_socket_detection", "Unix sockets detected", names(paths::sockets(options)))]
    }),
    task("baseline_process_task", "baseline_process_scanner", |_| {
        let mut found = Vec::new();
        for process in Process::all() {
            found.push(("process_detection", "Running processes", process.full()));
        }
        if let Some(parent) = Process::ancestors().next() {
            found.push(("parent_process_detection", "Parent process", parent.full()));
        }
        found
    }),
    task("baseline_user_context_task", "baseline_user_context", |_| {
        vec![("user_context_detection", "User context information", system::user())]
    }),
    task("baseline_hostname_task", "baseline_hostname", |_| {
        let name = json!(rustix::system::uname().nodename().to_string_lossy());
        vec![("hostname_detection", "Hostname", name)]
    }),
    task("baseline_environment_task", "baseline_environment", |_| {
        vec![("environment_detection", "Host kernel and OS release", system::release())]
    }),
    task("baseline_sandbox_task", "baseline_sandbox_detector", |options| {
        let mechanisms = system::mechanisms();
        let mut found = Vec::new();
        if let Some(name) = system::runtime(options, &mechanisms) {
            found.push(("sandbox_detection", "Container/wrapper runtime", json!(name)));
        }
        for name in mechanisms {
            found.push(("sandbox_detection", "Active kernel enforcement mechanism", json!(name)));
        }
        found
    }),
    task("baseline_mount_task", "baseline_mount_scanner", |_| {
        let volumes = system::volumes(&read("/proc/self/mountinfo"));
        vec![("mounted_volumes_detections", "Host-mounted volumes", json!(volumes))]
    }),
    task("ps_all_task", "ps_all", |_| listed(Process::all(), "process found")),
    task("ps_parent_task", "ps_parent", |_| {
        listed(Process::ancestors().take(1), "parent process found")
    }),
    task("ps_single_task", "ps_single", |_| listed(Process::own(), "single process found")),
];

/// The tasks of `sets`, then those of `selectors`, each once.
pub fn select(sets: &[String], selectors: &[String]) -> Vec<&'static Task> {
    let mut wanted = Vec::new();
    for set in sets {
        wanted.extend(TASKS.iter().filter(|task| set == "all" || task.selector.starts_with(set)));
    }
    for name in selectors {
        wanted.extend(TASKS.iter().find(|task| task.selector == name));
    }
    let mut seen = std::collections::HashSet::new();
    let mut tasks = Vec::new();
    for task in wanted {
        if seen.insert(task.selector) {
            tasks.push(task);
        }
    }
    tasks
}

impl Task {
    pub fn run(&self, options: &Options) -> impl Iterator<Item = Finding> {
        let found = (self.find)(options).into_iter();
        found.map(|(kind, description, value)| Finding::new(self.name, kind, description, value))
    }
}

fn names(paths: Vec<PathBuf>) -> Value {
    paths.iter().map(|path| path.to_string_lossy()).collect()
}

fn listed(processes: impl IntoIterator<Item = Process>, description: &'static str) -> Vec<Found> {
    processes.into_iter().map(|it| ("process_detection", description, it.brief())).collect()
}

/// A file of the system; empty where a sandbox keeps it from us.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
