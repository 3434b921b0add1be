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
use sandbox_policy::Plan;

use super::Answer;
use super::call::{Call, by_handle};

/// A name in a directory that the tool may change, on which no guard rests.
struct Entry {
    directory: OwnedFd,
    name: OsString,
}

/// `None` if the call is not about files.
pub fn judge(name: &str, call: &Call, plan: &Plan) -> Option<io::Result<Answer>> {
    // The newer calls put a directory's descriptor before each path.
    let is_at = name.ends_with("at2") || (name.ends_with("at") && name != "creat");
    let width = 1 + usize::from(is_at);
    let entry = |nth: usize| {
        let from = if is_at { call.int(2 * nth) } else { libc::AT_FDCWD };
        Entry::find(call, plan, from, call.text(width * (nth + 1) - 1).ok()?.into())
    };
    let after = |nth: usize| call.arguments[width + nth] as u32;
    let mode = |nth| Mode::from_raw_mode(after(nth));
    let done = |result: rustix::io::Result<()>| Ok(result.map(|()| Answer::Done)?);
    let answer = match name {
        "open" | "openat" => {
            entry(0).map(|it| it.open(OFlags::from_bits_retain(after(0)), mode(1)))
        }
        "creat" => {
            entry(0).map(|it| it.open(OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC, mode(0)))
        }
        "mkdir" | "mkdirat" => entry(0).map(|it| done(fs::mkdirat(it.directory, it.name, mode(0)))),
        "unlink" | "unlinkat" | "rmdir" => {
            let flags = match name {
                "unlink" => AtFlags::empty(),
                "rmdir" => AtFlags::REMOVEDIR,
                _ => AtFlags::from_bits_retain(after(0)),
            };
            entry(0).map(|it| done(fs::unlinkat(it.directory, it.name, flags)))
        }
        "rename" | "renameat" | "renameat2" => entry(0).zip(entry(1)).map(|(old, new)| {
            let flags = if name == "renameat2" { call.arguments[4] as u32 } else { 0 };
            let flags = RenameFlags::from_bits_retain(flags) - RenameFlags::WHITEOUT;
            done(fs::renameat_with(old.directory, old.name, new.directory, new.name, flags))
        }),
        _ => return None,
    };
    Some(answer.unwrap_or(Ok(Answer::Proceed)))
}

impl Entry {
    fn find(call: &Call, plan: &Plan, from: i32, path: PathBuf) -> Option<Self> {
        let bytes = path.as_os_str().as_encoded_bytes();
        let name = path.file_name().filter(|name| bytes.ends_with(name.as_encoded_bytes()))?;
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = call.locate(from, parent.unwrap_or(Path::new(".")), true).ok()?;
        // The kernel's own name for it. Guards and the directories above them cannot be moved.
        let path = std::fs::read_link(by_handle(&directory)).ok()?.join(name);
        let next_guard = plan.guards.range(path.clone()..).next();
        let is_free = plan.lets_write(path.parent()?)
            && plan.lets_write(&path)
            && plan.guard_over(&path).is_none()
            && !next_guard.is_some_and(|(guarded, _)| guarded.starts_with(&path));
        (is_free && call.confirm().is_ok()).then(|| Self { directory, name: name.into() })
    }

    /// Only regular files: a link must be judged where it leads, and a FIFO could stall us.
    fn open(self, flags: OFlags, mode: Mode) -> io::Result<Answer> {
        let is_regular = |status: fs::Stat| FileType::from_raw_mode(status.st_mode).is_file();
        let found = fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW);
        if flags.intersects(OFlags::PATH | OFlags::DIRECTORY) || !found.map_or(true, is_regular) {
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
