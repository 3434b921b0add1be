//! What most likely keeps this machine from giving us user namespaces, and the fix.

use std::path::Path;

use sandbox_policy::lower::OWN_DIRECTORY;

/// A sysctl that forbids user namespaces while it is 0.
#[derive(Clone, Copy)]
pub struct Switch {
    pub name: &'static str,
    /// A value that allows them.
    pub on: &'static str,
}

pub const SWITCHES: [Switch; 2] = [
    Switch { name: "kernel.unprivileged_userns_clone", on: "1" },
    Switch { name: "user.max_user_namespaces", on: "15000" },
];

const CONTAINER_MARKS: [&str; 3] =
    ["/.dockerenv", "/run/.containerenv", "/var/run/secrets/kubernetes.io"];

pub enum Obstacle {
    OuterSandbox,
    Container,
    /// The only kind that root can take away from here.
    Settings {
        apparmor: bool,
        switches: Vec<Switch>,
    },
    Unknown,
}

impl Obstacle {
    pub fn find() -> Self {
        let exists = |path: &str| Path::new(path).exists();
        if exists(OWN_DIRECTORY) || std::env::var_os("SANDBOX_RPC_SOCKET").is_some() {
            return Self::OuterSandbox;
        }
        if CONTAINER_MARKS.into_iter().any(exists) {
            return Self::Container;
        }
        let apparmor = sysctl_is("kernel.apparmor_restrict_unprivileged_userns", "1");
        let switches = Vec::from_iter(SWITCHES.into_iter().filter(|it| sysctl_is(it.name, "0")));
        if apparmor || !switches.is_empty() {
            return Self::Settings { apparmor, switches };
        }
        Self::Unknown
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::OuterSandbox => {
                "This already runs inside a sandbox, which allows no namespaces unless its policy has `nested = true`"
            }
            Self::Container => {
                "In a container, `full` needs `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
            }
            Self::Settings { apparmor: true, .. } => {
                "AppArmor restricts user namespaces here; `sandbox setup` installs a profile that allows them"
            }
            Self::Settings { .. } => {
                "User namespaces are switched off; `sandbox setup` switches them on"
            }
            Self::Unknown => {
                "An outer sandbox, a container or a security module restricts user namespaces here; run outside it for `full` isolation"
            }
        }
    }
}

pub fn sysctl_is(name: &str, value: &str) -> bool {
    let path = Path::new("/proc/sys").join(name.replace('.', "/"));
    std::fs::read_to_string(path).is_ok_and(|text| text.trim() == value)
}
