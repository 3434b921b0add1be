//! Notices guarded paths that appear during a run.
//!
//! A mount cannot cover what does not exist, and a placeholder would litter the user's tree. So a
//! hidden path is covered as soon as it is seen, and the others are handed to [`Holds`].

mod sweep;

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use rustix::fs::{Access, Mode, access};
use sandbox_confine::{Error, Order};
use sandbox_policy::Plan;
use sandbox_policy::plan::GuardKind;
use sandbox_policy::plan::walk::{Match, PatternWalk};
use sandbox_sys::handle::{add_rights, open_resolved};
use sandbox_sys::resolve::resolve;

use self::sweep::Sweep;
use crate::hold::Holds;
use crate::text::plain_path;

/// The last look covers a shorter run, which is spared the cost of the watches.
const START_AFTER: Duration = Duration::from_millis(20);
/// How often to look where inotify is not to be had, or the user's watches are used up.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Editors draw on the same supply of watches. Further directories are left to the [`Sweep`].
const MAX_WATCHES: usize = 1024;

pub struct Watch<'a> {
    plan: Cow<'a, Plan>,
    walks: Vec<PatternWalk>,
    inotify: Option<Inotify>,
    watched: HashMap<WatchDescriptor, PathBuf>,
    deadline: Option<Instant>,
    sweep: Sweep,
}

/// What a round of events calls for.
#[derive(Default)]
struct Changes {
    directories: BTreeSet<PathBuf>,
    may_have_lost_covers: bool,
    /// Masked files that the host has written in place.
    written: BTreeSet<PathBuf>,
    is_held_changed: bool,
    /// Events were lost, or there are none to be had.
    is_unknown: bool,
}

/// What a look does about a directory that its owner has closed.
#[derive(Clone, Copy, PartialEq)]
enum Closed {
    /// Gives the owner's rights back, since something may be hidden in it.
    Open,
    /// Tries again in the next round. The sweep cannot tell a new entry from a mere `chmod`.
    Wait,
}

