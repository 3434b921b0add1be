//! Grants that would give away more than a user expects. `learn` never suggests them, since a
//! command could provoke a denial just to be granted one.

use std::path::{Path, PathBuf};

use sandbox_guard::are_nested;
use sandbox_policy::network::sockets;
use sandbox_policy::plan::{Access, Backing};
use sandbox_policy::{Plan, dirs};
use sandbox_sys::resolve::resolve;

use crate::credentials;
use crate::pattern::Patterns;

const TOO_WIDE: &str = "it holds far more than one program needs";
/// These hold the files of many programs. Relative ones are in the home directory.
const SHARED: [&str; 9] = [
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
    "/var/cache",
    "/var/lib",
    "/var/log",
    "/run/user",
];
/// Files that hold secrets wherever they are.
const SECRET_NAMES: [&str; 10] = [
    ".env",
    ".env.*",
    ".netrc",
    ".ssh",
    ".*_history",
    "id_rsa",
    "id_ecdsa",
    "id_ed25519",
    "*.key",
    "*.p12",
];
/// Below the home directory, what shells, git and the desktop run or obey.
const RUN_LATER: [&str; 16] = [
    ".profile",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bash_aliases",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".zlogin",
    ".gitconfig",
    ".config/git",
    ".config/fish",
    ".config/autostart",
    ".config/systemd",
    ".config/environment.d",
];

/// Whether the canonical `path` is too much to grant for the sake of something in it.
pub fn is_too_wide(plan: &Plan, path: &Path) -> bool {
    plan.home().starts_with(path)
        || (path.components().count() <= 2 && path.is_dir())
        || path
            .parent()
            .is_some_and(|parent| ["/home", "/run/user"].map(Path::new).contains(&parent))
        || SHARED.iter().any(|shared| plan.home().join(shared) == path)
}

/// What speaks against granting `path`, under its own name or the one that it resolves to.
pub fn against(plan: &Plan, access: Access, path: &Path) -> Option<&'static str> {
    judge(plan, access, path, real(path.into()))
}

/// Like [`against`], but the same whatever the host has at `path`.
pub fn against_name(plan: &Plan, access: Access, path: &Path) -> Option<&'static str> {
    if path.components().count() <= 2 {
        Some(TOO_WIDE)
    } else {
        judge(plan, access, path, path.into())
    }
}

fn judge(plan: &Plan, access: Access, path: &Path, real: PathBuf) -> Option<&'static str> {
    let overlaps = |place: PathBuf| {
        [self::real(place.clone()), place]
            .iter()
            .any(|place| [path, &real].iter().any(|path| are_nested(place, path)))
    };
    let has_secret_name = |path: &Path| {
        // The directories above the workspace may have any name.
        let mut shared = path.ancestors().filter(|above| plan.workspace().root.starts_with(above));
        let own = shared.next().and_then(|above| path.strip_prefix(above).ok()).unwrap_or(path);
        Patterns::new(SECRET_NAMES).is_ok_and(|names| names.covering(own, false).is_some())
    };
    let is_system = plan
        .grant_over(&real)
        .is_some_and(|(_, grant)| grant.access == Access::Read && grant.origin.is_default());
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&search_path).filter(|directory| {
        directory.is_absolute() && !directory.starts_with(&plan.workspace().root)
    });
    let mut run_later = RUN_LATER.iter().map(|name| plan.home().join(name)).chain(on_path);
    Some(match access {
        _ if is_too_wide(plan, &real) => TOO_WIDE,
        _ if credentials::paths(plan.home()).any(overlaps)
            || has_secret_name(path)
            || has_secret_name(&real) =>
        {
            "it is or holds a well-known credential"
        }
        _ if [dirs::state(), dirs::policies()].into_iter().flatten().any(overlaps) => {
            "it holds the sandbox's own settings"
        }
        _ if plan.grants().get(&real).is_some_and(|grant| grant.backing == Backing::Private) => {
            "the host's programs keep their temporary files there"
        }
        Access::Write if is_system => "it is part of the system",
        Access::Write if run_later.any(overlaps) => {
            "what is put there runs later, outside the sandbox"
        }
        Access::Socket if sockets::warning(&real).is_some() => {
            "its server runs programs outside the sandbox"
        }
        Access::Socket
            if std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from).is_some_and(overlaps) =>
        {
            "its server signs with your SSH keys"
        }
        _ => return None,
    })
}

fn real(path: PathBuf) -> PathBuf {
    resolve(&path).map_or(path, |resolved| resolved.path)
}
