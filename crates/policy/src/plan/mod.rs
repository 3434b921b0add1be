//! A policy with every path resolved once. Mounts, Landlock, `why` and `test` all read this data,
//! so they cannot disagree.

mod copies;
mod env;
pub mod git;
mod grants;
mod guards;
mod programs;
mod root_only;
pub mod survey;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use sandbox_sys::resolve;

pub use self::copies::MAX_COPY;
use self::survey::Survey;
use super::{
    Confirm, Error, Exec, Git, Isolation, Limits, Network, Origin, Policy, RpcAccess, Sourced,
    Syscalls, WorkspaceAccess, dirs,
};
use crate::network::sockets;

#[derive(Debug, Clone)]
pub struct Plan {
    pub isolation: Sourced<Isolation>,
    pub nested: Sourced<bool>,
    pub workspace: Workspace,
    /// The command's home directory, canonical.
    pub home: PathBuf,
    /// Where the command starts.
    pub directory: PathBuf,
    /// What the command can see, by canonical path. The deepest grant above a path decides.
    pub grants: BTreeMap<PathBuf, Grant>,
    /// Symbolic links that lead to grants, such as `/bin`, with their contents.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Existing paths inside the grants that are protected or hidden. They win over the grants.
    pub guards: BTreeMap<PathBuf, Guard>,
    /// The patterns behind the guards, kept to notice paths that appear during the run.
    pub surveys: Vec<Survey>,
    /// Files that we make up for the command, with their contents.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Where the changes to this workspace's caches are kept, if it has any.
    pub caches: Option<PathBuf>,
    /// What git finds around a workspace that is a subdirectory of its repository.
    pub stand_ins: Option<git::StandIns>,
    /// Git's index, if it may list files that the command cannot open.
    pub index: Option<git::Index>,
    pub env: BTreeMap<OsString, OsString>,
    /// Our own program, which the command finds on its `PATH`.
    pub launcher: Option<PathBuf>,
    pub network: Network,
    pub rpc: Rpc,
    pub exec: Exec,
    /// Whether this is the plan of a whitelisted tool, whose guards hold in `basic` isolation too.
    pub is_tool: bool,
    /// Whether hidden entries are left out of directory listings.
    pub trims_listings: bool,
    pub limits: Limits,
    pub syscalls: Syscalls,
    pub audit_log: Option<PathBuf>,
    /// What the user should hear before the command starts.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Workspace {
    /// Canonical.
    pub root: PathBuf,
    pub access: Sourced<WorkspaceAccess>,
    pub git: Sourced<Git>,
    /// Patterns for everything below the root that is protected, for whatever reason.
    pub protect: Vec<Sourced<String>>,
    /// Patterns for everything below the root that is hidden, for whatever reason.
    pub hide: Vec<Sourced<String>>,
}

#[derive(Debug, Clone)]
pub struct Rpc {
    pub access: RpcAccess,
    pub confirm: Vec<Confirm>,
    pub confirm_command: Option<Vec<String>>,
}

#[derive(Debug, Clone)]
pub struct Grant {
    pub access: Access,
    pub backing: Backing,
    pub is_dir: bool,
    /// Whether programs in it may run.
    pub executable: bool,
    pub origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Socket,
    Device,
}

/// What the command finds at a granted path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Backing {
    /// The host's file or directory.
    Host,
    /// An empty directory that ends with the run.
    Private,
    /// A directory whose changes are kept for later runs, apart from the host's.
    Cache {
        /// Whether the host's contents show through, where there are mounts.
        over_host: bool,
    },
    /// A copy of the host's `source`, among [`Plan::files`] if that exists, and saved after the run.
    Copy { source: PathBuf, protect_keys: Vec<String> },
}

#[derive(Debug, Clone)]
pub struct Guard {
    pub kind: GuardKind,
    pub origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GuardKind {
    Protect,
    Hide,
}

impl Plan {
    /// Resolves `policy` against the files that exist now.
    pub fn new(policy: &Policy) -> Result<Self, Error> {
        let mut plan = Self::without_guards(policy)?;
        let repository = plan.grant_repository();
        plan.grant_programs(&policy.filesystem.programs);
        plan.add_guards(policy)?;
        plan.protect_path_directories(&policy.filesystem)?;
        plan.add_copies(&policy.filesystem)?;
        plan.prepare_git(repository)?;
        Ok(plan)
    }

    /// For a tool other than git, which needs nothing of the repository or the user's settings.
    pub fn without_git(policy: &Policy) -> Result<Self, Error> {
        let mut plan = Self::without_guards(policy)?;
        plan.add_guards(policy)?;
        Ok(plan)
    }

