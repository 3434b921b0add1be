//! The calls that only learn about a file. They guard nothing, so the kernel makes them wherever it
//! would come to the same file.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, CWD, FileType};
use rustix::io::Errno;
use sandbox_sys::status::{Query, query};

use super::Request;
use crate::broker::Answer;
use crate::broker::view::{Reached, Spot, Treatment, is_inits, type_of};
use crate::syscall::{PathArgument, Syscall};

const MAX_ATTRIBUTE: usize = 64 << 10;

impl Request<'_> {
    pub(super) fn inspect(&self, syscall: Syscall, path: PathArgument) -> io::Result<Answer> {
        use Syscall::*;
        // The index of the argument after the path.
        let (call, next) = (self.call, path.path + 1);
        let follow = match syscall {
            chdir => return self.lead_to(path, true),
            inotify_add_watch => {
                return self.lead_to(path, call.int(2) as u32 & libc::IN_DONT_FOLLOW == 0);
            }
            lstat | readlink | readlinkat | lgetxattr | llistxattr => false,
            newfstatat | fstatat | faccessat2 => call.int(3) & libc::AT_SYMLINK_NOFOLLOW == 0,
            statx => call.int(2) & libc::AT_SYMLINK_NOFOLLOW == 0,
            _ => true,
        };
        let text = if call.arguments[path.path] == 0 { "".into() } else { call.text(path.path)? };
        // With no path, or from a directory that has no name, the kernel knows best.
        let Ok(named) = self.view.name(call, call.start_of(path), text) else {
            return Ok(Answer::Proceed);
        };
        let Reached::Spot(spot, is_direct) =
            self.view.reach(call, &named, follow || named.ends_in_slash())?
        else {
            return Ok(Answer::Proceed);
        };
        let asks_to_write =
            matches!(syscall, access | faccessat | faccessat2) && call.int(next) & libc::W_OK != 0;
        let reads_proc = matches!(syscall, readlink | readlinkat) && spot.is_in("/proc");
        if is_direct && !reads_proc && !(asks_to_write && spot.refusal().is_some()) {
            return Ok(Answer::Proceed);
        }
        let real = if named.ends_in_slash() { spot.real.join("") } else { spot.real.clone() };
        let (result, index) = match syscall {
            stat | lstat | newfstatat | fstatat => (query(&real, Query::Status)?, next),
            statx => (query(&real, Query::Extended { mask: call.int(3) as u32 })?, 4),
            statfs => (query(&real, Query::FileSystem)?, next),
            access | faccessat | faccessat2 => return self.access(&spot, &real, call.int(next)),
            readlink | readlinkat => {
                let mut target = std::fs::read_link(&real)?;
                if reads_proc && (target.is_relative() || is_inits(&real)) {
                    return Ok(Answer::Proceed);
                } else if reads_proc {
                    target = self.view.known_as(target);
                }
                let room = usize::try_from(call.int(next + 1)).ok().filter(|room| *room > 0);
                let mut target = target.into_os_string().into_vec();
                target.truncate(room.ok_or(Errno::INVAL)?);
                return self.give(next, &target);
            }
            _ => {
                let is_list = matches!(syscall, listxattr | llistxattr);
                let index = if is_list { 1 } else { 2 };
                let mut value = vec![0; (call.arguments[index + 1] as usize).min(MAX_ATTRIBUTE)];
                let length = if is_list {
                    fs::llistxattr(&real, &mut value[..])?
                } else {
                    fs::lgetxattr(&real, call.text(1)?, &mut value[..])?
                };
                value.truncate(length);
                call.write(index, &value)?;
                return Ok(Answer::Value(length as i64));
            }
        };
        call.write(index, &result)?;
        Ok(Answer::Done)
    }

    fn access(&self, spot: &Spot, real: &Path, wanted: i32) -> io::Result<Answer> {
        let wanted = Access::from_bits(wanted as _).ok_or(Errno::INVAL)?;
        let kind = type_of(&fs::lstat(real)?);
        let is_stored = matches!(kind, FileType::RegularFile | FileType::Directory);
        match spot.refusal() {
            _ if kind == FileType::Symlink => {}
            Some(errno) if spot.treatment == Treatment::Hidden && !wanted.is_empty() => Err(errno)?,
            Some(errno) if is_stored && wanted.contains(Access::WRITE_OK) => Err(errno)?,
            _ => fs::accessat(CWD, real, wanted, AtFlags::empty())?,
        }
        Ok(Answer::Done)
    }

    pub(super) fn working_directory(&self) -> io::Result<Answer> {
        let real = std::fs::read_link(self.call.link(libc::AT_FDCWD)).unwrap_or_default();
        let path = self.view.known_as(real.clone());
        if path == real || !real.exists() {
            return Ok(Answer::Proceed);
        }
        let text = [&path.into_os_string().into_vec()[..], b"\0"].concat();
        if text.len() as u64 > self.call.arguments[1] {
            return Err(Errno::RANGE.into());
        }
        self.give(0, &text)
    }

    /// Puts `bytes` where argument `index` points, and answers with their number.
    fn give(&self, index: usize, bytes: &[u8]) -> io::Result<Answer> {
        self.call.write(index, bytes)?;
        Ok(Answer::Value(bytes.len() as i64))
    }
}
