//! Which paths a system call names, and what it does to them.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::paths::Operation;
use crate::launch::Caller;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    LookFor,
    Read,
    Execute,
    Connect,
    Change,
    /// Change it, or else create it.
    Write,
    Create,
    MakeDirectory,
    Remove,
}

/// Where a path is among the arguments.
#[derive(Clone, Copy)]
enum Place {
    Plain(usize),
    /// After the descriptor of the directory that it starts at.
    At(usize),
}

impl Action {
    pub fn operation(self) -> Operation {
        match self {
            Self::LookFor | Self::Read | Self::Execute | Self::Connect => Operation::Read,
            Self::Change | Self::Write => Operation::Write,
            Self::Create | Self::MakeDirectory | Self::Remove => Operation::Rename,
        }
    }

    pub fn creates(self) -> bool {
        matches!(self, Self::Write | Self::Create | Self::MakeDirectory)
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::LookFor => "look for",
            Self::Read => "read",
            Self::Execute => "execute",
            Self::Connect => "connect to",
            Self::Change | Self::Write => "write",
            Self::Create | Self::MakeDirectory => "create",
            Self::Remove => "remove",
        }
    }
}

/// The absolute paths of the call `name` whose action is `wanted`, as the command sees them.
pub fn paths(
    name: &str,
    caller: &Caller,
    wanted: fn(Action) -> bool,
) -> io::Result<Vec<(Action, PathBuf)>> {
    let places = places(name, caller)?.into_iter().filter(|(action, _)| wanted(*action));
    let read = |(action, place)| {
        let (from, index) = match place {
            Place::Plain(index) => (libc::AT_FDCWD, index),
            Place::At(index) => (caller.int(index - 1), index),
        };
        let text =
            if caller.arguments[index] == 0 { Default::default() } else { caller.text(index)? };
        Ok((action, absolute(caller, from, text.as_ref())?))
    };
    places.map(read).collect()
}

/// The path in the address of a UNIX socket, unless that is an abstract one.
pub fn socket_path(caller: &Caller, address: &[u8]) -> io::Result<Option<PathBuf>> {
    let path = address.split(|&byte| byte == 0).next().filter(|path| !path.is_empty());
    path.map(|path| absolute(caller, libc::AT_FDCWD, std::ffi::OsStr::from_bytes(path).as_ref()))
        .transpose()
}

fn absolute(caller: &Caller, from: i32, path: &Path) -> io::Result<PathBuf> {
    let base =
        if path.is_absolute() { PathBuf::new() } else { std::fs::read_link(caller.link(from))? };
    Ok(base.join(path).components().collect())
}

fn places(name: &str, caller: &Caller) -> io::Result<Vec<(Action, Place)>> {
    use Action::*;
    use Place::*;
    let opening = |flags: i32| match flags {
        _ if flags & libc::O_PATH != 0 => LookFor,
        _ if flags & libc::O_CREAT != 0 => Write,
        _ if flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0 => Change,
        _ => Read,
    };
    let testing = |mode: i32| if mode & libc::W_OK != 0 { Change } else { LookFor };
    Ok(vec![match name {
        "open" => (opening(caller.int(1)), Plain(0)),
        "openat" => (opening(caller.int(2)), At(1)),
        "openat2" => {
            // The flags come first in `open_how`, and both of our architectures are little-endian.
            let flags = caller.bytes(2, 4)?.try_into().unwrap_or_default();
            (opening(i32::from_le_bytes(flags)), At(1))
        }
        "creat" => (Write, Plain(0)),
        "access" => (testing(caller.int(1)), Plain(0)),
        "faccessat" | "faccessat2" => (testing(caller.int(2)), At(1)),
        "stat" | "lstat" | "statfs" | "readlink" | "chdir" => (LookFor, Plain(0)),
        "newfstatat" | "fstatat" | "statx" | "readlinkat" => (LookFor, At(1)),
        "inotify_add_watch" => (LookFor, Plain(1)),
        "execve" => (Execute, Plain(0)),
        "execveat" => (Execute, At(1)),
        "truncate" | "chmod" | "chown" | "lchown" | "utime" | "utimes" | "setxattr"
        | "lsetxattr" | "removexattr" | "lremovexattr" => (Change, Plain(0)),
        "fchmodat" | "fchmodat2" | "fchownat" | "futimesat" | "utimensat" => (Change, At(1)),
        "mkdir" => (MakeDirectory, Plain(0)),
        "mkdirat" => (MakeDirectory, At(1)),
        "mknod" => (Create, Plain(0)),
        "mknodat" => (Create, At(1)),
        "symlink" => (Create, Plain(1)),
        "symlinkat" => (Create, At(2)),
        "unlink" | "rmdir" => (Remove, Plain(0)),
        "unlinkat" => (Remove, At(1)),
        "link" => return Ok(vec![(Read, Plain(0)), (Create, Plain(1))]),
        "linkat" => return Ok(vec![(Read, At(1)), (Create, At(3))]),
        "rename" => return Ok(vec![(Remove, Plain(0)), (Create, Plain(1))]),
        "renameat" | "renameat2" => return Ok(vec![(Remove, At(1)), (Create, At(3))]),
        _ => return Ok(Vec::new()),
    }])
}
