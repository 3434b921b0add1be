//! Turns the workspace and the `[filesystem]` lists into grants.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path, PathBuf};

use sandbox_log::text::{plain_path, shell_word};
use sandbox_sys::resolve::{Resolved, resolve};

use super::wildcards::{has_wildcard, matching_in};
use super::{Access, Backing, Grant, MissingDirectory, Plan, Planner};
use crate::show::quote_path;
use crate::{Error, Origin, PathEntry, Policy, Sourced, WorkspaceAccess};

pub const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Finds the workspace, refusing one that would give away the home directory by accident.
pub fn workspace(policy: &Policy, home: Option<&Path>) -> Result<Resolved, Error> {
    let named = policy.workspace.path.clone().unwrap_or(Origin::default().with(".".into()));
    let refuse = |problem: &dyn std::fmt::Display| {
        Error::at(
            &named.origin,
            format!("cannot use {} as the workspace: {problem}", plain_path(&named.value)),
        )
    };
    let root = path::absolute(&named.value)
        .and_then(|path| resolve(&path))
        .map_err(|error| refuse(&error))?;
    match &root.metadata {
        None => return Err(refuse(&"it does not exist; create it first")),
        Some(metadata) if !metadata.is_dir() => return Err(refuse(&"it is not a directory")),
        Some(_) => {}
    }
    // The current directory is likely to have been the workspace of an earlier run.
    let here = || {
        std::env::current_dir()
            .ok()
            .filter(|here| !home.unwrap_or(Path::new("/")).starts_with(here))
    };
    let leads_out = |link: &Path| {
        here().is_some_and(|here| link.starts_with(&here) && !root.path.starts_with(&here))
    };
    if let Some((link, _)) = root.links.iter().find(|(link, _)| leads_out(link)) {
        return Err(planted(link, &root.path, &named.origin));
    }
    let holds_home = home.unwrap_or(Path::new("/")).starts_with(&root.path);
    if holds_home && !matches!(named.origin, Origin::Flag(_)) {
        let path = shell_word(&root.path);
        return Err(Error::at(
            &named.origin,
            format!(
                "the workspace would be {path}, which holds your whole home directory. Change to a project's directory, or insist with `--workspace {path}`"
            ),
        ));
    }
    Ok(root)
}

impl Planner {
    pub(super) fn add_grants(&mut self, policy: &Policy, workspace: Resolved) -> Result<(), Error> {
        let lists = &policy.filesystem;
        let mut requests = Vec::new();
        for entry in lists.state.iter().filter(|entry| !entry.optional) {
            let (path, origin) = (self.workspace.root.join(&entry.path), entry.origin.clone());
            if !path.is_dir() {
                self.missing_directories.push(MissingDirectory {
                    path,
                    origin,
                    is_for_cover: false,
                });
            }
        }
        // One within another is only created. It needs no grant, and may be the user's link.
        let mut state = lists.state.clone();
        state.retain(|it| !lists.state.iter().any(|outer| it.path.parent() == Some(&outer.path)));
        for (access, list) in [
            (Access::Write, &lists.write),
            (Access::Write, &state),
            (Access::Read, &lists.read),
            (Access::Socket, &lists.sockets),
        ] {
            for entry in list {
                requests.extend(self.request(entry, &entry.path, access)?);
            }
        }
        for entry in &lists.devices {
            for path in matching_devices(entry)? {
                requests.extend(self.request(entry, &path, Access::Device)?);
            }
        }
        // Parents first, so that each grant can see whether it adds anything.
        requests.sort_by(|a, b| a.0.path.cmp(&b.0.path));

        let (access, backing) = match *self.workspace.access {
            WorkspaceAccess::ReadWrite => (Access::Write, Backing::Host),
            WorkspaceAccess::ReadOnly => (Access::Read, Backing::Host),
            WorkspaceAccess::None => (Access::Read, Backing::Private),
        };
        let origin = self.workspace.access.origin.clone();
        self.insert(
            &workspace.path,
            Grant { access, backing, is_dir: true, executable: true, origin },
        )?;
        for path in TEMPORARY.map(Path::new) {
            let is_shared = requests.iter().any(|(resolved, _)| resolved.path == path);
            let is_hosts_link = self.shows(path) && path.is_symlink();
            if !(is_shared || is_hosts_link || self.grants.contains_key(path)) {
                self.grants.insert(path.into(), private("temporary directories are private"));
            }
        }
        for (resolved, grant) in &requests {
            if self.adds_something(&resolved.path, grant) {
                self.insert(&resolved.path, grant.clone())?;
            }
        }
        if !self.shows(&self.home) {
            let home = self.home.clone();
            self.grants.entry(home).or_insert(private("the home directory is private"));
        }

        let named =
            policy.workspace.path.as_ref().map(|path| path.origin.clone()).unwrap_or_default();
        for (resolved, origin) in requests
            .into_iter()
            .map(|(resolved, grant)| (resolved, grant.origin))
            .chain([(workspace, named)])
        {
            self.refuse_planted_links(&resolved, &origin)?;
            self.links.extend(resolved.links);
        }
        Ok(())
    }

