//! Changes of mode, owner, times and attributes, made on a handle that the broker resolved itself.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use sandbox_guard::FileKind;
use sandbox_sys::handle::{by_handle, name_of};

use super::Answer;
use super::call::Call;
use crate::Spec;
use crate::syscall::{Follow, Operation, Target, TimeUnit};

const MAX_ATTRIBUTE: usize = 64 << 10;

/// Does `operation`, if the command may change its `target`.
pub fn change(
    operation: Operation,
    target: Target,
    call: &Call,
    spec: &Spec,
) -> io::Result<Answer> {
    let file = locate(target, call)?;
    let status = fs::fstat(&file)?;
    let kind = FileType::from_raw_mode(status.st_mode);
    // This name stays true: the command can move nothing into or out of its grants.
    let path = name_of(&file)?;
    let is_nameless = (kind == FileType::RegularFile && status.st_nlink == 0)
        || (path.is_relative() && matches!(kind, FileType::Fifo | FileType::Socket));
    let is_changeable = spec.writable_grant(&path).is_some()
        && spec.guards.judge(&path, FileKind::directory_if(kind.is_dir())).is_none();
    if !is_nameless && !is_changeable {
        return Err(Errno::ACCESS.into());
    }
    match operation {
        Operation::ChangeOwner { user, group, .. } => {
            // -1 leaves an id as it is.
            let id = |index: usize| Some(call.arguments[index] as u32).filter(|&id| id != u32::MAX);
            let (user, group) = (id(user).map(Uid::from_raw), id(group).map(Gid::from_raw));
            call.confirm()?;
            fs::chownat(&file, "", user, group, AtFlags::EMPTY_PATH)?;
        }
        Operation::SetTimes { times, unit, .. } => {
            let times = read_times(call, times, unit)?;
            call.confirm()?;
            fs::utimensat(&file, "", &times, AtFlags::EMPTY_PATH)?;
        }
        // The rest go through /proc, which would follow the link.
        _ if kind == FileType::Symlink => return Err(Errno::OPNOTSUPP.into()),
        Operation::ChangeMode { mode, .. } => {
            call.confirm()?;
            fs::chmod(by_handle(&file), Mode::from_raw_mode(call.arguments[mode] as u32))?;
        }
        Operation::RemoveAttribute(_) => {
            let name = call.text(1)?;
            call.confirm()?;
            fs::removexattr(by_handle(&file), &name)?;
        }
        Operation::SetAttribute(_) => {
            let size = call.arguments[3] as usize;
            if size > MAX_ATTRIBUTE {
                return Err(Errno::TOOBIG.into());
            }
            let (name, value) = (call.text(1)?, call.bytes(2, size)?);
            let flags = XattrFlags::from_bits_retain(call.int(4) as u32);
            call.confirm()?;
            fs::setxattr(by_handle(&file), &name, &value, flags)?;
        }
        _ => return Err(Errno::NOSYS.into()),
    }
    Ok(Answer::Done)
}

fn locate(target: Target, call: &Call) -> io::Result<OwnedFd> {
    let (argument, follow) = match target {
        // A negative number could be `AT_FDCWD`, which these calls do not take.
        Target::Descriptor(index) if call.int(index) < 0 => return Err(Errno::BADF.into()),
        Target::Descriptor(index) => return call.descriptor(call.int(index)),
        Target::PathOrDescriptor(argument, _)
            if call.arguments[argument.path] == 0 && call.start_of(argument) >= 0 =>
        {
            return call.descriptor(call.start_of(argument));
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
    let (start, path) = (call.start_of(argument), call.text(argument.path)?);
    if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        return call.descriptor(start);
    }
    call.locate(start, Path::new(&path), flags & libc::AT_SYMLINK_NOFOLLOW == 0)
}

/// The two times that argument `index` points to. A null pointer means now.
fn read_times(call: &Call, index: usize, unit: TimeUnit) -> io::Result<Timestamps> {
    if call.arguments[index] == 0 {
        let now = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
        return Ok(Timestamps { last_access: now, last_modification: now });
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
