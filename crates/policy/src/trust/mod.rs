//! A workspace's own policy counts only in a version whose exact bytes the user has approved.
//!
//! Approvals are shared within a repository, and hold the text, so that a run can go on under the
//! last one when the files have changed.

mod record;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_log::text::{plain_path, shell_word};
use sha2::{Digest, Sha256};

use self::record::{Approval, Record};
use super::load::{is_missing, read};
use super::plan::work_tree;
use super::{Error, Policy, Source, WORKSPACE_POLICY};

/// All that was approved for one workspace.
struct Trust<'a> {
    workspace: &'a Path,
    own: Option<Record>,
    /// For a linked worktree, its place in the main one, and the record of that.
    main: Option<PathBuf>,
    shared: Option<Record>,
}

/// One approval, as it applies in a workspace.
#[derive(Clone, Copy)]
pub(super) struct Approved<'a> {
    workspace: &'a Path,
    approval: &'a Approval,
    texts: &'a BTreeMap<String, String>,
}

impl Policy {
    /// Lays on the policy of the canonical `workspace`: its files if the user has approved them,
    /// or else the last ones that the user did, with a notice.
    pub fn add_trusted(&mut self, workspace: &Path) -> Result<(), Error> {
        let (trust, path) = (Trust::find(workspace)?, workspace.join(WORKSPACE_POLICY));
        if is_missing(&path) && !trust.expects_policy() {
            return Ok(());
        }
        let current = read(&path, false);
        if let Ok(source) = &current {
            for approved in trust.all().into_iter().filter(|it| it.verify(source).is_ok()) {
                let mut policy = self.clone();
                let (result, change) = policy.add_approved(&path, approved);
                if change.is_none() {
                    result?;
                    trust.note_use(approved, &policy.sources[self.sources.len()..]);
                    *self = policy;
                    return Ok(());
                }
            }
        }

        let place = shell_word(workspace);
        match trust.last() {
            Some(last) if last.has_texts() => {
                let (result, change) = self.add_approved(&path, last);
                result?;
                trust.note_use(last, &[]);
                self.notices.extend(change.map(|change| {
                    format!(
                        "{change}; going on under the policy that you last trusted. To accept the change, run `sandbox policy trust` in {place}"
                    )
                }));
                Ok(())
            }
            // A policy may be narrower than the default, so losing it needs approval too.
            _ if is_missing(&path) => Err(Error::new(format!(
                "{WORKSPACE_POLICY} has been removed since you trusted it. Put it back, or run `sandbox policy trust` in {place} to go on without it",
            ))),
            // It has only hashes, so this fails, and names the file.
            Some(last) => self.add_approved(&path, last).0,
            None => Err(refusal(&current?, "is not trusted", workspace)),
        }
    }
}

impl<'a> Trust<'a> {
    fn find(workspace: &'a Path) -> Result<Self, Error> {
        let main = work_tree::in_main_tree(workspace);
        let shared = match &main {
            Some(main) => Record::find(main)?,
            None => None,
        };
        Ok(Self { workspace, own: Record::find(workspace)?, main, shared })
    }

    /// The workspace's own record first, and in each the newest first.
    fn all(&self) -> Vec<Approved<'_>> {
        let mut all = Vec::new();
        for Record { approvals, texts, .. } in self.own.iter().chain(&self.shared) {
            for approval in approvals.iter().rev() {
                all.push(Approved { workspace: self.workspace, approval, texts });
            }
        }
        all
    }

    /// The last approval that was given here, or else the last of a policy in the repository.
    fn last(&self) -> Option<Approved<'_>> {
        let (all, here) = (self.all(), plain_path(self.workspace));
        let given_here = all.iter().find(|it| it.approval.workspace == here);
        given_here.or(all.iter().find(|it| !it.approval.files.is_empty())).copied()
    }

    fn expects_policy(&self) -> bool {
        match self.last() {
            Some(last) => !last.approval.files.is_empty(),
            None => self.own.is_some(),
        }
    }

    /// Prepares for the files' changing. A failure here is no reason to stop this run.
    fn note_use(&self, approved: Approved, sources: &[Arc<Source>]) {
        // A command can cut a worktree's link to its repository, and must not be rid of the policy so.
        if self.own.is_none() {
            let _ = Record::update(self.workspace, |_| {});
        }
        if sources.is_empty() || approved.has_texts() {
            return;
        }
        let is_own = self.own.as_ref().is_some_and(|own| own.approvals.contains(approved.approval));
        let holder = match &self.main {
            Some(main) if !is_own => main,
            _ => self.workspace,
        };
        let _ = Record::update(holder, |record| add_texts(record, sources));
    }
}