impl<'a> Watch<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self {
            plan: Cow::Borrowed(plan),
            walks: plan.walks().to_vec(),
            inotify: None,
            watched: HashMap::new(),
            deadline: Some(Instant::now() + START_AFTER),
            sweep: Sweep::new(plan.walks().iter().map(|walk| walk.began).min().unwrap_or(0)),
        }
    }

    /// Also watches what `plan`, which has one more grant, guards there.
    pub fn widen(&mut self, plan: Plan) {
        let known = Vec::from_iter(self.walks.iter().map(|walk| walk.root.clone()));
        let is_new = |root: &PathBuf| {
            !known.contains(root) || plan.lets_write(root) != self.plan.lets_write(root)
        };
        self.walks.extend(plan.walks().iter().filter(|walk| is_new(&walk.root)).cloned());
        (self.plan, self.deadline) = (Cow::Owned(plan), Some(Instant::now()));
    }

    pub fn events(&self) -> Option<&Inotify> {
        self.inotify.as_ref()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.into_iter().chain(self.sweep.deadline).min()
    }

    pub fn is_due(&self) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Deals with what has appeared, and leaves in `holds` what init must do about it.
    /// What cannot wait goes to `hurry`.
    pub fn update(&mut self, holds: &mut Holds, hurry: &dyn Fn(&Order)) -> Result<(), Error> {
        let mut changes = Changes::default();
        if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            changes.may_have_lost_covers = true;
        }
        let swept = self.sweep.step(|| unwatched(&self.plan, &self.walks, &self.watched));
        changes.may_have_lost_covers |= swept.iter().any(|it| self.plan.covers().has_below(it));
        match self.inotify.as_ref().map(Inotify::read_events) {
            Some(Ok(events)) => {
                for event in events {
                    self.note(event, &mut changes);
                }
            }
            Some(Err(nix::errno::Errno::EAGAIN)) => {}
            Some(Err(_)) | None => changes.is_unknown = true,
        }
        if changes.may_have_lost_covers {
            hurry(&Order::RestoreGuards);
            // Init races whoever reads the file, and needs the processor more than we do.
            std::thread::sleep(Duration::from_micros(500));
        }
        if changes.is_held_changed {
            hurry(&Order::RefreshHeld);
            holds.follow_host();
        }
        if changes.is_unknown {
            if self.inotify.is_none() {
                let _ = sandbox_sys::process::wake_promptly();
                // Without it, `watch_more` sets the time of the next look.
                self.inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
            }
            self.watched.clear();
            changes.directories.extend(self.watch_more());
            changes.may_have_lost_covers = true;
            let masks = self.plan.covers().iter().filter(|(_, it)| it.kind == GuardKind::Mask);
            changes
                .written
                .extend(masks.map(|(path, _)| path.clone()).filter(|it| holds.is_from_run(it)));
        }
        for path in changes.written {
            let real = open_resolved(&path).ok();
            holds.orders.push((Order::Cover(path.into(), GuardKind::Mask), real));
        }

        for directory in &changes.directories {
            self.look(directory, Closed::Open, holds)?;
        }
        for directory in &swept {
            self.look(directory, Closed::Wait, holds)?;
        }
        // What was made in a new directory before its watch began is found by a second look.
        let has_news = changes.may_have_lost_covers || changes.directories.len() + swept.len() > 0;
        let mut is_growing = has_news && self.inotify.is_some();
        while is_growing {
            let before = self.watched.len();
            for directory in self.watch_more() {
                self.look(&directory, Closed::Open, holds)?;
            }
            is_growing = self.watched.len() > before;
        }
        // Last, so that it also covers what came back before its directory was watched again.
        if changes.may_have_lost_covers {
            holds.orders.push((Order::RestoreGuards, None));
        }
        Ok(())
    }

    /// The last look, when nothing runs any more.
    pub fn finish(&mut self, holds: &mut Holds) -> Result<(), Error> {
        // The kernel frees them while we look. Otherwise closing the instance waits 5 to 15 ms for that.
        for (watch, _) in self.watched.drain() {
            let _ = self.inotify.as_ref().map(|inotify| inotify.rm_watch(watch));
        }
        let changed: BTreeSet<_> = self.walks.iter().flat_map(PatternWalk::changed).collect();
        // One failure must not spare the other directories.
        let mut result = Ok(());
        for directory in changed {
            result = result.and(self.look(&directory, Closed::Open, holds));
        }
        for directory in self.walks.iter().flat_map(|walk| &walk.repositories) {
            holds.may_be_repository(directory);
        }
        result
    }

    fn note(&mut self, event: InotifyEvent, changes: &mut Changes) {
        changes.is_unknown |= event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW);
        if event.mask.contains(AddWatchFlags::IN_IGNORED) {
            self.watched.remove(&event.wd);
        }
        let (Some(directory), Some(name)) = (self.watched.get(&event.wd), event.name) else {
            return;
        };
        let (path, is_dir) = (directory.join(&name), event.mask.contains(AddWatchFlags::IN_ISDIR));
        let cover = self.plan.cover_over(&path).map(|cover| cover.kind);
        changes.is_held_changed |= cover == Some(GuardKind::Hold);
        if event.mask.contains(AddWatchFlags::IN_CLOSE_WRITE) && cover == Some(GuardKind::Mask) {
            changes.written.insert(path);
            return;
        }
        if event.mask.contains(AddWatchFlags::IN_MOVED_FROM) {
            // An editor is about to write the new file. Init waits for it.
            changes.may_have_lost_covers |= cover == Some(GuardKind::Mask);
            return;
        }
        changes.may_have_lost_covers |= self.plan.covers().has_below(&path);
        if self.walks.iter().any(|walk| walk.concerns(directory, &name, is_dir)) {
            changes.directories.insert(directory.clone());
        }
        // A watch stays with its directory, and this is a new one under the same name.
        if is_dir && let Some(inotify) = &self.inotify {
            for (watch, old) in self.watched.extract_if(|_, old| old.starts_with(&path)) {
                // The kernel has removed it already if its directory is gone.
                let _ = inotify.rm_watch(watch);
                changes.directories.insert(old);
            }
        }
    }

    /// Starts watching the directories that are not watched yet, and returns them.
    fn watch_more(&mut self) -> Vec<PathBuf> {
        let room = MAX_WATCHES - self.watched.len();
        if room == 0 {
            return Vec::new();
        }
        let mut new = unwatched(&self.plan, &self.walks, &self.watched);
        // A lost cover bares a secret that is known to be there, so those come first.
        new.sort_by_cached_key(|it| (!self.plan.covers().has_below(it), it.components().count()));
        // Those that are gone stay on record, since they may come back, but take up no room.
        let new = Vec::from_iter(new.into_iter().filter(|path| path.exists()).take(room));
        if new.len() == room {
            self.sweep.start();
        }
        let flags = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_MOVED_FROM
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ONLYDIR
            | AddWatchFlags::IN_DONT_FOLLOW;
        for directory in &new {
            if let Some(Ok(watch)) =
                self.inotify.as_ref().map(|inotify| inotify.add_watch(directory, flags))
            {
                self.watched.insert(watch, directory.clone());
            } else {
                self.deadline.get_or_insert_with(|| Instant::now() + LOOK_EVERY);
            }
        }
        new
    }

    fn look(&mut self, directory: &Path, closed: Closed, holds: &mut Holds) -> Result<(), Error> {
        let (plan, has_met_closed) = (&*self.plan, Cell::new(false));
        let reopen = |path: &Path| {
            if closed == Closed::Wait {
                let is_closed = access(path, Access::READ_OK | Access::EXEC_OK).is_err();
                has_met_closed.set(has_met_closed.get() || is_closed);
                return false;
            }
            let is_commands = plan.lets_write(path) && plan.cover_over(path).is_none();
            let opened = || add_rights(&open_resolved(path)?, Mode::RUSR | Mode::XUSR);
            // If that fails, the walk meets the closed directory and deals with it.
            is_commands && opened().unwrap_or(false)
        };
        let (mut matches, mut result) = (Vec::new(), Ok(()));
        for walk in &mut self.walks {
            let findings = walk.revisit(directory, &reopen);
            matches.extend(findings.matches.into_iter().filter(|found| found.covers_new));
            if let Some(error) = findings.failure {
                result = result.and(Err(error.into()));
            }
        }
        if has_met_closed.get() {
            self.sweep.missed.insert(directory.into());
        }
        for Match { path, guard, through, is_link, .. } in matches {
            let is_covered =
                |path: &Path| plan.cover_over(path).is_some_and(|it| it.kind >= guard.kind);
            match guard.kind {
                GuardKind::Hide | GuardKind::Mask => {
                    let name = path.clone();
                    // A link that leads nowhere has nothing to hide but itself.
                    let target = if is_link { resolve(&path).ok() } else { None };
                    for path in target.map(|target| target.path).into_iter().chain([path]) {
                        if is_covered(&path) || !self.can_hide(&path) {
                            continue;
                        }
                        if guard.kind == GuardKind::Hide {
                            holds.orders.push((Order::Cover(path.into(), guard.kind), None));
                        } else if !path.is_symlink() && !plan.is_systems(&path) {
                            holds.may_hold_secret(&path, &name);
                        }
                    }
                }
                GuardKind::Protect | GuardKind::Hold => {
                    // A new link that leads to a match is itself the intruder.
                    let is_open = |path: &PathBuf| {
                        !is_covered(path) && !holds.covers(path) && plan.lets_write(path)
                    };
                    if let Some(intruder) = through.into_iter().chain([path]).find(is_open)
                        && let Err(error) = holds.has_appeared(&intruder, &guard)
                    {
                        let (path, kind) = (plain_path(intruder), guard.kind);
                        let problem =
                            format!("{path} is {kind} but appeared during the run: {error}");
                        result =
                            Err(Error::new(problem).with_remedy("Check it and remove it yourself"));
                    }
                }
            }
        }
        result
    }

    /// A link can lead anywhere. Hiding the workspace, or a directory that holds other covers,
    /// would keep init from putting those back.
    fn can_hide(&self, path: &Path) -> bool {
        self.plan.shows(path)
            && !self.plan.workspace().root.starts_with(path)
            && !self.plan.covers().has_below(path)
    }
}

/// The directories in which a change could matter, and which are not among the `watched`.
fn unwatched(
    plan: &Plan,
    walks: &[PatternWalk],
    watched: &HashMap<WatchDescriptor, PathBuf>,
) -> Vec<PathBuf> {
    let mut wanted = HashSet::<&Path>::from_iter(walks.iter().flat_map(PatternWalk::directories));
    for (path, guard) in plan.covers() {
        wanted.extend(path.ancestors().skip(1).filter(|parent| plan.shows(parent)));
        if guard.kind == GuardKind::Hold && path.is_dir() {
            wanted.insert(path);
        }
    }
    for path in watched.values() {
        wanted.remove(path.as_path());
    }
    wanted.into_iter().map(PathBuf::from).collect()
}
