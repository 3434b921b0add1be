//! The supervisor's side of `hold`: what becomes of the command's own versions of the files that
//! run programs later, and of such files that appear where no cover lay.
//!
//! What is known to be harmless goes to the host. All else goes to the workspace's held review.

mod appeared;
mod config;
mod env_files;
mod host;
mod idle;
mod own;
mod repositories;
mod seed;
mod stale;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sandbox_confine::Order;
use sandbox_policy::Plan;

use self::appeared::Suspect;
use self::config::HeldConfig;
use self::env_files::EnvFile;
pub use self::host::Failure;
use self::host::Host;
use self::idle::{Idleness, Source};
use self::own::Own;
use self::repositories::Survey;
use self::seed::MountPoint;
use self::stale::Staleness;
use crate::review::{Stamp, Tree, Waiting};

/// How much a killed supervisor can lose, and how long a planted file can stay unseen.
const CHECK_EVERY: Duration = Duration::from_millis(500);

pub struct Holds<'a> {
    plan: &'a Plan,
    host: Host<'a>,
    own: Own,
    configs: Vec<HeldConfig>,
    mount_points: Vec<MountPoint>,
    /// Guarded paths that have appeared, and are still in the host's tree.
    suspects: BTreeMap<PathBuf, Suspect>,
    /// The files that `mask` names and that have no cover.
    env_files: BTreeMap<PathBuf, EnvFile>,
    survey: Survey,
    staleness: Staleness,
    /// The held review, when it was last read.
    review_stamp: Option<Stamp>,
    /// Otherwise the broker holds each path, also one that does not exist yet.
    has_mounts: bool,
    due: Instant,
    /// For init, with the descriptor that goes with each.
    pub orders: Vec<(Order, Option<OwnedFd>)>,
}

/// What the user is told when the run ends.
#[derive(Default)]
pub struct Summary {
    /// The review's id, and this run's changes that wait in it.
    pub waiting: Option<(String, Vec<PathBuf>)>,
    /// Protected paths that appeared, and were moved there.
    pub blocked: Vec<PathBuf>,
    /// Covered files that git has moved on from.
    pub stale: Vec<PathBuf>,
    /// The same, where the host's has been brought up to date.
    pub renewed: Vec<PathBuf>,
    /// Changes that wait although git has them.
    pub committed: Vec<PathBuf>,
    /// Changes that wait, and that the command did not see, since the host's file is newer.
    pub outdated: Vec<PathBuf>,
}

impl Holds<'_> {
    /// Takes init's handles on the command's versions and on /proc.
    pub fn adopt(&mut self, (held, proc): (OwnedFd, Option<OwnedFd>)) -> io::Result<()> {
        self.host.idleness.source = Some(match proc {
            Some(proc) => Source::Processes(Tree::from(proc).subtree("")?),
            None => Source::Broker,
        });
        self.own.open(&Tree::from(held))
    }

    /// The command has one more grant, in which a protected path may appear.
    pub fn widen(&mut self, plan: Plan) {
        self.host.widened = Some(plan);
    }

    pub fn idleness(&mut self) -> &mut Idleness {
        &mut self.host.idleness
    }

    pub fn deadline(&self) -> Instant {
        self.due
    }

    /// A failure is tried again the next time, and told if it lasts to the end.
    pub fn check(&mut self) {
        self.check_all(false);
        self.host.release();
        if self.host.idleness.ask() {
            self.orders.push((Order::Activity, None));
        }
        self.due = Instant::now() + CHECK_EVERY;
    }

    /// The last check, when nothing runs any more.
    pub fn finish(&mut self) -> (Summary, Vec<Failure>) {
        self.host.begin_last_check();
        self.check_all(true);
        self.own.remove_emptied_directories();
        for mount_point in std::mem::take(&mut self.mount_points).into_iter().rev() {
            if let Some(file) = mount_point.remove() {
                self.host.start_from_now(&file);
            }
        }
        let (mut summary, failures) = self.host.settle();
        self.sum_up_git(&mut summary);
        // Init is still clearing away the sandbox's files. With these open, that would be left to us.
        self.host.idleness.source = None;
        summary.outdated = std::mem::take(&mut self.own).outdated;
        if !summary.outdated.is_empty() && summary.waiting.is_none() {
            // The command may have taken its change back first.
            let left = Waiting::read(&self.plan.workspace().root, &|_| true);
            summary.outdated.retain(|it| left.files.contains_key(it) || left.outdated.contains(it));
        }
        (summary, failures)
    }

    /// The host has changed a held path.
    pub fn follow_host(&mut self) {
        self.merge_configs(false);
        self.own.collect(&mut self.host, false);
        self.host.release();
    }

    /// Runs in one workspace see each other's changes, as they would outside.
    fn follow_other_runs(&mut self) {
        let root = &self.plan.workspace().root;
        let stamp = Waiting::stamp(root);
        if std::mem::replace(&mut self.review_stamp, stamp) != stamp {
            for (path, version) in Waiting::read(root, &|path| self.covers(path)).files {
                if !self.host.would_reveal(&path, &version) {
                    // Otherwise the command keeps the version that it has.
                    let _ = self.own.take_over(path, version);
                }
            }
        }
    }

    fn merge_configs(&mut self, is_last: bool) {
        for config in &mut self.configs {
            let result = config.merge(&mut self.host, &self.own, is_last);
            self.host.note(&config.path, result);
        }
    }

    fn check_all(&mut self, is_last: bool) {
        if self.has_mounts {
            self.notice_lost_covers();
        } else {
            self.notice_new_versions();
        }
        self.read_git_log();
        self.check_suspects(is_last);
        self.check_env_files(is_last);
        self.merge_configs(is_last);
        self.check_repositories(is_last);
        self.renew_stale_files();
        self.own.collect(&mut self.host, is_last);
        if !is_last {
            self.follow_other_runs();
        }
        if self.has_mounts && self.own.has_directories() && !is_last {
            self.orders.push((Order::RefreshHeld, None));
        }
    }
}

impl Drop for Holds<'_> {
    fn drop(&mut self) {
        while let Some(mount_point) = self.mount_points.pop() {
            mount_point.remove();
        }
    }
}
