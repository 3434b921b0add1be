//! Decides which paths are guarded, and which of those need a cover.
//!
//! No error is dropped here: a path that cannot be examined is guarded whole, or ends the plan.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_guard::pattern::Patterns;
use sandbox_guard::{Guards, Rules};
use sandbox_log::text::{plain, plain_path};
use sandbox_sys::resolve::{Resolved, closed_on_way, resolve, resolve_partly};

use super::git::is_ours;
use super::tool::INHERITED;
use super::walk::listings::Listings;
use super::walk::{Match, PatternList, PatternWalk};
use super::{Guard, GuardKind, MissingDirectory, Planner, Purpose};
use crate::{Error, Origin, Policy, Sourced, WORKSPACE_POLICY, Workspace, dirs};

/// The longest name of one file.
const NAME_MAX: usize = 255;
/// Of the patterns, last in their list, that take the mask off a file.
pub(super) const COMMITTED: Origin = Origin::Rule("git has its contents");

impl Planner {
    pub(super) fn add_guards(&mut self, policy: &Policy, inherited: &Guards) -> Result<(), Error> {
        let (workspace, root) = (&policy.workspace, self.workspace.root.clone());
        let Workspace { hide, mask, protect, protect_existing, hold, .. } = workspace;
        for pattern in [hide, mask, protect, protect_existing, hold].into_iter().flatten() {
            self.refuse_absolute(pattern)?;
        }
        self.note_holds(&with_exceptions(hold, protect));
        self.guard_by(policy, &root)?;
        self.inherit(inherited)?;
        self.mask_remembered()?;
        self.guard_ourselves(policy)?;
        if rustix::process::geteuid().is_root() {
            self.hide_root_only_files(policy);
        }
        Ok(())
    }

    /// The policy at the top of a repository guards its subdirectories too. It needs no trust,
    /// since nothing else is taken from it.
    pub(super) fn add_guards_from_above(&mut self) -> Result<(), Error> {
        let (root, home) = (self.workspace.root.clone(), self.home.clone());
        // Not only the nearest: a command may have made a repository in between.
        for top in root.ancestors().skip(1).take_while(|top| !home.starts_with(top)) {
            let is_ours = |name| top.join(name).symlink_metadata().is_ok_and(|it| is_ours(&it));
            if !self.is_for_tool() && is_ours(WORKSPACE_POLICY) && is_ours(".git") {
                let mut policy = Policy::default();
                policy.add_untrusted(top)?;
                self.guard_by(&policy, top)?;
            }
        }
        Ok(())
    }

    /// The guards that `policy` names, where its patterns and relative paths start at `root`.
    fn guard_by(&mut self, policy: &Policy, root: &Path) -> Result<(), Error> {
        let Workspace { hide, mask, protect, protect_existing, hold, .. } = &policy.workspace;
        let list = |kind, patterns: &[_], exceptions| {
            PatternList::new(root, kind, &with_exceptions(patterns, exceptions))
        };
        let (usual, asked): (Vec<_>, Vec<_>) =
            mask.iter().cloned().partition(|it| it.origin.is_default());
        let mut usual = list(GuardKind::Mask, &with_exceptions(&usual, &asked), hide)?;
        usual.rules.skips_ignored = true;
        // A home directory is too large to search.
        usual.stays_at_top = self.home.starts_with(root);
        let mut lists = vec![
            list(GuardKind::Hide, hide, &[])?,
            usual,
            list(GuardKind::Mask, &asked, hide)?,
            list(GuardKind::Protect, protect, &[])?,
            PatternList {
                covers_new: false,
                ..list(GuardKind::Protect, protect_existing, protect)?
            },
        ];
        if self.purpose != Purpose::Review {
            lists.push(list(GuardKind::Hold, hold, protect)?);
        }
        self.guard_matches(root, lists)?;
        for (kind, list) in [
            (GuardKind::Hide, &policy.filesystem.hide),
            (GuardKind::Protect, &policy.filesystem.protect),
        ] {
            for entry in list {
                let guard = Guard { kind, origin: entry.origin.clone() };
                self.guard_path(&root.join(&entry.path), guard)?;
            }
        }
        Ok(())
    }

