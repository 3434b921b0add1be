//! Changes of mode, owner, times and attributes, made on a handle that the broker resolved itself.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;
use sandbox_sys::handle::{by_handle, name_of};
use sandbox_sys::procfs::{SELF, link_target};

use super::Request;
use crate::broker::Answer;
use crate::broker::call::Call;
use crate::broker::view::{Reached, Spot, Treatment, handle, type_of};
use crate::syscall::{Follow, Operation, Target, TimeUnit};

const MAX_ATTRIBUTE: usize = 64 << 10;
const THIS_MOMENT: Timespec = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
pub const NOW: Timestamps = Timestamps { last_access: THIS_MOMENT, last_modification: THIS_MOMENT };

impl Request<'_> {
    /// Landlock has no say in these, so the view alone decides.
    pub(super) fn change_metadata(&self, operation: Operation) -> io::Result<Answer> {
        let (Operation::ChangeMode { file: target, .. }
        | Operation::ChangeOwner { file: target, .. }
        | Operation::SetTimes { file: target, .. }
        | Operation::SetAttribute(target)
        | Operation::RemoveAttribute(target)) = operation
        else {
            return Err(Errno::NOSYS.into());
        };
        let _names = self.lock_names();
        let file = self.changeable_file(target)?;
        change(operation, &file, self.call)?;
        Ok(Answer::Done)
    }

    fn changeable_file(&self, target: Target) -> io::Result<OwnedFd> {
        let (file, status, spot) = match self.target(target)? {
            Reached::Spot(spot, _) => {
                let file = handle(&spot.real)?;
                let status = fs::fstat(&file)?;
                (file, status, spot)
            }
            Reached::Handle(link) => {
                let file = fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
                let file =
                    file.map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })?;
                let status = fs::fstat(&file)?;
                let is_nameless = match type_of(&status) {
                    FileType::RegularFile => status.st_nlink == 0,
                    FileType::Fifo | FileType::Socket => name_of(&file)?.is_relative(),
                    _ => false,
                };
                if is_nameless {
                    return Ok(file);
                }
                let spot = self.view.spot_at(link_target(SELF, file.as_raw_fd())?)?;
                (file, status, spot)
            }
        };
        self.may_change(&spot)?;
        self.vet(&file, &status, &spot)?;
        match spot.treatment {
            Treatment::Held(_) => Ok(handle(self.view.changeable(&spot)?)?),
            _ => Ok(file),
        }
    }

    fn vet(&self, file: &OwnedFd, status: &Stat, spot: &Spot) -> io::Result<()> {
        if self.view.judge.rule_elsewhere(&spot.path, status).is_some() {
            return Err(Errno::ACCESS.into());
        }
        // The change will give it a new time, as a save on the host would. That matters only if it has a secret.
        let (masks, judge) = (&self.view.masks, &self.view.judge);
        if spot.is_maskable
            && masks.text(&spot.path, file, judge).is_ok_and(|(differs, _)| differs)
            && !masks.is_news(&fs::fstat(file)?)
        {
            masks.note_commands(file, false);
        }
        Ok(())
    }

    fn target(&self, target: Target) -> io::Result<Reached> {
        let call = self.call;
        let open_file = |fd| Ok(Reached::Handle(call.link(fd).into()));
        let (argument, follow) = match target {
            // A negative number could be `AT_FDCWD`, which these calls do not take.
            Target::Descriptor(index) if call.int(index) < 0 => return Err(Errno::BADF.into()),
            Target::Descriptor(index) => return open_file(call.int(index)),
            Target::PathOrDescriptor(argument, _)
                if call.arguments[argument.path] == 0 && call.start_of(argument) >= 0 =>
            {
                return open_file(call.start_of(argument));
            }
            Target::Path(argument, follow) | Target::PathOrDescriptor(argument, follow) => {
                (argument, follow)
            }
        };
        let flags = match follow {
            Follow::Always => 0,
            Follow::Never => libc::AT_SYMLINK_NOFOLLOW,
            Follow::ByFlags(index) => call.int(index),
        };
        let (start, text) = (call.start_of(argument), call.text(argument.path)?);
        if text.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return open_file(start);
        }
        let named = self.view.name(call, start, text)?;
        self.view.reach(
            call,
            &named,
            flags & libc::AT_SYMLINK_NOFOLLOW == 0 || named.ends_in_slash(),
        )
    }
}

fn change(operation: Operation, file: &OwnedFd, call: &Call) -> io::Result<()> {
    match operation {
        Operation::ChangeOwner { user, group, .. } => {
            // -1 leaves an id as it is.
            let id = |index: usize| Some(call.arguments[index] as u32).filter(|&id| id != u32::MAX);
            let (user, group) = (id(user).map(Uid::from_raw), id(group).map(Gid::from_raw));
            fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH)?;
        }
        Operation::SetTimes { times, unit, .. } => {
            fs::utimensat(file, "", &read_times(call, times, unit)?, AtFlags::EMPTY_PATH)?;
        }
        // The rest go through /proc, which would follow the link.
        _ if type_of(&fs::fstat(file)?) == FileType::Symlink => {
            let is_mode = matches!(operation, Operation::ChangeMode { .. });
            return Err(if is_mode { Errno::OPNOTSUPP } else { Errno::PERM }.into());
        }
        Operation::ChangeMode { mode, .. } => {
            fs::chmod(by_handle(file), Mode::from_raw_mode(call.arguments[mode] as u32))?;
        }
        Operation::RemoveAttribute(_) => fs::removexattr(by_handle(file), call.text(1)?)?,
        _ => {
            let size = call.arguments[3] as usize;
            if size > MAX_ATTRIBUTE {
                return Err(Errno::TOOBIG.into());
            }
            let (name, value) = (call.text(1)?, call.bytes(2, size)?);
            let flags = XattrFlags::from_bits_retain(call.int(4) as u32);
            fs::setxattr(by_handle(file), &name, &value, flags)?;
        }
    }
    Ok(())
}

/// The two times that argument `index` points to. A null pointer means now.
fn read_times(call: &Call, index: usize, unit: TimeUnit) -> io::Result<Timestamps> {
    if call.arguments[index] == 0 {
        return Ok(NOW);
    }
    // Each time is its seconds and, except in a `utimbuf`, a fraction.
    let bytes = call.bytes(index, if unit == TimeUnit::Seconds { 16 } else { 32 })?;
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| i64::from_ne_bytes(*word)).collect();
    let time = |nth: usize| match unit {
        TimeUnit::Seconds => Timespec { tv_sec: words[nth], tv_nsec: 0 },
        TimeUnit::Microseconds => {
            Timespec { tv_sec: words[2 * nth], tv_nsec: words[2 * nth + 1].saturating_mul(1000) }
        }
        TimeUnit::Nanoseconds => Timespec { tv_sec: words[2 * nth], tv_nsec: words[2 * nth + 1] },
    };
    Ok(Timestamps { last_access: time(0), last_modification: time(1) })
}
