//! Notices protected and hidden paths that appear during a run.
//!
//! A mount cannot cover what does not exist, and a placeholder would litter the user's tree. So a
//! protected path that appears is renamed, and a hidden one is covered as soon as it is seen.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use rustix::fs::{self, Mode, RenameFlags};
use rustix::io::Errno;
use sandbox_confine::{Error, Order};
use sandbox_policy::plan::GuardKind;
use sandbox_policy::plan::walk::{Match, PatternWalk};
use sandbox_policy::{Origin, Plan};
use sandbox_sys::handle::{by_handle, open_resolved};
use sandbox_sys::resolve::resolve;

use super::Notice;
use crate::text::plain_path;

/// Closing an inotify instance takes longer than a short run, which the last look covers anyway.
const START_AFTER: Duration = Duration::from_millis(20);
/// How often to look where inotify is not to be had, or the user's watches are used up.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The shallowest directories are watched; the rest wait for the last look.
const MAX_WATCHES: usize = 1024;
const SUFFIX: &[u8] = b".sandbox-blocked";

pub struct Watch<'a> {
    plan: &'a Plan,
    walks: Vec<PatternWalk>,
    inotify: Option<Inotify>,
    watched: HashMap<WatchDescriptor, PathBuf>,
    deadline: Option<Instant>,
    blocked: Vec<String>,
    /// For the session to take.
    pub notices: Vec<Notice>,
}

/// What a round of events calls for.
#[derive(Default)]
struct Changes {
    directories: BTreeSet<PathBuf>,
    may_have_lost_covers: bool,
    /// Events were lost, or there are none to be had.
    is_unknown: bool,
}

