//! Whether a plan lets the command use a file of the host.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD};
use sandbox_confine::Level;
use sandbox_guard::{FileKind, Ruling};
use sandbox_policy::lower::{DEVICES, OWN_DIRECTORY};
use sandbox_policy::plan::{Access, Backing, Grant, Guard, GuardKind};
use sandbox_policy::{Git, Origin, Plan};
use sandbox_sys::handle::{by_handle, locate, open_resolved};
use sandbox_sys::resolve::{Resolved, resolve};

use super::toolchains::Toolchains;
use super::{Fix, Verdict, caution};
use crate::pattern::Patterns;
use crate::text::{plain_path, shell_word};

/// Names of the command's own streams and terminals.
const OWN_DEVICES: [&str; 6] =
    ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/dev/ptmx", "/dev/pts"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    /// Read, list or execute it; connect, if it is a socket.
    Read,
    /// Change it, or create it if it is missing.
    Write,
    /// Create, remove or rename its name, which changes the directory above.
    Rename,
}

/// An operation on one path.
pub struct Question<'a> {
    plan: &'a Plan,
    operation: Operation,
    asked: &'a Path,
    pub resolved: Resolved,
}

impl<'a> Question<'a> {
    /// Looks up the absolute `asked` on the host.
    pub fn new(plan: &'a Plan, operation: Operation, asked: &'a Path) -> io::Result<Self> {
        let resolved = match (asked.parent(), asked.file_name()) {
            // On the host these would lead to our own process.
            _ if is_own(asked) => {
                Resolved { path: asked.into(), links: Vec::new(), metadata: None }
            }
            (Some(parent), Some(name)) if operation == Operation::Rename => {
                let mut resolved = resolve(parent)?;
                resolved.path.push(name);
                Resolved { metadata: resolved.path.symlink_metadata().ok(), ..resolved }
            }
            _ => resolve(asked)?,
        };
        Ok(Self { plan, operation, asked, resolved })
    }