    /// Takes on the guards of the workspace that a tool is called through.
    fn inherit(&mut self, guards: &Guards) -> Result<(), Error> {
        let mut by_root = BTreeMap::<_, Vec<_>>::new();
        for rules in guards.rules() {
            let mut list = PatternList::of(rules.with_origin(&INHERITED));
            list.stays_at_top = rules.skips_ignored && self.home.starts_with(&rules.root);
            by_root.entry(&rules.root).or_default().push(list);
        }
        for (root, lists) in by_root {
            self.guard_matches(root, lists)?;
        }
        for (path, guard) in guards.paths() {
            let guard = Guard { kind: guard.kind, origin: INHERITED };
            // A link on the way to a guarded path. Where it leads is guarded only in part.
            if !guard.kind.conceals() && path.is_symlink() {
                self.guard_existing(path.clone(), guard);
            } else {
                self.guard_path(path, guard)?;
            }
        }
        Ok(())
    }

    /// A file's absolute path, read as a pattern, would guard nothing.
    fn refuse_absolute(&self, pattern: &Sourced<String>) -> Result<(), Error> {
        let root = &self.workspace.root;
        match Path::new(&pattern.value).strip_prefix(root) {
            // The workspace `/app` may well hold an `app`.
            Ok(rest) if !root.join(root.strip_prefix("/").unwrap_or(root)).exists() => {
                let (written, rest) = (plain(&pattern.value), plain_path(rest));
                let message = format!(
                    "the pattern `{written}` starts with the workspace's own path, but `/` already means the workspace; write `/{rest}`"
                );
                Err(Error::at(&pattern.origin, message))
            }
            _ => Ok(()),
        }
    }

    /// Guards what `lists` match below the canonical `root`, now and as it appears.
    pub(super) fn guard_matches(
        &mut self,
        root: &Path,
        mut lists: Vec<PatternList>,
    ) -> Result<(), Error> {
        for list in &mut lists {
            list.rules.kind = self.enforced(list.rules.kind);
        }
        let is_workspace = *root == self.workspace.root && self.walks.is_empty();
        let mut listings = if is_workspace { Listings::load(root) } else { Listings::default() };
        let (walk, findings) = PatternWalk::run(root, lists, &mut listings)?;
        if is_workspace {
            self.new_listings = listings.into_new_file();
        }
        let lists = walk.lists.clone();
        for rules in findings.past_links {
            self.guards.add_rules(rules);
        }
        self.walks.push(walk);
        for Match { path, guard, covers_new, is_link, through } in findings.matches {
            // Without that link, the next run would not find the match.
            if let Some(link) = &through {
                self.protect_links(link, &guard.origin)?;
            }
            if is_link {
                self.guard_path(&path, guard)?;
            } else if guard.kind == GuardKind::Mask && covers_new {
                self.mask(path, guard)?;
            } else if covers_new && through.is_none() {
                // The judge has the pattern already.
                self.cover(path, guard);
            } else {
                self.guard_existing(path, guard);
            }
        }
        for PatternList { mut rules, .. } in lists.into_iter().filter(|list| list.covers_new) {
            if rules.kind == GuardKind::Mask {
                for name in self.committed.iter().filter_map(|path| path.strip_prefix(root).ok()) {
                    rules.take_back(name, COMMITTED);
                }
            }
            self.guards.add_rules(rules);
        }
        Ok(())
    }

    fn enforced(&self, kind: GuardKind) -> GuardKind {
        if kind == GuardKind::Hold && !self.can_hold() { GuardKind::Protect } else { kind }
    }

