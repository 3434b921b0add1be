//! Runtimes size their heaps and thread pools by their cgroup. Where that has a limit, or the
//! policy has one on memory, the command may read it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sandbox_guard::FileKind;
use sandbox_policy::Plan;
use sandbox_policy::lower::system::{CGROUPS, System};

use crate::session::cgroup::Cgroup;

/// Version 1 has a hierarchy for each of these that runtimes look at.
const CONTROLLERS: [&str; 5] = ["memory", "cpu", "cpuacct", "cpuset", "pids"];
/// What runtimes read in the cgroups above their own.
const ABOVE: [&str; 8] = [
    "cgroup.controllers",
    "cpu.max",
    "memory.high",
    "memory.max",
    "memory.swap.max",
    "cpu.cfs_period_us",
    "cpu.cfs_quota_us",
    "memory.limit_in_bytes",
];
/// Version 1 writes "no limit" as a number above this.
const ENDLESS: u64 = 1 << 62;

/// The run's place in one hierarchy.
struct Place {
    /// From its own cgroup up to the top.
    directories: Vec<PathBuf>,
    memory_file: Option<&'static str>,
    cpu_file: Option<&'static str>,
}

pub fn show(plan: &Plan, cgroup: Option<&Cgroup>, system: &mut System) {
    let top = Path::new(CGROUPS);
    // Without a cgroup of the run's own, an rlimit holds it.
    let mut rlimit = plan.limits().memory.as_ref().map(|it| it.value).filter(|_| cgroup.is_none());
    let is_hidden =
        plan.guards().judge(top, FileKind::Directory).is_some_and(|it| it.kind.conceals());
    let membership = match cgroup.and_then(|it| it.directory().strip_prefix(top).ok()) {
        _ if is_hidden => String::new(),
        Some(own) => format!("0::/{}", own.display()),
        None => read(Path::new("/proc/self/cgroup")).unwrap_or_default(),
    };
    let places = places(top, &membership);
    if let Some(bytes) = rlimit
        && let Some(file) = places.iter().find_map(Place::own_memory_file)
    {
        let least = limit(&file).map_or(bytes, |callers| callers.min(bytes));
        system.files.insert(file, format!("{least}\n").into());
        rlimit = None;
    }
    if cgroup.is_some() || !system.files.is_empty() || places.iter().any(Place::is_limited) {
        system.cgroups = places.iter().flat_map(Place::readable).collect();
    }
    if let Some(bytes) = rlimit {
        // A runtime that is told a size looks no further, so it must be the least of all.
        let info = rustix::system::sysinfo();
        let machines = info.totalram * u64::from(info.mem_unit);
        let others = places.iter().flat_map(|place| place.limits(place.memory_file));
        system.unseen_memory_limit = others.chain([machines]).all(|it| bytes < it).then_some(bytes);
    }
}

/// `membership` is the text of /proc/PID/cgroup.
fn places(top: &Path, membership: &str) -> Vec<Place> {
    let mut places = Vec::new();
    for line in membership.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let has = |name| controllers.split(',').any(|it| it == name);
        let (memory_file, cpu_file) = match controllers {
            // Beside version 1, the line for version 2 comes last and has no controllers.
            "" if places.is_empty() => (Some("memory.max"), Some("cpu.max")),
            _ if !CONTROLLERS.into_iter().any(has) => continue,
            _ => (
                has("memory").then_some("memory.limit_in_bytes"),
                has("cpu").then_some("cpu.cfs_quota_us"),
            ),
        };
        // A cgroup outside our cgroup namespace is written with `..`.
        if path.split('/').all(|name| name != "..") {
            let above = Path::new(path.trim_start_matches('/')).ancestors();
            let directories = above.map(|it| top.join(controllers).join(it).iter().collect());
            places.push(Place { directories: directories.collect(), memory_file, cpu_file });
        }
    }
    places
}

impl Place {
    fn limits(&self, name: Option<&str>) -> impl Iterator<Item = u64> {
        self.directories.iter().filter_map(move |directory| limit(&directory.join(name?)))
    }

    fn is_limited(&self) -> bool {
        self.limits(self.memory_file).chain(self.limits(self.cpu_file)).next().is_some()
    }

    /// A container may have its own cgroup mounted at the top, under the host's name for it.
    fn existing(&self) -> impl Iterator<Item = &PathBuf> {
        self.directories.iter().skip_while(|directory| !directory.exists())
    }

    fn own_memory_file(&self) -> Option<PathBuf> {
        let name = self.memory_file?;
        self.existing().next()?.join(name).canonicalize().ok()
    }

    fn readable(&self) -> Vec<PathBuf> {
        let mut directories = self.existing();
        let own = directories.next().cloned();
        let above = directories.flat_map(|directory| ABOVE.map(|name| directory.join(name)));
        own.into_iter().chain(above).collect()
    }
}

/// The number that the file starts with, unless it means that there is no limit.
fn limit(path: &Path) -> Option<u64> {
    read(path)?.split_whitespace().next()?.parse().ok().filter(|number| *number < ENDLESS)
}

/// In three calls, since every start does it.
fn read(path: &Path) -> Option<String> {
    let mut bytes = [0; 4096];
    let length = File::open(path).ok()?.read(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_limit_is_found_in_either_version_and_at_any_height() {
        for (membership, file, none, some) in [
            ("0::/a/b\n", "a/b/memory.max", "max", "1048576"),
            ("0::/a/b\n", "a/cpu.max", "max 100000", "50000 100000"),
            ("0::/\n", "memory.max", "max", "1048576"),
            ("3:cpu,cpuacct:/a\n0::/\n", "cpu,cpuacct/a/cpu.cfs_quota_us", "-1", "50000"),
            ("4:memory:/docker/1\n", "memory/memory.limit_in_bytes", "9223372036854771712", "9"),
        ] {
            let top = tempfile::tempdir().unwrap();
            let file = top.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            let [place] = &places(top.path(), membership)[..] else { panic!("{membership}") };
            fs::write(&file, none).unwrap();
            assert!(!place.is_limited());
            fs::write(&file, some).unwrap();
            assert!(place.is_limited() && place.readable().iter().any(|it| file.starts_with(it)));
        }
    }

    #[test]
    fn other_cgroups_stay_closed() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("a/b")).unwrap();
        let readable = places(top.path(), "0::/a/b")[0].readable();
        for other in ["a/c/memory.max", "a/cgroup.procs", "cpu.stat"] {
            assert!(!readable.iter().any(|it| top.path().join(other).starts_with(it)));
        }
        assert!(places(top.path(), "0::/../a").is_empty());
    }
}
