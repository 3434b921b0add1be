//! Changes of mode, owner, times and attributes, made on a handle that the broker resolved itself.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::Answer;
use super::call::{Call, by_handle};

const MAX_ATTRIBUTE: usize = 64 << 10;

/// Does the call `name`, if the file that it means is where `is_writable` says yes.
pub fn change(name: &str, call: &Call, is_writable: &dyn Fn(&Path) -> bool) -> io::Result<Answer> {
    let (file, first) = target(name, call)?;
    let status = fs::fstat(&file)?;
    let kind = FileType::from_raw_mode(status.st_mode);
    // The kernel's own name for the handle. The command can move nothing into or out of its grants.
    let path = std::fs::read_link(by_handle(&file))?;
    let is_nameless = (kind == FileType::RegularFile && status.st_nlink == 0)
        || (path.is_relative() && matches!(kind, FileType::Fifo | FileType::Socket));
    if !is_nameless && !is_writable(&path) {
        return Err(Errno::ACCESS.into());
    }
    let id = |index| Some(call.arguments[index] as u32).filter(|&id| id != u32::MAX);
    let act = |action: &dyn Fn() -> rustix::io::Result<()>| {
        call.confirm().and_then(|()| Ok(action()?)).map(|()| Answer::Done)
    };
    if name.contains("chown") {
        act(&|| {
            fs::chownat(
                &file,
                "",
                id(first).map(Uid::from_raw),
                id(first + 1).map(Gid::from_raw),
                AtFlags::EMPTY_PATH,
            )
        })
    } else if name.contains("utime") {
        let times = times(name, call, first)?;
        act(&|| fs::utimensat(&file, "", &times, AtFlags::EMPTY_PATH))
    } else if kind == FileType::Symlink {
        Err(Errno::OPNOTSUPP.into())
    } else if name.contains("chmod") {
        act(&|| fs::chmod(by_handle(&file), Mode::from_raw_mode(call.arguments[first] as u32)))
    } else if name.ends_with("removexattr") {
        let attribute = call.text(1)?;
        act(&|| fs::removexattr(by_handle(&file), &attribute))
    } else {
        let size = Some(call.arguments[3] as usize)
            .filter(|&size| size <= MAX_ATTRIBUTE)
            .ok_or(Errno::TOOBIG)?;
        let (attribute, value) = (call.text(1)?, call.bytes(2, size)?);
        act(&|| {
            fs::setxattr(
                by_handle(&file),
                &attribute,
                &value,
                XattrFlags::from_bits_retain(call.int(4) as u32),
            )
        })
    }
}

/// The file that the call means, and the index of its first argument after that.
fn target(name: &str, call: &Call) -> io::Result<(OwnedFd, usize)> {
    let flags = match name {
        "chmod" | "chown" | "utime" | "utimes" | "setxattr" | "removexattr" | "lchown"
        | "lsetxattr" | "lremovexattr" => {
            return Ok((
                call.locate(libc::AT_FDCWD, Path::new(&call.text(0)?), !name.starts_with('l'))?,
                1,
            ));
        }
        "fchmod" | "fchown" | "fsetxattr" | "fremovexattr" if call.int(0) < 0 => {
            return Err(Errno::BADF.into());
        }
        "fchmod" | "fchown" | "fsetxattr" | "fremovexattr" => {
            return Ok((call.descriptor(call.int(0))?, 1));
        }
        "utimensat" | "futimesat" if call.arguments[1] == 0 && call.int(0) >= 0 => {
            return Ok((call.descriptor(call.int(0))?, 2));
        }
        "fchmodat" | "futimesat" => 0,
        "fchmodat2" | "utimensat" => call.int(3),
        "fchownat" => call.int(4),
        _ => return Err(Errno::NOSYS.into()),
    };
    let path = call.text(1)?;
    if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        return Ok((call.descriptor(call.int(0))?, 2));
    }
    Ok((call.locate(call.int(0), Path::new(&path), flags & libc::AT_SYMLINK_NOFOLLOW == 0)?, 2))
}

/// The times of the call's argument `index`, which is in seconds, microseconds or nanoseconds.
fn times(name: &str, call: &Call, index: usize) -> io::Result<Timestamps> {
    let mut both = [Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW }; 2];
    if call.arguments[index] != 0 {
        let width = if name == "utime" { 1 } else { 2 };
        let bytes = call.bytes(index, 2 * width * 8)?;
        let words: Vec<_> =
            bytes.as_chunks().0.iter().map(|word| i64::from_ne_bytes(*word)).collect();
        for (time, words) in both.iter_mut().zip(words.chunks(width)) {
            let fraction = words.get(1).copied().unwrap_or(0);
            *time = Timespec {
                tv_sec: words[0],
                tv_nsec: if name == "utimensat" { fraction } else { fraction.saturating_mul(1000) },
            };
        }
    }
    Ok(Timestamps { last_access: both[0], last_modification: both[1] })
}
