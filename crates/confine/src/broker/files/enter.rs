//! The calls that only the caller can make, such as `chdir` and `execve`. Where the kernel would come
//! to another file than the view has, the call is made again with the real path.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::Request;
use crate::broker::Answer;
use crate::broker::detour::{Detour, Word};
use crate::broker::view::{self, Named, Reached, Spot, Treatment, identity, type_of};
use crate::syscall::PathArgument;

/// As much of a `#!` line as the kernel reads.
const FIRST_BYTES: usize = 256;
/// They are copied to the caller's stack. With more, a script sees its real path as its name.
const MAX_ARGUMENTS: usize = 1024;

impl Request<'_> {
    pub(super) fn lead_to(&self, path: PathArgument, follow: bool) -> io::Result<Answer> {
        if self.call.is_on_detour {
            return Ok(Answer::Proceed);
        }
        let Ok(named) = self.named(path) else { return Ok(Answer::Proceed) };
        match self.elsewhere(&named, self.call.start_of(path), follow || named.ends_in_slash())? {
            Some((spot, true)) => Ok(Answer::Detour(Detour::to(path.path, &spot.real))),
            _ => Ok(Answer::Proceed),
        }
    }

    pub(super) fn execute(&self, path: PathArgument) -> io::Result<Answer> {
        let (text, start) = (self.call.text(path.path)?, self.call.start_of(path));
        if self.call.is_on_detour || text.is_empty() {
            return Ok(Answer::Proceed);
        }
        let named = self.view.name(self.call, start, text)?;
        let Some((mut program, mut is_moved)) = self.elsewhere(&named, start, true)? else {
            return Ok(Answer::Proceed);
        };
        if let Some(copy) = self.view.runnable_copy(&program) {
            (program.real, is_moved) = (copy, true);
        }
        let plain = if is_moved {
            Answer::Detour(Detour::to(path.path, &program.real))
        } else {
            Answer::Proceed
        };
        let line = first_line(&program).unwrap_or_default();
        let Some(line) = line.strip_prefix(b"#!").map(<[u8]>::trim_ascii) else { return Ok(plain) };
        let (name, option) =
            line.split_at(line.iter().position(|it| b" \t".contains(it)).unwrap_or(line.len()));
        let interpreter =
            self.view.name(self.call, libc::AT_FDCWD, OsStr::from_bytes(name).into())?;
        // The kernel would look for the interpreter on the host, and tell it the script's real path.
        let (interpreter, arguments) = match self.elsewhere(&interpreter, libc::AT_FDCWD, true)? {
            Some((spot, is_too)) if is_moved || is_too => (spot, self.arguments(path.path + 1)?),
            _ => return Ok(plain),
        };
        let Some(arguments) = arguments else { return Ok(plain) };
        fs::accessat(fs::CWD, &program.real, Access::EXEC_OK, AtFlags::empty())?;
        let mut words = vec![Word::Text(name.into())];
        if !option.is_empty() {
            words.push(Word::Text(option.trim_ascii().into()));
        }
        let script = if start == libc::AT_FDCWD { &named.text } else { program.path.as_os_str() };
        words.push(Word::Text(script.as_bytes().into()));
        words.extend(arguments.into_iter().skip(1).map(Word::Pointer));
        Ok(Answer::Detour(Detour::to(path.path, &interpreter.real).with_list(path.path + 1, words)))
    }

    /// The spot that `named` leads to from `start`, and whether the kernel would miss it.
    fn elsewhere(
        &self,
        named: &Named,
        start: i32,
        follow: bool,
    ) -> io::Result<Option<(Spot, bool)>> {
        let Reached::Spot(spot, is_direct) = self.view.reach(self.call, named, follow)? else {
            return Ok(None);
        };
        if is_direct {
            return Ok(Some((spot, false)));
        }
        let status = spot.status()?;
        if spot.treatment == Treatment::Hidden
            && self.call.syscall != Some(crate::syscall::Syscall::openat)
        {
            return Err(Errno::ACCESS.into());
        }
        let flags = if follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let kernels =
            fs::statat(fs::CWD, Path::new(&self.call.link(start)).join(&named.text), flags);
        Ok(Some((spot, !kernels.is_ok_and(|it| identity(&it) == identity(&status)))))
    }

    /// The pointers in the list that argument `index` points to, unless there are too many.
    fn arguments(&self, index: usize) -> io::Result<Option<Vec<u64>>> {
        let (mut pointers, list) = (Vec::new(), self.call.arguments[index]);
        while list != 0 && pointers.len() <= MAX_ARGUMENTS {
            let bytes = self.call.read(list.wrapping_add(8 * pointers.len() as u64), 8)?;
            match u64::from_ne_bytes(bytes.try_into().map_err(|_| Errno::FAULT)?) {
                0 => break,
                pointer => pointers.push(pointer),
            }
        }
        Ok(Some(pointers).filter(|it| it.len() <= MAX_ARGUMENTS))
    }
}

fn first_line(program: &Spot) -> Option<Vec<u8>> {
    program.status().ok().filter(|it| type_of(it).is_file())?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let mut bytes = vec![0; FIRST_BYTES];
    let length =
        File::from(view::open(&program.real, flags, Mode::empty()).ok()?).read(&mut bytes).ok()?;
    bytes.truncate(bytes[..length].iter().position(|it| b"\n\0".contains(it)).unwrap_or(length));
    Some(bytes)
}
