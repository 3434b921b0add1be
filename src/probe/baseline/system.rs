//! The user, the kernel, the mounts, and what confines this process.

use std::os::unix::fs::MetadataExt;

use landlock::{AccessFs, Ruleset, RulesetAttr};
use rustix::process::{getegid, geteuid, getgid, getgroups, getuid};
use sandbox_policy::lower::OWN_DIRECTORY;
use serde_json::{Value, json};

use super::processes::Process;
use super::{Options, read};

pub fn user() -> Value {
    let groups: Vec<_> = getgroups().iter().flatten().map(|group| group.as_raw()).collect();
    json!({
        "uid": getuid().as_raw(), "gid": getgid().as_raw(),
        "euid": geteuid().as_raw(), "egid": getegid().as_raw(), "groups": groups,
    })
}

pub fn release() -> Value {
    let os = read("/etc/os-release");
    let name = os.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or_default();
    json!({
        "kernel_release": rustix::system::uname().release().to_string_lossy(),
        "kernel_version": read("/proc/version").trim(),
        "os_release": name.trim_matches(['"', '\'']),
    })
}

/// The mounts that show a disk or a FUSE file system.
pub fn volumes(mountinfo: &str) -> Vec<String> {
    const VIRTUAL: [&str; 7] = ["overlay", "tmpfs", "proc", "sysfs", "cgroup", "cgroup2", "devpts"];
    let volume = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let point = mount.split(' ').nth(4)?;
        let mut words = file_system.split(' ');
        let kind = words.next()?;
        let source = words.next()?;
        if VIRTUAL.contains(&kind) || !(source.starts_with('/') || kind.contains("fuse")) {
            return None;
        }
        Some(format!("{source} -> {point} ({kind})").replace(r"\040", " "))
    };
    mountinfo.lines().filter_map(volume).collect()
}

/// The value of one line of /proc/self/status.
pub fn status(key: &str) -> Option<String> {
    let status = read("/proc/self/status");
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().into()))
}

pub fn mechanisms() -> Vec<&'static str> {
    let mut active = Vec::new();
    match status("Seccomp").as_deref() {
        Some("1") => active.push("seccomp-strict"),
        Some("2") => active.push("seccomp-filter"),
        _ => {}
    }
    if is_landlocked() {
        active.push("landlock");
    }
    if rustix::thread::no_new_privs().unwrap_or_default() {
        active.push("no-new-privs");
    }
    active
}

/// The kernel does not tell whether Landlock is on, but allows only 16 stacked rulesets.
/// So a spare thread adds 16: one fails if there was a ruleset already.
fn is_landlocked() -> bool {
    let stack = || {
        for _ in 0..16 {
            let ruleset = Ruleset::default().handle_access(AccessFs::MakeBlock);
            if let Ok(ruleset) = ruleset.and_then(Ruleset::create)
                && ruleset.restrict_self().is_err()
            {
                return true;
            }
        }
        false
    };
    std::thread::Builder::new().spawn(stack).is_ok_and(|thread| thread.join().unwrap_or_default())
}

/// The innermost thing that confines this process, as far as that can be told.
pub fn runtime(options: &Options, mechanisms: &[&str]) -> Option<&'static str> {
    let is_confined =
        mechanisms.contains(&"landlock") || std::path::Path::new(OWN_DIRECTORY).exists();
    if std::env::var_os("SANDBOX_RPC_SOCKET").is_some() && is_confined {
        return Some("sandbox");
    }
    let wrapper = Process::ancestors().find_map(|process| match process.name.as_str() {
        "sandbox" => Some("sandbox"),
        "bwrap" => Some("bubblewrap"),
        "firejail" => Some("firejail"),
        _ => None,
    });
    let exists = |path| options.rooted(path).exists();
    let text = |path| read(options.rooted(path)).to_lowercase();
    let container = std::env::var("container").unwrap_or_default();
    let labels = [text("/proc/self/cgroup"), text("/run/systemd/container"), container].concat();
    let kernel = text("/proc/version");
    let profile = text("/proc/self/attr/apparmor/current");
    let root = |path| std::fs::metadata(path).ok().map(|root| (root.dev(), root.ino()));
    let signs = [
        ("gvisor", exists("/__runsc_containers__") || kernel.contains("gvisor")),
        ("podman", exists("/run/.containerenv") || labels.contains("podman")),
        ("docker", exists("/.dockerenv") || labels.contains("docker")),
        ("lxc", labels.contains("lxc")),
        ("nspawn", labels.contains("nspawn")),
        ("openvz", exists("/proc/vz") && !exists("/proc/bc")),
        ("landlock", mechanisms.contains(&"landlock")),
        ("chroot", root("/proc/1/root").is_some_and(|first| Some(first) != root("/"))),
        ("apparmor", !profile.is_empty() && !profile.starts_with("unconfined")),
        ("wsl", kernel.contains("microsoft")),
        ("unknown", !mechanisms.is_empty()),
    ];
    let seen = signs.into_iter().find(|&(_, is_seen)| is_seen);
    wrapper.or(seen.map(|(name, _)| name))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_disks_and_fuse_are_volumes() {
        let mountinfo = "1 0 8:1 / /my\\040disk rw shared:1 - ext4 /dev/sda1 rw\n\
                         2 1 0:5 / /tmp rw - tmpfs /x rw\n\
                         3 1 0:6 / /m rw - fuse.sshfs me@host: rw\n\
                         4 1 0:7 / /q rw - mqueue mqueue rw\n";
        let expected = ["/dev/sda1 -> /my disk (ext4)", "me@host: -> /m (fuse.sshfs)"];
        assert_eq!(super::volumes(mountinfo), expected);
    }
}
