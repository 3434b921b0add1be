//! The steps that make a plan, in their order.

use std::io::{self, Read};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use sandbox_sys::resolve::{Resolved, resolve};
use sandbox_sys::search_path;

use super::{Access, Plan, Purpose, Rpc, Workspace, env, forge, grants};
use crate::network::sockets;
use crate::{Error, Isolation, Origin, Policy, RpcAccess, WorkspaceAccess, dirs};

/// The largest file of settings that is read.
pub const MAX_SETTINGS: u64 = 1 << 20;

/// A plan in the making. Only this can change one.
pub struct Planner(pub(super) Plan);

impl Plan {
    /// Resolves `policy` against the files that exist now.
    pub fn new(policy: &Policy) -> Result<Self, Error> {
        let mut planner = Planner::with_grants(policy)?;
        planner.finish(policy, &Default::default())?;
        Ok(planner.0)
    }

    /// For a run on overlays, which cover `roots` or else [`Self::review_roots`].
    pub fn for_review(policy: &Policy, roots: Option<Vec<PathBuf>>) -> Result<Self, Error> {
        if *policy.isolation == Isolation::Basic {
            let origin = &policy.isolation.origin;
            let problem = format!("a review needs `full` isolation, but {origin} asks for `basic`");
            return Err(Error::new(problem));
        }
        let mut planner = Planner::with_grants(policy)?;
        planner.purpose = Purpose::Review;
        planner.finish(policy, &Default::default())?;
        planner.isolation = Origin::Flag("--review").with(Isolation::Full);
        let roots = roots.unwrap_or_else(|| planner.review_roots());
        if roots.len() > 1 {
            // Each overlay is a file system of its own, at whose edge git would stop looking upwards.
            planner.env.entry("GIT_DISCOVERY_ACROSS_FILESYSTEM".into()).or_insert("1".into());
        }
        // What appears at a protected path is kept out by the apply, so it need not be watched for.
        planner.walks.retain(|walk| !roots.iter().any(|root| walk.root.starts_with(root)));
        Ok(planner.0)
    }
}

impl Planner {
    /// The workspace and what the policy grants by name.
    pub(super) fn with_grants(policy: &Policy) -> Result<Self, Error> {
        let home = dirs::home()
            .and_then(|home| resolve(&home).ok())
            .filter(|home| home.path != Path::new("/"));
        let workspace = grants::workspace(policy, home.as_ref().map(|home| home.path.as_path()))?;
        let access = policy.workspace.access.clone();
        let directory = match std::env::current_dir() {
            Ok(here) if here.starts_with(&workspace.path) && *access != WorkspaceAccess::None => {
                here
            }
            _ => workspace.path.clone(),
        };
        let (home, links) = match home {
            Some(home) => (home.path, home.links),
            None => ("/tmp".into(), Vec::new()),
        };
        let network = forge::network(policy);
        let mut planner = Self(Plan {
            began: sandbox_sys::status::file_time(),
            isolation: policy.isolation.clone(),
            nested: policy.nested.clone(),
            home,
            directory,
            links: links.into_iter().collect(),
            env: env::filtered(policy, &network),
            launcher: std::env::current_exe().ok(),
            network,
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
            },
            exec: policy.exec.clone(),
            sources: policy.sources.clone(),
            agent: policy.agent.clone(),
            limits: policy.limits.clone(),
            syscalls: policy.syscalls.clone(),
            ..Plan::default()
        });
        planner.add_grants(policy, workspace)?;
        for (path, grant) in &planner.0.grants {
            if grant.access == Access::Socket {
                planner.0.warnings.extend(sockets::warning(path));
            }
        }
        if let Some(log) = &policy.audit_log {
            let path = planner.workspace.root.join(&log.value);
            planner.audit_log = Some(planner.output_path(&path, &log.origin)?);
        }
        Ok(planner)
    }

    /// All the rest, with the `inherited` guards beside the policy's.
    pub(super) fn finish(
        &mut self,
        policy: &Policy,
        inherited: &sandbox_guard::Guards,
    ) -> Result<(), Error> {
        // Guards are needed only inside grants, so every grant of the host's files comes first.
        self.add_held_state(&policy.filesystem)?;
        let repository = self.grant_repository()?;
        self.grant_programs(&policy.filesystem.programs);
        self.add_guards(policy, inherited)?;
        self.add_guards_from_above()?;
        self.hold_shown_files(&policy.filesystem)?;
        self.hold_linked_settings()?;
        self.protect_path_directories(&policy.filesystem)?;
        // A copy must not open what a guard closes, and git must be told of the hidden files.
        self.add_copies(&policy.filesystem)?;
        self.add_runtimes(&policy.filesystem);
        if !self.is_for_tool() {
            self.link_nix_profiles();
            self.add_authorities();
            self.copy_ssh_settings();
            if let Some(key) = &policy.signing_key {
                self.add_signing(key)?;
            }
        }
        self.name_repository(repository.as_ref())?;
        self.prepare_git(repository)?;
        self.find_proxies();
        Ok(())
    }

    /// The text of the file at the absolute `path`, unless a command may have had a hand in it.
    pub(super) fn read_trusted(&self, path: &Path) -> Option<String> {
        let text = read_text(path, MAX_SETTINGS).ok()?;
        self.resolve_trusted(path)?;
        Some(text)
    }

    pub(super) fn resolve_trusted(&self, path: &Path) -> Option<Resolved> {
        search_path::trusted(path, &|path| self.distrusts(path))
    }
}

impl Deref for Planner {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

impl DerefMut for Planner {
    fn deref_mut(&mut self) -> &mut Plan {
        &mut self.0
    }
}

/// A file of at most `limit` bytes. A pipe in its place does not stall us.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = std::fs::File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let mut bytes = Vec::with_capacity(4096);
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// The first `limit` bytes of a file that may be large, without growing a buffer step by step.
pub fn read_up_to(file: std::fs::File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
