//! The copies that the command reads in place of masked files. Each is made when it is asked for,
//! so no save on the host takes a mask off.

use std::collections::HashMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};
use rustix::io::Errno;
use sandbox_guard::{FileKind, GuardKind};
use sandbox_sys::handle::make_path;
use sandbox_sys::locked;

use super::written::Written;
use super::{Judge, Spot, Treatment, entry, handle, open, type_of};
use crate::mounts::{masks, relative, times_of};

const DRAFT: &str = "mask";

type Time = (i64, i64);

pub struct Masks {
    /// Has each copy under the path of its file.
    pub(super) directory: PathBuf,
    started: Time,
    commands: Mutex<Written>,
    /// A keyed hash of each copy's text, and of the time of the file when it was made.
    copies: Mutex<HashMap<PathBuf, u64>>,
}

impl Masks {
    pub fn new(directory: PathBuf, started: Time) -> Self {
        Self { directory, started, commands: Mutex::default(), copies: Mutex::default() }
    }

    /// The command makes or changes `file`. If it `is_writer`, it does so until that is closed.
    pub fn note_commands(&self, file: &OwnedFd, is_writer: bool) {
        locked(&self.commands).add(file, is_writer);
    }

    pub fn is_from_run(&self, status: &Stat) -> bool {
        changed(status) >= self.started
    }

    /// Whether the host has made or changed this file since the plan looked.
    pub fn is_news(&self, status: &Stat) -> bool {
        self.is_from_run(status) && !locked(&self.commands).has(status)
    }

    /// Whether a save of this file may be under way.
    pub fn is_fresh(&self, status: &Stat) -> bool {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        (0..2).contains(&(now - status.st_ctime))
    }

    /// Masks `spot`, whose name `mask` knows, and says so, unless it has nothing to hide.
    pub(super) fn put_on(&self, spot: &mut Spot, judge: &Judge) -> io::Result<bool> {
        spot.is_maskable = true;
        let file = match handle(&spot.path) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(false),
            other => other?,
        };
        let status = fs::fstat(&file)?;
        let is_covered = judge.cover(&spot.path) == Some(GuardKind::Mask);
        let is_file = !type_of(&status).is_dir() && !type_of(&status).is_symlink();
        if !is_file || !(is_covered || self.is_news(&status)) {
            return Ok(false);
        }
        match self.copy(&spot.path, &file, judge) {
            Ok((_, false)) if !is_covered => return Ok(false),
            Ok((copy, _)) => (spot.real, spot.treatment) = (copy, Treatment::Protected),
            // It is too large, or no regular file.
            Err(_) => spot.treatment = Treatment::Hidden,
        }
        spot.is_maskable = false;
        Ok(true)
    }

    /// Where the copy of `file` is, and whether it differs.
    pub fn copy(&self, path: &Path, file: &OwnedFd, judge: &Judge) -> io::Result<(PathBuf, bool)> {
        let (status, (differs, text)) = (fs::fstat(file)?, self.text(path, file, judge)?);
        let copy = self.directory.join(relative(path));
        let mut copies = locked(&self.copies);
        let version = copies.hasher().hash_one((&text, changed(&status)));
        if copies.get(path) != Some(&version) {
            let (scratch, top) = entry(&self.directory)?;
            let above = Path::new(top).join(relative(path)).with_file_name("");
            let parent = make_path(&scratch, &above, 0o777)?;
            let _ = fs::unlinkat(&scratch, DRAFT, AtFlags::empty());
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut new = File::from(fs::openat(&scratch, DRAFT, flags, Mode::RUSR)?);
            new.write_all(&text)?;
            let mode = Mode::from_raw_mode(status.st_mode & 0o777);
            fs::fchmod(&new, mode | Mode::RUSR | Mode::WUSR)?;
            fs::futimens(&new, &times_of(&status))?;
            fs::renameat(&scratch, DRAFT, parent, path.file_name().unwrap_or_default())?;
            copies.insert(path.into(), version);
        }
        Ok((copy, differs))
    }

    /// Whether the masked text of `file` differs, and that text.
    pub fn text(&self, path: &Path, file: &OwnedFd, judge: &Judge) -> io::Result<(bool, Vec<u8>)> {
        let real = masks::read_small(file.as_fd())?;
        let text = masks::masked(path, &real, &self.template(path, judge)?);
        Ok((text != real, text))
    }

    /// A value that the template repeats is not masked. So one that has changed during the run
    /// counts for nothing, or the command could try out guesses there.
    fn template(&self, path: &Path, judge: &Judge) -> io::Result<Vec<u8>> {
        for file in masks::TEMPLATES.map(|name| path.with_file_name(name)) {
            if judge.rule(&file, FileKind::File, true).is_none_or(|(guard, _)| !guard.conceals())
                && let Ok(file) = open(&file, OFlags::PATH, Mode::empty())
                && let Ok(text) = masks::read_small(file.as_fd())
                && !self.is_from_run(&fs::fstat(file)?)
            {
                return Ok(text);
            }
        }
        Ok(Vec::new())
    }
}

fn changed(status: &Stat) -> Time {
    (status.st_ctime, status.st_ctime_nsec as i64)
}