    fn request(
        &self,
        entry: &Sourced<PathEntry>,
        path: &Path,
        access: Access,
    ) -> Result<Option<(Resolved, Grant)>, Error> {
        let refuse = |problem: &str| {
            Err(Error::at(&entry.origin, format!("cannot grant {}: {problem}", plain_path(path))))
        };
        let resolved = match resolve(&self.workspace.root.join(path)) {
            Ok(resolved) => resolved,
            Err(error)
                if entry.optional && error.kind() == std::io::ErrorKind::PermissionDenied =>
            {
                return Ok(None);
            }
            Err(error) => return refuse(&error.to_string()),
        };
        let Some(kind) = resolved.metadata.as_ref().map(fs::Metadata::file_type) else {
            if self.will_create(&resolved.path) && matches!(access, Access::Read | Access::Write) {
                return Ok(Some((resolved, Grant::of_host(access, true, &entry.origin))));
            }
            if entry.optional {
                return Ok(None);
            }
            return refuse(&format!(
                "it does not exist. Create it, or write {{ path = {}, optional = true }} in a policy",
                quote_path(path)
            ));
        };
        let is_device = kind.is_char_device() || kind.is_block_device();
        let under = |directory| resolved.path.starts_with(directory);
        match access {
            _ if under("/proc") => {
                refuse("the sandbox has a /proc of its own, which needs no grant")
            }
            _ if under("/dev/pts") || resolved.path == Path::new("/dev") => refuse(
                "the sandbox has a /dev of its own; list single devices under filesystem.devices",
            ),
            Access::Socket if !kind.is_socket() => refuse("it is not a socket"),
            Access::Device if !(is_device || kind.is_dir() && under("/dev")) => {
                refuse("it is not a device")
            }
            Access::Read | Access::Write if is_device => {
                refuse("it is a device; list it under filesystem.devices")
            }
            Access::Read | Access::Write if kind.is_socket() => {
                refuse("it is a socket; list it under filesystem.sockets")
            }
            _ => Ok(Some((resolved, Grant::of_host(access, kind.is_dir(), &entry.origin)))),
        }
    }

    /// Grants add up, so one inside a wider one changes nothing. `workspace.access` has the last word on the workspace.
    pub(super) fn adds_something(&self, path: &Path, grant: &Grant) -> bool {
        let covers = |over: &Grant| {
            over.backing == Backing::Host
                && (over.access == grant.access
                    || (over.access, grant.access) == (Access::Write, Access::Read))
        };
        path != self.workspace.root && !self.grant_over(path).is_some_and(|(_, over)| covers(over))
    }

    fn insert(&mut self, path: &Path, grant: Grant) -> Result<(), Error> {
        if path != Path::new("/") {
            self.grants.insert(path.into(), grant);
            return Ok(());
        }
        // The root itself stays ours, with its own /proc, /dev and /tmp.
        let failed = |error| Error::at(&grant.origin, format!("cannot list /: {error}"));
        for entry in fs::read_dir(path).map_err(failed)? {
            let path = entry.map_err(failed)?.path();
            if let Ok(target) = fs::read_link(&path) {
                self.links.insert(path, target);
            } else if !["/proc", "/dev", "/tmp"].map(Path::new).contains(&path.as_path()) {
                let grant = Grant { is_dir: path.is_dir(), ..grant.clone() };
                self.grants.entry(path).or_insert(grant);
            }
        }
        Ok(())
    }
}

impl Plan {
    /// Whether the home directory is a temporary one, as for a user who has none.
    pub fn has_temporary_home(&self) -> bool {
        TEMPORARY.iter().any(|path| self.home == Path::new(path))
    }

    /// Checks a file that the supervisor will write, and returns its absolute path.
    pub fn output_path(&self, path: &Path, origin: &Origin) -> Result<PathBuf, Error> {
        let unusable =
            |error| Error::at(origin, format!("cannot use {}: {error}", plain_path(path)));
        let absolute = path::absolute(path).map_err(unusable)?;
        let resolved = resolve(&absolute).map_err(unusable)?;
        self.refuse_planted_links(&resolved, origin)?;
        // A link such as /dev/stderr may lead to a pipe, which has no path.
        Ok(if resolved.links.iter().any(|(link, _)| link.starts_with("/proc")) {
            absolute
        } else {
            resolved.path
        })
    }

    /// A link where commands can write may have been left there to redirect the next run.
    pub(super) fn refuse_planted_links(
        &self,
        resolved: &Resolved,
        origin: &Origin,
    ) -> Result<(), Error> {
        // With all of the root granted, its links cannot lead anywhere new.
        let is_planted =
            |link: &Path| self.distrusts(link) && self.workspace.root != Path::new("/");
        match resolved.links.iter().find(|(link, _)| is_planted(link)) {
            None => Ok(()),
            Some((link, _)) => Err(planted(link, &resolved.path, origin)),
        }
    }
}

fn planted(link: &Path, target: &Path, origin: &Origin) -> Error {
    Error::at(
        origin,
        format!(
            "{} is a symbolic link in a directory that sandboxed commands can change, so it is not followed. If you do mean {}, name that path",
            plain_path(link),
            plain_path(target),
        ),
    )
}

fn private(reason: &'static str) -> Grant {
    Grant {
        access: Access::Write,
        backing: Backing::Private,
        is_dir: true,
        executable: true,
        origin: Origin::Rule(reason),
    }
}

/// The paths that an entry such as `/dev/nvidia*` stands for; the entry itself if there are none.
fn matching_devices(entry: &Sourced<PathEntry>) -> Result<Vec<PathBuf>, Error> {
    let name = entry.path.file_name().unwrap_or_default();
    let mut paths = Vec::new();
    if has_wildcard(name) {
        // If the directory cannot be listed, the entry is reported as missing.
        paths = matching_in(&entry.path.with_file_name(""), name)
            .map_err(|error| Error::at(&entry.origin, error))?;
    }
    if paths.is_empty() {
        paths.push(entry.path.clone());
    }
    Ok(paths)
}