    /// Like [`Self::new`], but fails at any link, also one that is put there meanwhile.
    pub fn without_links(
        plan: &'a Plan,
        operation: Operation,
        asked: &'a Path,
    ) -> io::Result<Self> {
        let metadata = match open_resolved(asked) {
            _ if is_own(asked) => None,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                None
            }
            found => Some(File::from(found?).metadata()?),
        };
        let resolved = Resolved { path: asked.into(), links: Vec::new(), metadata };
        Ok(Self { plan, operation, asked, resolved })
    }

    /// What the policy says, whatever the file's own permissions.
    pub fn judge(&self, level: Level) -> Verdict {
        if let Some(verdict) = self.supplied(level) {
            return verdict;
        }
        let Some((at, guard)) = self.guard() else {
            let cover = self.plan.cover_over(&self.resolved.path);
            return match cover.filter(|it| it.kind == GuardKind::Hold) {
                Some(_) => self.granted(level).note("it is held: the command has its own version"),
                None => self.granted(level),
            };
        };
        let is_missing = !self.will_exist(&at);
        let limit = match guard.kind {
            GuardKind::Hide
                if is_missing && self.operation != Operation::Read && level == Level::Full =>
            {
                "but does not exist; a command can create it, and it is hidden from then on"
            }
            GuardKind::Mask if is_missing => {
                "but does not exist; once it holds a secret, it is covered"
            }
            _ => return self.guarded(&at, &guard),
        };
        let note = format!("{} is {} ({}), {limit}", plain_path(at), guard.kind, guard.origin);
        Verdict { fix: None, ..self.granted(level) }.note(note)
    }

    /// What would really happen.
    pub fn judge_with_permissions(&self, level: Level) -> Verdict {
        match self.judge(level) {
            verdict if self.is_permitted() => self.advised(verdict, &Toolchains::default()),
            verdict if verdict.allowed => Verdict::by_permissions(),
            verdict => verdict.note("the permissions on the host refuse it too"),
        }
    }

    /// `verdict`, with a built-in policy as its fix where one fits.
    pub(super) fn advised(&self, verdict: Verdict, toolchains: &Toolchains) -> Verdict {
        if verdict.allowed || self.guard().is_some() {
            return verdict;
        }
        toolchains.advise(self.plan, self, verdict)
    }

    pub(super) fn is_allowed_by(&self, other: &Plan) -> bool {
        Question::new(other, self.operation, self.asked)
            .is_ok_and(|it| it.judge(Level::Full).allowed)
    }

    /// Whether the operation would get past the permissions on the host, outside any sandbox.
    pub fn is_permitted(&self) -> bool {
        let wanted = match self.operation {
            _ if self.supplied(Level::Full).is_some() => return true,
            Operation::Read if self.resolved.metadata.is_none() => return true,
            Operation::Read => fs::Access::READ_OK,
            _ => fs::Access::WRITE_OK,
        };
        let target = self.target();
        let Ok(handle) = open_resolved(target) else { return self.plan.will_create(target) };
        fs::accessat(CWD, by_handle(&handle), wanted, AtFlags::EACCESS).is_ok()
    }

    /// Whether a command would find something at `path` when it starts.
    fn will_exist(&self, path: &Path) -> bool {
        entry_at(path).is_some() || self.plan.will_create(path)
    }

    /// What the sandbox has of its own, in place of the host's.
    fn supplied(&self, level: Level) -> Option<Verdict> {
        let path = &self.resolved.path;
        let is_among = |names: &[&str]| names.iter().any(|name| path.starts_with(name));
        if is_among(&DEVICES) || is_among(&OWN_DEVICES) {
            return Some(Verdict::allow("every sandbox has this device"));
        }
        let kept = |how: &str, grant: &Grant| Some(Verdict::allow(how).by(&grant.origin));
        match self.plan.grant_over(path).map(|(_, grant)| (&grant.backing, grant)) {
            Some((Backing::Cache { .. }, grant)) => {
                return kept("it is in a cache, whose changes never reach the host", grant);
            }
            Some((Backing::Held { .. }, grant)) if self.guard().is_none() => {
                return kept(
                    "the command has its own version; only `share` reaches the host",
                    grant,
                );
            }
            Some((Backing::Copy { .. }, grant)) => {
                return kept("the command has a copy, which is saved when it ends", grant);
            }
            _ => {}
        }
        if !is_own(path) && !self.plan.files().contains_key(path) {
            return None;
        }
        Some(match self.operation {
            Operation::Read => Verdict::allow("the sandbox supplies it"),
            Operation::Write if super::beyond::is_writable_in_proc(self.plan, level, path) => {
                Verdict::allow("the sandbox supplies it")
            }
            _ => Verdict::deny("the sandbox supplies it, read-only"),
        })
    }

    /// The guard that is in the way, and the path that it is on.
    fn guard(&self) -> Option<(PathBuf, Guard)> {
        let (plan, path) = (self.plan, &self.resolved.path);
        let mut found = Vec::new();
        // A directory above a cover is pinned.
        if self.operation == Operation::Rename
            && let Some((at, guard)) = plan.covers().below(path).next()
        {
            found.push((at.to_owned(), guard.clone()));
        }
        let kind = match &self.resolved.metadata {
            Some(file) if file.is_symlink() => FileKind::Link,
            file => FileKind::directory_if(file.as_ref().is_some_and(|file| file.is_dir())),
        };
        // A hidden link cannot be followed, while a protected one can.
        let links = self.resolved.links.iter().filter_map(|(link, _)| plan.cover_over(link));
        let hidden_links = links.filter(|cover| cover.kind == GuardKind::Hide);
        let mut own = plan.guards().judge(path, kind);
        // Hiding does not keep a path from being created, but protecting it as well does.
        // Nor does a mask matter on a file that has no cover.
        let is_unmasked = |it: &Ruling<_>| {
            it.kind == GuardKind::Mask
                && self.will_exist(it.at)
                && plan.cover_over(path).is_none_or(|cover| cover.kind < it.kind)
        };
        if own.as_ref().is_some_and(is_unmasked) {
            own = plan.cover_over(path);
        } else if self.operation != Operation::Read
            && own.as_ref().is_some_and(|it| !self.will_exist(it.at))
        {
            let mut protecting = plan.guards().clone();
            protecting.retain(|kind| !kind.conceals());
            own = protecting.judge(path, kind).or(own);
        }
        // Where the grants refuse it anyway, they are the reason to give.
        let own = own.filter(|it| plan.needs_cover(path, it.kind));
        for Ruling { at, kind, origin } in hidden_links.chain(own) {
            found.push((at.to_owned(), Guard { kind, origin }));
        }
        found.retain(|(_, guard)| guard.kind.conceals() || self.operation != Operation::Read);
        found.into_iter().max_by_key(|(_, guard)| guard.kind)
    }

    fn guarded(&self, at: &Path, guard: &Guard) -> Verdict {
        let workspace = self.plan.workspace();
        let fix = match &guard.origin {
            Origin::Rule(_) if at.starts_with("/etc") && self.operation == Operation::Read => {
                Some(Fix::Grant(Access::Read, self.resolved.path.clone()))
            }
            Origin::Rule(_) => None,
            origin if *origin == workspace.git.origin => Some(match *workspace.git {
                Git::ReadOnly => Fix::Set("workspace", r#"git = "commit""#),
                _ => Fix::Set("workspace", r#"git = "read-write""#),
            }),
            _ if guard.kind == GuardKind::Mask
                && self.operation != Operation::Read
                && self.is_held_too(at) =>
            {
                Some(Fix::Advice(
                    "take it back with a `!` pattern in both `mask` and `hold`".into(),
                ))
            }
            _ => self.taken_back(at, guard).or(Some(Fix::Advice("remove that rule".into()))),
        };
        let verdict = Verdict::deny(format!("{} is {}", self.name(at), guard.kind))
            .by(&guard.origin)
            .fix(fix);
        match (self.will_exist(at), guard.kind) {
            (_, GuardKind::Hold) => {
                verdict.note("the command changes its own version; what is not known to be harmless waits in `sandbox review`")
            }
            (true, GuardKind::Mask) if self.operation == Operation::Read => {
                verdict.note("it opens, and has its secret values replaced")
            }
            (true, _) => verdict,
            (false, GuardKind::Protect) => {
                verdict.note("it does not exist; if it appears, it is moved to `sandbox review`")
            }
            (false, GuardKind::Hide | GuardKind::Mask) => {
                verdict.note("it does not exist; if it appears, it is hidden")
            }
        }
    }

    fn is_held_too(&self, path: &Path) -> bool {
        let mut holding = self.plan.guards().clone();
        holding.retain(|kind| kind == GuardKind::Hold);
        holding.judge(path, FileKind::File).is_some()
    }

    /// The `!` pattern that lifts a guard, if one of the workspace's patterns made it.
    fn taken_back(&self, at: &Path, guard: &Guard) -> Option<Fix> {
        let root = &self.plan.workspace().root;
        let walk = self.plan.walks().iter().find(|walk| walk.root == *root)?;
        let lists = walk.lists.iter().filter(|list| list.rules.kind == guard.kind);
        let patterns = lists.flat_map(|list| list.rules.patterns());
        let patterns = patterns.filter(|(_, origin)| **origin == guard.origin);
        let patterns = Patterns::new(patterns.map(|(text, _)| text)).ok()?;
        let names = self.resolved.links.iter().map(|(link, _)| link.as_path()).chain([at]);
        let matched = names
            .filter_map(|name| Some((name.strip_prefix(root).ok()?, name.is_dir())))
            .find(|(name, is_dir)| patterns.covering(name, *is_dir).is_some())?;
        Some(Fix::Pattern(guard.kind, format!("!{}", Patterns::literal(matched.0))))
    }

    fn granted(&self, level: Level) -> Verdict {
        let (plan, target, access) = (self.plan, self.target(), self.access());
        let suffices = |grant: &Grant| {
            grant.backing == Backing::Host
                && (grant.access == access
                    || (grant.access, access) == (Access::Write, Access::Read))
        };
        // Without mounts, the host's links are out of sight only in the private directories.
        let is_missing = |link: &&Path| level == Level::Full || plan.grant_over(link).is_some();
        let verdict = match (plan.grant_over(target), self.stray_link().filter(is_missing)) {
            (Some((at, grant)), None) if suffices(grant) => return self.allowed(at, grant),
            (Some((_, grant)), Some(link)) if suffices(grant) => {
                Verdict::deny(format!("no grant covers the link {}", plain_path(link)))
            }
            (Some((at, grant)), _)
                if at == plan.workspace().root && grant.backing != Backing::Host =>
            {
                Verdict::deny("the workspace is closed").by(&grant.origin)
            }
            (Some((at, grant)), _) if grant.backing != Backing::Host => {
                let at = if at == plan.home() { "home directory".into() } else { plain_path(at) };
                let verdict = Verdict::deny(format!(
                    "no grant covers it, and the command's {at} is a private one"
                ));
                match access {
                    Access::Write => verdict
                        .note("what the command writes there never reaches this path on the host"),
                    _ => verdict,
                }
            }
            (Some((at, grant)), _) if access == Access::Write => {
                Verdict::deny(format!("{} is read-only", self.name(at))).by(&grant.origin)
            }
            (Some(_), _) => Verdict::deny("a socket or device needs a grant of its own"),
            (None, _) => Verdict::deny("no grant covers it"),
        };
        self.with_grant(verdict)
    }

    fn allowed(&self, at: &Path, grant: &Grant) -> Verdict {
        let how = match grant.access {
            Access::Read => "readable",
            Access::Write => "writable",
            Access::Socket | Access::Device => "granted",
        };
        let kind =
            if self.operation == Operation::Read { GuardKind::Hide } else { GuardKind::Protect };
        let fix = match self.resolved.path.strip_prefix(&self.plan.workspace().root) {
            Ok(inside) if !inside.as_os_str().is_empty() => {
                Fix::Pattern(kind, Patterns::literal(inside))
            }
            Ok(_) if kind == GuardKind::Hide => Fix::Set("workspace", r#"access = "none""#),
            Ok(_) => Fix::Set("workspace", r#"access = "read-only""#),
            Err(_) if grant.origin.is_users() => Fix::Advice("remove that grant".into()),
            Err(_) if kind == GuardKind::Hide => Fix::Advice("add it to filesystem.hide".into()),
            Err(_) => Fix::Advice("add it to filesystem.protect".into()),
        };
        Verdict::allow(format!("{} is {how}", self.name(at))).by(&grant.origin).fix(fix)
    }

    /// Adds the narrowest grant that would do.
    fn with_grant(&self, verdict: Verdict) -> Verdict {
        let (plan, target, access) = (self.plan, self.target(), self.access());
        let flag = if access == Access::Write { "--write" } else { "--read" };
        if target == plan.workspace().root {
            return verdict.fix(match (&plan.workspace().access.origin, access) {
                (Origin::Flag(flag), _) => Fix::Advice(format!("leave out {flag}")),
                (_, Access::Read) => Fix::Set("workspace", r#"access = "read-only""#),
                _ => Fix::Set("workspace", r#"access = "read-write""#),
            });
        }
        let is_missing = self.resolved.metadata.is_none();
        let is_too_wide = caution::is_too_wide(plan, target);
        if is_missing && (is_too_wide || self.operation == Operation::Read) {
            let path = shell_word(&self.resolved.path);
            return verdict.fix(Fix::Advice(format!("create it first, then {flag} {path}")));
        }
        if is_too_wide {
            let wide = plain_path(target);
            return verdict.fix(Fix::Advice(format!(
                "{wide} is too much to grant; give {flag} only the part that the command needs"
            )));
        }
        let named = self.named(target);
        let caution = caution::against(plan, access, &named);
        verdict.fix(Fix::Grant(access, named)).caution(caution)
    }

    /// What must be granted: the file, or the directory in which a name changes.
    fn target(&self) -> &Path {
        let path = self.resolved.path.as_path();
        match self.operation {
            Operation::Read => path,
            Operation::Write if self.will_exist(path) => path,
            _ => {
                let mut way = path.ancestors().skip(1);
                let is_dir = |path| entry_at(path).is_some_and(|it| it.is_dir());
                way.find(|above| is_dir(above) || self.plan.will_create(above)).unwrap_or(path)
            }
        }
    }

    fn access(&self) -> Access {
        match (self.operation, self.resolved.metadata.as_ref().map(|file| file.file_type())) {
            (Operation::Rename, _) => Access::Write,
            (_, Some(kind)) if kind.is_socket() => Access::Socket,
            (_, Some(kind)) if kind.is_char_device() || kind.is_block_device() => Access::Device,
            (Operation::Read, Some(_)) if is_among_devices(&self.resolved.path) => Access::Device,
            (Operation::Read, _) => Access::Read,
            (Operation::Write, _) => Access::Write,
        }
    }

    /// The first link on the way that is not in the command's view.
    fn stray_link(&self) -> Option<&Path> {
        let mut links = self.resolved.links.iter().map(|(link, _)| link.as_path());
        links.find(|link| !self.plan.shows(link) && !self.plan.links().contains_key(*link))
    }

    /// `target` by a name that brings the missing links along, and passes none that a command made.
    fn named(&self, target: &Path) -> PathBuf {
        let Some(stray) = self.stray_link() else { return target.into() };
        let by_link = resolve(stray).ok().and_then(|link| {
            Some(
                stray
                    .components()
                    .chain(target.strip_prefix(link.path).ok()?.components())
                    .collect(),
            )
        });
        let leads_there = |name: &PathBuf| {
            resolve(name).is_ok_and(|resolved| {
                resolved.path == target
                    && !resolved.links.iter().any(|(link, _)| self.plan.distrusts(link))
            })
        };
        [Some(self.asked.into()), by_link]
            .into_iter()
            .flatten()
            .find(leads_there)
            .unwrap_or(target.into())
    }

    fn name(&self, path: &Path) -> String {
        match path {
            _ if path == self.plan.workspace().root => "the workspace".into(),
            _ if path == self.resolved.path => "it".into(),
            _ => plain_path(path),
        }
    }
}

/// What is at the canonical `path`. A link that a command has put on the way since is not followed.
fn entry_at(path: &Path) -> Option<Metadata> {
    File::from(locate(CWD, path).ok()?).metadata().ok()
}

/// Whether `path` means something else to each process.
pub(super) fn is_own(path: &Path) -> bool {
    let mut own = OWN_DEVICES.iter().chain(&["/proc", OWN_DIRECTORY]);
    own.any(|own| path.starts_with(own)) && !path.iter().any(|name| name == "..")
}

fn is_among_devices(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm") && path.is_dir()
}
