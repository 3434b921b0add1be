//! What the user hears of held changes when a run ends.

use std::path::PathBuf;

use sandbox_confine::Error;

use super::{Notice, Session};
use crate::hold::Summary;
use crate::text::{plain, plain_path};

/// How many paths of one kind an [`Outcome`] lists.
const MAX_REPORTED: usize = 1024;

impl Session<'_> {
    /// Returns the paths that were blocked, and those that wait for review.
    pub(super) fn finish_holds(&mut self) -> Result<(Vec<String>, Vec<String>), Error> {
        let (Summary { waiting, blocked, stale, renewed, committed, outdated }, failures) =
            self.holds.finish();
        let root = &self.plan.workspace().root;
        let short = |paths: &[PathBuf]| {
            Vec::from_iter(
                paths.iter().map(|path| path.strip_prefix(root).unwrap_or(path).to_owned()),
            )
        };
        let (id, held) = waiting.unwrap_or_default();
        for (notice, paths) in [
            (Notice::Stale(short(&stale)), &stale),
            (Notice::Renewed(short(&renewed)), &renewed),
            (Notice::Blocked(short(&blocked)), &blocked),
            (Notice::Outdated(short(&outdated)), &outdated),
            (Notice::Held(id, short(&held)), &held),
            (Notice::Committed(short(&committed)), &committed),
        ] {
            if !paths.is_empty() {
                self.notices.push(notice);
            }
        }
        if !failures.is_empty() {
            let lines =
                failures.iter().map(|(path, why)| format!("{} ({})", plain_path(path), plain(why)));
            let problem =
                format!("cannot hold the changes to {}", Vec::from_iter(lines).join(", "));
            return Err(Error::new(problem).with_remedy("Check those before you use them"));
        }
        let named = |paths: &[PathBuf]| paths.iter().take(MAX_REPORTED).map(plain_path).collect();
        Ok((named(&blocked), named(&held)))
    }
}
