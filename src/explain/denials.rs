//! What one run was denied, and the list that it ends with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write as _};
use std::path::{Path, PathBuf};

use sandbox_net::refusals::Refusals;
use sandbox_policy::Network;

use super::calls::Action;
use super::paths::Operation;
use super::{Fix, Verdict, hosts};
use crate::text::plain_path;

/// The most denials that a run remembers.
const REMEMBERED: usize = 2000;
/// The most entries in the list.
const LISTED: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Path(PathBuf, Action),
    Host(String),
    Call(&'static str),
}

#[derive(Debug, Clone)]
pub struct Denial {
    pub subject: Subject,
    /// The name that the process gave itself, as inert text.
    pub program: Option<String>,
    pub verdict: Verdict,
    /// A short name, if programs try this as a matter of course and do without it.
    pub routine: Option<&'static str>,
}

#[derive(Debug, Default)]
pub struct Denials {
    /// Each with the number of denials that came before it.
    seen: BTreeMap<Subject, (u64, Denial)>,
    count: u64,
    /// Denials that came after the table was full.
    forgotten: u64,
    /// Calls of processes that have closed their memory to us.
    pub(super) unreadable: u64,
    /// Why the command was not traced, if it was not.
    untraced: Option<String>,
}

impl Denials {
    pub(super) fn untraced(why: String) -> Self {
        Self { untraced: Some(why), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    pub(super) fn add(&mut self, denial: Denial) {
        self.count += 1;
        match self.seen.get(&denial.subject) {
            Some((_, known)) if denial.routine.is_some() || known.routine.is_none() => {}
            None if self.seen.len() >= REMEMBERED => self.forgotten += 1,
            _ => drop(self.seen.insert(denial.subject.clone(), (self.count, denial))),
        }
    }

    pub(super) fn add_refusals(&mut self, network: &Network, refusals: &Refusals) {
        self.forgotten += refusals.forgotten;
        for blocked in refusals.counts.keys() {
            let (subject, verdict) =
                (Subject::Host(blocked.target()), hosts::blocked(network, blocked));
            self.add(Denial { subject, program: None, verdict, routine: None });
        }
    }

    /// The command has made `path` after all. A file of its own is still not the one it tried to read.
    pub(super) fn retract(&mut self, path: &Path, is_dir: bool) {
        let at = |action| Subject::Path(path.into(), action);
        let undone = self.seen.extract_if(at(Action::LookFor)..=at(Action::Remove), |subject, _| {
            is_dir || matches!(subject, Subject::Path(_, action) if action.operation() != Operation::Read)
        });
        undone.for_each(drop);
    }

    /// In the order in which they happened.
    pub fn list(&self) -> Vec<&Denial> {
        let mut list = Vec::new();
        let mut entries = self.seen.values().peekable();
        while let Some(entry) = entries.next() {
            // A look is often only the step before the real thing, at that path or below it.
            let next = entries.peek().map(|(_, next)| &next.subject);
            match (&entry.1.subject, next) {
                (Subject::Path(path, Action::LookFor), Some(Subject::Path(next, _)))
                    if next.starts_with(path) => {}
                _ => list.push(entry),
            }
        }
        list.sort_by_key(|(order, _)| order);
        list.into_iter().map(|(_, denial)| denial).collect()
    }

    /// What the list may lack, as sentences.
    pub fn blind_spots(&self) -> Vec<String> {
        let Self { forgotten, unreadable, untraced, .. } = self;
        let untraced =
            untraced.as_ref().map(|why| format!("{why}; paths and system calls were not seen"));
        let unreadable = (*unreadable > 0).then(|| {
            format!(
                "{unreadable} calls were not seen, because a process closed its memory to tracing"
            )
        });
        let forgotten = (*forgotten > 0).then(|| {
            format!("{forgotten} denials came after the first {REMEMBERED}, and are left out")
        });
        [untraced, unreadable, forgotten].into_iter().flatten().collect()
    }

    /// The message for the end of the run.
    pub fn summary(&self) -> String {
        let (routine, list): (Vec<_>, Vec<_>) =
            self.list().into_iter().partition(|denial| denial.routine.is_some());
        let blind_spots = self.blind_spots();
        let mut text =
            String::from(match (list.is_empty(), routine.is_empty() && blind_spots.is_empty()) {
                (true, true) => "no path, host or system call was denied",
                (true, false) => "nothing to fix was seen",
                (false, _) => "denied during the run:",
            });
        let groups = grouped(list);
        // What ends a command comes last.
        let skipped = groups.len().saturating_sub(LISTED);
        if skipped > 0 {
            let _ = write!(
                text,
                "\n  ({skipped} earlier ones are left out; `sandbox learn` has more room)"
            );
        }
        for &(first, more) in &groups[skipped..] {
            let verdict = &first.verdict;
            let _ = write!(text, "\n  {}\n    {}", first.and(more), verdict.grounds());
            let fix =
                verdict.fix.as_ref().map_or("none; no policy changes this".into(), Fix::to_string);
            let caution = verdict.caution.map(|caution| format!(" (careful: {caution})"));
            let _ = write!(text, "\n    fix: {fix}{}", caution.unwrap_or_default());
        }
        if !routine.is_empty() {
            let names: BTreeSet<_> = routine.iter().filter_map(|denial| denial.routine).collect();
            let names = Vec::from_iter(names).join(", ");
            let _ = write!(text, "\n  refused, but programs usually do without: {names}");
        }
        blind_spots.iter().for_each(|spot| _ = write!(text, "\n  {spot}"));
        text
    }
}

/// Of the denials that one change would mend, the first and the number of the others.
pub(super) fn grouped(list: Vec<&Denial>) -> Vec<(&Denial, usize)> {
    let mut groups: Vec<(&Denial, usize)> = Vec::new();
    for denial in list {
        let Verdict { fix, reason, .. } = &denial.verdict;
        let is_alike = |other: &Verdict| match fix {
            None | Some(Fix::Advice(_)) => {
                other.fix == *fix && other.reason == *reason && denial.subject.is_path()
            }
            Some(_) => other.fix == *fix,
        };
        match groups.iter_mut().find(|(first, _)| is_alike(&first.verdict)) {
            Some((_, more)) => *more += 1,
            None => groups.push((denial, 0)),
        }
    }
    groups
}

impl Denial {
    /// This denial and a number of `others`, as one inert line.
    pub fn and(&self, others: usize) -> String {
        let program = self.program.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        let others = if others > 0 { format!(", and {others} more") } else { String::new() };
        format!("{program}{}{others}", self.subject)
    }
}

impl Subject {
    fn is_path(&self) -> bool {
        matches!(self, Self::Path(..))
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path, action) => write!(f, "{} {}", action.verb(), plain_path(path)),
            Self::Host(target) => write!(f, "connect to {target}"),
            Self::Call(name) => write!(f, "call {name}"),
        }
    }
}
