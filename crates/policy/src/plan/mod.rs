//! A policy on this machine: every path resolved once, into grants and guards.
//!
//! Making a plan writes nothing, and nothing changes a plan once it is made.

pub(crate) mod authorities;
pub mod basic;
mod copies;
mod env;
mod forge;
pub mod git;
mod grants;
mod guards;
mod holds;
mod masks;
mod nix;
mod planner;
mod programs;
mod proxies;
mod root_only;
mod runtimes;
mod settings;
mod signing;
mod ssh;
pub mod state;
mod tool;
pub mod walk;
mod widen;
mod wildcards;
pub mod work_tree;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use sandbox_guard::GuardKind;
use sandbox_guard::{FileKind, Guards, PathMap, Ruling};
use sandbox_sys::resolve::resolve;

pub(crate) use self::copies::without_users;
pub use self::copies::{CACHES, MAX_COPY};
pub use self::holds::Holds;
pub use self::masks::Examined;
use self::planner::Planner;
pub use self::planner::read_text;
pub use self::signing::SigningKey;
pub use self::tool::{NOT_FOUND, Tool};
use self::walk::PatternWalk;
pub use self::walk::listings::LISTINGS;
use crate::{
    Confirm, Exec, Git, Isolation, Limits, Network, Origin, RpcAccess, Sourced, Syscalls,
    WorkspaceAccess,
};

pub type Guard = sandbox_guard::Guard<Origin>;

/// Its paths are absolute and free of links.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub(crate) purpose: Purpose,
    /// When it began to look at the files.
    pub(crate) began: (i64, i64),
    pub(crate) isolation: Sourced<Isolation>,
    pub(crate) nested: Sourced<bool>,
    pub(crate) workspace: Workspace,
    pub(crate) home: PathBuf,
    pub(crate) directory: PathBuf,
    pub(crate) grants: PathMap<Grant>,
    pub(crate) links: BTreeMap<PathBuf, PathBuf>,
    pub(crate) files: BTreeMap<PathBuf, Vec<u8>>,
    pub(crate) guards: Guards<Origin>,
    pub(crate) walks: Vec<PatternWalk>,
    pub(crate) new_listings: Option<Vec<u8>>,
    pub(crate) missing_directories: Vec<MissingDirectory>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) network: Network,
    pub(crate) signing: Option<SigningKey>,
    pub(crate) rpc: Rpc,
    pub(crate) exec: Exec,
    pub(crate) agent: crate::agent::Agent,
    pub(crate) limits: Limits,
    pub(crate) syscalls: Syscalls,
    pub(crate) warnings: Vec<String>,
    pub(crate) covers: Guards<Origin>,
    /// Our state and the user's policies, both as named and as resolved.
    pub(crate) own_directories: Vec<PathBuf>,
    pub(crate) caches: Option<PathBuf>,
    pub(crate) states: Vec<state::HeldState>,
    pub(crate) audit_log: Option<PathBuf>,
    /// Our own program, which the command finds on its `PATH`.
    pub(crate) launcher: Option<PathBuf>,
    pub(crate) index: Option<git::Index>,
    pub(crate) staged: OnceLock<git::index::Entries>,
    pub(crate) repositories: git::Repositories,
    pub(crate) users_hooks_paths: Vec<String>,
    pub(crate) holds: Holds,
    /// Like `files`, but in our own directory.
    pub(crate) mounted_files: BTreeMap<PathBuf, Vec<u8>>,
    pub(crate) unmasked: BTreeMap<PathBuf, Vec<u8>>,
    /// Those of them that git has the same contents of.
    pub(crate) committed: Vec<PathBuf>,
    pub(crate) remembered_masks: BTreeSet<PathBuf>,
    pub(crate) runtimes: runtimes::Runtimes,
    pub(crate) sources: Vec<std::sync::Arc<crate::Source>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    #[default]
    Run,
    /// A run whose every change waits in a review, so that nothing need be held.
    Review,
    /// A whitelisted program.
    Tool {
        /// Whether hidden entries are left out of its listings.
        trims_listings: bool,
    },
}

#[derive(Debug, Clone, Default)]
pub struct Workspace {
    pub root: PathBuf,
    pub access: Sourced<WorkspaceAccess>,
    pub git: Sourced<Git>,
}