    /// Guards the absolute `path`, existing or not, and the links that lead to it.
    pub(super) fn guard_path(&mut self, path: &Path, guard: Guard) -> Result<(), Error> {
        let guard = Guard { kind: self.enforced(guard.kind), ..guard };
        let Some(Resolved { path, metadata, .. }) = self.protect_links(path, &guard.origin)? else {
            return Ok(());
        };
        match (&metadata, guard.kind) {
            (_, GuardKind::Mask) if self.is_systems(&path) => return Ok(()),
            // A link to a virtual environment may be called `.env`. One that is closed may hold the file.
            (Some(found), GuardKind::Mask) if found.is_dir() && path.join(".").exists() => {
                return Ok(());
            }
            (Some(found), GuardKind::Mask) if !found.is_dir() => return self.mask(path, guard),
            _ => {}
        }
        if metadata.is_some() || self.will_create(&path) {
            self.guard_existing(path, guard);
            return Ok(());
        }
        // No mount can cover what is missing, so it is watched for.
        if self.needs_cover(&path, guard.kind)
            && let Some((root, _)) = self.grant_over(&path)
        {
            let pattern = Patterns::literal(path.strip_prefix(root).unwrap_or(&path));
            let rules = Rules::new(root.into(), guard.kind, [(pattern, guard.origin.clone())]);
            let list = PatternList::of(rules.map_err(Error::new)?);
            let (walk, _) = PatternWalk::run(root, vec![list], &mut Listings::default())?;
            self.walks.push(walk);
        }
        self.guards.add_path(path, guard);
        Ok(())
    }

    /// Protects the links on the way to `path`, or it could be pointed elsewhere. Returns where it leads.
    fn protect_links(&mut self, path: &Path, origin: &Origin) -> Result<Option<Resolved>, Error> {
        let (links, target) = follow(path, origin)?;
        for link in links {
            self.guard_existing(link, Guard { kind: GuardKind::Protect, origin: origin.clone() });
        }
        Ok(target)
    }

    /// What decides about the next run must not change in this one.
    fn guard_ourselves(&mut self, policy: &Policy) -> Result<(), Error> {
        let protect = |reason| Guard { kind: GuardKind::Protect, origin: Origin::Rule(reason) };
        for path in policy.sources.iter().filter_map(|source| source.path.as_ref()) {
            let mut guard = protect("policy files in use are guarded");
            if *path == self.workspace.root.join(WORKSPACE_POLICY) {
                guard.kind = GuardKind::Hold;
            }
            self.guard_path(path, guard)?;
        }
        if let Some(launcher) = self.launcher.clone().filter(|launcher| self.distrusts(launcher)) {
            self.guard_path(&launcher, protect("the sandbox's own program is protected"))?;
        }
        // With no home directory there are no such directories.
        if let Ok(state) = dirs::state() {
            let origin = Origin::Rule("the sandbox's own state is hidden");
            self.guard_own_directory(&state, Guard { kind: GuardKind::Hide, origin })?;
        }
        self.hide_live_sandboxes()?;
        if let Ok(policies) = dirs::policies() {
            self.guard_own_directory(&policies, protect("the user's policies are protected"))?;
        }
        // Not watched for if missing: the supervisor creates them before the command starts.
        let mut outputs = Vec::from_iter(self.audit_log.clone());
        for output in &policy.outputs {
            outputs.push(self.output_path(output, &output.origin)?);
        }
        for path in outputs {
            self.guard_existing(path, protect("the sandbox's own records are protected"));
        }
        Ok(())
    }

    fn hide_live_sandboxes(&mut self) -> Result<(), Error> {
        let named = dirs::live();
        let (Some(Ok(parent)), Some(name)) = (named.parent().map(resolve), named.file_name())
        else {
            return Ok(());
        };
        let path = parent.path.join(name);
        if !self.shows(&path) && !self.grants.has_below(&path) {
            return Ok(());
        }
        let origin = Origin::Rule("the list of live sandboxes is hidden");
        let guard = Guard { kind: GuardKind::Hide, origin };
        // Any user can have put a link there. The list is then elsewhere.
        if path.is_symlink() {
            self.guard_existing(path, guard);
            return Ok(());
        }
        self.guard_own_directory(&path, guard.clone())?;
        if self.shows(&path) { Ok(()) } else { self.guard_path(&path, guard) }
    }

