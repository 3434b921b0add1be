//! Notices protected and hidden paths that appear during a run.
//!
//! A mount cannot cover what does not exist, and a placeholder would litter the user's tree. So a
//! protected path that appears is renamed, and a hidden one is covered as soon as it is seen.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use rustix::fs::{self, Mode, RenameFlags};
use rustix::io::Errno;
use sandbox_policy::Plan;
use sandbox_policy::plan::GuardKind;
use sandbox_policy::plan::survey::{Match, Survey};
use sandbox_sys::resolve::resolve;

use super::caller::by_handle;
use super::channel::Order;
use super::error::Error;
use super::mounts::open_resolved;
use crate::text::{plain_path, say};

/// Closing an inotify instance takes longer than a short run, which the last look covers anyway.
const START_AFTER: Duration = Duration::from_millis(20);
/// How often to look where inotify is not to be had, or the user's watches are used up.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The shallowest directories are watched; the rest wait for the last look.
const MAX_WATCHES: usize = 1024;
const MAX_MESSAGES: usize = 20;
const SUFFIX: &[u8] = b".sandbox-blocked";

pub struct Watch<'a> {
    plan: &'a Plan,
    surveys: Vec<Survey>,
    inotify: Option<Inotify>,
    watched: HashMap<WatchDescriptor, PathBuf>,
    deadline: Option<Instant>,
    blocked: Vec<String>,
    messages: usize,
}