impl<'a> Watch<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            walks: plan.walks().to_vec(),
            inotify: None,
            watched: HashMap::new(),
            deadline: Some(Instant::now() + START_AFTER),
            blocked: Vec::new(),
            notices: Vec::new(),
        }
    }

    pub fn events(&self) -> Option<&Inotify> {
        self.inotify.as_ref()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn is_due(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Deals with what has appeared, and returns what init must do about it.
    pub fn update(&mut self) -> Result<Vec<Order>, Error> {
        let mut changes = Changes::default();
        if self.is_due() {
            self.deadline = None;
            changes.may_have_lost_covers = true;
        }
        match self.inotify.as_ref().map(Inotify::read_events) {
            Some(Ok(events)) => {
                for event in events {
                    self.note(event, &mut changes);
                }
            }
            Some(Err(nix::errno::Errno::EAGAIN)) => {}
            Some(Err(_)) | None => changes.is_unknown = true,
        }
        if changes.is_unknown {
            if self.inotify.is_none() {
                // Without it, `watch_more` sets the time of the next look.
                self.inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
            }
            self.watched.clear();
            changes.directories.extend(self.watch_more());
            changes.may_have_lost_covers = true;
        }

        let mut orders = Vec::new();
        for directory in &changes.directories {
            self.look(directory, &mut orders)?;
        }
        // What was made in a new directory before its watch began is found by a second look.
        let has_news = changes.may_have_lost_covers || !changes.directories.is_empty();
        let mut is_growing = has_news && self.inotify.is_some();
        while is_growing {
            let before = self.watched.len();
            for directory in self.watch_more() {
                self.look(&directory, &mut orders)?;
            }
            is_growing = self.watched.len() > before;
        }
        // Last, so that it also covers what came back before its directory was watched again.
        if changes.may_have_lost_covers {
            orders.push(Order::RestoreGuards);
        }
        Ok(orders)
    }

    /// The last look, when nothing runs any more. Returns all the paths that were renamed.
    pub fn finish(&mut self) -> Result<Vec<String>, Error> {
        let changed: BTreeSet<_> = self.walks.iter().flat_map(PatternWalk::changed).collect();
        // One failure must not spare the other directories.
        let mut result = Ok(());
        for directory in changed {
            result = result.and(self.look(&directory, &mut Vec::new()));
        }
        result.map(|()| std::mem::take(&mut self.blocked))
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
        if self.watched.len() >= MAX_WATCHES {
            return Vec::new();
        }
        let known: BTreeSet<_> = self.watched.values().map(PathBuf::as_path).collect();
        let guarded = self
            .plan
            .covers()
            .keys()
            .flat_map(|path| path.ancestors().skip(1).filter(|parent| self.plan.shows(parent)));
        let wanted: BTreeSet<_> =
            self.walks.iter().flat_map(PatternWalk::directories).chain(guarded).collect();
        let mut new: Vec<_> = wanted.difference(&known).map(PathBuf::from).collect();
        new.sort_by_cached_key(|path| path.components().count());
        // Those that are gone stay on record, since they may come back, but take up no room.
        let new: Vec<_> =
            new.into_iter().filter(|path| path.exists()).take(MAX_WATCHES - known.len()).collect();
        let flags = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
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

    fn look(&mut self, directory: &Path, orders: &mut Vec<Order>) -> Result<(), Error> {
        let plan = self.plan;
        let reopen = |path: &Path| {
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
        for Match { path, guard, through, is_link, .. } in matches {
            let is_covered =
                |path: &Path| plan.cover_over(path).is_some_and(|it| it.kind >= guard.kind);
            match guard.kind {
                GuardKind::Hide => {
                    // A link that leads nowhere has nothing to hide but itself.
                    let target = if is_link { resolve(&path).ok() } else { None };
                    for path in target.map(|target| target.path).into_iter().chain([path]) {
                        if !is_covered(&path) && self.can_hide(&path) {
                            orders.push(Order::Hide(path.into()));
                        }
                    }
                }
                GuardKind::Protect => {
                    // A new link that leads to a match is itself the intruder.
                    let can_move = |path: &PathBuf| !is_covered(path) && plan.lets_write(path);
                    if let Some(intruder) = through.into_iter().chain([path]).find(can_move)
                        && !is_set_aside(&intruder)
                    {
                        result = self.block(intruder, guard.origin).and(result);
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

    fn block(&mut self, path: PathBuf, origin: Origin) -> Result<(), Error> {
        let shown = plain_path(&path);
        match rename_aside(&path) {
            Ok(new_name) => self.notices.push(Notice::Renamed { path, origin, new_name }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => {
                let problem = format!(
                    "{shown} is protected but appeared during the run, and cannot be renamed: {error}"
                );
                return Err(Error::new(problem).with_remedy("Check it and remove it yourself"));
            }
        }
        if self.blocked.len() < MAX_WATCHES {
            self.blocked.push(shown);
        }
        Ok(())
    }
}

/// A pattern that ends in `*` matches the new name too.
fn is_set_aside(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(SUFFIX)
}

/// Renames `path` to `NAME.sandbox-blocked`, replacing nothing, and returns the new name.
fn rename_aside(path: &Path) -> io::Result<OsString> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(Errno::INVAL.into());
    };
    let directory = open_resolved(parent)?;
    let stem = &name.as_encoded_bytes()[..name.len().min(200)];
    let (mut infix, mut has_reopened) = (String::new(), false);
    loop {
        let aside = OsString::from_vec([stem, infix.as_bytes(), SUFFIX].concat());
        match fs::renameat_with(&directory, name, &directory, &aside, RenameFlags::NOREPLACE) {
            Ok(()) => return Ok(aside),
            Err(Errno::EXIST) => infix = format!(".{}", sandbox_sys::random_name()?),
            // The command may have locked the directory behind what it put there.
            Err(Errno::ACCESS) if !has_reopened => {
                add_rights(&directory, Mode::RWXU)?;
                has_reopened = true;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Says whether the directory lacked any of the `rights`.
fn add_rights(directory: &OwnedFd, rights: Mode) -> io::Result<bool> {
    let status = fs::fstat(directory)?;
    let mode = Mode::from_raw_mode(status.st_mode);
    if mode.contains(rights) || !fs::FileType::from_raw_mode(status.st_mode).is_dir() {
        return Ok(false);
    }
    fs::chmod(by_handle(directory), mode | rights)?;
    Ok(true)
}
