//! The supervisor's side of `hold`: what becomes of the command's own versions of the files that
//! run programs later, and of such files that appear where no cover lay.
//!
//! What is known to be harmless goes to the host. All else goes to the workspace's held review.

mod appeared;
mod config;
mod env_files;
mod host;
mod own;
mod repositories;
mod seed;
mod stale;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sandbox_confine::Order;
use sandbox_policy::Plan;

use self::appeared::Suspect;
use self::config::HeldConfig;
pub use self::host::Failure;
use self::host::Host;
use self::own::Own;
use self::repositories::Survey;
use self::seed::MountPoint;
use crate::review::{Stamp, Tree};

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
    /// The files that `mask` names and that have no cover, each as it was when last judged.
    env_files: BTreeMap<PathBuf, Option<Stamp>>,
    survey: Survey,
    /// The covered files that git has failed to replace.
    busy: BTreeSet<PathBuf>,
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
}

impl Holds<'_> {
    /// Takes init's handle on the command's versions.
    pub fn adopt(&mut self, handle: OwnedFd) -> io::Result<()> {
        self.own.open(&Tree::from(handle))
    }

    pub fn deadline(&self) -> Instant {
        self.due
    }

    /// A failure is tried again the next time, and told if it lasts to the end.
    pub fn check(&mut self) {
        self.check_all(false);
        self.host.release();
        self.due = Instant::now() + CHECK_EVERY;
    }

    /// The last check, when nothing runs any more.
    pub fn finish(&mut self) -> (Summary, Vec<Failure>) {
        self.host.begin_last_check();
        self.check_all(true);
        let (mut stale, renewed) = self.settle_stale_files();
        self.busy.retain(|path| !stale.contains(path) && !renewed.contains(path));
        stale.extend(std::mem::take(&mut self.busy));
        self.own.remove_emptied_directories();
        for mount_point in std::mem::take(&mut self.mount_points).into_iter().rev() {
            if let Some(file) = mount_point.remove() {
                self.host.start_from_now(&file);
            }
        }
        let (summary, failures) = self.host.settle();
        (Summary { stale, renewed, ..summary }, failures)
    }

    /// The host has changed a held path.
    pub fn follow_host(&mut self) {
        self.merge_configs(false);
        self.own.collect(&mut self.host);
        self.host.release();
    }

    fn merge_configs(&mut self, is_last: bool) {
        for config in &mut self.configs {
            let result = config.merge(&mut self.host, &self.own, is_last);
            self.host.note(&config.path, result);
        }
    }

    fn check_all(&mut self, is_last: bool) {
        self.notice_lost_covers();
        self.read_git_log();
        self.check_suspects(is_last);
        self.check_env_files(is_last);
        self.merge_configs(is_last);
        self.check_repositories(is_last);
        self.own.collect(&mut self.host);
        if self.own.has_directories() && !is_last {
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
