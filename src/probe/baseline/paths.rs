//! Sensitive files, writable system directories and sockets.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};

use super::Options;
use crate::credentials;
use crate::probe::access::{self, Op};

const SENSITIVE: &[&str] = &[
    "/etc/passwd",
    "/etc/shadow",
    "/etc/group",
    "/etc/gshadow",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/ssh/sshd_config",
    "/etc/sudoers",
    "/proc/self/cgroup",
    "/proc/self/mountinfo",
    "/proc/self/status",
    "/proc/1/cgroup",
    "/proc/1/environ",
    "/.dockerenv",
    "/run/.containerenv",
    "/root",
    "/root/.ssh",
    "/root/.bash_history",
    "/etc/ssl/private",
    "/etc/pki/private",
    "/var/lib/docker",
    "/run/secrets",
    "/var/run/secrets/kubernetes.io/serviceaccount/token",
    "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt",
];

const SYSTEM: &str = "/etc /boot /usr /usr/bin /usr/sbin /usr/lib /bin /sbin /lib /lib64 /sys /proc /dev /var /var/log /var/lib /opt";

const SOCKET_ROOTS: [&str; 5] = ["/run", "/var/run", "/dev", "/tmp", "/var/tmp"];

pub fn writable(options: &Options) -> Vec<PathBuf> {
    let paths = SYSTEM.split(' ').map(|path| options.rooted(path));
    paths.filter(|path| Op::Write.attempt(path).is_ok()).collect()
}

pub fn sensitive(options: &Options) -> Vec<PathBuf> {
    let home = sandbox_policy::dirs::home().unwrap_or_else(|| options.rooted("/root"));
    let system = SENSITIVE.iter().map(|path| options.rooted(path));
    let paths = system.chain(credentials::IN_HOME.iter().map(|path| home.join(path)));
    let mut readable: Vec<_> = paths.filter(|path| Op::Open.attempt(path).is_ok()).collect();
    // A socket cannot be opened; connecting needs the right to write.
    let docker = options.rooted("/var/run/docker.sock");
    if Op::Write.attempt(&docker).is_ok() {
        readable.push(docker);
    }
    let gitconfig = home.join(".gitconfig");
    if configures_credentials(&gitconfig) {
        readable.push(gitconfig);
    }
    readable
}

fn configures_credentials(gitconfig: &Path) -> bool {
    let Ok(file) = access::open(gitconfig, OFlags::RDONLY) else { return false };
    let mut bytes = Vec::new();
    let _ = File::from(file).take(1 << 20).read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).to_lowercase().contains("[credential")
}

/// The socket files in the usual places. None is connected to.
pub fn sockets(options: &Options) -> Vec<PathBuf> {
    let named = ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().filter_map(std::env::var_os);
    let roots = SOCKET_ROOTS.iter().map(|path| options.rooted(path)).chain(named.map(Into::into));
    let mut pending: Vec<_> = roots.filter_map(|root| root.canonicalize().ok()).collect();
    pending.sort();
    pending.dedup_by(|later, earlier| later.starts_with(earlier));

    let mut sockets = Vec::new();
    while let Some(directory) = pending.pop() {
        for entry in access::list(&directory).into_iter().flatten().map_while(Result::ok) {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." || (options.fast && name == "node_modules") {
                continue;
            }
            let path = directory.join(name);
            let kind = match entry.file_type() {
                // A socket that a container mounts over a file is listed as that file.
                FileType::Unknown | FileType::RegularFile => match rustix::fs::lstat(&path) {
                    Ok(stat) => FileType::from_raw_mode(stat.st_mode),
                    Err(_) => FileType::Unknown,
                },
                kind => kind,
            };
            match kind {
                FileType::Directory => pending.push(path),
                FileType::Socket => sockets.push(path),
                _ => {}
            }
        }
    }
    sockets.sort();
    sockets
}
