//! Lets a tool change the directories that hold a guarded path.
//!
//! Landlock's rights add up on the way down, so such a directory gets none, and each of its other
//! entries gets its own. That would leave no way to make, replace or remove a file there, so the
//! broker does it. Whatever it does not do goes on to Landlock, which has the last word.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use sandbox_guard::FileKind;
use sandbox_sys::handle::name_of;

use super::Answer;
use super::call::Call;
use crate::Spec;
use crate::syscall::{OpenFlags, Operation, PathArgument};

/// A name in a directory that the tool may change, on which no guard rests.
struct Entry {
    directory: OwnedFd,
    name: OsString,
}

pub fn change(operation: Operation, call: &Call, spec: &Spec) -> io::Result<Answer> {
    let find = |path| Entry::find(call, spec, path);
    let bits = |index: usize| call.arguments[index] as u32;
    match operation {
        Operation::Open { path, flags } => {
            let (flags, mode) = match flags {
                OpenFlags::Given { flags, mode } => (OFlags::from_bits_retain(bits(flags)), mode),
                OpenFlags::OfCreat { mode } => {
                    (OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC, mode)
                }
                OpenFlags::BehindPointer(_) => return Ok(Answer::Proceed),
            };
            let Some(entry) = find(path) else { return Ok(Answer::Proceed) };
            return entry.open(flags, Mode::from_raw_mode(bits(mode)));
        }
        Operation::MakeDirectory { path, mode } => {
            let Some(entry) = find(path) else { return Ok(Answer::Proceed) };
            fs::mkdirat(entry.directory, entry.name, Mode::from_raw_mode(bits(mode)))?;
        }
        Operation::Unlink { path, flags } => {
            let Some(entry) = find(path) else { return Ok(Answer::Proceed) };
            let flags = AtFlags::from_bits_retain(flags.map_or(0, bits));
            fs::unlinkat(entry.directory, entry.name, flags)?;
        }
        Operation::RemoveDirectory(path) => {
            let Some(entry) = find(path) else { return Ok(Answer::Proceed) };
            fs::unlinkat(entry.directory, entry.name, AtFlags::REMOVEDIR)?;
        }
        Operation::Rename { from, to, flags } => {
            let (Some(old), Some(new)) = (find(from), find(to)) else { return Ok(Answer::Proceed) };
            // A whiteout is a device, which Landlock would not let the tool make.
            let flags =
                RenameFlags::from_bits_retain(flags.map_or(0, bits)) - RenameFlags::WHITEOUT;
            fs::renameat_with(old.directory, old.name, new.directory, new.name, flags)?;
        }
        _ => return Err(Errno::NOSYS.into()),
    }
    Ok(Answer::Done)
}

impl Entry {
    fn find(call: &Call, spec: &Spec, argument: PathArgument) -> Option<Self> {
        let written = PathBuf::from(call.text(argument.path).ok()?);
        let name = written.file_name()?;
        // `name/` and `name/.` follow a link, so they are left to the kernel.
        if !written.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()) {
            return None;
        }
        let parent = written.parent().filter(|parent| !parent.as_os_str().is_empty());
        let parent = parent.unwrap_or(Path::new("."));
        let directory = call.locate(call.start_of(argument), parent, true).ok()?;
        // This name stays true: guards and the directories above them cannot be moved.
        let path = name_of(&directory).ok()?.join(name);
        if spec.writable_grant(path.parent()?).is_none()
            || spec.writable_grant(&path).is_none()
            || spec.guards.judge(&path, FileKind::File).is_some()
            || spec.guards.paths().has_below(&path)
        {
            return None;
        }
        call.confirm().ok()?;
        Some(Self { directory, name: name.into() })
    }

    /// Only regular files: a link must be judged where it leads, and a FIFO could stall us.
    fn open(self, flags: OFlags, mode: Mode) -> io::Result<Answer> {
        let is_regular = |status: fs::Stat| FileType::from_raw_mode(status.st_mode).is_file();
        let found = fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW);
        if flags.intersects(OFlags::PATH | OFlags::DIRECTORY)
            || found.is_ok_and(|it| !is_regular(it))
        {
            return Ok(Answer::Proceed);
        }
        let ours = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let fd = fs::openat(&self.directory, &self.name, flags | ours, mode)?;
        if !is_regular(fs::fstat(&fd)?) {
            return Err(Errno::ACCESS.into());
        }
        fs::fcntl_setfl(&fd, flags)?;
        Ok(Answer::Descriptor { fd, close_on_exec: flags.contains(OFlags::CLOEXEC) })
    }
}