#[derive(Debug, Clone)]
pub struct MissingDirectory {
    /// As it is written, so that creating it follows no link at its end.
    pub path: PathBuf,
    pub origin: Origin,
    /// It is ours, and is made only so that it can be covered.
    pub is_for_cover: bool,
}

#[derive(Debug, Clone, Default)]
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
    /// The command's lasting version of the host's, which is stored at `own`.
    Held { own: PathBuf },
}

impl Plan {
    pub fn isolation(&self) -> &Sourced<Isolation> {
        &self.isolation
    }

    /// Whether the command may build a sandbox of its own.
    pub fn nested(&self) -> &Sourced<bool> {
        &self.nested
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// The command's home directory.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Where the command starts.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// What the command can see. The deepest grant above a path decides.
    pub fn grants(&self) -> &PathMap<Grant> {
        &self.grants
    }

    /// Symbolic links that lead to grants, such as `/bin`, with their contents.
    pub fn links(&self) -> &BTreeMap<PathBuf, PathBuf> {
        &self.links
    }

    /// Files that we make up for the command, with their contents.
    pub fn files(&self) -> &BTreeMap<PathBuf, Vec<u8>> {
        &self.files
    }

    /// The judge: all that is guarded, existing or not, whatever the grants.
    pub fn guards(&self) -> &Guards<Origin> {
        &self.guards
    }

    /// The walks that found the covers, kept to notice paths that appear during the run.
    pub fn walks(&self) -> &[PatternWalk] {
        &self.walks
    }

    /// What the plan takes to exist, and a run must create first.
    pub fn missing_directories(&self) -> &[MissingDirectory] {
        &self.missing_directories
    }

    /// Whether a run creates a directory at the canonical `path` before it starts.
    pub fn will_create(&self, path: &Path) -> bool {
        let mut missing = self.missing_directories.iter();
        missing.any(|it| resolve(&it.path).is_ok_and(|it| it.path.starts_with(path)))
    }

    pub fn env(&self) -> &BTreeMap<OsString, OsString> {
        &self.env
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn signing(&self) -> Option<&SigningKey> {
        self.signing.as_ref()
    }

    pub fn rpc(&self) -> &Rpc {
        &self.rpc
    }

    pub fn exec(&self) -> &Exec {
        &self.exec
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn syscalls(&self) -> &Syscalls {
        &self.syscalls
    }

    /// What the user should hear before the command starts.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The guarded paths that exist now and that a grant would leave open. The kernel covers each.
    pub fn covers(&self) -> &PathMap<Guard> {
        self.covers.paths()
    }

    /// Where the changes to this workspace's caches are kept, if it has any.
    pub fn caches(&self) -> Option<&Path> {
        self.caches.as_deref()
    }

    pub fn audit_log(&self) -> Option<&Path> {
        self.audit_log.as_deref()
    }

    /// The index of the workspace's repository.
    pub fn git_index(&self) -> Option<&git::Index> {
        self.index.as_ref()
    }

    pub fn repositories(&self) -> &git::Repositories {
        &self.repositories
    }

    pub fn holds(&self) -> &Holds {
        &self.holds
    }

    /// The files that `mask` names and that need no cover, with their contents.
    pub fn unmasked(&self) -> &BTreeMap<PathBuf, Vec<u8>> {
        &self.unmasked
    }

    /// Whether the command has versions of its own. Git as a tool needs them to switch branches.
    pub fn can_hold(&self) -> bool {
        matches!(self.purpose, Purpose::Run | Purpose::Tool { trims_listings: false })
    }

    /// Whether the command may make repositories, whose settings are then checked.
    pub fn checks_repositories(&self) -> bool {
        self.purpose == Purpose::Run && *self.workspace.git != Git::ReadWrite
    }

    pub fn is_for_review(&self) -> bool {
        self.purpose == Purpose::Review
    }

    pub fn is_for_tool(&self) -> bool {
        matches!(self.purpose, Purpose::Tool { .. })
    }

    /// The grant that decides about `path`.
    pub fn grant_over(&self, path: &Path) -> Option<(&Path, &Grant)> {
        self.grants.over(path)
    }

    /// The cover on `path` or on a directory above it; one that hides comes first.
    pub fn cover_over<'a>(&self, path: &'a Path) -> Option<Ruling<'a, Origin>> {
        let outermost = self.covers.judge(path, FileKind::Directory)?;
        let mut unheld = self.holds.unheld.iter().filter(|it| it.starts_with(outermost.at));
        match unheld.find(|it| path.starts_with(it)) {
            Some(open) if outermost.kind == GuardKind::Hold => {
                let (at, guard) =
                    self.covers().over(path).filter(|(at, _)| at.starts_with(open))?;
                let at = path.ancestors().find(|above| *above == at)?;
                Some(Ruling { at, kind: guard.kind, origin: guard.origin.clone() })
            }
            _ => Some(outermost),
        }
    }

    /// Whether `path` is among the system's files, which hold no secret of the project.
    pub fn is_systems(&self, path: &Path) -> bool {
        !path.starts_with(&self.workspace.root)
            && self.grant_over(path).is_some_and(|(_, grant)| grant.origin.is_default())
    }

    /// Whether a cover hides `path`.
    pub fn hides(&self, path: &Path) -> bool {
        self.cover_over(path).is_some_and(|cover| cover.kind == GuardKind::Hide)
    }

    /// Whether a grant shows the host's file at `path`.
    pub fn shows(&self, path: &Path) -> bool {
        self.grant_over(path).is_some_and(|(_, grant)| grant.backing == Backing::Host)
    }

    /// Whether a grant lets the command change the host's file at `path`.
    pub fn lets_write(&self, path: &Path) -> bool {
        self.grant_over(path).is_some_and(|(_, grant)| grant.is_writable_host())
    }

    /// Whether the grants would let the command do at `path` what a guard of this `kind` forbids.
    pub fn needs_cover(&self, path: &Path, kind: GuardKind) -> bool {
        let holds_writable = || self.grants.below(path).any(|(_, grant)| grant.is_writable_host());
        match kind {
            GuardKind::Hide | GuardKind::Mask => self.shows(path),
            GuardKind::Protect | GuardKind::Hold => {
                self.lets_write(path) || (self.shows(path) && holds_writable())
            }
        }
    }

    /// Whether a command, in this run or an earlier one, may have made or changed what is at `path`.
    pub fn distrusts(&self, path: &Path) -> bool {
        self.lets_write(path)
            || path.parent().is_some_and(|parent| {
                parent.starts_with(&self.workspace.root) || self.lets_write(parent)
            })
    }

    /// The host's temporary directories, best first: outside the workspace, short and ungranted.
    pub fn temporary_directories(&self) -> Vec<PathBuf> {
        // Leaves room for the names of sockets, whose paths the kernel limits to 107 bytes.
        const MAX_LENGTH: usize = 55;
        let usual = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
        let places = [std::env::temp_dir()].into_iter().chain(usual);
        let mut places: Vec<_> = places.filter_map(|place| place.canonicalize().ok()).collect();
        places.retain(|place| self.cover_over(place).is_none());
        places.sort_by_key(|place| {
            let is_long = place.as_os_str().len() > MAX_LENGTH;
            (place.starts_with(&self.workspace.root), is_long, self.shows(place))
        });
        places
    }

    /// What a review covers: the workspace and the writable git directories outside it, without
    /// those inside another. The one that holds the workspace comes first.
    pub fn review_roots(&self) -> Vec<PathBuf> {
        let mut roots = vec![self.workspace.root.clone()];
        for (path, grant) in &self.grants {
            if grant.is_writable_host() && grant.is_dir && path.join("HEAD").is_file() {
                roots.push(path.clone());
            }
        }
        roots.sort();
        roots.dedup_by(|inner, outer| inner.starts_with(outer));
        roots.sort_by_key(|root| !self.workspace.root.starts_with(root));
        roots
    }

    /// Whether `path` itself is one of the directories that start empty.
    fn is_private(&self, path: &Path) -> bool {
        self.grants.get(path).is_some_and(|grant| grant.backing == Backing::Private)
    }
}

impl Grant {
    pub(crate) fn of_host(access: Access, is_dir: bool, origin: &Origin) -> Self {
        let executable = matches!(access, Access::Read | Access::Write);
        Self { access, backing: Backing::Host, is_dir, executable, origin: origin.clone() }
    }

    /// Whether the command works on a copy of one file, in its private home.
    pub fn is_copy(&self) -> bool {
        !self.is_dir && matches!(self.backing, Backing::Copy { .. } | Backing::Held { .. })
    }

    pub fn is_writable_host(&self) -> bool {
        self.access == Access::Write && self.backing == Backing::Host
    }
}