    fn guard_own_directory(&mut self, directory: &Path, guard: Guard) -> Result<(), Error> {
        let (links, target) = follow(directory, &guard.origin)?;
        self.own_directories.push(directory.into());
        let Some(Resolved { path, metadata, .. }) = target else {
            return self.guard_path(directory, guard);
        };
        self.own_directories.push(path.clone());
        if let Some((inner, grant)) = self.grants.below(&path).find(|it| it.1.is_writable_host()) {
            let message = format!("cannot make {} writable: {}", plain_path(inner), guard.origin);
            return Err(Error::at(&grant.origin, message));
        }
        if metadata.is_none() && self.distrusts(&path) {
            let (path, origin) = (path.clone(), guard.origin.clone());
            self.missing_directories.push(MissingDirectory { path, origin, is_for_cover: true });
        }
        if self.shows(&path) || self.distrusts(&path) || !links.is_empty() {
            self.guard_path(directory, guard)?;
        }
        Ok(())
    }

    /// Guards the canonical `path`, which a run will find there.
    pub(super) fn guard_existing(&mut self, path: PathBuf, mut guard: Guard) {
        if guard.kind == GuardKind::Mask && path.is_dir() {
            guard.kind = GuardKind::Hide;
        }
        self.guards.add_path(path.clone(), guard.clone());
        self.cover(path, guard);
    }

    fn cover(&mut self, path: PathBuf, guard: Guard) {
        if self.cover_over(&path).is_some_and(|over| over.kind >= guard.kind) {
            return;
        }
        if !self.needs_cover(&path, guard.kind) {
            // The directory is out of sight, but grants may show parts of it.
            let inside: Vec<_> = self.grants.below(&path).map(|(it, _)| it.to_owned()).collect();
            for granted in inside {
                if self.needs_cover(&granted, guard.kind) {
                    self.cover(granted, guard.clone());
                }
            }
            return;
        }
        let is_shared = |metadata: std::fs::Metadata| metadata.is_file() && metadata.nlink() > 1;
        if !matches!(guard.origin, Origin::Rule(_)) && path.symlink_metadata().is_ok_and(is_shared)
        {
            let path = plain_path(&path);
            self.warnings.push(format!("{path} has other hard links, and its guard does not cover them; replace it with a copy"));
        }
        self.covers.add_path(path, guard);
    }
}

/// `patterns`, followed by the `!` patterns of a neighbouring list, which take these back too.
fn with_exceptions(
    patterns: &[Sourced<String>],
    other: &[Sourced<String>],
) -> Vec<Sourced<String>> {
    let exceptions = other.iter().filter(|pattern| pattern.starts_with('!'));
    patterns.iter().chain(exceptions).cloned().collect()
}

/// The links on the way to `path`, and what a guard on it must hold: the path itself, or the
/// closed directory that it lies in. That is nothing if the links can lead nowhere.
pub fn follow(path: &Path, origin: &Origin) -> Result<(Vec<PathBuf>, Option<Resolved>), Error> {
    let (reached, result) = resolve_partly(path);
    let links = reached.links.iter().map(|(link, _)| link.clone()).collect();
    let Err(error) = result else { return Ok((links, Some(reached))) };
    if let Some(closed) = closed_on_way(path) {
        return Ok((links, Some(closed)));
    }
    let is_no_name = reached.path.file_name().is_some_and(|name| name.len() > NAME_MAX);
    if error.raw_os_error() == Some(libc::ELOOP) || is_no_name {
        return Ok((links, None));
    }
    Err(Error::at(origin, format!("cannot guard {}: {error}", plain_path(path))))
}