    fn without_guards(policy: &Policy) -> Result<Self, Error> {
        let home = dirs::home()
            .and_then(|home| resolve::resolve(&home).ok())
            .filter(|home| home.path != Path::new("/"));
        let workspace = grants::workspace(policy, home.as_ref().map(|home| home.path.as_path()))?;
        let here = std::env::current_dir().ok().filter(|here| here.starts_with(&workspace.path));
        let access = policy.workspace.access.clone();
        let mut plan = Self {
            isolation: policy.isolation.clone(),
            nested: policy.nested.clone(),
            home: home.as_ref().map_or("/tmp".into(), |home| home.path.clone()),
            directory: here
                .filter(|_| *access != WorkspaceAccess::None)
                .unwrap_or(workspace.path.clone()),
            grants: BTreeMap::new(),
            links: home.into_iter().flat_map(|home| home.links).collect(),
            guards: BTreeMap::new(),
            surveys: Vec::new(),
            files: BTreeMap::new(),
            caches: None,
            stand_ins: None,
            index: None,
            env: env::filtered(&policy.env),
            launcher: std::env::current_exe().ok(),
            network: policy.network.clone(),
            rpc: Rpc {
                access: policy.rpc.access.unwrap_or(match *access {
                    WorkspaceAccess::ReadWrite => RpcAccess::ReadWrite,
                    WorkspaceAccess::ReadOnly => RpcAccess::ReadOnly,
                    WorkspaceAccess::None => RpcAccess::Off,
                }),
                confirm: policy.rpc.confirm.clone(),
                confirm_command: policy.rpc.confirm_command.clone(),
            },
            workspace: Workspace {
                root: workspace.path.clone(),
                access,
                git: policy.workspace.git.clone(),
                protect: Vec::new(),
                hide: Vec::new(),
            },
            exec: policy.exec.clone(),
            is_tool: false,
            trims_listings: false,
            limits: policy.limits.clone(),
            syscalls: policy.syscalls.clone(),
            audit_log: None,
            warnings: Vec::new(),
        };
        plan.env.retain(|name, value| {
            !policy.network.withholds(&|name| std::env::var_os(name), name, value)
        });
        copies::create_state(&policy.filesystem, &workspace.path)?;
        plan.add_grants(policy, workspace)?;
        let granted = plan.grants.iter().filter(|(_, grant)| grant.access == Access::Socket);
        plan.warnings.extend(granted.filter_map(|(path, _)| sockets::warning(path)));
        if let Some(log) = &policy.audit_log {
            plan.audit_log =
                Some(plan.output_path(&plan.workspace.root.join(&log.value), &log.origin)?);
        }
        Ok(plan)
    }

    /// The grant that decides about the canonical `path`.
    pub fn grant_over(&self, path: &Path) -> Option<(&Path, &Grant)> {
        nearest(&self.grants, path)
    }

    /// The guard on the canonical `path` or on a directory above it; one that hides comes first.
    pub fn guard_over(&self, path: &Path) -> Option<(&Path, &Guard)> {
        let guards = path.ancestors().filter_map(|path| self.guards.get_key_value(path));
        guards.max_by_key(|(_, guard)| guard.kind).map(|(path, guard)| (path.as_path(), guard))
    }

    /// Whether a grant shows the host's file at the canonical `path`.
    pub fn shows(&self, path: &Path) -> bool {
        self.grant_over(path).is_some_and(|(_, grant)| grant.backing == Backing::Host)
    }

    /// Whether a grant lets the command change the host's file at the canonical `path`.
    pub fn lets_write(&self, path: &Path) -> bool {
        self.grant_over(path).is_some_and(|(_, grant)| grant.is_writable_host())
    }

    /// The host's temporary directories, best first: outside the workspace, short and ungranted.
    pub fn temporary_directories(&self) -> Vec<PathBuf> {
        // Leaves room for the names of sockets, whose paths the kernel limits to 107 bytes.
        const MAX_LENGTH: usize = 55;
        let usual = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
        let places = [std::env::temp_dir()].into_iter().chain(usual);
        let mut places: Vec<_> = places.filter_map(|place| place.canonicalize().ok()).collect();
        places.retain(|place| self.guard_over(place).is_none());
        places.sort_by_key(|place| {
            let is_long = place.as_os_str().len() > MAX_LENGTH;
            (place.starts_with(&self.workspace.root), is_long, self.shows(place))
        });
        places
    }

    /// Whether `path` itself is one of the directories that start empty.
    fn is_private(&self, path: &Path) -> bool {
        self.grants.get(path).is_some_and(|grant| grant.backing == Backing::Private)
    }

    /// The text of the file at the absolute `path`, unless a command may have had a hand in it.
    fn read_trusted(&self, path: &Path) -> Option<String> {
        read_text(path, MAX_SETTINGS).filter(|_| self.resolve_trusted(path).is_some())
    }

    fn resolve_trusted(&self, path: &Path) -> Option<resolve::Resolved> {
        resolve::resolve(path).ok().filter(|resolved| {
            let mut links = resolved.links.iter();
            !(links.any(|(link, _)| self.distrusts(link))
                || self.distrusts(&resolved.path)
                || self.lets_write(&resolved.path))
        })
    }

    /// Whether a command, in this run or an earlier one, may have made what is at `path`.
    pub fn distrusts(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| {
            parent.starts_with(&self.workspace.root) || self.lets_write(parent)
        })
    }
}

impl Grant {
    pub fn is_writable_host(&self) -> bool {
        self.access == Access::Write && self.backing == Backing::Host
    }
}

const MAX_SETTINGS: u64 = 1 << 20;

/// The first `most` bytes of a file. A pipe in its place does not stall us.
fn read_text(path: &Path, most: u64) -> Option<String> {
    use rustix::fs::{Mode, OFlags, open};
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = std::fs::File::from(open(path, flags, Mode::empty()).ok()?);
    let mut bytes = Vec::with_capacity(4096);
    file.take(most).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

fn nearest<'a, T>(map: &'a BTreeMap<PathBuf, T>, path: &Path) -> Option<(&'a Path, &'a T)> {
    path.ancestors()
        .find_map(|path| map.get_key_value(path))
        .map(|(path, value)| (path.as_path(), value))
}

impl std::fmt::Display for GuardKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Protect => "protected",
            Self::Hide => "hidden",
        })
    }
}