impl<'a> Watch<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let deadline = Some(Instant::now() + START_AFTER);
        Self {
            plan,
            surveys: plan.surveys.clone(),
            inotify: None,
            watched: HashMap::new(),
            deadline,
            blocked: Vec::new(),
            messages: 0,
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
        let (mut recheck, mut directories) = (self.is_due(), BTreeSet::new());
        self.deadline.take_if(|_| recheck);
        let mut look_everywhere = self.inotify.is_none();
        for event in
            self.inotify.iter().flat_map(|inotify| inotify.read_events().unwrap_or_default())
        {
            look_everywhere |= event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW);
            if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                self.watched.remove(&event.wd);
            }
            let (Some(directory), Some(name)) = (self.watched.get(&event.wd), event.name) else {
                continue;
            };
            let path = directory.join(&name);
            recheck |= self.leads_to_guard(&path);
            let is_dir = event.mask.contains(AddWatchFlags::IN_ISDIR);
            if self.surveys.iter().any(|survey| survey.concerns(directory, &name, is_dir)) {
                directories.insert(directory.clone());
            }
            // A watch stays with its directory, and this is a new one under the same name.
            if is_dir {
                for (watch, path) in self.watched.extract_if(|_, old| old.starts_with(&path)) {
                    let _ = self.inotify.as_ref().map(|inotify| inotify.rm_watch(watch));
                    directories.insert(path);
                }
            }
        }
        if look_everywhere {
            self.inotify = self
                .inotify
                .take()
                .or_else(|| Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok());
            self.watched.clear();
            directories.extend(self.watch_more());
            recheck = true;
        }
        let mut orders = Vec::new();
        for directory in &directories {
            self.look(directory, &mut orders)?;
        }
        // What was made in a new directory before its watch began is found by a second look.
        let mut is_growing = (recheck || !directories.is_empty()) && self.inotify.is_some();
        while is_growing {
            let before = self.watched.len();
            self.watch_more().iter().try_for_each(|directory| self.look(directory, &mut orders))?;
            is_growing = self.watched.len() > before;
        }
        // Last, so that it also covers what came back before its directory was watched again.
        orders.extend(recheck.then_some(Order::Recheck));
        Ok(orders)
    }

    /// The last look, when nothing runs any more. Returns all the paths that were renamed.
    pub fn finish(mut self) -> Result<Vec<String>, Error> {
        let changed: BTreeSet<_> = self.surveys.iter().flat_map(Survey::changed).collect();
        // One failure must not spare the other directories.
        let results: Vec<_> =
            changed.iter().map(|directory| self.look(directory, &mut Vec::new())).collect();
        results.into_iter().collect::<Result<(), _>>().map(|()| self.blocked)
    }

    pub fn report_guarded(&mut self, path: &Path) {
        let message = match self.plan.guards.get(path) {
            Some(guard) => format!(
                "{} was replaced from outside; it is {} again",
                plain_path(path),
                guard.kind
            ),
            None => format!("{} has appeared; it is hidden from now on", plain_path(path)),
        };
        self.tell(&message);
    }

    /// Starts watching the directories that are not watched yet, and returns them.
    fn watch_more(&mut self) -> Vec<PathBuf> {
        if self.watched.len() >= MAX_WATCHES {
            return Vec::new();
        }
        let known: BTreeSet<_> = self.watched.values().map(PathBuf::as_path).collect();
        let guarded = self
            .plan
            .guards
            .keys()
            .flat_map(|path| path.ancestors().skip(1).filter(|parent| self.plan.shows(parent)));
        let wanted: BTreeSet<_> =
            self.surveys.iter().flat_map(Survey::directories).chain(guarded).collect();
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
        let is_commands = |path: &Path| plan.lets_write(path) && plan.guard_over(path).is_none();
        let (mut matches, mut failure) = (Vec::new(), None);
        for survey in &mut self.surveys {
            let (found, error) = survey.revisit(directory, &is_commands);
            matches.extend(found);
            failure = failure.or(error.map(Error::from));
        }
        for Match { path, guard, lasting, through, is_link } in matches {
            let is_guarded = |path: &Path| {
                self.plan.guard_over(path).is_some_and(|(_, over)| over.kind >= guard.kind)
            };
            match guard.kind {
                _ if !lasting => {}
                GuardKind::Hide => {
                    let target = is_link.then(|| resolve(&path).ok()).flatten();
                    let paths = target.map(|target| target.path).into_iter().chain([path]);
                    let paths = paths.filter(|path| !is_guarded(path) && self.can_cover(path));
                    orders.extend(paths.map(|path| Order::Hide(path.into())));
                }
                GuardKind::Protect => {
                    // A new link that leads to a match is itself the intruder.
                    let can_move = |path: &PathBuf| !is_guarded(path) && self.plan.lets_write(path);
                    let intruder = through.into_iter().chain([path]).find(can_move);
                    if let Some(intruder) = intruder.filter(|path| !is_set_aside(path)) {
                        failure = self.block(&intruder, &guard.origin).err().or(failure);
                    }
                }
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// A link can lead anywhere, and guards beneath a mask could not be put back.
    fn can_cover(&self, path: &Path) -> bool {
        self.plan.shows(path)
            && !self.plan.workspace.root.starts_with(path)
            && !self.leads_to_guard(path)
    }

    fn leads_to_guard(&self, path: &Path) -> bool {
        let mut after = self.plan.guards.range(path.to_owned()..);
        after.next().is_some_and(|(guarded, _)| guarded.starts_with(path))
    }

    fn block(&mut self, path: &Path, reason: &sandbox_policy::Origin) -> Result<(), Error> {
        let shown = plain_path(path);
        match rename_aside(path) {
            Ok(name) => self.tell(&format!(
                "{shown} is protected ({reason}) but appeared during the run; renamed to {}",
                plain_path(name)
            )),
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

    fn tell(&mut self, message: &str) {
        self.messages += 1;
        match self.messages {
            ..MAX_MESSAGES => say(message),
            MAX_MESSAGES => {
                say(format_args!("{message} (further paths are dealt with in silence)"))
            }
            _ => {}
        }
    }
}

/// A pattern that ends in `*` matches the new name too.
fn is_set_aside(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(SUFFIX)
}

/// Renames `path` to `NAME.sandbox-blocked`, replacing nothing, and returns the new name.
fn rename_aside(path: &Path) -> io::Result<std::ffi::OsString> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(Errno::INVAL.into());
    };
    let directory = open_resolved(parent)?;
    let stem = &name.as_encoded_bytes()[..name.len().min(200)];
    let mut suffix = String::new();
    let mut reopened = false;
    loop {
        let aside = <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(
            [stem, suffix.as_bytes(), SUFFIX].concat(),
        );
        match fs::renameat_with(&directory, name, &directory, &aside, RenameFlags::NOREPLACE) {
            // Random, so that the command cannot take every name in advance.
            Err(Errno::EXIST) => {
                suffix = format!(
                    ".{:08x}",
                    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) as u32
                )
            }
            Err(Errno::ACCESS) if !std::mem::replace(&mut reopened, true) => {
                make_writable(&directory)?
            }
            other => return Ok(other.map(|()| aside)?),
        }
    }
}

/// The command may have locked the directory behind what it put there.
fn make_writable(directory: &OwnedFd) -> io::Result<()> {
    let mode = Mode::from_raw_mode(fs::fstat(directory)?.st_mode) | Mode::RWXU;
    Ok(fs::chmod(by_handle(directory), mode)?)
}