impl<'a> Approved<'a> {
    /// What was approved for `path`, which may be another worktree's name for the file.
    fn hash(&self, path: &Path) -> Option<&'a String> {
        let Approval { workspace, files } = self.approval;
        if let Ok(rest) = path.strip_prefix(self.workspace)
            && let Some(hash) = files.get(&plain_path_in(workspace, rest))
        {
            return Some(hash);
        }
        files.get(&plain_path(path))
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.hash(path).is_some()
    }

    /// Not so for a record of version 1, until a run has found its files unchanged.
    pub(super) fn has_texts(&self) -> bool {
        self.text(&self.workspace.join(WORKSPACE_POLICY)).is_some()
    }

    pub(super) fn text(&self, path: &Path) -> Option<&'a String> {
        self.texts.get(self.hash(path)?)
    }

    pub(super) fn verify(&self, source: &Source) -> Result<(), Error> {
        let Some(path) = &source.path else { return Ok(()) };
        let state = match self.hash(path) {
            Some(hash) if *hash == sha256(source.text.as_bytes()) => return Ok(()),
            Some(_) => "has changed since you trusted it",
            None => "is not trusted",
        };
        Err(refusal(source, state, self.workspace))
    }
}

/// `directory` is plain text already.
fn plain_path_in(directory: &str, rest: &Path) -> String {
    format!("{}/{}", directory.trim_end_matches('/'), plain_path(rest))
}

fn refusal(source: &Source, state: &str, workspace: &Path) -> Error {
    Error::new(format!(
        "{} {state}. Read it, then run `sandbox policy trust` in {}; or pass `--policy default` to go without it",
        source.name,
        shell_word(workspace),
    ))
}

/// Whether the canonical `workspace` has a policy of its own, or runs under one that it had.
pub fn has_policy(workspace: &Path) -> bool {
    !is_missing(&workspace.join(WORKSPACE_POLICY))
        || Trust::find(workspace).map_or(true, |trust| trust.expects_policy())
}

/// Records the policy of the canonical `workspace` as approved, or as gone. With `only`, all other
/// approvals in its repository are withdrawn. Returns the policy, and how many other versions count.
pub fn approve(workspace: &Path, only: bool) -> Result<(Policy, usize), Error> {
    let mut policy = Policy::base()?;
    let is_known =
        Trust::find(workspace).map_or(true, |it| it.own.is_some() || it.shared.is_some());
    if !(is_known && is_missing(&workspace.join(WORKSPACE_POLICY))) {
        policy.add_untrusted(workspace)?;
    }
    let others = record_approval(workspace, &policy.sources, only)?;
    Ok((policy, others))
}

/// Approves `text` as the next version of the workspace's file, in a policy that is `trusted`.
pub(crate) fn approve_text(workspace: &Path, trusted: &Policy, text: &str) -> Result<(), Error> {
    let path = Some(workspace.join(WORKSPACE_POLICY));
    let mut sources = trusted.sources.clone();
    sources.retain(|source| source.path != path);
    sources.push(Arc::new(Source { name: WORKSPACE_POLICY.into(), path, text: text.into() }));
    record_approval(workspace, &sources, false).map(drop)
}

/// Whether the user has approved a version of the workspace's file with these contents.
pub fn has_approved(workspace: &Path, contents: &[u8]) -> bool {
    let text = String::from_utf8_lossy(contents).replace("\r\n", "\n");
    let (hash, path) = (sha256(text.as_bytes()), workspace.join(WORKSPACE_POLICY));
    Trust::find(workspace).is_ok_and(|it| it.all().iter().any(|it| it.hash(&path) == Some(&hash)))
}

/// Returns how many other versions count.
fn record_approval(workspace: &Path, sources: &[Arc<Source>], only: bool) -> Result<usize, Error> {
    let mut approval = Approval { workspace: plain_path(workspace), files: BTreeMap::new() };
    for source in sources {
        if let Some(path) = &source.path {
            approval.files.insert(plain_path(path), sha256(source.text.as_bytes()));
        }
    }

    let main = work_tree::in_main_tree(workspace);
    let mut others = 0;
    Record::update(main.as_deref().unwrap_or(workspace), |record| {
        record.approvals.retain(|earlier| !only && *earlier != approval);
        let mut versions: Vec<Vec<_>> = vec![Vec::new(), approval.files.values().collect()];
        for earlier in &record.approvals {
            let version = earlier.files.values().collect();
            if !versions.contains(&version) {
                versions.push(version);
                others += 1;
            }
        }
        record.approvals.push(approval);
        add_texts(record, sources);
    })?;
    if main.is_some() {
        Record::update(workspace, |own| own.approvals.clear())?;
    }
    Ok(others)
}

fn add_texts(record: &mut Record, sources: &[Arc<Source>]) {
    for source in sources.iter().filter(|source| source.path.is_some()) {
        record.texts.insert(sha256(source.text.as_bytes()), source.text.clone());
    }
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
