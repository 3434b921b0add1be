//! Decides which paths inside the grants are protected or hidden.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sandbox_guard::pattern::Patterns;
use sandbox_log::text::{plain, plain_path};
use sandbox_sys::resolve::{closed_on_way, resolve};

use super::survey::{Match, Rules, Survey};
use super::{Guard, GuardKind, Plan};
use crate::{Error, Origin, Policy, Sourced, dirs};

impl Plan {
    pub(super) fn add_guards(&mut self, policy: &Policy) -> Result<(), Error> {
        let workspace = &policy.workspace;
        let mut all =
            [&workspace.hide, &workspace.protect, &workspace.protect_existing].into_iter();
        all.try_for_each(|list| list.iter().try_for_each(|it| self.refuse_absolute(it)))?;
        // A `!` in `protect` takes back a pattern of either list.
        let taken_back = workspace.protect.iter().filter(|pattern| pattern.starts_with('!'));
        let existing = workspace.protect_existing.iter().chain(taken_back).cloned().collect();
        let rules = vec![
            Rules::new(GuardKind::Hide, true, workspace.hide.clone())?,
            Rules::new(GuardKind::Protect, true, workspace.protect.clone())?,
            Rules::new(GuardKind::Protect, false, existing)?,
        ];
        self.survey(&self.workspace.root.clone(), rules)?;
        for (kind, list) in [
            (GuardKind::Hide, &policy.filesystem.hide),
            (GuardKind::Protect, &policy.filesystem.protect),
        ] {
            for entry in list {
                self.guard_path(
                    &self.workspace.root.join(&entry.path),
                    Guard { kind, origin: entry.origin.clone() },
                )?;
            }
        }
        self.guard_ourselves(policy)?;
        if rustix::process::geteuid().is_root() {
            self.hide_root_only_files(policy);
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

    /// Guards what `rules` match below the canonical `root`, now and as it appears.
    pub(super) fn survey(&mut self, root: &Path, rules: Vec<Rules>) -> Result<(), Error> {
        let (survey, matches) = Survey::run(root, rules)?;
        if let Ok(relative) = root.strip_prefix(&self.workspace.root) {
            for rules in survey.rules.iter().filter(|rules| rules.lasting) {
                let rebased =
                    rules.list.iter().map(|pattern| pattern.origin.with(rebase(pattern, relative)));
                self.workspace_patterns(rules.kind).extend(rebased);
            }
        }
        for (target, kind, rest) in &survey.diverted {
            if let Ok(relative) = target.strip_prefix(&self.workspace.root) {
                self.workspace_patterns(*kind).push(rest.origin.with(rebase(rest, relative)));
            }
        }
        self.surveys.push(survey);
        for Match { path, guard, lasting, is_link, through } in matches {
            if is_link {
                self.guard_path(&path, guard)?;
                continue;
            }
            if let Some(link) = &through {
                self.keep_links(link, &guard.origin);
            }
            if !lasting || through.is_some() {
                self.name_in_workspace(&path, &guard);
            }
            self.insert_guard(path, guard);
        }
        Ok(())
    }

    /// Guards the absolute `path`, existing or not, and the links that lead to it.
    pub fn guard_path(&mut self, path: &Path, guard: Guard) -> Result<(), Error> {
        let Some(target) = self.keep_links(path, &guard.origin) else { return Ok(()) };
        self.name_in_workspace(&target, &guard);
        if target.symlink_metadata().is_ok() {
            self.insert_guard(target, guard);
        } else if let Some((root, _)) =
            self.grant_over(&target).filter(|_| self.needs(&target, guard.kind))
        {
            let pattern = Patterns::literal(target.strip_prefix(root).unwrap_or(&target));
            let (survey, _) = Survey::run(
                root,
                vec![Rules::new(guard.kind, true, vec![guard.origin.with(pattern)])?],
            )?;
            self.surveys.push(survey);
        }
        Ok(())
    }

    /// Protects the links on the way to `path`, or it could be pointed elsewhere. Returns where it leads.
    fn keep_links(&mut self, path: &Path, origin: &Origin) -> Option<PathBuf> {
        let (links, target) = match resolve(path).or_else(|error| closed_on_way(path).ok_or(error))
        {
            Ok(resolved) => {
                (resolved.links.into_iter().map(|(link, _)| link).collect(), Some(resolved.path))
            }
            Err(_) => (Vec::from_iter(path.is_symlink().then(|| path.into())), None),
        };
        for link in links {
            let guard = Guard { kind: GuardKind::Protect, origin: origin.clone() };
            self.name_in_workspace(&link, &guard);
            self.insert_guard(link, guard);
        }
        target
    }

    /// What decides about the next run must not change in this one.
    fn guard_ourselves(&mut self, policy: &Policy) -> Result<(), Error> {
        let guard = |kind, reason| Guard { kind, origin: Origin::Rule(reason) };
        for path in policy.sources.iter().filter_map(|source| source.path.as_ref()) {
            self.guard_path(path, guard(GuardKind::Protect, "policy files in use are protected"))?;
        }
        if let Some(launcher) = self.launcher.clone().filter(|launcher| self.distrusts(launcher)) {
            self.guard_path(
                &launcher,
                guard(GuardKind::Protect, "the sandbox's own program is protected"),
            )?;
        }
        let ours = [
            (dirs::state(), guard(GuardKind::Hide, "the sandbox's own state is hidden")),
            (dirs::policies(), guard(GuardKind::Protect, "the user's policies are protected")),
        ];
        for (directory, guard) in ours {
            let Ok(directory) = directory else { continue };
            let Some(resolved) = resolve(&directory).ok().or_else(|| closed_on_way(&directory))
            else {
                continue;
            };
            let inside = self
                .grants
                .range(resolved.path.clone()..)
                .take_while(|(path, _)| path.starts_with(&resolved.path));
            if let Some((path, grant)) =
                inside.into_iter().find(|(_, grant)| grant.is_writable_host())
            {
                let message =
                    format!("cannot make {} writable: {}", plain_path(path), guard.origin);
                return Err(Error::at(&grant.origin, message));
            }
            // Only what exists can be covered, and these are ours to create.
            if resolved.metadata.is_none()
                && (self.distrusts(&resolved.path) || self.lets_write(&resolved.path))
            {
                let _ = DirBuilder::new().recursive(true).mode(0o700).create(&resolved.path);
            }
            if self.shows(&resolved.path)
                || self.distrusts(&resolved.path)
                || !resolved.links.is_empty()
            {
                self.guard_path(&directory, guard)?;
            }
        }
        // Not guarded as a missing path: the supervisor creates it, and that is no intrusion.
        if let Some(log) = self.audit_log.clone() {
            self.guard_output(&log);
        }
        Ok(())
    }

    /// Protects a file that the supervisor creates before the command starts.
    pub fn guard_output(&mut self, path: &Path) {
        let guard = Guard {
            kind: GuardKind::Protect,
            origin: Origin::Rule("the sandbox's own records are protected"),
        };
        self.name_in_workspace(path, &guard);
        self.insert_guard(path.into(), guard);
    }

    /// Whether the command could do at `path` what a guard of this `kind` forbids.
    pub fn needs(&self, path: &Path, kind: GuardKind) -> bool {
        let mut inside = self
            .grants
            .range(path.to_owned()..)
            .take_while(|(granted, _)| granted.starts_with(path));
        match kind {
            GuardKind::Hide => self.shows(path),
            GuardKind::Protect => {
                self.lets_write(path)
                    || (self.shows(path) && inside.any(|(_, grant)| grant.is_writable_host()))
            }
        }
    }

    pub(super) fn insert_guard(&mut self, path: PathBuf, guard: Guard) {
        if self.guard_over(&path).is_some_and(|(_, over)| over.kind >= guard.kind) {
            return;
        }
        if !self.needs(&path, guard.kind) {
            // The directory is out of sight, but grants may show parts of it.
            let inside = self
                .grants
                .range(path.clone()..)
                .take_while(|(granted, _)| granted.starts_with(&path));
            let shown: Vec<_> = inside
                .map(|(granted, _)| granted.clone())
                .filter(|granted| self.needs(granted, guard.kind))
                .collect();
            return shown.into_iter().for_each(|granted| self.insert_guard(granted, guard.clone()));
        }
        let is_shared = |metadata: std::fs::Metadata| metadata.is_file() && metadata.nlink() > 1;
        if !matches!(guard.origin, Origin::Rule(_)) && path.symlink_metadata().is_ok_and(is_shared)
        {
            let path = plain_path(&path);
            self.warnings.push(format!("{path} has other hard links, and its guard does not cover them; replace it with a copy"));
        }
        self.guards.insert(path, guard);
    }

    /// Makes file operations, which go by patterns alone, respect a guard that no pattern names.
    fn name_in_workspace(&mut self, path: &Path, guard: &Guard) {
        let pattern = match path.strip_prefix(&self.workspace.root) {
            _ if self.workspace.root.starts_with(path) => "/*".into(),
            Ok(relative) => Patterns::literal(relative),
            Err(_) => return,
        };
        self.workspace_patterns(guard.kind).push(guard.origin.with(pattern));
    }

    fn workspace_patterns(&mut self, kind: GuardKind) -> &mut Vec<Sourced<String>> {
        match kind {
            GuardKind::Protect => &mut self.workspace.protect,
            GuardKind::Hide => &mut self.workspace.hide,
        }
    }
}

/// `pattern`, written for the directory `relative`, as a pattern for the directory above that.
fn rebase(pattern: &str, relative: &Path) -> String {
    if relative.as_os_str().is_empty() {
        return pattern.into();
    }
    let (sign, body) = pattern.split_at(usize::from(pattern.starts_with('!')));
    let depth = if body.trim_end_matches('/').contains('/') { "" } else { "/**" };
    format!("{sign}{}{depth}/{}", Patterns::literal(relative), body.trim_start_matches('/'))
}
